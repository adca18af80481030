"""Measuring how far an approximation's posterior is from a known model's exact posterior."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from gecpgm.common.types import Seed
from gecpgm.data import Schema
from gecpgm.discovery.resolution import Resolved, counts_on_factors, resolve_given
from gecpgm.evaluation.truth import MAX_ENTRIES, ModelLike, known_model, truth_of
from gecpgm.fitting.ensemble.balancing import Balance
from gecpgm.fitting.ensemble.pooling import weights_near
from gecpgm.fitting.solvers.loss import Targets
from gecpgm.model.outputs import as_outputs, count_outputs
from gecpgm.structure import Factorization
from gecpgm.structure.factorization import with_singletons
from gecpgm.structure.forms import StructureLike, plain_form, without
from gecpgm.structure.libraries.pgmpy_models import factor_scopes
from gecpgm.structure.regions.named import Approximation

_DEFAULT = ("junction_tree", "bethe", "kikuchi", "tree_reweighted", "independent")

_Choice: TypeAlias = 'Approximation | Literal["independent", "full"] | StructureLike'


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
