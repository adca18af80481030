"""Learners of trees and chordal graphs."""

from __future__ import annotations

import heapq
import itertools
import math
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Categorical, Seed
from gecpgm.data import Sample, Schema
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.discovery.learners.base import StructureLearner, weighted_graph
from gecpgm.discovery.measures.dependence import (
    DECIMALS,
    Dependence,
    Measure,
    is_discrete,
    measure_dependence,
    spanning_forest,
)
from gecpgm.discovery.measures.information import BayesFactors
from gecpgm.discovery.measures.variables import counted_in_rows
from gecpgm.structure import as_graph, average, junction_tree
from gecpgm.structure.forms import Structure


@dataclass(eq=False, repr=False)
class ChowLiu(StructureLearner):
    """Learn a tree over the features: the maximum spanning forest of dependence given the class.

    Parameters
    ----------
    measure : {"auto", "correlation", "mutual_information"}
        "correlation" treats each class as Gaussian, and a category as its indicators.
        "mutual_information" counts, with numbers in quantile bins. "auto" works on ranks,
        so outliers do not mislead it; sees curves; and allows for degrees of freedom, so
        a column gains nothing from many levels, and one that depends on nothing may stay alone.
    n_bootstrap : int
        If positive, average the forests of this many resamples into one factorization.
        Each is half of the rows, drawn without replacement: copies would make noise look real.
    required_edges, forbidden_edges : list of pairs of features, optional
    random_state : int, RandomState or Generator, optional
        For the resamples.
    categorical_features : "from_dtype", list of columns or boolean mask
        Names more columns as categories, such as integer codes; see `StructureLearner`.

    Attributes
    ----------
    edge_stability_ : dict
        With `n_bootstrap`: each edge's share of the forests, the most stable first.
    factorization_, clique_tree_, markov_network_, graph_
        See `StructureLearner`.

    References
    ----------
    Chow and Liu (1968); Friedman, Geiger and Goldszmidt (1997), Bayesian network classifiers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> ChowLiu().fit(*load_iris(return_X_y=True)).clique_tree_.cliques
    ((0, 1), (0, 2), (2, 3))
    """

    measure: Measure = "auto"
    n_bootstrap: int = 0
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    random_state: Seed = None
    _: KW_ONLY
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        check_integer("n_bootstrap", self.n_bootstrap, least=0)
        constraints = Constraints.read(self.required_edges, self.forbidden_edges, schema)
        for cycle in nx.cycle_basis(constraints.required):
            raise ValueError(
                f"required_edges form a cycle through {[schema.labels[v] for v in cycle]}, "
                "which no tree can hold. ThinJunctionTree and ChordalSearch can."
            )

        def forest(rows: Sample) -> nx.Graph:
            edges = spanning_forest(measure_dependence(rows, self.measure), constraints)
            return weighted_graph(edges, schema)

        if not self.n_bootstrap:
            return forest(sample)
        rng = own_stream(self.random_state)
        forests = []
        for _ in range(self.n_bootstrap):
            half = rng.permutation(len(sample))[: (len(sample) + 1) // 2]
            forests.append(forest(sample.take(np.sort(half))))
        seen = Counter(edge for graph in forests for edge in graph.edges)
        self.edge_stability_ = {edge: n / self.n_bootstrap for edge, n in seen.most_common()}
        return average(forests)


class _Penalty(NamedTuple):
    """The penalty for adding an edge, and for each of its parameters, in nats per row."""

    edge: float
    parameter: float


class _ChordalSelection:
    """Greedy forward selection of edges, which keeps the graph chordal at every step.

    An edge keeps a graph chordal just when the common neighbours of its ends separate
    them, and then gains their information given those neighbours (Deshpande,
    Garofalakis and Jordan, 2001). So one addition changes only the candidate edges beside it.
    """

    def __init__(
        self, dependence: Dependence, constraints: Constraints, max_size: float, penalty: _Penalty
    ) -> None:
        self.dependence, self.constraints = dependence, constraints
        self.max_size, self.penalty = max_size, penalty
        self.near: list[set[int]] = [set() for _ in range(dependence.n_features)]
        self.components = nx.utils.UnionFind()
        self.candidates: list[tuple[float, int, int, int, float]] = []
        self.edges: dict[tuple[int, int], float] = {}

    def run(self, start: nx.Graph) -> dict[tuple[int, int], float]:
        for u, v in start.edges:
            self._add(u, v, self.dependence.conditional(u, v, ())[0])
        two_apart = (pair for near in self.near for pair in itertools.combinations(near, 2))
        # The best edge between two components always lies in the maximum spanning forest.
        for u, v in [*two_apart, *spanning_forest(self.dependence, self.constraints)]:
            self._queue(u, v)
        self._add_best_candidates()
        closing = self.penalty.parameter > 0
        while closing:
            closing = self._close_squares()
        return self.edges

    def _add_best_candidates(self) -> None:
        while self.candidates:
            _, u, v, n_common, nats = heapq.heappop(self.candidates)
            common = self.near[u] & self.near[v]
            if len(common) == n_common and self._can_join(u, v, common):
                self._add(u, v, nats)
                self._queue_beside(u, v)

    def _queue_beside(self, u: int, v: int) -> None:
        for end, other in ((u, v), (v, u)):
            for w in self.near[other] - {end}:
                self._queue(end, w)

    def _close_squares(self) -> bool:
        """Add chords that lose a little but allow a stronger edge to close a cycle of four.

        Return whether any edge was added.
        """
        before = len(self.edges)
        chords = {pair for near in self.near for pair in itertools.permutations(near, 2)}
        for u, v in sorted(chords):
            common = self.near[u] & self.near[v]
            beyond = [w for w in sorted(self.near[v]) if not self.near[w] & (self.near[u] | {u})]
            if not beyond or not self._can_join(u, v, common):
                continue
            self.near[u].add(v)
            self.near[v].add(u)
            gains = [self._gain(u, w, {v})[0] for w in beyond if self._can_join(u, w, {v})]
            self.near[u].remove(v)
            self.near[v].remove(u)
            if (best := max(gains, default=0.0)) > 0:
                gain, nats = self._gain(u, v, common)
                if gain + best > 0:
                    self._add(u, v, nats)
                    self._queue_beside(u, v)
                    self._add_best_candidates()
        return len(self.edges) > before

    def _gain(self, u: int, v: int, common: set[int]) -> tuple[float, float]:
        """Return the information that an edge adds, with its penalty subtracted and without."""
        nats, parameters = self.dependence.conditional(min(u, v), max(u, v), sorted(common))
        return round(nats - self.penalty.edge - self.penalty.parameter * parameters, DECIMALS), nats

    def _add(self, u: int, v: int, nats: float) -> None:
        self.near[u].add(v)
        self.near[v].add(u)
        self.components.union(u, v)
        self.edges[min(u, v), max(u, v)] = nats

    def _queue(self, u: int, v: int) -> None:
        u, v = min(u, v), max(u, v)
        common = self.near[u] & self.near[v]
        if self._can_join(u, v, common):
            gain, nats = self._gain(u, v, common)
            if gain > 0:
                heapq.heappush(self.candidates, (-gain, u, v, len(common), nats))

    def _can_join(self, u: int, v: int, common: set[int]) -> bool:
        too_wide = len(common) + 2 > self.max_size
        if too_wide or v in self.near[u] or self.constraints.forbidden.has_edge(u, v):
            return False
        if not common:
            return bool(self.components[u] != self.components[v])
        # In a chordal graph, a shortest way around the common neighbours touches them all.
        unseen = set.intersection(*(self.near[w] for w in common)) - {u}
        reached = [u]
        for w in reached:
            fresh = self.near[w] & unseen
            unseen -= fresh
            reached.extend(fresh)
        return v in unseen


def _select_edges(
    learner: ThinJunctionTree | ChordalSearch, sample: Sample, schema: Schema, penalty: _Penalty
) -> nx.Graph:
    size = learner.max_clique_size
    if size is not None:
        check_integer("max_clique_size", size)
    constraints = Constraints.read(learner.required_edges, learner.forbidden_edges, schema)
    tree = junction_tree(constraints.required)
    if tree.width >= (size or math.inf):
        raise ValueError(
            f"required_edges need a clique of {tree.width + 1}, but max_clique_size is {size}."
        )
    start = as_graph(tree)
    for u, v in constraints.forbidden.edges:
        if start.has_edge(u, v):
            raise ValueError(
                "required_edges form a cycle, and the chord chosen for it, "
                f"{(schema.labels[u], schema.labels[v])!r}, is forbidden. Require another chord."
            )
    if penalty.parameter and learner.measure == "auto" and is_discrete(sample):
        dependence: Dependence = BayesFactors(sample)
    else:
        dependence = measure_dependence(sample, learner.measure)
    edges = _ChordalSelection(dependence, constraints, size or math.inf, penalty).run(start)
    return weighted_graph(edges, schema)


@dataclass(eq=False, repr=False)
class ThinJunctionTree(StructureLearner):
    """Learn a chordal graph with cliques of bounded size, greedily by likelihood.

    With cliques of 2 this is `ChowLiu`.

    Parameters
    ----------
    max_clique_size : int
    measure, required_edges, forbidden_edges, categorical_features
        As in `ChowLiu`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> ThinJunctionTree(3).fit(*load_wine(return_X_y=True)).clique_tree_.width
    2
    """

    max_clique_size: int = 4
    _: KW_ONLY
    measure: Measure = "auto"
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        check_integer("max_clique_size", self.max_clique_size)
        return _select_edges(self, sample, schema, _Penalty(0.0, 0.0))


@dataclass(eq=False, repr=False)
class ChordalSearch(StructureLearner):
    """Learn a chordal graph by forward selection under BIC, so the data picks the clique size.

    A chord that lowers the score is added if it lets a strong edge close a square.
    With ``measure="auto"``, a table of categories and flags is scored by a Bayes factor,
    which penalises nearly empty cells less than BIC does. `NetworkSearch` finds more
    of the edges of a graph that is not chordal.

    Parameters
    ----------
    max_clique_size : int, optional
    penalty : float
        A multiplier on BIC's penalty for a parameter; more gives fewer edges. Each edge
        is also penalised for the search among all pairs, as in the extended BIC of Foygel and
        Drton (2010), which matters when columns outnumber rows.
    measure, required_edges, forbidden_edges, categorical_features
        As in `ChowLiu`.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.RandomState(0).normal(size=(500, 4))
    >>> X[:, 1] += X[:, 0]
    >>> ChordalSearch().fit(X, np.arange(500) % 2).clique_tree_.cliques
    ((0, 1), (2,), (3,))
    """

    max_clique_size: int | None = None
    _: KW_ONLY
    penalty: float = 1.0
    measure: Measure = "auto"
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        check_positive("penalty", self.penalty)
        if self.measure == "auto":
            sample = counted_in_rows(sample)
        n = max(float(sample.weights.sum()), 2.0)
        unit = self.penalty / n
        penalty = _Penalty(unit * math.log(sample.table.n_features), unit * math.log(n) / 2)
        return _select_edges(self, sample, schema, penalty)
