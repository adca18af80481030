"""The bins of a scorecard: a network's states, with round edges and a bin for missing values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats
from gecpgm.data import Table
from gecpgm.data.privacy import round_to_gaps
from gecpgm.inspection.grids import in_user_units, usual_quantiles
from gecpgm.inspection.states import Bins, States, jumps_of, states_of

_SIMULATED_ROWS = 2000  # they give a mean error to about 2%
_FIRST_DAY, _LAST_DAY = -719_162.0, 2_932_896.0  # 0001-01-01 and 9999-12-31, in days since 1970


def card_states(classifier: Any, bins: Bins) -> dict[int, States]:
    """Return the bins of each feature in use, by position. The last one is for missing values."""
    schema, seen = classifier.schema_, classifier.distributions_
    if seen.why_guessed:
        raise ValueError(f"{seen.why_guessed} Fit it again to make a scorecard.")
    model, found = classifier.additive_model_, {}
    for j, states in states_of(model, schema, seen, bins).items():
        if (cuts := states.cuts) is not None:
            probes = states.probes[: len(cuts) + 1]
            if probes.shape[1] > 1:  # a number of two values has one probe a bin
                own: Any = bins.get(schema.labels[j]) if isinstance(bins, Mapping) else bins
                quantiles, is_whole = usual_quantiles(model.functions, seen, j), bool(seen.whole[j])
                if np.ndim(own) == 0:
                    jumps = np.array(jumps_of(model.functions, j))
                    cuts = _round_cuts(np.setdiff1d(cuts, jumps), quantiles, is_whole)
                    cuts = np.union1d(cuts, np.floor(jumps) if is_whole else jumps)
                probes = _probes(cuts, quantiles, is_whole)
            breaks = np.array([-np.inf, *cuts, np.inf])
            if j in schema.dates:
                breaks = in_user_units(breaks.clip(_FIRST_DAY, _LAST_DAY), schema, j)
            states = States(list(pd.IntervalIndex.from_breaks(breaks)), probes, cuts, j)
            states = reduce(States.adding, model.functions.codes_of(j), states)
        found[j] = states.adding(np.nan)
    return found


def _round_cuts(cuts: Floats, quantiles: Floats, is_whole: bool) -> Floats:
    """Round each cut to a power of ten that is at most half as wide as the bins beside it.

    A least value that many rows hold, such as a count of 0, gets a bin of its own.
    """
    low, high = quantiles[0], quantiles[-1]
    cuts = cuts[(low < cuts) & (cuts < high)]
    widths = np.diff([low, *cuts, high])
    rounded = round_to_gaps(cuts, 2 * np.minimum(widths[:-1], widths[1:]))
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
    rng = own_stream()
    values = np.full((_SIMULATED_ROWS, len(schema.labels)), np.nan)
    for j, levels in enumerate(schema.levels):
        n_seen = round(_SIMULATED_ROWS * (1 - seen.missing[j]))
        ranks = (np.arange(n_seen) + 0.5) / n_seen
        if levels is None:
            quantiles = seen.quantiles[j]
            column = np.interp(ranks, np.linspace(0, 1, len(quantiles)), quantiles)
            values[:n_seen, j] = column.round() if seen.whole[j] else column
        elif levels:
            codes, shares = seen.levels(schema, j)
            values[:n_seen, j] = codes[np.searchsorted(np.cumsum(shares), ranks * shares.sum())]
        rng.shuffle(values[:, j])
    return Table(values, schema.n_levels, bool(np.isnan(values).any()))
