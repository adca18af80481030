"""A fit either replaces an estimator's whole state or leaves it as it was."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any


def _is_cached(estimator: Any, name: str) -> bool:
    """Return whether an attribute is a cached property, which is rebuilt on first use."""
    return isinstance(getattr(type(estimator), name, None), cached_property)


@contextmanager
def refitting(estimator: Any) -> Iterator[None]:
    """Drop the fitted attributes, and put them back if the block fails."""
    before = dict(vars(estimator))
    for name in before:
        if name.endswith("_") or _is_cached(estimator, name):
            delattr(estimator, name)
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
