"""AutoGECClassifier as one planted truth gains rows or noise columns. The loss should not jump."""

import numpy as np
import pandas as pd
from scipy.special import expit, rel_entr

from benchmarks import protocol
from benchmarks.measuring import main, show
from gecpgm import AutoGECClassifier

# Beside even steps, each has the two sides of the sizes at which the solver changes its method.
ROWS = (30, 60, 120, 250, 500, 1000, 2000, 2001, 4000, 4001, 10_000, 30_000, 100_000)
COLUMNS = (3, 6, 12, 25, 51, 52, 128, 129, 256, 257, 600, 2000)
N_TEST = 3000


def _measure(n_rows, n_columns, seed):
    """A line, a curve and a pair on the first three columns; a larger table holds a smaller."""
    columns = (
        np.random.RandomState([seed, j]).normal(size=N_TEST + n_rows) for j in range(n_columns)
    )
    X = np.column_stack(list(columns))
    score = X[:, 0] + np.sin(1.5 * X[:, 1]) + X[:, 0] * X[:, 2]
    y = score + np.random.RandomState(seed).logistic(size=len(X)) > 0
    p, _, seconds, found = protocol.attempt(AutoGECClassifier, X[N_TEST:], y[N_TEST:], X[:N_TEST])
    true = expit(np.column_stack([-score, score]))[:N_TEST]
    kl, false = rel_entr(true, p).sum(axis=1).mean(), len(set(found) - {(0, 2)})
    return {"KL": kl, "pair found": (0, 2) in found, "false": false, "seconds": seconds}


def _show(title, shapes, n_seeds):
    found = [
        {"rows": n, "columns": d, **_measure(n, d, seed)}
        for n, d in shapes
        for seed in range(n_seeds)
    ]
    show(title, pd.DataFrame(found).groupby(["rows", "columns"]).mean().round(4))


def rows(arguments):
    _show("KL from the truth, as rows grow", [(n, 10) for n in ROWS], arguments.seeds)


def columns(arguments):
    _show("KL from the truth, as noise columns grow", [(500, d) for d in COLUMNS], arguments.seeds)


if __name__ == "__main__":
    main(
        __doc__, [rows, columns], lambda parser: parser.add_argument("--seeds", type=int, default=3)
    )
