import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from gecpgm import CliqueBayesClassifier, GECClassifier, load, save
from gecpgm.evaluation import compare
from tests.cli.test_commands import run


def table(seed=0, n=90):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"town": rng.choice(["Bern", "San Jose"], n), "x": rng.normal(size=n)})
    X["n"] = rng.integers(1, 5, n)
    return X, pd.Series(np.where(X["x"] + rng.normal(size=n) > 0.5, "yes", "no"), name="y")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = table()
    X.join(y).to_csv("train.csv", index=False)
    save(GECClassifier().fit(X, y), "m.gec")


def test_predict_answers_every_row_with_content_and_names_the_empty_lines():
    text = "id,town,x,n\n#1,Bern,1,2\n,,,\n#2 b,,,\n\nTotal,,1,2\nlast one,,,\n"
    result = run("predict m.gec - --id id", input=text)
    ids = pd.read_csv(io.StringIO(result.stdout))["id"].tolist()
    assert ids == ["#1", "#2 b", "Total", "last one"]
    assert "empty lines: 3, 5" in result.stderr


def test_an_id_survives_a_carriage_return_and_the_name_of_a_result():
    text = b'prediction,town,x,n\n"a\rb",Bern,1,2\n'
    written = run("predict m.gec - --id prediction", input=text).stdout_bytes
    assert pd.read_csv(io.BytesIO(written))["id_prediction"].tolist() == ["a\rb"]
    row = json.loads(run("predict m.gec - --id prediction --json", input=text).stdout)
    assert row["id_prediction"] == "a\rb" and row["prediction"] in ("yes", "no")


@pytest.mark.slow
def test_predict_holds_a_bounded_number_of_probabilities(monkeypatch):
    model = CliqueBayesClassifier().fit(pd.DataFrame({"x": np.arange(400.0)}), np.arange(400) // 4)
    save(model, "many.gec")
    X = pd.DataFrame({"x": np.arange(3000) % 400})
    expected, sizes, real = model.predict(X), [], CliqueBayesClassifier.predict_proba
    monkeypatch.setattr(
        CliqueBayesClassifier,
        "predict_proba",
        lambda self, X: sizes.append(len(X)) or real(self, X),
    )
    written = run("predict many.gec -", input=X.to_csv(index=False)).stdout
    assert pd.read_csv(io.StringIO(written))["prediction"].tolist() == expected.tolist()
    assert max(sizes) < len(X)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_every_format_gives_the_same_probabilities(seed):
    X, _ = table(seed + 1, 20)
    X.loc[seed, "x"] = np.nan
    X.index = [f"row {i}" for i in X.index]
    X.to_csv("t.csv")
    X.to_csv("t.txt", sep=" ", index_label=False, na_rep="NA")
    X.to_parquet("t.parquet")
    X.to_excel("t.xlsx")
    with open("t.arff", "w") as file:
        file.write("@relation r\n@attribute town {'San Jose',Bern}\n@attribute x real\n")
        file.write("@attribute n integer\n@data\n")
        X.assign(town="'" + X["town"] + "'").to_csv(file, header=False, index=False, na_rep="?")
    for kind in ("csv", "txt", "parquet", "xlsx", "arff"):
        found = pd.read_csv(io.StringIO(run(f"predict m.gec t.{kind}").stdout))
        assert_allclose(found[["p_no", "p_yes"]], load("m.gec").predict_proba(X), err_msg=kind)


@pytest.mark.parametrize(("flag", "given"), [("YES=4", {"yes": 4}), ("balanced", "balanced")])
def test_the_weight_flags_fit_what_the_arguments_fit(flag, given):
    run(f"fit train.csv -t y -o w.gec -q --model gec --weight n --class-weight {flag}")
    X, y = table()
    weights = X.pop("n")
    model = GECClassifier(standardize=True, class_weight=given, random_state=0)
    expected = model.fit(X, y, sample_weight=weights).predict_proba(X)
    assert_allclose(load("w.gec").predict_proba(X), expected, atol=1e-6)


def test_compare_weighs_the_fit_and_the_scores():
    X, y = table()
    w, train, test = X.pop("n").to_numpy(), np.arange(60), np.arange(60, 90)
    model = CliqueBayesClassifier("independent")
    found = compare({"": model}, X, y, cv=[(train, test)], sample_weight=w)["log_loss"].item()
    p = model.fit(X[:60], y[:60], sample_weight=w[:60]).predict_proba(X[60:])
    assert found == pytest.approx(log_loss(y[60:], p, sample_weight=w[60:]))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("learn --weight x", "column 'x' holds -"),
        ("evaluate --weight town", "column 'town' holds"),
        ("evaluate --class-weight maybe=2", "the classes are"),
        ("evaluate --class-weight yes", "as in yes=5"),
    ],
)
def test_a_wrong_weight_gets_a_message(command, message):
    assert message in run(f"{command} train.csv -t y", code=2).stderr


def test_a_scheduler_that_would_be_ignored_is_reported():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, dashboard_address=None
    ) as cluster:
        fit = f"fit train.csv -t y -o s.gec -q --model gec --scheduler {cluster.scheduler_address}"
        assert "fewer than two worker threads" in run(fit).stderr
        assert "--scheduler is not used, since --jobs 1" in run(f"{fit} --jobs 1").stderr


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "gec", "bayes"])
def test_class_weights_change_the_fit_but_not_the_description(model):
    x = np.random.RandomState(0).normal(size=400)
    labels = np.where(np.arange(400) < 108, "bad", "good")
    pd.DataFrame({"x": x + (labels == "bad"), "y": labels}).to_csv("rare.csv", index=False)
    shown = run(f"fit rare.csv -t y -o w.gec -q --model {model} --class-weight balanced").stdout
    assert "The positive class is 'bad' (27.0% of the rows)" in shown
    assert_allclose(
        [load("w.gec").class_prior_, load("w.gec").class_shares_], [[0.5, 0.5], [0.27, 0.73]]
    )
