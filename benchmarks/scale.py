"""AutoGECClassifier's time and memory on long and wide tables, beside histogram boosting."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks import protocol
from benchmarks.measuring import in_new_process, main, peak_bytes, show
from gecpgm import AutoGECClassifier


def planted(n_rows, n_columns, n_classes=2, seed=0):
    """Normal columns, of which five matter: by a line, two curves and a pair."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns))
    score = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + (X[:, 4] ** 2 - 1) / 2
    return X, pd.qcut(score + rng.logistic(size=n_rows), n_classes, labels=False)


def warm_up():
    """Load the compiled kernels, which takes a fixed half second in each new process."""
    AutoGECClassifier(interactions=0).fit(*planted(20_000, 5))


def timed(model, X, y):
    start = time.perf_counter()
    return model.fit(X, y), time.perf_counter() - start


def long(arguments):
    warm_up()
    makers = {"Auto": AutoGECClassifier, "boosting": protocol.deep_boosting}
    results = protocol.run(makers, protocol.long_tables(arguments.data), [protocol.LONG])
    (X, y), (new, truth) = planted(1_000_000, 20), planted(100_000, 20, seed=1)
    for name, model in zip(makers, (AutoGECClassifier(), HistGradientBoostingClassifier())):
        model, seconds = timed(model, X, y)
        loss = protocol.score(model.predict_proba(new), model.classes_, truth)[1]
        row = {"table": "1,000,000 x 20", "model": name, "log loss": loss, "seconds": seconds}
        results.loc[len(results)] = row
    table = results.pivot_table(["log loss", "seconds"], "table", "model")
    for figure in ("log loss", "seconds"):
        table[figure, "ratio"] = table[figure, "Auto"] / table[figure, "boosting"]
    show("Long tables", table.sort_index(axis=1))
    print("Geometric mean of the time ratios:", np.exp(np.log(table["seconds", "ratio"]).mean()))


def _footprint(shape):
    warm_up()
    _, seconds = timed(AutoGECClassifier(), *planted(*shape))
    return {"shape": shape, "seconds": seconds, "peak MB": peak_bytes() / 1e6}


def memory(_arguments):
    shapes = (30_000, 15), (300_000, 15), (500, 200), (500, 2000), (500, 4000)
    show("The whole process, to fit", [in_new_process(_footprint, shape) for shape in shapes])


def budget(_arguments):
    warm_up()
    rows = []
    for shape in ((300_000, 15), (1_000_000, 20), (20_000, 15, 20), (500, 2000)):
        for allowed in (2, 5):
            _, seconds = timed(AutoGECClassifier(time_budget=allowed), *planted(*shape))
            rows.append({"shape": shape, "budget": allowed, "ratio": seconds / allowed})
    show("Seconds taken, as a ratio to time_budget (rows, columns, classes)", rows)


def cores(_arguments):
    warm_up()
    rows = []
    for n_rows in (1_000_000, 10_000_000):
        X, y = planted(n_rows, 20)
        (one, slow), (two, quick) = (timed(AutoGECClassifier(n_jobs=n), X, y) for n in (1, 2))
        same = np.array_equal(one.predict_proba(X[:9999]), two.predict_proba(X[:9999]))
        rows.append(
            {"rows": n_rows, "1 job": slow, "2 jobs": quick, "ratio": slow / quick, "same": same}
        )
    show("Seconds, with 20 columns", rows)


def first_use(_arguments):
    times = {}
    with tempfile.TemporaryDirectory() as cache:
        for run in ("compiling", "cached"):
            start, command = time.perf_counter(), [sys.executable, "-m", "gecpgm", "demo"]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run(command, env=environment, cwd=cache, capture_output=True, check=True)
            times[run] = time.perf_counter() - start
    show("Seconds for gecpgm demo", [times])


if __name__ == "__main__":
    main(__doc__, [long, memory, budget, cores, first_use])
