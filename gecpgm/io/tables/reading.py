"""The one reader of users' tables."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from gecpgm._messages import listing
from gecpgm.classifiers.base import Classifier
from gecpgm.encoding import Schema
from gecpgm.io.tables.cells import Cells
from gecpgm.io.tables.formats import open_table
from gecpgm.io.tables.locating import RawTable
from gecpgm.io.tables.names import key, locate, match
from gecpgm.io.tables.options import ReadOptions, note
from gecpgm.io.tables.streams import Source

_ROWS_A_CLASS = 10  # with this many on average, a class of one row looks like a slip


@contextmanager
def _opened(
    source: Any, options: ReadOptions, expected: Sequence[Any], every_row: bool = False
) -> Iterator[RawTable]:
    try:
        with open_table(source, options, {key(name) for name in expected}, every_row) as table:
            yield table
    except ValueError as error:
        name = source if isinstance(source, str | os.PathLike) and source != "-" else "input"
        raise ValueError(f"{name}: {error}") from None


def read_table(
    source: Source,
    target: str | None = None,
    *,
    categorical: Sequence[str] = (),
    ignore: Sequence[str] = (),
    options: ReadOptions | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet, Excel or ARFF file as people really save them.

    What the reader skips or merges, it reports with a `TableWarning`. The limits are
    100,000 columns and 2^24 characters a line.

    Parameters
    ----------
    source : path, "-" or file
        Gzipped or not; "-" is standard input. The content tells the format.
    target : str, optional
        The class's column. It comes back under this name, as labels, and rows without
        a label are dropped. Here and below, names match whatever their letter case.
    categorical, ignore : sequence of str
        Columns to read as categories, and columns to leave out.
    options : ReadOptions, optional

    Returns
    -------
    pandas.DataFrame
        Floats, dates and text, with NaN or None where a value is missing.

    Raises
    ------
    ValueError
        With the line and the value, if the file is broken or ambiguous.

    Examples
    --------
    >>> import io
    >>> read_table(io.StringIO("Size;Kind\\n1,5;cat\\n\\nN/A; dog\\n"), "kind")
       Size kind
    0   1.5  cat
    1   NaN  dog
    """
    options = options or ReadOptions()
    targets = [] if target is None else [target]
    with _opened(source, options, targets) as table:
        at = locate(targets, table.names)
        forced = {*locate(categorical, table.names), *table.categorical}
        skipped = set(locate(ignore, table.names)) - set(at)
        columns = _gather(table, options)
        if at:
            columns = _labelled(columns, at[0])
        kept = {
            j: cells
            for j, cells in enumerate(columns)
            if j not in skipped and (table.names[j] or not _is_filler(cells))
        }
        numeric = {j for j, cells in kept.items() if j not in {*at, *forced} and cells.is_numeric()}
        marks = set().union(*(kept[j].decimal_marks() for j in numeric))
        read: dict[str, Any] = {}
        for j, cells in kept.items():
            if target is not None and j in at:
                read[target] = _labels(cells)
            elif j in numeric:
                read[cells.name] = cells.numbers(marks, table.separator)
            else:
                read[cells.name] = (
                    cells.dates() if j not in forced and cells.is_dates() else cells.categories()
                )
        return pd.DataFrame(read)


def _names(table: RawTable) -> list[str]:
    return [name or f"column {j + 1}" for j, name in enumerate(table.names)]


def _gather(table: RawTable, options: ReadOptions) -> list[Cells]:
    chunks = list(table.chunks)
    if not chunks:
        raise ValueError("The file has a header but no rows.")
    lines = np.concatenate([chunk.lines for chunk in chunks])
    return [
        Cells(name, np.concatenate([chunk.columns.pop(0) for chunk in chunks]), lines, options)
        for name in _names(table)
    ]


def _labelled(columns: list[Cells], target: int) -> list[Cells]:
    absent, lines = columns[target].absent(), columns[target].lines
    if absent.all():
        raise ValueError(f"Column {columns[target].name!r} holds no label.")
    if not absent.any():
        return columns
    count = int(absent.sum())
    where = listing(lines[absent].tolist())
    note(f"Left out {count:,} row{'s' * (count > 1)} without a label: line {where}.")
    return [Cells(c.name, c.raw[~absent], lines[~absent], c.options) for c in columns]


def _is_filler(cells: Cells) -> bool:
    """Whether a column without a name is empty, or only numbers the rows."""
    texts = cells.text()
    if all(text.isdecimal() for text in texts) and len(set(texts)) == len(texts):
        note(f"Left out {cells.name}, which has no name and numbers the rows.")
        return True
    if cells.name == "column 1" and all(texts) and len(set(texts)) == len(texts):
        note(f"Left out {cells.name}, which has no name and names the rows.")
        return True
    return not any(texts)


def _labels(cells: Cells) -> np.ndarray:
    labels = cells.categories()
    counts = Counter(labels)
    if len(labels) >= _ROWS_A_CLASS * len(counts) and (
        lone := [k for k, n in counts.items() if n == 1]
    ):
        note(f"Column {cells.name!r}: only one row is labelled {listing(lone)}. Is it misspelt?")
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in counts)
    return labels.astype(np.int64) if whole else labels


def iter_table(
    source: Source,
    model: Classifier,
    *,
    target: str | None = None,
    keep: Sequence[str] = (),
    options: ReadOptions | None = None,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Read a file in chunks of bounded size, with the columns that a model was fitted on.

    Parameters
    ----------
    source : path, "-" or file
        As in `read_table`. Columns match by name, and others are ignored.
    model : fitted classifier of this package
        A model fitted on an array takes the columns x0, x1 and so on.
    target : str, optional
        A column to read as the model's classes, if the file has it; None for other labels.
    keep : sequence of str
        Columns to pass along as text.
    options : ReadOptions, optional

    Yields
    ------
    X : pandas.DataFrame
        Ready for ``model.predict``.
    others : pandas.DataFrame
        The columns in `keep`, and `target`.

    Examples
    --------
    >>> import io
    >>> from gecpgm import GECClassifier
    >>> model = GECClassifier().fit(pd.DataFrame({"size": [1, 2, 8, 9]}), list("ssbb"))
    >>> for X, others in iter_table(io.StringIO("id,SIZE\\n007,9\\n"), model, keep=["id"]):
    ...     print(others["id"].tolist(), model.predict(X))
    ['007'] ['b']
    """
    options, schema = options or ReadOptions(), model.schema_
    targets = [] if target is None else [target]
    with _opened(source, options, schema.names, every_row=True) as table:
        names = _names(table)
        targets = [name for name in targets if match([name], names) != [None]]
        features, passed = locate(schema.names, names), locate([*keep, *targets], names)
        marks: set[str] = set()
        watched = {
            features[i]: schema.labels[i] for i, levels in enumerate(schema.levels) if levels
        }
        for chunk in table.chunks:
            cells = {
                j: Cells(names[j], chunk.columns[j], chunk.lines, options)
                for j in {*features, *passed}
            }
            others = {name: cells[j].text() for name, j in zip(keep, passed, strict=False)}
            for target in targets:
                others[target] = cells[passed[-1]].known_categories(model.classes_.tolist())
            X = _like(schema, [cells[j] for j in features], marks, table.separator)
            for j, label in list(watched.items()):
                if unknown := cells[j].first_unknown(X[label]):
                    note(f"Column {names[j]!r}: new values, such as {unknown}, count as missing.")
                    del watched[j]
            yield X, pd.DataFrame(others, index=X.index, dtype=object)


def _like(schema: Schema, columns: list[Cells], marks: set[str], separator: str) -> pd.DataFrame:
    """`marks` gathers the file's decimal marks from one chunk to the next."""
    numeric = [c for c, levels in zip(columns, schema.levels, strict=True) if levels is None]
    marks.update(*(cells.decimal_marks() for cells in numeric))

    def read(j: int) -> Any:
        if (levels := schema.levels[j]) is not None:
            return pd.Series(columns[j].known_categories(levels), dtype=object)
        return columns[j].dates() if j in schema.dates else columns[j].numbers(marks, separator)

    return pd.DataFrame({label: read(j) for j, label in enumerate(schema.labels)})
