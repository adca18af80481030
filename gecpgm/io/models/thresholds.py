"""Saving and loading scikit-learn's two threshold classifiers around one of our classifiers."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.tree import DecisionTreeClassifier

from gecpgm.estimators.decisions import with_decision, wrapped_classifier
from gecpgm.io.models.arguments import arguments_of, read_arguments
from gecpgm.io.models.classifiers import CLASSIFIERS
from gecpgm.io.models.records import Fields, Record, require

WRAPPERS = (FixedThresholdClassifier, TunedThresholdClassifierCV)


def write_wrapper(wrapper: Any) -> Record:
    classifier, name = wrapped_classifier(wrapper), type(wrapper).__name__
    if type(classifier) not in CLASSIFIERS:
        raise TypeError(
            f"save takes a {name} around one of gecpgm's classifiers, "
            f"not around a {type(classifier).__name__}."
        )
    arguments = arguments_of(wrapper)
    is_frozen = isinstance(arguments.pop("estimator"), FrozenEstimator)
    fitted = Record("fitted") if hasattr(wrapper, "estimator_") else None
    if hasattr(wrapper, "best_threshold_"):
        fitted = Record(
            "fitted",
            positive=with_decision(wrapper)[1].position,
            best_threshold=float(wrapper.best_threshold_),
            best_score=float(wrapper.best_score_),
            cv_results=getattr(wrapper, "cv_results_", None),
        )
    return Record(
        name,
        classifier=classifier,
        frozen=is_frozen,
        arguments=Record("arguments", arguments),
        fitted=fitted,
    )


def read_wrapper(fields: Fields, public: type) -> Any:
    classifier = fields.value("classifier", *CLASSIFIERS)
    estimator = FrozenEstimator(classifier) if fields.value("frozen", bool) else classifier
    arguments = fields.record("arguments", {"arguments": read_arguments}, public)
    if fields.is_null("fitted"):
        return public(estimator, **arguments)
    require(len(getattr(classifier, "classes_", ())) == 2, "classifier", "have two classes")
    reader = _read_fixed if public is FixedThresholdClassifier else _read_tuned
    wrapper = fields.record("fitted", {"fitted": reader}, classifier.classes_)
    template = estimator if arguments.get("cv") == "prefit" else clone(estimator)
    wrapper.set_params(**public(template, **arguments).get_params(deep=False))
    wrapper.estimator_, wrapper.n_features_in_ = estimator, classifier.n_features_in_
    if hasattr(classifier, "feature_names_in_"):
        wrapper.feature_names_in_ = classifier.feature_names_in_
    return wrapper


def _read_fixed(fields: Fields, classes: Any) -> Any:
    return FixedThresholdClassifier(None)


def _read_tuned(fields: Fields, classes: Any) -> Any:
    # It keeps its positive class in a private scorer that only `fit` sets, so fit it on two rows.
    scorer = make_scorer(recall_score, pos_label=classes.tolist()[fields.integer("positive", 2)])
    rows = [[0], [1]]
    stand_in = DecisionTreeClassifier(random_state=0).fit(rows, classes)
    wrapper = TunedThresholdClassifierCV(stand_in, scoring=scorer, cv="prefit", refit=False)
    wrapper.fit(rows, classes)
    wrapper.best_threshold_ = fields.number("best_threshold")
    wrapper.best_score_ = fields.number("best_score", finite=False)
    if not fields.is_null("cv_results"):
        wrapper.cv_results_ = fields.value("cv_results", dict)
    return wrapper
