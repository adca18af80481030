"""How probabilities become labels: the positive class, and the threshold that predicts it."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from gecpgm.common.types import Floats, Ints


class Decision(NamedTuple):
    """The class to detect, and the probability from which it is predicted.

    Without a threshold the likeliest class is predicted. A threshold always comes with a position.
    """

    position: int | None = None  # of the positive class in classes_
    threshold: float | None = None


def decide(probabilities: Floats, position: int | None, threshold: float | None) -> Ints:
    """Return the position of each row's predicted class.

    Without a threshold it is the likeliest class. With one, it is the class at `position` where its
    probability reaches the threshold, and the likeliest other class elsewhere.
    """
    if threshold is None:
        return probabilities.argmax(axis=1)
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold is a probability, from 0 to 1; got {threshold!r}.")
    if position is None:
        raise ValueError("With several classes a threshold needs positive, the class it is for.")
    contest = probabilities.copy()
    contest[:, position] = np.where(probabilities[:, position] >= threshold, np.inf, -np.inf)
    return contest.argmax(axis=1)


def with_decision(model: Any) -> tuple[Any, Decision]:
    """Return the classifier that computes `model`'s probabilities, and `model`'s decision.

    One of scikit-learn's threshold classifiers around a fitted classifier of ours is unwrapped,
    and one of ours gives its stored decision. Any other object is returned with an empty decision.
    """
    if not isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return model, model.decision_ if _is_ours(model) else Decision()
    classifier = wrapped_classifier(model)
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


def wrapped_classifier(wrapper: Any) -> Any:
    """Return the classifier that one of scikit-learn's threshold classifiers predicts with."""
    classifier = getattr(wrapper, "estimator_", wrapper.estimator)
    while isinstance(classifier, FrozenEstimator):
        classifier = classifier.estimator
    return classifier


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
