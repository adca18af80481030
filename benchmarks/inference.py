"""Exact inference beside pyAgrum, loopy propagation beside pyGMs, and approximations' errors."""

import gzip
import tempfile
import time
import warnings
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.measuring import data_file, main, seconds, show
from benchmarks.widths import NETWORKS
from gecpgm import structure as s
from gecpgm.inference import infer, infer_rows, read_network, sample
from gecpgm.structure.formats.networks import parse_evidence
from gecpgm.structure.libraries.pgmpy_models import build_factored_network

APPROXIMATIONS = {
    "exact": None,
    "Bethe": "bethe",
    "Kikuchi on loops": lambda graph: s.kikuchi(s.loop_regions(graph)),
    "tree-reweighted": "tree_reweighted",
    "tree-reweighted, by strength": lambda graph: s.tree_reweighted(graph, "weight"),
    "convex Bethe": "convex_bethe",
    "convex Kikuchi": "convex_kikuchi",
}


def spin_glass(side, coupling, seed=0):
    """A grid of spins, with fields in +-0.5 and couplings in +-`coupling`."""
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side))
    rng, spin = np.random.default_rng(seed), np.array([1.0, -1.0])
    tables = [((v,), np.exp(rng.uniform(-0.5, 0.5) * spin)) for v in graph]
    pair = np.outer(spin, spin)
    tables += [(edge, np.exp(rng.uniform(-coupling, coupling) * pair)) for edge in graph.edges]
    return build_factored_network(tables, {v: [0, 1] for v in graph})


def exact(arguments):
    """Every marginal, given a tenth of the variables; reading the file is not timed."""
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    rows = []
    for name in (name for name in NETWORKS if name != "child"):  # pyAgrum cannot read it
        path = data_file(arguments.data, f"networks/{name}.bif.gz")
        with tempfile.TemporaryDirectory() as folder:
            (plain := Path(folder, "network.bif")).write_bytes(gzip.decompress(path.read_bytes()))
            model, theirs = read_network(path), pyagrum.loadBN(str(plain))
        drawn = sample(model, 1, random_state=0).iloc[0]
        evidence = drawn.sample(frac=0.1, random_state=0).to_dict()

        def ours(model=model, evidence=evidence):
            beliefs = infer(model, evidence=evidence)
            return [beliefs.marginal(v) for v in model]

        def lazy(model=model, theirs=theirs, evidence=evidence):
            engine = pyagrum.LazyPropagation(theirs)
            engine.setEvidence(evidence)
            engine.makeInference()
            return [engine.posterior(v).toarray() for v in model]

        gap = max(np.abs(a - b).max() for a, b in zip(ours(), lazy()))
        rows.append((name, gap, 1000 * seconds(ours, 9), 1000 * seconds(lazy, 9)))
    table = pd.DataFrame(rows, columns=["network", "largest gap", "gecpgm", "pyAgrum"])
    show("Milliseconds for all marginals", table)
    print("In total, as a ratio to pyAgrum:", table["gecpgm"].sum() / table["pyAgrum"].sum())


def rows(arguments):
    """1,000 rows of ten observed and three wanted variables, for three random choices of those."""
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    found = []
    for name in ("alarm", "hepar2", "andes", "pigs"):
        path = data_file(arguments.data, f"networks/{name}.bif.gz")
        with tempfile.TemporaryDirectory() as folder:
            (plain := Path(folder, "network.bif")).write_bytes(gzip.decompress(path.read_bytes()))
            model, theirs = read_network(path), pyagrum.loadBN(str(plain))
        for seed in range(3):
            drawn = sample(model, 1000, random_state=seed).sample(13, axis=1, random_state=seed)
            evidence, wanted = drawn.iloc[:, 3:], list(drawn)[:3]
            start, engine, lazy = time.perf_counter(), pyagrum.LazyPropagation(theirs), []
            engine.setTargets(set(wanted))
            for row in evidence.to_dict("records"):
                engine.updateEvidence(row)
                lazy.append(np.concatenate([engine.posterior(v).toarray() for v in wanted]))
            middle, ours = time.perf_counter(), infer_rows(model, evidence, wanted)
            gap = np.abs(ours.to_numpy() - lazy).max()
            found.append((name, time.perf_counter() - middle, middle - start, gap))
    table = pd.DataFrame(found, columns=["network", "gecpgm", "pyAgrum", "gap"]).groupby("network")
    show("Seconds", table.mean().eval("ratio = gecpgm / pyAgrum"))


def _on_uai(path, approximation, budget):
    infer(spin_glass(3, 0.5), "bethe"), infer(spin_glass(3, 0.5))
    model, stem = read_network(path), str(path).removesuffix(".gz")
    numbers = iter(Path(f"{stem}.MAR").read_text().split()[2:])
    truth = [[float(next(numbers)) for _ in range(int(next(numbers)))] for _ in model]
    evidence = parse_evidence(Path(f"{stem}.evid").read_text(), list(map(len, truth)))
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        found = infer(model, approximation, evidence=evidence, time_budget=budget)
    row = {"network": path.name.split(".")[0], "seconds": time.perf_counter() - start}
    roots = (np.sqrt(found.marginal(v)) - np.sqrt(truth[v]) for v in model if v not in evidence)
    row["Hellinger"] = np.mean([np.sqrt(gaps @ gaps / 2) for gaps in roots])
    return row | {"method": found.method, "converged": found.converged, "log Z": found.log_z}


def uai(arguments):
    """The mean Hellinger distance from the published marginals of 18 networks of UAI 2014."""
    paths = sorted(data_file(arguments.data, "uai2014").glob("*.uai.gz"))
    for name in arguments.approximations:
        tasks = (delayed(_on_uai)(path, name, arguments.budget) for path in paths)
        table = pd.DataFrame(Parallel(arguments.jobs)(tasks)).set_index("network")
        show(f"{name}: the mean error is {table.Hellinger.mean():.4f}", table)


def _arguments(parser):
    names = ["auto", "bethe", "tree_reweighted"]
    parser.add_argument("--approximations", nargs="*", default=names, help="for uai")
    parser.add_argument("--budget", type=float, default=20, help="seconds for each network")
    parser.add_argument("--jobs", type=int, default=1, help="processes")


def loopy(_arguments):
    """It needs `pip install pyGMs`. That runs for two sweeps, and ours until it converges."""
    import pygms
    from pygms.messagepass import LBP

    infer(spin_glass(3, 0.5), "bethe")
    model = spin_glass(100, 0.5)
    beliefs, ours = infer(model, "bethe"), seconds(lambda: infer(model, "bethe"), 3)
    factors = [pygms.Factor([pygms.Var(v, 2) for v in f.scope()], f.values) for f in model.factors]
    theirs = seconds(lambda: LBP(pygms.GraphModel(factors), maxIter=2), 1)
    row = {"our sweeps": beliefs.n_iter, "ours": ours, "pyGMs, two sweeps": theirs}
    show("Seconds of loopy propagation on a 100x100 grid", [row | {"ratio": theirs / ours}])


def errors(arguments):
    models = {f"10x10, coupling {c}": spin_glass(10, c) for c in (0.5, 2)}
    for name in ("Grids_12", "Segmentation_11"):
        models[name] = read_network(data_file(arguments.data, f"networks/{name}.uai"))
    infer(spin_glass(3, 0.5), "bethe")
    for title, model in models.items():
        truth, rows = infer(model), []
        for name, approximation in APPROXIMATIONS.items():
            start = time.perf_counter()
            found = infer(model, approximation)
            row = {"approximation": name, "seconds": time.perf_counter() - start}
            gaps = [(found.marginal(v) - truth.marginal(v)).abs().sum() / 2 for v in model]
            row |= {"marginals": np.mean(gaps), "log Z": found.log_z - truth.log_z}
            rows.append(row | {"sweeps": found.n_iter, "converged": found.converged})
        show(f"{title}: errors, where log Z is {truth.log_z:.2f}", rows)


if __name__ == "__main__":
    main(__doc__, [exact, rows, uai, loopy, errors], _arguments)
