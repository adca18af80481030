"""A fit either replaces an estimator's whole state or leaves it as it was."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any


@contextmanager
def refitting(estimator: Any) -> Iterator[None]:
    """Drop the fitted attributes, and put them back if the block fails."""
    before = dict(vars(estimator))
    for name in before:
        is_cached = isinstance(getattr(type(estimator), name, None), cached_property)
        if name.endswith("_") or is_cached:
            delattr(estimator, name)
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
