"""Search among the orders of a Bayesian network's nodes (Andrews and others, 2023)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

Nodes: TypeAlias = frozenset[int]

_MIN_GAIN = 1e-6  # nats: less is rounding error, on which the search could cycle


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
