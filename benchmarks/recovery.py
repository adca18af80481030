"""F1 of learned edges, beside pgmpy and pyAgrum. The truth is the moral graph without the class."""

import itertools
import time

import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.causal_discovery import GES, PC, HillClimbSearch
from sklearn.base import clone

from benchmarks import corpora
from benchmarks.measuring import main, show
from gecpgm.discovery import ChordalSearch, NetworkSearch
from gecpgm.structure import as_graph

CLASSES = {"alarm": "INTUBATION", "child": "Disease", "insurance": "Age", "hepar2": "Cirrhosis"}
CURVES = (lambda x: x, np.square, np.abs, lambda x: np.sin(2 * x), lambda x: np.tanh(2 * x))
SHAPES = {
    "tree": lambda seed: nx.random_labeled_tree(16, seed=seed),
    "ring": lambda seed: nx.cycle_graph(16),
    "grid": lambda seed: nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4)),
    "random": lambda seed: nx.gnm_random_graph(16, 20, seed=seed),
}


def f1(graph, truth):
    right = sum(truth.has_edge(*edge) for edge in graph.edges)
    return 2 * right / (len(graph.edges) + len(truth.edges))


def curved_table(skeleton, seed, n_rows=2000):
    """A quarter of the columns are categories, some numbers are skewed, and 1% of rows are wild."""
    rng = np.random.RandomState(seed)
    y, signals, X, truth = rng.randint(2, size=n_rows), {}, {}, nx.empty_graph(skeleton)
    wild = rng.choice(n_rows, n_rows // 100, replace=False)
    for v in sorted(skeleton):
        parents = [u for u in skeleton[v] if u < v]
        truth.add_edges_from(itertools.combinations([v, *parents], 2))
        value = 0.7 * rng.normal(size=n_rows) + y * (rng.rand() < 0.3)
        for u in parents:
            if X[u].dtype == object:
                effect = rng.permutation(3)[signals[u]]
            else:
                effect = CURVES[rng.randint(len(CURVES))](signals[u])
            value += rng.choice([-1, 1]) * rng.uniform(0.5, 1) * effect / effect.std()
        value = (value - value.mean()) / value.std()
        if rng.rand() < 0.25:
            signals[v] = pd.qcut(value, 3, labels=False)
            X[v] = np.array(list("abc"), dtype=object)[signals[v]]
        else:
            signals[v], X[v] = value, np.exp(value) if rng.rand() < 0.2 else value.copy()
            X[v][wild] = rng.normal(scale=50, size=len(wild))
    return pd.DataFrame(X), y, truth


def _ours(kind):
    return lambda data, target: kind().fit(data.drop(columns=target), data[target]).graph_


def _pgmpy(search):
    return lambda data, target: as_graph(clone(search).fit(data).causal_graph_, class_node=target)


def _pyagrum(algorithm):
    def learn(data, target):
        import pyagrum

        learner = pyagrum.BNLearner(data)
        learner.setNumberOfThreads(1)
        getattr(learner, algorithm)()
        arcs = [map(learner.nameFromId, arc) for arc in learner.learnDAG().arcs()]
        moral = nx.moral_graph(nx.DiGraph([tuple(arc) for arc in arcs]))
        return moral.subgraph(set(moral) - {target})

    return learn


LEARNERS = {
    "NetworkSearch": _ours(NetworkSearch),
    "ChordalSearch": _ours(ChordalSearch),
    "pyAgrum hill climbing": _pyagrum("useGreedyHillClimbing"),
    "pyAgrum MIIC": _pyagrum("useMIIC"),
    "pgmpy hill climbing": _pgmpy(HillClimbSearch(scoring_method="bic-d", show_progress=False)),
}
SLOW_LEARNERS = {
    "pgmpy GES": _pgmpy(GES(scoring_method="bic-d")),
    "pgmpy PC": _pgmpy(PC(ci_test="chi_square", n_jobs=1, show_progress=False)),
}


def networks(arguments):
    rows, learners = [], LEARNERS | (SLOW_LEARNERS if arguments.slow else {})
    for name, target in CLASSES.items():
        network = corpora.bayesian_network(arguments.data, name)
        truth, n = as_graph(network, class_node=target), arguments.samples
        drawn = corpora.simulate(network, 5000 * n)
        for start, (learner, learn) in itertools.product(range(n), learners.items()):
            data, began = drawn.iloc[start::n].astype("category"), time.process_time()
            graph = learn(data, target)
            rows.append((name, learner, f1(graph, truth), time.process_time() - began))
    table = pd.DataFrame(rows, columns=["network", "learner", "F1", "CPU seconds"])
    show("Edges found from 5,000 rows", table.groupby(["network", "learner"]).mean().round(2))


def curved(arguments):
    rows = []
    for (shape, build), seed in itertools.product(SHAPES.items(), range(arguments.samples)):
        X, y, truth = curved_table(build(seed), seed)
        for kind in (NetworkSearch, ChordalSearch):
            rows.append((shape, kind.__name__, f1(kind().fit(X, y).graph_, truth)))
    table = pd.DataFrame(rows, columns=["shape", "learner", "F1"])
    scores = table.groupby(["shape", "learner"])["F1"].agg(["mean", "min"])
    show("F1 on 2,000 mixed rows with curves, 1% of them wild", scores.round(2))


def _options(parser):
    parser.add_argument("--samples", type=int, default=1, help="tables drawn from each graph")
    parser.add_argument("--slow", action="store_true", help="also run pgmpy's GES and PC")


if __name__ == "__main__":
    main(__doc__, [networks, curved], _options)
