"""Regions, which are tuples of distinct features in a reproducible order, and tables over them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats

Region = tuple[Any, ...]
FactorTable = tuple[Region, Floats]  # a scope, and values with an axis for each of its variables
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


def graph_of(regions: Collection[Region]) -> nx.Graph:
    """Return the graph that joins every two features that share a region."""
    graph = nx.empty_graph(features_of(regions))
    for region in regions:
        graph.add_edges_from(itertools.combinations(region, 2))
    return graph


def holders(regions: Iterable[Iterable[Any]]) -> dict[Any, list[int]]:
    """Return, for each feature, the positions of the regions that contain it."""
    homes: dict[Any, list[int]] = {}
    for position, region in enumerate(regions):
        for feature in region:
            homes.setdefault(feature, []).append(position)
    return homes


def holder_sets(regions: Iterable[Region]) -> dict[Any, set[int]]:
    return {feature: set(positions) for feature, positions in holders(regions).items()}


def incidence(regions: Sequence[Region]) -> sparse.csr_array:
    """Return the (features, regions) matrix with a 1 where a region contains a feature.

    The features are in the order of `features_of`.
    """
    homes = holders(regions).values()
    columns = [position for positions in homes for position in positions]
    starts = np.cumsum([0, *map(len, homes)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(homes), len(regions)))


def holders_of_whole(regions: Sequence[Region], scopes: Iterable[Region]) -> Iterator[set[int]]:
    """Yield, for each set of features in `scopes`, the positions of regions that contain it."""
    homes = holder_sets(regions)
    for scope in scopes:
        yield set.intersection(*sorted((homes.get(v, set()) for v in scope), key=len))


def supersets(regions: Sequence[Region]) -> list[set[int]]:
    """Return, for each region, the positions of the other regions that contain it."""
    return [homes - {i} for i, homes in enumerate(holders_of_whole(regions, regions))]


def outermost(regions: Sequence[Region]) -> list[Region]:
    """Return those of some distinct regions that lie in no other."""
    return [region for region, above in zip(regions, supersets(regions), strict=True) if not above]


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


def count_entries(region: Region, n_states: Sequence[int] | Mapping[Any, int]) -> int:
    return math.prod(int(n_states[v]) for v in region)


def spread(table: FactorTable, onto: Sequence[Any]) -> Floats:
    """Return a factor's values, shaped to broadcast against a table over the variables `onto`."""
    scope, values = table
    shape = [values.shape[scope.index(v)] if v in scope else 1 for v in onto]
    return values.transpose([scope.index(v) for v in onto if v in scope]).reshape(shape)


def summed_onto(table: FactorTable, kept: Region, add: Any = np.add) -> Floats:
    """Return a table summed over all but some variables, in their order; `add` is a ufunc."""
    scope, values = table
    sums = add.reduce(values, axis=tuple(axis for axis, v in enumerate(scope) if v not in kept))
    return spread((tuple(v for v in scope if v in kept), np.asarray(sums)), kept)


def at_states(table: FactorTable, states: Mapping[Any, int]) -> FactorTable:
    """Return a factor over its other variables, once some are fixed in the given states."""
    scope, values = table
    if states.keys().isdisjoint(scope):
        return table
    index = tuple(states.get(v, slice(None)) for v in scope)
    return tuple(v for v in scope if v not in states), np.asarray(values[index])
