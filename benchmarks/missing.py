"""What it costs to lose a column that training always had."""

import numpy as np
import pandas as pd

from benchmarks.measuring import data_file, main, show
from benchmarks.protocol import read_tables, score, split
from gecpgm import AutoGECClassifier


def _loss(model, X, y):
    return score(model.predict_proba(X), model.classes_, y)[1]


def strongest_column(arguments):
    """Log loss with the strongest column missing, beside that of a refit without it."""
    rows = {}
    for name, (X, y) in read_tables(data_file(arguments.data, "tabular")).items():
        if X.select_dtypes(exclude="number").shape[1]:
            continue
        train, test = split(y, 1000, seed=1)
        model = AutoGECClassifier().fit(X.iloc[train], y.iloc[train])
        lost = X.columns[model.feature_importances_.argmax()]
        rest = X.drop(columns=lost)
        refit = AutoGECClassifier().fit(rest.iloc[train], y.iloc[train])
        filled = _loss(model, X.iloc[test].assign(**{lost: np.nan}), y.iloc[test])
        rows[name] = {"filled": filled, "refit": _loss(refit, rest.iloc[test], y.iloc[test])}
    table = pd.DataFrame(rows).T.eval("ratio = filled / refit")
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    show("Log loss without the strongest column", table)


if __name__ == "__main__":
    main(__doc__, [strongest_column])
