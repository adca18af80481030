"""Reading the rows that a command trains on, or scores: features, labels, groups and weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.cli.decisions import sign_of_positive
from gecpgm.cli.options import read_options
from gecpgm.cli.weights import check_some_weight, chunk_weights, row_weights
from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.data.chunks import Chunks
from gecpgm.io import iter_table, read_table
from gecpgm.io.tables.chunked import read_chunks
from gecpgm.io.tables.names import locate

# A target with over _MAX_CLASSES values is refused. So is one with over _FEW_CLASSES, if that is
# more than half its rows.
_FEW_CLASSES, _MAX_CLASSES = 20, 1000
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


def read_training(data: str, target: str | None, settings: dict[str, Any]) -> TrainingRows:
    """Read a whole training file into memory."""
    return _training(Chunks([read_table(data, target, **_how(settings))]), data, target, settings)


@contextmanager
def open_training(data: str, target: str, settings: dict[str, Any]) -> Iterator[TrainingRows]:
    """Open a training file that may be larger than memory."""
    where: Any = {
        "on_dask": settings["scheduler"] is not None and settings["jobs"] != 1,
        "verbose": not settings["quiet"],
    }
    with read_chunks(data, target, **_how(settings), **where) as frames:
        yield _training(frames, data, target, settings)


def _how(settings: dict[str, Any]) -> dict[str, Any]:
    group = [settings["group"]] if settings.get("group") else []
    return {
        "categorical": [*settings["categorical"], *group],
        "ignore": settings["ignore"],
        "weights": _FILE_WEIGHTS,
        "options": read_options(settings),
    }


def _training(
    frames: Chunks, data: str, target: str | None, settings: dict[str, Any]
) -> TrainingRows:
    chunks = frames.then(partial(_arguments, target, settings))
    header, classes = chunks.add_up("Counting classes", _overview, _add_overviews)
    n_classes, n_rows = len(classes), classes["rows"].sum()
    if n_classes > max(_FEW_CLASSES, n_rows / 2) or n_classes > _MAX_CLASSES:
        raise ValueError(
            f"Column {target!r} has {n_classes:,} values {'or more ' * (len(chunks.pieces) > 1)}in "
            f"{n_rows:,} rows, so it looks like a measurement or an ID, not a class."
        )
    rows = TrainingRows(chunks, header, classes)
    check_some_weight(rows.totals, settings.get("weight"))
    if header.columns.empty:
        raise ValueError(f"{data} has no column to learn from, besides {target!r}.")
    if not (offset := offset_column(settings, header)):
        return rows
    if n_classes != 2 or header[offset].dtype.kind not in "fiu":
        raise ValueError(f"--offset needs two classes, and numbers in column {offset!r}.")
    sign = sign_of_positive(rows.labels, rows.totals, settings)
    return rows._replace(chunks=chunks.then(partial(_with_offset, offset, sign)))


def _arguments(target: str | None, settings: dict[str, Any], frame: pd.DataFrame) -> dict[str, Any]:
    y = None if target is None else frame.pop(target)
    groups = frame.pop(column_named(settings["group"], frame)) if settings.get("group") else None
    weights = [frame.pop(_FILE_WEIGHTS)] if _FILE_WEIGHTS in frame else []
    if settings.get("weight"):
        weights.append(frame.pop(column_named(settings["weight"], frame)))
    return {"X": frame, "y": y, "groups": groups, "sample_weight": chunk_weights(weights)}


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


def offset_column(settings: dict[str, Any], X: pd.DataFrame) -> str | None:
    return column_named(settings["offset"], X) if settings.get("offset") else None


def column_named(name: str, X: pd.DataFrame) -> Any:
    """Return the label of the column of X that a typed name matches, ignoring case."""
    return X.columns[locate([name], list(X))[0]]


def read_labelled(
    data: str, classifier: Any, target: str | None, settings: dict[str, Any]
) -> tuple[pd.DataFrame, pd.Series, Floats | None]:
    """Read a whole file as a fitted classifier would, and return X, y and row weights."""
    target, keep = str(target or classifier.target_name_ or "target"), [settings["weight"]]
    keep = keep if settings["weight"] else []
    chunks = list(
        iter_table(data, classifier, target=target, keep=keep, options=read_options(settings))
    )
    if not chunks:
        raise ValueError(f"{data} has a header but no rows.")
    X, others = (pd.concat(part, ignore_index=True) for part in zip(*chunks, strict=True))
    if target not in others:
        raise ValueError(f"{data} has no column {target!r} of labels. Name it with --target.")
    if n_unknown := others[target].isna().sum():
        raise ValueError(
            f"Column {target!r} is empty, or none of the classes "
            f"{listing(classifier.classes_.tolist())}, in {n_unknown:,} rows. Remove them."
        )
    return X, others[target], row_weights([others[name] for name in keep])
