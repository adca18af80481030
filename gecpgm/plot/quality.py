"""Plots of how well a classifier predicts, or an approximation infers."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, ScalarFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import precision_recall_curve, roc_curve

from gecpgm.common.messages import check_choice
from gecpgm.common.types import TableLike
from gecpgm.data.columns import class_positions
from gecpgm.estimators.decisions import decide, with_decision
from gecpgm.evaluation.metrics import positive_position, wilson
from gecpgm.inference import Beliefs, infer
from gecpgm.inference.network import Evidence
from gecpgm.plot.style import BLUE, GREY, INK, LITERAL, MAX_INCHES, ORANGE, axes, legend, short
from gecpgm.structure import Factorization

_NEGLIGIBLE = 1e-6  # the default tolerance of `infer`; the axis is linear below it
_SPREAD = 0.25  # of a row's dots above and below its line

_COLOURS = colormaps["tab10"](range(1, 10))  # of the classes after the first, which is blue
_DARK = 0.55  # a cell shaded for more than this share needs white text


def approximations(
    model: nx.Graph,
    approximations: Iterable[Any] | Mapping[str, Any],
    *,
    evidence: Evidence | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the error of each approximation's marginals against the exact ones.

    A dot is an unobserved variable, at the largest error in the probability of any of its states.
    Each row's label gives the error in log Z, and says if the messages did not converge.

    Parameters
    ----------
    model : pgmpy network with its factors
        Narrow enough for exact inference.
    approximations : list or dict
        Names, functions or factorizations, as `infer` takes them. A dict's keys label the rows.
    evidence : dict, optional
        The observed state of some variables, by name.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("a", "c")])
    >>> for edge in list(model.edges):
    ...     model.add_factors(DiscreteFactor(list(edge), [2, 2], [3, 1, 1, 2]))
    >>> ax = approximations(model, ["bethe", "tree_reweighted"])
    """
    labelled = _labelled(approximations)
    exact = infer(model, evidence=evidence)
    truth = {v: exact.marginal(v) for v in exact.variables if v not in (evidence or {})}
    if not truth:
        raise ValueError("The evidence observes every variable, so there is no error to draw.")
    results = [(label, infer(model, given, evidence=evidence)) for label, given in labelled]
    ax = axes(ax, 7.5, 1.2 + 0.7 * len(results))
    offsets = np.linspace(-_SPREAD, _SPREAD, len(truth) + 2)[1:-1]
    for row, (_, beliefs) in enumerate(results):
        errors = [(beliefs.marginal(v) - marginal).abs().max() for v, marginal in truth.items()]
        dots = ax.scatter(errors, row + offsets, 12, BLUE, alpha=0.5, linewidths=0, clip_on=False)
        mean = ax.vlines(np.mean(errors), row - 0.35, row + 0.35, ORANGE, lw=2.5, clip_on=False)
    ax.set_xscale("symlog", linthresh=_NEGLIGIBLE, linscale=0.5)
    ax.set(xlim=(0, 1), ylim=(len(results) - 0.5, -0.5))
    ax.set_xlabel("Error in a marginal probability")
    labels = [_row_label(label, beliefs, exact) for label, beliefs in results]
    ax.set_yticks(range(len(results)), labels, fontsize=9, **LITERAL)
    ax.grid(axis="x", alpha=0.3)
    legend(ax, {"a variable": dots, "mean": mean})
    return ax


def _labelled(approximations: Any) -> list[tuple[Any, Any]]:
    if isinstance(approximations, str | Factorization) or not isinstance(approximations, Iterable):
        raise TypeError('approximations must be a list or dict, such as ["bethe", "kikuchi"].')
    if isinstance(approximations, Mapping):
        labelled = list(approximations.items())
    else:
        labelled = [
            (given if isinstance(given, str) else getattr(given, "__name__", f"number {i}"), given)
            for i, given in enumerate(approximations, 1)
        ]
    if not labelled:
        raise ValueError("approximations is empty. Name at least one to draw.")
    return labelled


def _row_label(name: Any, beliefs: Beliefs, exact: Beliefs) -> str:
    error = round(beliefs.log_z - exact.log_z, 6) + 0.0  # adding 0 turns -0.0 into 0.0
    return f"{short(name)}\nlog Z error {error:+.3g}" + "\nnot converged" * (not beliefs.converged)


def with_defaults(
    model: Any, positive: Hashable | None, threshold: float | None
) -> tuple[Any, Hashable | None, float | None]:
    """Return the classifier, the positive class and the threshold: as given, or else the model's.

    The model's threshold is for its own positive class, so it does not pass to another class.
    """
    classifier, decision = with_decision(model)
    if decision.position is None:
        return classifier, positive, threshold
    if positive is None or class_positions([positive], classifier.classes_)[0] == decision.position:
        threshold = decision.threshold if threshold is None else threshold
        positive = classifier.classes_[decision.position]
    return classifier, positive, threshold


def _positive_in(model: Any, truth: Any, positive: Hashable | None) -> int | None:
    counts = np.bincount(truth + 1, minlength=len(model.classes_) + 1)[1:]
    return positive_position(model.classes_, counts.astype(float), positive)


def _square(ax: Axes | None, xlabel: str, ylabel: str, top: float = 1) -> Axes:
    """Return two axes of probabilities, from 0 to `top`."""
    ax, limits = axes(ax, 4.8, 4.6), (-0.03 * top, 1.03 * top)
    ax.set(xlim=limits, ylim=limits, ylabel=ylabel)
    ax.set_xlabel(xlabel, **LITERAL)
    return ax


def roc(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    positive: Hashable | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the ROC curve of a class against the rest, and mark the threshold.

    Parameters
    ----------
    model : fitted classifier
    X, y : rows that it was not fitted on
    positive : optional
        The class of interest: by default the model's own, or else of two the rarer in y.
        With more classes and none named, each has a curve.
    threshold : float, optional
        The probability from which it is called. By default it is the model's own threshold,
        and without one the likeliest class is called.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = roc(GECClassifier().fit(X[::2], y[::2]), X[1::2], y[1::2])
    """
    model, positive, threshold = with_defaults(model, positive, threshold)
    probabilities, truth = model.predict_proba(X), class_positions(y, model.classes_)
    position = _positive_in(model, truth, positive)
    called = decide(probabilities, position, threshold)
    wanted = range(len(model.classes_)) if position is None else [position]
    drawn = [k for k in wanted if 0 < (truth == k).sum() < len(truth)]
    if not drawn:
        raise ValueError("An ROC curve needs rows of the class in y, and rows of another class.")
    ax, entries = _square(ax, "false positive rate", "true positive rate"), {}
    for k, colour in zip(drawn, itertools.cycle([BLUE, *_COLOURS])):
        false_rate, true_rate, _ = roc_curve(truth == k, probabilities[:, k])
        (entries[model.classes_[k]],) = ax.plot(false_rate, true_rate, color=colour)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    if position is not None:
        true, hit = truth == position, called == position
        name = "as predicted" if threshold is None else f"at {threshold:g}"
        (entries[name],) = ax.plot(hit[~true].mean(), hit[true].mean(), "o", color=ORANGE)
    if len(drawn) <= 1 + len(_COLOURS):  # with more, a colour would stand for several classes
        legend(ax, entries, loc="lower right")
    return ax


def precision_recall(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    positive: Hashable | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw precision against recall, beside the prior's, and mark the threshold.

    Parameters
    ----------
    model, X, y, positive, threshold, ax
        As in `roc`, but of more than two classes one must be the class of interest.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = precision_recall(GECClassifier().fit(X[::2], y[::2]), X[1::2], y[1::2], positive=1)
    """
    model, positive, threshold = with_defaults(model, positive, threshold)
    probabilities, truth = model.predict_proba(X), class_positions(y, model.classes_)
    position = _positive_in(model, truth, positive)
    if position is None or not (true := truth == position).any():
        raise ValueError("Precision and recall are of one class: give as positive one that y has.")
    precision, recall, _ = precision_recall_curve(true, probabilities[:, position])
    ax = _square(ax, f"recall of {short(model.classes_[position])}", "precision")
    entries: dict[str, Any] = {
        "model": ax.step(recall, precision, where="post", color=BLUE)[0],
        "prior": ax.axhline(true.mean(), color=GREY, linestyle=":"),
    }
    if (called := decide(probabilities, position, threshold) == position).any():
        name = "as predicted" if threshold is None else f"at {threshold:g}"
        (entries[name],) = ax.plot(called[true].mean(), true[called].mean(), "o", color=ORANGE)
    legend(ax, entries)
    return ax


def calibration(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    n_bins: int = 10,
    positive: Hashable | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often a predicted probability comes true, with 95% Wilson intervals.

    The bins are quantiles, so each holds about as many rows, however rare the class.

    Parameters
    ----------
    model, X, y, ax
        As in `roc`.
    n_bins : int
    positive : optional
        The class whose probability is drawn. By default the model's own positive class, or else
        the second of two; with more, each row's predicted class.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = calibration(GECClassifier().fit(X[::2], y[::2]), X[1::2], y[1::2])
    """
    model, positive, _ = with_defaults(model, positive, None)
    probabilities, truth = model.predict_proba(X), class_positions(y, model.classes_)
    position = 1 if len(model.classes_) == 2 else None
    position = position if positive is None else _positive_in(model, truth, positive)
    called = probabilities.argmax(axis=1) if position is None else np.full(len(truth), position)
    chances = probabilities[np.arange(len(truth)), called]
    rows = pd.DataFrame({"predicted": chances, "true": truth == called})
    bins = rows.groupby((rows["predicted"].rank(method="min") - 1) * n_bins // len(rows))
    predicted, true, n = bins["predicted"].mean(), bins["true"].mean(), bins.size()
    lower, upper = wilson(true, n)
    top = max(upper.max(), predicted.max())
    subject = "the predicted class" if position is None else short(model.classes_[position])
    ax = _square(ax, f"probability given to {subject}", "share of rows where it was true", top)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    ax.vlines(predicted, lower, upper, color=BLUE, alpha=0.4)
    ax.scatter(predicted, true, s=15 + 150 * n / n.sum(), color=BLUE, zorder=3)
    return ax


def confusion(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike,
    *,
    positive: Hashable | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the counts of true against predicted classes, shaded by their share of the row.

    Parameters
    ----------
    model, X, y, positive, threshold, ax
        As in `roc`.

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = confusion(GECClassifier().fit(X[::2], y[::2]), X[1::2], y[1::2], positive=1)
    """
    model, positive, threshold = with_defaults(model, positive, threshold)
    k, truth = len(model.classes_), class_positions(y, model.classes_)
    if threshold is None and with_decision(model)[1].threshold is None:
        called = class_positions(model.predict(X), model.classes_)
    else:
        called = decide(model.predict_proba(X), _positive_in(model, truth, positive), threshold)
    cells = (truth * k + called)[truth >= 0]
    counts = np.bincount(cells, minlength=k * k).reshape(k, k)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    side = min(max(4.0, 2.4 + 0.32 * k), MAX_INCHES)
    ax = axes(ax, side, side)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for i, j in np.argwhere(counts):
        colour = "white" if shares[i, j] > _DARK else INK
        ax.text(j, i, counts[i, j], ha="center", va="center", size=9, color=colour)
    names = [short(label, 22) for label in model.classes_]
    ax.set_xticks(range(k), names, rotation=40, ha="right", size=9, **LITERAL)
    ax.set_yticks(range(k), names, size=9, **LITERAL)
    ax.set(xlabel="predicted", ylabel="true")
    return ax


def learning_curve(
    curve: pd.DataFrame,
    metric: Literal["accuracy", "log_loss", "auc"] = "accuracy",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw what `gecpgm.evaluation.learning_curve` returned, with a band of one deviation.

    Parameters
    ----------
    curve : pandas.DataFrame
    metric : {"accuracy", "log_loss", "auc"}
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import evaluation
    >>> X, y = load_iris(return_X_y=True)
    >>> ax = learning_curve(evaluation.learning_curve(evaluation.baselines(), X, y, [12, 60]))
    """
    check_choice("metric", metric, ("accuracy", "log_loss", "auc"))
    ax, lines = axes(ax, 6.5, 4), {}
    for name, points in curve.groupby(level="model", sort=False):
        rows = points.index.get_level_values("rows")
        mean, spread = points[metric], points[f"{metric}_std"]
        (lines[name],) = ax.plot(rows, mean, marker="o", markersize=4)
        colour = lines[name].get_color()
        ax.fill_between(rows, mean - spread, mean + spread, color=colour, alpha=0.12, lw=0)
    ax.set(xscale="log", xlabel="training rows", ylabel=metric.replace("_", " "))
    ax.set_xticks(sorted(set(curve.index.get_level_values("rows"))))
    ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    legend(ax, lines, loc="best")
    return ax
