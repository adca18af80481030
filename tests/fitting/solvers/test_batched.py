import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from gecpgm.fitting.solvers.batched import solve_batch
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.model.terms import ALONE, Terms


def problems(seed, n_rows, n_terms, n_classes, signal, draw="standard_normal"):
    """Three problems over shared functions, each with row weights of its own."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    functions = getattr(rng, draw)((8, n_rows)) + signal * rng.normal(size=(8, n_classes))[:, y]
    terms = Terms.of(rng.integers(8, size=(3, n_terms)), rng.integers(ALONE, 3, size=(3, n_terms)))
    each = [Targets.of(y, rng.uniform(0.1, 2, n_rows), n_classes) for _ in range(3)]
    return functions, terms, Targets(*map(np.array, zip(*each))), rng.uniform(0.3, 3, n_terms)


def plain_newton_step(functions, terms, targets, penalties, solution, i):
    """How far problem i's solution is from the optimum, by the whole Hessian and SciPy's exp."""
    x = np.vstack([np.ones(functions.shape[1]), terms[i].evaluate(functions)])
    intercepts = solution.intercepts[i] + targets.log_prior()[i, :, 0]
    weights, ridge = np.column_stack([intercepts, solution.weights[i]]), np.append(0, penalties)
    k, totals = len(weights), targets.totals[i, 0]
    p = expit(weights @ x) if k == 1 else softmax(weights @ x, axis=0)
    gradient = (p * totals - targets.counts[i]) @ x.T + ridge * weights
    curvature = totals * p * (np.eye(k)[:, :, None] - p[:, None])
    hessian = np.einsum("klr,ir,jr->kilj", curvature, x, x).reshape(weights.size, -1)
    return np.linalg.lstsq(hessian + np.diag(np.tile(ridge, k)), gradient.ravel(), 1e-12)[0]


@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.sampled_from([41, 300, 1100]),
    st.integers(1, 7),
    st.sampled_from([2, 3, 8]),
    st.sampled_from([0.0, 0.5, 4.0]),
    st.sampled_from([1e-3, 1e-6, 1e-10]),
)
def test_the_error_is_near_tol(seed, n_rows, n_terms, n_classes, signal, tol):
    problem = problems(seed, n_rows, n_terms, n_classes, signal)
    solution = solve_batch(*problem, tol, 100)
    assert solution.converged.all()
    for i in range(3):
        assert_allclose(plain_newton_step(*problem, solution, i), 0, atol=20 * tol)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("seed", range(5))
def test_outliers_that_make_steps_overshoot_do_not_stop_convergence(seed, n_classes):
    problem = problems(seed, 200, 4, n_classes, 5.0, "standard_cauchy")
    solution = solve_batch(*problem, 1e-8, 100)
    assert solution.converged.all()
    for i in range(3):
        assert_allclose(plain_newton_step(*problem, solution, i), 0, atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_problem_gets_the_same_answer_alone_as_in_a_batch(n_classes):
    functions, terms, targets, penalties = problems(0, 333, 4, n_classes, 1.0)
    together = solve_batch(functions, terms, targets, penalties, 0.05, 30)
    last = Targets(targets.counts[2:], targets.totals[2:])
    alone = solve_batch(functions, terms[2:], last, penalties, 0.05, 30)
    assert np.array_equal(alone.weights[0], together.weights[2])


@pytest.mark.parametrize("n_classes", [2, 3, 12])
@pytest.mark.parametrize("tol", [1e-6, 1e-9])
def test_repeated_terms_without_a_penalty_give_the_scores_of_one(n_classes, tol):
    functions, _, targets, _ = problems(1, 300, 1, n_classes, 0.5)
    once, thrice = (
        solve_batch(functions, Terms.of(np.indices((3, n))[0]), targets, np.zeros(n), tol, 50)
        for n in (1, 3)
    )
    assert thrice.converged.all()
    assert_allclose(thrice.weights.sum(axis=2), once.weights[:, :, 0], atol=1e-5)
