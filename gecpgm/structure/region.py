"""Helpers for regions: tuples of distinct features, whose order never depends on hashing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

import numpy as np
from scipy import sparse

Region = tuple[Any, ...]
PLAIN_TYPES = frozenset((int, str))
MAX_IN_REPR = 60  # a structure whose regions list more features prints as a summary


def plain(node: Any) -> Any:
    """Return a NumPy scalar as the Python value that it holds, and any other node unchanged."""
    return node.item() if isinstance(node, np.generic) and node.dtype.kind in "biufU" else node


def in_fixed_order(nodes: Iterable[Any]) -> list[Any]:
    """Return nodes in a reproducible order: integers first, and the rest by `repr`."""
    return sorted(
        map(plain, nodes), key=lambda v: (0, v, "") if isinstance(v, int) else (1, 0, repr(v))
    )


def as_region(features: Any) -> Region:
    if type(features) in (tuple, list) and PLAIN_TYPES.issuperset(map(type, features)):
        return tuple(features if len(set(features)) == len(features) else dict.fromkeys(features))
    if isinstance(features, str | bytes) or not isinstance(features, Iterable):
        raise TypeError(
            f"A group of features must be a list or a tuple; got {features!r}. "
            f"Write [{features!r}] for a group of one."
        )
    ordered = in_fixed_order(features) if isinstance(features, set | frozenset) else features
    return tuple(dict.fromkeys(map(plain, ordered)))


def as_regions(groups: Iterable[Any]) -> list[Region]:
    regions = [as_region(group) for group in groups]
    if isinstance(groups, Set):
        regions.sort(key=repr)
    return [region for region in regions if region]


def distinct(regions: Iterable[Region]) -> list[Region]:
    """Return the regions without repeats; two are equal if they hold the same features."""
    return list({frozenset(region): region for region in regions}.values())


def features_of(regions: Iterable[Region]) -> Region:
    """Return every feature of the regions once, in order of first appearance."""
    return tuple(dict.fromkeys(feature for region in regions for feature in region))


def holders(regions: Iterable[Iterable[Any]]) -> dict[Any, list[int]]:
    """Return, for each feature, the positions of the regions that contain it."""
    found: dict[Any, list[int]] = {}
    for position, region in enumerate(regions):
        for feature in region:
            found.setdefault(feature, []).append(position)
    return found


def incidence(regions: Sequence[Region]) -> sparse.csr_array:
    """Return the (features, regions) matrix with a 1 where a region contains a feature.

    The features are in the order of `features_of`.
    """
    homes = holders(regions).values()
    columns = [position for found in homes for position in found]
    starts = np.cumsum([0, *map(len, homes)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(homes), len(regions)))


def holders_of_whole(regions: Sequence[Region], scopes: Iterable[Region]) -> Iterator[set[int]]:
    """Yield, for each set of features in `scopes`, the positions of regions that contain it."""
    homes = {feature: set(found) for feature, found in holders(regions).items()}
    for scope in scopes:
        yield set.intersection(*sorted((homes.get(v, set()) for v in scope), key=len))


def supersets(regions: Sequence[Region]) -> list[set[int]]:
    """Return, for each region, the positions of the other regions that contain it."""
    return [found - {i} for i, found in enumerate(holders_of_whole(regions, regions))]


def containments(regions: Sequence[Region]) -> list[tuple[int, int]]:
    """Return the Hasse diagram of the regions, as pairs of positions (outer, inner).

    A pair is listed where one region contains another and no third lies between them.
    """
    above, links = supersets(regions), []
    for inner, outers in enumerate(above):
        indirect: set[int] = set()
        for outer in sorted(outers, key=lambda i: (len(regions[i]), i)):
            if outer not in indirect:
                links.append((outer, inner))
                indirect |= above[outer]
    return links


def show(region: Iterable[Any], most: int = 8) -> str:
    """Return a region as text such as ``{a, b}``, shortened if it has over `most` features."""
    names = [str(feature) for feature in region]
    if len(names) > most:
        names = [*names[: most - 2], f"... {len(names):,} in all"]
    return "{" + ", ".join(names) + "}"
