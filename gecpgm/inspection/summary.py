"""A fitted model on one screen: its terms, the columns it dropped, and its held-out score."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import entropy

from gecpgm.common.messages import listing
from gecpgm.data.table import blocks
from gecpgm.inspection.grids import axis, in_user_units, table_at
from gecpgm.inspection.path import uses_all_pairs
from gecpgm.model.polynomial import Curve

_MOST_TERMS = 15  # of each kind: a screenful
_LINE, _CELL = 100, 60  # characters
_ROUNDING = 1e-12  # log odds


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What a classifier's ``summary()`` returns.

    Attributes
    ----------
    title : str
    features : pandas.DataFrame
        A row for each feature in the score, strongest first. ``range`` is the distance from
        its lowest effect to its highest, in log odds. ``direction`` is "rises", "falls",
        "mixed", or the highest and the lowest level. Both leave out interactions, codes and
        missing values; with several classes they are for the ``class`` of the widest range.
        `AutoGECClassifier` adds, and sorts by, its ``feature_importances_`` as ``share``.
    interactions : pandas.DataFrame
        A row a pair or a triple, strongest first. ``strength`` is a deviation in log odds.
        A model that did not measure it gives the norm of the weights, as ``weight``.
        `AutoGECClassifier` adds each one's ``log_bayes_factor``, which is NaN if it was not
        tested by itself, and whether it ``passed`` its test.
    terms : pandas.DataFrame
        A row for each step, code and cycle that passed its test, such as "amount > 3,000": its
        ``feature``, its ``kind``, the value that it is ``at``, and its ``log_bayes_factor``.
    dropped : list
        The columns that are in no term.
    scores : pandas.DataFrame
        The ``model``'s figures out of fold, and the ``prior``'s. Empty if `fit` kept none.
    constrained : bool
        Whether ``monotonic_cst`` changed the model after ``scores`` were measured. That is so
        only of a model saved by release 0.3 or earlier.
    all_pairs : bool
        Whether the model took all pairs together. Only those that passed are then findings,
        and only they are printed.

    Examples
    --------
    >>> from gecpgm import GECClassifier
    >>> summary = GECClassifier().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).summary()
    >>> summary.features["direction"].tolist()
    ['rises']
    """

    title: str
    features: pd.DataFrame
    interactions: pd.DataFrame
    dropped: list[Any]
    scores: pd.DataFrame
    constrained: bool = False
    all_pairs: bool = False
    terms: pd.DataFrame = field(default_factory=pd.DataFrame)

    def _sections(self, with_scores: bool = True) -> Iterator[tuple[str, pd.DataFrame]]:
        none = pd.DataFrame()
        yield self.title, none
        if with_scores and self.scores.empty:
            yield "No held-out score was kept. gecpgm.evaluation.compare measures one.", none
        elif with_scores:
            when = ", before the monotone constraints" if self.constrained else ""
            yield f"Held out{when} (the same rows tuned the model)", self.scores
        yield f"Features in the score: {len(self.features):,} (range is in log odds)", self.features
        if not self.terms.empty:
            yield "Steps, codes and cycles that passed a test", self.terms[["log_bayes_factor"]]
        yield self.interactions_section()
        yield f"Columns dropped: {listing(self.dropped, _MOST_TERMS) or 'none'}.", none

    def interactions_section(self) -> tuple[str, pd.DataFrame]:
        """Return a heading that says what the interactions are, and those worth listing under it.

        :meta private:
        """
        table = self.interactions
        if table.empty:
            return "Interactions in the score: none. Each feature acts alone.", table
        unit = " (strength is a deviation in log odds)" if "strength" in table else ""
        if not self.all_pairs:
            if "passed" in table and table["log_bayes_factor"].isna().all():
                table = table.drop(columns=["log_bayes_factor", "passed"])
                unit = f", untested{unit}"
            return f"Interactions in the score: {len(table):,}{unit}", table
        passed = table[table["passed"]] if "passed" in table else table[:0]
        verdict = f"These also passed a test of their own{unit}:"
        return (
            f"Interactions in the score: all pairs, taken together ({len(table):,} in all). "
            + ("None is a finding by itself." if passed.empty else verdict)
        ), passed

    def to_text(self, *, with_scores: bool = True) -> str:
        """Return the summary as plain text, with only the strongest terms.

        Parameters
        ----------
        with_scores : bool
            Whether to show the held-out figures.

        Returns
        -------
        str

        Examples
        --------
        >>> from gecpgm import GECClassifier
        >>> summary = GECClassifier().fit([[0], [1], [4], [5]], [0, 0, 1, 1]).summary()
        >>> summary.to_text().splitlines()[-1]
        'Columns dropped: none.'
        """
        shown = []
        for heading, table in self._sections(with_scores):
            lines = textwrap.wrap(heading, _LINE)
            if not table.empty:
                lines += [f"  {line}" for line in (*_aligned(table), *_rest(table))]
            shown.append("\n".join(lines))
        return "\n\n".join(shown)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        shown = []
        for heading, table in self._sections():
            shown.append(f"<p><b>{html.escape(heading)}</b></p>")
            if not table.empty:
                shown.append(_cells(table).to_html(index=False, border=0, escape=True))
                shown += [f"<p>{line}</p>" for line in _rest(table)]
        return "\n".join(["<div>", *shown, "</div>"])


def _cell(value: Any) -> str:
    text = f"{value:.3f}" if isinstance(value, float) else " ".join(str(value).split())
    return text if len(text) <= _CELL else text[: _CELL - 3] + "..."


def _cells(table: pd.DataFrame) -> pd.DataFrame:
    return table.head(_MOST_TERMS).reset_index().map(_cell)


def _rest(table: pd.DataFrame) -> list[str]:
    return [f"... and {len(table) - _MOST_TERMS:,} more"] * (len(table) > _MOST_TERMS)


def _aligned(table: pd.DataFrame) -> list[str]:
    """Return a table as lines of text, with words aligned left and numbers right."""
    columns, numeric = [], set(table.select_dtypes(float))
    for name, cells in _cells(table).items():
        texts = [str(name), *cells]
        width = max(map(len, texts))
        columns.append([t.rjust(width) if name in numeric else t.ljust(width) for t in texts])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def summarize(model: Any, part_names: list[Any], positive: int) -> Summary:
    """Build a fitted classifier's summary.

    `part_names` name its features, then its interactions. Of two classes, the one at the position
    `positive` is described.
    """
    n_features, classes = len(model.schema_.labels), model.classes_.tolist()
    names, joined = part_names[:n_features], part_names[n_features:]
    polynomial, functions = model.additive_model_.polynomial, model.additive_model_.functions
    held = polynomial.without_zeros().features(functions)
    kept = [j for j in held if model.schema_.levels[j] != ()]
    what = f"a score for each of {len(classes):,} classes"
    if len(classes) == 2:
        what = f"the log odds of {classes[positive]!r} against {classes[1 - positive]!r}"
    title = f"{type(model).__name__}: {what}"
    if getattr(model, "offset_sign_", 0):
        title += ", added to an offset"
    dropped = [names[j] for j in np.setdiff1d(np.arange(len(names)), kept)]
    features, interactions = _features(model, kept, names, positive), _interactions(model, joined)
    constrained = any(isinstance(lookup, Curve) for lookup in polynomial.lookups)
    scores, all_pairs, terms = _scores(model), uses_all_pairs(model), terms_of(model)
    return Summary(title, features, interactions, dropped, scores, constrained, all_pairs, terms)


def terms_of(model: Any) -> pd.DataFrame:
    """Return the steps, codes and cycles of an additive classifier, the best supported first."""
    schema, rows = model.schema_, {}
    for j, primitive, _ in model.additive_model_.functions.spans:
        at = None if primitive.cycle else in_user_units(np.array([primitive.at]), schema, j)[0]
        name = primitive.describe(schema.names[j], j in schema.dates)
        rows[name] = schema.labels[j], primitive.kind, at, primitive.log_bayes_factor
    columns = ["feature", "kind", "at", "log_bayes_factor"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), columns)
    return table.sort_values("log_bayes_factor", ascending=False, kind="stable")


def _features(model: Any, kept: list[int], names: list[Any], positive: int) -> pd.DataFrame:
    classes, rows = model.classes_.tolist(), []
    sign = -1 if len(classes) == 2 and positive == 0 else 1
    for j, curves in zip(kept, _curves(model, kept), strict=True):
        ranges = np.ptp(curves.to_numpy(), axis=0) if len(curves) else np.zeros(1)
        k = int(np.argmax(ranges))
        is_numeric = model.schema_.levels[j] is None
        direction = _direction(sign * curves[k], is_numeric) if ranges[k] > _ROUNDING else "flat"
        rows.append((ranges[k], classes[k], direction))
    index = pd.Index([names[j] for j in kept], object, name="feature", tupleize_cols=False)
    table = pd.DataFrame(rows, index, ["range", "class", "direction"])
    if len(classes) == 2:
        del table["class"]
    if hasattr(model, "feature_importances_"):
        table.insert(0, "share", model.feature_importances_[kept])
    return table.sort_values(table.columns[0], ascending=False, kind="stable")


def _curves(model: Any, kept: list[int]) -> Iterator[pd.DataFrame]:
    """Yield each kept feature's effect as a frame, with a row a value and a column an output.

    A feature's own part depends on no other, so one table holds every grid, side by side.
    """
    additive, schema = model.additive_model_, model.schema_
    parts, outputs = additive.contributions, range(len(additive.polynomial.intercept))
    axes = [axis(model, j, 1) for j in kept]
    for i, j in enumerate(kept):
        axes[i] = axes[i][~pd.Index(axes[i]).isin([np.nan, *additive.functions.codes_of(j)])]
    length = max(map(len, axes), default=0)
    pieces: list[list[np.ndarray]] = [[] for _ in kept]
    for rows in blocks(length, parts.n_parts + len(additive.functions), 2**23):
        grid = np.column_stack([np.resize(points[rows], rows.stop - rows.start) for points in axes])
        table = additive.preprocess(table_at(schema, kept, grid))
        effects = np.stack([parts.of(table, output)[kept] for output in outputs], axis=2)
        for curve, points, effect in zip(pieces, axes, effects, strict=True):
            curve.append(effect[: len(points[rows])].copy())
    for j, points, curve in zip(kept, axes, pieces, strict=True):
        yield pd.DataFrame(np.vstack(curve) if curve else [], in_user_units(points, schema, j))


def _direction(curve: pd.Series, is_numeric: bool) -> str:
    if not is_numeric:
        return f"highest {curve.idxmax()}, lowest {curve.idxmin()}"
    steps = np.diff(curve.to_numpy())
    if (steps >= -_ROUNDING).all():
        return "rises"
    return "falls" if (steps <= _ROUNDING).all() else "mixed"


def _interactions(model: Any, names: list[Any]) -> pd.DataFrame:
    parts = model.additive_model_.contributions
    index = pd.Index(names, object, name="columns")
    if hasattr(model, "path_") and not model.distributions_.why_guessed:
        table = pd.DataFrame({"strength": model.interaction_strengths_}, index)
        table["log_bayes_factor"], table["passed"] = model.tests_
    else:
        table = pd.DataFrame({"weight": parts.weight_norms()}, index)
    return table.sort_values(table.columns[0], ascending=False, kind="stable")


def _scores(model: Any) -> pd.DataFrame:
    prior, rows = model.class_shares_, {}
    if hasattr(model, "cv_loss_"):
        rows["log loss"] = model.cv_loss_, entropy(prior)
        rows["accuracy"] = model.cv_accuracy_, prior.max()
    elif model.cv_scores_ is not None and model.scoring == "neg_log_loss":
        rows["log loss"] = -np.nanmax(model.cv_scores_), entropy(model.class_prior_)
    index = pd.Index(list(rows), name="figure")
    return pd.DataFrame(list(rows.values()), index, ["model", "prior"], float)
