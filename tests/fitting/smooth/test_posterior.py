"""The smooth model's parts, against explicit designs, refits and numerical integration."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, logsumexp
from scipy.stats import norm
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from gecpgm.data import encode_sample
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import Folds, log_prior_of, targets_of
from gecpgm.fitting.smooth.basis import SmoothBasis, learn_functions
from gecpgm.fitting.smooth.laplace import ByRows, ByTerms
from gecpgm.fitting.smooth.posterior import Posterior, held_out_evidence
from gecpgm.fitting.smooth.prior import Candidate
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.smooth.search import TermSearch
from gecpgm.fitting.solvers.loss import probabilities
from gecpgm.fitting.solvers.newton import minimise
from gecpgm.model.contributions import Contributions


def basis_of(X, y):
    sample = encode_sample(BaseEstimator(), X, y)[2]
    return SmoothBasis(Expansion(sample, learn_functions(sample, (), indicate_missing=True)))


def curved(n_rows, n_classes, n_features=3):
    rng = np.random.RandomState(0)
    X = rng.normal(size=(n_rows, n_features))
    score = X[:, 0] + X[:, 1] * X[:, 2]
    return X, (np.outer(score, range(n_classes)) + rng.gumbel(size=(n_rows, n_classes))).argmax(1)


def every_kind_of_block(basis):
    return list((basis.additive() | basis.all_pairs(np.zeros(4), [(0, 1)])).values())


def solve(form, blocks, sample):
    targets = targets_of(sample)
    scores = np.zeros(targets.counts.shape)
    for _ in range(2):  # the second is factored at the solution
        problem = form(blocks, probabilities(scores), targets.totals)
        start = problem.start([np.zeros((len(scores), len(b))) for b in blocks], 0 * scores)
        parameters, scores, *_ = minimise(problem, targets, 0.0, start, 1e-8, 50)
    return problem, parameters, scores


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("form", [ByRows, ByTerms])
def test_each_form_finds_the_weights_of_the_explicit_design(form, n_classes):
    X, y = curved(90, n_classes, n_features=4)
    basis = basis_of(X, y)
    blocks, data = every_kind_of_block(basis), basis.data
    problem, parameters, scores = solve(form, blocks, data.sample)
    design = np.vstack([block.design() for block in blocks]).astype(float)
    oracle = LogisticRegression(fit_intercept=False, solver="newton-cg", tol=1e-10).fit(design.T, y)
    found = problem.standardised(parameters)
    assert_allclose(np.hstack(found), oracle.coef_, atol=2e-3)

    parts = [block.polynomial(own * block.scales) for block, own in zip(blocks, found)]
    assert_allclose(sum(part.evaluate(data.values) for part in parts), scores, atol=1e-3)
    held = {c for part in parts for c in Contributions(part, data.functions).interactions}
    assert held == {(0, 2), (0, 3), (1, 2), (1, 3), (2, 3)}


@pytest.mark.parametrize("form", [ByRows, ByTerms])
def test_each_form_gives_the_freedom_and_the_variances_of_the_explicit_hessian(form):
    basis = basis_of(*curved(90, 2, n_features=4))
    blocks = every_kind_of_block(basis)
    problem, _, scores = solve(form, blocks, basis.data.sample)
    design = np.vstack([block.design() for block in blocks]).astype(float)
    curvature = expit(scores[0]) * expit(-scores[0])
    covariance = np.linalg.inv((design * curvature) @ design.T + np.eye(len(design)))
    by_block = np.split(1 - covariance.diagonal(), np.cumsum(list(map(len, blocks))))
    for block, found, expected in zip(blocks, problem.freedom(), by_block):
        assert_allclose(found, block.by_function(expected), rtol=0.05, atol=2e-3)
    expected = np.vecdot(design.T @ covariance, design.T)
    assert_allclose(problem.score_variances()[0], expected, rtol=0.25)  # sure rows are skipped


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "n_classes"), [(25, 2), (120, 2), (120, 3)])
def test_leaving_a_row_out_is_nearly_refitting_without_it(n_rows, n_classes):
    basis = basis_of(*curved(n_rows, n_classes))
    sample, rows = basis.data.sample, np.arange(n_rows)
    blocks = {name: replace(block, features=None) for name, block in basis.additive().items()}
    posterior = Posterior.empty(sample).adding(blocks).fitted()
    design = np.vstack([block.design() for block in posterior.laplace.blocks]).astype(float)
    offset, expected = log_prior_of(sample), []
    for row in rows:
        kept, weights = rows != row, np.zeros((len(offset), len(design)))
        targets = targets_of(sample, kept)
        for _ in range(500):  # gradient descent, under a bound on the Hessian
            slopes = probabilities(offset + weights @ design[:, kept]) - targets.counts
            bound = design @ design.T / 2 + np.eye(len(design))
            step = np.linalg.solve(bound, (slopes @ design[:, kept].T + weights).T).T
            weights -= step
            if np.abs(step).max() < 1e-4:
                break
        expected.append(weights @ design[:, row])
    found, expected = (
        held_out_evidence(posterior, Folds.leave_one_out(sample, None)),
        np.transpose(expected),
    )
    in_sample = posterior.scores - offset
    assert np.abs(found - expected).mean() < 0.3 * np.abs(in_sample - expected).mean()


def test_a_log_bayes_factor_is_that_of_numerical_integration():
    rng = np.random.RandomState(0)
    X = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (150, 1))
    sign = np.where(X[:, 0] == X[:, 1], 1, -1)
    y = 0.4 * sign + rng.logistic(size=600) > 0
    basis = basis_of(X, y)
    search = TermSearch(basis, Rules())
    posterior = search.grown(Posterior.empty(basis.data.sample).adding(basis.additive()).fitted())

    # The design is balanced, so the main effects and the intercept cancel.
    weights = np.linspace(-1.5, 1.5, 601)
    likelihood = log_expit(weights[:, None] * np.where(y, sign, -sign)).sum(axis=1)
    deviations = np.geomspace(0.01, 10, 7)[:, None] ** 0.5
    prior = norm.pdf(weights, scale=deviations).mean(axis=0) * (weights[1] - weights[0])
    expected = logsumexp(likelihood, b=prior) - likelihood[300]
    assert search.tests(posterior)[0, 1] == (pytest.approx(expected, rel=0.1), True)


@pytest.mark.parametrize("deviation", [0.05, 0.4])
def test_the_learned_variance_is_that_of_the_true_weights(deviation):
    rng = np.random.RandomState(0)
    X, weights = rng.normal(size=(4000, 60)), deviation * rng.choice([-1, 1], 60)
    basis = basis_of(X, X @ weights + rng.logistic(size=4000) > 0)
    blocks = {name: basis.additive()[name] for name in ("constant", "lines")}
    lines = Posterior.empty(basis.data.sample).adding(blocks).fitted().laplace.blocks[1]
    assert np.median(lines.scales) == pytest.approx(deviation, rel=0.25)


def test_true_evidence_is_trusted_and_misleading_evidence_is_not():
    rng = np.random.RandomState(0)
    X, hidden = rng.normal(size=(500, 2)), rng.normal(size=(2, 1, 500))
    basis = basis_of(X, 2 * (hidden[0, 0] - hidden[1, 0]) + rng.logistic(size=500) > 0)
    candidates = [Candidate("", None, evidence) for evidence in hidden]
    posterior = Posterior.empty(basis.data.sample).adding(basis.additive(), candidates).fitted()
    assert 0.5 < posterior.prior.trusts[0] < 2 and posterior.prior.trusts[1] == 0
    assert (
        replace(posterior, prior=replace(posterior.prior, trusts=np.zeros(2)))
        .widened([], 1)
        .scores.std()
        < 0.5
    )
