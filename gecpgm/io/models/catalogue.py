"""Converts the objects that a file can hold to and from records. Loading builds no others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator

from gecpgm.io.models import records as form
from gecpgm.io.models.arguments import ARGUMENTS, arguments_of, plain_structure
from gecpgm.io.models.classifiers import CLASSIFIERS
from gecpgm.io.models.learners import LEARNERS
from gecpgm.io.models.records import Declaration, Field, Invalid, Record, nullable, within
from gecpgm.io.models.structures import STRUCTURES
from gecpgm.io.models.taggers import TAGGERS
from gecpgm.io.models.thresholds import WRAPPERS

# The attributes that `fit` leaves unset where they would be None.
_UNSET = {
    "bands_",
    "decision_",
    "density_",
    "distributions_",
    "edge_stability_",
    "feature_names_in_",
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
