"""Searching among orders for a Bayesian network, whose moral graph is the structure."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cache, partial
from typing import NamedTuple, TypeAlias

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.types import Categorical, Floats
from gecpgm.data import Sample, Schema
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.discovery.learners.base import StructureLearner, weighted_graph
from gecpgm.discovery.measures.dependence import dependence_matrix, measure_dependence
from gecpgm.discovery.measures.information import Node, class_node, parent_score
from gecpgm.discovery.measures.variables import Variable, counted_in_rows
from gecpgm.structure.forms import Structure

Nodes: TypeAlias = frozenset[int]

_MIN_GAIN = 1e-6  # nats: less is rounding error, on which the search could cycle

_CANDIDATES = 5  # a column's strongest partners start as its possible parents
_ROUNDS = 4  # of widening the possible parents; later ones seldom change the graph
_MIN_ROWS = 50  # fewer complete rows cannot overrule what all the rows say


class Choice(NamedTuple):
    """The parents chosen for a node of a Bayesian network, and their score."""

    score: float
    parents: Nodes


class OrderSearch:
    """Learn a Bayesian network by local search over the orders of its nodes.

    Given an order, each node takes its best parents among the earlier nodes. A move takes one node
    to its best place in the order. That can reverse, add and remove many edges at once, which
    changes of single edges cannot. The node `partner` may join an empty set of parents together
    with another node, for the case where neither raises the score alone.
    """

    def __init__(self, score: Callable[[int, Nodes], float], partner: int) -> None:
        self.score, self.partner = cache(score), partner
        self.choose = cache(self._choose)

    def _choose(self, child: int, allowed: Nodes) -> Choice:
        """Return a node's parents among `allowed`, chosen by greedy additions and removals."""
        parents: Nodes = frozenset()
        best = self.score(child, parents)
        while True:
            moves = [parents ^ {node} for node in sorted(allowed)]
            if not parents and self.partner in allowed:
                moves += [move | {self.partner} for move in moves]
            scores = [self.score(child, move) for move in moves]
            if not moves or max(scores) <= best + _MIN_GAIN:
                return Choice(best, parents)
            best = max(scores)
            parents = moves[scores.index(best)]

    def choices(self, order: list[int], near: dict[int, Nodes]) -> dict[int, Choice]:
        return {v: self.choose(v, near[v].intersection(order[:i])) for i, v in enumerate(order)}

    def improve(self, order: list[int], near: dict[int, Nodes]) -> list[int]:
        """Move nodes within an order until no move raises the score, and return the new order.

        `near` holds each node's candidate parents, and is symmetric.
        """
        order, moved = list(order), True
        while moved:
            moved = False
            for v in list(order):
                now = order.index(v)
                order.remove(v)
                place = self._best_place(v, order, near, now)
                order.insert(place, v)
                moved |= place != now
        return order

    def _best_place(self, v: int, others: list[int], near: dict[int, Nodes], now: int) -> int:
        earlier: set[int] = set()
        passed = 0.0  # what the nodes before v lose by not having it as a parent
        scores = {0: self.choose(v, frozenset()).score}
        for i, w in enumerate(others):
            if w in near[v]:
                before = near[w] & earlier
                passed += self.choose(w, before).score - self.choose(w, before | {v}).score
                scores[i + 1] = passed + self.choose(v, near[v] & earlier | {w}).score
            earlier.add(w)
        best = max(scores, key=scores.__getitem__)
        current = scores[max(place for place in scores if place <= now)]
        return best if scores[best] > current + _MIN_GAIN else now


class _BayesianNetworkSearch:
    """The search for a Bayesian network with a node for each column and one for the class."""

    def __init__(
        self, sample: Sample, forbidden: nx.Graph, max_parents: int, penalty: float
    ) -> None:
        self.weights, self.class_node = sample.weights, sample.table.n_features
        self.nodes = [Node(Variable.of(sample, j)) for j in range(self.class_node)]
        self.nodes.append(class_node(sample))
        self.forbidden, self.max_parents = forbidden, max_parents
        self.edge_penalty = penalty * math.log(len(self.nodes))
        self.search = OrderSearch(partial(self._score, self.weights), self.class_node)

    def _score(self, weights: Floats, child: int, parents: Nodes) -> float:
        pairs = itertools.combinations([child, *parents], 2)
        too_many = len(parents - {self.class_node}) > self.max_parents
        if too_many or any(self.forbidden.has_edge(*pair) for pair in pairs):
            return -math.inf
        score = parent_score(
            self.nodes[child], [self.nodes[node] for node in sorted(parents)], weights
        )
        return score - self.edge_penalty * len(parents)

    def learn(self, strengths: Floats) -> tuple[list[list[int]], set[tuple[int, int]]]:
        """Return each column's parents, and the edges of the moral graph, without the class."""
        possible = nx.empty_graph(len(self.nodes))
        for v, row in enumerate(strengths):
            strongest = np.argsort(-row, kind="stable")[:_CANDIDATES].tolist()
            possible.add_edges_from((v, u) for u in strongest if row[u] > 0)
            if self.nodes[self.class_node].levels.size > 1:
                possible.add_edge(v, self.class_node)
        order = [self.class_node, *np.argsort(-strengths.sum(axis=1), kind="stable").tolist()]
        for round_ in range(_ROUNDS):
            near = {v: frozenset(possible[v]) for v in possible}
            starts = [order] if round_ else [order, order[::-1]]
            orders = [self.search.improve(start, near) for start in starts]
            order = max(
                orders, key=lambda o: sum(c.score for c in self.search.choices(o, near).values())
            )
            parents = {v: c.parents for v, c in self.search.choices(order, near).items()}
            fresh = [pair for pair in self._new_candidates(parents) if not possible.has_edge(*pair)]
            if not fresh:
                break
            possible.add_edges_from(fresh)
        families = (sorted({v, *chosen}, key=order.index) for v, chosen in parents.items())
        edges = _moral_edges(parents).difference(*map(self._refuted, families))
        among_columns = [sorted(parents[v] - {self.class_node}) for v in range(self.class_node)]
        return among_columns, {edge for edge in edges if self.class_node not in edge}

    def _new_candidates(self, parents: dict[int, Nodes]) -> list[tuple[int, int]]:
        """Return the pairs (child, node) where the node as a further parent raises the score.

        Only nodes within two steps of the child in the moral graph are tried.
        """
        moral = nx.empty_graph(len(self.nodes))
        moral.add_edges_from(e for e in _moral_edges(parents) if self.class_node not in e)
        score = self.search.score
        return [
            (v, u)
            for v, chosen in parents.items()
            for u in nx.single_source_shortest_path_length(moral, v, 2)
            if u != v and score(v, chosen | {u}) > score(v, chosen)
        ]

    def _refuted(self, family: list[int]) -> set[tuple[int, int]]:
        """Return the pairs in a family that are not joined when only its complete rows are used.

        A family is a child and its parents. Where the middle of a chain is missing, its two ends
        predict each other, and the search on all rows would join them wrongly.
        """
        complete = np.all([self.nodes[v].seen for v in family], axis=0)
        weights = self.weights * complete
        if complete.all() or weights.sum() < _MIN_ROWS:
            return set()
        search = OrderSearch(partial(self._score, weights), self.class_node)
        near = {v: frozenset(family) - {v} for v in family}
        choices = search.choices(search.improve(family, near), near)
        joined = _moral_edges({v: choice.parents for v, choice in choices.items()})
        return set(itertools.combinations(sorted(family), 2)) - joined


def _moral_edges(parents: dict[int, Nodes]) -> set[tuple[int, int]]:
    families = (sorted({child, *chosen}) for child, chosen in parents.items())
    return {pair for family in families for pair in itertools.combinations(family, 2)}


def _directed(parents: list[list[int]], edges: set[tuple[int, int]]) -> nx.DiGraph:
    """Return a DAG whose moral graph has these edges, keeping the search's arcs where it can.

    The two differ where edges were refuted or required, or join parents of the class. Columns are
    removed one at a time, children first. A column's parents are the neighbours to which it still
    needs an arc, so it can go once those are all joined. If no column can, an edge is left out.
    """
    graph, dag = (nx.empty_graph(len(parents), kind) for kind in (nx.Graph, nx.DiGraph))
    graph.add_edges_from(sorted(edges))
    arcs = nx.from_dict_of_lists(dict(enumerate(parents)), nx.DiGraph)  # from child to parent
    left, needed = list(nx.topological_sort(arcs)), graph.copy()

    def joined_neighbours(v: int) -> list[int]:
        clique: list[int] = []
        for u in needed[v]:
            if all(graph.has_edge(u, other) for other in clique):
                clique.append(u)
        return clique

    while left:
        child = next((v for v in left if len(joined_neighbours(v)) == len(needed[v])), left[0])
        chosen = joined_neighbours(child)
        dag.add_edges_from((parent, child) for parent in chosen)
        married = itertools.combinations(chosen, 2)
        needed.remove_edges_from((u, v) for u, v in married if not (v in arcs[u] or u in arcs[v]))
        needed.remove_node(child)
        left.remove(child)
    return dag


@dataclass(eq=False, repr=False)
class NetworkSearch(StructureLearner):
    """Learn a Bayesian network and return its moral graph, which may have loops.

    This is the learner to use when the edges themselves matter. It searches among orders of
    the columns, as in the best order score search of Andrews and others (2023), and then
    joins each column to its parents and those to each other. The class is one more node, so a
    column has it as a parent only where it matters.

    A category is predicted by a table or a logistic regression, and a number by smooth
    functions of its parents, so dependence that changes only a number's spread can be missed.
    Outliers count as missing. The result is deterministic. An edge's ``weight`` is the
    dependence of its two columns given the class, as in `ChowLiu`.

    Parameters
    ----------
    max_parents : int
        For each column, besides the class.
    penalty : float
        A multiplier on the penalty for a parent, the log of the number of nodes; more gives
        fewer edges.
    required_edges, forbidden_edges : list of pairs of features, optional
        Required edges are added to what the search finds. Forbidden ones restrict the search.
    categorical_features : "from_dtype", list of columns or boolean mask
        Names more columns as categories, such as integer codes; see `StructureLearner`.

    Attributes
    ----------
    dag_ : networkx.DiGraph or None
        The Bayesian network over the columns, without the class. Its moral graph is ``graph_``.
        Required edges, missing values or the class's parents can leave a cycle that no DAG gives,
        such as a bare square; then an edge of it has no arc. Arcs need not point from cause to
        effect. None in a model from a file of format 2.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.RandomState(0).normal(size=(500, 4))
    >>> X[:, 1] += X[:, 0] ** 2
    >>> list(NetworkSearch().fit(X, np.arange(500) % 2).graph_.edges)
    [(0, 1)]
    """

    max_parents: int = 5
    _: KW_ONLY
    penalty: float = 1.0
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        check_integer("max_parents", self.max_parents)
        check_positive("penalty", self.penalty)
        constraints = Constraints.read(self.required_edges, self.forbidden_edges, schema)
        strengths = dependence_matrix(measure_dependence(sample))
        network = _BayesianNetworkSearch(
            counted_in_rows(sample), constraints.forbidden, self.max_parents, self.penalty
        )
        parents, edges = network.learn(strengths)
        edges.update(constraints.required_pairs)
        self.dag_ = nx.relabel_nodes(_directed(parents, edges), dict(enumerate(schema.labels)))
        return weighted_graph({e: float(strengths[e]) for e in edges}, schema)
