"""Held-out scores for several models on the same folds."""

from __future__ import annotations

import numbers
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import BaseEstimator, clone
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_consistent_length, has_fit_parameter
from tqdm import tqdm

from gecpgm.common.messages import listing
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import CrossValidation, Floats, Ints, Seed, TableLike
from gecpgm.data import encode_labels, encode_sample
from gecpgm.data.chunks import Chunks
from gecpgm.data.columns import class_positions
from gecpgm.data.repeats import Repeats
from gecpgm.data.sample import read_weights
from gecpgm.data.schema import ColumnWarning, new_column_warnings
from gecpgm.estimators.auto import AutoGECClassifier
from gecpgm.estimators.clique_bayes import CliqueBayesClassifier
from gecpgm.estimators.gec import GECClassifier
from gecpgm.evaluation.metrics import metrics
from gecpgm.fitting.folds import Split, stratified_splits
from gecpgm.fitting.submodels.foreign import fit_weighted, takes_weights
from gecpgm.model.outputs import per_class

# The default learning curve: its points, and the rows of the first, in all and for each class.
_N_SIZES, _LEAST_ROWS, _LEAST_ROWS_A_CLASS = 5, 20, 3


class Predictions(NamedTuple):
    """A model's held-out predictions and the true labels, concatenated over the folds."""

    y: np.ndarray
    probabilities: Floats  # (rows, classes)
    classes: np.ndarray
    weights: Floats
    groups: np.ndarray | None = None

    @property
    def prior(self) -> Floats:
        totals = np.bincount(class_positions(self.y, self.classes), self.weights, len(self.classes))
        return totals / totals.sum()


def baselines() -> dict[str, BaseEstimator]:
    """Return two baseline classifiers for raw frames: naive Bayes and logistic regression.

    Returns
    -------
    dict of unfitted classifiers

    Examples
    --------
    >>> list(baselines())
    ['naive Bayes', 'logistic regression']
    """
    Cs = [1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2]
    return {
        "naive Bayes": CliqueBayesClassifier("independent"),
        "logistic regression": GECClassifier("full", C=Cs, standardize=True, cv=3, tol=1e-4),
    }


def compare(
    models: Mapping[str, BaseEstimator],
    X: TableLike,
    y: ArrayLike,
    *,
    cv: CrossValidation = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
    offset: str | None = None,
) -> pd.DataFrame:
    """Cross-validate several models on the same folds.

    Parameters
    ----------
    models : mapping of name to classifier
        `baselines` gives two to stand beside yours.
    X, y : data and labels
    cv : int, splitter or list of splits
        An integer is stratified and shuffled, and puts up with rare classes.
    groups : array, optional
        Rows to keep in one fold; passed on to the models that take it.
    sample_weight : array, optional
        Weighs the rows in fitting and in the scores. Every model must take it.
    random_state : int, RandomState or Generator
    verbose : int
        Show a progress bar.
    offset : str, optional
        A column of known log odds: an offset for the models that take one, and else a feature.

    Returns
    -------
    pandas.DataFrame
        A row a model: the mean ``accuracy``, ``log_loss``, ``auc`` and fit ``seconds``
        over the folds, and the first three's deviations, as ``accuracy_std`` and so on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> bool(compare(baselines(), *load_iris(return_X_y=True))["accuracy"].min() > 0.9)
    True
    """
    table, _ = compare_with_predictions(
        models, X, y, cv, groups, sample_weight, random_state, verbose, offset
    )
    return table


def compare_with_predictions(
    models: Mapping[str, BaseEstimator],
    X: TableLike,
    y: ArrayLike,
    cv: CrossValidation = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
    offset: str | None = None,
) -> tuple[pd.DataFrame, dict[str, Predictions]]:
    """Return the table that `compare` gives, and each model's held-out predictions."""
    splits, (classes, codes) = _splits(cv, X, y, groups, random_state), encode_labels(y)
    jobs = [(0, train, test) for train, test in splits]
    results, predicted = _run(models, X, y, groups, sample_weight, jobs, verbose, offset)
    rows = np.concatenate([test for _, test in splits])
    weights = read_weights(sample_weight, len(codes))
    units = None if groups is None else np.asarray(groups)[rows]
    predictions = {
        name: Predictions(classes[codes[rows]], np.vstack(folds), classes, weights[rows], units)
        for name, folds in predicted.items()
    }
    return _summary(results).droplevel("rows"), predictions


def fit_with_predictions(model: AutoGECClassifier, chunks: Chunks) -> Predictions:
    """Fit an `AutoGECClassifier`, and return the held-out predictions behind its `cv_loss_`."""
    held_out = model.fit_chunks(chunks)
    folds, classes = held_out.folds, model.classes_
    probabilities = softmax(per_class(folds.log_prior + held_out.evidence).T, axis=1)
    rows = folds.sample.take(folds.rows)
    return Predictions(classes[rows.y], probabilities, classes, rows.weights, rows.groups)


def learning_curve(
    models: Mapping[str, BaseEstimator],
    X: TableLike,
    y: ArrayLike,
    sizes: Sequence[int] | None = None,
    *,
    cv: CrossValidation = 5,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = 0,
    verbose: int = 0,
    offset: str | None = None,
) -> pd.DataFrame:
    """Cross-validate models on growing, stratified subsets of each fold's training rows.

    Parameters
    ----------
    models, X, y, cv, groups, sample_weight, random_state, verbose, offset
        As in `compare`.
    sizes : sequence of int, optional
        By default five, evenly spaced in the logarithm.

    Returns
    -------
    pandas.DataFrame
        The columns of `compare`, indexed by ``model`` and training ``rows``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> learning_curve(baselines(), *load_iris(return_X_y=True), sizes=[12, 60]).shape
    (4, 7)
    """
    classes, codes = encode_labels(y)
    splits, rng = _splits(cv, X, y, groups, random_state), own_stream(random_state)
    most = min(len(train) for train, _ in splits)
    if sizes is None:
        least = min(max(_LEAST_ROWS, _LEAST_ROWS_A_CLASS * len(classes)), most)
        sizes = np.unique(np.geomspace(least, most, _N_SIZES).round().astype(int)).tolist()
    elif not all(2 <= size <= most for size in sizes):
        raise ValueError(f"sizes must lie from 2 to {most:,}, the rows that every fold trains on.")
    jobs = []
    for train, test in splits:
        order = _stratified_order(rng.permutation(train), codes)
        jobs += [(size, np.sort(order[:size]), test) for size in sizes or ()]
    return _summary(_run(models, X, y, groups, sample_weight, jobs, verbose, offset)[0])


def _stratified_order(rows: Ints, codes: Ints) -> Ints:
    """Return the rows reordered so that every prefix has about the same class shares."""
    labels = pd.Series(codes[rows])
    by_class = labels.groupby(labels)
    progress = by_class.cumcount() / by_class.transform("size")  # through the row's own class
    return rows[np.argsort(progress.to_numpy(), kind="stable")]


def _splits(cv: Any, X: Any, y: Any, groups: Any, random_state: Seed) -> list[Split]:
    codes = encode_labels(y)[1]
    if isinstance(cv, numbers.Integral):
        return stratified_splits(codes, int(cv), groups, random_state, _copies(X, y))
    return list(check_cv(cv, codes, classifier=True).split(codes[:, None], codes, groups))


def _copies(X: Any, y: Any) -> Ints | None:
    """Return labels that mark identical rows, which must share a fold, or None."""
    try:
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            _, _, sample = encode_sample(BaseEstimator(), X, y)
    except (ValueError, TypeError):
        return None  # not a table, such as texts for a pipeline: the models judge it
    return Repeats.find(sample).copies


def _run(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    groups: Any,
    sample_weight: ArrayLike | None,
    jobs: list[tuple[int, Ints, Ints]],
    verbose: int,
    offset: str | None,
) -> tuple[pd.DataFrame, dict[str, list[Floats]]]:
    """Fit and score each model on each job; return the scores and each model's probabilities.

    A job is a point on a learning curve, or 0 without one, and its training and test rows.
    """
    rows, (classes, codes) = [], encode_labels(y)
    predicted: dict[str, list[Floats]] = {name: [] for name in models}
    weights = read_weights(sample_weight, len(codes))
    check_consistent_length(y, weights)
    unable = [name for name, model in models.items() if not takes_weights(model)]
    if unable and sample_weight is not None:
        raise ValueError(f"sample_weight cannot be passed to the model {listing(unable)}.")
    work = [(name, *job) for name in models for job in jobs]
    warned: set[str] = set()
    fullest = max((train for _, train, _ in jobs), key=len, default=None)
    for name, size, train, test in tqdm(work, desc="Evaluating", unit="fit", disable=not verbose):
        model, start = clone(models[name]), time.perf_counter()
        if np.ptp(codes[train]) == 0:
            warnings.warn(
                f"One fold trains on class {classes.tolist()[codes[train[0]]]!r} alone, so it is "
                "scored as always predicting that. Add rows, or groups, of the other classes.",
                stacklevel=4,
            )
            model = DummyClassifier()
        train_groups = None if groups is None else _safe_indexing(groups, train)
        # Column warnings come from the largest fold only; the others would repeat them.
        quiet = warnings.catch_warnings(action="ignore", category=ColumnWarning)
        with new_column_warnings(warned) if train is fullest else quiet:
            X_train, y_train = _safe_indexing(X, train), _safe_indexing(y, train)
            more = {"offset": offset} if offset and has_fit_parameter(model, "offset") else {}
            fit_weighted(model, X_train, y_train, weights[train], train_groups, **more)
        seconds = time.perf_counter() - start
        with warnings.catch_warnings(action="ignore", category=ColumnWarning):
            probabilities = model.predict_proba(_safe_indexing(X, test))
        places = class_positions(model.classes_, classes)  # a fold may lack a rare class
        predicted[name].append(probabilities @ (places[:, None] == np.arange(len(classes))))
        scores = metrics(_safe_indexing(y, test), probabilities, model.classes_, weights[test])
        rows.append({"model": name, "rows": size, **scores, "seconds": seconds})
    return pd.DataFrame(rows), predicted


def _summary(results: pd.DataFrame) -> pd.DataFrame:
    grouped = results.groupby(["model", "rows"], sort=False)
    return grouped.mean().join(grouped.std().drop(columns="seconds").add_suffix("_std"))
