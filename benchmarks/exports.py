"""How closely SQL and ONNX reproduce `predict_proba` on the everyday tables, and how fast."""

import time

import numpy as np
import pandas as pd

from benchmarks import protocol
from benchmarks.measuring import NoData, data_file, main, show
from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.export import to_sql
from tests.export.engines import DATABASES, SERVERS, TABLE, connect, in_onnx, load


def agreement(arguments):
    """Fit on up to 1,000 rows; score 200 others, half of them with a tenth of their cells blank."""
    rows = []
    for name, (X, y) in protocol.read_tables(data_file(arguments.data, "everyday")).items():
        train, test = protocol.split(y, 1000, 0, 200)
        blank = np.random.default_rng(0).random((len(test), X.shape[1])) < 0.1
        new = X.iloc[test].convert_dtypes().mask(blank & (np.arange(len(test)) % 2 == 0)[:, None])
        for kind in (AutoGECClassifier, GECClassifier):
            model = kind().fit(X.iloc[train], y.iloc[train])
            row, expected = {"table": name, "model": kind.__name__}, model.predict_proba(new)
            for engine in (*DATABASES, in_onnx):  # SQL gives NULL for a row that it cannot score
                errors = np.abs(np.asarray(engine(model, new), float) - expected)
                row[engine.__name__] = f"{np.fmax.reduce(errors, axis=None):.0e}"
            rows.append(row | {"kB of SQL": len(to_sql(model, "t", dialect="sqlite")) // 1000})
    show("The largest difference in a probability", rows)


def postgres(_arguments):
    """Twenty curved features and five pairs, beside a logistic regression written by hand."""
    if not SERVERS:
        raise NoData("it must be run by .ci/databases.")
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(100_000, 20))).add_prefix("c")
    score = np.sin(X).sum(axis=1) / 2 + sum(X[f"c{j}"] * X[f"c{j + 5}"] for j in range(5)) / 2
    pairs = [(f"c{j}", f"c{j + 5}") for j in range(5)]
    y = score + rng.logistic(size=len(X)) > 0
    model = AutoGECClassifier(interactions=pairs).fit(X[:10_000], y[:10_000])
    p = f"1 / (1 + EXP(-({' + '.join(f'{rng.normal() / 5} * {name}' for name in X)})))"
    table = '"' + TABLE.replace('"', '""') + '"'
    queries = {
        "by hand": f"SELECT {p} FROM {table}",
        "ours": to_sql(model, TABLE, dialect="postgres"),
    }
    with connect("postgres") as database, database.cursor() as cursor:
        load(cursor, "postgres", X)
        rows = []
        for name, query in list(queries.items()) * 3:
            start = time.perf_counter()
            cursor.execute(query).fetchall()
            rows.append(
                {"query": name, "seconds": time.perf_counter() - start, "kB": len(query) / 1e3}
            )
        jit = cursor.execute("SELECT pg_jit_available()").fetchone()[0]
    best = pd.DataFrame(rows).groupby("query").min()
    show(f"100,000 rows (JIT: {jit})", best.assign(ratio=best.seconds / best.seconds["by hand"]))


if __name__ == "__main__":
    main(__doc__, [agreement, postgres])
