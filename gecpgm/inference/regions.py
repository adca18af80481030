"""From an `approximation` argument to the regions on which a network's messages pass."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_choice
from gecpgm.common.types import Floats
from gecpgm.inference.network import Network
from gecpgm.inference.tables import MAX_ENTRIES
from gecpgm.structure import Factorization, as_factorization, average, tree_reweighted
from gecpgm.structure.forms import plain_form, regions_of
from gecpgm.structure.libraries.pgmpy_models import (
    SCOPES,
    factor_scopes,
    tables_of,
    with_couplings,
)
from gecpgm.structure.region import (
    Region,
    count_entries,
    graph_of,
    holders_of_whole,
    outermost,
    show,
    supersets,
)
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
        counts = as_factorization(plain_form(approximation, network.positions))
    elif approximation in ON_FACTORS:
        counts = ON_FACTORS[approximation](outermost(scopes))
    else:
        counts = as_factorization(approximation(_weighted_graph(model, network)))
    if name.startswith("convex_") and not all(holders_of_whole(counts.regions, scopes)):
        # The nearest convex counts may give a largest region 0, which leaves its factors no home.
        plain = factorization_of(name.removeprefix("convex_"), model, network)
        counts = average([counts, plain], [1 - _PLAIN_SHARE, _PLAIN_SHARE])
    covered = {network.position(v) for region in regions_of(counts) for v in region}
    if alone := [((v,), 1.0) for i, v in enumerate(network.variables) if i not in covered]:
        counts = Factorization([*counts, *alone])
    for scope, held_by in zip(scopes, holders_of_whole(counts.regions, scopes), strict=True):
        if not held_by:
            raise ValueError(
                f"No region holds the whole of the factor over {show(scope)}. Use regions that do, "
                'such as those of "bethe" or "kikuchi".'
            )
    return counts


def _weighted_graph(model: Any, network: Network) -> nx.Graph:
    scopes = factor_scopes(model)
    graph = with_couplings(graph_of([*zip(network.variables), *scopes]), tables_of(model))
    graph.graph[SCOPES] = scopes
    return with_states(graph, dict(zip(network.variables, network.n_states, strict=True)))


def is_tree_reweighted(factorization: Factorization, model: Any, network: Network) -> bool:
    """Say whether the counts are `tree_reweighted`'s, with or without the factors' strengths."""
    n_edges = sum(count * (len(region) - 1) for region, count in factorization)
    if n_edges >= len(network.variables):  # more than a spanning tree has
        return False
    graph = _weighted_graph(model, network)
    return any(factorization == tree_reweighted(graph, weight) for weight in (None, "weight"))


def layers_of(
    factorization: Factorization, network: Network
) -> tuple[list[Region], list[Region], Floats]:
    """Return the outer regions, which lie in no other, the inner ones, and the counts of both.

    A region holds the positions of unobserved variables.
    """
    positions = (map(network.positions.__getitem__, region) for region in factorization.regions)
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
    if (size := sum(count_entries(region, network.n_states) for region in outer)) > MAX_ENTRIES / 8:
        raise ValueError(
            f"The regions need 10^{math.log10(size):.1f} table entries, and the limit is "
            f'{MAX_ENTRIES // 8:,}. Use smaller regions, such as those of "bethe".'
        )
    return list(outer), list(inner), np.array([*outer.values(), *inner.values()], float)
