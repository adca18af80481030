"""AutoGECClassifier beside its peers on small samples, and what each of its steps earns."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB

from benchmarks import corpora, protocol
from benchmarks.measuring import data_file, main, show
from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.classifiers import auto
from gecpgm.classifiers.search import trials
from gecpgm.classifiers.search.candidates import CANDIDATES, SMOOTH, STRAIGHT, Candidate
from gecpgm.discovery import ChowLiu, ThinJunctionTree
from gecpgm.evaluation import compare


def _tables(arguments):
    return protocol.read_tables(arguments.tables or data_file(arguments.data, "tabular"))


def peers(arguments):
    models = {"AutoGEC": AutoGECClassifier, "GEC": lambda: GECClassifier(standardize=True)}
    results = protocol.run({**models, **protocol.PEERS}, _tables(arguments))
    for size in protocol.SEEDS:
        table = protocol.ratios(results).xs(size, axis=1, level="rows").drop("logistic")
        show(f"Ratio to tuned logistic regression at {size} rows", table.unstack("model").round(2))
    show("Geometric means", protocol.summary(results).round(3))
    total = results[results["rows"] == 1000].groupby("model")["seconds"].sum()
    show(
        "Total fit time at 1,000 rows",
        pd.DataFrame({"seconds": total, "ratio to SVM": total / total["SVM"]}),
    )


def _variants():
    """For each variant, the attributes to swap while it runs."""

    def only(candidates):
        return {(auto, "CANDIDATES"): list(candidates)}

    def changed(**changes):
        return only(replace(candidate, **changes) for candidate in CANDIDATES)

    attempt = trials.Search.attempt

    def unrefined(*arguments):
        return [replace(attempt(*arguments)[0][0], penalty=1)], []

    pooled = [candidate for candidate in CANDIDATES if candidate.structure is not None]
    six = [
        Candidate("", structure, alone, products, "structure", sharpness=0)
        for structure, alone, products in [
            ("independent", STRAIGHT, None),
            ("independent", SMOOTH, None),
            (ChowLiu(), STRAIGHT, None),
            (ChowLiu(), STRAIGHT, STRAIGHT),
            (ThinJunctionTree(4), STRAIGHT, STRAIGHT),
            (ThinJunctionTree(4), SMOOTH, STRAIGHT),
        ]
    ]
    return {
        "everything": {},
        "no refinement": only(pooled) | {(trials.Search, "attempt"): unrefined},
        "no products": changed(products=None),
        "products only along the tree": only(replace(c, pairs="structure") for c in pooled),
        "no splines": only(
            replace(c, alone=STRAIGHT, products=c.products and STRAIGHT) for c in CANDIDATES
        ),
        "no relevance": changed(sharpness=0),
        "no GEC, shrinking toward 0": changed(structure=None),
        "equal weights": {(auto, "average_weights"): lambda *arguments: arguments[-1]},
        **{f"no {one.name}": only(c for c in CANDIDATES if c is not one) for one in CANDIDATES},
        "six candidates, products within cliques": only(six),
    }


def _run_variant(name, tables):
    if name == "logistic":
        return protocol.run({name: protocol.PEERS[name]}, tables)
    with ExitStack() as stack:
        for (owner, attribute), value in _variants()[name].items():
            stack.enter_context(patch.object(owner, attribute, value))
        return protocol.run({name: AutoGECClassifier}, tables)


def ablation(arguments):
    names, tables = [*_variants(), "logistic"], _tables(arguments)
    runs = Parallel(arguments.jobs)(delayed(_run_variant)(name, tables) for name in reversed(names))
    show("Ablation", protocol.summary(pd.concat(runs)).loc[names[:-1]].round(3))


def extremes(arguments):
    """Very wide, very long, and sparse."""
    for name, folds in (("colon", 5), ("adult", [(np.arange(32_561), np.arange(32_561, 48_842))])):
        X = pd.read_csv(
            data_file(arguments.data, f"tabular/{name}.csv.gz"),
            keep_default_na=False,
            na_values=[""],
        )
        models = {key: protocol.PEERS[key]() for key in ("logistic", "boosting")}
        table = compare(
            {"AutoGEC": AutoGECClassifier(), **models},
            X.drop(columns="target"),
            X["target"],
            cv=folds,
        )
        show(name, table[["accuracy", "log_loss", "seconds"]])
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
    parser.add_argument("--jobs", type=int, default=1, help="for the ablation, which is not timed")


if __name__ == "__main__":
    main(__doc__, [peers, ablation, extremes], _arguments)
