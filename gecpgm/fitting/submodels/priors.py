"""The class prior that is built into a fitted classifier's probabilities.

A region's evidence is its probabilities divided by this prior. Were it wrong, every region would
add the same error again. Class weights, resampling and arguments such as ``priors`` or
``scale_pos_weight`` all move it, so it is read from the fitted model and not from its arguments.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.utils.class_weight import compute_class_weight

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data.labels import class_positions
from gecpgm.fitting.submodels.weighting import final_step


def built_in_prior(model: Any, X: Any, y: Ints, weights: Floats, labels: np.ndarray) -> Floats:
    """Return the prior of each of `labels`, for a model that was fitted to these rows."""
    seen = class_positions(model.classes_, labels)
    shares = _bayes_rule_prior(final_step(getattr(model, "best_estimator_", model))[0])
    if shares is None:
        is_of_class = (y == seen[:, None]) * weights
        shares = _self_consistent_prior(np.nan_to_num(model.predict_proba(X)), is_of_class)
    prior = np.full(len(labels), TINY)
    prior[seen] = np.maximum(shares, TINY)
    return prior


def _bayes_rule_prior(model: Any) -> Floats | None:
    """Return the prior that a generative model multiplies its densities by."""
    if isinstance(model, GaussianNB):
        return np.asarray(model.class_prior_)
    if isinstance(model, BernoulliNB | CategoricalNB | MultinomialNB):
        return np.asarray(np.exp(model.class_log_prior_))
    if isinstance(model, LinearDiscriminantAnalysis | QuadraticDiscriminantAnalysis):
        return np.asarray(model.priors_)
    return None


def _self_consistent_prior(probabilities: Floats, is_of_class: Floats) -> Floats:
    """Return the class shares that equal the mean prediction on rows mixed in those shares.

    A posterior averages to its prior. So the prior is the stationary distribution of the matrix
    whose row k is the mean prediction for class k. A model that errs on less than a row a class
    fits many priors, and gets the one nearest to its mean prediction.
    """
    totals = is_of_class @ probabilities  # (classes, classes)
    confusion = totals / totals.sum(axis=1, keepdims=True).clip(TINY)
    imbalance, mean = confusion.T - np.eye(len(totals)), totals.sum(axis=0)
    inverse = linalg.pinv(imbalance, atol=len(totals) / len(probabilities))
    prior = (mean - inverse @ imbalance @ mean).clip(TINY)
    return np.asarray(prior / prior.sum())


def class_weights_of(model: Any, y: Ints, weights: Floats, labels: np.ndarray) -> Floats:
    """Return the factor by which a model's ``class_weight`` multiplies each of `labels`."""
    given = getattr(final_step(model)[0], "class_weight", None)
    if isinstance(given, dict):
        return np.array([given.get(label, 1.0) for label in labels.tolist()], float)
    factors, present = np.ones(len(labels)), np.unique(y)
    factors[present] = compute_class_weight(given, classes=present, y=y, sample_weight=weights)
    return factors
