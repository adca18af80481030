import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, ColumnWarning, GECClassifier

each_kind = pytest.mark.parametrize(
    "kind", [AutoGECClassifier, GECClassifier, CliqueBayesClassifier]
)


def sensors(n=400):
    rng = np.random.RandomState(0)
    level = rng.normal(size=n)
    X = pd.DataFrame({name: level + 0.1 * rng.normal(size=n) for name in "ab"})
    X["c"] = rng.normal(size=n)
    return X, 2 * level * (1 + X["c"]) + rng.logistic(size=n) > 0


@each_kind
def test_masked_values_are_missing(kind):
    X, y = sensors(100)
    mask = np.random.RandomState(0).rand(*X.shape) < 0.2
    masked, gaps = np.ma.array(np.where(mask, 999, X), mask=mask), np.where(mask, np.nan, X)
    assert_array_equal(
        kind().fit(masked, y).predict_proba(masked), kind().fit(gaps, y).predict_proba(gaps)
    )


def test_a_masked_label_or_weight_is_refused():
    X, y = sensors(20)
    first = np.arange(20) == 0
    with pytest.raises(ValueError, match="labels are missing"):
        GECClassifier().fit(X, np.ma.array(y, mask=first))
    with pytest.raises(ValueError, match="must be finite"):
        GECClassifier().fit(X, y, np.ma.array(np.ones(20), mask=first))


CODES = [str(10_000 + 37 * (i % 30)) for i in range(600)]


def arrow_backed(values):
    return pa.table({"zip": pa.array(values).dictionary_encode()}).to_pandas(
        types_mapper=pd.ArrowDtype
    )


@pytest.mark.filterwarnings("error::gecpgm.ColumnWarning")
@pytest.mark.parametrize(
    "frame",
    [
        pl.DataFrame({"zip": pl.Series(CODES, dtype=pl.Categorical)}),
        pl.DataFrame({"zip": pl.Series(CODES, dtype=pl.Enum(sorted(set(CODES))))}),
        pa.table({"zip": pa.array(CODES).dictionary_encode()}),
        arrow_backed(CODES),
        arrow_backed(list(map(int, CODES))),
    ],
)
def test_every_librarys_categories_are_categories(frame):
    X, y = pd.DataFrame({"zip": pd.Categorical(CODES)}), np.arange(600) % 2
    expected = GECClassifier().fit(X, y).predict_proba(X)
    assert_allclose(GECClassifier().fit(frame, y).predict_proba(frame), expected)


@each_kind
def test_a_lost_column_gets_one_warning_as_does_a_lone_gap(kind, recwarn):
    X, y = sensors()
    model = kind().fit(X, y)
    model.predict(X[:1].assign(a=np.nan))
    gaps = ["column 'a' in 1 of 1 rows" in str(each.message) for each in recwarn]
    assert gaps == [True] * (kind is not CliqueBayesClassifier)  # which sums a gap out exactly
    with pytest.warns(ColumnWarning, match="'a' has no value") as caught:
        model.predict_proba(X.assign(a=np.nan))
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore::gecpgm.ColumnWarning")
@pytest.mark.parametrize("by", ["term", "feature"])
def test_a_filled_columns_share_goes_to_the_columns_that_filled_it(by):
    X, y = sensors()
    model = AutoGECClassifier(interactions=[("a", "c"), ("b", "c")]).fit(X, y)  # it keeps both
    lost = X.assign(a=np.nan)
    reasons = model.explain(lost, by=by)
    assert_allclose(reasons.sum(axis=1), model.decision_function(lost), atol=1e-9)
    assert not reasons.filter(regex=r"^a\b").to_numpy().any()
    whole = model.explain(X, by="feature")
    share = reasons["b"] + reasons.get("b \u00d7 c", 0) / 2  # as `by="feature"` shares a pair
    assert (share - whole["a"] - whole["b"]).std() < 0.2 * whole["a"].std()
