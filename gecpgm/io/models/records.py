"""Records, the named groups of fields in a model file, and the means of declaring them.

A `Declaration` lists a record's fields once, and both writes and reads it. Reading takes the steps
in order, and keeps each value in a `Scope`, under its field's name and its attribute's. A function
in a declaration, be it a check, a size or a class, is passed the values that its parameters name.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Function: TypeAlias = Callable[..., Any]
# A text names an integer in the scope, or something of that length. None stands for any length.
Size: TypeAlias = float | str | Function | None


class Record:
    """A group of named fields in a model file.

    Its `kind` is a public class's name, or lower-case words for a part of such an object.
    """

    def __init__(self, kind: str, fields: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        self.kind, self.fields = kind, {**(fields or {}), **named}


class Invalid(ValueError):
    """An error in a model file: the problem, then the path of the fields at which it lies."""

    def __str__(self) -> str:
        problem, *path = self.args
        return f"{' > '.join(path).replace(' > [', '[') or 'it'} {problem}."


@contextmanager
def within(name: str) -> Iterator[None]:
    """Turn any error inside the block into an `Invalid` whose path starts with `name`."""
    try:
        yield
    except Invalid as error:
        raise Invalid(error.args[0], name, *error.args[1:]) from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise Invalid(f"is malformed: {str(error).rstrip('.')}", name) from error


def require(condition: Any, expected: str, *path: str) -> None:
    if not condition:
        raise Invalid(f"must {expected}", *path)


@cache
def _parameters(function: Function) -> list[str]:
    return list(inspect.signature(function).parameters)


class Scope(dict[str, Any]):
    """The values read so far, of a record and of those around it.

    The entry "rebuild" is the function that turns records of public classes into objects.
    """

    def call(self, function: Function, *values: Any) -> Any:
        names = _parameters(function)[len(values) :]
        return function(*values, **{name: self[name] for name in names if name in self})

    def size(self, size: Size) -> Any:
        if isinstance(size, str):
            return self[size] if isinstance(self[size], int) else len(self[size])
        return self.call(size) if callable(size) else size


def itself(value: Any) -> Any:
    return value


class Form(NamedTuple):
    """How a field's value is checked as it is read, and how it is written."""

    read: Callable[[Any, Scope], Any]
    write: Function = itself

    def must(self, expected: str, holds: Function) -> Form:
        """Add a check, which takes the value first. `expected` may quote the {scope}."""

        def read(stored: Any, scope: Scope) -> Any:
            value = self.read(stored, scope)
            if not scope.call(holds, value):
                raise Invalid(f"must {expected.format_map(scope)}")
            return value

        return Form(read, self.write)

    def then(self, convert: Function, back: Function = itself) -> Form:
        """Convert the value once it is read, and convert it `back` before it is written."""
        return Form(
            lambda stored, scope: scope.call(convert, self.read(stored, scope)),
            lambda value: self.write(back(value)),
        )


class Field(NamedTuple):
    """A stored value, which is an attribute of the object unless `get` computes it."""

    name: str
    form: Form
    attribute: str = ""  # by default the name
    get: Function | None = None


class Derived(NamedTuple):
    """One or several values that are not stored, but follow from those read before."""

    names: str | tuple[str, ...]
    function: Function


class Part(NamedTuple):
    """An attribute whose own fields are stored among those of its owner."""

    attribute: str
    build: Function
    steps: Sequence[Step]


class Either(NamedTuple):
    """Two lists of fields, between which a test of the object's attributes chooses."""

    test: Function
    if_true: Sequence[Step]
    if_false: Sequence[Step]

    def steps(self, scope: Scope) -> Sequence[Step]:
        return self.if_true if scope.call(self.test) else self.if_false


Step: TypeAlias = Field | Derived | Part | Either


def write_fields(steps: Sequence[Step], source: Any) -> dict[str, Any]:
    fields = {}
    for step in steps:
        match step:
            case Field(name, form, attribute, get):
                value = get(source) if get else getattr(source, attribute or name, None)
                fields[name] = None if value is None else form.write(value)
            case Part():
                fields |= write_fields(step.steps, getattr(source, step.attribute))
            case Either():
                fields |= write_fields(step.steps(Scope(vars(source))), source)
    return fields


def read_fields(steps: Sequence[Step], fields: dict[str, Any], scope: Scope) -> None:
    """Take the declared fields out of `fields`, check them, and put their values in `scope`."""
    for step in steps:
        match step:
            case Field(name, form, attribute):
                if name not in fields:
                    raise Invalid("is missing", name)
                with within(name):
                    scope[name] = scope[attribute or name] = form.read(fields.pop(name), scope)
            case Derived(str() as name, function):
                scope[name] = scope.call(function)
            case Derived(names, function):
                scope.update(zip(names, scope.call(function), strict=True))
            case Part():
                read_fields(step.steps, fields, scope)
                scope[step.attribute] = scope.call(step.build)
            case Either():
                read_fields(step.steps(scope), fields, scope)


class Declaration:
    """A kind of record: its fields, and the function that builds an object of their values.

    If that is None, the values themselves are returned.
    """

    def __init__(self, kind: str, build: Function | None, *steps: Step) -> None:
        self.kind, self.build, self.steps = kind, build, steps

    def write(self, source: Any) -> Record:
        return Record(self.kind, write_fields(self.steps, source))

    def read(self, stored: Record, outer: Mapping[str, Any]) -> Any:
        fields, scope = dict(stored.fields), Scope(outer)
        read_fields(self.steps, fields, scope)
        for name in fields:
            raise Invalid("is not a field of this record", name)
        return scope.call(self.build) if self.build else scope


def record(*declarations: Declaration) -> Form:
    """A nested record. Of several kinds, an object is written as the one that builds its class."""
    by_kind = {declaration.kind: declaration for declaration in declarations}
    by_class = {declaration.build: declaration for declaration in declarations}
    expected = f"be a record of kind {' or '.join(map(repr, by_kind))}"

    def read(stored: Any, scope: Scope) -> Any:
        require(isinstance(stored, Record) and stored.kind in by_kind, expected)
        return by_kind[stored.kind].read(stored, scope)

    return Form(read, lambda value: by_class.get(type(value), declarations[0]).write(value))


def records(*declarations: Declaration) -> Form:
    """A list of nested records, which is read as a tuple."""
    form = record(*declarations)

    def read(stored: Any, scope: Scope) -> tuple[Any, ...]:
        require(type(stored) is list, "be a list of records")
        values = []
        for position, item in enumerate(stored):
            with within(f"[{position}]"):
                values.append(form.read(item, scope))
        return tuple(values)

    return Form(read, lambda values: list(map(form.write, values)))


class _Keyed(NamedTuple):
    key: int
    item: Any


def keyed(name: str, stop: Size, declaration: Declaration) -> Form:
    """Pairs of a position and an object. Each object's record holds its position as `name`."""
    assert declaration.build is not None
    key = Field(name, integer(stop), "key")
    item = Part("item", declaration.build, declaration.steps)
    return records(Declaration(declaration.kind, _Keyed, key, item)).then(
        lambda pairs: tuple(map(tuple, pairs)), lambda pairs: [_Keyed(*pair) for pair in pairs]
    )


def nullable(form: Form) -> Form:
    return form._replace(read=lambda item, scope: None if item is None else form.read(item, scope))


def only_if(test: Function, form: Form, otherwise: str) -> Form:
    """A field of this form where `test` holds, which must be null `otherwise`."""

    def read(stored: Any, scope: Scope) -> Any:
        if scope.call(test):
            return form.read(stored, scope)
        require(stored is None, f"be null {otherwise}")
        return None

    return Form(read, form.write)


def typed(*types: type) -> Form:
    """A value of one of these types, or of any type if none is given."""
    expected = "be of type " + " or ".join(kind.__name__ for kind in types)

    def read(stored: Any, scope: Scope) -> Any:
        value = scope["rebuild"](stored)
        require(not types or type(value) in types, expected)
        return value

    return Form(read)


def _in_range(form: Form, start: int, stop: Size) -> Form:
    def read(stored: Any, scope: Scope) -> Any:
        value, end = form.read(stored, scope), scope.size(stop)
        fits = (start <= value) & (value < end)
        require(fits is True or np.all(fits), f"lie in [{start}, {end})")
        return value

    return Form(read)


def _array(shape: Sequence[Size], *dtypes: str) -> Form:
    """An array. A function in `shape` may give several lengths."""
    form = typed(np.ndarray)

    def read(stored: Any, scope: Scope) -> Any:
        array, dtype = form.read(stored, scope), stored.dtype.name
        require(dtype in dtypes, f"hold {' or '.join(dtypes)}, not {dtype}")
        lengths: tuple[int | None, ...] = ()
        for size in map(scope.size, shape):
            lengths += size if isinstance(size, tuple) else (size,)
        fits = array.ndim == len(lengths) and all(
            length in (None, actual) for length, actual in zip(lengths, array.shape, strict=True)
        )
        if not fits:
            raise Invalid(f"must have shape {lengths}, not {array.shape}".replace("None", "any"))
        return array

    return Form(read)


def floats(*shape: Size, finite: bool = True) -> Form:
    form = _array(shape, "float64", "float32")
    return form.must("be finite", lambda array: np.isfinite(array).all()) if finite else form


def ints(*shape: Size, start: int = 0, stop: Size = math.inf) -> Form:
    return _in_range(_array(shape, "int64", "int32"), start, stop)


def bools(*shape: Size) -> Form:
    return _array(shape, "bool")


def integer(stop: Size = math.inf) -> Form:
    return _in_range(typed(int), 0, stop)


def positive(form: Form) -> Form:
    return form.must("be positive", lambda value: np.all(value > 0))


def not_negative(form: Form) -> Form:
    return form.must("not be negative", lambda value: np.all(value >= 0))


def are_distinct(values: Sequence[Any]) -> bool:
    return len(set(values)) == len(values)


ANY_NUMBER = typed(float, int, np.float64)
NUMBER = ANY_NUMBER.must("be finite", math.isfinite)
TUPLE = typed(list).then(lambda items: tuple(items), list)  # stored as a list
FEATURES = TUPLE.must(
    "hold integers in [0, {n_features})",
    lambda features, n_features: all(type(j) is int and 0 <= j < n_features for j in features),
).must("hold nothing twice", are_distinct)
NAMES = TUPLE.must(
    "name each column once",
    lambda names, n_features: are_distinct(names) and len(names) == n_features,
)
