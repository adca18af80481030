"""Lower and upper bounds on the treewidth of a graph."""

from __future__ import annotations

from gecpgm.common.types import Seed
from gecpgm.structure.forms import StructureLike, adjacency, as_graph
from gecpgm.structure.states import without_states
from gecpgm.structure.triangulation.bounds import improved_bound
from gecpgm.structure.triangulation.junction import DEFAULT_EFFORT, junction_tree


def treewidth_bounds(
    graph: StructureLike, *, effort: int = DEFAULT_EFFORT, random_state: Seed = 0
) -> tuple[int, int]:
    """Bound the treewidth: the least width, or largest clique less one, of any junction tree.

    The lower bound contracts edges, and joins nodes with so many common neighbours that
    they must share a clique. The upper bound is the width that ``order="search"`` finds.
    Numbers of states play no part.

    Parameters
    ----------
    graph : any structure
        A directed graph is moralised.
    effort, random_state
        As in `junction_tree`.

    Returns
    -------
    lower, upper : int
        If they are equal, that is the treewidth.

    References
    ----------
    Bodlaender and Koster (2011), Treewidth computations II. Lower bounds.

    Examples
    --------
    >>> import networkx as nx
    >>> treewidth_bounds(nx.grid_2d_graph(4, 4))
    (4, 4)
    """
    network = as_graph(graph)
    stateless = without_states(network)
    upper = junction_tree(stateless, order="search", effort=effort, random_state=random_state).width
    return improved_bound(adjacency(network), upper), upper
