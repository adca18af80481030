import numpy as np
import pytest
from scipy.special import log_expit, logsumexp
from scipy.stats import norm
from sklearn.base import BaseEstimator

from gecpgm.encoding import encode_sample
from gecpgm.fitting.smooth.blocks import Block, Detail, SmoothBasis, learn_functions
from gecpgm.fitting.smooth.evidence import Problem
from gecpgm.fitting.smooth.growth import grow
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.solvers.loss import Targets


def test_the_variance_and_the_evidence_are_those_of_numerical_integration():
    rng = np.random.RandomState(0)
    x = rng.choice([-1.0, 1.0], 600)
    y = 0.4 * x + rng.logistic(size=600) > 0
    _, _, sample = encode_sample(BaseEstimator(), x[:, None], y)
    functions, targets = learn_functions(sample, False), Targets.of(sample.y, sample.weights, 2)
    values = functions.transform(sample.table)
    basis = SmoothBasis(sample, functions, values)
    selection = grow(Problem.of(basis, values, sample.table, targets, targets.log_prior()), Rules())
    kept = selection.blocks[Block((0,), Detail.STRAIGHT)]

    slopes, intercepts = np.linspace(-1, 1.5, 251), np.linspace(-0.6, 0.6, 61)
    scores = slopes[:, None, None] * values[0] + intercepts[:, None]
    likelihood = logsumexp(log_expit(np.where(y, scores, -scores)).sum(axis=2), axis=1)

    def evidence(variance):
        prior = norm.logpdf(slopes, scale=variance**0.5) + np.log(slopes[1] - slopes[0])
        return logsumexp(likelihood + prior) - likelihood[np.abs(slopes).argmin()]

    best = max(np.geomspace(0.01, 1, 200), key=evidence)
    assert kept.variance == pytest.approx(best, rel=0.1)
    assert kept.evidence == pytest.approx(evidence(best), rel=0.05)
