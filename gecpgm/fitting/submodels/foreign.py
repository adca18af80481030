"""A user's own classifiers as sub-models, with their weights and priors.

A region's evidence is its probabilities divided by its prior. Were that wrong, every region would
add the same error again. Class weights, resampling and arguments such as ``priors`` or
``scale_pos_weight`` all move it, so it is read from the fitted model and not from its arguments.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV, PredefinedSplit, RandomizedSearchCV
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from gecpgm.common.seeds import own_stream, plain_seed
from gecpgm.common.types import TINY, Bools, Floats, Ints
from gecpgm.data import Sample, Table
from gecpgm.data.columns import Columns, class_positions, label_list, labels_for_sklearn
from gecpgm.fitting.resources import run_tasks
from gecpgm.fitting.submodels.fitter import FittedRegions
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.outputs import as_outputs
from gecpgm.structure.region import Region, as_region

_MAX_DENSE_ENTRIES = 2**26  # of a sparse block that is made dense for a model that needs that
_CALIBRATION_FOLDS = 5

SubmodelChoice: TypeAlias = (
    BaseEstimator | Callable[[Region], BaseEstimator] | Mapping[Any, BaseEstimator] | None
)


def final_step(model: Any) -> tuple[Any, str]:
    """Return the classifier inside pipelines and searches, and the prefix of its fit parameters."""
    prefix = ""
    while isinstance(model, Pipeline | GridSearchCV | RandomizedSearchCV):
        if isinstance(model, Pipeline):
            name, model = model.steps[-1]
            prefix += f"{name}__"
        else:
            model = model.estimator
    return model, prefix


def takes_weights(model: Any) -> bool:
    """Say whether the classifier in `model` takes weights; an ensemble does if its members do."""
    last = final_step(model)[0]
    if isinstance(last, VotingClassifier | StackingClassifier):
        return all(member == "drop" or takes_weights(member) for _, member in last.estimators)
    return bool(has_fit_parameter(last, "sample_weight"))


def fit_weighted(
    model: Any, X: Any, y: Any, weights: Floats, groups: Any = None, **more: Any
) -> Floats:
    """Fit `model`, and return the weights that it saw.

    Where scikit-learn's metadata routing is on and the classifier has a request, that is obeyed.
    Otherwise the weights go to the final step. Groups go to whatever splits the rows.
    """
    calibrated = isinstance(model, CalibratedClassifierCV)
    last, prefix = final_step(model.estimator if calibrated else model)
    request = None
    if get_config()["enable_metadata_routing"]:
        request = _weights_request(last)
    arguments: dict[str, Any] = {}
    if request is False or (weights == 1).all():
        weights = np.ones(len(weights))
    else:
        name = f"{prefix}sample_weight" if request is None else request
        keyword = "sample_weight" if name is True or last is model else name
        arguments = {keyword: weights} | ({"sample_weight": weights} if calibrated else {})
    if groups is not None:
        arguments |= dict.fromkeys(_names_for_groups(model, routed=request is not None), groups)
    routing = None if request is not None or not arguments else False
    with config_context(enable_metadata_routing=routing), warnings.catch_warnings():
        # The calibrator cannot see that the prefixed weights reach a pipeline's last step.
        warnings.filterwarnings("ignore", "Since .* does not appear to accept sample_weight")
        model.fit(X, y, **arguments, **more)
    return weights


def _weights_request(classifier: Any) -> str | bool | None:
    """Return what a classifier has asked of routing: True, False, an alias, or None for nothing."""
    routing = get_routing_for_object(classifier)
    if not hasattr(routing, "fit"):  # an ensemble, which routes to its members
        return True if routing.consumes("fit", ["sample_weight"]) else None
    return routing.fit.requests.get("sample_weight")  # type: ignore[no-any-return]


def _names_for_groups(model: Any, routed: bool) -> list[str]:
    """Return the argument by which groups reach the outermost part that splits rows, if any."""
    if routed and get_routing_for_object(model).consumes("fit", ["groups"]):
        return ["groups"]
    prefix = ""
    while isinstance(model, Pipeline) and not routed:
        name, model = model.steps[-1]
        prefix += f"{name}__"
    if isinstance(model, GridSearchCV | RandomizedSearchCV):
        splits_by_group = get_routing_for_object(model.cv).consumes("split", ["groups"])
        return [f"{prefix}groups"] if splits_by_group else []
    return [f"{prefix}groups"] if has_fit_parameter(model, "groups") else []


def built_in_prior(model: Any, X: Any, y: Ints, weights: Floats, labels: np.ndarray) -> Floats:
    """Return the prior of each of `labels`, for a model that was fitted to these rows."""
    seen = class_positions(model.classes_, labels)
    shares = _bayes_rule_prior(final_step(getattr(model, "best_estimator_", model))[0])
    if shares is None:
        is_of_class = (y == seen[:, None]) * weights
        shares = _self_consistent_prior(np.nan_to_num(model.predict_proba(X)), is_of_class)
    prior = np.full(len(labels), TINY)
    prior[seen] = np.maximum(shares, TINY)
    return prior


def _bayes_rule_prior(model: Any) -> Floats | None:
    """Return the prior that a generative model multiplies its densities by."""
    if isinstance(model, GaussianNB):
        return np.asarray(model.class_prior_)
    if isinstance(model, BernoulliNB | CategoricalNB | MultinomialNB):
        return np.asarray(np.exp(model.class_log_prior_))
    if isinstance(model, LinearDiscriminantAnalysis | QuadraticDiscriminantAnalysis):
        return np.asarray(model.priors_)
    return None


def _self_consistent_prior(probabilities: Floats, is_of_class: Floats) -> Floats:
    """Return the class shares that equal the mean prediction on rows mixed in those shares.

    A posterior averages to its prior. So the prior is the stationary distribution of the matrix
    whose row k is the mean prediction for class k. A model that errs on less than a row a class
    fits many priors, and gets the one nearest to its mean prediction.
    """
    totals = is_of_class @ probabilities  # (classes, classes)
    confusion = totals / totals.sum(axis=1, keepdims=True).clip(TINY)
    imbalance, mean = confusion.T - np.eye(len(totals)), totals.sum(axis=0)
    inverse = linalg.pinv(imbalance, atol=len(totals) / len(probabilities))
    prior = (mean - inverse @ imbalance @ mean).clip(TINY)
    return np.asarray(prior / prior.sum())


def class_weights_of(model: Any, y: Ints, weights: Floats, labels: np.ndarray) -> Floats:
    """Return the factor by which a model's ``class_weight`` multiplies each of `labels`."""
    given = getattr(final_step(model)[0], "class_weight", None)
    if isinstance(given, dict):
        return np.array([given.get(label, 1.0) for label in labels.tolist()], float)
    factors, present = np.ones(len(labels)), np.unique(y)
    factors[present] = compute_class_weight(given, classes=present, y=y, sample_weight=weights)
    return factors


@dataclass(frozen=True)
class Inputs:
    """Rows as the sub-models get them: encoded functions, or the user's own columns."""

    data: Any  # (rows, columns)
    starts: Ints  # where each feature's columns begin
    missing: sparse.csc_array  # (rows, features)
    functions: BasisFunctions | None = None

    @classmethod
    def encoded(cls, table: Table, functions: BasisFunctions) -> Inputs:
        values = functions.transform(table).T
        return cls(values, functions.starts, table.missing().tocsc(), functions)

    @classmethod
    def raw(cls, columns: Columns) -> Inputs:
        data: Any = columns.matrix if columns.frame is None else columns.frame
        if columns.labels is not None:
            data = pd.DataFrame(data, columns=pd.Index(columns.labels, tupleize_cols=False))
        elif columns.frame is not None:
            data = data.to_numpy()
        if sparse.issparse(data):
            missing = Table(data, np.empty(0, int), True).missing().tocsc()
        else:
            missing = sparse.csc_array(np.asarray(pd.isna(data)), dtype=float)
        return cls(data, np.arange(data.shape[1] + 1), missing)

    def take(self, rows: Any) -> Inputs:
        data = getattr(self.data, "iloc", self.data)[rows]
        return Inputs(data, self.starts, self.missing[rows], self.functions)

    def observed(self, region: Region) -> Bools:
        return self.missing[:, list(region)].sum(axis=1) < len(region)  # type: ignore[no-any-return]

    def block(self, region: Region, rows: Ints, model: Any) -> Any:
        columns: Any = np.concatenate([np.arange(*self.starts[j : j + 2]) for j in region])
        if not sparse.issparse(self.data):
            # A text vectorizer wants its one column flat.
            flat = len(columns) == 1 and not get_tags(_first_step(model)).input_tags.two_d_array
            picked = getattr(self.data, "iloc", self.data)[:, columns[0] if flat else columns]
            return getattr(picked, "iloc", picked)[rows]
        block = self.data[:, columns].tocsr()[rows]
        if not get_tags(model).input_tags.sparse and len(columns) * len(rows) <= _MAX_DENSE_ENTRIES:
            return block.toarray()
        block.indices, block.indptr = block.indices.astype(np.int32), block.indptr.astype(np.int32)
        return block


def _first_step(model: Any) -> Any:
    while isinstance(model, Pipeline | CalibratedClassifierCV):
        model = model.steps[0][1] if isinstance(model, Pipeline) else model.estimator
    return model


@dataclass(frozen=True)
class ForeignRegions:
    """A user's own classifiers, one fitted to each region."""

    functions: BasisFunctions | None  # None if the models get the user's own columns
    regions: tuple[Region, ...]
    models: tuple[Any, ...]  # None where the rows that observe a region hold one class
    log_priors: Floats  # (regions, classes), as each model saw them
    floor: float
    labels: np.ndarray  # what the models call each class

    def _evidence_of(self, r: int, inputs: Inputs) -> Floats:
        model, region = self.models[r], self.regions[r]
        evidence = np.zeros((self.log_priors.shape[1], inputs.data.shape[0]))
        rows = np.flatnonzero(inputs.observed(region))
        if model is not None and len(rows):
            p = np.nan_to_num(model.predict_proba(inputs.block(region, rows, model)))
            # A hard 0 would be a veto. No model can know a chance to be below one in its rows.
            p = np.where((p <= 0).any(axis=1, keepdims=True), np.maximum(p, self.floor), p)
            seen = class_positions(model.classes_, self.labels)
            logs = np.log(p / p.sum(axis=1, keepdims=True)) - self.log_priors[r, seen]
            evidence[np.ix_(seen, rows)] = logs.T
        return evidence

    def log_ratios(self, inputs: Inputs) -> Floats:
        """Return log P(y | x[r]) - log P(y) for each region r: (regions, classes, rows)."""
        return np.array([self._evidence_of(r, inputs) for r in range(len(self.regions))])

    def evidence(self, inputs: Inputs) -> Floats:
        """Return each region's evidence, of shape (regions, outputs, rows)."""
        return as_outputs(self.log_ratios(inputs))

    def pooled_evidence(self, inputs: Inputs, counts: Floats) -> Floats:
        total = sum(count * self._evidence_of(r, inputs) for r, count in enumerate(counts))
        return as_outputs(np.asarray(total))


def choose_models(estimator: Any, regions: Sequence[Region], seed: Any) -> list[Any]:
    """Return a seeded, unfitted classifier for each region, as the argument `estimator` says."""
    models, listed = [], estimator if isinstance(estimator, Mapping) else {}
    seed = plain_seed(seed)
    by_set = {frozenset(as_region(key)): value for key, value in listed.items()}
    for region in regions:
        model = estimator
        if isinstance(estimator, Mapping):
            if (model := by_set.get(frozenset(region))) is None:
                raise ValueError(f"estimator has no classifier for the region {region!r}.")
        elif callable(estimator) and not hasattr(estimator, "fit"):
            model = estimator(region)
        is_estimator = hasattr(model, "fit") and not isinstance(model, type)
        if not is_estimator or get_tags(model).estimator_type != "classifier":
            raise TypeError(
                "estimator must be a scikit-learn classifier, or a function from a region to one; "
                f"got {model!r}."
            )
        model = clone(model)
        seeds = {k: v for k, v in model.get_params().items() if k.endswith("random_state")}
        unseeded = [name for name, value in seeds.items() if value is None]
        models.append(model.set_params(**dict.fromkeys(unseeded, seed)))
    return models


def fit_foreign(
    models: Sequence[Any],
    regions: Sequence[Region],
    inputs: Inputs,
    sample: Sample,
    classes: np.ndarray,
    n_jobs: int | None,
    verbose: int = 0,
) -> FittedRegions[ForeignRegions]:
    """Fit a model to each region, and find the factor by which they reweight each class.

    Class weights or priors of the models' own cause that factor. Their evidence leaves it out, so
    that the pooled prior can apply it once. If the models disagree, it is their geometric mean.
    """
    needs_codes = any(map(_needs_codes, models))
    labels = np.arange(len(classes)) if needs_codes else labels_for_sklearn(classes)

    def tasks() -> Any:
        for model, region in zip(models, regions, strict=True):
            rows = np.flatnonzero(inputs.observed(region))
            block = inputs.block(region, rows, model)
            fresh = clone(model) if labels is classes else _with_coded_weights(model, classes)
            yield fresh, block, sample.y[rows], sample.weights[rows], labels

    fits = run_tasks(_fit_one, tasks(), [1] * len(regions), n_jobs, verbose, threads=False)
    fitted, priors, shifts = zip(*fits, strict=True)
    floor = 1 / (len(sample) + sample.n_classes)
    foreign = ForeignRegions(
        inputs.functions, tuple(regions), fitted, np.log(priors), floor, labels
    )
    log_shifts = [np.log(shift.clip(TINY)) for shift in shifts if shift is not None]
    shift = np.exp(np.mean(log_shifts or [np.zeros(len(labels))], axis=0))
    return FittedRegions(foreign, prior_shift=shift)


def _needs_codes(model: Any) -> bool:
    """Return whether a model contains XGBoost, which takes no labels but 0, 1 and so on."""
    parts = (model, *model.get_params().values())
    return any(type(part).__module__.startswith("xgboost.") for part in parts)


def _with_coded_weights(model: Any, classes: np.ndarray) -> Any:
    """Return a clone whose class weights name the classes by position."""
    coded = {}
    for name, weights in model.get_params().items():
        if name.split("__")[-1] == "class_weight" and isinstance(weights, dict):
            codes = class_positions(list(weights), classes).tolist()
            if -1 in codes and not set(codes) >= set(range(len(classes))):
                raise ValueError(
                    f"The estimator's {name} names {list(weights)}, but the classes are "
                    f"{label_list(classes)}."
                )
            coded[name] = dict(zip(codes, weights.values(), strict=True))
    return clone(model).set_params(**coded)


def _fit_one(task: tuple[Any, Any, Ints, Floats, np.ndarray]) -> tuple[Any, Floats, Floats | None]:
    """Fit one model; return it, its built-in prior, and that prior over the classes' shares."""
    model, X, y, weights, labels = task
    if len(np.unique(y)) < 2:
        return None, np.ones(len(labels)), None
    if not takes_weights(model):
        if any(np.ptp(weights[y == k]) for k in np.unique(y)):
            name = type(final_step(model)[0]).__name__
            raise ValueError(f"sample_weight cannot be passed to {name} here.")
        weights = np.ones(len(y))  # class weights still act, once, through the pooled prior
    shift: Floats = np.ones(len(labels))
    if calibrate := not hasattr(model, "predict_proba"):
        shift = class_weights_of(model, y, weights, labels)  # calibration would undo them
        # A class of one row cannot be held out, so it is given twice.
        rows = np.append(np.arange(len(y)), np.flatnonzero(np.bincount(y)[y] == 1))
        X, y, weights = getattr(X, "iloc", X)[rows], y[rows], weights[rows]
        rank_by_class = np.argsort(np.lexsort((own_stream().random(len(y)), y)))
        folds = list(PredefinedSplit(rank_by_class % _CALIBRATION_FOLDS).split())
        model = CalibratedClassifierCV(model, cv=folds, ensemble=False)
    weights = fit_weighted(model, X, labels[y], weights)
    shares = np.bincount(y, weights, len(labels)) / weights.sum()
    if calibrate:
        return model.set_params(cv=_CALIBRATION_FOLDS), shares.clip(TINY), shift
    prior = built_in_prior(model, X, y, weights, labels)
    return model, prior, np.divide(prior, shares, out=shift, where=shares > 0)
