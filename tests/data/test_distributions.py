import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gecpgm import GECClassifier


def learned(X):
    return GECClassifier("independent").fit(X, np.arange(X.shape[0]) % 2).distributions_


@pytest.mark.parametrize("dtype", [float, np.float32])
def test_quantiles_are_numpys_and_exact_only_where_many_rows_hold_them(dtype):
    rng = np.random.default_rng(0)
    X = rng.random((1000, 70)).astype(dtype)
    X[:, -1], X[:300, 1] = rng.integers(3, size=1000) * np.pi, np.nan
    quantiles = learned(X).quantiles
    assert_allclose(quantiles, np.nanquantile(X, np.linspace(0, 1, 21), axis=0).T, atol=0.03)
    assert np.isin(quantiles[-1], X[:, -1]).all()
    assert not np.isin(quantiles[:-1], X[:, :-1]).any()


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_column_is_whole_if_no_value_has_a_fraction(form):
    X = np.arange(-200.0, 200).reshape(100, 4)
    X[99, 0], X[0, 1], X[5, 2] = 0.5, -0.5, np.nan
    assert_array_equal(learned(form(X)).whole, [False, False, True, True])


def test_the_share_up_to_each_cut_counts_every_row_by_its_weight():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=2500), rng.poisson(1, 2500), rng.integers(2, size=2500)])
    X[:200, 0], weights = np.nan, rng.uniform(0.5, 2, 2500)
    model = GECClassifier("independent").fit(X, np.arange(2500) % 2, weights)
    expected = np.average(X[:, :, None] <= model.distributions_.cuts, axis=0, weights=weights)
    assert_allclose(model.distributions_.cumulative, expected, atol=0.002)
