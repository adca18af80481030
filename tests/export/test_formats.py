import numpy as np
import pandas as pd
import pytest
import sqlglot
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.export import to_onnx, to_sql
from tests.export.engines import DATABASES, SERVERS, expected_in_sql, in_duckdb, in_onnx, in_sqlite

pytestmark = pytest.mark.filterwarnings("ignore::gecpgm.ColumnWarning")
JOB = "job\"'; DROP TABLE t; --"
JOBS = ["o'clerk", 'the "cook"', "vet\\", "płeć"]


def loans(n=300, n_classes=2, seed=0):
    rng = np.random.RandomState(seed)
    X = pd.DataFrame({"debt": rng.lognormal(8, 1, n), JOB: rng.choice(JOBS, n)})
    X["v1"] = np.log(X["debt"]) + 0.3 * rng.normal(size=n)  # named like a column of the query
    X["gappy"] = np.where(rng.rand(n) < 0.2, np.nan, rng.normal(size=n))
    X["dose"], X["flag"] = rng.choice([2.5, 7.5], n), rng.rand(n) < 0.5
    X["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(900, size=n), "D")
    X["id"] = [f"row {i}" for i in range(n)]
    score = (X["v1"] - 8) * (1 + 2 * (X[JOB] == JOBS[0])) + X["gappy"].isna() + X["dose"] / 4
    return X, pd.qcut(score + rng.logistic(size=n), n_classes, labels=False).map("c'{}".format)


def awkward(X, seed=0):
    """Gaps in any pattern, new levels, and numbers far outside the training range."""
    rng, X = np.random.RandomState(seed), X[:25].copy()
    X.loc[:2, JOB], X.loc[3, "debt"], X.loc[4, "v1"] = "pilot", 1e5, -3.0
    X = X.astype({"flag": "boolean"}).mask(rng.rand(*X.shape) < np.linspace(0, 0.5, 25)[:, None])
    X.iloc[-1] = X.iloc[-1].mask([True] * X.shape[1])
    return X


def assert_all_agree(model, X):
    expected = model.predict_proba(X)
    for engine in DATABASES:
        found = engine(model, X)
        assert list(found) == [f"p_{label}" for label in model.classes_]
        assert_allclose(found.astype(float), expected_in_sql(model, X), rtol=0, atol=1e-9)
    assert_allclose(in_onnx(model, X), expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (AutoGECClassifier(), 2),
        (AutoGECClassifier(interactions="all"), 3),
        (AutoGECClassifier(interactions=[("debt", JOB, "dose")], monotonic_cst={"debt": -1}), 2),
        (GECClassifier(), 3),
        (GECClassifier(basis="spline", standardize=True, refine=1.0), 2),
        (GECClassifier([["debt", JOB]], basis="smooth"), 3),
    ],
)
def test_each_kind_of_model_is_reproduced(model, n_classes):
    X, y = loans(n_classes=n_classes)
    assert_all_agree(model.fit(X, y), awkward(X))


TYPES = {
    "int16": "SMALLINT",
    "int32": "INTEGER",
    "int64": "BIGINT",
    "float32": "FLOAT(24)",
    "float64": "DECIMAL(20, 4)",
}


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=12)
@given(
    st.lists(
        st.text("ab'\"`[] _\\;é{", min_size=1).map("x{}x".format)
        | st.sampled_from(["select", "order", "x1", "t"]),
        min_size=5,
        max_size=5,
        unique=True,
    ),
    st.lists(
        st.sampled_from(
            ["si", "sí", "a", "A", "😀", "😁", "o'k", "o\u2019k", "\\", "a\nb", "%", "-- "]
        ),
        min_size=4,
        max_size=6,
        unique=True,
    ),
    st.sampled_from(list(TYPES)),
    st.sampled_from([bool, int]),
    st.integers(0, 99),
    st.sampled_from([AutoGECClassifier, GECClassifier]),
)
def test_awkward_tables_are_scored_alike_everywhere(names, levels, dtype, flag, seed, kind):
    rng = np.random.RandomState(seed)
    level, size, is_set, hours = rng.randint([len(levels), 900, 2, 9000], size=(300, 4)).T
    gappy = np.where(rng.rand(300) < 0.2, np.nan, rng.normal(size=300))
    when = pd.Timestamp("2021-03-04") + pd.to_timedelta(hours, "h")
    columns = np.array(levels)[level], (size / 8).astype(dtype), is_set > 0, when, gappy
    X = pd.DataFrame(dict(zip(names, columns)))
    score = level + size / 200 + 2 * is_set + hours / 2000 + 3 * np.isnan(gappy)
    model = kind().fit(X, score + rng.logistic(size=300) > score.mean())
    X = X[:40].astype({names[2]: flag})
    X.iloc[0, 0], X.iloc[1, 3] = "new", None
    for engine in DATABASES:
        types = {"types": {names[1]: TYPES[dtype]}} if engine in SERVERS else {}
        found = engine(model, X, **types).astype(float)
        assert_allclose(found, expected_in_sql(model, X), rtol=0, atol=1e-9)
    assert_allclose(in_onnx(model, X), model.predict_proba(X), atol=1e-9)


def test_text_in_a_column_of_numbers_is_never_a_number():
    X, y = loans()
    model = GECClassifier().fit(X[["gappy"]], y)
    texts = pd.DataFrame({"gappy": ["1.5", "", " NA", "abc", "1.5x", "inf"]})
    expected = model.predict_proba(pd.DataFrame({"gappy": [1.5, np.nan, np.nan]}))
    for engine in (in_sqlite, in_duckdb, *SERVERS[1:]):  # PostgreSQL raises an error
        found = engine(model, texts).astype(float)
        assert_allclose(found[:3], expected)
        assert found[3:].isna().all(axis=None)


def test_a_gap_in_a_category_that_had_gaps_is_scored():
    X, y = loans()
    X.loc[::7, JOB] = None
    model = AutoGECClassifier(interactions=[("v1", JOB)]).fit(X, y)
    assert_allclose(in_sqlite(model, X), model.predict_proba(X))


def test_an_infinite_value_gets_no_answer():
    X, y = loans()
    model = FixedThresholdClassifier(GECClassifier(), threshold=0.2).fit(X[["v1"]], y)
    new = pd.DataFrame({"v1": [np.inf, -np.inf]})
    assert np.isnan(in_onnx(model, new)).all() and not any(in_onnx(model, new, "prediction"))
    for engine in (in_sqlite, in_duckdb, *SERVERS[:1]):
        assert engine(model, new).isna().all(axis=None)


def test_levels_in_single_precision_are_seen():
    X = pd.DataFrame({"c": [0.1, 0.2, 0.7] * 30})
    model = GECClassifier(categorical_features=["c"]).fit(X, X.c > 0.15)
    for engine in (*DATABASES, in_onnx):
        assert_allclose(engine(model, X.astype("float32")), model.predict_proba(X))


@pytest.mark.slow
def test_sizes_grow_in_step_with_levels_and_features():
    X = pd.DataFrame({"c": [f"shop {k}" for k in range(2000)] * 4})
    model = GECClassifier().fit(X, X.index % 3 == 0)
    assert to_onnx(model).ByteSize() < 1e6
    assert_allclose(in_onnx(model, X[::50].map(str.upper)), model.predict_proba(X[::50]))
    X = np.random.RandomState(0).normal(size=(3000, 20))
    model = AutoGECClassifier(interactions=0).fit(X, np.sin(2 * X).sum(axis=1) > 0)
    query = to_sql(model, "t", dialect="postgres")
    assert len(query) < 100_000 and "-- x19\n" in query


def test_an_unknown_dialect_is_refused():
    with pytest.raises(ValueError, match="dialect must be one of"):
        to_sql(GECClassifier().fit(*loans(60)), "t", dialect="oracle")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "typed"),
    [
        (["True", "False"], [True, False]),
        (["10", "20", "1"], [10.0, 20.0, 1.0, None]),
        (["1.50", "2.50", "3.00"], [1.5, 2.5, 3.0, 4.0]),
        (["0", "1"], [False, True]),
        (["own", "New York", "płeć"], ["OWN", "own ", " new   york", "PŁEĆ", "NewYork"]),
        (["own", "yes"], ["oWN", "Yes.", "own\t", "yes.."]),
        (["a", "A", "a "], ["a", "A", "a ", " A"]),
    ],
)
def test_a_database_may_type_or_spell_the_levels_of_a_file_differently(written, typed):
    X = pd.DataFrame({"c": written * 30})
    model = GECClassifier(categorical_features=["c"]).fit(X, X["c"].factorize()[0])
    new = pd.DataFrame({"c": typed})
    for engine in DATABASES:
        assert_allclose(engine(model, new), model.predict_proba(new), atol=1e-6)
    if isinstance(typed[0], str):
        assert_allclose(in_onnx(model, new), model.predict_proba(new), atol=1e-6)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_the_time_zone_of_the_session_changes_nothing(zone):
    X = pd.DataFrame({"at": pd.date_range("2020-01-01", periods=48, freq="h", tz=zone)})
    model = GECClassifier(standardize=True).fit(X, X.index > 20)
    found = in_duckdb(model, X, zone="America/New_York")
    assert_allclose(found, model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("levels", [["", "a"], [10**16, 10**16 + 1]])
def test_onnx_refuses_levels_that_its_inputs_cannot_tell_apart(levels):
    model = GECClassifier(categorical_features=["c"]).fit(
        pd.DataFrame({"c": levels * 9}), [0, 1] * 9
    )
    with pytest.raises(ValueError, match="column 'c' cannot have"):
        to_onnx(model)


@pytest.mark.slow
def test_lookups_of_many_levels_and_of_bins_are_reproduced():
    rng = np.random.RandomState(0)
    shop, gain = rng.randint(60, size=4000), rng.randint(40, size=4000) * 1.0
    X = pd.DataFrame({"shop": pd.Categorical(shop), "gain": gain})
    y = shop % 2 + 5 * np.isin(gain, [7, 23]) - 5 * (gain == 8) + rng.logistic(size=4000) > 0.5
    model = AutoGECClassifier(interactions=0).fit(X, y)
    assert len(model.additive_model_.polynomial.lookups) == 2
    assert_all_agree(model, X[:200].astype(float).mask(rng.rand(200, 2) < 0.1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [AutoGECClassifier(interactions=[("debt", JOB, "v1"), ("v1", "dose")]), GECClassifier()],
)
def test_sql_gives_the_contributions_of_explain_beside_a_key(model):
    X, y = loans(n_classes=3)
    model.fit(X, y)
    found = in_sqlite(model, X[:30], keep=["id"], contributions=True)
    assert found["id"].tolist() == X["id"][:30].tolist()
    for label in model.classes_:
        names = [f"baseline_{label}", *(f"contribution_{name}_{label}" for name in X)]
        assert_allclose(found[names], model.explain(X[:30], label, by="feature"), atol=1e-8)


def test_a_threshold_travels_into_both():
    X, y = loans()
    model = FixedThresholdClassifier(GECClassifier(), threshold=0.2, pos_label="c'0").fit(X, y)
    assert in_sqlite(model, X)["prediction"].tolist() == model.predict(X).tolist()
    assert in_onnx(model, X, "prediction").tolist() == model.predict(X).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "tsql"])
def test_other_dialects_parse_as_one_query_with_the_levels_as_text(dialect):
    X, y = loans(60)
    model = AutoGECClassifier().fit(X[[JOB, "dose", "day"]], y)
    (query,) = sqlglot.parse(to_sql(model, ("bank", "loans"), dialect=dialect), dialect)
    assert set(JOBS) <= {
        own.this for own in query.find_all(sqlglot.exp.Literal, sqlglot.exp.National)
    }
    assert JOB in {own.name for own in query.find_all(sqlglot.exp.Column)}


@pytest.mark.parametrize(
    ("model", "convert", "message"),
    [
        (CliqueBayesClassifier(), np.asarray, "not a CliqueBayesClassifier"),
        (GECClassifier(estimator=GaussianNB()), np.asarray, "your own estimator"),
        (AutoGECClassifier(), sparse.csr_array, "sparse matrix"),
        (GECClassifier(), lambda X: pd.DataFrame({"odd": [1, "a"] * 30}), "column 'odd'"),
    ],
)
def test_what_cannot_be_exported_is_named(model, convert, message):
    X, y = loans(60)
    model.fit(convert(X[["debt", "v1"]].to_numpy()), y)
    for export in (to_onnx, lambda model: to_sql(model, "t", dialect="sqlite")):
        with pytest.raises((TypeError, ValueError), match=message):
            export(model)
