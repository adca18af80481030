"""AutoGECClassifier beside its peers and its first release, on small, long and planted tables."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit, rel_entr
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB

from benchmarks import corpora, protocol, release
from benchmarks.measuring import NoData, data_file, main, show
from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.classifiers.search import plan
from gecpgm.discovery import InteractionSearch
from gecpgm.evaluation import compare


class OneAFeature(AutoGECClassifier):
    def fit(self, X, y):
        self.interactions = X.shape[1]
        return super().fit(X, y)


class WithoutGEC(AutoGECClassifier):
    """Every refinement shrinks toward 0."""

    def fit(self, X, y):
        dense = [replace(candidate, structure=None) for candidate in plan.DENSE]
        with patch.multiple(plan, DENSE=dense, SINGLETONS=replace(plan.SINGLETONS, structure=None)):
            return super().fit(X, y)


OURS = {
    "Auto": AutoGECClassifier,
    "Auto, one interaction a feature": OneAFeature,
    "Auto, all pairs": partial(AutoGECClassifier, interactions="all"),
    "Auto, without the GEC": WithoutGEC,
    "smooth GEC": partial(GECClassifier, InteractionSearch(), basis="smooth", pooling="tempered"),
}
SLOW_PEERS = {
    "CatBoost": protocol.CatBoost,
    "EBM": protocol.EBM,
}  # too slow on many classes or columns


def small(arguments):
    """The peers CatBoost and EBM need `pip install catboost interpret-core`."""
    tables = protocol.read_tables(arguments.tables or data_file(arguments.data, "tabular"))
    binary = {
        name: (X, y) for name, (X, y) in tables.items() if y.nunique() == 2 and X.shape[1] <= 100
    }
    runs = {"release": partial(release.call, arguments.release, release.run, tables)}
    for models, own in ((OURS | protocol.PEERS, tables), (SLOW_PEERS, binary)):
        for name, make in models.items():
            runs[name] = partial(protocol.run, {name: make}, own, jobs=arguments.jobs)
    files = {name: arguments.output / f"small {name}.csv" for name in runs}
    for name in arguments.models or runs:
        runs[name]().to_csv(files[name], index=False)
    results = pd.concat([pd.read_csv(file) for file in files.values() if file.exists()])
    if not {"release", "Auto"} <= set(results["model"]):
        raise NoData("the summary needs a run of release and of Auto in the --output folder.")
    show(
        "Geometric means of the ratio to the release", protocol.summary(results, "release").round(3)
    )
    two = results[results["table"].isin(binary)]
    show(
        f"The same on the {len(binary)} two-class tables", protocol.summary(two, "release").round(3)
    )
    if "logistic" in set(results["model"]):
        for title, own in (("all tables", results), ("the two-class tables", two)):
            show(f"To logistic regression, {title}", protocol.summary(own, "logistic").round(3))
        show("Auto's, by table", protocol.ratios(results, "logistic").loc["Auto"].round(2))
    seconds = results.pivot_table("seconds", "model", "rows", "sum") / len(protocol.SEEDS)
    relative = (seconds / seconds.loc["release"]).add_prefix("to the release, ")
    show("CPU seconds to fit every table once", seconds.join(relative).round(2))
    ours = results[(results["model"] == "Auto") & (results["rows"] == 1000)]
    by_table = protocol.ratios(results, "release").loc["Auto", "log loss"].round(2)
    by_table["sparse splits"] = (ours["density"] <= 1).groupby(ours["table"]).sum()
    show(
        "Auto's log loss, and its splits at 1,000 rows with at most an interaction a feature",
        by_table,
    )


def long(arguments):
    tables = protocol.read_tables(arguments.tables or data_file(arguments.data, "long"))
    if not arguments.tables:
        tables["adult"] = protocol.read_tables(data_file(arguments.data, "tabular"))["adult"]
    models, how = (
        {"Auto": AutoGECClassifier, "boosting": protocol.PEERS["boosting"]},
        ([30_000], [0]),
    )
    results = pd.concat(
        [
            protocol.run(models, tables, *how),
            release.call(arguments.release, release.run, tables, *how),
        ]
    )
    show("Long tables", results.pivot_table(["log loss", "seconds"], "table", "model"))
    seconds = results.groupby("model")["seconds"].sum()
    print(f"Total fit time: {seconds['Auto'] / seconds['boosting']:.1f} times boosting's")


def _plant(kind, n_rows, seed):
    """Twenty columns in a chain of correlation 0.5. Returns rows, true log odds and cliques."""
    X = np.random.RandomState(seed).normal(size=(n_rows, 20))
    for j in range(1, 20):
        X[:, j] = 0.5 * X[:, j - 1] + 0.75**0.5 * X[:, j]
    x, parts = X.T, {}
    if kind == "three pairs":
        parts = {
            (0, 5): x[0] * x[5],
            (2, 11): 1.2 * np.tanh(2 * x[2]) * x[11],
            (8, 14): 1.5 * np.cos(1.5 * x[8]) * np.sin(x[14]),
        }
    elif kind == "a triple":
        parts = {(2, 11, 17): x[2] * x[11] * x[17]}
    mains = x[0] + np.sin(1.5 * x[3]) + 0.5 * (x[6] ** 2 - 1) - 0.7 * x[9]
    return X, mains + sum(parts.values()), set(parts)


def planted(arguments):
    rows = []
    for kind, n, n_fits in (
        ("additive", 1000, 20),
        ("three pairs", 1000, 20),
        ("a triple", 4000, 3),
    ):
        for seed in range(200, 200 + n_fits):
            X, score, truth = _plant(kind, n + 5000, seed)
            y = score[:n] + np.random.RandomState(seed + 1000).logistic(size=n) > 0
            given, true = (X[:n], y, X[n:]), expit(np.column_stack([-score[n:], score[n:]]))
            ours, *_, found = protocol.attempt(AutoGECClassifier, *given)
            theirs, *_ = release.call(arguments.release, protocol.attempt, release.auto, *given)
            kl = [rel_entr(true, p).sum(axis=1).mean() for p in (ours, theirs)]
            share = len(truth & set(found)) / len(truth) if truth else np.nan
            rows.append((kind, *kl, share, len(set(found) - truth)))
    table = pd.DataFrame(rows, columns=["truth", "KL", "the release's KL", "found", "false"])
    show("Planted truths, as means over the fits", table.groupby("truth").mean())


def extremes(arguments):
    """Very wide, and sparse."""
    X = pd.read_csv(data_file(arguments.data, "tabular/colon.csv.gz"))
    models = {key: protocol.PEERS[key]() for key in ("logistic", "boosting")}
    table = compare(
        {"AutoGEC": AutoGECClassifier(), **models}, X.drop(columns="target"), X["target"]
    )
    show("colon", table[["accuracy", "log_loss", "seconds"]])
    posts, groups = corpora.newsgroups(arguments.data)
    pair = np.isin(groups, ["comp.windows.x", "comp.graphics"])
    counts = CountVectorizer(min_df=2).fit_transform(posts[pair])
    logistic = GridSearchCV(
        LogisticRegression(max_iter=1000),
        {"C": np.logspace(-3, 2, 6)},
        cv=3,
        scoring="neg_log_loss",
    )
    models = {
        "AutoGEC": AutoGECClassifier(),
        "logistic": logistic,
        "multinomial naive Bayes": MultinomialNB(),
    }
    table = compare(models, counts, groups[pair], cv=2)
    show(
        f"Two newsgroups, {counts.shape[1]:,} word counts",
        table[["accuracy", "log_loss", "seconds"]],
    )


def _arguments(parser):
    parser.add_argument("--tables", type=Path, help="other CSV files, with the class in `target`")
    parser.add_argument("--jobs", type=int, default=1, help="processes, for the small tables")
    parser.add_argument(
        "--models",
        nargs="*",
        help="rerun only these on the small tables; others are read from --output",
    )
    parser.add_argument("--release", default=release.COMMIT, help="the commit to compare with")


if __name__ == "__main__":
    main(__doc__, [small, long, planted, extremes], _arguments)
