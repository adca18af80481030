"""How often the 95% bands of `effect`, and the intervals of rows, cover a planted truth."""

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import softmax

from benchmarks.measuring import main, show
from gecpgm import AutoGECClassifier

LEVELS = dict(zip("abcde", (-0.8, -0.3, 0.0, 0.3, 0.8), strict=True))
TRUTHS = {
    ("curve",): lambda X: np.sin(2 * X.curve),
    ("line",): lambda X: 0.7 * X.line,
    ("kind",): lambda X: X.kind.map(LEVELS).astype(float),
    ("u", "v"): lambda X: 0.9 * X.u * X.v,
}


def planted(n_rows, n_classes, rng):
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 4)), columns=["curve", "line", "u", "v"])
    X["kind"] = rng.choice(list(LEVELS), n_rows)
    score = sum(truth(X) for truth in TRUTHS.values())
    scores = np.outer(score, [0, 1] if n_classes == 2 else [-1, 0, 1])
    return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1), softmax(scores, axis=1)


def covered(n_rows, n_classes, seed):
    """Each term's share of covered points; a pair that was not found has no band."""
    rng = np.random.default_rng(seed)
    (X, y, p), (new, _, p_new) = planted(n_rows, n_classes, rng), planted(500, n_classes, rng)
    model, found = AutoGECClassifier().fit(X, y), {"rows": n_rows, "classes": n_classes}
    for features, truth in TRUTHS.items():
        if len(features) == 1 or features in model.interactions_:
            band = model.effect(features, label=n_classes - 1)
            true = truth(band) - truth(X).mean()
            found[" ".join(features)] = true.between(band.lower, band.upper).mean()
    lower, upper = np.moveaxis(model.predict_interval(new), 2, 0)
    found["new rows"] = ((lower <= p_new) & (p_new <= upper)).mean()
    if n_classes == 2:  # beside the Wald band of logistic regression given the true terms
        terms = [X.line, np.sin(2 * X.curve), X.u * X.v, pd.get_dummies(X.kind)]
        design, band = np.column_stack(terms).astype(float), model.effect("line")
        error = np.linalg.inv(design.T * p.prod(axis=1) @ design)[0, 0] ** 0.5
        least = 2 * 1.96 * error * (band.line - X.line.mean()).abs().mean()
        found["line's width"] = (band.upper - band.lower).mean() / least
    return found


def coverage(arguments):
    rows = Parallel(arguments.jobs)(
        delayed(covered)(n_rows, n_classes, seed)
        for n_rows in (300, 30_000)
        for n_classes in (2, 3)
        for seed in range(arguments.seeds * (4 if n_rows == 300 else 1))
    )
    show("Share of points covered", pd.DataFrame(rows).groupby(["rows", "classes"]).mean())


def _arguments(parser):
    parser.add_argument("--seeds", type=int, default=20, help="and four times as many at 300 rows")
    parser.add_argument("--jobs", type=int, default=1, help="processes")


if __name__ == "__main__":
    main(__doc__, [coverage], _arguments)
