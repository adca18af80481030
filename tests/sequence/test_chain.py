import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

from gecpgm.sequence.chain import Transitions, forward_backward, viterbi
from gecpgm.sequence.likelihood import ChainLikelihood


@given(
    st.lists(st.integers(0, 4), max_size=4),
    st.integers(1, 3),
    st.sampled_from([1, 30, 2000]),
    st.sampled_from([0, 0.5]),
    st.integers(0, 99),
)
def test_inference_equals_enumeration(lengths, k, scale, impossible, seed):
    rng = np.random.RandomState(seed)
    emissions = scale * rng.normal(size=(sum(lengths), k))
    moves = Transitions(*(scale * rng.normal(size=shape) for shape in [(k, k), k, k]))
    for scores in (emissions, *moves):  # label 0 stays possible, so that some path is
        scores[..., 1:][rng.uniform(size=scores[..., 1:].shape) < impossible] = -np.inf
    log_z, marginals, pairs, best = 0, np.zeros_like(emissions), np.zeros((k, k)), []
    for end, n in zip(np.cumsum(lengths), lengths):
        if n:
            rows, paths = (
                np.arange(end - n, end),
                np.array(list(itertools.product(range(k), repeat=n))),
            )
            scores = emissions[rows, paths].sum(axis=1) + moves.matrix[
                paths[:, :-1], paths[:, 1:]
            ].sum(axis=1)
            scores += moves.start[paths[:, 0]] + moves.end[paths[:, -1]]
            log_z += logsumexp(scores)
            best += paths[scores.argmax()].tolist()
            for path, chance in zip(paths, np.exp(scores - logsumexp(scores))):
                marginals[rows, path] += chance
                np.add.at(pairs, (path[:-1], path[1:]), chance)
    lengths = np.array(lengths, int)
    found = forward_backward(emissions, moves, lengths)
    assert found.log_partition == pytest.approx(log_z)
    assert_allclose(found.marginals, marginals, atol=1e-8)
    assert_allclose(found.counts.matrix, pairs, atol=1e-8)
    assert viterbi(emissions, moves, lengths).tolist() == best


def test_the_gradient_matches_finite_differences():
    rng = np.random.RandomState(0)
    X, labels = rng.normal(size=(9, 2)), rng.randint(3, size=9)
    chain = ChainLikelihood(
        lambda w: X @ w.reshape(2, 3),
        lambda r: (X.T @ r).ravel(),
        np.ones(6),
        labels,
        3,
        np.array([4, 0, 1, 4]),
        0.7,
    )
    at = rng.normal(size=6 + 9 + 3 + 3)
    assert_allclose(
        chain.loss_and_gradient(at)[1],
        approx_fprime(at, lambda p: chain.loss_and_gradient(p)[0]),
        atol=1e-5,
    )
