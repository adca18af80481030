"""Plots of a fitted classifier's explanations, importances and predictive quality."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, ScalarFormatter
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import precision_recall_curve
from sklearn.utils import _safe_indexing

from gecpgm.common.messages import check_choice
from gecpgm.common.types import TableLike
from gecpgm.data.columns import read_columns
from gecpgm.data.labels import class_positions
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.evaluation.metrics import decide, positive_position, wilson
from gecpgm.plot.style import (
    BLUE,
    GREY,
    INK,
    LITERAL,
    MAX_INCHES,
    ORANGE,
    axes,
    legend,
    legend_above,
    short,
)

_SQUARE = (4.8, 4.6)  # inches, for two axes of probabilities
_DARK = 0.55  # a cell shaded for more than this share needs white text


def _bars(ax: Axes | None, names: list[str], values: Any, colours: Any) -> Axes:
    ax = axes(ax, 7.5, 1.2 + 0.28 * len(names))
    ax.barh(np.arange(len(names)), values, color=colours)
    ax.set_yticks(np.arange(len(names)), names, size=9, **LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    return ax


def _part_label(name: Any) -> str:
    """Return a short label for a feature or an interaction, shortening each column's name."""
    columns = str(name).split(" \u00d7 ")
    return " \u00d7 ".join(short(column, 48 if len(columns) == 1 else 24) for column in columns)


def score_units(model: Any, label: Any) -> str:
    return f"{'log odds of' if len(model.classes_) == 2 else 'score for'} {short(label)}"


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "missing"
    return f"{value:.4g}" if isinstance(value, float) else short(value, 18)


def column_values(X: Any, j: int) -> pd.Series:
    columns = read_columns(X)
    if columns.frame is None and not isinstance(columns.matrix, np.ndarray):
        return pd.Series(columns.matrix[:, [j]].toarray()[:, 0])  # type: ignore[index]
    return columns.series(j).reset_index(drop=True)


def explanation(
    model: AdditiveClassifier,
    X: TableLike,
    row: int = 0,
    label: Hashable | None = None,
    *,
    top: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """Draw the contributions behind one prediction.

    Parameters
    ----------
    model : fitted GECClassifier or AutoGECClassifier
    X : array, frame or sparse matrix
    row : int
        The row's position in X.
    label : optional
        The class to explain; by default the predicted one.
    top : int
        How many contributions get a bar of their own.
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> ax = explanation(GECClassifier(basis="quadratic").fit(X, y), X, row=70)
    """
    one = _safe_indexing(X, [row])
    label = model.predict(one).tolist()[0] if label is None else label
    parts = model.explain(one, label).iloc[0]
    values, names = parts.to_numpy()[1:], parts.index[1:]
    order = np.argsort(-np.abs(values), kind="stable")
    shown = []
    for j in order[:top]:
        text = _part_label(names[j])
        if j < model.n_features_in_:
            text += f" = {_cell(column_values(one, j).iloc[0])}"
        shown.append((text, values[j], BLUE if values[j] > 0 else ORANGE))
    if len(order) > top:
        shown.append((f"{len(order) - top:,} others", values[order[top:]].sum(), GREY))
    texts, heights, colours = zip(*shown, ("baseline", parts.iloc[0], GREY), strict=True)
    ax = _bars(ax, list(texts), heights, colours)
    ax.axvline(0, color=INK, linewidth=0.8)
    chance = model.predict_proba(one)[0, model.classes_.tolist().index(label)]
    ax.set_title(f"P({short(label)}) = {chance:.3f}", **LITERAL)
    ax.set_xlabel(f"{score_units(model, label)}; they sum to {parts.sum():.2f}", **LITERAL)
    return ax


def importances(
    model: AdditiveClassifier, X: TableLike, *, top: int = 15, ax: Axes | None = None
) -> Axes:
    """Draw the features and interactions that move the score most.

    Parameters
    ----------
    model : fitted GECClassifier or AutoGECClassifier
    X : array, frame or sparse matrix
    top : int
    ax : matplotlib axes, optional

    Returns
    -------
    matplotlib axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> ax = importances(GECClassifier().fit(X, y), X)
    """
    table = model.importances(X).head(top)
    colours = [BLUE if partner is None else ORANGE for partner in table["partner"]]
    ax = _bars(ax, [_part_label(name) for name in table.index], table["importance"], colours)
    ax.set_xlabel("deviation of the contribution, in log odds")
    return ax


def _positive_in(model: Any, truth: Any, positive: Hashable | None) -> int | None:
    counts = np.bincount(truth + 1, minlength=len(model.classes_) + 1)[1:]
    return positive_position(model.classes_, counts.astype(float), positive)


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
    model : fitted classifier
    X, y : rows that it was not fitted on
    positive : optional
        The class of interest; of two, by default the rarer in y.
    threshold : float, optional
        The probability from which it is called; by default the likeliest class is.
    ax : matplotlib axes, optional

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
    probabilities, truth = model.predict_proba(X), class_positions(y, model.classes_)
    position = _positive_in(model, truth, positive)
    if position is None or not (true := truth == position).any():
        raise ValueError("Precision and recall are of one class: give as positive one that y has.")
    precision, recall, _ = precision_recall_curve(true, probabilities[:, position])
    ax = axes(ax, *_SQUARE)
    entries: dict[str, Any] = {
        "model": ax.step(recall, precision, where="post", color=BLUE)[0],
        "prior": ax.axhline(true.mean(), color=GREY, linestyle=":"),
    }
    if (called := decide(probabilities, position, threshold) == position).any():
        name = "as predicted" if threshold is None else f"at {threshold:g}"
        (entries[name],) = ax.plot(called[true].mean(), true[called].mean(), "o", color=ORANGE)
    legend_above(ax, entries)
    ax.set_xlabel(f"recall of {short(model.classes_[position])}", **LITERAL)
    ax.set(ylabel="precision", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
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
    model : fitted classifier
    X, y : rows that it was not fitted on
    n_bins : int
    positive : optional
        The class whose probability is drawn. By default the second of two; with more,
        each row's predicted class.
    ax : matplotlib axes, optional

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
    probabilities, truth = model.predict_proba(X), class_positions(y, model.classes_)
    position = 1 if len(model.classes_) == 2 else None
    position = position if positive is None else _positive_in(model, truth, positive)
    called = probabilities.argmax(axis=1) if position is None else np.full(len(truth), position)
    rows = pd.DataFrame(
        {"predicted": probabilities[np.arange(len(truth)), called], "true": truth == called}
    )
    bins = rows.groupby((rows["predicted"].rank(method="min") - 1) * n_bins // len(rows))
    predicted, true, n = bins["predicted"].mean(), bins["true"].mean(), bins.size()
    lower, upper = wilson(true, n)
    top = max(upper.max(), predicted.max())
    ax = axes(ax, *_SQUARE)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    ax.vlines(predicted, lower, upper, color=BLUE, alpha=0.4)
    ax.scatter(predicted, true, s=15 + 150 * n / n.sum(), color=BLUE, zorder=3)
    subject = "the predicted class" if position is None else short(model.classes_[position])
    ax.set_xlabel(f"probability given to {subject}", **LITERAL)
    ax.set(
        ylabel="share of rows where it was true",
        xlim=(-0.03 * top, 1.03 * top),
        ylim=(-0.03 * top, 1.03 * top),
    )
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
    model : fitted classifier
    X, y : rows that it was not fitted on
    positive : optional
        The class of interest; of two, by default the rarer in y.
    threshold : float, optional
        The probability from which it is called; by default the likeliest class is.
    ax : matplotlib axes, optional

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
    k, truth = len(model.classes_), class_positions(y, model.classes_)
    if threshold is None:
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
    for name, own in curve.groupby(level="model", sort=False):
        rows, mean, spread = own.index.get_level_values("rows"), own[metric], own[f"{metric}_std"]
        (lines[name],) = ax.plot(rows, mean, marker="o", markersize=4)
        ax.fill_between(
            rows, mean - spread, mean + spread, color=lines[name].get_color(), alpha=0.12, lw=0
        )
    ax.set(xscale="log", xlabel="training rows", ylabel=metric.replace("_", " "))
    ax.set_xticks(sorted(set(curve.index.get_level_values("rows"))))
    ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    legend(ax, lines)
    return ax
