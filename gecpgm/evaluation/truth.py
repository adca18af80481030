"""Exact posteriors of a known model, given all features or a region's, for `posterior_kl`."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
from scipy.special import log_softmax, logsumexp

from gecpgm.common.messages import check_integer, did_you_mean
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import TINY, Floats, Seed
from gecpgm.inference.exact import CalibratedTree, refuse_if_too_wide, smallest_tree
from gecpgm.inference.tables import MAX_ENTRIES
from gecpgm.structure import as_graph
from gecpgm.structure.libraries.pgmpy_models import states_of, tables_of
from gecpgm.structure.region import FactorTable, Region, at_states, spread

MAX_STATES = 2**23  # the joint distribution is held whole, in several arrays of 64 MiB
_IMPOSSIBLE = -1e4  # in place of log 0, so that a negative count cannot make a NaN

# pgmpy's networks: one that holds the class, or one for each class.
ModelLike: TypeAlias = nx.Graph | Sequence[nx.Graph] | Mapping[Any, nx.Graph]


class KnownModel(NamedTuple):
    """A discrete model of known distribution: log factors per class, over feature positions."""

    graph: nx.Graph
    n_states: list[int]
    log_factors: list[list[FactorTable]]  # for each class
    priors: Floats | None  # None: as the classes' factors weigh them

    def log_prior(self, log_normalisers: Floats) -> Floats:
        return log_softmax(log_normalisers if self.priors is None else np.log(self.priors))


class Truth(NamedTuple):
    """A known model's exact posteriors at every joint state of the features, or at a sample.

    The first axis of an array is the class; the states lie along the remaining axes.
    """

    weights: Floats  # (*states): they sum to 1
    log_posterior: Floats  # (classes, *states)
    log_prior: Floats  # broadcasts against that
    log_joint: Callable[[Region], Floats]  # log P(y, x[region]); broadcasts likewise
    sampled: bool

    def evidence(self, region: Region) -> Floats:
        """Return log P(y | x[region]) - log P(y), up to a constant for each state."""
        logs = self.log_joint(region)
        # Measured from the likeliest class, so that a long region stays above _IMPOSSIBLE.
        likeliest = np.nan_to_num(logs.max(axis=0), neginf=0)
        return (logs - likeliest).clip(_IMPOSSIBLE) - self.log_prior

    def mean(self, values: Floats) -> tuple[float, float]:
        """Return the expectation of `values` over the states, and its standard error."""
        error = values.std(ddof=1) / math.sqrt(values.size) if self.sampled else 0
        return float(np.vdot(self.weights, values)), float(error)


def known_model(model: ModelLike, class_node: Hashable | None, priors: Any) -> KnownModel:
    """Check pgmpy networks, and return them as log factors for each class."""
    if isinstance(model, nx.Graph):
        if priors is not None:
            raise ValueError(
                "A model that holds the class has its priors in its own factors. "
                "Leave out priors, or pass one network for each class."
            )
        states = states_of(model)
        if class_node not in states:
            raise ValueError(
                f"class_node {class_node!r} is in none of the model's factors."
                f"{did_you_mean(class_node, states)} Or pass one network for each class."
            )
        graph, shares = as_graph(model, class_node=class_node), None
        tables = _checked_tables(model, states)
        labels = range(len(states[class_node]))
        by_class = [[at_states(table, {class_node: k}) for table in tables] for k in labels]
    else:
        models = list(model.values() if isinstance(model, Mapping) else model)
        shares = _shares(priors, len(models))
        graph = _union(list(map(as_graph, models)))
        states = dict(ChainMap(*map(states_of, models)))  # the first to name a variable rules
        by_class = [_checked_tables(network, states) for network in models]
    if not len(graph):
        raise ValueError("The model has no features.")
    for node in graph:
        if node not in states:
            raise ValueError(f"No factor mentions {node!r}, so its distribution is unknown.")
    position = {node: i for i, node in enumerate(graph)}
    log_factors = [[_logged(table, position) for table in tables] for tables in by_class]
    return KnownModel(graph, [len(states[node]) for node in graph], log_factors, shares)


def _shares(priors: Any, n_classes: int) -> Floats:
    if isinstance(priors, Mapping):
        raise TypeError("priors must be a list of numbers, in the order of the networks.")
    shares = np.ones(n_classes) if priors is None else np.asarray(priors, dtype=float)
    is_positive = (np.isfinite(shares) & (shares > 0)).all()
    if n_classes < 2 or shares.shape != (n_classes,) or not is_positive:
        raise ValueError(
            "Give a network, and a positive prior if any, for each of two or more classes."
        )
    return shares


def _union(graphs: list[nx.Graph]) -> nx.Graph:
    """Return the union of the graphs, each edge weighted by its mean absolute weight in them."""
    union = nx.compose_all(graphs)
    for u, v, attributes in union.edges(data=True):
        given = (graph.get_edge_data(u, v, {}).get("weight") for graph in graphs)
        if sizes := [abs(weight) for weight in given if weight is not None]:
            attributes["weight"] = math.fsum(sizes) / len(sizes)
    return union


def _checked_tables(model: nx.Graph, states: dict[Any, list[Any]]) -> list[FactorTable]:
    tables = tables_of(model, states)
    for scope, values in tables:
        if not ((np.isfinite(values) & (values >= 0)).all() and values.any()):
            raise ValueError(
                f"The factor over {scope} must hold finite numbers, none negative and not all 0."
            )
    return tables


def _logged(table: FactorTable, position: Mapping[Any, int]) -> FactorTable:
    scope, values = table
    with np.errstate(divide="ignore"):
        return tuple(position[v] for v in scope), np.asarray(np.log(values))


def truth_of(model: KnownModel, n_samples: int | None, random_state: Seed) -> Truth:
    """Return a model's exact posteriors at all states, or at `n_samples` sampled ones.

    A class that never occurs is left out, since its evidence would be 0 / 0.
    """
    truth = _enumerated(model) if n_samples is None else _sampled(model, n_samples, random_state)
    occurs = truth.log_prior.ravel() > np.log(TINY)
    if occurs.all():
        return truth
    return truth._replace(
        log_posterior=truth.log_posterior[occurs],
        log_prior=truth.log_prior[occurs],
        log_joint=lambda region: truth.log_joint(region)[occurs],
    )


def _enumerated(model: KnownModel) -> Truth:
    shape = (len(model.log_factors), *model.n_states)
    if (size := math.prod(shape)) > MAX_STATES:
        raise ValueError(
            f"The model is too large to enumerate: 10^{math.log10(size):.1f} joint states, "
            f"and the limit is {MAX_STATES:,}. Pass n_samples, such as 10,000."
        )
    logs, features = np.zeros(shape), range(len(model.n_states))
    for label, factors in enumerate(model.log_factors):
        for factor in factors:
            logs[label] += spread(factor, features).clip(_IMPOSSIBLE)
    log_normalisers = logsumexp(logs, axis=tuple(1 + j for j in features), keepdims=True)
    log_prior = model.log_prior(log_normalisers.ravel()).reshape(log_normalisers.shape)
    logs += log_prior - log_normalisers
    joint = np.exp(logs)

    def log_joint(region: Region) -> Floats:
        others = tuple(1 + j for j in features if j not in region)
        with np.errstate(divide="ignore"):
            return np.log(joint.sum(axis=others, keepdims=True))

    posterior = log_softmax(logs, axis=0)
    return Truth(joint.sum(axis=0), posterior, log_prior, log_joint, False)


def _sampled(model: KnownModel, n_samples: int, random_state: Seed) -> Truth:
    check_integer("n_samples", n_samples, least=2)
    features = range(len(model.n_states))
    if n_samples * (len(features) + len(model.log_factors)) > MAX_ENTRIES:
        raise ValueError(
            f"{n_samples:,} samples of {len(features):,} features pass 2 GiB. Lower n_samples."
        )
    scopes = [scope for factors in model.log_factors for scope, _ in factors]
    shared = smallest_tree([*zip(features), *scopes], model.n_states)
    refuse_if_too_wide(shared, model.n_states, "", copies=len(model.log_factors))
    trees = [CalibratedTree(shared, model.n_states, factors) for factors in model.log_factors]
    rng = as_random_state(random_state)
    log_prior = model.log_prior(np.array([tree.log_z for tree in trees]))[:, None]
    classes = rng.choice(len(trees), n_samples, p=np.exp(log_prior[:, 0]))
    sizes = np.bincount(classes, minlength=len(trees))
    rows = np.vstack([tree.states(size, rng) for tree, size in zip(trees, sizes, strict=True)])

    def log_joint(region: Region) -> Floats:
        patterns, pattern_of = np.unique(rows[:, region], axis=0, return_inverse=True)
        logs = np.array([tree.log_probabilities(region, patterns) for tree in trees])
        return log_prior + logs[:, pattern_of.ravel()]

    posterior = log_softmax(log_joint(tuple(features)), axis=0).clip(_IMPOSSIBLE)
    weights = np.full(n_samples, 1 / n_samples)
    return Truth(weights, posterior, log_prior, log_joint, True)
