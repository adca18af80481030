"""Lower and upper bounds on the treewidth of a graph."""

from __future__ import annotations

from gecpgm.common.types import Seed
from gecpgm.structure.forms import StructureLike, adjacency, as_graph
from gecpgm.structure.states import without_states
from gecpgm.structure.triangulation.junction import DEFAULT_EFFORT, junction_tree
from gecpgm.structure.triangulation.minors import minor_bound


def treewidth_bounds(
    graph: StructureLike, *, effort: int = DEFAULT_EFFORT, random_state: Seed = 0
) -> tuple[int, int]:
    """Bound the treewidth: the least width, or largest clique less one, of any junction tree.

    The lower bound contracts edges, and joins nodes with so many common neighbours that
    they must share a clique. It then looks for a small minor that is as wide as the graph,
    and solves that exactly. The upper bound is the width that ``order="search"`` finds.
    Numbers of states play no part.

    Parameters
    ----------
    graph : any structure
        A directed graph is moralised.
    effort, random_state
        As in `junction_tree`. The work on the lower bound also grows with `effort`.

    Returns
    -------
    lower, upper : int
        If they are equal, that is the treewidth.

    References
    ----------
    Bodlaender and Koster (2011), Treewidth computations II. Lower bounds.

    Tamaki (2019), Positive-instance driven dynamic programming for treewidth.

    Examples
    --------
    >>> import networkx as nx
    >>> treewidth_bounds(nx.grid_2d_graph(4, 4))
    (4, 4)
    """
    network = as_graph(graph)
    stateless = without_states(network)
    upper = junction_tree(stateless, order="search", effort=effort, random_state=random_state).width
    return minor_bound(adjacency(network), upper, effort), upper
