import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gecpgm import load
from gecpgm.export import points, to_onnx
from tests.cli.test_commands import run
from tests.examples import mixed

X, y = mixed(120)
X = X.replace("cook", "=cook").drop(columns="smokes")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.join(y).to_csv("t.csv", index=False)
    run("fit t.csv -t outcome -o m.gec --model gec --positive ill --threshold 0.3")


def test_sql_gives_the_models_probabilities_and_stored_decision():
    flags = "--format sql --dialect sqlite --table main --table rows --keep id --contributions"
    query = run(f"export m.gec {flags}").stdout
    with closing(sqlite3.connect(":memory:")) as database:
        X.to_sql("rows", database, index_label="id")
        found = pd.read_sql(query, database).sort_values("id")
    assert_allclose(found[["p_ill", "p_well"]], load("m.gec").predict_proba(X), atol=1e-6)
    assert_array_equal(found["prediction"], load("m.gec").predict(X))
    assert "contribution_age" in found


def test_the_ending_chooses_onnx():
    run("export m.gec -o m.ONNX")
    assert Path("m.ONNX").read_bytes() == to_onnx(load("m.gec")).SerializeToString()


def test_a_scorecard_keeps_text_as_text_and_says_how_to_read_it():
    result = run("export m.gec --format points --pdo -20 --base 600 0.02 --bins 4")
    card = points(load("m.gec"), pdo=-20, base=(600, 0.02), bins=4)
    written = pd.read_csv(io.StringIO(result.stdout))
    assert written["points"].equals(card["points"]) and "'=cook" in set(written["bin"])
    assert f"predict 'ill' at {card.attrs['cutoff']} points or fewer" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o m.txt", "Give --format"),
        ("-o m.sql", "needs --dialect and --table"),
        ("-o m.sql --dialect nope --table t", "nope"),
        ("-o m.csv --keep id", "--keep needs --format sql"),
        ("-o m.gec --format onnx", "also an input"),
    ],
)
def test_mistakes_are_named(flags, message):
    assert message in run(f"export m.gec {flags}", 2).stderr


def test_a_model_that_is_no_sum_of_terms_is_refused():
    run("fit t.csv -t outcome -o m.gec --model bayes")
    assert "CliqueBayesClassifier" in run("export m.gec -o m.onnx", 2).stderr
