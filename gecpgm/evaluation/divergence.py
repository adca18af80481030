"""Measuring approximations against a known model's posteriors."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp

from gecpgm.common.messages import check_integer, did_you_mean
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import TINY, Floats, Seed
from gecpgm.data import Schema
from gecpgm.discovery.resolution import Resolved, counts_on_factors, resolve_given
from gecpgm.fitting.ensemble.pooling import Balance, weights_near
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.inference.exact import MAX_ENTRIES, CalibratedTree, refuse_if_too_wide, smallest_tree
from gecpgm.model.outputs import as_outputs, count_outputs
from gecpgm.structure import Factorization, as_graph
from gecpgm.structure.clique_tree import with_singletons
from gecpgm.structure.forms import StructureLike, plain_form, without
from gecpgm.structure.libraries.pgmpy_models import factor_scopes, states_of, tables_of
from gecpgm.structure.region import FactorTable, Region, at_states, spread
from gecpgm.structure.regions.named import Approximation

MAX_STATES = 2**23  # the joint distribution is held whole, in several arrays of 64 MiB
_IMPOSSIBLE = -1e4  # in place of log 0, so that a negative count cannot make a NaN

# pgmpy's networks: one that holds the class, or one for each class.
ModelLike: TypeAlias = nx.Graph | Sequence[nx.Graph] | Mapping[Any, nx.Graph]

_DEFAULT = ("junction_tree", "bethe", "kikuchi", "tree_reweighted", "independent")

_Choice: TypeAlias = 'Approximation | Literal["independent", "full"] | StructureLike'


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


def posterior_kl(
    model: ModelLike,
    class_node: Hashable | None = None,
    approximations: Iterable[_Choice] | Mapping[str, _Choice] | None = None,
    *,
    priors: ArrayLike | None = None,
    n_samples: int | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Return the expected KL divergence of each approximation's posterior from the exact one.

    Every region gets its true P(y | x[r]), so what is measured is the error of the counting
    numbers alone: E over x of KL(P(y | x) || Q(y | x)), in nats. A probability of 0 is
    taken as exp(-10,000), so counts that turn a certainty round can give a KL in the thousands.

    Parameters
    ----------
    model : discrete pgmpy model, or a list or dict of them
        One Markov network, Bayesian network or factor graph that holds `class_node`, or one
        for each class, each giving P(x | y).
    class_node : hashable, optional
    approximations : list or dict, optional
        Names as in `GECClassifier`, callables on the graph, or structures; a dict names the rows.
        By default "junction_tree", "bethe", "kikuchi", "tree_reweighted" and "independent".
    priors : array, optional
        For one network a class; equal by default.
    n_samples : int, optional
        Average over this many exact samples of x, the same for every approximation. The
        posteriors stay exact: they come from a junction tree, whose tables may hold 2^28 entries
        over all classes. By default every joint state is enumerated, up to 2^23 of them.
    random_state : int, RandomState or Generator, optional
        Seeds the samples.

    Returns
    -------
    pandas.DataFrame
        A row an approximation: ``kl``, the expected ``accuracy`` of its likeliest class,
        ``n_regions``, ``largest_region``, and the standard errors ``kl_se`` and ``accuracy_se``,
        which are 0 under enumeration.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> def loop(agree):
    ...     network = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")])
    ...     for edge in list(network.edges()):
    ...         network.add_factors(DiscreteFactor(edge, [2, 2], [agree, 1, 1, 2]))
    ...     return network
    >>> kl = posterior_kl([loop(1), loop(4)])["kl"]
    >>> bool(kl["junction_tree"] < 1e-12 < kl["bethe"])
    True
    """
    known = known_model(model, class_node, priors)
    truth, schema = truth_of(known, n_samples, random_state), Schema.of(known.graph)
    posterior, rows = np.exp(truth.log_posterior), {}
    for name, choice in _named(approximations).items():
        resolved = _resolve(choice, model, class_node, known.graph)
        counts = resolved.factorization.counting_numbers
        scores = np.broadcast_to(truth.log_prior, posterior.shape).copy()
        for region, count in zip(resolved.regions(schema), counts, strict=True):
            scores += count * truth.evidence(region)
        log_ratio = truth.log_posterior - log_softmax(scores, axis=0)
        kl, kl_se = truth.mean((posterior * log_ratio).sum(axis=0))
        chosen = scores.argmax(axis=0)[None]
        accuracy, accuracy_se = truth.mean(np.take_along_axis(posterior, chosen, axis=0)[0])
        rows[name] = {
            "kl": max(kl, 0.0),
            "accuracy": accuracy,
            "n_regions": len(counts),
            "largest_region": max(map(len, resolved.factorization.regions)),
            "kl_se": kl_se,
            "accuracy_se": accuracy_se,
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("approximation")


def best_counts(
    model: ModelLike,
    structure: _Choice,
    class_node: Hashable | None = None,
    *,
    priors: ArrayLike | None = None,
    n_samples: int | None = None,
    random_state: Seed = None,
) -> Factorization:
    """Return the balanced counting numbers that minimise `posterior_kl` on given regions.

    The KL is convex in the counts, and balance is linear, so Newton's method finds the optimum.
    It shows how much of an approximation's error is its counts', and how much its regions'.

    Parameters
    ----------
    model : discrete pgmpy model, or a list or dict of them
        As in `posterior_kl`.
    structure : Factorization, any structure, or an approximation of the model's graph
        Gives the regions, such as ``"bethe"`` for edges and nodes. Groups stay apart, and gain
        their intersections; a graph stands for its junction tree. Regions whose counts are not
        balanced gain a singleton for each feature.
    class_node, priors, n_samples, random_state
        As in `posterior_kl`. Counts are fitted to their samples, so measure them on others.

    Returns
    -------
    Factorization

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> def loop(agree):
    ...     network = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("c", "d"), ("d", "a")])
    ...     for edge in list(network.edges()):
    ...         network.add_factors(DiscreteFactor(edge, [2, 2], [agree, 1, 1, 2]))
    ...     return network
    >>> classes = [loop(1), loop(4)]
    >>> choices = {"Bethe": "bethe", "best": best_counts(classes, "bethe")}
    >>> posterior_kl(classes, approximations=choices)["kl"].idxmin()
    'best'
    """
    known = known_model(model, class_node, priors)
    given = _resolve(structure, model, class_node, known.graph, groups="kikuchi").factorization
    regions, counts = list(given.regions), np.array(given.counting_numbers)
    if not given.is_balanced:
        regions, counts = with_singletons(given)
    truth = truth_of(known, n_samples, random_state)
    n_classes, n_states = len(truth.log_prior), truth.weights.size
    n_outputs = count_outputs(n_classes)
    if len(regions) * n_outputs * n_states > MAX_ENTRIES:
        raise ValueError(
            f"The evidence of {len(regions):,} regions at {n_states:,} states passes 2 GiB. "
            f"Pass n_samples, of at most {MAX_ENTRIES // (len(regions) * n_outputs):,}."
        )

    def flat(by_class: Any) -> Any:
        return np.broadcast_to(by_class, truth.log_posterior.shape).reshape(n_classes, n_states)

    position = Schema.of(known.graph).positions
    evidence = np.empty((len(regions), n_outputs, n_states))
    for row, region in zip(evidence, regions, strict=True):
        by_class = flat(truth.evidence(tuple(position[v] for v in region)))
        row[:] = as_outputs(by_class - by_class.max(axis=0))
    weights, balance = truth.weights.reshape(1, -1), Balance(regions)
    targets = Targets((weights * np.exp(flat(truth.log_posterior)))[-n_outputs:], weights)
    offset = as_outputs(flat(truth.log_prior))
    best = weights_near(evidence, offset, targets, balance.nearest(counts), 0, balance)
    return Factorization(zip(regions, best, strict=True))


def _resolve(
    choice: Any, model: Any, class_node: Any, graph: nx.Graph, groups: str = "junction_tree"
) -> Resolved:
    """Return the regions and counts for `choice`: a structure, or an approximation of `graph`."""
    schema, single = Schema.of(graph), isinstance(model, nx.Graph)
    if not (callable(choice) or isinstance(choice, str)):
        are_groups = isinstance(plain_form(choice, {*graph, class_node}), list)
        return resolve_given(choice, schema, groups if are_groups else "junction_tree", class_node)
    if choice in ("independent", "full"):
        return resolve_given(choice, schema)
    networks = [model] if single else list(model.values() if isinstance(model, Mapping) else model)
    if on_factors := next(filter(None, (counts_on_factors(n, choice) for n in networks)), None):
        scopes: Any = without([s for n in networks for s in factor_scopes(n)], class_node)
        return resolve_given(on_factors(scopes), schema)
    return resolve_given(graph, schema, choice)


def _named(approximations: Any) -> dict[str, Any]:
    if approximations is None:
        approximations = _DEFAULT
    if isinstance(approximations, Mapping):
        return dict(approximations)
    listed = approximations if isinstance(approximations, list | tuple) else [approximations]
    named: dict[str, Any] = {}
    for i, choice in enumerate(listed):
        name = choice if isinstance(choice, str) else getattr(choice, "__name__", f"structure {i}")
        named[name if named.get(name, choice) is choice else f"{name} {i}"] = choice
    return named
