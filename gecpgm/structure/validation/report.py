"""Validating a structure, its counts and its tables."""

from __future__ import annotations

import html
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from scipy import sparse

from gecpgm.common.types import TINY, Column
from gecpgm.structure.clique_tree import BALANCE, CliqueTree, Factorization
from gecpgm.structure.forms import (
    StructureLike,
    adjacency,
    as_graph,
    plain_form,
    regions_of,
    structure_of,
)
from gecpgm.structure.libraries.bag_graphs import node_kind
from gecpgm.structure.libraries.pgmpy_models import (
    discrete_factors,
    factor_scopes,
    is_pgmpy,
    known_states,
    tables_of,
)
from gecpgm.structure.region import (
    FactorTable,
    Region,
    count_entries,
    features_of,
    holders_of_whole,
    incidence,
    plain,
    show,
    spread,
    summed_onto,
    supersets,
)
from gecpgm.structure.regions.convexity import connected_parts, shortfall
from gecpgm.structure.triangulation.bounds import lower_bound
from gecpgm.structure.triangulation.elimination import first_needing_fill, maximum_cardinality
from gecpgm.structure.triangulation.junction import junction_tree, perfect_order
from gecpgm.structure.validation.violations import Finding, imbalances, tree_violations, uncovered

Counted = list[tuple[Region, float]]

_ROUNDING = 1e-6  # a total variation distance that single precision could explain

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_SHOWN_OF_A_KIND = 10
_MAX_IN_FULL = 10**15  # a larger count is easier to read with an exponent


def count_notes(
    factorization: Factorization, graph: nx.Graph | None, factors: Sequence[Region]
) -> Iterator[Finding]:
    """Yield notes on a factorization's convexity, and on edges not counted exactly once.

    Without a graph, every pair of features that shares a region is an edge.
    """
    if not len(factorization):
        return
    if proof := shortfall(factorization):
        names = show(map(show, proof.regions), most=5)[1:-1]
        message = (
            f"The negative counts of {names} take back {proof.taken:.6g}, but the regions that "
            f"contain them add only {proof.added:.6g}, so shared evidence can change sign. "
            "convexify mends that."
        )
        yield Finding("not_convex", message, proof.regions)
    edges = _pair_totals(factorization) if graph is None else _totals(factorization, graph.edges)
    yield from _miscounted("edge", edges)
    yield from _miscounted("factor", _totals(factorization, [f for f in factors if len(f) > 2]))
    yield _sum_of_counts(factorization)


def _totals(factorization: Factorization, scopes: Sequence[Region]) -> Counted:
    """Return each set of features in `scopes` with the total count of regions containing it."""
    holding = holders_of_whole(factorization.regions, scopes)
    return [
        (scope, math.fsum(factorization.counting_numbers[i] for i in homes))
        for scope, homes in zip(scopes, holding, strict=True)
        if homes or len(scope) > 2  # an edge in no region is a violation already
    ]


def _pair_totals(factorization: Factorization) -> Counted:
    """Return the pairs of features that share a region and whose total count is not 1.

    Sparse products are used, since a wide region holds very many pairs.
    """
    holds, features = incidence(factorization.regions), factorization.features
    counted = holds @ sparse.diags_array(np.array(factorization.counting_numbers)) @ holds.T
    together = (holds @ holds.T).astype(bool)
    excess = sparse.triu(counted - together, 1, "csr").sorted_indices().tocoo()
    wrong = np.abs(excess.data) > BALANCE
    entries = zip(excess.row[wrong], excess.col[wrong], excess.data[wrong], strict=True)
    return [((features[u], features[v]), 1 + float(over)) for u, v, over in entries]


def _miscounted(word: str, totals: Counted) -> Iterator[Finding]:
    if wrong := [(scope, total) for scope, total in totals if abs(total - 1) > BALANCE]:
        wrong.sort(key=lambda pair: -abs(pair[1] - 1))
        scope, total = wrong[0]
        message = f"The {word} {show(scope)} is counted {total:.3g} times, not once."
        if len(wrong) > 1:
            message += f" It is the furthest of {len(wrong):,} that are not."
        yield Finding(f"{word}_count", message, tuple(wrong))


def _sum_of_counts(factorization: Factorization) -> Finding:
    """Return a note on the sum of all counting numbers, and what a junction tree's would be.

    If all features were copies of one, its evidence would be counted that many times.
    """
    n_parts = connected_parts(factorization.regions).shape[0]
    total = math.fsum(factorization.counting_numbers)
    exact = "1" if n_parts == 1 else f"{n_parts:,}, one for each connected part"
    message = f"The counts sum to {exact}, as a junction tree's do."
    if abs(total - n_parts) > BALANCE:
        shown = round(total, 6) + 0.0  # which turns -0 into 0
        message = (
            f"The counts sum to {shown:g}, and a junction tree's to {exact}: "
            f"evidence that all the features share is counted {shown:g} times."
        )
    return Finding("count_sum", message, total)


def state_clashes(factors: Sequence[Any]) -> Iterator[Finding]:
    """Yield a violation wherever two factors give one feature different states.

    Order counts, since pgmpy multiplies tables by position.
    """
    first: dict[Any, tuple[Region, Region]] = {}
    for factor in factors:
        scope = tuple(factor.variables)
        for feature in scope:
            names = tuple(factor.state_names[feature])
            home, expected = first.setdefault(feature, (scope, names))
            if len(names) != len(expected):
                kind, one, other = "cardinality", f"{len(expected)} states", str(len(names))
            elif names != expected:
                kind, one, other = "state_names", f"the states {show(expected)}", show(names)
            else:
                continue
            message = f"{feature!r} has {one} in {show(home)}, but {other} in {show(scope)}."
            yield Finding(kind, message, (feature, home, scope))


def calibration(tree: CliqueTree, factors: Sequence[Any]) -> Iterator[Finding]:
    """Yield a note on whether neighbouring cliques have equal marginals on their separators."""
    beliefs: dict[frozenset[Any], FactorTable] = {}
    for scope, values in tables_of(factors):
        order, product = beliefs.get(frozenset(scope), (scope, np.ones(values.shape)))
        beliefs[frozenset(scope)] = order, product * spread((scope, values), order)
    gaps = []
    for (i, j), separator in zip(tree.edges, tree.separators, strict=True):
        ends = tree.cliques[i], tree.cliques[j]
        if separator and all(frozenset(end) in beliefs for end in ends):
            sums = [summed_onto(beliefs[frozenset(end)], separator) for end in ends]
            one, other = (table / (table.sum() or TINY) for table in sums)
            gaps.append((*ends, separator, float(np.abs(one - other).sum() / 2)))
    if not gaps:
        return
    # NumPy's argmax picks a NaN, so a table that holds one is never called calibrated.
    left, right, separator, gap = worst = gaps[int(np.argmax([gap for *_, gap in gaps]))]
    if gap <= _ROUNDING:
        yield Finding("calibrated", "Neighbouring cliques agree on their separators.", worst)
    else:
        message = (
            f"The tables are not calibrated: {show(left)} and {show(right)} differ most, "
            f"on {show(separator)}, by {gap:.3g} in total variation."
        )
        yield Finding("not_calibrated", message, worst)


@dataclass(frozen=True, repr=False)
class ValidationReport:
    """The violations and notes that `validate` found in a structure.

    It prints as text, and as a table in a notebook.

    Attributes
    ----------
    violations : list of Finding
        What makes the structure wrong.
    notes : list of Finding
        What is worth knowing, and leaves `ok` true.
    width : int or None
        The size of the largest clique or region, less one; of a graph, its junction tree's.
    lower_bound : int or None
        No junction tree of the graph is narrower. None without a graph.
    table_size : int or None
        The entries of all the cliques' tables, if the numbers of states are known.
    elimination_order : tuple or None
        A perfect elimination order of a valid tree: it adds no edge to the tree's cliques.

    Examples
    --------
    >>> validate([["a", "b"], ["b", "c"]])
    Valid: no violations.
      note  width: Width 1: the largest clique, {a, b}, has 2 features.
    """

    violations: list[Finding]
    notes: list[Finding]
    width: int | None = None
    lower_bound: int | None = None
    table_size: int | None = None
    elimination_order: Region | None = None

    @property
    def optimal(self) -> bool:
        """Whether the tree is valid and proved as narrow as any. False means unproved."""
        return self.ok and self.lower_bound is not None and self.width == self.lower_bound

    @property
    def ok(self) -> bool:
        """Whether there is no violation."""
        return not self.violations

    def __bool__(self) -> bool:
        return self.ok

    def _headline(self) -> str:
        count = len(self.violations)
        plural = "s" * (count > 1)
        return f"Invalid: {count} violation{plural}." if count else "Valid: no violations."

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
    structure: StructureLike | BaseEstimator,
    *,
    features: Iterable[Column] | None = None,
    graph: StructureLike | None = None,
) -> ValidationReport:
    """Check a structure, and give a witness for everything that is wrong with it.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree, Factorization or fitted estimator
        Groups are checked as the cliques of a tree: they fail only if no tree fits them.
        A graph whose nodes are bags, from networkx or pyAgrum, is a clique tree.
        A pgmpy ``JunctionTree`` has its factors checked too. A learner gives what it
        learned, and a classifier the tree or factorization that it uses.
    features : iterable, optional
        Features that it must cover.
    graph : any structure, optional
        A graph whose nodes and edges it must cover. A factorization's counts are summed over each
        of its edges, and each factor of a pgmpy model; by default over each pair in a region.

    Returns
    -------
    ValidationReport

    Raises
    ------
    ValueError
        If the nodes are tuples that could be bags or names, and neither `features` nor
        `graph` tells which.

    Notes
    -----
    ======================== ========= ====================================================
    Kind                     Level     Witness
    ======================== ========= ====================================================
    ``cycle``                violation the cliques around it
    ``running_intersection`` violation feature, two cliques, one between them (or None)
    ``uncovered_feature``    violation (feature,)
    ``uncovered_edge``       violation (u, v)
    ``unbalanced``           violation feature, the sum of its counts
    ``cardinality``          violation feature, the scopes of two factors that clash
    ``state_names``          violation the same; the order of the names counts
    ``not_maximal``          note      a clique, and one that holds it
    ``not_chordal``          note      the nodes around a chordless cycle
    ``fill_edges``           note      the pairs that the tree joins and the graph does not
    ``not_convex``           note      regions whose negative counts cannot be offset
    ``edge_count``           note      (edge, total) for those not counted once, worst first
    ``factor_count``         note      the same, for factors of three features or more
    ``count_sum``            note      the sum of all the counts
    ``width``                note      the largest clique
    ``optimal``              note      the lower bound, which the width meets
    ``lower_bound``          note      the lower bound, which the width exceeds
    ``table_size``           note      the number of entries
    ``calibrated``           note      two cliques, their separator, their distance on it
    ``not_calibrated``       note      the same, for the neighbours that differ most
    ======================== ========= ====================================================

    Examples
    --------
    >>> loop = CliqueTree([("a", "b"), ("b", "c"), ("c", "a")], [(0, 1), (1, 2)])
    >>> validate(loop).violations[0].witness
    ('a', ('a', 'b'), ('c', 'a'), ('b', 'c'))
    """
    source = structure_of(structure, "structure_", "clique_tree_", "factorization_", "graph_")
    required = nx.Graph() if graph is None else as_graph(graph)
    wanted = [*(() if features is None else map(plain, features)), *required]
    form = _given_form(source, set(wanted)) if source is structure else plain_form(source)
    if isinstance(form, list):
        form = CliqueTree.from_cliques(form)
    violations: list[Finding] = []
    notes: list[Finding] = []
    tree: CliqueTree | None = None  # stays None unless there is a sound one
    if isinstance(form, nx.Graph):
        tree = junction_tree(form)
        cliques, regions = regions_of(tree), regions_of(form) + list(form.edges)
        notes += [*_chordality(form), *_fill(form, tree, "Triangulating it adds")]
        notes += _width(cliques, "clique")
    else:
        cliques = regions = regions_of(form)
        if isinstance(form, Factorization):
            violations += imbalances(form)
            notes += _width(regions, "region")
            notes += count_notes(form, None if graph is None else required, factor_scopes(graph))
        else:
            violations += tree_violations(form)
            tree = None if violations else form
            notes += [*_non_maximal(regions), *_width(regions, "clique")]
        notes += _chordality(required)
        if graph is not None and isinstance(form, CliqueTree):
            notes += _fill(required, form, "The tree adds to the graph")
    violations += uncovered(regions, wanted, required.edges)
    factors = discrete_factors(source) if isinstance(form, CliqueTree) else []
    violations += (clashes := list(state_clashes(factors)))
    width = max(map(len, cliques)) - 1 if cliques else None
    bounded = form if isinstance(form, nx.Graph) else required
    bound = lower_bound(bounded) if tree is not None and len(bounded) else None
    if bound is not None and not violations:
        if bound == width:
            notes.append(Finding("optimal", "No junction tree of the graph is narrower.", bound))
        else:
            message = f"Any junction tree has a width of at least {bound}."
            notes.append(Finding("lower_bound", message, bound))
    states, size = known_states(required) | known_states(source), None
    if cliques and not clashes and states.keys() >= set(features_of(cliques)):
        size = sum(count_entries(clique, states) for clique in cliques)
        shown = f"{size:,}" if size < _MAX_IN_FULL else f"{Decimal(size):.2e}"
        notes.append(Finding("table_size", f"The tables hold {shown} entries in all.", size))
    if isinstance(form, CliqueTree) and factors and not clashes:
        notes += calibration(form, factors)
    order = None if tree is None else perfect_order(tree)
    return ValidationReport(violations, notes, width, bound, size, order)


def _given_form(structure: Any, features: set[Any]) -> Any:
    """Return a structure's `plain_form`; raise if it could be a graph or a tree of bags."""
    if isinstance(structure, nx.Graph) and node_kind(structure, features) == "either":
        raise ValueError(
            f"Cannot tell whether a node such as {next(iter(structure))!r} is a bag of features or "
            "the name of one. For a clique tree, give networkx.relabel_nodes(tree, frozenset). "
            "For a graph of features, pass its nodes as features."
        )
    # `features` may be only some of them, so they cannot single out a factor graph's variables.
    return plain_form(structure, None if is_pgmpy(structure) else features)


def _width(regions: Sequence[Region], word: str) -> Iterator[Finding]:
    if regions:
        largest = max(regions, key=len)
        size = f"{len(largest)} feature{'s' * (len(largest) > 1)}"
        message = f"Width {len(largest) - 1}: the largest {word}, {show(largest)}, has {size}."
        yield Finding("width", message, largest)


def _non_maximal(cliques: Sequence[Region]) -> Iterator[Finding]:
    for i, (clique, above) in enumerate(zip(cliques, supersets(cliques), strict=True)):
        if outer := [j for j in above if j < i or len(cliques[j]) > len(clique)]:
            message = f"Clique {show(clique)} lies inside {show(cliques[min(outer)])}."
            yield Finding("not_maximal", message, (clique, cliques[min(outer)]))


def _fill(graph: nx.Graph, tree: CliqueTree, opening: str) -> Iterator[Finding]:
    if fill := [edge for edge in as_graph(tree).edges if not graph.has_edge(*edge)]:
        added = show((f"{u} - {v}" for u, v in fill), most=6)[1:-1]
        yield Finding("fill_edges", f"{opening}: {added}.", tuple(fill))


def _chordality(graph: nx.Graph) -> list[Finding]:
    neighbours = adjacency(graph)
    order = maximum_cardinality(neighbours)
    v = first_needing_fill(neighbours, order)
    if v is None:
        return []
    # The nodes searched before v induce a chordal graph, so a chordless cycle runs through v:
    # out by one neighbour, through nodes that v does not touch, and back by another.
    indexed = nx.from_dict_of_lists(dict(enumerate(map(sorted, neighbours))))
    away = indexed.subgraph(set(indexed) - neighbours[v] - {v})
    nodes = list(graph)
    for part in sorted(nx.connected_components(away), key=min):
        adjacent = sorted(u for u in neighbours[v] if not part.isdisjoint(neighbours[u]))
        for a, b in itertools.combinations(adjacent, 2):
            if b not in neighbours[a]:
                path = nx.shortest_path(indexed.subgraph(part | {a, b}), a, b)
                cycle = tuple(nodes[i] for i in (v, *path))
                route = " - ".join(map(str, (*cycle, cycle[0])))
                message = f"The graph is not chordal: {route} has no chord."
                return [Finding("not_chordal", message, cycle)]
    raise AssertionError("maximum cardinality search fails only on a chordless cycle")
