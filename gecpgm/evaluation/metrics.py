"""Classification metrics, with 95% intervals and the class prior's score for comparison."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.utils import assert_all_finite

from gecpgm.common.messages import listing
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data.columns import class_positions, label_list
from gecpgm.data.sample import read_weights
from gecpgm.estimators.decisions import decide

_LEAST_PROBABILITY = 1e-15  # keeps the log loss of a certain mistake finite
_RARE = 0.2  # under this share, ignoring a class still gives an accuracy that sounds good
_ENDS, _Z = (0.025, 0.975), 1.96  # a 95% interval's quantiles, and the normal's upper one
_RESAMPLES = 200  # enough to place an interval's ends to about a tenth of its half-width
SHARES = ("accuracy", "recall", "precision")  # the figures that read best as percentages


def metrics(
    y: ArrayLike,
    probabilities: Floats,
    classes: Collection[Hashable],
    sample_weight: ArrayLike | None = None,
) -> dict[str, float]:
    """Return the accuracy, log loss and AUC of predicted probabilities.

    Parameters
    ----------
    y : array of shape (n_samples,)
        A label outside `classes` counts as wrong, with probability 1e-15.
    probabilities : ndarray of shape (n_samples, n_classes)
    classes : array of shape (n_classes,)
    sample_weight : array of shape (n_samples,), optional

    Returns
    -------
    dict
        ``auc`` is the mean of one class against the rest, over the classes in `y`.

    Examples
    --------
    >>> metrics(["a", "b"], np.array([[0.9, 0.1], [0.6, 0.4]]), ["a", "b"])["accuracy"]
    0.5
    """
    truth, names = class_positions(y, classes), ("accuracy", "log_loss", "auc")
    weights = read_weights(sample_weight, len(truth))
    if not weights.any():
        return dict.fromkeys(names, np.nan)
    shape = len(truth), len(classes)
    if probabilities.shape != shape:
        raise ValueError(f"probabilities must have the shape {shape}; got {probabilities.shape}.")
    assert_all_finite(probabilities, input_name="probabilities")
    figures = _figures(truth, probabilities, None, None, weights, np.arange(len(truth)), 0)
    return {name: float(figures[name][0]) for name in names}


def positive_position(
    classes: Collection[Hashable], prior: Floats, positive: Hashable | None = None
) -> int | None:
    """Return the positive class's position: the one named, else the rarer of two, else None."""
    if positive is None:
        return int(prior[1] <= prior[0]) if len(classes) == 2 else None
    if (position := int(class_positions([positive], classes)[0])) < 0:
        known = listing(label_list(classes), 20)
        raise ValueError(f"positive {positive!r} is not one of the classes {known}.")
    return position


def wilson(share: ArrayLike, n: ArrayLike) -> tuple[Floats, Floats]:
    """Return the ends of Wilson's 95% score interval for a share of n rows."""
    p, size = np.asarray(share, float), np.asarray(n, float)
    shrinkage = _Z**2 / size
    middle = (p + shrinkage / 2) / (1 + shrinkage)
    half = _Z * np.sqrt((p * (1 - p) + shrinkage / 4) / size) / (1 + shrinkage)
    return np.clip(middle - half, 0, p), np.clip(middle + half, p, 1)


def _share(hits: np.ndarray, weights: Floats, units: Ints) -> tuple[float, float, float]:
    """Return the weighted share of hits, and the ends of its 95% interval.

    The effective number of rows is smaller if their weights differ, or if the rows of a group agree
    (Kish, 1965). `units` holds each row's group.
    """
    if not weights.any():
        return np.nan, np.nan, np.nan
    share = float(np.average(hits, weights=weights))
    errors = weights * (hits - share)
    design_effect = max((np.bincount(units, errors) ** 2).sum() / max(errors @ errors, TINY), 1)
    lower, upper = wilson(share, weights.sum() ** 2 / (weights**2).sum() / design_effect)
    return share, float(lower), float(upper)


def _auc_and_average_precision(
    true: np.ndarray, ranks: Ints, weights: Floats
) -> tuple[float, float] | None:
    """Return the weighted AUC and average precision, from ranks in which 0 is the likeliest."""
    hits, misses = np.bincount(ranks, weights * true), np.bincount(ranks, weights * ~true)
    if not hits.any() or not misses.any():
        return None
    recalled, held = hits.cumsum(), hits > 0
    precision = recalled[held] / (recalled + misses.cumsum())[held]
    auc = misses @ (recalled - hits / 2) / misses.sum()
    return auc / recalled[-1], hits[held] @ precision / recalled[-1]


def _figures(
    truth: Ints,
    probabilities: Floats,
    position: int | None,
    threshold: float | None,
    weights: Floats,
    units: Ints,
    n_resamples: int,
) -> dict[str, tuple[float, ...]]:
    """Return each metric's value and the two ends of its interval, by its name.

    `position` is the positive class, or None to average over the classes. The rows of one unit
    are resampled together.
    """
    given = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0)
    losses = -np.log(given.clip(_LEAST_PROBABILITY))
    ranked = [
        (truth == k, np.unique(-probabilities[:, k], return_inverse=True)[1])
        for k in (range(probabilities.shape[1]) if position is None else [position])
    ]

    def measure(weights: Floats) -> list[float]:
        areas = [_auc_and_average_precision(true, ranks, weights) for true, ranks in ranked]
        means = np.mean([pair for pair in areas if pair] or [(np.nan, np.nan)], axis=0)
        return [np.average(losses, weights=weights), *means]

    # Rubin's Bayesian bootstrap: no resample loses the few rows of a rare class.
    random = own_stream()
    n_units = units.max() + 1
    draws = [measure(weights * random.exponential(size=n_units)[units]) for _ in range(n_resamples)]
    values = measure(weights)
    ends = np.quantile(draws or [values], _ENDS, axis=0)
    names = ("log_loss", "auc", "average_precision")
    figures = dict(zip(names, zip(values, *ends, strict=True), strict=True))
    called = decide(probabilities, position, threshold)
    figures["accuracy"] = _share(called == truth, weights, units)
    if position is not None:
        figures["recall"] = _share(called == position, weights * (truth == position), units)
        figures["precision"] = _share(truth == position, weights * (called == position), units)
    return figures


def scorecard(
    y: ArrayLike,
    probabilities: Floats,
    classes: Collection[Hashable],
    prior: ArrayLike,
    *,
    positive: Hashable | None = None,
    threshold: float | None = None,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> pd.DataFrame:
    """Return classification metrics with 95% intervals, beside those of the class prior.

    Parameters
    ----------
    y, probabilities, classes, sample_weight
        As in `metrics`.
    prior : array of shape (n_classes,)
        The classes' shares in training: a model's ``class_shares_``.
    positive : optional
        The class of interest; of two, by default the rarer.
    threshold : float, optional
        The probability from which `positive` is called. By default the likeliest class is. The
        prior always predicts its likeliest class.
    groups : array of shape (n_samples,), optional
        Related rows, such as those of one patient. The intervals then allow for that.

    Returns
    -------
    pandas.DataFrame
        Columns ``value``, ``lower``, ``upper`` and ``prior``; NaN where undefined. The rows
        are ``accuracy``, ``log_loss`` and ``auc``, and with a class of interest its
        ``average_precision``, ``recall`` and ``precision``. Accuracy comes last if that class
        is under 20% of the rows, or any class over 80%. The intervals (Wilson's for shares,
        else a bootstrap) are for this model on other rows, or other groups.

    Examples
    --------
    >>> probabilities = np.tile([0.97, 0.03], (100, 1))
    >>> card = scorecard([0] * 97 + [1] * 3, probabilities, [0, 1], [0.97, 0.03])
    >>> card.loc[["recall", "accuracy"], ["value", "prior"]].to_numpy().tolist()
    [[0.0, 0.0], [0.97, 0.97]]
    """
    truth, shares = class_positions(y, classes), np.asarray(prior, float)
    weights = read_weights(sample_weight, len(truth))
    if not weights.any():
        raise ValueError("There is no row to score. Give rows with a label and a positive weight.")
    position = positive_position(classes, shares, positive)
    units = np.arange(len(truth)) if groups is None else pd.factorize(np.asarray(groups, str))[0]
    of_model = _figures(truth, probabilities, position, threshold, weights, units, _RESAMPLES)
    of_prior = _figures(truth, np.tile(shares, (len(truth), 1)), position, None, weights, units, 0)
    seen = np.bincount(truth + 1, weights, len(classes) + 1)[1:] / weights.sum()
    rare = seen.max() > 1 - _RARE or (position is not None and seen[position] < _RARE)
    order = ["log_loss", "auc"]
    if position is not None:
        order = ["log_loss", "average_precision", "recall", "precision", "auc"]
    order.insert(len(order) if rare else 0, "accuracy")
    rows = [(*of_model[name], of_prior[name][0]) for name in order]
    return pd.DataFrame(rows, order, ["value", "lower", "upper", "prior"], float)


def calibration_scores(
    y: ArrayLike,
    probabilities: Floats,
    classes: Collection[Hashable],
    prior: ArrayLike,
    *,
    positive: Hashable | None = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """Return the Brier score and the calibration slope, in the columns of `scorecard`.

    Parameters
    ----------
    y, probabilities, classes, prior, positive, sample_weight
        As in `scorecard`.

    Returns
    -------
    pandas.DataFrame
        ``brier`` is the mean squared error of the probability of the class of interest, or
        without one its sum over the classes. ``calibration_slope`` is the coefficient in a
        logistic regression of the outcome on the predicted log odds, of that class or else of
        each row's likeliest. Under 1, the probabilities are too extreme. It is NaN if the log
        odds are constant or separate the outcomes. The intervals are normal approximations.

    Examples
    --------
    >>> probabilities = np.repeat([[0.75, 0.25], [0.25, 0.75]], 4, axis=0)
    >>> card = calibration_scores([0, 0, 0, 1, 0, 1, 1, 1], probabilities, [0, 1], [0.5, 0.5])
    >>> card["value"].round(4).to_dict()
    {'brier': 0.1875, 'calibration_slope': 1.0}
    """
    truth = class_positions(y, classes)[:, None] == np.arange(len(classes))
    if not len(truth):
        raise ValueError("There is no row to score. Give rows with a label.")
    shares = np.asarray(prior, float)
    position = positive_position(classes, shares, positive)
    scored = slice(None) if position is None else slice(position, position + 1)
    errors = ((probabilities - truth)[:, scored] ** 2).sum(axis=1)
    weights = checked_weights(sample_weight, len(truth))
    weights *= weights.sum() / (weights @ weights)  # they now sum to the effective number of rows
    of_prior = np.average(((shares - truth)[:, scored] ** 2).sum(axis=1), weights=weights)
    brier = np.average(errors, weights=weights)
    margin = _Z * np.sqrt(weights @ (errors - brier) ** 2) / weights.sum()
    cells = np.arange(len(truth)), probabilities.argmax(axis=1) if position is None else position
    slope, deviation = _calibration_slope(truth[cells], probabilities[cells], weights)
    rows = {
        "brier": (brier, max(brier - margin, 0), brier + margin, of_prior),
        "calibration_slope": (slope, slope - _Z * deviation, slope + _Z * deviation, np.nan),
    }
    return pd.DataFrame(list(rows.values()), list(rows), ["value", "lower", "upper", "prior"])


def checked_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """Return a weight for each row, with a mean of 1."""
    weights = read_weights(sample_weight, n_rows)
    if not weights.any():
        raise ValueError("sample_weight must be above 0 in some row.")
    return weights / weights.mean()


def _calibration_slope(true: np.ndarray, predicted: Floats, weights: Floats) -> tuple[float, float]:
    """Return the slope of the outcome's log odds on the predicted ones, and its standard error."""
    log_odds = logit(predicted.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))
    hits, misses = log_odds[true], log_odds[~true]
    if true.all() or not true.any() or hits.min() >= misses.max() or misses.min() >= hits.max():
        return np.nan, np.nan  # the likelihood has no maximum
    spread = log_odds.std()
    standard = ((log_odds - log_odds.mean()) / spread)[:, None]
    fit = LogisticRegression(C=np.inf, tol=1e-8, max_iter=1000).fit(standard, true, weights)
    curvature = weights * fit.predict_proba(standard).prod(axis=1)
    information = curvature @ (log_odds - np.average(log_odds, weights=curvature)) ** 2
    return float(fit.coef_[0, 0] / spread), float(information**-0.5)
