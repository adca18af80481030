"""The one rule for what a model may store of its training rows: nothing that only a few hold.

Text that few rows hold is not stored. A number that is read off the rows, such as a quantile, a
knot or the mean of a small cell, is rounded to the precision that its use needs.
"""

from __future__ import annotations

import numpy as np
from scipy.ndimage import median_filter

from gecpgm.common.types import TINY, Bools, Floats

COMMON_ROWS = 4  # a value that this many rows hold identifies none of them
_COMMON_SHARE = 0.1  # of the rows; in a tiny table no value could reach the counts above
_FEW_RARE = 1 / 3  # of a column's values; with more, the rare ones may be names or notes
_STEPS_A_GAP = 4  # so rounding moves a point by an eighth of the gap to its neighbour at most
_NEARBY_GAPS = 5  # their median is the local spacing, whatever one outlier or near tie does


def are_few(counts: Floats | int, n_rows: float, least: int = COMMON_ROWS) -> Bools:
    """Say which counts are below `least` rows, and below a tenth of the table."""
    return np.asarray(counts) < min(least, _COMMON_SHARE * n_rows)


def storable_levels(counts: Floats, n_rows: float) -> Bools:
    """Say which of a column's values may be stored, from the number of rows that hold each.

    A column whose values are mostly common is a real category, so two rows are enough there.
    """
    rare = are_few(counts, n_rows)
    is_category = rare.mean() <= _FEW_RARE
    return ~(are_few(counts, n_rows, least=2) if is_category else rare)


def round_to_gaps(values: Floats, gaps: Floats, direction: Floats | int = 0) -> Floats:
    """Round each value to a multiple of a power of ten that is well below its entry in `gaps`.

    It is rounded down where `direction` is -1, up where it is 1, and otherwise to the nearest.

    A value whose gap is 0 or missing stays as it is.
    """
    with np.errstate(all="ignore"):
        exponent = np.floor(np.log10(np.maximum(gaps / _STEPS_A_GAP, TINY)))
        # Whole powers of ten are exact in binary and their inverses are not, so 0.3 is 3 / 10.
        up, down = 10.0 ** np.maximum(exponent, 0), 10.0 ** np.maximum(-exponent, 0)
        steps = np.round(values * down / up)
        steps += np.where(direction * (values - steps * up / down) > 0, direction, 0)
        rounded = steps * up / down
    return np.where((gaps > 0) & np.isfinite(rounded), rounded, values)


def round_rising(points: Floats) -> Floats:
    """Round sorted points to a precision that suits their spacing, along the last axis.

    The two ends are rounded outward, so that the range never shrinks.
    """
    gaps = np.diff(points)
    padded = np.concatenate([gaps[..., :1], gaps, gaps[..., -1:]], axis=-1)
    padded = np.where(padded > 0, padded, np.nan)  # a tie says nothing of the spacing
    nearest = np.fmin(padded[..., :-1], padded[..., 1:])
    typical = median_filter(np.nan_to_num(nearest), _NEARBY_GAPS, mode="mirror", axes=(-1,))
    spacing = np.fmax(nearest, typical)
    # Inside a run of equal points, the spacing is the least that the others have.
    spacing = np.where(spacing > 0, spacing, np.fmin.reduce(padded, axis=-1, keepdims=True))
    outward = (points == points[..., -1:]) * 1.0 - (points == points[..., :1])
    return np.sort(round_to_gaps(points, spacing, outward))


def round_between(low: Floats, high: Floats) -> Floats:
    """Return a round number about midway between `low` and `high`, which reveals neither."""
    return round_to_gaps(low / 2 + high / 2, high / 2 - low / 2)
