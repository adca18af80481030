import numpy as np
import pytest
from numpy.testing import assert_allclose

from gecpgm.fitting.solvers.cholesky import Cholesky


@pytest.mark.parametrize(("dtype", "error"), [(float, 1e-12), (np.float32, 1e-5)])
def test_every_reading_agrees_with_the_inverse_of_the_penalised_matrix(dtype, error):
    design, ridge = np.random.default_rng(0).normal(size=(5, 9)).astype(dtype), np.arange(1, 6)
    gram = design @ design.T
    expected = np.linalg.inv(gram + np.diag(ridge + 0.1 * gram.diagonal()))
    factor = Cholesky(gram, ridge, 0.1)
    root, whitened = factor.inverse_root(), factor.whiten(design)
    assert factor.inverse().dtype == dtype
    assert_allclose(factor.inverse(), expected, atol=error)
    assert_allclose(root.T @ root, expected, atol=error)
    assert_allclose(factor.solve(design[:, 0]), expected @ design[:, 0], atol=error)
    assert_allclose(whitened.T @ whitened, design.T @ expected @ design, atol=error)


def test_no_terms_have_an_empty_inverse():
    assert Cholesky(np.empty((0, 0)), np.empty(0), 0).inverse().shape == (0, 0)
