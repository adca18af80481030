"""The workers and the time that a fit may use."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple, TypeVar

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Task = TypeVar("Task")
Result = TypeVar("Result")
Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Return a context that limits BLAS to one thread.

    Tasks then never oversubscribe the cores, and round alike whatever `n_jobs` is.
    """
    return _controller().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


def _on_one_thread(function: Callable[[Task], Result], task: Task) -> Result:
    with one_blas_thread():
        return function(task)


def each_task(
    function: Callable[[Task], Result], tasks: Sequence[Task], n_jobs: int | None = 1
) -> list[Result]:
    """Apply a function to each task through joblib, and return the results in order."""
    return run_tasks(function, tasks, [1] * len(tasks), n_jobs)


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Iterable[Task],
    sizes: list[int],
    n_jobs: int | None,
    verbose: int = 0,
    threads: bool = True,
) -> list[Result]:
    """Apply a function to each task through joblib, with a progress bar if `verbose`.

    `tasks` is consumed lazily. `sizes` says how many regions each task holds, for the bar.
    """
    results: Iterator[Result] = map(function, tasks)
    finished = []
    with (
        one_blas_thread() if len(sizes) > 1 else nullcontext(),
        tqdm(total=sum(sizes), desc="Fitting", unit="region") if verbose else nullcontext() as bar,
    ):
        if effective_n_jobs(n_jobs) > 1 and (len(sizes) > 1 or n_jobs is None):
            prefer = "threads" if threads else None  # joblib's own default is processes
            streams = get_active_backend(prefer)[0].supports_return_generator
            return_as = "generator" if streams else "list"
            pool = Parallel(n_jobs, prefer=prefer, return_as=return_as, batch_size=1)
            results = pool(delayed(_on_one_thread)(function, task) for task in tasks)
        for result, size in zip(results, sizes, strict=True):
            finished.append(result)
            if bar is not None:
                bar.update(size)
    return finished


class OutOfTime(Exception):
    """Abandons work that cannot be finished within the time budget."""


class Deadline(NamedTuple):
    """A time at which to stop, by the wall clock, so that other processes can share it."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> Deadline:
        return cls() if seconds is None else cls(time.time() + seconds)

    @property
    def passed(self) -> bool:
        return time.time() > self.at

    def check(self) -> None:
        """Raise `OutOfTime` if the deadline has passed."""
        if self.passed:
            raise OutOfTime

    def share(self, fraction: float) -> Deadline:
        """Return the earlier deadline at which this fraction of the remaining time has gone."""
        now = time.time()
        return Deadline(now + fraction * (self.at - now))


NEVER = Deadline()
