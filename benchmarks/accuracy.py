"""AutoGECClassifier beside its peers and its last release, on small, long and planted tables."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, rel_entr
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB

from benchmarks import corpora, protocol, release, work
from benchmarks.measuring import NoData, data_file, main, show
from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.discovery import InteractionSearch
from gecpgm.evaluation import compare

OURS = {
    "Auto": AutoGECClassifier,
    "Auto, all pairs": partial(AutoGECClassifier, interactions="all"),
    "smooth GEC": partial(GECClassifier, InteractionSearch(), basis="smooth", pooling="tempered"),
}
SLOW_PEERS = {
    "CatBoost": protocol.CatBoost,
    "EBM": protocol.EBM,
}  # too slow on many classes or columns


def small(arguments):
    """The peers CatBoost and EBM need `pip install catboost interpret-core`."""
    for suite, tables in protocol.suites(arguments).items():
        binary = {
            n: (X, y) for n, (X, y) in tables.items() if y.nunique() == 2 and X.shape[1] <= 100
        }
        runs = {"release": partial(release.call, arguments.release, release.run, tables)}
        for models, own in ((OURS | protocol.PEERS, tables), (SLOW_PEERS, binary)):
            for name, make in models.items():
                runs[name] = partial(protocol.run, {name: make}, own, jobs=arguments.jobs)
        files = {name: arguments.output / f"{suite} {name}.csv" for name in runs}
        for name in runs if arguments.models is None else arguments.models:
            runs[name]().to_csv(files[name], index=False)
        if not all(files[name].exists() for name in ("release", "Auto", "logistic")):
            raise NoData("the summary needs runs of release, Auto and logistic in --output.")
        results = pd.concat([pd.read_csv(file) for file in files.values() if file.exists()])
        _summarise(f"{suite}, {len(tables)} tables", results)
        if set(SLOW_PEERS) & set(results["model"]):
            two = protocol.summary(results[results["table"].isin(binary)], "logistic")
            show(f"{suite}, {len(binary)} two-class tables: to logistic regression", two.round(3))


def _summarise(title, results):
    results = results[~results["model"].isin(SLOW_PEERS)]
    for base in ("release", "logistic"):
        show(f"{title}: the ratio to {base}", protocol.summary(results, base).round(3))
    by_table = {
        b: protocol.ratios(results, b).loc["Auto", "log loss"] for b in ("release", "logistic")
    }
    show("Auto's log loss, as a ratio to theirs", pd.concat(by_table, axis=1).round(2))
    seconds = (
        results.groupby(["model", "rows", "table"])["seconds"].mean().groupby(["model", "rows"])
    )
    seconds = seconds.sum().unstack()
    relative = (seconds / seconds.loc["release"]).add_prefix("to the release, ")
    show("CPU seconds to fit every table once", seconds.join(relative).round(2))


def long(arguments):
    tables, sizes = protocol.long_tables(arguments.data), [protocol.LONG]
    ours = protocol.run(
        {"Auto": AutoGECClassifier, "boosting": protocol.deep_boosting}, tables, sizes
    )
    results = pd.concat([ours, release.call(arguments.release, release.run, tables, sizes)])
    show("Long tables", results.pivot_table(["log loss", "seconds"], "table", "model"))


def additive(arguments):
    """Real columns, with labels from a smooth additive model: every other term is false."""
    tables = protocol.read_tables(data_file(arguments.data, "everyday"))
    tables |= {name: work.read(name)[:2] for name in work.SOURCES}
    rows = {}
    for name, (X, _) in tables.items():
        rng = np.random.RandomState(len(rows))
        X = X.sample(min(len(X), 10_000), random_state=rng)
        score = sum(_smooth_effect(column, rng) for _, column in protocol.with_seconds(X).items())
        y = 1.5 * (score - score.mean()) / score.std() + rng.logistic(size=len(X)) > 0
        summary = AutoGECClassifier().fit(X, y).summary()
        rows[name] = ", ".join(map(str, [*summary.terms.index, *summary.interactions.index]))
    false = pd.Series(rows, name="false terms")[lambda terms: terms != ""]
    show(f"{len(false)} of {len(rows)} tables show a false term", false.to_frame())


def _smooth_effect(column, rng):
    """A random effect for each level, or a line and a wave of a standardised number."""
    if column.dtype.kind not in "fiu":
        return rng.normal(size=len(column) + 1)[pd.factorize(column)[0]]
    z = np.tanh(((column - column.mean()) / column.std()).fillna(0).to_numpy(float) / 2)
    return 2 * rng.normal() * z + rng.normal() * np.cos(2 * z)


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
    protocol.add_arguments(parser)
    parser.add_argument(
        "--models",
        nargs="*",
        help="rerun only these on the small tables; others are read from --output",
    )
    parser.add_argument("--release", default=release.COMMIT, help="the commit to compare with")


if __name__ == "__main__":
    main(__doc__, [small, long, additive, planted, extremes], _arguments)
