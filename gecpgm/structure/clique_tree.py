"""Clique trees, and factorizations into counted regions."""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from gecpgm.common.types import Column, Floats
from gecpgm.structure.libraries import pgmpy_models
from gecpgm.structure.region import (
    MAX_IN_REPR,
    Region,
    as_region,
    as_regions,
    features_of,
    holders,
    show,
)

NEGLIGIBLE = 1e-9  # a smaller count is what rounding leaves of counts that cancel
_ROUNDING = 1e-7  # counts this close are equal
BALANCE = 1e-6  # looser, since a feature's total gathers the rounding of many counts

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import BaseFactor, JunctionTree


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


@dataclass(frozen=True, init=False, repr=False)
class CliqueTree:
    """Cliques of features, joined by edges.

    A forest is fine, and so is a broken tree: `validate` says what is wrong with it.

    Parameters
    ----------
    cliques : iterable of groups of features
    edges : iterable of pairs of int
        Positions in `cliques`.

    Examples
    --------
    >>> star = CliqueTree([("a", "b"), ("a", "c"), ("a", "d")], [(0, 1), (0, 2)])
    >>> star.separators
    (('a',), ('a',))
    >>> star.to_factorization()[["a"]]
    -2.0
    """

    cliques: tuple[Region, ...]
    edges: tuple[tuple[int, int], ...]

    def __init__(
        self, cliques: Iterable[Iterable[Column]], edges: Iterable[Sequence[int]] = ()
    ) -> None:
        regions = tuple(as_region(clique) for clique in cliques)
        if not all(regions):
            raise ValueError(f"Clique {regions.index(())} is empty; give it a feature.")
        object.__setattr__(self, "cliques", regions)
        object.__setattr__(self, "edges", tuple(_index_pair(e, len(regions)) for e in edges))

    @classmethod
    def from_cliques(cls, cliques: Iterable[Iterable[Column]]) -> CliqueTree:
        """Join cliques into a forest, which has running intersection if any forest does.

        Maximum cardinality search on a hypergraph (Tarjan and Yannakakis, 1984).

        Examples
        --------
        >>> CliqueTree.from_cliques([("a", "b"), ("c", "d"), ("b", "c")]).edges
        ((0, 2), (2, 1))
        """
        regions = as_regions(cliques)
        holding = holders(regions)
        known = [0] * len(regions)
        parent: dict[int, int] = {}
        placed = [False] * len(regions)
        queue = [(0, position) for position in range(len(regions))]
        edges = []
        while queue:
            _, current = heapq.heappop(queue)
            if placed[current]:
                continue
            placed[current] = True
            if current in parent:
                edges.append((parent[current], current))
            for feature in regions[current]:
                for other in holding.pop(feature, ()):
                    if not placed[other]:
                        known[other] += 1
                        parent[other] = current
                        heapq.heappush(queue, (-known[other], other))
        return cls(regions, edges)

    @property
    def separators(self) -> tuple[Region, ...]:
        """The features that the two cliques of each edge share, in the order of `edges`."""
        members = [frozenset(clique) for clique in self.cliques]
        return tuple(tuple(filter(members[j].__contains__, self.cliques[i])) for i, j in self.edges)

    @property
    def features(self) -> Region:
        """Every feature, in order of first appearance."""
        return features_of(self.cliques)

    @property
    def width(self) -> int:
        """The size of the largest clique, less one."""
        return max(map(len, self.cliques), default=1) - 1

    def to_factorization(self) -> Factorization:
        """Return the factorization that counts each clique +1 and each separator -1."""
        return Factorization(
            [(clique, 1) for clique in self.cliques] + [(s, -1) for s in self.separators]
        )

    def to_pgmpy(
        self, factors: nx.Graph | Iterable[BaseFactor] | None = None, *, max_entries: int = 2**26
    ) -> JunctionTree:
        """Build a pgmpy ``JunctionTree``.

        Parameters
        ----------
        factors : pgmpy model, or iterable of factors or CPDs, optional
            Each is multiplied into a clique that holds its scope, so that
            ``BeliefPropagation`` runs on the result. pgmpy cannot run on a forest, so
            then one clique of each further tree also gets a feature of the first.
        max_entries : int
            Refuse, before allocating, if the tables would hold more entries in all.

        Returns
        -------
        pgmpy.models.JunctionTree
            Each table is scaled by a constant, so that inference neither overflows nor
            underflows. The factors' product is the tables' times ``exp(graph["log_scale"])``,
            and that log is 0 if the partition function lies between 1 and 1e250.

        Examples
        --------
        >>> list(CliqueTree([("a", "b"), ("b", "c")], [(0, 1)]).to_pgmpy().edges)
        [(('a', 'b'), ('b', 'c'))]
        """
        if factors is not None and not self.to_factorization().is_balanced:
            raise ValueError(
                "These cliques lack running intersection, so inference on them would be wrong. "
                "gecpgm.structure.validate(tree) shows where."
            )
        tree, distinct = self, {frozenset(clique): clique for clique in self.cliques}
        if factors is not None and len(distinct) < len(self.cliques):
            # Equal cliques are one node to pgmpy, and merging them could close a cycle.
            tree = CliqueTree.from_cliques(distinct.values())
        return pgmpy_models.build_junction_tree(tree.cliques, tree.edges, factors, max_entries)

    def __repr__(self) -> str:
        if sum(map(len, self.cliques)) > MAX_IN_REPR:
            return f"<CliqueTree of {len(self.cliques)} cliques, width {self.width}>"
        return f"CliqueTree({list(self.cliques)!r}, {list(self.edges)!r})"


def tree_of_named(bags: Mapping[Any, Any], edges: Iterable[tuple[Any, Any]]) -> CliqueTree:
    """Return the tree of bags that edges link by name. An empty bag goes, with its edges."""
    position = {name: i for i, name in enumerate(name for name in bags if bags[name])}
    links = [(position[u], position[v]) for u, v in edges if u in position and v in position]
    return CliqueTree([bags[name] for name in position], links)


def links_of(tree: CliqueTree) -> nx.Graph:
    """Return a tree's edges as a graph over the positions of its cliques."""
    links = nx.empty_graph(len(tree.cliques))
    links.add_edges_from(tree.edges)
    return links


def outwards(tree: CliqueTree) -> list[Region]:
    """Return a tree's cliques from the roots outwards, depth first."""
    return [tree.cliques[i] for i in nx.dfs_preorder_nodes(links_of(tree))]


def _index_pair(edge: Any, n_cliques: int) -> tuple[int, int]:
    try:
        i, j = map(operator.index, edge)
    except (TypeError, ValueError):
        raise TypeError(f"An edge is a pair of positions in `cliques`; got {edge!r}.") from None
    if not (0 <= i < n_cliques and 0 <= j < n_cliques):
        raise ValueError(f"Edge {(i, j)} names a clique that is not there: there are {n_cliques}.")
    return i, j
