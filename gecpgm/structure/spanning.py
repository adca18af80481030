"""Find the maximum spanning forest of a complete graph, as Chow and Liu's algorithm needs."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats, Ints


def maximum_spanning_forest(
    strengths: Callable[[Ints, Ints], Floats],
    n_nodes: int,
    batch: int,
    required: Collection[tuple[int, ...]] = (),
    forbidden: Collection[tuple[int, ...]] = (),
) -> dict[tuple[int, int], float]:
    """Return the edges of the maximum spanning forest, in order, with their strengths.

    `strengths` gives the matrix between two sets of nodes. It is asked for `batch` rows at a time,
    and edges that cannot be in the forest are dropped as they come, so memory is linear in the
    nodes. Only positive strengths count, and ties break by position. Required edges are infinite.
    """
    shape = (n_nodes, n_nodes)
    settled = np.array([min(e) * n_nodes + max(e) for e in (*required, *forbidden)], dtype=np.intp)
    edges: Ints = settled[: len(required)]
    weights: Floats = np.full(len(required), np.inf)
    # In a random order, the first rows already rule out most later edges.
    order = own_stream().permutation(n_nodes)
    floors: Floats = np.zeros(n_nodes)
    for start in range(0, n_nodes, batch):
        left, right = order[start : start + batch], order[start:]
        block = strengths(left, right)
        is_open = (block > 0) & ((block >= floors[left, None]) | (block >= floors[right]))
        is_open[np.tril_indices(len(left))] = False
        i, j = np.unravel_index(np.flatnonzero(is_open), block.shape)
        fresh = np.ravel_multi_index(np.sort([left[i], right[j]], axis=0), shape)
        allowed = ~np.isin(fresh, settled)
        edges, weights = np.append(edges, fresh[allowed]), np.append(weights, block[i, j][allowed])
        if len(edges) > 2 * n_nodes and len(right) > batch:
            edges, weights = _kruskal(edges, weights, shape)
            floors = _floors(_as_matrix(edges, weights, shape))
    edges, weights = _kruskal(edges, weights, shape)
    pairs = (divmod(edge, n_nodes) for edge in edges.tolist())
    return dict(sorted(zip(pairs, weights.tolist(), strict=True)))


def _as_matrix(edges: Ints, weights: Floats, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the matrix of some edges, which are given as flat positions in it."""
    us, vs = np.array(np.unravel_index(edges, shape), dtype=np.int32)
    return sparse.csr_array((weights, (us, vs)), shape)


def _kruskal(edges: Ints, weights: Floats, shape: tuple[int, int]) -> tuple[Ints, Floats]:
    """Keep the maximum spanning forest of some edges."""
    order = np.lexsort((edges, -weights))
    ranks = np.arange(1.0, len(order) + 1)
    forest = minimum_spanning_tree(_as_matrix(edges[order], ranks, shape))
    kept = order[forest.data.astype(np.intp) - 1]
    return edges[kept], weights[kept]


def _floors(forest: sparse.csr_array) -> Floats:
    """Return the weakest link on each node's path to the busiest node, or 0 if it has no path.

    An edge that is below the floors of both its ends is the weakest of a cycle.
    """
    links = forest + forest.T
    root = int(np.diff(links.indptr).argmax())
    nodes, parents = breadth_first_order(links, root)
    floors = np.zeros(len(parents))
    floors[root], children, parents = np.inf, nodes[1:], parents[nodes[1:]]
    for child, parent, link in zip(children, parents, links[children, parents], strict=True):
        floors[child] = min(floors[parent], link)
    return floors
