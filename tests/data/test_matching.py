import datetime
import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.data import ColumnWarning
from gecpgm.io import iter_table, load, read_table, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
DAYS = ["2024-01-05", "9999-12-31"]
FORMS = [
    [["10", "20"], [10, 20], [10.0, 20.0], [b"10", b"20"], pd.Categorical([10, 20])],
    [[True, False], ["True", "False"], ["TRUE", "FALSE"], [1, 0]],
    [DAYS, [datetime.date.fromisoformat(d) for d in DAYS], np.array(DAYS, "datetime64[s]")],
    [[0.1, 0.7], np.float32([0.1, 0.7]), ["0.1", "0.70"]],
]


def column(values, times=1):
    return pd.concat([pd.DataFrame({"x": values})] * times, ignore_index=True)


@pytest.mark.slow
@pytest.mark.parametrize("forms", FORMS)
@pytest.mark.parametrize("categorical", [["x"], None])
def test_values_match_across_dtypes(forms, categorical):
    for trained in forms:
        model = GECClassifier(categorical_features=categorical)
        expected = model.fit(column(trained, 9), [0, 1] * 9).predict_proba(column(trained))
        for given in forms:
            if model.schema_.levels[0] is None and str(given[0]) in ("True", "TRUE"):
                continue  # words among numbers are an error
            assert_allclose(model.predict_proba(column(given)), expected, atol=1e-5)


def test_padded_codes_stay_apart_and_one_warning_counts_the_unmatched():
    model = GECClassifier().fit(column(["007", "7"], 9), [0, 1] * 9)
    assert model.predict(column(["7", "007"])).tolist() == [1, 0]
    with pytest.warns(ColumnWarning, match="'x': 2 of 3 rows") as caught:
        model.predict(column([7, "new", "7"]))
    assert len(caught) == 1


@pytest.mark.parametrize("form", [float, str])
def test_numbers_with_a_question_mark_are_numbers(form):
    x = np.random.default_rng(0).normal(size=200)
    with pytest.warns(ColumnWarning, match="'x' holds text, which is read as numbers"):
        model = GECClassifier().fit(column(["?", *map(form, x[1:])]), x > 0)
    assert_allclose(model.coef_, GECClassifier().fit(column([np.nan, *x[1:]]), x > 0).coef_)


@pytest.mark.parametrize("kind", [GECClassifier, AutoGECClassifier, CliqueBayesClassifier])
def test_an_unused_column_is_named_not_stored_and_never_read(kind):
    x = np.random.default_rng(0).normal(size=60)
    X = pd.DataFrame({"x": x, "id": [f"patient{i}" for i in range(60)], "empty": np.nan})
    with pytest.warns(ColumnWarning, match="does not use column 'id', 'empty'"):
        model = kind().fit(X, x > 0)
    assert b"patient" not in pickle.dumps(model)
    for later in (X.assign(id=np.inf, empty=[[1]] * 60), X[["x"]]):
        assert_allclose(model.predict_proba(later), model.predict_proba(X))


def test_auto_stores_recurring_levels_only():
    X = column([f"shop{i % 30}" for i in range(120)] + ["lone"])
    model = AutoGECClassifier().fit(X, np.arange(121) % 2)
    assert set(model.schema_.levels[0]) == set(X["x"]) - {"lone"}


def test_a_file_and_a_frame_are_both_read_as_in_training(tmp_path):
    rows = "2.500,00;02.03.2024;Yes;a\n1,50;25.01.2024;no;b\n" * 9 + "2.400,00;02.03.2024;yes;a\n"
    X = read_table(io.StringIO("cost;day;ok;y\n" + rows), "y")
    y = X.pop("y")
    save(GECClassifier(standardize=True).fit(X, y), tmp_path / "m.gec")
    model, later = load(tmp_path / "m.gec"), "cost,day,ok\n2.500,02.03.2024,yes\n"
    ((from_file, _),) = iter_table(io.StringIO(later), model)
    for form in (from_file, pd.read_csv(io.StringIO(later), dtype=str)):
        assert_allclose(model.predict_proba(form), model.predict_proba(X[:1]))


@pytest.mark.parametrize("seed", range(3))
def test_any_dtype_library_or_file_gives_the_same_probabilities(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.normal(size=80), "code": rng.choice([10, 20, 30], 80)})
    X["flag"] = rng.random(80) < 0.5
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=80), "D")
    model = GECClassifier(categorical_features=["code"]).fit(X, rng.integers(2, size=80))
    forms = [X.astype(dtype) for dtype in (str, object, "category")]
    forms += [X.convert_dtypes(dtype_backend="pyarrow"), pl.from_pandas(X), pa.table(X)]
    forms += [rows for rows, _ in iter_table(io.StringIO(X.to_csv(index=False)), model)]
    for form in forms:
        assert_allclose(model.predict_proba(form), model.predict_proba(X))


def test_a_missing_column_gets_no_far_fetched_guess():
    with pytest.raises(ValueError, match="no column 'age'. Its columns"):
        read_table(io.StringIO("x,target\n1,a\n2,b\n"), "age")
