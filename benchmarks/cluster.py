"""A table larger than the memory of a Dask cluster's workers, beside XGBoost on the same rows."""

import tempfile
import time
from pathlib import Path

import cloudpickle as pickle
import dask.dataframe as dd
import pandas as pd
from distributed import Client, LocalCluster, get_task_stream
from sklearn.metrics import log_loss

from benchmarks.measuring import in_new_process, main, peak_bytes, show
from benchmarks.scale import planted
from gecpgm import AutoGECClassifier
from gecpgm.data.chunks import Chunks

ROWS_A_FILE, COLUMNS = 250_000, [f"x{j}" for j in range(20)]


def table(seed):
    X, y = planted(ROWS_A_FILE, len(COLUMNS), seed=seed)
    return pd.DataFrame(X, columns=COLUMNS).assign(y=y)


def write(folder, n_rows):
    for seed in range(n_rows // ROWS_A_FILE):
        table(seed + 1).to_parquet(Path(folder, f"{seed:03}.parquet"), use_dictionary=False)


def gec(_client, frame):
    model = AutoGECClassifier().fit(frame[COLUMNS], frame["y"])
    return lambda new: model.predict_proba(new)[:, 1]


def xgboost(client, frame):
    from xgboost import dask

    settings = {"objective": "binary:logistic", "tree_method": "hist"}
    frame = frame.persist()
    rows = dask.DaskQuantileDMatrix(client, frame[COLUMNS], frame["y"])
    return dask.train(client, settings, rows, num_boost_round=100)["booster"].inplace_predict


def _measured(fit, folder, n_workers, memory):
    passes, add_up = [], Chunks.add_up

    def noted(chunks, title, measure, *more):
        total = add_up(chunks, title, measure, *more)
        passes.append((title, *(len(pickle.dumps(each)) / 1e3 for each in (measure, total))))
        return total

    Chunks.add_up = noted
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    cluster = LocalCluster(n_workers=n_workers, memory_limit=memory, **options)
    with cluster, Client(cluster) as client, get_task_stream() as stream:
        frame, start = dd.read_parquet(folder), time.perf_counter()
        predict = fit(client, frame)
        seconds, peaks = time.perf_counter() - start, client.run(peak_bytes)
    steps = (step for task in stream.data for step in task["startstops"])
    figures = {
        "model": fit.__name__,
        "workers": n_workers,
        "seconds": seconds,
        "in tasks": sum(step["stop"] - step["start"] for step in steps),
        "client MB": peak_bytes() / 1e6,
        "worker MB": max(peaks.values()) / 1e6,
    }
    new = table(0)
    return figures | {"log loss": log_loss(new["y"], predict(new[COLUMNS]))}, passes


def workers(arguments):
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write, folder, arguments.rows)
        (one, _), (two, passes) = (
            in_new_process(_measured, gec, folder, n, "1.5GB") for n in (1, 2)
        )
    show(f"{arguments.rows:,} x 20", [one, two])
    print("One worker over two:", one["seconds"] / two["seconds"])
    show("The passes", pd.DataFrame(passes, columns=["pass", "kB out", "kB back"]))


def peer(arguments):
    """XGBoost holds every row in memory, so it gets a third of the rows, and no limit."""
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write, folder, arguments.rows // 3)
        ours, theirs = (in_new_process(_measured, fit, folder, 2, 0)[0] for fit in (gec, xgboost))
    show(f"{arguments.rows // 3:,} x 20", [ours, theirs])
    print("Ratios:", {name: ours[name] / theirs[name] for name in ("seconds", "log loss")})


if __name__ == "__main__":
    main(__doc__, [workers, peer], lambda p: p.add_argument("--rows", type=int, default=30_000_000))
