"""Widths and table sizes of junction trees beside networkx and pyAgrum."""

import gzip
import time
import timeit
from functools import partial
from math import prod

import networkx as nx
import pandas as pd
from joblib import Parallel, delayed
from networkx.algorithms.approximation import treewidth_min_degree, treewidth_min_fill_in

from benchmarks import corpora
from benchmarks.measuring import data_file, main, show
from gecpgm.structure import as_graph, junction_tree, treewidth_bounds

NETWORKS = ("alarm", "child", "insurance", "hepar2", "andes", "pigs")
ORDERS = ("auto", "search", "min_fill", "min_degree", "mcs", "bandwidth")


def _pyagrum_network(network):
    """The Bayesian network itself: pyAgrum triangulates by its variables' numbers of states."""
    import pyagrum

    theirs = pyagrum.BayesNet()
    for node in network.nodes:
        theirs.add(pyagrum.LabelizedVariable(node, node, int(network.get_cardinality(node))))
    theirs.addArcs(list(network.edges))
    return theirs


def _pyagrum_graph(graph):
    import pyagrum

    theirs = pyagrum.UndiGraph()
    theirs.addNodes(len(graph))
    for u, v in nx.convert_node_labels_to_integers(graph).edges:
        theirs.addEdge(u, v)
    return theirs


def _pyagrum_cliques(theirs):
    import pyagrum

    tree = pyagrum.JunctionTreeGenerator().junctionTree(theirs)
    return [tree.clique(node) for node in tree.nodes()]


WIDTHS = {
    "gecpgm search": lambda graph: junction_tree(graph, order="search").width,
    "gecpgm auto": lambda graph: junction_tree(graph).width,
    "networkx min-fill": lambda graph: treewidth_min_fill_in(graph)[0],
    "networkx min-degree": lambda graph: treewidth_min_degree(graph)[0],
    "pyAgrum": lambda graph: max(map(len, _pyagrum_cliques(_pyagrum_graph(graph)))) - 1,
    "gecpgm lower bound": lambda graph: treewidth_bounds(graph)[0],
}


def _gaps(path):
    with gzip.open(path, "rt") as lines:
        graph = nx.parse_edgelist((line for line in lines if line[0] not in "cp"), nodetype=int)
    with gzip.open(path.parents[1] / "optimal" / path.name.replace(".gr", ".td"), "rt") as lines:
        optimum = next(int(line.split()[3]) - 1 for line in lines if line[0] == "s")
    treewidth_bounds(nx.grid_2d_graph(6, 7), effort=50)  # compiles, or loads, the kernels
    rows = []
    for method, width in WIDTHS.items():
        start = time.process_time()
        gap = width(graph) - optimum
        rows.append({"method": method, "gap": gap, "seconds": time.process_time() - start})
    return rows


def pace(arguments):
    paths = sorted(data_file(arguments.data, "pace2017/graphs").glob("*.gr.gz"))[:: arguments.every]
    results = Parallel(arguments.jobs)(delayed(_gaps)(path) for path in paths)
    table = pd.DataFrame([row for rows in results for row in rows])
    summary = table.groupby("method", sort=False).agg(
        mean_gap=("gap", "mean"),
        largest_gap=("gap", "max"),
        optimal=("gap", lambda gaps: (gaps == 0).sum()),
        cpu_seconds=("seconds", "mean"),
    )
    show(f"Width less the optimum, on {len(paths)} PACE 2017 graphs", summary.round(2))
    gaps = {method: rows["gap"].to_numpy() for method, rows in table.groupby("method")}
    proved = (gaps["gecpgm lower bound"] == gaps["gecpgm search"]).sum()
    print(f"treewidth_bounds proves the width of {proved} of {len(paths)} graphs.")


def tables(arguments):
    rows = []
    for name in NETWORKS:
        network = corpora.bayesian_network(arguments.data, name)
        states = {node: int(network.get_cardinality(node)) for node in network.nodes}
        graph, theirs = as_graph(network), _pyagrum_network(network)
        found = {o: junction_tree(graph, order=o, cardinalities=states).cliques for o in ORDERS}
        found["pyAgrum"] = [
            [theirs.variable(i).name() for i in clique] for clique in _pyagrum_cliques(theirs)
        ]
        bags = list(treewidth_min_fill_in(graph)[1])
        found["networkx min-fill"] = [a for a in bags if not any(a < b for b in bags)]
        sizes = {
            method: sum(prod(states[node] for node in clique) for clique in cliques)
            for method, cliques in found.items()
        }
        rows.append({"network": name, **sizes})
    show("Total table size", rows)


def _milliseconds(call):
    return 100 * min(timeit.repeat(call, timer=time.process_time, number=10, repeat=10))


def speed(arguments):
    rows = []
    for name in NETWORKS:
        network = corpora.bayesian_network(arguments.data, name)
        states = {node: int(network.get_cardinality(node)) for node in network.nodes}
        calls = {
            "pyAgrum": partial(_pyagrum_cliques, _pyagrum_network(network)),
            "moral graph": partial(junction_tree, as_graph(network), cardinalities=states),
            "pgmpy model": partial(junction_tree, network),
        }
        times = {method: _milliseconds(call) for method, call in calls.items()}
        ratios = {
            f"{method} / pyAgrum": times[method] / times["pyAgrum"] for method in list(calls)[1:]
        }
        rows.append({"network": name, **times, **ratios})
    show("Milliseconds for a junction tree with small tables", pd.DataFrame(rows).round(2))


def grid(_arguments):
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(28, 28))
    rows = [{"method": method, "width": width(graph)} for method, width in WIDTHS.items()]
    show("A 28x28 grid, whose treewidth is 28", rows)


def _more_arguments(parser):
    parser.add_argument("--jobs", type=int, default=1, help="graphs to work on at once")
    parser.add_argument("--every", type=int, default=1, help="take every n-th PACE graph")


if __name__ == "__main__":
    main(__doc__, [pace, tables, speed, grid], _more_arguments)
