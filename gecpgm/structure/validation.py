"""A report on any structure, broken ones included."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from gecpgm._types import Column
from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.elimination import first_needing_fill, maximum_cardinality
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import StructureLike, adjacency, as_graph, plain_form, regions_of
from gecpgm.structure.junction import junction_tree
from gecpgm.structure.regions import Region, holders, plain, show
from gecpgm.structure.violations import Finding, imbalances, tree_violations, uncovered

__all__ = ["Finding", "ValidationReport", "fill_edges", "validate"]

_SHOWN_OF_A_KIND = 10


@dataclass(frozen=True, repr=False)
class ValidationReport:
    """What `validate` found. It prints as text, and as a table in a notebook.

    Attributes
    ----------
    violations : list of Finding
        What makes the structure wrong.
    notes : list of Finding
        What is worth knowing, and leaves `ok` true.

    Examples
    --------
    >>> validate([["a", "b"], ["b", "c"]])
    Valid: no violations.
      note  width: Width 1: the largest clique, {a, b}, has 2 features.
    """

    violations: list[Finding]
    notes: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether there is no violation."""
        return not self.violations

    def __bool__(self) -> bool:
        return self.ok

    def _headline(self) -> str:
        count = len(self.violations)
        return (
            f"Invalid: {count} violation{'s' * (count > 1)}." if count else "Valid: no violations."
        )

    def _rows(self) -> Iterator[tuple[str, str, str]]:
        for level, findings in (("error", self.violations), ("note", self.notes)):
            for kind, group in itertools.groupby(findings, key=lambda finding: finding.kind):
                same = list(group)
                for finding in same[:_SHOWN_OF_A_KIND]:
                    yield level, kind, finding.message
                if len(same) > _SHOWN_OF_A_KIND:
                    yield level, kind, f"... and {len(same) - _SHOWN_OF_A_KIND:,} more."

    def __repr__(self) -> str:
        rows = [f"  {level:<5} {kind}: {message}" for level, kind, message in self._rows()]
        return "\n".join([self._headline(), *rows])

    def _repr_html_(self) -> str:
        cell = "<td style='text-align:left'>{}</td>"
        rows = "".join(
            "<tr>" + "".join(cell.format(html.escape(text)) for text in row) + "</tr>"
            for row in self._rows()
        )
        return f"<div class='tex2jax_ignore'><b>{self._headline()}</b><table>{rows}</table></div>"


def validate(
    structure: StructureLike,
    *,
    features: Iterable[Column] | None = None,
    graph: StructureLike | None = None,
) -> ValidationReport:
    """Check a structure, and give a witness for everything that is wrong with it.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree or Factorization
        Groups are checked as the cliques of a tree: they fail only if no tree fits them.
    features : iterable, optional
        Features that it must cover.
    graph : any structure, optional
        A graph whose nodes and edges it must cover.

    Returns
    -------
    ValidationReport

    Notes
    -----
    ======================== ========= ==================================================
    Kind                     Level     Witness
    ======================== ========= ==================================================
    ``cycle``                violation the cliques around it
    ``running_intersection`` violation feature, two cliques, one between them (or None)
    ``uncovered_feature``    violation (feature,)
    ``uncovered_edge``       violation (u, v)
    ``unbalanced``           violation feature, the sum of its counts
    ``not_maximal``          note      a clique, and one that holds it
    ``not_chordal``          note      the nodes around a chordless cycle
    ``fill_edges``           note      the edges that `junction_tree` adds
    ``width``                note      the largest clique
    ======================== ========= ==================================================

    Examples
    --------
    >>> loop = CliqueTree([("a", "b"), ("b", "c"), ("c", "a")], [(0, 1), (1, 2)])
    >>> validate(loop).violations[0].witness
    ('a', ('a', 'b'), ('c', 'a'), ('b', 'c'))
    """
    form = plain_form(structure)
    if isinstance(form, list):
        form = CliqueTree.from_cliques(form)
    required = nx.Graph() if graph is None else as_graph(graph)
    violations: list[Finding] = []
    notes: list[Finding] = []
    if isinstance(form, nx.Graph):
        regions = regions_of(form) + list(form.edges)
        tree = junction_tree(form)
        notes += [*_chordality(form, tree), *_width(tree.cliques, "clique")]
    else:
        regions = regions_of(form)
        if isinstance(form, Factorization):
            violations += imbalances(form)
            notes += _width(regions, "region")
        else:
            violations += tree_violations(form)
            notes += [*_non_maximal(regions), *_width(regions, "clique")]
        notes += _chordality(required, junction_tree(required))
    wanted = [*(() if features is None else map(plain, features)), *required]
    violations += uncovered(regions, wanted, required.edges)
    return ValidationReport(violations, notes)


def fill_edges(graph: nx.Graph, tree: CliqueTree) -> list[tuple[Any, Any]]:
    """The pairs that share a clique of `tree` but no edge of `graph`."""
    return [(u, v) for u, v in as_graph(tree).edges if not graph.has_edge(u, v)]


def _width(regions: Sequence[Region], word: str) -> Iterator[Finding]:
    if regions:
        largest = max(regions, key=len)
        size = f"{len(largest)} feature{'s' * (len(largest) > 1)}"
        message = f"Width {len(largest) - 1}: the largest {word}, {show(largest)}, has {size}."
        yield Finding("width", message, largest)


def _non_maximal(cliques: Sequence[Region]) -> Iterator[Finding]:
    homes, members = holders(cliques), [frozenset(clique) for clique in cliques]
    for i, clique in enumerate(cliques):
        for j in min((homes[feature] for feature in clique), key=len):
            if members[i] < members[j] or (members[i] == members[j] and j < i):
                message = f"Clique {show(clique)} lies inside {show(cliques[j])}."
                yield Finding("not_maximal", message, (clique, cliques[j]))
                break


def _chordality(graph: nx.Graph, tree: CliqueTree) -> Iterator[Finding]:
    cycle = _chordless_cycle(graph)
    if cycle:
        route = " - ".join(map(str, (*cycle, cycle[0])))
        yield Finding("not_chordal", f"The graph is not chordal: {route} has no chord.", cycle)
        fill = fill_edges(graph, tree)
        added = show((f"{u} - {v}" for u, v in fill), most=6)[1:-1]
        yield Finding("fill_edges", f"Triangulating it adds: {added}.", tuple(fill))


def _chordless_cycle(graph: nx.Graph) -> Region:
    neighbours = adjacency(graph)
    order = maximum_cardinality(neighbours)
    v = first_needing_fill(neighbours, order)
    if v is None:
        return ()
    # The nodes searched before v induce a chordal graph, so a chordless cycle runs through v:
    # out by one neighbour, through nodes that v does not touch, and back by another.
    indexed = nx.from_dict_of_lists(dict(enumerate(map(sorted, neighbours))))
    away = indexed.subgraph(set(indexed) - neighbours[v] - {v})
    nodes = list(graph)
    for part in sorted(nx.connected_components(away), key=min):
        doors = sorted(u for u in neighbours[v] if not part.isdisjoint(neighbours[u]))
        for a, b in itertools.combinations(doors, 2):
            if b not in neighbours[a]:
                path = nx.shortest_path(indexed.subgraph(part | {a, b}), a, b)
                return tuple(nodes[i] for i in (v, *path))
    raise AssertionError("maximum cardinality search fails only on a chordless cycle")
