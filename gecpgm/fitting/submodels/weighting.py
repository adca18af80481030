"""Passing row weights and groups to a user's classifier, with metadata routing on or off."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from gecpgm.common.types import Floats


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
