"""What monotone constraints cost on credit-g, and whether a sweep finds a violation."""

import numpy as np
import pandas as pd

from benchmarks.measuring import data_file, main, show
from benchmarks.protocol import score, split
from gecpgm import AutoGECClassifier

SIGNS = {"credit_amount": -1, "duration": -1, "installment_commitment": -1}  # toward "good"


def largest_rises(model, X):
    """For each row, the most that raising a constrained column adds to the chance of "good"."""
    rises = []
    for column in SIGNS:
        grid = np.linspace(0, 2 * X[column].max(), 60)
        swept = X.loc[X.index.repeat(len(grid))].assign(**{column: np.tile(grid, len(X))})
        p = model.predict_proba(swept)[:, 1].reshape(len(X), -1)
        rises.append((p - np.minimum.accumulate(p, axis=1)).max(axis=1))
    return np.max(rises, axis=0)


def credit(arguments):
    X = pd.read_csv(data_file(arguments.data, "tabular/credit-g.csv.gz"))
    y, rows = X.pop("target"), []
    for seed in range(5):
        train, test = split(y, 1000, seed)
        for name, signs in {"free": None, "constrained": SIGNS}.items():
            model = AutoGECClassifier(monotonic_cst=signs).fit(X.iloc[train], y.iloc[train])
            loss = score(model.predict_proba(X.iloc[test]), model.classes_, y.iloc[test])[1]
            rows.append((name, loss, largest_rises(model, X.iloc[test]).max()))
    found = pd.DataFrame(rows, columns=["model", "log loss", "violation"]).groupby("model")
    show("credit-g, five splits", found.agg({"log loss": "mean", "violation": "max"}))


if __name__ == "__main__":
    main(__doc__, [credit])
