"""How often the 95% bands of `effect` cover a planted truth."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.measuring import main, show
from gecpgm import AutoGECClassifier

LEVELS = dict(zip("abcde", (-0.8, -0.3, 0.0, 0.3, 0.8), strict=True))
TRUTHS = {
    ("curve",): lambda X: np.sin(2 * X.curve),
    ("line",): lambda X: 0.7 * X.line,
    ("kind",): lambda X: X.kind.map(LEVELS).astype(float),
    ("u", "v"): lambda X: 0.9 * X.u * X.v,
}


def covered(n_rows, n_classes, seed):
    """Each term's share of covered points; a pair that was not found has no band."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 4)), columns=["curve", "line", "u", "v"])
    X["kind"] = rng.choice(list(LEVELS), n_rows)
    score = sum(truth(X) for truth in TRUTHS.values())
    loadings = [0, 1] if n_classes == 2 else [-1, 0, 1]
    y = (np.outer(score, loadings) + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    model, found = AutoGECClassifier().fit(X, y), {}
    for features, truth in TRUTHS.items():
        if len(features) == 1 or features in model.interactions_:
            band = model.effect(features, label=n_classes - 1)
            true = truth(band) - truth(X).mean()
            found[" ".join(features)] = true.between(band.lower, band.upper).mean()
    if n_classes == 2:  # beside the least possible: that of a fit which knows all but the slope
        band, centred = model.effect("line"), X.line - X.line.mean()
        error = (centred**2 @ (expit(score) * expit(-score))) ** -0.5
        least = 2 * 1.96 * error * (band.line - X.line.mean()).abs().mean()
        found["line's width"] = (band.upper - band.lower).mean() / least
    return found


def coverage(arguments):
    rows = [
        {"rows": n_rows, "classes": n_classes, **covered(n_rows, n_classes, seed)}
        for n_rows in (300, 1000, 5000)
        for n_classes in (2, 3)
        for seed in range(arguments.seeds)
    ]
    table = pd.DataFrame(rows).groupby(["rows", "classes"]).mean()
    show("Share of points covered", table)


if __name__ == "__main__":
    main(__doc__, [coverage], lambda parser: parser.add_argument("--seeds", type=int, default=5))
