"""Converts the objects that a file can hold to and from records. Loading builds no others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from sklearn.base import BaseEstimator

from gecpgm.io.models.arguments import arguments_of, plain_structure, read_arguments
from gecpgm.io.models.classifiers import CLASSIFIERS
from gecpgm.io.models.learners import LEARNERS
from gecpgm.io.models.likelihoods import with_likelihood
from gecpgm.io.models.records import Fields, Invalid, Record, within
from gecpgm.io.models.structures import STRUCTURES
from gecpgm.io.models.taggers import TAGGERS
from gecpgm.io.models.thresholds import WRAPPERS, read_wrapper, write_wrapper

_ESTIMATORS = (
    CLASSIFIERS | TAGGERS | {public: with_likelihood(codec) for public, codec in LEARNERS.items()}
)
_CLASSES = {public.__name__: public for public in (*_ESTIMATORS, *STRUCTURES, *WRAPPERS)}


def root_of(model: Any) -> Any:
    """Return what `save` stores for `model`: our estimator, a wrapper's record, or a structure."""
    if type(model) in _ESTIMATORS:
        return model
    if type(model) in WRAPPERS:
        return write_wrapper(model)
    if isinstance(model, BaseEstimator):
        raise TypeError(
            f"save takes gecpgm's estimators and structures, not a {type(model).__name__}."
        )
    return plain_structure(model)


def to_records(value: Any) -> Any:
    """Return `value` with each of the library's objects in it replaced by a `Record`."""
    public = type(value)
    if public in STRUCTURES:
        value = Record(public.__name__, STRUCTURES[public].write(value))
    elif public in _ESTIMATORS:
        is_fitted = hasattr(value, "structure_" if public in LEARNERS else "classes_")
        value = Record(
            public.__name__,
            arguments=Record("arguments", arguments_of(value)),
            fitted=Record("fitted", _ESTIMATORS[public].write(value)) if is_fitted else None,
        )
    if isinstance(value, Record):
        return Record(value.kind, _map_items(to_records, value.fields))
    return _map_items(to_records, value)


def from_records(value: Any) -> Any:
    """Rebuild the library's objects from records. Raise `Invalid` if a record fails a check."""
    if not isinstance(value, Record):
        return _map_items(from_records, value)
    if value.kind not in _CLASSES:
        raise Invalid(f"holds an unknown kind of record, {value.kind!r}")
    public, fields = _CLASSES[value.kind], Fields(value, from_records)
    with within(value.kind):
        if public in STRUCTURES:
            return fields.read(STRUCTURES[public].read)
        return fields.read(read_wrapper if public in WRAPPERS else _read_estimator, public)


def _read_estimator(fields: Fields, public: type) -> Any:
    estimator = public(**fields.record("arguments", {"arguments": read_arguments}, public))
    if not fields.is_null("fitted"):
        fields.record("fitted", {"fitted": _ESTIMATORS[public].read}, estimator)
    return estimator


def _map_items(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(function, value))
    if type(value) is list:
        return list(map(function, value))
    return value
