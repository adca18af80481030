"""Records, the named groups of fields in a model file, and the checks made in reading them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gecpgm.common.types import Bools, Floats, Ints

T = TypeVar("T")
Shape = tuple[int | None, ...]  # None stands for any length


class Record:
    """A group of named fields in a model file.

    Its `kind` is a public class's name, or lower-case words for a part of such an object.
    """

    def __init__(self, kind: str, fields: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        self.kind, self.fields = kind, {**(fields or {}), **named}


class Codec(NamedTuple):
    """The pair of functions that save and load one class (for an estimator, its fitted state)."""

    write: Callable[[Any], dict[str, Any]]
    read: Callable[..., Any]


class Invalid(ValueError):
    """An error in a model file, with the path of records and fields at which it was found."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem, *path)

    def __str__(self) -> str:
        problem, *path = self.args
        return f"{' > '.join(path) or 'it'} {problem}."


@contextmanager
def within(name: str) -> Iterator[None]:
    """Turn any error inside the block into an `Invalid` whose path starts with `name`."""
    try:
        yield
    except Invalid as error:
        raise Invalid(error.args[0], name, *error.args[1:]) from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Invalid(f"is malformed: {str(error).rstrip('.')}", name) from error


def require(condition: Any, name: str, expected: str) -> None:
    """Raise `Invalid`, saying "`name` must `expected`", unless `condition` holds."""
    if not condition:
        raise Invalid(f"must {expected}", name)


class Fields:
    """A checking reader of one record's fields. Each must be read exactly once."""

    def __init__(self, record: Record, build: Callable[[Any], Any]) -> None:
        self._left, self._build = dict(record.fields), build

    def read(self, reader: Callable[..., T], *context: Any) -> T:
        result = reader(self, *context)
        for name in self._left:
            raise Invalid("is not a field of this record", name)
        return result

    def _take(self, name: str) -> Any:
        if name not in self._left:
            raise Invalid("is missing", name)
        return self._left.pop(name)

    def is_null(self, name: str) -> bool:
        """Return whether an optional field is null. A null field then counts as read."""
        return self._left.get(name) is None and self._take(name) is None

    def rest(self) -> dict[str, Any]:
        return {name: self.value(name) for name in list(self._left)}

    def value(self, name: str, *types: type) -> Any:
        """Return the field `name`, checking that it has one of `types` if any are given."""
        stored = self._take(name)
        with within(name):
            value = self._build(stored)
        expected = " or ".join(kind.__name__ for kind in types)
        require(not types or type(value) in types, name, f"be of type {expected}")
        return value

    def number(self, name: str, *, finite: bool = True, positive: bool = False) -> float:
        value: float = self.value(name, float, int, np.float64)
        require(not finite or math.isfinite(value), name, "be finite")
        require(value > 0 or not positive, name, "be positive")
        return value

    def integer(self, name: str, stop: float = math.inf) -> int:
        value: int = self.value(name, int)
        require(0 <= value < stop, name, f"lie in [0, {stop})")
        return value

    def positions(self, name: str, stop: int) -> tuple[int, ...]:
        """Return the field `name`, checking that it lists distinct integers in [0, stop)."""
        values = self.value(name, list)
        in_range = all(type(value) is int and 0 <= value < stop for value in values)
        require(in_range, name, f"hold integers in [0, {stop})")
        require(len(set(values)) == len(values), name, "hold nothing twice")
        return tuple(values)

    def _array(self, name: str, shape: Shape, *dtypes: str) -> np.ndarray:
        array: np.ndarray = self.value(name, np.ndarray)
        require(array.dtype.name in dtypes, name, f"hold {' or '.join(dtypes)}, not {array.dtype}")
        fits = array.ndim == len(shape) and all(
            expected in (None, found) for expected, found in zip(shape, array.shape, strict=True)
        )
        wanted = str(shape).replace("None", "any")
        require(fits, name, f"have shape {wanted}, not {array.shape}")
        return array

    def floats(
        self, name: str, *shape: int | None, finite: bool = True, positive: bool = False
    ) -> Floats:
        array = self._array(name, shape, "float64", "float32")
        require(not finite or np.isfinite(array).all(), name, "be finite")
        require(not positive or (array > 0).all(), name, "be positive")
        return array

    def ints(self, name: str, *shape: int | None, start: int = 0, stop: float = math.inf) -> Ints:
        array = self._array(name, shape, "int64", "int32")
        require(((start <= array) & (array < stop)).all(), name, f"lie in [{start}, {stop})")
        return array

    def bools(self, name: str, *shape: int | None) -> Bools:
        return self._array(name, shape, "bool")

    def record(self, name: str, readers: Mapping[str, Callable[..., T]], *context: Any) -> T:
        """Load the nested record in field `name`, by the function in `readers` for its kind."""
        return self._nested(name, self._take(name), readers, context)

    def records(
        self, name: str, readers: Mapping[str, Callable[..., T]], *context: Any
    ) -> tuple[T, ...]:
        stored = self._take(name)
        require(type(stored) is list, name, "be a list of records")
        return tuple(
            self._nested(f"{name}[{i}]", each, readers, context) for i, each in enumerate(stored)
        )

    def _nested(
        self, name: str, stored: Any, readers: Mapping[str, Callable[..., T]], context: Any
    ) -> T:
        known = isinstance(stored, Record) and stored.kind in readers
        require(known, name, f"be a record of kind {' or '.join(map(repr, readers))}")
        with within(name):
            return Fields(stored, self._build).read(readers[stored.kind], *context)
