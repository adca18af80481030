import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from tests.examples import mixed, numbers

ALL = [GECClassifier, AutoGECClassifier, CliqueBayesClassifier]


def test_words_are_one_hot_and_flags_are_one_column():
    X, y = mixed(missing=0)
    model = GECClassifier("full").fit(X, y)
    dummies = pd.get_dummies(X, columns=["job"]).iloc[:, [0, 1, 3, 4, 5, 6, 2]].astype(float)
    oracle = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(dummies, y)
    assert_allclose(model.coef_, oracle.coef_, atol=1e-6)
    assert model.term_names_[2:] == [
        "job=clerk",
        "job=cook",
        "job=none",
        "job=pilot",
        "smokes=True",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ALL)
def test_every_container_gives_the_same_model(kind):
    X, y = mixed(120)
    plain = X.astype(object).where(X.notna(), None)
    forms = [
        X.astype({"job": "category"}),
        X.convert_dtypes(),
        pl.DataFrame(plain.to_dict("list")),
        plain.to_numpy(),
        plain.to_numpy().tolist(),
    ]
    expected = kind().fit(X, y).predict_proba(X)
    for form in forms:
        assert_allclose(kind().fit(form, y).predict_proba(form), expected, atol=1e-9)


@pytest.mark.parametrize("structure", [None, "full"])
@pytest.mark.parametrize(
    "options", [{}, {"basis": "quadratic"}, {"basis": "spline"}, {"standardize": True}]
)
def test_sparse_equals_dense(structure, options):
    X, y = numbers(150, "abcdefghijkl"[: 5 if structure is None else 12])
    X = X.to_numpy() * (np.random.RandomState(0).uniform(size=X.shape) < 0.4)
    X[:, 1], X[:20, :3] = X[:, 1] > 0, np.nan
    dense, thin = (GECClassifier(structure, **options).fit(x, y) for x in (X, sparse.csc_matrix(X)))
    assert_allclose(thin.predict_proba(sparse.csr_array(X)), dense.predict_proba(X), atol=1e-4)


@pytest.mark.slow
def test_a_sparse_matrix_too_large_to_densify_fits():
    n = 200_000
    X = sparse.eye_array(n, format="csr")
    y = np.arange(n) % 2
    assert GECClassifier("full").fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("kind", ALL)
def test_an_unseen_category_is_missing_and_rows_keep_their_order(kind):
    X, y = mixed(120)
    model, shuffled = kind().fit(X, y), X.sample(frac=1, random_state=0)
    unseen = model.predict_proba(shuffled.assign(job="astronaut"))
    assert np.isfinite(unseen).all()
    assert_array_equal(unseen, model.predict_proba(shuffled.assign(job=np.nan)))
    assert_allclose(model.predict_proba(shuffled), model.predict_proba(X)[shuffled.index])
    assert_array_equal(model.predict(X), model.classes_[model.predict_proba(X).argmax(axis=1)])


@pytest.mark.parametrize(
    "labels", [["b", "a"], [True, False], [0.5, 1.5], [7, "x"], [(1, 2), (0, 3)], [-1, 2**40]]
)
def test_labels_keep_their_type(labels):
    predicted = GECClassifier().fit([[0], [9]] * 3, labels * 3).predict([[0], [9]]).tolist()
    assert [(type(p), p) for p in predicted] == [(type(label), label) for label in labels]


def test_dates_are_numbers_and_integers_can_be_named_as_categories():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=30), "zip": [10, 20, 30] * 10})
    model = GECClassifier("full", categorical_features=["zip"]).fit(X, np.arange(30) > 14)
    assert model.term_names_ == ["day", "zip=10", "zip=20", "zip=30"]
    assert model.score(X, np.arange(30) > 14) == 1


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.assign(b=np.inf), y), "infinity: column 'b', row 0"),
        (lambda X, y: (X, y * 0), "only one class"),
        (lambda X, y: (X[:0], y[:0]), "no rows"),
        (lambda X, y: (X, y[:-1]), "X has 20 rows, y 19"),
        (lambda X, y: (X, [None, *y[1:]]), "1 of its labels are missing"),
        (lambda X, y: (X.rename(columns={"b": "a"}), y), "more than one column named 'a'"),
    ],
)
def test_bad_input_names_its_cause(kind, change, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(*change(*numbers(20)))


def test_columns_that_differ_at_predict_are_named():
    X, y = numbers(30)
    with pytest.raises(ValueError, match="now missing:\n- e"):
        GECClassifier().fit(X, y).predict(X.drop(columns="e"))
    with pytest.raises(ValueError, match="'a' should hold numbers, but holds 'tall'"):
        GECClassifier().fit(X, y).predict(X.assign(a="tall"))
    X.columns = [10, 20, 30, "x", "y"]
    with pytest.raises(ValueError, match="fitted on 10, 20, 30"):
        GECClassifier().fit(X, y).predict(X.iloc[:, ::-1])


def test_a_failed_fit_leaves_the_earlier_one_whole():
    X, y = numbers(30)
    model = GECClassifier([["a", "b"]]).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="not in X"):
        model.fit(X.drop(columns="a"), y)
    assert_array_equal(model.predict_proba(X), before)
