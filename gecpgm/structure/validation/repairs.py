"""Repair an invalid clique tree, and list the changes made."""

from __future__ import annotations

from collections.abc import Sequence

import networkx as nx

from gecpgm.structure.clique_tree import CliqueTree, Factorization
from gecpgm.structure.forms import StructureLike, as_graph, plain_form
from gecpgm.structure.libraries.bag_graphs import node_kind, tree_of_bags
from gecpgm.structure.libraries.pgmpy_models import known_states, with_states
from gecpgm.structure.region import Region, graph_of, holders, show
from gecpgm.structure.regions.approximations import spanning_forest
from gecpgm.structure.triangulation.junction import junction_tree
from gecpgm.structure.validation.violations import Finding, tree_violations, uncovered


def repair(broken: StructureLike, *, graph: StructureLike | None = None) -> CliqueTree:
    """Make a clique tree valid, by moving its edges if that is enough.

    Otherwise the graph of its cliques is triangulated, and cliques grow or are added to
    hold the result. That is a heuristic: the fewest additions are NP-hard to find. As many
    edges are kept as these cliques allow. A valid tree comes back unchanged.

    Parameters
    ----------
    broken : CliqueTree, graph of bags, pgmpy or pyAgrum junction tree, or groups
        Factors are not carried over: `CliqueTree.to_pgmpy` places them again.
    graph : any structure, optional
        A graph whose nodes and edges the result must cover too.

    Returns
    -------
    CliqueTree
        Its clique i holds the given clique i, and new cliques come last.
        `list_changes` says what differs.

    Examples
    --------
    >>> repair(CliqueTree([("a", "b"), ("c", "d"), ("b", "c")], [(0, 1), (1, 2)])).edges
    ((1, 2), (0, 2))
    """
    tree = _as_tree(broken)
    required = nx.Graph() if graph is None else as_graph(graph)
    gaps = uncovered(tree.cliques, required, required.edges)
    if not any(tree_violations(tree)) and not any(gaps):
        return tree
    union = graph_of(tree.cliques)
    union.update(required)
    with_states(union, known_states(broken))
    # A chordal graph gets no fill edge, so cliques that some tree fits stay as they are.
    candidates = [junction_tree(union), junction_tree(union, order="min_fill")]
    chordal = min(candidates, key=lambda new: (as_graph(new).number_of_edges(), new.width))
    return _rewired(_grown(tree.cliques, chordal.cliques), tree.edges)


def list_changes(broken: StructureLike, repaired: CliqueTree) -> list[Finding]:
    """Return the changes that `repair` made to a clique tree.

    Parameters
    ----------
    broken : CliqueTree, graph of bags, pgmpy or pyAgrum junction tree, or groups
    repaired : CliqueTree
        What `repair` made of it.

    Returns
    -------
    list of Finding
        Of the kinds ``grown_clique`` (the witness is the clique and the features added),
        ``added_clique`` (the clique), ``removed_edge`` and ``added_edge`` (two positions
        in ``cliques``).

    Examples
    --------
    >>> loop = CliqueTree([("a", "b"), ("b", "c"), ("c", "a")], [(0, 1), (0, 2)])
    >>> [change.message for change in list_changes(loop, repair(loop))]
    ['Added {c} to {a, b}.']
    """
    tree, changes = _as_tree(broken), []
    pairs = list(zip(tree.cliques, repaired.cliques, strict=False))
    if len(pairs) < len(tree.cliques) or not all(set(old) <= set(new) for old, new in pairs):
        raise ValueError("The second tree is not a repair of the first; give repair(broken).")
    for old, new in pairs:
        if added := tuple(v for v in new if v not in old):
            message = f"Added {show(added)} to {show(old)}."
            changes.append(Finding("grown_clique", message, (old, added)))
    for new in repaired.cliques[len(pairs) :]:
        changes.append(Finding("added_clique", f"Added the clique {show(new)}.", new))
    for verb, one, other in (("removed", tree, repaired), ("added", repaired, tree)):
        unmatched = set(map(frozenset, other.edges))
        for i, j in one.edges:
            if frozenset((i, j)) in unmatched:
                unmatched.remove(frozenset((i, j)))  # so that a repeated edge is listed
            else:
                ends = f"{show(one.cliques[i])} - {show(one.cliques[j])}"
                changes.append(Finding(f"{verb}_edge", f"{verb.title()} the edge {ends}.", (i, j)))
    return changes


def _as_tree(structure: StructureLike) -> CliqueTree:
    if isinstance(structure, nx.Graph) and node_kind(structure, ()) == "either":
        return tree_of_bags(structure)  # only a tree can be meant here
    form = plain_form(structure)
    if isinstance(form, nx.Graph | Factorization):
        raise ValueError(
            "Only a clique tree or groups can be repaired. A graph or a factorization needs "
            "a junction tree built for it."
        )
    return form if isinstance(form, CliqueTree) else CliqueTree.from_cliques(form)


def _grown(given: Sequence[Region], maximal: Sequence[Region]) -> list[Region]:
    """Return the given cliques, enlarged or added to so that they include the `maximal` ones.

    Each new maximal clique replaces the largest given one inside it, or else comes last.
    """
    cliques, homes, present = list(given), holders(given), set(map(frozenset, given))
    taken: set[int] = set()
    for clique in maximal:
        if (members := frozenset(clique)) in present:
            continue
        inside = {i for v in clique for i in homes.get(v, ()) if members.issuperset(given[i])}
        if free := sorted(inside - taken):
            i = max(free, key=lambda k: len(given[k]))
            taken.add(i)
            cliques[i] += tuple(v for v in clique if v not in given[i])
        else:
            cliques.append(clique)
    return cliques


def _rewired(cliques: Sequence[Region], edges: Sequence[tuple[int, int]]) -> CliqueTree:
    """Join cliques into a junction tree, keeping as many of the given `edges` as possible.

    This is Kruskal's algorithm on the sizes of the separators, with `edges` first among equals. The
    junction trees are exactly the heaviest spanning trees (Jensen and Jensen, 1994).
    """
    candidates = CliqueTree(cliques, [*edges, *CliqueTree.from_cliques(cliques).edges])
    sizes = dict(zip(candidates.edges, map(len, candidates.separators), strict=True))
    kept = set(spanning_forest(sorted(sizes, key=sizes.__getitem__, reverse=True)))
    return CliqueTree(cliques, [edge for edge in sizes if edge in kept])
