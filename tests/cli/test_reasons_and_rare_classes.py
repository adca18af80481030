import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from gecpgm import GECClassifier, load
from gecpgm.common.seeds import own_seed
from gecpgm.evaluation.comparison import compare_with_predictions
from tests.cli import test_commands
from tests.examples import mixed


def run(command, code=0):
    result = test_commands.run(command, code)
    return result.stderr if code else result.stdout


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = mixed(120)
    X.join(y).replace("cook", "=cook").to_csv("t.csv", index=False)
    rng = np.random.RandomState(0)
    rare = pd.DataFrame({"x": rng.normal(size=500), "z": rng.normal(size=500)})
    rare["y"] = (rare["x"] + rng.logistic(size=500) > 3.8).astype(int)
    rare.to_csv("rare.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize("positive", [None, "ill"])
def test_reasons_are_the_largest_contributions_toward_the_class(positive):
    run("fit t.csv -t outcome -o m.gec --model gec --basis quadratic")
    command = "predict m.gec t.csv --reasons 9" + " --positive ILL" * bool(positive)
    rows = [json.loads(line) for line in run(f"{command} --json").splitlines()]
    X = pd.read_csv("t.csv").drop(columns="outcome")
    toward_well = load("m.gec").explain(X, by="feature").drop(columns="baseline")
    for i, row in enumerate(rows):
        parts = toward_well.loc[i] * (1 if (positive or row["prediction"]) == "well" else -1)
        parts = parts[parts > 1e-12].sort_values(ascending=False)
        assert [row[f"reason_{k}"] for k in range(1, 5)] == [*parts.index, *[None] * 4][:4]
        for k, (name, size) in enumerate(parts.items(), 1):
            assert row[f"reason_{k}_contribution"] == pytest.approx(size)
            value = X.loc[i, name]
            assert str(row[f"reason_{k}_value"]) == str(None if pd.isna(value) else value)
    assert ",'=cook," in run(command) and ",=cook" not in run(command)


def test_a_threshold_is_for_the_rarer_class_unless_positive_names_one():
    run("fit rare.csv -t y -o m.gec --model gec")
    for flags, label, least in [("", 1, 0.05), ("--positive 0", 0, 0.98)]:
        found = pd.read_csv(io.StringIO(run(f"predict m.gec rare.csv {flags} --threshold {least}")))
        assert found["prediction"].nunique() == 2
        assert (found["prediction"] == label).equals(found[f"p_{label}"] >= least)


def test_fit_leads_with_log_loss_for_a_rare_class_and_scores_the_folds_of_the_model():
    found = json.loads(run("fit rare.csv -t y -o m.gec --json"))
    figures = pd.DataFrame(found["figures"]).set_index("figure")
    assert (figures.index[0], figures.index[-1]) == ("log_loss", "accuracy")
    for name, value in found["cross_validated"].items():
        assert figures.loc[name, "lower"] < value < figures.loc[name, "upper"]
        assert figures.loc[name, "value"] == pytest.approx(value)
    share = pd.read_csv("rare.csv")["y"].mean()
    assert_allclose(figures.loc[["average_precision", "accuracy"], "prior"], [share, 1 - share])


def test_evaluate_gives_recall_and_precision_at_the_threshold():
    command = "evaluate rare.csv -t y --model gec --folds 2 --threshold 0.05"
    figures = pd.DataFrame(json.loads(run(f"{command} --json"))["figures"])
    own = figures[figures["model"] == "GECClassifier"].set_index("figure")["value"]
    X = pd.read_csv("rare.csv")
    y, folds = X.pop("y"), StratifiedKFold(2, shuffle=True, random_state=own_seed(0))
    model = GECClassifier(standardize=True, random_state=0)
    called = cross_val_predict(model, X, y, cv=folds, method="predict_proba")[:, 1] >= 0.05
    assert own["recall"] == pytest.approx(metrics.recall_score(y, called))
    assert own["precision"] == pytest.approx(metrics.precision_score(y, called))
    shown = run(command)
    assert "prior" in shown and shown.index("recall") < shown.index("accuracy")


def test_a_class_that_a_fold_lacks_gets_no_probability_there():
    X, y = np.arange(8.0)[:, None], np.array(list("abbbcccb"))
    _, said = compare_with_predictions({"": GECClassifier()}, X, y, [([1, 2, 4, 5], [0, 3, 6])])
    assert said[""].y.tolist() == list("abc") and not said[""].probabilities[:, 0].any()
    assert_allclose(said[""].probabilities.sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict m.gec rare.csv --reasons 1", "--model auto"),
        ("predict m.gec rare.csv --positive 2", "the classes are"),
        ("predict m.gec rare.csv --threshold 5", "--threshold"),
        ("evaluate t.csv -t job --threshold 0.2", "needs --positive"),
    ],
)
def test_a_wrong_flag_gets_a_message(command, message):
    run("fit rare.csv -t y -o m.gec --model bayes")
    assert message in run(command, code=2)


@pytest.mark.parametrize("command", ["fit -o m.gec", "evaluate"])
@pytest.mark.filterwarnings("default:One fold trains")
def test_a_class_of_one_row_is_scored_as_missed(command):
    pd.DataFrame({"x": range(10), "y": ["no"] * 9 + ["yes"]}).to_csv("tiny.csv", index=False)
    result = test_commands.run(f"{command} tiny.csv -t y --model gec --json")
    assert "One fold trains on class 'no' alone" in result.stderr
    figures = json.loads(result.stdout)["figures"]
    assert {row["value"] for row in figures if row["figure"] == "recall"} == {0}


def test_reasons_for_and_against_sum_to_the_score_of_a_filled_row():
    rare = pd.read_csv("rare.csv").eval("z = x + z / 3")
    rare.to_csv("twins.csv", index=False)
    run("fit twins.csv -t y -o m.gec --interactions 0")
    X = rare[["x", "z"]][:20].assign(x=np.nan)
    X.to_csv("gaps.csv", index=False)
    model = load("m.gec")
    total = model.explain(X)["baseline"].to_numpy().copy()
    for label, sign in ((1, 1), (0, -1)):
        said = run(f"predict m.gec gaps.csv --reasons 2 --positive {label}")
        total += sign * pd.read_csv(io.StringIO(said)).filter(like="_contribution").sum(axis=1)
    assert not model.explain(X)["x"].any()
    assert_allclose(total, model.decision_function(X), atol=1e-4)
