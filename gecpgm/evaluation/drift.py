"""How far new rows have moved from a model's training data, feature by feature."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.types import Floats, Ints, TableLike
from gecpgm.data import Schema
from gecpgm.data.distributions import Distributions
from gecpgm.data.sample import checked_columns
from gecpgm.data.text import match_levels
from gecpgm.estimators.decisions import with_decision
from gecpgm.estimators.offsets import without_offset
from gecpgm.evaluation.metrics import checked_weights
from gecpgm.inspection.grids import shown_labels

_COLUMNS = ["feature", "psi", "missing", "unseen", "out_of_range"]
_MOST_LEVELS = 20  # with a bin of their own; chance alone adds about 1 / rows to the index a bin
_COMMON = 0.05  # of the training rows: a value that holds more has a bin of its own
_EMPTY_BIN_ROWS = 0.5  # what an empty bin is taken to hold, so that its logarithm is finite


def drift(model: Any, X: TableLike, sample_weight: ArrayLike | None = None) -> pd.DataFrame:
    """Compare each feature of some new rows with the model's training data. No labels are needed.

    The population stability index is the sum over bins of ``(new - old) * log(new / old)``, where
    `old` and `new` are a bin's shares of the rows. A number's bins end at its training deciles
    (after a sparse fit, at 0), and a common value has its own. A category has a bin for each of its
    20 commonest levels, and one for the rest.
    Missing and unseen values share a last bin, as the model reads them alike.

    By custom, an index below 0.1 is stable and one above 0.25 is a large shift. Chance alone
    gives about ``bins * (1 / training rows + 1 / new rows)``, so use some hundreds of rows.

    Parameters
    ----------
    model : fitted AutoGECClassifier, or GECClassifier with built-in sub-models
        It may be inside one of scikit-learn's threshold classifiers.
    X : array, pandas or polars frame, or sparse matrix
        Rows as for `predict`.
    sample_weight : array, optional
        Give the rows' weights if the model was fitted with such.

    Returns
    -------
    pandas.DataFrame
        A row for each column that the model uses, or that it left out but X has, in the order of
        X: ``feature``, ``psi``, and the shares of the rows that are ``missing``, ``unseen`` (a
        level that is new, or was too rare to store) and ``out_of_range`` (a number or date beyond
        training's rounded range). ``attrs["score_psi"]`` is the index of the score itself, without
        any offset, or with several classes the largest of theirs. It is NaN for a model saved
        before release 0.4.

    Examples
    --------
    >>> from gecpgm import GECClassifier
    >>> X = pd.DataFrame(np.random.RandomState(0).rand(500, 2), columns=["age", "pay"])
    >>> model = GECClassifier().fit(X, X.age > 0.5)
    >>> moved = drift(model, X.assign(pay=X.pay + 0.3))
    >>> moved.feature[moved.psi > 0.25].tolist()
    ['pay']
    """
    classifier = with_decision(model)[0]
    check_is_fitted(classifier)
    seen, schema = _training_distributions(classifier), classifier.schema_
    X, needed = without_offset(classifier, X), classifier.needed_
    columns = checked_columns(classifier, schema, X, needed)
    table = schema.encode(columns, report=False)
    is_given = ~np.isnan(table.values).all(axis=0) if not table.is_sparse else True
    names = shown_labels(schema)
    ranges, rows, weights = seen.ranges, [], checked_weights(sample_weight, table.n_rows)
    for j in np.flatnonzero(needed | is_given & (schema.n_levels != 0)).tolist():
        column = table.column(j)
        is_seen, n_unseen, psi = ~np.isnan(column), 0.0, np.nan
        values, of_seen, n_absent = column[is_seen], weights[is_seen], weights @ ~is_seen
        if levels := schema.levels[j]:
            matched = match_levels(columns.series(j), levels, names[j], schema.convention(j))
            n_unseen = float(weights @ matched[1])
        if seen.n_rows is not None:
            old, places = _bins(seen, schema, j, values)
            counts = np.append(np.bincount(places, of_seen, len(old)), n_absent)
            psi = _psi(np.append(old, seen.missing[j]), seen.n_rows, counts)
        n_outside = of_seen @ ((values < ranges[j, 0]) | (values > ranges[j, 1]))
        shares = np.array([n_absent - n_unseen, n_unseen, n_outside]) / weights.sum()
        rows.append((names[j], psi, *shares))
    frame, of_scores = pd.DataFrame(rows, columns=_COLUMNS), []
    if seen.scores is not None and seen.n_rows is not None:
        by_output = classifier.additive_model_.scores(table)
        for (cuts, reached), scores in zip(seen.scores, by_output, strict=True):
            old = np.diff(reached, prepend=0, append=1).clip(0)
            counts = np.bincount(np.searchsorted(cuts, scores), weights, len(cuts) + 1) * 1.0
            of_scores.append(_psi(old, seen.n_rows, counts))
    frame.attrs["score_psi"] = max(of_scores, default=np.nan)
    return frame


def _training_distributions(classifier: Any) -> Distributions:
    seen: Distributions | None = getattr(classifier, "distributions_", None)
    if seen is None:
        raise ValueError(
            "drift needs an AutoGECClassifier, or a GECClassifier with built-in sub-models. This "
            f"{type(classifier).__name__} does not store how its training columns were distributed."
        )
    if seen.why_guessed:
        raise ValueError(f"{seen.why_guessed} So its drift cannot be measured. Fit it again.")
    if seen.n_rows is None:
        warnings.warn(
            "This model was saved in format version 2, which does not hold its training rows' "
            "shares by bin, so psi is NaN. Fit it again.",
            stacklevel=3,
        )
    return seen


def _bins(seen: Distributions, schema: Schema, j: int, values: Floats) -> tuple[Floats, Ints]:
    """Return each bin's share of the training rows, and the bin of each new number or code."""
    if schema.levels[j]:
        codes, shares = seen.levels(schema, j)
        bins = np.argsort(np.argsort(-shares, kind="stable")).clip(max=_MOST_LEVELS)
        return np.bincount(bins, shares) * 1.0, bins[np.argsort(codes)][values.astype(np.intp)]
    assert seen.cumulative is not None
    reached, cuts = seen.cumulative[j], seen.cuts[j]
    used = np.ones(1, bool)
    if len(cuts) > 1:
        sides = reached.reshape(-1, 2)
        used = np.repeat((np.diff(sides)[:, 0] > _COMMON) & (sides[:, 0] > 0), 2)
        used[1:-1:4] = True  # above the least value and each decile
    cuts, first = np.unique(cuts[used & (reached > 0)], return_index=True)
    old = np.diff(reached[used & (reached > 0)][first], prepend=0, append=1 - seen.missing[j])
    return old.clip(0), np.searchsorted(cuts, values)


def _psi(old: Floats, n_old: int, counts: Floats) -> float:
    """Return the population stability index of new counts against training's shares."""
    new = counts / counts.sum()
    # An empty bin gets half a row, but no more than the other side has: that would be a shift too.
    old = np.maximum(old, np.minimum(new, _EMPTY_BIN_ROWS / n_old))
    new = np.maximum(new, np.minimum(old, _EMPTY_BIN_ROWS / counts.sum()))
    held = old > 0
    return float((new - old)[held] @ np.log(new[held] / old[held]))
