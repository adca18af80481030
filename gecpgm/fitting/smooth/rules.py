"""The rules that say which sets of features may interact."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from gecpgm.structure import CliqueTree, junction_tree

Clique = tuple[int, ...]  # column positions, ascending

MAX_ORDER = 3  # features in one product
_GREEDY_EDGES = 3000  # a graph with more is too slow to triangulate by a greedy order
_LISTED = 20  # cliques are listed up to this many a region, as a region of five features has


@dataclass(frozen=True)
class Rules:
    """Limits on a model's interactions, each of which is a sorted tuple of column positions."""

    max_interactions: int | None = None
    max_clique_size: int | None = None  # of the junction tree, fill edges included
    required: tuple[Clique, ...] = ()
    forbidden: frozenset[Clique] = frozenset()  # pairs
    only: tuple[Clique, ...] | None = None
    regions: tuple[frozenset[int], ...] | None = None  # each clique must lie in one
    fill: bool = False  # take `max_interactions` cliques, whether or not they pass their tests
    monotone: frozenset[int] = frozenset()  # features whose terms must be able to obey a sign

    @classmethod
    def within(cls, regions: Sequence[Sequence[int]]) -> Rules:
        """Return rules that allow only cliques inside some regions.

        If there are few such cliques they are listed, so that each is tested without being screened
        first.
        """
        sizes = range(2, MAX_ORDER + 1)
        if sum(math.comb(len(r), size) for r in regions for size in sizes) > _LISTED * len(regions):
            return cls(regions=tuple(map(frozenset, regions)))
        subsets = (itertools.combinations(sorted(r), size) for r in regions for size in sizes)
        return cls(only=tuple(sorted(set(itertools.chain.from_iterable(subsets)))))

    def n_candidates(self, size: int, n_features: int) -> int:
        if self.only is not None:
            return self._n_listed[size] or 1
        lengths = [n_features] if self.regions is None else map(len, self.regions)
        return sum(math.comb(length, size) for length in lengths) or 1

    @cached_property
    def _n_listed(self) -> Counter[int]:
        return Counter(map(len, self.only or ()))

    @property
    def max_order(self) -> int:
        if self.max_interactions == 0 or self.only == ():
            return 1
        return min(self.max_clique_size or MAX_ORDER, MAX_ORDER)

    @property
    def is_unlimited(self) -> bool:
        """Whether every pair may interact, unless it is forbidden."""
        return self == Rules(forbidden=self.forbidden, monotone=self.monotone)

    def admit(self, clique: Clique, held: Collection[Clique]) -> bool:
        """Return whether a model that already has the cliques `held` may add `clique`."""
        if clique in self.required:
            return True
        if self.only is not None and clique not in self.only:
            return False
        if self.regions is not None and not any(r.issuperset(clique) for r in self.regions):
            return False
        if not self.forbidden.isdisjoint(itertools.combinations(clique, 2)):
            return False
        is_limited = (self.max_interactions, self.max_clique_size) != (None, None)
        return not is_limited or self._within_limits({*held, *self.required, clique})

    def _within_limits(self, cliques: Collection[Clique]) -> bool:
        if self.max_interactions is not None and len(cliques) > self.max_interactions:
            return False
        return self.max_clique_size is None or largest_clique(cliques) <= self.max_clique_size

    def allow(self, cliques: Collection[Clique]) -> bool:
        """Return whether some cliques have no forbidden pair, and keep to the limits on size."""
        pairs = (pair for clique in cliques for pair in itertools.combinations(clique, 2))
        return (not self.forbidden or self.forbidden.isdisjoint(pairs)) and self._within_limits(
            cliques
        )


def quick_junction_tree(graph: nx.Graph) -> CliqueTree:
    """Return a junction tree, by maximum cardinality search if greedy orders would be slow."""
    return junction_tree(graph, order="auto" if graph.number_of_edges() <= _GREEDY_EDGES else "mcs")


def largest_clique(cliques: Iterable[Clique]) -> int:
    """Return the size of the largest clique in a junction tree that covers these cliques."""
    pairs = {pair for clique in cliques for pair in itertools.combinations(clique, 2)}
    features = sorted({j for pair in pairs for j in pair})
    if len(pairs) == math.comb(len(features), 2):
        return max(len(features), 1)
    graph = nx.empty_graph(features)
    graph.add_edges_from(sorted(pairs))
    return max(map(len, quick_junction_tree(graph).cliques))
