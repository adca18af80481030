"""Matching names and categories as people type them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from gecpgm.common.messages import did_you_mean, listing
from gecpgm.data.spelling import narrow, tidy

_MAX_SUGGESTED = 3000  # with more columns, looking for a similar name takes too long


def name_key(name: Any) -> str:
    """Return a column name normalised for matching: case, spaces, "-" and "_" are unified."""
    return re.sub(r"[\s_-]+", "_", narrow(tidy(name)).casefold())


def match(wanted: Sequence[Any], names: Sequence[str]) -> list[int | None]:
    """Return each wanted name's position in `names`, or None. An exact match beats a loose one."""
    exact = {name: j for j, name in enumerate(names)}
    taken = {tidy(name) for name in wanted}
    loose: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        if name not in taken:
            loose.setdefault(name_key(name), []).append(j)
    positions = []
    for name in wanted:
        options = [exact[tidy(name)]] if tidy(name) in exact else loose.get(name_key(name), [])
        if len(options) > 1:
            raise ValueError(f"{name!r} could mean any of {listing(names[j] for j in options)}.")
        positions.append(options[0] if options else None)
    return positions


def locate(wanted: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Return each wanted name's position in `names`, or raise an error with a suggestion."""
    positions = match(wanted, names)
    absent = [name for name, j in zip(wanted, positions, strict=True) if j is None]
    if absent:
        taken = set(positions)
        others = [name for j, name in enumerate(names) if j not in taken]
        if len(names) >= _MAX_SUGGESTED:
            others = []
        hint = did_you_mean(absent[0], others) or f" Its columns are {listing(names, 12)}."
        raise ValueError(f"The file has no column {listing(absent, 20)}.{hint}")
    return [j for j in positions if j is not None]
