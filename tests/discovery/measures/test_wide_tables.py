"""Neither a table's width nor the way it is stored changes how dependence is measured."""

import networkx as nx
import numpy as np
import pytest
from scipy import sparse

from gecpgm.discovery import ChordalSearch, ChowLiu, GraphicalLasso, check_independence


def one_square(n_rows, n_columns):
    X = np.random.RandomState(0).normal(size=(n_rows, n_columns))
    X[:, 1] = X[:, 0] ** 2 + 0.3 * X[:, 1]
    return X


def strengths(learner, *data):
    return nx.to_numpy_array(learner.fit(*data).graph_)


@pytest.mark.slow
@pytest.mark.parametrize("n_columns", [501, 2000])
def test_a_curve_is_as_strong_among_many_columns_as_alone(n_columns):
    X = one_square(150, n_columns)
    alone = strengths(ChowLiu(), X[:, :2])[0, 1]
    assert alone > 0.5 and strengths(ChowLiu(), X)[0, 1] == pytest.approx(alone)


@pytest.mark.slow
def test_check_independence_finds_a_curve_among_many_columns():
    first = check_independence([], one_square(400, 501)).iloc[0]
    assert (first["u"], first["v"], first["rejected"]) == (0, 1, True)


@pytest.mark.slow
def test_a_curve_is_found_in_a_sparse_table_of_over_a_million_cells():
    X = one_square(11_000, 100)
    X[:, 2:] *= np.random.RandomState(1).rand(11_000, 98) < 0.02
    assert strengths(ChowLiu(), sparse.csr_array(X))[0, 1] > 0.5


@pytest.mark.parametrize(
    "learner", [ChowLiu(), ChowLiu("mutual_information"), ChordalSearch(), GraphicalLasso(0.05)]
)
@pytest.mark.parametrize("flags", [False, True])
def test_a_sparse_table_gives_what_its_dense_copy_gives(learner, flags):
    rng = np.random.RandomState(0)
    X = rng.normal(size=(500, 6)).cumsum(axis=1)
    X = (X > 0.5) * 1.0 if flags else X.round(1) * (np.abs(X) > 0.7)
    X[rng.rand(*X.shape) < 0.03] = np.nan
    y, weights = rng.randint(3, size=500), rng.uniform(0.5, 2, 500)
    expected = strengths(learner, X, y, weights)
    assert expected.any()
    found = strengths(learner, sparse.csr_array(X), y, weights)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.slow
def test_a_very_sparse_table_gives_what_its_dense_copy_gives():
    rng = np.random.RandomState(0)
    X = rng.poisson(0.02, (1500, 150)) * rng.randint(1, 4, (1500, 150))
    y = rng.randint(2, size=1500)
    expected = strengths(ChowLiu(), X, y)
    assert expected.any()
    np.testing.assert_allclose(strengths(ChowLiu(), sparse.csr_array(X), y), expected, atol=1e-8)
