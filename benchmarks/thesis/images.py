"""Figures 5 and 6: MNIST 4 against 9, and Kikuchi patches."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.naive_bayes import BernoulliNB

from benchmarks import corpora
from benchmarks.thesis.runs import balanced_rows, curves, randomized, repeat, save, tuned
from gecpgm import GECClassifier
from gecpgm.structure import Factorization, kikuchi, patches


def schemes(side):
    """For each scheme, the masks of its overlapping groups."""
    row, column = np.indices((side, side)) * 28 // side
    centre = (row >= 7) & (row < 21) & (column >= 7) & (column < 21)
    quadrant, triangle = 2 * (row >= 14) + (column >= 14), 2 * (row > column) + (row + column > 27)
    return {
        "focal": [centre, *(quadrant == i for i in range(4))],
        "diagonal": [centre, *(triangle == i for i in range(4))],
        "grid": [row < 18, row >= 9, column < 18, column >= 9],
    }


def _figure5(arguments):
    figure, axes = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
    for ax, (name, masks) in zip(axes, schemes(28).items()):
        ax.imshow(_cells(masks), cmap="tab10")
        ax.set(title=name, xticks=[], yticks=[])
    save(arguments, "figure5", figure)


def _cells(masks):
    """A number for each combination of groups that a pixel is in."""
    return np.unique(np.tensordot(2 ** np.arange(len(masks)), masks, 1), return_inverse=True)[
        1
    ].reshape(masks[0].shape)


def _models(side, seed):
    """Each model with the panels that show it."""
    everywhere = [*schemes(side), "Kikuchi patches"]
    yield "NB", BernoulliNB(binarize=0.5), everywhere
    yield "LR", tuned("full"), everywhere
    yield "4 random groups", randomized(4, seed), everywhere
    for name, masks in schemes(side).items():
        groups = [tuple(np.flatnonzero(mask)) for mask in masks]
        nine_cells = [np.flatnonzero(_cells(masks) == i) for i in range(9)]
        yield (
            "PLR",
            tuned(nine_cells if name == "grid" else Factorization(dict.fromkeys(groups, 1))),
            [name],
        )
        yield "GEC", tuned(groups, approximation="kikuchi"), [name]
    for basis in ("linear", "quadratic"):
        model = GECClassifier(kikuchi(patches((side, side), 4, 2)), basis=basis, tol=1e-2)
        yield f"4x4 patches, {basis}", model, everywhere[-1:]


def figures5and6(arguments):
    _figure5(arguments)
    if arguments.quick:
        rng, y = np.random.RandomState(0), np.arange(200) % 2
        X = (rng.uniform(size=(200, 36)) < rng.uniform(0.3, 0.7, (2, 36))[y]) * 1.0
        X, y, X_test, y_test = X[:100], y[:100], X[100:], y[100:]
    else:
        X, y, X_test, y_test = corpora.mnist(arguments.data)
        X, y, X_test, y_test = (
            a[np.isin(b, (4, 9))] for a, b in [(X, y), (y, y), (X_test, y_test), (y_test, y_test)]
        )

    def one(seed):
        for n in (20, 40) if arguments.quick else (100, 300, 1000, 5000):
            train = balanced_rows(y, n, np.random.RandomState(seed))
            for name, model, panels in _models(int(X.shape[1] ** 0.5), seed):
                score = model.fit(X[train], y[train]).score(X_test, y_test)
                yield from (
                    {"panel": panel, "model": name, "rows": n, "score": score} for panel in panels
                )

    curves(arguments, "figure6", repeat(arguments, "figure6", one))
