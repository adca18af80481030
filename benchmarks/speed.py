"""Fit and prediction time and memory, end to end on one thread, beside scikit-learn."""

import tracemalloc
from functools import partial

import networkx as nx
import numpy as np
from joblib import Parallel, delayed
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from benchmarks import corpora, protocol, release
from benchmarks.measuring import data_file, in_new_process, main, peak_bytes, seconds, show
from gecpgm import AutoGECClassifier, GECClassifier


def chain(n_rows, n_features):
    rng = np.random.default_rng(0)
    y, X = rng.integers(2, size=n_rows), rng.standard_normal((n_rows, n_features))
    for rows in np.array_split(np.arange(n_rows), 1 + n_rows // 5000):
        block = X[rows]
        for j in range(1, n_features):
            block[:, j] += 0.6 * block[:, j - 1]
        X[rows] = block + 0.3 * y[rows, None] * np.cos(np.arange(n_features))
    return X, y


def chains(_arguments):
    (X, y), graph, rows = chain(2000, 1000), nx.path_graph(1000), []
    regions = GECClassifier(graph).fit(X, y).factorization_.regions
    for name, data in (("numeric", X), ("0/1", (X > 0) * 1.0)):

        def loop(data=data):
            return [
                LogisticRegression(solver="liblinear").fit(data[:, region], y) for region in regions
            ]

        ours, theirs = (
            seconds(lambda data=data: GECClassifier(graph).fit(data, y), 9),
            seconds(loop, 3),
        )
        rows.append(
            {"features": name, "ours": ours, "liblinear loop": theirs, "ratio": theirs / ours}
        )
    show("A chain of 1,000 features on 2,000 rows, in seconds", rows)


def prediction(_arguments):
    X, y = chain(100_000, 200)
    models = [model.fit(X[:2000], y[:2000]) for model in (GECClassifier(), LogisticRegression())]
    ours, theirs = (seconds(lambda model=model: model.predict_proba(X), 15) for model in models)
    show(
        "predict_proba on 100,000 by 200",
        [{"ours": ours, "LogisticRegression": theirs, "ratio": ours / theirs}],
    )


def one_row(arguments):
    """EBM needs `pip install interpret-core`. The models take turns, each on a fresh frame."""
    rows = []
    for name, (X, y) in protocol.read_tables(data_file(arguments.data, "everyday")).items():
        train, test = protocol.split(y, 1000, 0, n_test=200)
        models = {"Auto": AutoGECClassifier(), "GEC": GECClassifier(), "EBM": protocol.EBM()}
        for model in models.values():
            model.fit(X.iloc[train], y.iloc[train])
        times = [
            [seconds(partial(model.predict_proba, X.iloc[[i]]), 1) for model in models.values()]
            for i in test
        ]
        auto, gec, ebm = 1000 * np.median(times, axis=0)
        rows.append(
            {"table": name, "columns": X.shape[1], "Auto": auto, "GEC": gec, "EBM": ebm}
            | {"Auto / EBM": auto / ebm, "GEC / EBM": gec / ebm}
        )
    show("predict_proba on one row of a frame, median milliseconds", rows)


def _race(name, X, y, solvers):
    """Every solver gets the loosest tolerance that brings it within 1e-4 of the least loss."""

    def objective(model):
        return log_loss(y, model.predict_proba(X), normalize=False) + (model.coef_**2).sum() / 2

    goal = objective(GECClassifier("full", tol=1e-8).fit(X, y)) * (1 + 1e-4)
    makers = {"gecpgm": lambda tol: GECClassifier("full", tol=tol)}
    for solver in solvers:  # liblinear penalises the intercept, unless that is scaled up
        makers[solver] = lambda tol, s=solver: LogisticRegression(
            solver=s, tol=tol, max_iter=3000, intercept_scaling=10, random_state=0
        )
    times = {}
    for solver, make in makers.items():
        good = (
            tol for tol in 10.0 ** -np.arange(-1, 8, 0.5) if objective(make(tol).fit(X, y)) <= goal
        )
        if (tol := next(good, None)) is not None:
            times[solver] = seconds(lambda make=make, tol=tol: make(tol).fit(X, y), within=3)
    best = min(set(times) - {"gecpgm"}, key=times.get)
    default = seconds(lambda: GECClassifier("full").fit(X, y), within=3)
    return {
        "data": name,
        "shape": X.shape,
        "ours": times["gecpgm"],
        "best": best,
        "its": times[best],
        "ratio": times["gecpgm"] / times[best],
        "ours, default tol": default,
    }


def wide(arguments):
    (images, digits, *_), (posts, groups) = (
        corpora.mnist(arguments.data),
        corpora.newsgroups(arguments.data),
    )
    words, pair = TfidfVectorizer(min_df=3).fit_transform(posts), np.isin(digits, (4, 9))
    two = ["lbfgs", "newton-cg", "liblinear"]
    show(
        "One wide clique at equal loss, in seconds",
        [
            _race("MNIST, 4 against 9", images[pair], digits[pair], [*two, "newton-cholesky"]),
            _race("MNIST, ten digits", images[:10_000], digits[:10_000], two[:2]),
            _race(
                "newsgroups, comp against the rest", words, np.char.startswith(groups, "comp"), two
            ),
            _race("newsgroups, all twenty", words, groups, [*two[:2], "saga"]),
        ],
    )


def scaling(_arguments):
    def cost(n_rows, n_features):
        (X, y), graph = chain(n_rows, n_features), nx.path_graph(n_features)
        took = seconds(lambda: GECClassifier(graph).fit(X, y), within=5)
        tracemalloc.start()
        GECClassifier(graph).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([took, peak])

    base = cost(10_000, 200)
    rows = [
        (name, *cost(*shape) / base)
        for name, shape in (("rows", (100_000, 200)), ("features", (10_000, 2000)))
    ]
    show(
        "Ten times 10,000 rows by 200 features",
        [dict(zip(("more", "time", "memory"), row)) for row in rows],
    )


def _large(kind):
    import gecpgm  # an earlier release's, in a process of `release`

    if kind == "dense":
        X, y = chain(1_000_000, 100)
        size = X.nbytes
    else:
        rng = np.random.default_rng(0)
        y, rows = rng.integers(2, size=10_000), np.repeat(np.arange(10_000), 100)
        words = (20_000 * rng.random(len(rows)) ** (2 + 0.2 * y[rows])).astype(int)
        X = sparse.csr_array((np.ones(len(rows)), (rows, words)), (10_000, 20_000))
        size = X.data.nbytes + X.indices.nbytes
    took = seconds(lambda: gecpgm.GECClassifier().fit(X, y), 1)
    return {
        "input": kind,
        "shape": X.shape,
        "seconds": took,
        "peak GB": peak_bytes() / 1e9,
        "allowed GB": 3 * size / 1e9 + 1,
    }


def memory(_arguments):
    show(
        "Chow-Liu and fit, whole process",
        [in_new_process(_large, kind) for kind in ("dense", "sparse")],
    )
    show("The same in release 0.2", [release.call("f8d42e3", _large, "sparse")])


def threads(_arguments):
    """Beside what two threads gain on plain matrix products, which is the machine's ceiling."""
    square = np.ones((300, 300))

    def multiply(n_jobs):
        work = delayed(lambda: [(square @ square).sum() for _ in range(200)])
        return seconds(lambda: Parallel(n_jobs, prefer="threads")(work() for _ in range(2)))

    (X, y), graph = chain(20_000, 500), nx.path_graph(500)
    one, two = (
        seconds(lambda n=n: GECClassifier(graph, basis="quadratic", n_jobs=n).fit(X, y), 3)
        for n in (1, 2)
    )
    show(
        "A quadratic chain of 500 on 20,000 rows",
        [
            {
                "n_jobs=1": one,
                "n_jobs=2": two,
                "ratio": one / two,
                "ceiling": multiply(1) / multiply(2),
            }
        ],
    )


if __name__ == "__main__":
    main(__doc__, [chains, prediction, one_row, wide, scaling, memory, threads])
