import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from gecpgm import GECClassifier, load, save
from tests.cli.test_commands import run

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["a", "b"])
Y = pd.Series(np.where(X["a"] + RNG.normal(size=60) > 0, "yes", "no"), name="y")
FIT = "-o m.gec -q --model gec --learner independent"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def predicted(command, **options):
    return pd.read_csv(io.StringIO(run(command, **options).stdout))[["p_no", "p_yes"]]


def test_a_file_without_a_header_is_fitted_and_predicted_in_full():
    pd.concat([Y, X], axis=1).to_csv("t.csv", header=False, index=False)
    assert "--no-header" in run(f"fit t.csv -t y {FIT}", code=2).stderr
    assert "Read 60 rows" in run(f"fit t.csv -t 'column 1' --no-header {FIT}").stdout
    expected = load("m.gec").predict_proba(X.set_axis(["column 2", "column 3"], axis=1))
    assert_allclose(predicted("predict m.gec t.csv --no-header"), expected)
    features = X.to_csv(header=False, index=False)
    assert "--no-header" in run("predict m.gec -", input=features, code=2).stderr
    assert_allclose(predicted("predict m.gec - --no-header", input=features), expected)


def test_named_columns_are_taken_in_order_from_a_file_without_a_header():
    save(model := GECClassifier().fit(X, Y), "m.gec")
    found = predicted("predict m.gec - --no-header", input=X.to_csv(header=False, index=False))
    assert_allclose(found, model.predict_proba(X))
    assert "in their order" in run("predict m.gec - --no-header", input="1,2,3\n", code=2).stderr


@pytest.mark.slow
def test_the_weights_of_an_arff_file_count_as_a_column_of_weights_does():
    weights = RNG.integers(1, 9, len(X))
    X.assign(y=Y, w=weights).to_csv("t.csv", index=False)
    with open("t.arff", "w") as file:
        file.write(
            "@relation r\n@attribute a real\n@attribute b real\n@attribute y {no,yes}\n@data\n"
        )
        X.assign(y=Y, w=[f"{{{w}}}" for w in weights]).to_csv(file, header=False, index=False)
    run(f"fit t.arff -t y {FIT}")
    expected = GECClassifier("independent", standardize=True, random_state=0).fit(
        X, Y, sample_weight=weights
    )
    assert_allclose(load("m.gec").predict_proba(X), expected.predict_proba(X), atol=1e-6)
    flags = "-t y -q --model gec --folds 2"
    assert (
        run(f"evaluate t.arff {flags}").stdout == run(f"evaluate t.csv {flags} --weight w").stdout
    )


@pytest.mark.slow
def test_a_report_on_a_long_sorted_file_sees_all_of_it():
    save(GECClassifier().fit(X, Y), "m.gec")
    rows = "a,b,y\n" + "-1,0,no\n" * 120_000 + "1,0,yes\n" * 60_000
    run("report m.gec - --positive yes", input=rows)
    page = Path("report.html").read_text(encoding="utf-8")
    (percent,) = re.findall(r"of 100,000 rows \(([\d.]+)%\)", page)
    assert float(percent) == pytest.approx(100 / 3, abs=1)
    assert "<strong>100.0%</strong>accuracy" in page  # each row kept its own label
