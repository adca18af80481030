"""Reading the rows that a command trains on, or scores: features, labels, groups and weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.cli.decisions import sign_of_positive
from gecpgm.cli.options import Flags, say
from gecpgm.cli.weights import check_some_weight, row_weights
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats
from gecpgm.data.chunks import Chunks
from gecpgm.io import iter_table, read_table
from gecpgm.io.tables.chunked import read_chunks
from gecpgm.io.tables.names import locate

# A target with over _MAX_CLASSES values is refused. So is one with over _FEW_CLASSES, if that is
# more than half its rows.
_FEW_CLASSES, _MAX_CLASSES = 20, 1000
_MOST_SCORED = 100_000  # a report holds its rows in memory
_FILE_WEIGHTS = " weights"  # no column of a file has this name, since names are trimmed


class TrainingRows(NamedTuple):
    """A training file, in chunks of `fit`'s arguments, and what the flags need to know of it."""

    chunks: Chunks
    header: pd.DataFrame  # the features, without rows
    classes: pd.DataFrame  # the "rows" and the "weight" of each label

    @property
    def labels(self) -> pd.Series:
        return pd.Series(self.classes.index)

    @property
    def totals(self) -> Floats:
        return self.classes["weight"].to_numpy()

    def whole(self) -> tuple[pd.DataFrame, Any, Any, Floats | None]:
        """Return X, y, the groups and the weights of a table that was read into memory."""
        (arguments,) = self.chunks.pieces
        return tuple(arguments[name] for name in ("X", "y", "groups", "sample_weight"))


def read_training(flags: Flags) -> TrainingRows:
    """Read a whole training file into memory."""
    return _training(Chunks([read_table(flags.data, flags.target, **_how(flags))]), flags)


@contextmanager
def open_training(flags: Flags) -> Iterator[TrainingRows]:
    """Open a training file, which for --model auto may be larger than memory."""
    if flags.model != "auto":
        yield read_training(flags)
        return
    on_dask, verbose = flags.scheduler is not None and flags.jobs != 1, not flags.quiet
    with read_chunks(flags.data, flags.target, on_dask, verbose, **_how(flags)) as frames:
        yield _training(frames, flags)


def _how(flags: Flags) -> dict[str, Any]:
    return {
        "categorical": [*flags.categorical, *filter(None, [flags.group])],
        "ignore": flags.ignore,
        "weights": _FILE_WEIGHTS,
        "options": flags.read_options(),
    }


def _training(frames: Chunks, flags: Flags) -> TrainingRows:
    chunks, target = frames.then(partial(_arguments, flags)), flags.target
    header, classes = chunks.add_up("Counting classes", _overview, _add_overviews)
    n_classes, n_rows = len(classes), classes["rows"].sum()
    if n_classes > max(_FEW_CLASSES, n_rows / 2) or n_classes > _MAX_CLASSES:
        raise ValueError(
            f"Column {target!r} has {n_classes:,} values {'or more ' * (len(chunks.pieces) > 1)}in "
            f"{n_rows:,} rows, so it looks like a measurement or an ID, not a class."
        )
    rows = TrainingRows(chunks, header, classes)
    check_some_weight(rows.totals, flags.weight)
    if header.columns.empty:
        raise ValueError(f"{flags.data} has no column to learn from, besides {target!r}.")
    if not flags.offset:
        return rows
    offset = column_named(flags.offset, header)
    if n_classes != 2 or header[offset].dtype.kind not in "fiu":
        raise ValueError(f"--offset needs two classes, and numbers in column {offset!r}.")
    sign = sign_of_positive(rows.labels, rows.totals, flags)
    return rows._replace(chunks=chunks.then(partial(_with_offset, offset, sign)))


def _arguments(flags: Flags, frame: pd.DataFrame) -> dict[str, Any]:
    y = None if flags.target is None else frame.pop(flags.target)
    groups = frame.pop(column_named(flags.group, frame)) if flags.group else None
    weights = [frame.pop(_FILE_WEIGHTS)] if _FILE_WEIGHTS in frame else []
    if flags.weight:
        weights.append(frame.pop(column_named(flags.weight, frame)))
    return {"X": frame, "y": y, "groups": groups, "sample_weight": row_weights(weights)}


def _with_offset(name: str, sign: int, arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["X"][name] = arguments["X"][name].astype(float) * sign
    return arguments | {"offset": name}


def _overview(arguments: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    X, y, weights = arguments["X"], arguments["y"], arguments["sample_weight"]
    ones = pd.DataFrame({"rows": 1, "weight": 1.0 if weights is None else weights}, X.index)
    return X.iloc[:0].copy(), ones.groupby(np.zeros(len(X)) if y is None else y, sort=False).sum()


def _add_overviews(parts: list[Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    headers, classes = zip(*parts, strict=True)
    added = pd.concat(classes).groupby(level=0, sort=False).sum()
    # Labels past the limit are counted as one, so that an ID cannot fill the memory.
    labels = added.index[np.arange(len(added)).clip(max=_MAX_CLASSES)]
    return headers[0], added.groupby(labels, sort=False).sum()


def column_named(name: str, X: pd.DataFrame) -> Any:
    """Return the label of the column of X that a typed name matches, ignoring case."""
    return X.columns[locate([name], list(X))[0]]


def read_scored(
    classifier: Any, flags: Flags, target: Any, needs_labels: Any = False, most: int = _MOST_SCORED
) -> tuple[pd.DataFrame, Any, Floats | None, Any]:
    """Read DATA for a fitted classifier, or a sample of `most` rows if it has more.

    Return X, y, the weights and the column of --by. The last three are None if absent.
    """
    path, keep = flags.data, [name for name in (flags.by, flags.weight) if name]
    chunks = iter_table(path, classifier, target=target, keep=keep, options=flags.read_options())
    held, n_rows = _sample(chunks, most)
    if not n_rows:
        raise ValueError(f"{path} has a header but no rows.")
    if n_rows > most:
        say(f"Note: The report uses {most:,} random rows of {n_rows:,} in {path}.")
    X, others = _joined(held)
    if needs_labels and target not in others:
        raise ValueError(f"{path} has no column {target!r} of labels. Name it with --target.")
    weights = row_weights([others[flags.weight]] if flags.weight else [])
    check_some_weight(weights, flags.weight)
    return X, others.get(target), weights, others.get(flags.by)


def target_of(classifier: Any, flags: Flags) -> str:
    return str(flags.target or classifier.target_name_ or "target")


def _joined(chunks: list[Any]) -> list[pd.DataFrame]:
    return [pd.concat(frames, ignore_index=True) for frames in zip(*chunks, strict=True)]


def _sample(chunks: Iterable[Any], size: int) -> tuple[list[Any], int]:
    """Return chunks of at most `size` rows in all, drawn evenly, and how many rows there were.

    Each row draws a random number, and those with the lowest so far are held.
    """
    rng, draws, held, n_rows = own_stream(), [], [], 0
    for chunk in chunks:
        held.append(chunk)
        draws.append(rng.random(len(chunk[0])))
        n_rows += len(chunk[0])
        if n_rows > size:
            numbers = np.concatenate(draws)
            kept = np.sort(np.argsort(numbers)[:size])
            held, draws = [[frame.iloc[kept] for frame in _joined(held)]], [numbers[kept]]
    return held, n_rows
