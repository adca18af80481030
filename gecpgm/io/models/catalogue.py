"""Converting the objects that a file can hold, and their arguments, to and from records."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import make_scorer, recall_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.tree import DecisionTreeClassifier

from gecpgm.discovery.resolution import counts_on_factors, is_learner
from gecpgm.estimators.decisions import with_decision, wrapped_classifier
from gecpgm.io.models import records as form
from gecpgm.io.models.classifiers import CLASSIFIERS, LEARNERS, TAGGERS
from gecpgm.io.models.columns import STRUCTURES
from gecpgm.io.models.records import (
    Declaration,
    Derived,
    Field,
    Form,
    Invalid,
    Record,
    Scope,
    nullable,
    require,
    within,
)
from gecpgm.io.models.values import SPLITTERS
from gecpgm.structure.forms import plain_form, without
from gecpgm.structure.libraries.pgmpy_models import factor_scopes
from gecpgm.structure.regions.named import APPROXIMATIONS

# The attributes that `fit` leaves unset where they would be None.
_UNSET = {
    "bands_",
    "decision_",
    "density_",
    "distributions_",
    "edge_stability_",
    "feature_names_in_",
}


def plain_structure(structure: Any, columns: Any = None) -> Any:
    """Return a structure in a form that can be saved, converting other libraries' objects."""
    if type(structure) in (nx.Graph, nx.DiGraph) or isinstance(
        structure, list | tuple | str | None
    ):
        return structure
    return plain_form(structure, columns)


def arguments_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's arguments, with functions and foreign objects replaced by data."""
    params: dict[str, Any] = estimator.get_params(deep=False)
    if "structure" in params:
        params.update(_structure_arguments(estimator, params))
    for name in ("required_edges", "forbidden_edges", "interactions"):
        if isinstance(params.get(name), Iterable) and not isinstance(
            params[name], list | tuple | str
        ):
            edges = params[name]
            params[name] = list(edges.edges() if isinstance(edges, nx.Graph) else edges)
    if hasattr(params.get("monotonic_cst"), "items"):
        params["monotonic_cst"] = dict(params["monotonic_cst"].items())
    chooser = params.get("estimator")
    if callable(chooser) and not hasattr(chooser, "fit") and not isinstance(chooser, Mapping):
        regions = _needs_fit(estimator, "estimator").factorization_.regions
        params["estimator"] = {region: clone(chooser(region)) for region in regions}
    cv = params.get("cv")
    foreign_cv = isinstance(cv, Iterator) or (
        hasattr(cv, "split") and not isinstance(cv, str) and type(cv).__name__ not in SPLITTERS
    )
    for name, foreign in (("cv", foreign_cv), ("scoring", callable(params.get("scoring")))):
        if foreign:
            params[name] = inspect.signature(type(estimator)).parameters[name].default
            warnings.warn(
                f"{name} is code, so the file holds the default. That matters only to a new fit.",
                stacklevel=2,
            )
    if isinstance(params.get("C"), range):
        params["C"] = np.array(params["C"])
    return params


def _read_arguments(stored: Any, scope: Scope) -> dict[str, Any]:
    """Return the saved arguments of the class being read. Any that the file lacks get defaults."""
    is_record = isinstance(stored, Record) and stored.kind == "arguments"
    require(is_record, "be a record of kind 'arguments'")
    arguments, known = {}, inspect.signature(scope["public"]).parameters
    for name, value in stored.fields.items():
        with within(name):
            require(name in known, f"be an argument of {scope['public'].__name__}")
            arguments[name] = scope["rebuild"](value)
    return arguments


ARGUMENTS = Form(_read_arguments, lambda arguments: Record("arguments", arguments))


def _structure_arguments(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return savable `structure` and `approximation` arguments that give the same regions."""
    structure, approximation = params["structure"], params.get("approximation")
    on_templates = getattr(getattr(estimator, "vocabulary_", None), "form", "array") != "array"
    if on_factors := counts_on_factors(structure, approximation):  # a graph has no factors
        if on_templates or not hasattr(estimator, "classes_"):
            scopes: Any = without(factor_scopes(structure), params.get("class_node"))
            counts = on_factors(scopes)
        else:
            counts = getattr(estimator, "classifier_", estimator).factorization_
        return {"structure": counts, "approximation": "junction_tree"}
    for name, function in APPROXIMATIONS.items():
        if approximation is function:
            named = {"structure": structure, "approximation": name}
            return named | _structure_arguments(estimator, named)
    if callable(approximation):
        model = _needs_fit(estimator, "approximation")
        return {
            "structure": structure if on_templates else model.factorization_,
            "approximation": "junction_tree",
        }
    if type(structure) in LEARNERS:
        return {}
    if is_learner(structure):
        model = _needs_fit(estimator, "structure")
        given = getattr(model, "source_graph_", None)
        if given is not None:
            return {"structure": given}
        applied = {} if approximation is None else {"approximation": "junction_tree"}
        return {"structure": getattr(model, "factorization_", None), **applied}
    labels = (
        {*estimator.schema_.labels, estimator.target_name_, params.get("class_node")}
        if hasattr(estimator, "schema_")
        else None
    )
    return {"structure": plain_structure(structure, labels)}


def _needs_fit(estimator: Any, argument: str) -> Any:
    if not hasattr(estimator, "classes_"):
        raise TypeError(
            f"{argument} is code, which a file cannot hold. Fit first, to save what it gives."
        )
    return getattr(estimator, "classifier_", estimator)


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


def _estimator(public: type, arguments: dict[str, Any], fitted: dict[str, Any] | None) -> Any:
    """Build an estimator, whose attributes are the values with names that end in "_"."""
    estimator = public(**arguments)
    for name, value in (fitted or {}).items():
        if name.endswith("_") and not (value is None and name in _UNSET):
            setattr(estimator, name, value)
    return estimator


def _declared(public: type, steps: list[form.Step]) -> Declaration:
    sign_of_fit = "structure_" if public in LEARNERS else "classes_"
    fitted = nullable(form.record(Declaration("fitted", None, *steps)))
    return Declaration(
        public.__name__,
        _estimator,
        Field("arguments", ARGUMENTS, get=arguments_of),
        Field("fitted", fitted, get=lambda model: model if hasattr(model, sign_of_fit) else None),
    )


_OURS = STRUCTURES | {
    public: _declared(public, steps) for public, steps in (CLASSIFIERS | TAGGERS | LEARNERS).items()
}
_BY_KIND = {public.__name__: (public, declared) for public, declared in (_OURS | WRAPPERS).items()}


def root_of(model: Any) -> Any:
    """Return what `save` stores for `model`: our estimator, a wrapper's record, or a structure."""
    if type(model) in _OURS:
        return model
    if type(model) in WRAPPERS:
        return WRAPPERS[type(model)].write(model)
    if isinstance(model, BaseEstimator):
        raise TypeError(
            f"save takes gecpgm's estimators and structures, not a {type(model).__name__}."
        )
    return plain_structure(model)


def to_records(value: Any) -> Any:
    """Return `value` with each of the library's objects in it replaced by a `Record`."""
    if type(value) in _OURS:
        value = _OURS[type(value)].write(value)
    if isinstance(value, Record):
        return Record(value.kind, _map_items(to_records, value.fields))
    return _map_items(to_records, value)


def from_records(value: Any) -> Any:
    """Rebuild the library's objects from records. Raise `Invalid` if a record fails a check."""
    if not isinstance(value, Record):
        return _map_items(from_records, value)
    if value.kind not in _BY_KIND:
        raise Invalid(f"holds an unknown kind of record, {value.kind!r}")
    public, declaration = _BY_KIND[value.kind]
    with within(value.kind):
        return declaration.read(value, {"rebuild": from_records, "public": public})


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(function, value))
    if type(value) is list:
        return list(map(function, value))
    return value
