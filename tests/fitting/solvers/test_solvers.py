import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from gecpgm import GECClassifier


def exact(X, y, C=1.0, weights=None):
    return LogisticRegression(C=C, solver="newton-cg", tol=1e-11, max_iter=500).fit(X, y, weights)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from([(40, 3), (700, 2), (700, 20), (300, 70), (30, 600), (3000, 100)]),
    st.sampled_from([2, 4]),
    st.sampled_from([0.01, 1.0, 30.0]),
    st.sampled_from(["dense", "bits", "sparse"]),
    st.booleans(),
)
def test_every_route_reaches_scikit_learns_weights(shape, n_classes, C, form, weighted):
    rng = np.random.RandomState(0)
    y = np.arange(shape[0]) % n_classes
    X = rng.normal(size=shape) + 0.5 * rng.normal(size=(n_classes, shape[1]))[y]
    X = {"dense": X, "bits": (X > 0) * 1, "sparse": sparse.csr_array(X * (X > 1))}[form]
    weights = rng.uniform(0.1, 3, len(y)) if weighted else None
    model, oracle = GECClassifier("full", C=C).fit(X, y, weights), exact(X, y, C, weights)
    assert np.abs(oracle.coef_).max() > 1e-3
    assert_allclose(model.coef_, oracle.coef_, atol=1e-4)
    assert_allclose(model.predict_proba(X), oracle.predict_proba(X), atol=1e-4)


@pytest.mark.parametrize("width", [1, 60])
@pytest.mark.parametrize("n_rows", [100, 900])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_separable_constant_repeated_and_unscaled_columns_converge(width, n_rows, n_classes):
    rng = np.random.RandomState(0)
    y = np.arange(n_rows) % n_classes
    apart, noise = y + rng.uniform(0, 0.5, n_rows), rng.normal(size=(n_rows, width))
    X = np.column_stack([apart, apart, np.full(n_rows, 0.1), 1e9 + 1e6 * noise, 1e-8 * apart])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for structure in ("full", "independent"):
            assert GECClassifier(structure, C=1e8).fit(X, y).score(X, y) == 1


def test_shifting_and_scaling_a_column_changes_nothing_without_a_penalty():
    rng = np.random.RandomState(0)
    X = rng.standard_cauchy(size=(600, 3))
    y = X.sum(axis=1) + 3 * rng.normal(size=600) > 0
    moved = X * [1e-4, 1, 1e7] + [0, 1e6, 0]
    plain, other = (GECClassifier("full", C=np.inf).fit(x, y).predict_proba(x) for x in (X, moved))
    assert_allclose(plain, other, atol=1e-6)


@pytest.mark.parametrize("width", [3, 80])
def test_running_out_of_steps_warns(width):
    X = np.random.RandomState(0).normal(size=(200, width))
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 steps"):
        GECClassifier("full", max_iter=1).fit(X, X[:, 0] > 0)
