"""How probabilities become labels: the positive class, and the threshold that predicts it."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV


class Decision(NamedTuple):
    """The class to detect, and the probability from which it is predicted.

    Without a threshold the likeliest class is predicted. A threshold always comes with a position.
    """

    position: int | None = None  # of the positive class in classes_
    threshold: float | None = None


def with_decision(model: Any) -> tuple[Any, Decision]:
    """Return the classifier that computes `model`'s probabilities, and `model`'s decision.

    One of scikit-learn's threshold classifiers around a fitted classifier of ours is unwrapped,
    and one of ours gives its stored decision. Any other object is returned with an empty decision.
    """
    if not isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return model, model.decision_ if _is_ours(model) else Decision()
    classifier = getattr(model, "estimator_", model.estimator)
    while isinstance(classifier, FrozenEstimator):
        classifier = classifier.estimator
    threshold = getattr(model, "best_threshold_", getattr(model, "threshold", None))
    if threshold is None or not _is_ours(classifier):
        return model, Decision()
    if (n_classes := len(classifier.classes_)) != 2:
        raise ValueError(f"{type(model).__name__} needs two classes; its model has {n_classes}.")
    if threshold == "auto":
        threshold = 0.5
    elif model.response_method == "decision_function":
        threshold = expit(threshold)  # scikit-learn thresholds the positive class's log odds
    return classifier, Decision(_positive_position(model, classifier.classes_), float(threshold))


def _is_ours(model: Any) -> bool:
    """Return whether `model` is one of this library's classifiers, and fitted."""
    return isinstance(getattr(model, "decision_", None), Decision) and hasattr(model, "classes_")


def _positive_position(wrapper: Any, classes: np.ndarray) -> int:
    """Return the position of the class that `wrapper` predicts when its threshold is passed.

    A tuned classifier takes that class from its scorer and does not publish it, so this asks a
    copy whose threshold every row passes.
    """
    probe = copy(wrapper).set_params(response_method="predict_proba")
    probe.estimator_ = DummyClassifier().fit([[0], [0]], classes)
    probe.threshold = probe.best_threshold_ = 0.0
    return int(probe.predict([[0]])[0] == classes[1])
