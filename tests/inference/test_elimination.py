"""Elimination over many rows, against enumeration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from gecpgm.inference.exact import ROW, eliminate


@pytest.mark.parametrize("n_rows", [1, 400])
@pytest.mark.parametrize("nats", [1, 5000])
def test_rows_get_their_exact_logs_however_far_apart_the_terms_lie(n_rows, nats):
    rng = np.random.RandomState(0)
    first, second = nats * rng.normal(size=(2, n_rows, 3))
    pair, triple = rng.normal(size=(3, 3)), rng.normal(size=(3, 3, 3))
    pair[0, 1] = -np.inf
    tables = [((ROW, 1), first), ((ROW, 3), second), ((3, 2, 1), triple), ((0, 1), pair)]
    observed = {v: rng.randint(least, 3, n_rows) for v, least in {0: -1, 1: -1, 2: 0}.items()}

    joint = pair[:, :, None, None] + triple.T + first[:, None, :, None, None]
    joint = joint + second[:, None, None, None, :]
    for v, codes in observed.items():
        codes = codes.reshape(-1, 1, 1, 1, 1)
        is_allowed = (codes < 0) | (codes == np.indices((3, 3, 3, 3))[v])
        joint = np.where(is_allowed, joint, -np.inf)
    assert_allclose(eliminate(tables, observed, (0,)), logsumexp(joint, axis=(2, 3, 4)))
    assert_allclose(eliminate(tables, observed), logsumexp(joint, axis=(1, 2, 3, 4)))
