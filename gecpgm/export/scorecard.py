"""A classifier of two classes as bins and whole points."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import BaseEstimator

from gecpgm.common.seeds import own_stream
from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data import Table
from gecpgm.data.privacy import round_to_gaps
from gecpgm.export.columns import Source, exportable
from gecpgm.inspection.grids import in_user_units, table_at, usual_quantiles
from gecpgm.inspection.networks import Bins, States, bins_of, jumps_of, state_labels, states_of
from gecpgm.model.primitives import TREND
from gecpgm.model.tabulation import Tabulation, regional_offsets

_N_BINS = 10
_EVEN = 4.0  # log odds: what an interaction is taken to vary by, over a feature's range
_SIMULATED_ROWS = 2000  # they give a mean error to about 2%
_FIRST_DAY, _LAST_DAY = -719_162.0, 2_932_896.0  # 0001-01-01 and 9999-12-31, in days since 1970

Tables = dict[tuple[int, ...], Floats]  # by features: an array with an axis for each one's states

_MAX_CELLS = 20_000  # some 400 printed pages


def card_states(classifier: Any, bins: Bins, least_share: float) -> dict[int, States]:
    """Return the bins of each feature in use, by position. The last one is for missing values."""
    schema, seen = classifier.schema_, classifier.distributions_
    if seen.why_guessed:
        raise ValueError(f"{seen.why_guessed} Fit it again to make a scorecard.")
    if not 0 <= least_share <= 1:
        raise ValueError(f"least_share must lie from 0 to 1; got {least_share!r}.")
    model, by_position = classifier.additive_model_, {}
    for j, states in states_of(classifier, bins).items():
        if (cuts := states.cuts) is not None:
            probes = states.probes[: len(cuts) + 1]
            if probes.shape[1] > 1:  # a number of two values has one probe a bin
                wanted = bins_of(bins, schema.labels[j])
                if np.ndim(wanted) == 0:
                    cuts = _shaped_cuts(classifier, j, wanted or _N_BINS, least_share)
                probes = _probes(cuts, usual_quantiles(classifier, j), bool(seen.whole[j]))
            breaks = np.array([-np.inf, *cuts, np.inf])
            if j in schema.dates:
                breaks = in_user_units(breaks.clip(_FIRST_DAY, _LAST_DAY), schema, j)
            states = States(list(pd.IntervalIndex.from_breaks(breaks)), probes, cuts, j)
            states = reduce(States.adding, model.functions.codes_of(j), states)
        by_position[j] = states.adding(np.nan)
    return by_position


def _shaped_cuts(classifier: Any, j: int, n_bins: int, least_share: float) -> Floats:
    """Start from fine bins, and merge the neighbours whose effects differ least (Ward, 1963)."""
    model, seen = classifier.additive_model_, classifier.distributions_
    quantiles, is_whole = usual_quantiles(classifier, j), bool(seen.whole[j])
    jumps = jumps_of(model.functions, j)
    jumps = np.floor(jumps) if is_whole else jumps
    last = len(quantiles) - 1
    ranks = np.linspace(0, last, last * math.ceil(n_bins / _N_BINS) + 1)
    fine = np.unique(np.interp(ranks, np.arange(len(quantiles)), quantiles))
    cuts = np.union1d(_round_cuts(fine, quantiles, is_whole), jumps)
    shares = np.diff(seen.share_up_to(j, cuts), prepend=0, append=1 - seen.missing[j])
    for code in model.functions.codes_of(j):
        shares[np.searchsorted(cuts, code)] -= seen.share_at(j, code)
    middles = _probes(cuts, quantiles, is_whole)[:, 2:3]
    table = model.preprocess(table_at(classifier.schema_, [j], middles))
    model = replace(model, functions=model.functions.with_only(TREND))
    # An interaction may vary wherever the feature does, so it asks for bins of even size.
    spread = _EVEN if (model.contributions.members == j).any() else _EVEN / 100
    places = np.column_stack([model.contributions.of(table, 0)[j], spread * np.cumsum(shares)])
    shares = shares.clip(1e-9)
    while len(cuts):
        sums = shares[:-1] + shares[1:]
        costs = shares[:-1] * shares[1:] / sums * (np.diff(places, axis=0) ** 2).sum(axis=1)
        may_go = ~np.isin(cuts, jumps)
        is_small = may_go & (np.minimum(shares[:-1], shares[1:]) < least_share)
        if not is_small.any() and may_go.sum() < n_bins:
            break
        i = np.where(is_small if is_small.any() else may_go, costs, np.inf).argmin()
        places[i + 1] = shares[i : i + 2] @ places[i : i + 2] / sums[i]
        shares[i + 1] = sums[i]
        cuts, places, shares = (np.delete(array, i, 0) for array in (cuts, places, shares))
    return cuts


def _round_cuts(cuts: Floats, quantiles: Floats, is_whole: bool) -> Floats:
    """Round each cut to a power of ten that is no wider than the bins beside it.

    A least value that many rows hold, such as a count of 0, gets a bin of its own.
    """
    low, high = quantiles[0], quantiles[-1]
    cuts = cuts[(low < cuts) & (cuts < high)]
    widths = np.diff([low, *cuts, high])
    rounded = round_to_gaps(cuts, 4 * np.minimum(widths[:-1], widths[1:]))
    if low == quantiles[1] < high:
        rounded = np.append(low, rounded)
    return np.unique(np.floor(rounded) if is_whole else rounded) + 0.0  # no negative zero


def _probes(cuts: Floats, quantiles: Floats, is_whole: bool) -> Floats:
    """Return five values across each bin. The middle one, which sets its points, is its median."""
    above = np.floor(cuts) + 1 if is_whole else np.nextafter(cuts, np.inf)
    last = np.append(np.floor(cuts) if is_whole else cuts, np.inf)
    first = np.append(-np.inf, above)
    first[0], last[-1] = min(quantiles[0], last[0]), max(quantiles[-1], first[-1])
    ranks = np.linspace(0, 1, len(quantiles))
    ends = np.array([0, *np.interp(cuts, quantiles, ranks), 1])
    median = np.interp((ends[:-1] + ends[1:]) / 2, ranks, quantiles).clip(first, last)
    probes = np.column_stack([first, (first + median) / 2, median, (median + last) / 2, last])
    return probes.round() if is_whole else probes


def simulated_rows(classifier: Any) -> Table:
    """Return rows whose columns follow their training distributions, each independently."""
    schema, seen = classifier.schema_, classifier.distributions_
    rng, functions = own_stream(), classifier.additive_model_.functions
    values = np.full((_SIMULATED_ROWS, len(schema.labels)), np.nan)
    for j, levels in enumerate(schema.levels):
        n_seen = round(_SIMULATED_ROWS * (1 - seen.missing[j]))
        ranks = (np.arange(n_seen) + 0.5) / n_seen
        if levels is None:
            quantiles, coded = usual_quantiles(classifier, j), functions.codes_of(j)
            counts = [int(_SIMULATED_ROWS * seen.share_at(j, code)) for code in coded]
            ranks = np.linspace(0, len(quantiles) - 1, 2 * (n_seen - sum(counts)) + 1)[1::2]
            column = np.interp(ranks, np.arange(len(quantiles)), quantiles)
            column = np.append(column, np.repeat(coded, counts) if coded else [])
            values[:n_seen, j] = column.round() if seen.whole[j] else column
        elif levels:
            codes, shares = seen.levels(schema, j)
            values[:n_seen, j] = codes[np.searchsorted(np.cumsum(shares), ranks * shares.sum())]
        rng.shuffle(values[:, j])
    return Table(values, schema.n_levels, bool(np.isnan(values).any()))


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
