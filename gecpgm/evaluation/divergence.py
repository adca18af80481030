"""How far an approximation's posterior is from the exact one, with no data in the way."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import log_softmax, logsumexp

from gecpgm._messages import did_you_mean
from gecpgm._types import TINY, Floats
from gecpgm.discovery.resolution import resolve_given
from gecpgm.encoding import Schema
from gecpgm.structure import as_graph
from gecpgm.structure.forms import StructureLike
from gecpgm.structure.named import Approximation
from gecpgm.structure.pgmpy_models import spread, states_of, tables_of

MAX_STATES = 2**23  # the joint distribution is held whole, in several arrays of 64 MiB
_IMPOSSIBLE = -1e4  # in place of log 0, so that a negative count cannot make a NaN

_Choice: TypeAlias = 'Approximation | Literal["independent", "full"] | StructureLike'


def posterior_kl(
    model: nx.Graph | Sequence[nx.Graph] | Mapping[Any, nx.Graph],
    class_node: Hashable | None = None,
    approximations: Iterable[_Choice] | Mapping[str, _Choice] | None = None,
    *,
    priors: ArrayLike | None = None,
) -> pd.DataFrame:
    """The expected KL divergence of each approximation's posterior from the exact one.

    Every region gets its true P(y | x[r]), found by enumeration, so what is measured is
    the error of the counting numbers alone: E over x of KL(P(y | x) || Q(y | x)), in nats.

    Parameters
    ----------
    model : discrete pgmpy model, or a list or dict of them
        One Markov or Bayesian network that holds `class_node`, or one network a class,
        each giving P(x | y). At most 2^23 joint states.
    class_node : hashable, optional
    approximations : list or dict, optional
        Names as in `GECClassifier`, callables on the graph, or structures; a dict names
        the rows. By default the four named ones and "independent".
    priors : array, optional
        For one network a class; equal by default.

    Returns
    -------
    pandas.DataFrame
        A row an approximation: ``kl``, the expected ``accuracy`` of its likeliest class,
        ``n_regions`` and ``largest_region``.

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
    log_joint, graph = _joint(model, class_node, priors)
    schema = Schema.of(graph)
    joint = np.exp(log_joint)
    exact = log_softmax(log_joint, axis=0)
    log_prior = np.log(joint.sum(axis=tuple(range(1, joint.ndim)), keepdims=True).clip(TINY))
    rows = {}
    for name, choice in _named(approximations).items():
        on_graph = callable(choice) or (
            isinstance(choice, str) and choice not in ("independent", "full")
        )
        resolved = (
            resolve_given(graph, schema, choice) if on_graph else resolve_given(choice, schema)
        )
        scores = np.broadcast_to(log_prior, joint.shape).copy()
        for region, count in zip(
            resolved.regions(schema), resolved.factorization.counting_numbers, strict=True
        ):
            others = tuple(1 + j for j in range(len(graph)) if j not in region)
            with np.errstate(divide="ignore"):
                marginal = np.log(joint.sum(axis=others, keepdims=True)).clip(_IMPOSSIBLE)
            scores += count * (marginal - log_prior)
        rows[name] = {
            "kl": max(float((joint * (exact - log_softmax(scores, axis=0))).sum()), 0.0),
            "accuracy": float(np.take_along_axis(joint, scores.argmax(axis=0)[None], axis=0).sum()),
            "n_regions": len(resolved.factorization),
            "largest_region": max(map(len, resolved.factorization.regions)),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("approximation")


def _named(approximations: Any) -> dict[str, Any]:
    if approximations is None:
        approximations = ["junction_tree", "bethe", "kikuchi", "tree_reweighted", "independent"]
    if isinstance(approximations, Mapping):
        return dict(approximations)
    return {
        each if isinstance(each, str) else getattr(each, "__name__", f"structure {i}"): each
        for i, each in enumerate(
            approximations if isinstance(approximations, list | tuple) else [approximations]
        )
    }


def _joint(model: Any, class_node: Any, priors: Any) -> tuple[Floats, nx.Graph]:
    """log P(y, x) with the class on the first axis, and the graph over the other axes."""
    if isinstance(model, nx.Graph):
        states = states_of(model)
        if class_node not in states:
            raise ValueError(
                f"class_node {class_node!r} is in none of the model's factors."
                f"{did_you_mean(class_node, states)} Or pass one network for each class."
            )
        graph = as_graph(model, class_node=class_node)
        return _log_distribution(model, [class_node, *graph], states, 1), graph
    models = list(model.values() if isinstance(model, Mapping) else model)
    shares = np.ones(len(models)) if priors is None else np.asarray(priors, dtype=float)
    if len(models) < 2 or shares.shape != (len(models),) or not (shares > 0).all():
        raise ValueError(
            "Give a network, and a positive prior if any, for each of two or more classes."
        )
    graph, states = nx.compose_all([as_graph(each) for each in models]), states_of(models[0])
    logs = [_log_distribution(each, list(graph), states, len(models)) for each in models]
    return np.array(
        [log + math.log(share) for log, share in zip(logs, shares / shares.sum(), strict=True)]
    ), graph


def _log_distribution(
    model: Any, nodes: Sequence[Any], states: dict[Any, Any], copies: int
) -> Floats:
    for node in nodes:
        if node not in states:
            raise ValueError(f"No factor mentions {node!r}, so its distribution is unknown.")
    shape = [len(states[node]) for node in nodes]
    if (size := copies * math.prod(shape)) > MAX_STATES:
        raise ValueError(
            f"The model is too large to enumerate: 10^{math.log10(size):.1f} joint states, "
            f"and the limit is {MAX_STATES:,}."
        )
    logs = np.zeros(shape)
    for scope, values in tables_of(model, states):
        with np.errstate(divide="ignore"):
            logs += spread((scope, np.log(values).clip(_IMPOSSIBLE)), nodes)
    return logs - logsumexp(logs)
