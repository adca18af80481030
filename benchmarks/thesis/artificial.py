"""Figures 2 and 3, and learned structures against given ones."""

import matplotlib.pyplot as plt
import networkx as nx
from sklearn.naive_bayes import BernoulliNB

from benchmarks.measuring import show
from benchmarks.thesis.runs import curves, mean_accuracy_of_draws, randomized, repeat, save, tuned
from gecpgm.datasets import make_markov_classification, make_overlapping_partitions
from gecpgm.discovery import ChordalSearch, ChowLiu, FeatureClustering
from gecpgm.structure import Factorization, split_overlaps

N_TEST = 2500


def figure2(arguments):
    sizes, shrink = ((30, 60), 10) if arguments.quick else ((30, 100, 300, 1000, 5000), 1)

    def one(seed):
        for overlap in (0, 60, 120, 180):
            X, y, cliques = make_overlapping_partitions(
                sizes[-1] + N_TEST,
                n_features=240 // shrink,
                overlap=overlap // shrink,
                random_state=seed,
            )
            models = {
                "NB": BernoulliNB(),
                "LR": tuned("full"),
                "PLR": tuned(Factorization(dict.fromkeys(cliques, 1))),
                "PLR-split": tuned(split_overlaps(cliques, seed)),
                "GEC": tuned(cliques),
                "randomized GEC": randomized(2, seed),
            }
            for n in sizes:
                test = X[-N_TEST:], y[-N_TEST:]
                scores = {
                    name: model.fit(X[:n], y[:n]).score(*test) for name, model in models.items()
                }
                scores["randomized GEC, mean of accuracies"] = mean_accuracy_of_draws(
                    models["randomized GEC"], *test
                )
                for name, score in scores.items():
                    yield {"panel": f"overlap {overlap}", "model": name, "rows": n, "score": score}

    curves(arguments, "figure2", repeat(arguments, "figure2", one))


def figure3(arguments):
    sizes, counts = (
        ((30, 60), (1, 3)) if arguments.quick else ((30, 100, 300, 1000, 5000), (1, 2, 4, 10, 30))
    )

    def one(seed):
        X, y, _ = make_overlapping_partitions(
            sizes[-1] + N_TEST,
            n_partitions=1,
            n_features=60 if arguments.quick else 600,
            random_state=seed,
        )
        for n in sizes:
            for k in counts:
                model, test = randomized(k, seed).fit(X[:n], y[:n]), (X[-N_TEST:], y[-N_TEST:])
                yield {
                    "rows": n,
                    "groups": k,
                    "mean of accuracies": mean_accuracy_of_draws(model, *test),
                    "mean of logits": model.score(*test),
                }

    grouped = repeat(arguments, "figure3", one).groupby(["groups", "rows"])
    figure, axes = plt.subplots(1, 2, figsize=(9.5, 4), layout="constrained")
    for ax, name in zip(axes, ("mean of accuracies", "mean of logits")):
        means, errors = grouped[name].mean().unstack(), grouped[name].sem().unstack()
        ax.imshow(means, cmap="YlGn", vmin=0.5, vmax=1.15, origin="lower", aspect="auto")
        for i, k in enumerate(counts):
            for j, n in enumerate(sizes):
                weight = "bold" if means[n].idxmax() == k else "normal"
                ax.text(
                    j,
                    i,
                    f"{means[n][k]:.3f}\n\u00b1{errors[n][k]:.3f}",
                    ha="center",
                    va="center",
                    size=9,
                    weight=weight,
                )
        ax.set_xticks(range(len(sizes)), sizes)
        ax.set_yticks(range(len(counts)), counts)
        ax.set(title=name, xlabel="training rows", ylabel="random groups")
        show(f"figure3, {name}", means.round(3))
    save(arguments, "figure3", figure)


def learned(arguments):
    """Sixty features that are exactly Markov to a chain of triangles."""
    sizes, graph = (
        (30, 60) if arguments.quick else (30, 100, 300, 1000),
        nx.power(nx.path_graph(9 if arguments.quick else 60), 2),
    )

    def one(seed):
        for covariance, basis in (("tied", "linear"), ("class", "quadratic")):
            X, y = make_markov_classification(
                sizes[-1] + N_TEST, graph, covariance=covariance, random_state=seed
            )
            structures = {
                "given": graph,
                "ChordalSearch": ChordalSearch(),
                "ChowLiu": ChowLiu(),
                "FeatureClustering": FeatureClustering(len(graph) // 3),
                "random groups": randomized(len(graph) // 3, seed).structure,
                "one clique": "full",
            }
            for name, structure in structures.items():
                for n in sizes:
                    score = (
                        tuned(structure, basis=basis)
                        .fit(X[:n], y[:n])
                        .score(X[-N_TEST:], y[-N_TEST:])
                    )
                    yield {
                        "panel": f"{covariance} covariance, {basis} basis",
                        "model": name,
                        "rows": n,
                        "score": score,
                    }

    curves(arguments, "learned", repeat(arguments, "learned", one))
