"""The approximations on a 4x4 grid of spins, as coupling grows."""

from functools import partial

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork

from benchmarks.measuring import main, show
from gecpgm.evaluation import posterior_kl
from gecpgm.structure import kikuchi, patches, thin_junction_tree

SIDE, DRAWS = 4, 10
GRID = nx.convert_node_labels_to_integers(nx.grid_2d_graph(SIDE, SIDE))
SPINS = np.array([-1, 1])
CHOICES = {
    "junction tree (exact)": "junction_tree",
    "Kikuchi, 2x2 patches": kikuchi(patches((SIDE, SIDE), 2)),
    "Bethe": "bethe",
    "tree-reweighted": "tree_reweighted",
    "thin tree, cliques of 3": partial(thin_junction_tree, max_clique_size=3),
    "naive Bayes": "independent",
}


def two_classes(coupling, mixed, rng):
    """The classes share their couplings and differ in their fields."""
    signs = rng.choice(SPINS, GRID.number_of_edges()) if mixed else 1
    strengths = coupling * signs * rng.uniform(0.5, 1.5, GRID.number_of_edges())
    for _ in range(2):
        network = DiscreteMarkovNetwork()
        network.add_nodes_from(GRID)
        network.add_edges_from(GRID.edges)
        for edge, strength in zip(GRID.edges, strengths):
            network.add_factors(
                DiscreteFactor(edge, [2, 2], np.exp(strength * np.outer(SPINS, SPINS)))
            )
        network.add_factors(
            *(DiscreteFactor([v], [2], np.exp(rng.normal(0, 0.25) * SPINS)) for v in GRID)
        )
        yield network


def grids(arguments):
    runs = {
        (kind, coupling, seed): posterior_kl(
            list(two_classes(coupling, kind == "mixed", np.random.RandomState(seed))),
            approximations=CHOICES,
        )
        for kind in ("attractive", "mixed")
        for coupling in (0.1, 0.2, 0.4, 0.7, 1.0)
        for seed in range(DRAWS)
    }
    table = pd.concat(runs, names=["kind", "coupling", "seed"])
    means = table.groupby(["kind", "approximation", "coupling"], sort=False)[
        ["kl", "accuracy"]
    ].mean()
    figure, axes = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, layout="constrained")
    for column, kind in zip(axes.T, ("attractive", "mixed")):
        for i, name in enumerate(CHOICES):
            own, style = (
                means.loc[kind, name],
                {"color": f"C{i - 1}", "marker": "o"}
                if i
                else {"color": "black", "ls": ":", "zorder": 5},
            )
            if i:
                column[0].semilogy(own["kl"], **style)
            column[1].plot(own["accuracy"], label=name, **style)
        column[0].set(title=f"{kind} couplings", ylabel="KL (nats)")
        column[1].set(xlabel="mean coupling", ylabel="accuracy")
    figure.legend(
        *axes[1, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(arguments.output / "approximations.png", dpi=90)
    show("Means", means.unstack("coupling"))


if __name__ == "__main__":
    main(__doc__, [grids])
