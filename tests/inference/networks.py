"""Small networks, and their distributions by enumeration."""

import itertools

import networkx as nx
import numpy as np
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork


def markov(tables, states=None):
    model = DiscreteMarkovNetwork()
    for scope, values in tables:
        model.add_nodes_from(scope)
        model.add_edges_from(itertools.combinations(scope, 2))
        names = {v: states[v] for v in scope} if states else {}
        model.add_factors(DiscreteFactor(list(scope), np.shape(values), values, names))
    return model


def random_model(seed, zeros=False, largest=3):
    rng = np.random.RandomState(seed)
    states = {f"v{i}": list("abc")[: rng.randint(1, 4)] for i in range(rng.randint(1, 8))}
    sizes = rng.randint(1, min(largest, len(states)) + 1, rng.randint(12))
    scopes = [*zip(states), *(rng.choice(list(states), k, replace=False).tolist() for k in sizes)]
    tables = [np.exp(rng.normal(size=[len(states[v]) for v in scope])) for scope in scopes]
    tables = [table * (rng.rand(*table.shape) > 0.12 * zeros) for table in tables]
    evidence = {v: str(rng.choice(own)) for v, own in states.items() if rng.rand() < 0.2}
    return markov(zip(scopes, tables), states), evidence


def ising(graph, coupling, seed=0, mixed=True):
    rng, spin = np.random.RandomState(seed), np.array([1.0, -1.0])
    tables = [((v,), np.exp(rng.uniform(-0.5, 0.5) * spin)) for v in graph]
    for edge in graph.edges:
        tables.append(
            (edge, np.exp(rng.uniform(-coupling * mixed, coupling) * np.outer(spin, spin)))
        )
    return markov(tables)


def grid(side):
    return nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))


def product(model, evidence=None):
    """The unnormalised joint table, with 0 where the evidence is contradicted."""
    variables = list(model.nodes)
    states = {v: f.state_names[v] for f in model.factors for v in f.variables}
    operands = [x for f in model.factors for x in (f.values, list(map(variables.index, f.scope())))]
    for v, state in (evidence or {}).items():
        operands += [np.array(states[v]) == state, [variables.index(v)]]
    joint = np.ones([len(states[v]) for v in variables])
    axes = list(range(len(variables)))
    for values, own in zip(operands[::2], operands[1::2]):
        joint = np.einsum(joint, axes, values, own, axes)
    return variables, states, joint


def marginal(model, wanted, evidence=None):
    variables, _, joint = product(model, evidence)
    return np.einsum(joint / joint.sum(), range(joint.ndim), list(map(variables.index, wanted)))
