"""Repeats, the thesis's tuning, and curves with their spread."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from benchmarks.measuring import show
from gecpgm import GECClassifier
from gecpgm.discovery import RandomPartitions


def tuned(structure, **options):
    """One C for all sub-models, by 5-fold accuracy of the combined model."""
    return GECClassifier(
        structure, C=[0.01, 0.1, 1, 10, 100], scoring="accuracy", tol=1e-2, **options
    )


def randomized(n_groups, seed):
    return tuned(RandomPartitions(n_groups, 3, seed))


def mean_accuracy_of_draws(model, X, y):
    """The thesis's Algorithm 1, which averages accuracies where the model averages logits."""
    evidence, regions = model.region_scores(X), model.factorization_.regions
    sums = (
        evidence[:, [regions.index(group) for group in draw]].sum(axis=1)
        for draw in model.learner_.partitions_
    )
    return np.mean(
        [model.classes_[(s + np.log(model.class_prior_)).argmax(axis=1)] == y for s in sums]
    )


def balanced_rows(y, size, rng):
    """Equally many rows of each of two classes, so that even the smallest sample has both."""
    return np.concatenate(
        [rng.permutation(np.flatnonzero(y == k))[: size // 2] for k in np.unique(y)]
    )


def _quietly(one, seed):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PLR is unbalanced on purpose
        return [{**row, "seed": seed} for row in one(seed)]


def repeat(arguments, name, one, jobs=None):
    """`one(seed)` yields rows of results."""
    seeds = range(2 if arguments.quick else arguments.repeats)
    runs = Parallel(jobs or arguments.jobs)(delayed(_quietly)(one, seed) for seed in seeds)
    results = pd.DataFrame([row for rows in runs for row in rows])
    results.to_csv(arguments.output / f"{name}.csv", index=False)
    return results


def curves(
    arguments, name, results, *, x="rows", xlabel="training rows", columns=2, same_scale=True
):
    """A panel for each `panel`, a line for each `model`, and a band of one standard error."""
    panels, models = results["panel"].unique(), list(results["model"].unique())
    n_rows = -(-len(panels) // columns)
    figure, axes = plt.subplots(
        n_rows,
        columns,
        figsize=(4.4 * columns, 3.2 * n_rows + 0.8),
        squeeze=False,
        sharey=same_scale,
        layout="constrained",
    )
    lines = {}
    for ax, panel in zip(axes.ravel(), panels):
        for model, own in results[results["panel"] == panel].groupby("model", sort=False):
            scores, i = own.groupby(x)["score"].agg(["mean", "sem"]), models.index(model)
            (lines[model],) = ax.plot(
                scores["mean"], color=f"C{i}", ls=["-", "--", ":"][i % 3], marker="o", ms=3
            )
            ax.fill_between(
                scores.index,
                scores["mean"] - scores["sem"],
                scores["mean"] + scores["sem"],
                color=f"C{i}",
                alpha=0.15,
                lw=0,
            )
        ax.set(
            xscale="log", title=panel, xlabel=xlabel, ylabel="AUC" if "AUC" in panel else "accuracy"
        )
        ax.set_xticks(ticks := results[x].unique(), ticks)
        ax.minorticks_off()
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=3, frameon=False)
    save(arguments, name, figure)
    show(
        name, results.groupby(["panel", "model", x], sort=False)["score"].mean().unstack().round(3)
    )


def save(arguments, name, figure):
    figure.savefig(arguments.output / f"{name}.png", dpi=85)
    plt.close(figure)
