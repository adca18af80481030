"""The records of scikit-learn's two threshold classifiers around one of our classifiers."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.tree import DecisionTreeClassifier

from gecpgm.estimators.decisions import with_decision, wrapped_classifier
from gecpgm.io.models import records as form
from gecpgm.io.models.arguments import ARGUMENTS, arguments_of
from gecpgm.io.models.classifiers import CLASSIFIERS
from gecpgm.io.models.records import Declaration, Derived, Field, nullable, require


def _classifier_in(wrapper: Any) -> Any:
    classifier = wrapped_classifier(wrapper)
    if type(classifier) not in CLASSIFIERS:
        raise TypeError(
            f"save takes a {type(wrapper).__name__} around one of gecpgm's classifiers, "
            f"not around a {type(classifier).__name__}."
        )
    return classifier


def _other_arguments(wrapper: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments_of(wrapper).items() if name != "estimator"}


def _two_classes(classifier: Any) -> Any:
    require(len(getattr(classifier, "classes_", ())) == 2, "have two classes", "classifier")
    return classifier.classes_


def _tuned(
    classes: Any, positive: int, best_threshold: float, best_score: float, cv_results: Any
) -> Any:
    # It keeps its positive class in a private scorer that only `fit` sets, so fit it on two rows.
    scorer = make_scorer(recall_score, pos_label=classes.tolist()[positive])
    rows = [[0], [1]]
    stand_in = DecisionTreeClassifier(random_state=0).fit(rows, classes)
    wrapper = TunedThresholdClassifierCV(stand_in, scoring=scorer, cv="prefit", refit=False)
    wrapper.fit(rows, classes)
    wrapper.best_threshold_, wrapper.best_score_ = best_threshold, best_score
    if cv_results is not None:
        wrapper.cv_results_ = cv_results
    return wrapper


def _wrapper(public: type, classifier: Any, frozen: bool, arguments: Any, fitted: Any) -> Any:
    estimator = FrozenEstimator(classifier) if frozen else classifier
    if fitted is None:
        return public(estimator, **arguments)
    template = estimator if arguments.get("cv") == "prefit" else clone(estimator)
    fitted.set_params(**public(template, **arguments).get_params(deep=False))
    fitted.estimator_, fitted.n_features_in_ = estimator, classifier.n_features_in_
    if hasattr(classifier, "feature_names_in_"):
        fitted.feature_names_in_ = classifier.feature_names_in_
    return fitted


def _around_ours(public: type, build: form.Function, *steps: form.Step) -> Declaration:
    fitted = form.record(Declaration("fitted", build, Derived("classes", _two_classes), *steps))
    return Declaration(
        public.__name__,
        _wrapper,
        Field("classifier", form.typed(*CLASSIFIERS), get=_classifier_in),
        Field("frozen", form.typed(bool), get=lambda w: isinstance(w.estimator, FrozenEstimator)),
        Field("arguments", ARGUMENTS, get=_other_arguments),
        Field("fitted", nullable(fitted), get=lambda w: w if hasattr(w, "estimator_") else None),
    )


WRAPPERS: dict[type, Declaration] = {
    FixedThresholdClassifier: _around_ours(
        FixedThresholdClassifier, lambda: FixedThresholdClassifier(None)
    ),
    TunedThresholdClassifierCV: _around_ours(
        TunedThresholdClassifierCV,
        _tuned,
        Field("positive", form.integer(2), get=lambda wrapper: with_decision(wrapper)[1].position),
        Field("best_threshold", form.NUMBER.then(form.itself, float), "best_threshold_"),
        Field("best_score", form.ANY_NUMBER.then(form.itself, float), "best_score_"),
        Field("cv_results", nullable(form.typed(dict)), "cv_results_"),
    ),
}
