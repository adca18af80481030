"""Find a graph's short cycles, to serve as the regions of a Kikuchi approximation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from gecpgm.common.messages import check_integer
from gecpgm.structure.forms import StructureLike, adjacency, as_graph
from gecpgm.structure.region import Region
from gecpgm.structure.regions.approximations import MAX_KIKUCHI_REGIONS, sorted_edges
from gecpgm.structure.triangulation.elimination import Adjacency

_MAX_PATHS = 3_000_000  # a few seconds of search


def loop_regions(graph: StructureLike, max_length: int = 4) -> list[Region]:
    """Return a region for each short cycle of a graph, and for each edge and node in none.

    The loops are the chordless cycles; one with a chord is made of shorter ones. A grid gives its
    squares. Pass the result to `kikuchi` for its counting numbers.

    Parameters
    ----------
    graph : any structure
        More than 100,000 loops, or 3,000,000 paths to search, are refused.
    max_length : int, default 4
        The most nodes in a loop, and so in a region. At least 3.

    Returns
    -------
    list of tuples
        No region lies inside another. Members and regions are in the graph's order.

    References
    ----------
    Welling, Minka and Teh (2005), Structured region graphs: morphing EP into GBP.

    Examples
    --------
    >>> import networkx as nx
    >>> loop_regions(nx.Graph(["ab", "bc", "cd", "da", "de"]))
    [('a', 'b', 'c', 'd'), ('d', 'e')]
    """
    check_integer("max_length", max_length, least=3)
    network = as_graph(graph)
    nodes, neighbours = list(network), adjacency(network)
    loops = [tuple(sorted(loop)) for loop in _chordless_cycles(neighbours, max_length)]
    covered = {pair for loop in loops for pair in itertools.combinations(loop, 2)}
    edges = [edge for edge in sorted_edges(network) if edge not in covered]
    alone = [(v,) for v, near in enumerate(neighbours) if not near]
    return [tuple(nodes[v] for v in region) for region in sorted([*loops, *edges, *alone])]


def _chordless_cycles(neighbours: Adjacency, max_length: int) -> Iterator[tuple[int, ...]]:
    """Yield each cycle without a chord that has at most `max_length` nodes.

    Chordless paths are grown from each node, which is then removed. Hubs go first, to save paths.
    networkx's function splits the graph into blocks again at every node, which is quadratic.
    """
    left = [set(near) for near in neighbours]
    n_paths = n_loops = 0
    for start in sorted(range(len(left)), key=lambda v: -len(left[v])):
        ends = left[start]
        for v in ends:
            left[v].remove(start)
        paths: list[tuple[int, ...]] = [(v,) for v in ends]
        while paths:
            path = paths.pop()
            onward = left[path[-1]].difference(path, *(left[v] for v in path[:-1]))
            closing = [v for v in onward & ends if v > path[0]]  # in one direction only
            yield from ((start, *path, v) for v in closing)
            if len(path) + 3 <= max_length:
                paths += [(*path, v) for v in onward - ends]
            n_paths, n_loops = n_paths + 1, n_loops + len(closing)
            if n_paths > _MAX_PATHS or n_loops > MAX_KIKUCHI_REGIONS:
                raise ValueError(
                    f"This graph has too many loops, or paths to search, of up to {max_length} "
                    "nodes. Lower max_length, or use a sparser graph or join_graph."
                )
