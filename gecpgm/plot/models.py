"""Plots of a fitted classifier's explanations and importances."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils import _safe_indexing

from gecpgm.common.types import TableLike
from gecpgm.data.columns import read_columns
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.plot.style import BLUE, GREY, INK, LITERAL, ORANGE, axes, short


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


def training_column(model: Any, X: Any, j: int) -> pd.Series:
    """Return the values in X of the model's feature `j`. A frame may have other columns."""
    labels, label = read_columns(X).labels, model.schema_.labels[j]
    if labels is None or not model.schema_.from_frame:
        return column_values(X, j)
    if label not in labels:  # the model does not use it
        return pd.Series(np.nan, range(read_columns(X).shape[0]))
    return column_values(X, labels.index(label))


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
            text += f" = {_cell(training_column(model, one, j).iloc[0])}"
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
