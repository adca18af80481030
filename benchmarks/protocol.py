"""The small-sample protocol: tables, splits, peers and the summary ratio."""

from __future__ import annotations

import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from benchmarks.measuring import data_file

SIZES, LONG = (100, 1000), 30_000
SEEDS = {100: (0, 1, 2)}  # one split of 100 rows is too noisy; any other size has one
LEAST_CLASS_ROWS = 8
LEFT_OUT = ("colon", "mushroom")  # too few rows; zero error


def read_tables(folder):
    """Every CSV in a folder, as name -> (X, y); the class is the column `target`."""
    tables = {}
    for path in sorted(Path(folder).glob("*.csv*")):
        name = path.name.split(".")[0]
        if name not in LEFT_OUT:
            frame = pd.read_csv(path, keep_default_na=False, na_values=[""])
            frame = frame[frame.groupby("target")["target"].transform("size") >= LEAST_CLASS_ROWS]
            tables[name] = frame.drop(columns="target"), frame["target"]
    return tables


def add_arguments(parser):
    parser.add_argument("--tables", nargs="*", type=Path, default=[], help="more folders of tables")
    parser.add_argument("--jobs", type=int, default=1, help="processes")


def suites(arguments):
    """The tables of each suite, by its name."""
    folders = {"open": "tabular", "everyday": "everyday"}
    found = {name: data_file(arguments.data, folder) for name, folder in folders.items()}
    found |= {folder.name: folder for folder in arguments.tables}
    return {name: read_tables(folder) for name, folder in found.items()}


def long_tables(data):
    adult = read_tables(data_file(data, "tabular"))["adult"]
    return read_tables(data_file(data, "long")) | {"adult": adult}


def split(y, n, seed, n_test=2000):
    size = min(n, int(0.7 * len(y)))
    train, rest = train_test_split(range(len(y)), train_size=size, stratify=y, random_state=seed)
    return train, rest[:n_test]


def score(probabilities, classes, y):
    """Error and log loss; a class that training never saw has probability 0."""
    truth = np.asarray(y)[:, None] == np.asarray(classes)[None, :]
    right = truth[np.arange(len(truth)), probabilities.argmax(axis=1)]
    return 1 - right.mean(), -np.log(np.clip((probabilities * truth).sum(1), 1e-4, 1)).mean()


def with_seconds(X):
    """The table with its dates as seconds, for the peers."""
    dates = X.select_dtypes("datetime")
    return X.assign(**{name: (X[name] - pd.Timestamp(0)).dt.total_seconds() for name in dates})


def prepared(model):
    """Mean-imputed, standardised numbers and one-hot categories, then the model."""
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )
    return make_pipeline(columns, model)


def _log_loss(model, X, y):
    return -score(model.predict_proba(X), model.classes_, y)[1]


def tuned_logistic():
    grid = {"C": np.logspace(-3, 2, 6)}
    return GridSearchCV(LogisticRegression(max_iter=1000), grid, cv=3, scoring=_log_loss)


class SVMGrid(SVC):
    """RBF SVM: 8 settings by 3-fold accuracy, then one 5-fold Platt calibration.

    Calibrating only the winner is the cheapest way to run this grid, so it is the
    hardest version to match in fit time.
    """

    def fit(self, X, y):
        gamma = 1 / (X.shape[1] * X.var())
        grid = {"C": [0.3, 3, 30, 300], "gamma": [gamma / 4, gamma]}
        best = GridSearchCV(SVC(), grid, cv=3, refit=False).fit(X, y).best_params_
        # A class of one row cannot be held out, so for calibration it is given twice.
        y = np.asarray(y)
        lone = np.flatnonzero(pd.Series(y).map(pd.Series(y).value_counts()) == 1)
        X, y = np.vstack([X, X[lone]]), np.concatenate([y, y[lone]])
        folds = list(PredefinedSplit(np.argsort(np.argsort(y, kind="stable")) % 5).split())
        self.model_ = CalibratedClassifierCV(SVC(**best), cv=folds, ensemble=False).fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


def deep_boosting():
    """For long tables, where shallow trees would fall far short."""
    return prepared(HistGradientBoostingClassifier(min_samples_leaf=10))


PEERS = {
    "logistic": lambda: prepared(tuned_logistic()),
    "naive Bayes": lambda: prepared(GaussianNB()),
    "boosting": lambda: prepared(
        HistGradientBoostingClassifier(learning_rate=0.05, max_depth=3, min_samples_leaf=10)
    ),
    "forest": lambda: prepared(RandomForestClassifier(300, random_state=0)),
    "SVM": lambda: prepared(SVMGrid()),
}


class CatBoost(BaseEstimator):
    """With its defaults and its own handling of categories."""

    def fit(self, X, y):
        from catboost import CatBoostClassifier

        self.words_ = list(X.select_dtypes(exclude="number"))
        options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
        self.model_ = CatBoostClassifier(cat_features=self.words_, **options)
        self.classes_ = self.model_.fit(self._filled(X), y).classes_
        return self

    def _filled(self, X):
        return X.fillna(dict.fromkeys(self.words_, "missing"))

    def predict_proba(self, X):
        return self.model_.predict_proba(self._filled(X))


class EBM(BaseEstimator):
    """With 2 outer bags in place of 14, which take too long."""

    def fit(self, X, y):
        from interpret.glassbox import ExplainableBoostingClassifier

        self.model_ = ExplainableBoostingClassifier(outer_bags=2, n_jobs=1)
        self.classes_ = self.model_.fit(X, y).classes_
        return self

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


def attempt(make, X, y, new):
    """Probabilities for `new`, their classes, CPU seconds to fit, and the interactions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.process_time()
        model = make().fit(X, y)
        seconds = time.process_time() - start
        return (
            model.predict_proba(new),
            model.classes_,
            seconds,
            getattr(model, "interactions_", []),
        )


def _row(name, make, table, X, y, n, seed):
    train, test = split(y, n, seed, 2000 if n in SIZES else 10_000)
    p, classes, seconds, found = attempt(make, X.iloc[train], y.iloc[train], X.iloc[test])
    return table, n, seed, name, *score(p, classes, y.iloc[test]), seconds, len(found) / X.shape[1]


def run(models, tables, sizes=SIZES, jobs=1):
    """A row for each table, size, seed and model."""
    rows = Parallel(jobs, batch_size=1)(
        delayed(_row)(name, make, table, X, y, n, seed)
        for name, make in models.items()
        for n in sizes
        for table, (X, y) in tables.items()
        for seed in SEEDS.get(n, [0])
    )
    columns = ["table", "rows", "seed", "model", "error", "log loss", "seconds", "density"]
    return pd.DataFrame(rows, columns=columns)


def ratios(results, base):
    """Each table's (model + 0.005) / (base + 0.005), from their means over the splits."""
    means = results.groupby(["model", "table", "rows"])[["error", "log loss"]].mean() + 0.005
    return means.div(means.loc[base]).dropna().unstack("rows")


def summary(results, base):
    """Geometric means of `ratios` over the tables."""
    return np.exp(np.log(ratios(results, base)).groupby("model").mean())
