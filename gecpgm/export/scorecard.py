"""A classifier of two classes as a scorecard: whole points for each bin of each term."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data import Table
from gecpgm.export.bins import card_states, simulated_rows
from gecpgm.export.columns import Source, exportable
from gecpgm.inspection.states import Bins, States, state_labels
from gecpgm.model.tabulation import Tabulation, regional_offsets

Tables = dict[tuple[int, ...], Floats]  # by features: an array with an axis for each one's states

_MAX_CELLS = 20_000  # some 400 printed pages


def points(
    model: BaseEstimator,
    *,
    pdo: float = 20,
    base: tuple[float, float] = (600, 50),
    bins: Bins = 10,
    least_share: float = 0.03,
) -> pd.DataFrame:
    """Return a scorecard, on which a row's total is the sum of the points of the bins it is in.

    The total measures the odds of the positive class: ``classes_[1]``, unless the model's stored
    decision or its threshold classifier names one. By default more points make that class likelier.

    Parameters
    ----------
    model : AutoGECClassifier or GECClassifier
        Of two classes, with built-in sub-models. It may be inside one of scikit-learn's threshold
        classifiers.
    pdo : float
        The points that double the odds. If it is negative, more points make the positive class
        less likely.
    base : (float, float)
        A total and its odds: by default, 600 points are odds of 50 to 1. Where the positive class
        is the bad outcome, a lender's usual scale is ``pdo=-20, base=(600, 1 / 50)``.
    bins : int or dict
        The most bins that a number gets; or by column, a count or the edges from lowest to
        highest. The outer bins also take the values beyond them. A step adds an edge to a
        count of bins, a code has a bin of its own, and a date's cycle is a term.
    least_share : float
        A count of bins follows the effect's shape, and each holds this share of the training rows,
        as far as the stored quantiles tell. A code, or a bin between two steps, may hold fewer.

    Returns
    -------
    pandas.DataFrame
        The columns are ``term``, ``bin`` and ``points``. The first row holds the base points, which
        every row gets. A term is a column's name, and its bins are levels or intervals, and
        "missing", which also takes unseen levels. For an interaction both are tuples. Whatever is
        not listed gets no points. ``attrs`` holds `pdo`, `base` and `least_share`, and:

        - ``sources``: how `to_sql` reads each column.
        - ``positive``: the class whose odds the total measures.
        - ``cutoff``: the total from which that class is predicted (downward if `pdo` is negative),
          or None if the model has no threshold.
        - ``mean_error``: the mean distance in points from the model's score, on rows simulated
          from each column's training distribution.
        - ``max_error``: each term's largest error of binning and rounding, summed. It leaves out
          values beyond the training range, and gaps in a column that had none in training, which
          the model may impute from the other columns.

    Examples
    --------
    >>> import pandas as pd
    >>> from gecpgm import GECClassifier
    >>> model = GECClassifier().fit(pd.DataFrame({"sky": ["sun", "rain"] * 10}), [1, 0] * 10)
    >>> points(model)["bin"].tolist()
    ['', 'rain', 'sun', 'missing']
    """
    classifier, decision = exportable(model, "points")
    if (n_classes := len(classifier.classes_)) != 2:
        raise ValueError(f"A scorecard needs two classes, and this model has {n_classes}.")
    per_log_odds, at_even_odds = _scale(pdo, base)
    position = 1 if decision.position is None else decision.position
    slope = per_log_odds if position == 1 else -per_log_odds  # on the log odds of classes_[1]

    states, rows = card_states(classifier, bins, least_share), simulated_rows(classifier)
    places = {j: states[j].of(rows) for j in states}
    log_odds, binning_error = _tabulate(classifier, states)
    exact = {features: slope * table for features, table in _centred(log_odds, places).items()}
    exact[()] += at_even_odds
    whole = {features: np.rint(table) for features, table in exact.items()}
    corrections = {scope: slope * gain for scope, gain in _missing_corrections(classifier).items()}
    labels = state_labels(classifier)
    card = _frame(labels, states, whole, corrections)

    totals = sum(table[tuple(places[j] for j in features)] for features, table in whole.items())
    for features, correction in corrections.items():
        totals = totals + round(correction) * np.isnan(rows.values[:, features]).all(axis=1)
    wanted = at_even_odds + slope * classifier.additive_model_.scores(rows)[0]
    rounding_error = sum(np.abs(exact[features] - whole[features]).max() for features in exact)
    rounding_error += sum(abs(gain - round(gain)) for gain in corrections.values())
    cutoff = None
    if decision.threshold is not None:
        threshold = np.clip(decision.threshold, TINY, np.nextafter(1, 0))
        total = at_even_odds + per_log_odds * logit(threshold)
        cutoff = math.ceil(total) if pdo > 0 else math.floor(total)
    sources = {labels[j]: (Source.of(classifier, s.column), s.cycle) for j, s in states.items()}
    card.attrs = {
        "positive": classifier.classes_.tolist()[position],
        "pdo": pdo,
        "base": tuple(base),
        "cutoff": cutoff,
        "least_share": least_share,
        "sources": sources,
        "mean_error": float(np.abs(totals - wanted).mean()),
        "max_error": float(abs(slope) * binning_error + rounding_error),
    }
    return card


def _scale(pdo: Any, base: Any) -> tuple[float, float]:
    """Return the points for one unit of log odds, and the total at even odds."""
    if not (_is_finite(pdo) and pdo != 0):
        raise ValueError(f"pdo must be a number other than 0, such as 20; got {pdo!r}.")
    if not (np.shape(base) == (2,) and all(map(_is_finite, base)) and base[1] > 0):
        raise ValueError(f"base must be a total and positive odds, as in (600, 50); got {base!r}.")
    per_log_odds = pdo / math.log(2)
    return per_log_odds, base[0] - per_log_odds * math.log(base[1])


def _is_finite(value: Any) -> bool:
    return isinstance(value, numbers.Real) and math.isfinite(value)


def _tabulate(classifier: Any, states: Mapping[int, States]) -> tuple[Tables, float]:
    """Return the log odds of ``classes_[1]`` as a sum of tables, and their error of binning."""
    model = classifier.additive_model_
    model = replace(model, polynomial=replace(model.polynomial, offsets=()))  # listed separately
    probes = {j: states[j].probes for j in states}
    tabulation = Tabulation(model, classifier.schema_.n_levels, probes)
    interactions = model.contributions.interactions
    n_cells = tabulation.n_entries
    if n_cells > _MAX_CELLS:
        raise ValueError(
            f"The model is too large for a scorecard: its {len(states):,} features and "
            f"{len(interactions):,} interactions need {n_cells:,} cells, and the limit is "
            f"{_MAX_CELLS:,}. Fit it with fewer interactions, or ask for fewer bins."
        )
    tables = list(tabulation.tables())
    log_odds = {table.features: table.scores[1] - table.scores[0] for table in tables}
    return log_odds, sum(table.error for table in tables)


def _centred(tables: Tables, places: Mapping[int, Ints]) -> Tables:
    """Return tables with the same sum, in which every term averages 0 over the training columns.

    What an interaction owes to one feature alone moves to that feature, and the means move to the
    base. `places` holds the states of the simulated rows.
    """
    shares = {j: np.bincount(at, minlength=len(tables[j,])) / len(at) for j, at in places.items()}
    moved = {features: np.array(table) for features, table in tables.items()}
    for features in moved:
        for axis, j in enumerate(features if len(features) > 1 else ()):
            cells = np.moveaxis(moved[features], axis, -1)  # a view
            alone = cells
            for other in features[:axis] + features[axis + 1 :]:
                alone = np.tensordot(shares[other], alone, 1)
            cells -= alone
            moved[j,] += alone
    for j in shares:
        mean = shares[j] @ moved[j,]
        moved[j,] -= mean
        moved[()] += mean
    return moved


def _missing_corrections(classifier: Any) -> dict[tuple[int, ...], float]:
    """Return the log odds that a row gains when all the features of a region are missing."""
    model, n_levels = classifier.additive_model_, classifier.schema_.n_levels
    empty_row = model.preprocess(Table(np.full((1, len(n_levels)), np.nan), n_levels, True))
    gains: dict[tuple[int, ...], float] = {}
    is_missing = np.isnan(empty_row.dense()[0])
    for region, scores in regional_offsets(model.polynomial):
        # An unused column has no levels, and is always missing.
        features = tuple(sorted(j for j in region if n_levels[j] != 0))
        gains[features] = gains.get(features, 0.0) - float(scores[0] * is_missing[region].all())
    return gains


def _frame(
    labels: tuple[Any, ...],
    states: Mapping[int, States],
    tables: Tables,
    corrections: Mapping[tuple[int, ...], float],
) -> pd.DataFrame:
    """Return a row for each cell of each term that has any points, with the base points first."""
    terms: dict[tuple[int, ...], dict[tuple[Any, ...], Any]] = {}
    for features, table in tables.items():
        names = product(*(states[j].names for j in features))
        terms[features] = dict(zip(names, table.ravel(), strict=True))
    for features, correction in corrections.items():
        cell = tuple(states[j].names[-1] if j in states else "missing" for j in features)
        cells = terms.setdefault(features, {})
        cells[cell] = cells.get(cell, 0) + round(correction)
    rows = [("base points", "", int(terms.pop(())[()]))]
    for features in sorted(terms, key=lambda features: (len(features), features)):
        term, cells = tuple(labels[j] for j in features), terms[features]
        if any(cells.values()):
            rows += [(_unpacked(term), _unpacked(cell), int(n)) for cell, n in cells.items()]
    return pd.DataFrame(rows, columns=["term", "bin", "points"])


def _unpacked(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else parts
