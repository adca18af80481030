"""From an `approximation` argument to the regions on which a network's messages pass."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_choice
from gecpgm.common.types import Floats
from gecpgm.inference.network import Network
from gecpgm.inference.tables import MAX_ENTRIES, count_entries
from gecpgm.structure import Factorization, as_factorization, average, tree_reweighted
from gecpgm.structure.forms import graph_of, plain_form, regions_of
from gecpgm.structure.libraries.pgmpy_models import SCOPES, couplings, factor_scopes, tables_of
from gecpgm.structure.region import Region, holders_of_whole, show, supersets
from gecpgm.structure.regions.named import APPROXIMATIONS, ON_FACTORS
from gecpgm.structure.states import with_states

_PLAIN_SHARE = 0.1  # a region of a much smaller count would slow the messages down


def factorization_of(approximation: Any, model: Any, network: Network) -> Factorization:
    """Return an approximation's regions over the model's variables, once they hold every factor."""
    scopes, name = factor_scopes(model), approximation if isinstance(approximation, str) else ""
    if name:
        check_choice("approximation", name, APPROXIMATIONS)
        approximation = APPROXIMATIONS[name]
    if not callable(approximation):
        found = as_factorization(plain_form(approximation, network.positions))
    elif approximation in ON_FACTORS:
        largest = [own for own, above in zip(scopes, supersets(scopes), strict=True) if not above]
        found = ON_FACTORS[approximation](largest)
    else:
        found = as_factorization(approximation(_weighted_graph(model, network)))
    if name.startswith("convex_") and not all(holders_of_whole(found.regions, scopes)):
        # The nearest convex counts may give a largest region 0, which leaves its factors no home.
        plain = factorization_of(name.removeprefix("convex_"), model, network)
        found = average([found, plain], [1 - _PLAIN_SHARE, _PLAIN_SHARE])
    covered = {network.position(v) for region in regions_of(found) for v in region}
    if alone := [((v,), 1.0) for i, v in enumerate(network.variables) if i not in covered]:
        found = Factorization([*found, *alone])
    for scope, held_by in zip(scopes, holders_of_whole(found.regions, scopes), strict=True):
        if not held_by:
            raise ValueError(
                f"No region holds the whole of the factor over {show(scope)}. Use regions that do, "
                'such as those of "bethe" or "kikuchi".'
            )
    return found


def _weighted_graph(model: Any, network: Network) -> nx.Graph:
    """Return the graph that joins each factor's variables, weighted by how strongly it does."""
    graph = graph_of([*zip(network.variables), *factor_scopes(model)])
    graph.graph[SCOPES] = factor_scopes(model)
    strengths = {tuple(pair): value for pair, value in couplings(tables_of(model)).items()}
    nx.set_edge_attributes(graph, strengths, "weight")
    return with_states(graph, dict(zip(network.variables, network.n_states, strict=True)))


def is_tree_reweighted(factorization: Factorization, model: Any, network: Network) -> bool:
    """Say whether the counts are `tree_reweighted`'s, with or without the factors' strengths."""
    if sum(count * (len(region) - 1) for region, count in factorization) >= len(
        network.variables
    ):  # more than a spanning tree has
        return False
    graph = _weighted_graph(model, network)
    return any(factorization == tree_reweighted(graph, weight) for weight in (None, "weight"))


class Layers(NamedTuple):
    """An approximation's regions, split into outer ones, which lie in no other, and inner ones.

    A region holds the positions of unobserved variables.
    """

    outer: list[Region]
    inner: list[Region]
    counts: Floats  # of the outer regions, and then of the inner ones

    @classmethod
    def of(cls, factorization: Factorization, network: Network) -> Layers:
        positions = (map(network.positions.__getitem__, own) for own in factorization.regions)
        hidden = (sorted(v for v in region if v not in network.observed) for region in positions)
        merged = Factorization(zip(hidden, factorization.counting_numbers, strict=True))
        outer: dict[Region, float] = {}
        inner: dict[Region, float] = {}
        for (region, count), above in zip(merged, supersets(merged.regions), strict=True):
            (inner if above else outer)[region] = count
        for region, count in outer.items():
            if count < 0:
                raise ValueError(
                    f"The region {show(network.variables[v] for v in region)} lies in no other and "
                    f"counts {count:.3g}, so the free energy has no minimum. Try convexify."
                )
        # A Factorization drops a region that counts 0, but its holders must still agree on it.
        for v, n_holders in Counter(v for region in outer for v in region).items():
            if n_holders > 1:
                inner.setdefault((v,), 0.0)
        if (size := sum(count_entries(own, network.n_states) for own in outer)) > MAX_ENTRIES / 8:
            raise ValueError(
                f"The regions need 10^{math.log10(size):.1f} table entries, and the limit is "
                f'{MAX_ENTRIES // 8:,}. Use smaller regions, such as those of "bethe".'
            )
        return cls(list(outer), list(inner), np.array([*outer.values(), *inner.values()], float))
