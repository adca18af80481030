import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import approx_fprime
from scipy.special import logsumexp

from gecpgm.sequence.chain import Transitions, forward_backward, viterbi
from gecpgm.sequence.crf import SparseEmissions
from gecpgm.sequence.likelihood import ChainLikelihood, descend


@pytest.mark.slow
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


def test_a_batch_of_sequences_equals_them_one_by_one():
    rng = np.random.RandomState(0)
    lengths = rng.randint(4, size=400)
    emissions = rng.normal(size=(lengths.sum(), 3))
    moves = Transitions(*(rng.normal(size=shape) for shape in [(3, 3), 3, 3]))
    whole = forward_backward(emissions, moves, lengths)
    parts = [
        forward_backward(own, moves, np.array([len(own)]))
        for own in np.split(emissions, lengths.cumsum()[:-1])
    ]
    assert whole.log_partition == pytest.approx(sum(part.log_partition for part in parts))
    assert_allclose(whole.marginals, np.vstack([part.marginals for part in parts]))
    assert_allclose(whole.counts.matrix, sum(part.counts.matrix for part in parts))


def test_a_label_that_was_all_but_impossible_can_still_win():
    never_change = Transitions(np.array([[0, -np.inf], [-np.inf, 0]]), np.zeros(2), np.zeros(2))
    found = forward_backward(np.array([[0, -900], [-2000, 0]]), never_change, np.array([2]))
    assert found.log_partition == pytest.approx(-900)
    assert_allclose(found.marginals, [[0, 1], [0, 1]])


def test_sparse_emissions_equal_the_matrix_products():
    rng = np.random.RandomState(0)
    X, table = (rng.normal(size=s) * rng.randint(2, size=s) for s in [(9, 5), (3, 5)])
    support, residuals = np.flatnonzero(table), rng.normal(size=(9, 3))
    linear = SparseEmissions(sparse.csr_array(X), support, 3)
    assert_allclose(linear.emit(table.flat[support]), X @ table.T)
    assert_allclose(linear.adjoint(residuals), (residuals.T @ X).flat[support])


def test_lbfgs_ends_at_the_minimum_of_a_quadratic():
    rng = np.random.RandomState(0)
    A, b = rng.normal(size=(40, 20)) * np.logspace(0, 1, 20), rng.normal(size=40)
    steps = descend(lambda x: (np.sum((A @ x - b) ** 2) / 2, A.T @ (A @ x - b)), np.ones(20))
    points, losses = zip(*steps)
    assert (np.diff(losses) <= 0).all()
    assert_allclose(points[-1], np.linalg.lstsq(A, b)[0], atol=1e-5)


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
