"""Converting pgmpy's models, states and tables.

pgmpy multiplies and sums plain numbers, and never rescales a message. A constant factor on a
table leaves the distribution as it is.

pgmpy takes seconds to import, so each function imports it only when called.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from scipy.special import logsumexp

from gecpgm.common.types import TINY, Floats
from gecpgm.structure.region import (
    FactorTable,
    Region,
    distinct,
    graph_of,
    holders,
    plain,
    show,
    spread,
    summed_onto,
)

# Floats end near 1e308 and 1e-308. The rest is room for the spread within a table.
_LOG_RANGE = math.log(1e250)

if TYPE_CHECKING:  # for the signatures of other modules, which do not import pgmpy
    from pgmpy.factors.base import BaseFactor as BaseFactor
    from pgmpy.models import DiscreteMarkovNetwork as DiscreteMarkovNetwork
    from pgmpy.models import JunctionTree as JunctionTree

SCOPES = "factor_scopes"  # an attribute of a graph, which its edges alone would not tell

CARDINALITY = "cardinality"


def scaled_cliques(tree: nx.Graph, logs: Mapping[Region, Floats]) -> tuple[list[Floats], float]:
    """Return a junction tree's tables, exponentiated and scaled, and the log of the scale.

    Each table is scaled so that the message it sends towards the root has a log of 0, on average
    under the distribution. The root keeps the partition function as far as it lies between 1
    and 1e250: pgmpy takes any two beliefs that are both near 0 for calibrated.
    """
    root = next(iter(tree))
    parents = dict(nx.bfs_predecessors(tree, root))
    beliefs, messages = {clique: table.copy() for clique, table in logs.items()}, {}
    shared = {child: tuple(v for v in child if v in parent) for child, parent in parents.items()}
    for clique, parent in reversed(parents.items()):
        messages[clique] = summed_onto((clique, beliefs[clique]), shared[clique], np.logaddexp)
        beliefs[parent] += spread((shared[clique], messages[clique]), parent)
    log_partition = float(logsumexp(beliefs[root]))
    if not math.isfinite(log_partition):
        raise ValueError("The product of the factors is 0 everywhere, or is not finite.")
    beliefs[root] -= log_partition
    log_scale = log_partition - min(max(log_partition, 0.0), _LOG_RANGE)
    shifts = dict.fromkeys(logs, 0.0) | {root: log_scale}
    for clique, parent in parents.items():
        separator = summed_onto((parent, beliefs[parent]), shared[clique], np.logaddexp)
        message = np.where(np.isfinite(messages[clique]), messages[clique], 0.0)
        beliefs[clique] += spread((shared[clique], np.asarray(separator - message)), clique)
        level = float((np.exp(separator) * message).sum())
        shifts[clique] += level
        shifts[parent] -= level
    return [np.exp(table - shifts[clique]) for clique, table in logs.items()], log_scale


def state_weights(n_states: Mapping[Any, int]) -> dict[Any, float]:
    """Return a scale for each variable that keeps a network's partition function finite.

    The network's factors must average 1. A complete row of such a network weighs about 1, and all
    rows together as much as there are rows. The constants bring that sum down into range. Where a
    single row would then fall out of range, no scale serves both, and queries on complete rows come
    first.
    """
    log_rows = sum(map(math.log, n_states.values()))
    excess = log_rows - _LOG_RANGE
    power = excess / log_rows if 0 < excess <= _LOG_RANGE else 0.0
    return {variable: float(count**-power) for variable, count in n_states.items()}


def is_pgmpy(value: Any, name: str | None = None) -> bool:
    """Return whether a value is of the named pgmpy class, or of any, without importing pgmpy."""
    return any(
        kind.__module__.startswith("pgmpy.") and name in (None, kind.__name__)
        for kind in type(value).__mro__
    )


def search_parts() -> SimpleNamespace:
    """Import and return the pgmpy classes and functions that configure a structure search."""
    from pgmpy.base import DAG
    from pgmpy.causal_discovery import ExpertKnowledge
    from pgmpy.ci_tests import get_ci_test
    from pgmpy.structure_score import BaseStructureScore, get_scoring_method

    return SimpleNamespace(
        DAG=DAG,
        ExpertKnowledge=ExpertKnowledge,
        get_ci_test=get_ci_test,
        BaseStructureScore=BaseStructureScore,
        get_scoring_method=get_scoring_method,
    )


def arrowheads(graph: nx.Graph) -> list[tuple[Any, Any, bool]] | None:
    """Return (tail, head, is bidirected) for each arrowhead; None unless the graph is mixed."""
    if is_pgmpy(graph, "ADMG"):
        return [(u, v, kind == "bidirected") for u, v, kind in graph.edges(data="type")]
    in_marks = is_pgmpy(graph, "AncestralBase")
    if not in_marks and not is_pgmpy(graph, "_CoreGraph"):
        return None
    heads = []
    for u, v, data in graph.edges(data=True):
        marks = data["marks"] if in_marks else data
        heads += [(a, b, marks[a] == ">") for a, b in ((u, v), (v, u)) if marks[b] == ">"]
    return heads


def factor_graph_scopes(graph: Any, columns: Collection[Any] | None) -> list[Region]:
    """Return a factor graph as regions: each variable alone, then each factor's variables."""
    scopes = [tuple(factor.scope()) for factor in graph.factors]
    factors = {node for node in graph if hasattr(node, "scope")}
    if not factors and graph.number_of_edges():
        variables = {v for scope in scopes for v in scope} or columns
        if variables is None:
            raise ValueError(
                "Cannot tell this FactorGraph's variables from its factor nodes. "
                "Add its factors, or give their scopes as a list of groups."
            )
        factors = {node for node in graph if node not in variables}
        for u, v in graph.edges:
            if (u in factors) == (v in factors):
                raise ValueError(
                    f"The FactorGraph's edge {u!r} - {v!r} must join a factor node to a column."
                )
    alone: list[Region] = [(node,) for node in graph if node not in factors]
    return alone + [tuple(graph[node]) for node in graph if node in factors] + scopes


def model_factors(model: Any) -> list[Any]:
    """Return a pgmpy model's CPDs or factors; an empty list for an object that has neither."""
    return list(getattr(model, "cpds", None) or getattr(model, "factors", ()))


def factor_scopes(model: Any) -> list[Region]:
    """Return the distinct scopes of a pgmpy model's factors; none for any other structure."""
    if is_pgmpy(model, "FactorGraph"):
        return distinct(factor_graph_scopes(model, None))
    factors = model_factors(model) if is_pgmpy(model) else []
    return distinct(tuple(factor.variables) for factor in factors)


def wide_scopes(structure: Any) -> list[Region]:
    """Return the factors of over two variables of a pgmpy model, or of the graph made from one."""
    noted = structure.graph.get(SCOPES, ()) if isinstance(structure, nx.Graph) else ()
    return [scope for scope in (*noted, *factor_scopes(structure)) if len(scope) > 2]


def tables_of(source: Any, states: dict[Any, list[Any]] | None = None) -> list[FactorTable]:
    """Return the scope and values of each discrete factor, with states in a common order."""
    factors = _factors_of(source)
    states = states or states_of(factors)
    tables = []
    for factor in factors:
        values = np.asarray(factor.values, dtype=float)
        for axis, variable in enumerate(factor.variables):
            if (names := list(factor.state_names[variable])) == states[variable]:
                continue
            if set(names) != set(states[variable]):
                raise ValueError(f"The factors disagree on the states of {variable!r}.")
            values = values.take([names.index(state) for state in states[variable]], axis=axis)
        tables.append((tuple(factor.variables), values))
    return tables


def states_of(source: Any) -> dict[Any, list[Any]]:
    """Return the names of each variable's states in a pgmpy model or a list of factors."""
    states: dict[Any, list[Any]] = {}
    for factor in _factors_of(source):
        for variable in factor.variables:
            states.setdefault(variable, list(factor.state_names[variable]))
    return states


def _factors_of(source: Any) -> list[Any]:
    factors = model_factors(source) if isinstance(source, nx.Graph) else list(source)
    if not all(is_pgmpy(factor, "DiscreteFactor") for factor in factors):
        raise TypeError("Factors must be pgmpy DiscreteFactor or TabularCPD objects.")
    return factors


def couplings(tables: Iterable[FactorTable]) -> dict[frozenset[Any], float]:
    """Return how strongly the factors couple each pair of variables.

    In one factor, that is the largest log entry left once the effect of each of the two variables
    alone is removed. The strengths from several factors are added.
    """
    strengths: dict[frozenset[Any], float] = {}
    for scope, values in tables:
        logs = np.log(np.maximum(values, TINY))
        for i, j in itertools.combinations(range(len(scope)), 2):
            centred = logs - logs.mean(axis=i, keepdims=True)
            centred -= centred.mean(axis=j, keepdims=True)
            pair = frozenset((scope[i], scope[j]))
            strengths[pair] = strengths.get(pair, 0.0) + float(np.abs(centred).max())
    return strengths


def with_couplings(graph: nx.Graph, tables: Iterable[FactorTable]) -> nx.Graph:
    """Record the factors' `couplings` as the edges' weights, in place, and return the graph."""
    strengths = {tuple(pair): value for pair, value in couplings(tables).items()}
    nx.set_edge_attributes(graph, strengths, "weight")
    return graph


def build_markov_network(graph: nx.Graph) -> Any:
    from pgmpy.models import DiscreteMarkovNetwork

    network = DiscreteMarkovNetwork()
    # networkx's own methods: pgmpy's constructor garbles string nodes.
    nx.Graph.add_nodes_from(network, graph)
    nx.Graph.add_edges_from(
        network, ((u, v, {"weight": w}) for u, v, w in graph.edges(data="weight"))
    )
    return network


def build_factored_network(tables: Sequence[FactorTable], states: dict[Any, list[Any]]) -> Any:
    """Return a pgmpy Markov network with these factors, and the edges that they imply."""
    from pgmpy.factors.discrete import DiscreteFactor

    network = build_markov_network(graph_of([*zip(states), *(scope for scope, _ in tables)]))
    for scope, values in tables:
        names = {v: states[v] for v in scope}
        network.add_factors(DiscreteFactor(list(scope), values.shape, values, names))
    return network


def build_bayesian_network(families: Iterable[FactorTable], states: dict[Any, list[Any]]) -> Any:
    """Return a pgmpy Bayesian network, from probability tables over (child, *parents)."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    network = DiscreteBayesianNetwork()
    network.add_nodes_from(list(states))
    for (child, *parents), values in families:
        nx.DiGraph.add_edges_from(network, [(p, child, {"weight": None}) for p in parents])
        names = {v: states[v] for v in (child, *parents)}
        columns, sizes = values.reshape(len(values), -1), list(values.shape[1:])
        network.add_cpds(TabularCPD(child, len(values), columns, parents, sizes, names))
    return network


def build_junction_tree(
    cliques: Sequence[Region], edges: Iterable[tuple[int, int]], factors: Any, max_entries: int
) -> Any:
    from pgmpy.models import JunctionTree

    links = nx.empty_graph(len(cliques))
    links.add_edges_from((i, j) for i, j in edges if not set(cliques[i]).isdisjoint(cliques[j]))
    nodes = list(cliques)
    if factors is not None:
        # pgmpy's inference wants one component and no empty separator.
        _, *roots = sorted(map(min, nx.connected_components(links)))
        for root in roots:
            nodes[root] += cliques[0][:1]
            links.add_edge(0, root)
    tree = JunctionTree()
    # networkx's own methods: pgmpy's add_edge searches for a path each time.
    nx.Graph.add_nodes_from(tree, nodes)
    pairs = ((nodes[i], nodes[j]) for i, j in links.edges if nodes[i] != nodes[j])
    nx.Graph.add_edges_from(tree, pairs, weight=None)
    if factors is not None:
        _place_factors(tree, _factors_of(factors), max_entries)
    return tree


def _place_factors(tree: Any, factors: list[Any], max_entries: int) -> None:
    """Give each clique one table: the product of its factors, scaled for inference."""
    from pgmpy.factors.discrete import DiscreteFactor

    cliques = list(tree)
    states, holding = states_of(factors), holders(cliques)
    for variable in holding:
        if variable not in states:
            raise ValueError(f"No factor mentions {variable!r}, so its states are unknown.")
    shapes = [[len(states[v]) for v in clique] for clique in cliques]
    sizes = [math.prod(shape) for shape in shapes]
    if sum(sizes) > max_entries:
        raise ValueError(
            f"The tables are too large: clique {show(cliques[sizes.index(max(sizes))])} alone "
            f"needs {max(sizes):,} entries, and max_entries allows {max_entries:,} in all."
        )
    logs = {clique: np.zeros(shape) for clique, shape in zip(cliques, shapes, strict=True)}
    for scope, values in tables_of(factors):
        homes = [i for i in holding.get(scope[0], ()) if set(scope) <= set(cliques[i])]
        if not homes:
            raise ValueError(f"No clique holds the whole of the factor over {show(scope)}.")
        if (values < 0).any():
            raise ValueError(f"The factor over {show(scope)} has a negative entry.")
        with np.errstate(divide="ignore"):
            logs[cliques[homes[0]]] += np.log(spread((scope, values), cliques[homes[0]]))
    tables, tree.graph["log_scale"] = scaled_cliques(tree, logs)
    tree.factors.extend(
        DiscreteFactor(list(clique), table.shape, table, {v: states[v] for v in clique})
        for clique, table in zip(cliques, tables, strict=True)
    )


def known_states(source: Any) -> dict[Any, int]:
    """Return each node's number of states, as far as a graph or pgmpy model records it."""
    if not isinstance(source, nx.Graph):
        return {}
    states = {plain(v): plain(k) for v, k in source.nodes(data=CARDINALITY) if k is not None}
    for factor in discrete_factors(source):
        sizes = zip(map(plain, factor.variables), map(int, factor.cardinality), strict=True)
        states.update(sizes)
    return states


def discrete_factors(source: Any) -> list[Any]:
    """Return a pgmpy model's discrete factors or CPDs, leaving out continuous ones."""
    return [factor for factor in model_factors(source) if is_pgmpy(factor, "DiscreteFactor")]


def with_states(graph: nx.Graph, states: Mapping[Any, int]) -> nx.Graph:
    """Record the nodes' numbers of states on the graph, in place, and return the graph."""
    nx.set_node_attributes(graph, dict(states), CARDINALITY)
    return graph


def without_states(graph: nx.Graph) -> nx.Graph:
    """Return a copy of a graph without attributes, so triangulation minimises only width."""
    bare = nx.create_empty_copy(graph, with_data=False)
    bare.add_edges_from(graph.edges)
    return bare
