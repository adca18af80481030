"""The Factorization class: regions of features with counting numbers, as every model uses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gecpgm.common.types import Column, Floats
from gecpgm.structure.region import MAX_IN_REPR, Region, as_region, features_of, show

NEGLIGIBLE = 1e-9  # a smaller count is what rounding leaves of counts that cancel
_ROUNDING = 1e-7  # counts this close are equal
BALANCE = 1e-6  # looser, since a feature's total gathers the rounding of many counts


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Factorization:
    """Regions of features, each with a counting number.

    Equal regions are merged and counts under 1e-9 are dropped. ``==`` ignores
    order and rounding. Iterating gives (region, count) pairs.

    Parameters
    ----------
    counts : mapping or iterable of pairs
        Each region, a tuple of features, with its counting number.

    Attributes
    ----------
    regions : tuple of tuples
    counting_numbers : tuple of float
        In step with `regions`.

    Examples
    --------
    >>> chain = Factorization({("a", "b"): 1, ("b", "c"): 1, ("b",): -1})
    >>> chain.is_balanced, chain[["b"]]
    (True, -1.0)
    """

    regions: tuple[Region, ...]
    counting_numbers: tuple[float, ...]

    def __init__(
        self, counts: Mapping[Any, float] | Iterable[tuple[Iterable[Column], float]]
    ) -> None:
        merged: dict[frozenset[Any], list[Any]] = {}  # each region as first given, and its total
        for features, count in counts.items() if isinstance(counts, Mapping) else counts:
            region = as_region(features)
            if not math.isfinite(count):
                raise ValueError(f"Region {show(region)} has counting number {count}.")
            merged.setdefault(frozenset(region), [region, 0.0])[1] += float(count)
        kept = [entry for entry in merged.values() if entry[0] and abs(entry[1]) >= NEGLIGIBLE]
        object.__setattr__(self, "regions", tuple([region for region, _ in kept]))
        object.__setattr__(self, "counting_numbers", tuple([total for _, total in kept]))

    @property
    def features(self) -> Region:
        """Every feature, in order of first appearance."""
        return features_of(self.regions)

    @property
    def is_balanced(self) -> bool:
        """Whether each feature's counts sum to 1."""
        return not self.unbalanced()

    def unbalanced(self) -> dict[Column, float]:
        """Return the features whose counting numbers do not sum to 1, with their sums."""
        totals: dict[Any, float] = {}
        for region, count in self:
            for feature in region:
                totals[feature] = totals.get(feature, 0.0) + count
        return {feature: total for feature, total in totals.items() if abs(total - 1) > BALANCE}

    def _by_set(self) -> dict[frozenset[Any], float]:
        return {frozenset(region): count for region, count in self}

    def __iter__(self) -> Iterator[tuple[Region, float]]:
        return zip(self.regions, self.counting_numbers, strict=True)

    def __len__(self) -> int:
        return len(self.regions)

    def __getitem__(self, region: Iterable[Column]) -> float:
        """Return a region's counting number, or 0 if there is no such region."""
        return self._by_set().get(frozenset(as_region(region)), 0.0)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Factorization):
            return NotImplemented
        mine, theirs = self._by_set(), other._by_set()
        return mine.keys() == theirs.keys() and all(
            math.isclose(count, theirs[key], rel_tol=_ROUNDING, abs_tol=_ROUNDING)
            for key, count in mine.items()
        )

    def __hash__(self) -> int:
        return hash(frozenset(self._by_set()))

    def __repr__(self) -> str:
        if sum(map(len, self.regions)) > MAX_IN_REPR:
            return f"<Factorization of {len(self.features)} features in {len(self)} regions>"
        return "Factorization({" + ", ".join(f"{r!r}: {c:g}" for r, c in self) + "})"


def with_singletons(factorization: Factorization) -> tuple[list[Region], Floats]:
    """Return the regions and counts, adding with count 0 each missing one-feature region.

    Any counts on the other regions can then be balanced.
    """
    present = set(factorization.regions)
    absent = [(feature,) for feature in factorization.features if (feature,) not in present]
    counts = np.array([*factorization.counting_numbers, *[0.0] * len(absent)])
    return [*factorization.regions, *absent], counts
