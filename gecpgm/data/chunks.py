"""A table in chunks of rows, which are held in memory, read from files, or computed by Dask.

A *pass* is a function of one chunk and a way to add its results. Nothing else knows where the
chunks are. A pass keeps no state on a worker, so Dask can repeat any task that is lost.
"""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

Result = TypeVar("Result")
Step = Callable[[Any], Any]

_FAN_IN = 8  # results that are added at a time


@dataclass(frozen=True)
class Chunks:
    """Some pieces, and the steps that turn each into a chunk. A step returns None if it is empty.

    `names` say in an error where each piece comes from. A table in memory has none.
    """

    pieces: Sequence[Any]
    names: Sequence[str] = ()
    steps: tuple[Step, ...] = ()
    graph: Mapping[Any, Any] | None = None  # if Dask makes the passes: what the pieces depend on
    verbose: int = 0

    @classmethod
    def of(cls, arguments: dict[str, Any]) -> Chunks:
        """Return a method's arguments, with X among them, for each of X's chunks."""
        return cls.of_partitions(arguments) if is_lazy(arguments["X"]) else cls([arguments])

    @classmethod
    def of_readers(cls, readers: Sequence[Callable[[], Any]], names: Sequence[str]) -> Chunks:
        """Return the chunks that some functions read, anew in each pass."""
        return cls(readers, names, (operator.call,))

    @classmethod
    def of_partitions(cls, arguments: dict[str, Any]) -> Chunks:
        """Return a dict of the arguments for each partition of the Dask collection named X."""
        from dask.task_spec import Task, TaskRef

        graph: dict[Any, Any] = {}
        by_name: dict[str, list[Any]] = {}
        n_partitions = len(_partitions(arguments["X"]))
        for name, given in arguments.items():
            # Dask may shuffle a frame and an array of it separately, into different orders.
            if is_lazy(given) and _is_array(given) == _is_array(arguments["X"]):
                graph.update((partitions := _partitions(given))[0].dask)
                by_name[name] = [TaskRef(each.key) for each in partitions]
            elif given is None or np.isscalar(given):
                by_name[name] = [given] * n_partitions
            if len(by_name.get(name, ())) != n_partitions:
                raise ValueError(
                    f"X is a Dask {'array' if _is_array(arguments['X']) else 'frame'} of "
                    f"{n_partitions:,} partitions, so {name} must be "
                    "one with the same rows in each, such as a column of the same frame."
                )
        pieces = [
            Task(None, dict, **{name: each[i] for name, each in by_name.items()})
            for i in range(n_partitions)
        ]
        names = [f"Partition {i}" for i in range(n_partitions)]
        return cls(pieces, names, (_unless_empty,), graph)

    def then(self, step: Step) -> Chunks:
        """Return the chunks after one more step. A table in memory takes it at once, and once."""
        if not self.names:
            return replace(self, pieces=[step(chunk) for chunk in self.pieces])
        return replace(self, steps=(*self.steps, step))

    def add_up(
        self,
        title: str,
        measure: Callable[..., Result],
        add: Callable[[list[Result]], Result],
        *for_each: Sequence[Any],
    ) -> Result:
        """Make a pass: ``measure(chunk, *for_each)`` on each chunk, and `add` in their order."""
        measured, added = partial(_measured, self.steps, measure), partial(_added, add)
        tasks = zip(self.pieces, self.names or [""], *for_each, strict=True)
        is_shown = self.verbose and self.names
        with tqdm(desc=title, total=len(self.pieces), unit=" chunks", disable=not is_shown) as bar:
            if self.graph is not None:
                total = _computed(*_mapped(self.graph, measured, tasks), added)
                bar.update(len(self.pieces))
            else:
                results: list[Any] = []
                for task in tasks:
                    results = [added(*results)] if len(results) == _FAN_IN else results
                    results.append(measured(*task))
                    bar.update()
                total = added(*results)
        if total is None:
            raise ValueError("The table has no rows.")
        return total  # type: ignore[no-any-return]

    def lazy_array(self, function: Step, empty: np.ndarray) -> Any:
        """Return a Dask array of a function's results on each chunk, which are like `empty`."""
        import dask.array
        from dask.task_spec import Alias, Task, TaskRef

        measured = partial(_or_else, empty, partial(_measured, self.steps, function))
        graph, keys = _mapped(
            self.graph or {}, measured, zip(self.pieces, self.names, strict=True), empty.ndim
        )
        for key, node in graph.items():  # Dask's optimiser of arrays loses an alias of an alias
            if isinstance(node, Alias):
                graph[key] = Task(key, lambda result: result, TaskRef(node.target))
        sizes = (np.nan,) * len(keys), *((size,) for size in empty.shape[1:])
        return dask.array.Array(graph, keys[0][0], sizes, meta=empty)


def is_lazy(given: Any) -> bool:
    """Return whether an argument is a Dask frame, series or array."""
    return hasattr(given, "__dask_graph__") and getattr(given, "ndim", 0) > 0


def _is_array(collection: Any) -> bool:
    return hasattr(collection, "rechunk")


def _partitions(collection: Any) -> list[Any]:
    if _is_array(collection):  # an array may be cut between its columns too
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed(optimize_graph=False).ravel())
    # Optimising may join the partitions of one collection, and not those of another.
    return list(collection.to_delayed(optimize_graph=False))


def _unless_empty(arguments: dict[str, Any]) -> dict[str, Any] | None:
    is_empty = all(np.shape(given)[:1] in ((), (0,)) for given in arguments.values())
    return None if is_empty else arguments


def _measured(
    steps: Sequence[Step], measure: Callable[..., Any], chunk: Any, name: str, *more: Any
) -> Any:
    try:
        for step in steps:
            if (chunk := step(chunk)) is None:
                return None
        return measure(chunk, *more)
    except ValueError as error:
        if not name:
            raise
        raise ValueError(f"{name}: {error}") from None


def _or_else(empty: np.ndarray, function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return empty if result is None else result


def _added(add: Callable[[list[Any]], Any], *results: Any) -> Any:
    present = [result for result in results if result is not None]
    return add(present) if len(present) > 1 else next(iter(present), None)


def _mapped(
    before: Mapping[Any, Any], function: Callable[..., Any], tasks: Iterable[Any], n_axes: int = 1
) -> tuple[dict[Any, Any], list[Any]]:
    """Return a Dask graph that also calls a function with each task's arguments, and their keys.

    It is built by hand, since `dask.delayed` takes time in the square of the partitions.
    """
    from dask.task_spec import DataNode, Task, TaskRef

    name, shared, keys = f"gecpgm-{uuid.uuid4().hex}", f"function-{uuid.uuid4().hex}", []
    graph = {**before, shared: DataNode(shared, function)}  # one copy serves a worker's tasks
    for i, arguments in enumerate(tasks):
        keys.append(key := (name, i, *[0] * (n_axes - 1)))
        graph[key] = Task(key, operator.call, TaskRef(shared), *arguments)
    return graph, keys


def _computed(graph: dict[Any, Any], keys: list[Any], add: Callable[..., Any]) -> Any:
    """Add the results of some tasks on the workers, a few at a time, and return the total."""
    from dask.delayed import Delayed
    from dask.task_spec import Task, TaskRef

    while len(keys) > 1:
        groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
        name = f"gecpgm-add-{uuid.uuid4().hex}"
        keys = [(name, i) for i in range(len(groups))]
        for key, group in zip(keys, groups, strict=True):
            graph[key] = Task(key, add, *map(TaskRef, group))
    return Delayed(keys[0], graph).compute()
