"""The approximations on grids, dense random graphs and real tables, and their tools at size."""

import time
import warnings
from functools import partial

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork

from benchmarks import protocol
from benchmarks.measuring import data_file, main, seconds, show
from gecpgm import CollapseWarning, GECClassifier
from gecpgm import structure as s
from gecpgm.discovery import GraphicalLasso
from gecpgm.evaluation import best_counts, posterior_kl

DRAWS, COUPLINGS = 10, (0.1, 0.2, 0.4, 0.7, 1.0)
SPINS = np.array([-1, 1])
GRAPHS = {
    "4x4 grid": lambda seed: nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4)),
    "14 nodes, half of all edges": lambda seed: nx.gnp_random_graph(14, 0.5, seed),
}
CHOICES = {
    "junction tree": "junction_tree",
    "tree-reweighted": "tree_reweighted",
    "tree-reweighted, by strength": partial(s.tree_reweighted, weight="weight"),
    "thin tree, cliques of 3": partial(s.thin_junction_tree, max_clique_size=3),
    "convex Bethe": "convex_bethe",
    "convex Kikuchi": "convex_kikuchi",
    "convex Kikuchi on loops": lambda graph: s.convexify(s.kikuchi(s.loop_regions(graph))),
    "Kikuchi on loops": lambda graph: s.kikuchi(s.loop_regions(graph)),
    "join graph, clusters of 4": partial(s.join_graph, max_clique_size=4),
    "convex join graph": lambda graph: s.convexify(s.join_graph(graph, 4)),
    "Kikuchi": "kikuchi",
    "Bethe": "bethe",
    "naive Bayes": lambda graph: nx.empty_graph(graph),
}
DRAWN = ["tree-reweighted", "thin tree, cliques of 3", "convex Bethe", "Kikuchi on loops", "Bethe"]


def two_classes(n_nodes, factors, rng):
    """The classes share these (scope, table) factors, and differ in their fields."""
    for _ in range(2):
        network = DiscreteMarkovNetwork()
        network.add_nodes_from(range(n_nodes))
        network.add_edges_from(scope for scope, _ in factors if len(scope) == 2)
        fields = [((v,), np.exp(rng.normal(0, 0.25) * SPINS)) for v in range(n_nodes)]
        network.add_factors(*(DiscreteFactor(r, [2] * len(r), t) for r, t in factors + fields))
        yield network


def _spin_glass(graph, coupling, mixed, seed):
    rng = np.random.RandomState(seed)
    signs = rng.choice(SPINS, graph.number_of_edges()) if mixed else 1
    strengths = coupling * signs * rng.uniform(0.5, 1.5, graph.number_of_edges())
    tables = [np.exp(strength * np.outer(SPINS, SPINS)) for strength in strengths]
    classes = list(two_classes(len(graph), list(zip(graph.edges, tables)), rng))
    best = {"best counts on Bethe's regions": best_counts(classes, "bethe")}
    return posterior_kl(classes, approximations=CHOICES | best)


def spins(arguments):
    runs = {
        (name, kind, coupling, seed): _spin_glass(make(seed), coupling, kind == "mixed", seed)
        for name, make in GRAPHS.items()
        for kind in ("attractive", "mixed")
        for coupling in COUPLINGS
        for seed in range(DRAWS)
    }
    table = pd.concat(runs, names=["graph", "kind", "coupling", "seed"])
    means = table["kl"].groupby(["graph", "kind", "approximation", "coupling"], sort=False).mean()
    show("Mean KL", means.unstack("coupling"))
    worst = means.groupby(["graph", "approximation"], sort=False).max().unstack("graph")
    show("The worst of those means", worst)
    figure, axes = plt.subplots(
        2, 2, figsize=(9, 6.5), sharex=True, sharey=True, layout="constrained"
    )
    for row, name in zip(axes, GRAPHS):
        for ax, kind in zip(row, ("attractive", "mixed")):
            for choice, marker in zip(DRAWN, "os^vD"):
                ax.semilogy(means[name, kind, choice], marker=marker, label=choice)
            ax.semilogy(means[name, kind, "naive Bayes"], "k:", label="naive Bayes")
            ax.set(title=f"{name}; {kind}", ylim=(1e-6, 300))
    figure.supylabel("KL from the exact posterior (nats)")
    for ax in axes[1]:
        ax.set_xlabel("mean coupling")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(arguments.output / "approximations.png", dpi=90)


def _on_a_table(X, y, seed):
    train, test = protocol.split(y, 1000, seed)
    graph = GraphicalLasso().fit(X.iloc[train], y.iloc[train]).graph_
    settings = {name: {"approximation": choice} for name, choice in CHOICES.items()}
    for name in ("Bethe", "Kikuchi"):
        settings[f"{name}, balanced"] = {**settings[name], "pooling": "balanced"}
    for name in ("junction tree", "tree-reweighted"):
        settings[f"{name}, tempered"] = {**settings[name], "pooling": "tempered"}
    for name, own in settings.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model = GECClassifier(graph, standardize=True, **own).fit(X.iloc[train], y.iloc[train])
        p = model.predict_proba(X.iloc[test])
        error, loss = protocol.score(p, model.classes_, y.iloc[test])
        yield name, 1 - error, loss, any(each.category is CollapseWarning for each in caught)


def tables(arguments):
    """Every table whose columns are all numbers."""
    found = {}
    for folder in ("tabular", "long"):
        found |= protocol.read_tables(data_file(arguments.data, folder))
    colon = pd.read_csv(data_file(arguments.data, "tabular/colon.csv.gz"))
    found["colon"] = colon.drop(columns="target"), colon["target"]
    rows = [
        (table, *row)
        for table, (X, y) in found.items()
        if X.select_dtypes(exclude="number").empty
        for seed in protocol.SEEDS[100]
        for row in _on_a_table(X, y, seed)
    ]
    results = pd.DataFrame(rows, columns=["table", "model", "accuracy", "log loss", "warned"])
    for column in ("accuracy", "log loss", "warned"):
        means = results.pivot_table(column, "model", "table", sort=False)
        show(f"Mean {column}", means.assign(mean=means.mean(axis=1)).round(3))


def _read_uai(path):
    """The factors of a UAI file of two-state variables; pgmpy's reader rejects its exponents."""
    words = iter(path.read_text().split()[1:])
    states = [next(words) for _ in range(int(next(words)))]

    def lists(n, kind):
        return [[kind(next(words)) for _ in range(int(next(words)))] for _ in range(n)]

    scopes = lists(int(next(words)), int)
    return len(states), list(zip(map(tuple, scopes), lists(len(scopes), float)))


def sampled(arguments):
    n_nodes, factors = _read_uai(data_file(arguments.data, "networks/Grids_12.uai"))
    classes = list(two_classes(n_nodes, factors, np.random.RandomState(0)))
    start = time.perf_counter()
    table = posterior_kl(classes, approximations=CHOICES, n_samples=10_000, random_state=0)
    show(f"Grids_12, 10,000 samples, in {time.perf_counter() - start:.0f} s", table)


def convexifying(arguments):
    counts = {
        "Bethe, 100x100 grid": s.bethe(nx.grid_2d_graph(100, 100)),
        "Bethe, 20,000 random edges": s.bethe(nx.gnm_random_graph(5000, 20_000, 0)),
        "Kikuchi, 3x3 patches of 70x70": s.kikuchi(s.patches((70, 70), 3, 1)),
    }
    steps = (s.validate, s.convexify)
    rows = {
        name: [len(own), *(seconds(partial(step, own), 1) for step in steps)]
        for name, own in counts.items()
    }
    show("Seconds", pd.DataFrame(rows, ["regions", "validate", "convexify"]).T)


if __name__ == "__main__":
    main(__doc__, [spins, tables, sampled, convexifying])
