import io
import json
import warnings

import numpy as np
import pandas as pd
import pytest

from gecpgm import GECClassifier, load, save
from gecpgm.evaluation import baselines, compare
from tests.cli.test_commands import run

N = 60
Y = pd.Series(["no", "yes"] * (N // 2), name="y")
X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=N), "town": list("abc") * (N // 3)})
X["n"] = np.arange(N) % 7 + 2
IDS = [f"p{i}" for i in range(N)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(GECClassifier().fit(X, Y), "m.gec")


@pytest.mark.slow
@pytest.mark.parametrize("footnote", ["Provisional", "Figures are provisional,,", "#end"])
def test_predict_skips_words_below_numbers_but_no_sparse_row(footnote):
    result = run("predict m.gec -", input=f"x,town,n\n1,a,2\n3\n1 234,,\nNA\n{footnote}\n")
    assert len(pd.read_csv(io.StringIO(result.stdout))) == 4
    assert "line 6" in result.stderr


def test_words_above_a_row_are_an_error():
    text = "x,town,n\nnot sure,,\n1,a,2\n"
    assert "on line 2" in run("predict m.gec -", input=text, code=2).stderr


@pytest.mark.parametrize("cell", ["oops", pd.Timestamp("2024-03-01")])
@pytest.mark.parametrize("command", ["predict m.gec t.xlsx", "fit t.xlsx -t y -o n.gec"])
def test_a_bad_excel_cell_is_given_by_its_line_with_the_flag(command, cell):
    table = X.join(Y).astype(object)
    table.loc[5, "x"] = cell
    table.to_excel("t.xlsx", index=False)
    message = run(command, code=2).stderr
    assert "on line 7" in message and "--missing" in message


def test_numbers_stored_as_text_in_excel_are_numbers():
    table = X.astype(object)
    table.loc[5, "x"] = str(X["x"][5])
    table.to_excel("t.xlsx", index=False)
    found = pd.read_csv(io.StringIO(run("predict m.gec t.xlsx").stdout))
    np.testing.assert_allclose(found[["p_no", "p_yes"]], load("m.gec").predict_proba(X))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "flags", "n_levels"),
    [
        (["x"], "--categorical ID", N),
        (["n"], "--weight n", N),
        (["n", "x"], "--weight n", 0),
        (["town"], "--class-weight yes=5", 0),
    ],
)
def test_a_column_of_single_levels_is_kept_if_named_or_counted(columns, flags, n_levels):
    X[columns].assign(id=IDS).join(Y).to_csv("t.csv", index=False)
    notes = run(f"fit t.csv -t y -o n.gec -q --model gec {flags}").stderr
    assert len(load("n.gec").schema_.levels[-1]) == n_levels
    assert notes.count("'id'") == notes.count("with --categorical") == (n_levels == 0)


def test_compare_names_an_unused_column_once_and_no_level_that_a_fold_lacks():
    table = X.assign(id=IDS, town=["rare", *X["town"][1:]])
    with warnings.catch_warnings(record=True, action="always") as caught:
        compare(baselines(), table, Y, cv=2)
    assert ["'id'" in str(each.message) for each in caught] == [True]


@pytest.mark.slow
@pytest.mark.parametrize(("write", "name"), [("to_parquet", "t.parquet"), ("to_excel", "t.xlsx")])
def test_fit_describes_columns_of_every_declared_type(write, name):
    table = X.assign(flag=X["x"] > 0, stay=pd.to_timedelta(X["n"], "h")).join(Y)
    getattr(table, write)(name, index=False)
    columns = json.loads(run(f"fit {name} -t y -o n.gec -q --model gec --json").stdout)["columns"]
    assert [c["read_as"] for c in columns] == ["number", "category", "number", "category", "number"]
