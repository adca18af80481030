"""Hot loops, compiled by numba on their first call, so that nothing else has to import it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Sums may be reordered and fused, which lets them use vector instructions. NaN keeps its meaning.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


class kernel(Generic[Arguments, Result]):
    """Mark a function to be compiled. It releases the GIL, and is cached on disk.

    A kernel may call the kernels of its own module; the cache would miss a change in another's.
    Each combination of argument types is compiled anew, so callers pass one.
    """

    def __init__(self, function: Callable[Arguments, Result]) -> None:
        self._function = function
        update_wrapper(self, function)

    @cached_property
    def _compiled(self) -> Any:
        import numba

        options: Any = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
        options["no_cfunc_wrapper"] = (
            True  # no kernel is passed as a value, so spare compiling that
        )
        try:
            return numba.njit(self._function, cache=True, **options)
        except RuntimeError:  # neither the package's folder nor the user's cache can be written
            return numba.njit(self._function, **options)

    @property
    def _numba_type_(self) -> Any:
        """Let numba see the compiled function, when another kernel calls this one."""
        return self._compiled._numba_type_

    def __call__(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._compiled(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._function.__qualname__  # a worker imports it by name
