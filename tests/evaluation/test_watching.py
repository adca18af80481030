"""What tells a user that new rows are unlike those of training."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV

from gecpgm import AutoGECClassifier, ColumnWarning, GECClassifier, save
from gecpgm.cli import main
from gecpgm.evaluation import drift
from gecpgm.io import ReadOptions, iter_table, read_table
from gecpgm.report import render_report
from tests.export.engines import in_onnx, in_sqlite


def people(n=2000, seed=0):
    rng = np.random.RandomState(seed)
    X = pd.DataFrame({"age": rng.uniform(18, 80, n), "pay": rng.normal(size=n)})
    return X, X.age / 20 + X.pay + rng.logistic(size=n) > 2.5


@pytest.mark.parametrize("value", [0.0, 0.5, 1.0])
def test_a_common_value_has_its_own_bin_wherever_it_lies(value):
    def rows(share):
        return np.where(np.arange(5000) < 5000 * share, value, np.random.RandomState(0).rand(5000))[
            :, None
        ]

    model = GECClassifier().fit(rows(0.94), np.arange(5000) % 2)
    by_hand = 0.44 * np.log(0.94 / 0.5) + 0.44 * np.log(0.5 / 0.06)
    assert drift(model, rows(0.5)).psi[0] == pytest.approx(by_hand, abs=0.05)


@pytest.mark.slow
def test_weighted_rows_do_not_drift_from_themselves():
    X, y = people()
    model = GECClassifier().fit(X, y, weights := np.exp(X.pay))
    found = drift(model, X, weights)
    assert max(*found.psi, found.attrs["score_psi"]) < 0.01 < 0.3 < drift(model, X).psi[1]
    accuracy = f"{model.score(X, y, weights):.1%}"
    assert accuracy in render_report(model, X, y, sample_weight=weights)


def test_the_command_fails_when_the_score_moves(tmp_path):
    X, y = people()
    model = AutoGECClassifier().fit(X, y).recalibrated(X, y & (X.index % 2 == 0))
    save(model, tmp_path / "m.gec")
    for shift, status in ((0, 0), (1.5, 1)):
        people(seed=1)[0].eval(f"pay = pay + {shift}").to_csv(tmp_path / "new.csv", index=False)
        words = ["drift", str(tmp_path / "m.gec"), str(tmp_path / "new.csv"), "--json"]
        result = CliRunner().invoke(main, [*words, "--fail-above", "0.25"])
        assert result.exit_code == status == (json.loads(result.stdout)["score_psi"] > 0.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": [np.nan, 30] * 5}, "training had no gap: column 'age' in 5 of 10 rows"),
        ({"age": [620] + [30] * 9}, "'age': 1 value lies far outside"),
        ({"age": [np.nan] + [30] * 9, "pay": [np.nan] + [0] * 9}, "1 of 10 rows have no value"),
    ],
)
def test_a_frame_and_a_file_get_the_same_one_warning(change, message):
    X, y = people()
    model, new = GECClassifier().fit(X, y), X[:10].assign(**change)
    text = io.StringIO(new.assign(id=range(10)).to_csv(index=False))
    for rows in (lambda: [new], lambda: [chunk for chunk, _ in iter_table(text, model)]):
        with pytest.warns(ColumnWarning, match=message) as caught:
            model.predict_proba(*rows())
        assert len(caught) == 1


def test_other_columns_and_other_models_are_refused_with_a_remedy():
    X, y = people(200)
    for rows in (X[["pay", "age"]], X.assign(id=1)):
        with pytest.raises(ValueError, match=r"takes 'age', 'pay'.*X\[model.feature_names_in_\]"):
            GECClassifier().fit(X, y).predict_proba(rows)
    with pytest.raises(TypeError, match="takes a gecpgm classifier"):
        render_report(CalibratedClassifierCV(GECClassifier()).fit(X, y), X, y)


def test_a_file_with_a_stray_space_in_its_header_is_scored_by_every_route():
    X, y = people(200)
    text = X.assign(y=y).rename(columns={"age": " age "}).to_csv(index=False)
    table, frame = (
        read_table(io.StringIO(text), "y"),
        pd.read_csv(io.StringIO(text)).drop(columns="y"),
    )
    model = GECClassifier().fit(table.drop(columns="y"), table.y)
    for found in (model.predict_proba(frame), in_sqlite(model, frame), in_onnx(model, frame)):
        assert_allclose(found, model.predict_proba(X))


def test_ledger_signs_units_and_one_columns_code():
    lines = [f"{k}.5-,{k}.25 mg,{k - 1},{k - 1},{k % 2}" for k in range(20)]
    text = "\n".join(["owed,dose,months,change,y", *lines])
    table = read_table(io.StringIO(text), "y", options=ReadOptions(missing=["months=-1"]))
    assert_allclose(table.iloc[0, :4].astype(float), [-0.5, 0.25, np.nan, -1])
    model = GECClassifier().fit(table[["dose"]], table.y)
    assert next(iter_table(io.StringIO("id,dose\n1,5 mg\n"), model))[0].dose[0] == 5
    with pytest.raises(ValueError, match="'5 g'"):
        model.predict(pd.DataFrame({"dose": ["5 g"]}))
    with pytest.raises(ValueError, match="no column 'month'"):
        read_table(io.StringIO(text), "y", options=ReadOptions(missing=["month=-1"]))


def test_excel_text_of_equal_length_is_numbers_and_serial_dates_are_named(tmp_path):
    pd.DataFrame({"age": [str(k) for k in range(18, 80)]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    assert read_table(tmp_path / "a.xlsx").age.tolist() == list(range(18, 80))
    model = GECClassifier().fit(
        pd.DataFrame({"day": pd.date_range("2024", periods=40)}), [0, 1] * 20
    )
    with pytest.raises(ValueError, match="serial dates"):
        model.predict(pd.DataFrame({"day": [45300]}))
    with pytest.raises(ValueError, match="serial dates"):
        list(iter_table(io.StringIO("day\n45300\n"), model))
