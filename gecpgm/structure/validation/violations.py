"""The ways in which a clique tree or a factorization can be wrong, each with a witness."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree, Factorization, links_of
from gecpgm.structure.region import Region, features_of, holders, holders_of_whole, show


@dataclass(frozen=True)
class Finding:
    """One violation or note of a `ValidationReport`.

    Attributes
    ----------
    kind : str
        A fixed word for programs to test; `validate` lists them.
    message : str
        One sentence for people.
    witness : object
        The features or cliques that prove it.

    Examples
    --------
    >>> from gecpgm.structure import validate
    >>> validate([["a"]], features=["a", "b"]).violations[0].witness
    ('b',)
    """

    kind: str
    message: str
    witness: Any


def tree_violations(tree: CliqueTree) -> Iterator[Finding]:
    """Yield each cycle of a clique tree, and each failure of running intersection."""
    yield from _cycles(tree)
    yield from _broken_intersections(tree)


def _cycles(tree: CliqueTree) -> Iterator[Finding]:
    forest, joined = nx.empty_graph(len(tree.cliques)), nx.utils.UnionFind()
    for i, j in tree.edges:
        if joined[i] == joined[j]:
            cycle = tuple(tree.cliques[k] for k in nx.shortest_path(forest, i, j))
            route = " - ".join(map(show, (*cycle, cycle[0])))
            yield Finding("cycle", f"The cliques form a cycle: {route}.", cycle)
        else:
            joined.union(i, j)
            forest.add_edge(i, j)


def _broken_intersections(tree: CliqueTree) -> Iterator[Finding]:
    links, carrying = links_of(tree), holders(tree.separators)
    for feature, homes in holders(tree.cliques).items():
        if len(homes) == 1:
            continue
        joined = nx.utils.UnionFind(homes)
        for edge in carrying.get(feature, ()):
            joined.union(*tree.edges[edge])
        first, *others = sorted(min(island) for island in joined.to_sets())
        for other in others:
            start, end, between = tree.cliques[first], tree.cliques[other], None
            reason = "no path joins them"
            if nx.has_path(links, first, other):
                path = nx.shortest_path(links, first, other)
                between = next(tree.cliques[k] for k in path if feature not in tree.cliques[k])
                reason = f"not in {show(between)}, which lies between them"
            yield Finding(
                "running_intersection",
                f"Running intersection fails: {feature!r} is in {show(start)} and {show(end)}, "
                f"but {reason}.",
                (feature, start, end, between),
            )


def imbalances(factorization: Factorization) -> Iterator[Finding]:
    for feature, total in factorization.unbalanced().items():
        message = f"The counting numbers of {feature!r} sum to {total:g}, not 1."
        yield Finding("unbalanced", message, (feature, total))


def uncovered(
    regions: Sequence[Region], features: Iterable[Any], edges: Collection[tuple[Any, Any]]
) -> Iterator[Finding]:
    covered = set(features_of(regions))
    for feature in dict.fromkeys(features):
        if feature not in covered:
            yield Finding("uncovered_feature", f"Feature {feature!r} is left out.", (feature,))
    for (u, v), homes in zip(edges, holders_of_whole(regions, edges), strict=True):
        if not homes:
            message = f"The edge {u!r} - {v!r} is in no clique or region."
            yield Finding("uncovered_edge", message, (u, v))
