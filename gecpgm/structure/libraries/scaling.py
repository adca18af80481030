"""Scale a model's tables so that pgmpy's inference neither overflows nor underflows.

pgmpy multiplies and sums plain numbers, and never rescales a message. A constant factor on a
table leaves the distribution as it is.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import logsumexp

from gecpgm.common.types import Floats
from gecpgm.structure.region import Region, spread, summed_onto

# Floats end near 1e308 and 1e-308. The rest is room for the spread within a table.
_LOG_RANGE = math.log(1e250)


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
