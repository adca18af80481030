"""The bins of a scorecard: a network's states, with round edges and a bin for missing values."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats
from gecpgm.data import Table
from gecpgm.data.privacy import round_to_gaps
from gecpgm.inspection.grids import in_user_units, table_at, usual_quantiles
from gecpgm.inspection.states import Bins, States, bins_of, jumps_of, states_of
from gecpgm.model.primitives import TREND

_N_BINS = 10
_EVEN = 4.0  # log odds: what an interaction is taken to vary by, over a feature's range
_SIMULATED_ROWS = 2000  # they give a mean error to about 2%
_FIRST_DAY, _LAST_DAY = -719_162.0, 2_932_896.0  # 0001-01-01 and 9999-12-31, in days since 1970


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
