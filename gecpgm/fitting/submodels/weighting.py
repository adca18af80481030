"""Row weights on their way to a user's classifier, with metadata routing on or off."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from gecpgm._types import Floats


def final_step(model: Any) -> tuple[Any, str]:
    """The classifier inside pipelines and searches, and the prefix of its fit parameters."""
    prefix = ""
    while isinstance(model, Pipeline | GridSearchCV | RandomizedSearchCV):
        if isinstance(model, Pipeline):
            name, model = model.steps[-1]
            prefix += f"{name}__"
        else:
            model = model.estimator
    return model, prefix


def fit_weighted(model: Any, X: Any, y: np.ndarray, weights: Floats) -> Floats:
    """Fit `model`, and return the weights that it saw.

    Where routing is on and the classifier has a request, that is obeyed. Otherwise the
    weights go to the final step.
    """
    calibrated = isinstance(model, CalibratedClassifierCV)
    last, prefix = final_step(model.estimator if calibrated else model)
    if not has_fit_parameter(last, "sample_weight"):
        prefix = ""  # only a calibrator around it can use them
    request = None
    if get_config()["enable_metadata_routing"]:
        own = getattr(get_routing_for_object(last), "fit", None)  # a router has none
        request = None if own is None else own.requests.get("sample_weight")
    if request is False or (weights == 1).all():
        model.fit(X, y)
        return np.ones(len(y))
    calibration = {"sample_weight": weights} if calibrated else {}
    if request is not None:
        name = "sample_weight" if request is True or last is model else request
        model.fit(X, y, **calibration | {name: weights})
    elif last is model:
        model.fit(X, y, sample_weight=weights)
    else:
        with config_context(enable_metadata_routing=False), warnings.catch_warnings():
            # The calibrator cannot see that the prefixed weights reach a pipeline's last step.
            warnings.filterwarnings("ignore", "Since .* does not appear to accept sample_weight")
            model.fit(X, y, **calibration | {f"{prefix}sample_weight": weights})
    return weights
