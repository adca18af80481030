"""Figures 7 and 8 on a stand-in for MediFor, and non-linear sub-models.

MediFor is not public. The stand-in has the same shape: three detectors on each of six
views of one handwritten digit score whether it is odd, and their scores are the features.
"""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import corpora
from benchmarks.measuring import seconds, show
from benchmarks.thesis.runs import curves, repeat, save, tuned
from gecpgm import GECClassifier, plot
from gecpgm.discovery import FeatureClustering, RandomPartitions
from gecpgm.evaluation import metrics

DETECTORS = {
    "linear": LogisticRegression(),
    "bayes": GaussianNB(),
    "neighbours": KNeighborsClassifier(7),
}


def _views(arguments):
    if not arguments.quick:
        return corpora.views(arguments.data)
    rng, y = np.random.RandomState(0), np.arange(400) % 4
    return {
        name: rng.normal(size=(400, 3)) + rng.normal(size=(4, 3))[y] for name in corpora.VIEWS
    }, y


def _stand_in(arguments):
    """The detectors train on 100 rows that nothing else sees, so that they are weak."""
    views, digits = _views(arguments)
    own, rest = train_test_split(
        np.arange(len(digits)), train_size=100, stratify=digits, random_state=0
    )
    scores = {
        f"{view} {name}": make_pipeline(StandardScaler(), detector)
        .fit(X[own], digits[own] % 2)
        .predict_proba(X[rest])[:, 1]
        for view, X in views.items()
        for name, detector in DETECTORS.items()
    }
    return pd.DataFrame(scores), digits[rest] % 2


def figures7and8(arguments):
    X, y = _stand_in(arguments)
    ax = plot.dendrogram(FeatureClustering(6).fit(X, y))
    save(arguments, "figure7", ax.set_title("Detectors of the MediFor stand-in").figure)

    def one(seed):
        for share in (20, 80):
            train, test, y_train, y_test = train_test_split(
                X, y, train_size=share / 100, stratify=y, random_state=seed
            )
            lost = np.random.RandomState(seed).uniform(size=(len(test), 6)).argsort(axis=1) < 3
            tests = {
                "": test,
                ", three views missing": test.mask(lost.repeat(len(DETECTORS), axis=1)),
            }
            for k in (1, 6) if arguments.quick else (1, 2, 3, 6, 9, 18):
                kinds = {
                    "dendrogram": [FeatureClustering(k)],
                    "random groups": [
                        RandomPartitions(k, 1, 5 * seed + i)
                        for i in range(1 if arguments.quick else 5)
                    ],
                }
                for name, learners in kinds.items():
                    models = [tuned(learner).fit(train, y_train) for learner in learners]
                    for suffix, rows in tests.items():
                        found = pd.DataFrame(
                            metrics(y_test, m.predict_proba(rows), m.classes_) for m in models
                        ).mean()
                        for label, key in (("accuracy", "accuracy"), ("AUC", "auc")):
                            yield {
                                "panel": f"stand-in: {label}, {share}% training",
                                "model": name + suffix,
                                "groups": k,
                                "score": found[key],
                            }

    curves(
        arguments,
        "figure8",
        repeat(arguments, "figure8", one),
        x="groups",
        xlabel="groups",
        same_scale=False,
    )


def submodels(arguments):
    """A model for each view, against one on all 649 features, for ten digits."""
    views, y = _views(arguments)
    X, ends = np.hstack(list(views.values())), np.cumsum([view.shape[1] for view in views.values()])
    groups = np.split(np.arange(X.shape[1]), ends[:-1])
    kinds = {
        "SVM": CalibratedClassifierCV(SVC(), ensemble=False),
        "network": MLPClassifier(
            100, solver="lbfgs", alpha=0.1, max_iter=10 if arguments.quick else 100
        ),
    }

    def one(seed):
        for n in (40,) if arguments.quick else (100, 1000):
            train, test, y_train, y_test = train_test_split(
                X, y, train_size=n, stratify=y, random_state=seed
            )
            for kind, estimator in kinds.items():
                for name, structure in (("all features", "full"), ("one a view", groups)):
                    model = GECClassifier(
                        structure, estimator=estimator, standardize=True, random_state=seed
                    )
                    took = seconds(partial(model.fit, train, y_train), repeats=1)
                    yield {
                        "rows": n,
                        "kind": kind,
                        "model": name,
                        "accuracy": model.score(test, y_test),
                        "seconds": took,
                    }

    results = repeat(arguments, "submodels", one, jobs=1).drop(columns="seed")
    show("submodels", results.groupby(["rows", "kind", "model"]).agg(["mean", "sem"]).round(3))
