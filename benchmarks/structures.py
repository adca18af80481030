"""Triangulation and structure learning beside networkx and pgmpy."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd

from benchmarks import corpora
from benchmarks.measuring import data_file, in_new_process, main, peak_bytes, seconds, show
from gecpgm import discovery
from gecpgm.structure import junction_tree

CLASSES = {"alarm": "INTUBATION", "child": "Disease", "insurance": "Age"}


def alarms(arguments):
    rows = []
    for name, target in CLASSES.items():
        network = corpora.bayesian_network(arguments.data, name)
        data = corpora.simulate(network, 10 * 2000)
        runs = (data.iloc[start::10] for start in range(10))
        raised = [
            discovery.check_independence(network, run.drop(columns=target), run[target])[
                "rejected"
            ].any()
            for run in runs
        ]
        rows.append({"network": name, "share of 10 runs": np.mean(raised)})
    show("False alarms of check_independence at alpha = 0.05, on 2,000 rows", rows)
    curves = {"straight": lambda m: m, "square": np.square, "sine": lambda m: np.sin(3 * m)}
    rows = []
    for (name, curve), uneven in itertools.product(curves.items(), (False, True)):
        shares = {f"{n:,} rows": _alarm_share(curve, uneven, n) for n in (500, 2000)}
        rows.append({"curve": name, "noise": "uneven" if uneven else "even", **shares})
    show("The same on l - m - r, with l and r curves of m: share of 100 runs", rows)


def _alarm_share(curve, uneven, n_rows):
    rng, raised = np.random.RandomState(0), []
    for _ in range(100):
        m = rng.normal(size=n_rows)
        ends = curve(m) + rng.normal(size=(2, n_rows)) * (0.2 + np.abs(m) / 2 if uneven else 0.5)
        X, y = np.column_stack([ends[0], m, ends[1]]), rng.randint(2, size=n_rows)
        raised.append(discovery.check_independence([[0, 1], [1, 2]], X, y)["rejected"].any())
    return np.mean(raised)


def speed(_arguments):
    from pgmpy.estimators import TreeSearch

    rng, chain = np.random.RandomState(0), nx.path_graph(1000)
    X = (
        pd.DataFrame(rng.randint(2, size=(2000, 100)).cumsum(axis=1) % 3)
        .add_prefix("x")
        .astype("category")
    )
    y = rng.randint(2, size=2000)
    search = TreeSearch(X.assign(y=pd.Categorical(y)), "x0", n_jobs=1)
    pairs = {
        "ChowLiu against pgmpy's TAN search": (
            lambda: discovery.ChowLiu().fit(X, y).clique_tree_,
            lambda: search.estimate("tan", "y", show_progress=False),
        ),
        "junction_tree against networkx's": (
            lambda: junction_tree(chain),
            lambda: nx.junction_tree(chain),
        ),
    }
    times = pd.DataFrame(
        {name: [seconds(f, within=5) for f in pair] for name, pair in pairs.items()},
        ["ours", "peer"],
    ).T
    show("Seconds", times.assign(ratio=times["peer"] / times["ours"]))


def _thin_on_colon(path):
    X = pd.read_csv(path)
    took = seconds(
        lambda: (
            discovery.ThinJunctionTree().fit(X.drop(columns="target"), X["target"]).clique_tree_
        ),
        1,
    )
    return {"seconds": took, "peak GB": peak_bytes() / 1e9}


def memory(arguments):
    show(
        "ThinJunctionTree on colon",
        [in_new_process(_thin_on_colon, data_file(arguments.data, "tabular/colon.csv.gz"))],
    )


if __name__ == "__main__":
    main(__doc__, [alarms, speed, memory])
