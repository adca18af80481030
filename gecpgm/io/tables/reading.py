"""The one reader of users' tables."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gecpgm._messages import listing
from gecpgm.classifiers.base import Classifier
from gecpgm.encoding import Schema
from gecpgm.encoding.matching import is_text, match_levels
from gecpgm.encoding.spelling import CATEGORICAL, CONVENTIONS, Convention
from gecpgm.encoding.text import Text
from gecpgm.io.tables.cells import Cells, Declared, cells_of
from gecpgm.io.tables.formats import open_table
from gecpgm.io.tables.locating import IsValue, RawTable
from gecpgm.io.tables.names import key, locate, match, tidy
from gecpgm.io.tables.options import ReadOptions, note
from gecpgm.io.tables.streams import Source

_ROWS_A_CLASS = 10  # with this many on average, a class of one row looks like a slip


@contextmanager
def _opened(
    source: Any, options: ReadOptions, expected: Sequence[Any], every_row: IsValue | None = None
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
        Floats, dates and text, with NaN or None where a value is missing. Its ``attrs``
        hold each column's decimal mark, date order and case rule, which ``fit`` stores.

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
        guessed = {j: cells for j, cells in kept.items() if isinstance(cells, Cells)}
        numeric = {j for j, c in guessed.items() if j not in {*at, *forced} and c.is_numeric()}
        marks = set().union(*(guessed[j].decimal_marks() for j in numeric))
        read: dict[str, Any] = {}
        conventions = {}
        for j, cells in kept.items():
            if target is not None and j in at:
                read[target] = _labels(cells)
                continue
            found = cells.given
            if isinstance(cells, Declared):
                read[cells.name] = cells.categories() if j in forced else cells.values()
                if j not in forced and pd.api.types.infer_dtype(cells.raw).startswith("mixed"):
                    # Cells of several types declare no kind, so most of them decide.
                    whole = cells.as_cells(np.ones(len(cells.raw), dtype=bool))
                    if not ((dated := whole.is_dates()) or whole.is_numeric()):
                        continue
                    read[cells.name] = cells.measured(dated, Convention(), marks)
            elif j in numeric:
                read[cells.name] = cells.numbers(marks, table.separator)
                if len(own := cells.marks(marks)) == 1:
                    found = replace(found, decimal=min(own))
            elif j not in forced and cells.is_dates():
                read[cells.name], day_first = cells.dates()
                found = replace(found, day_first=day_first)
            else:
                read[cells.name] = cells.categories()
                found = replace(found, keep_case=cells.keeps_case())
            conventions[cells.name] = asdict(found)
        frame = pd.DataFrame(read)
        frame.attrs[CONVENTIONS] = conventions
        frame.attrs[CATEGORICAL] = [columns[j].name for j in locate(categorical, table.names)]
        return frame


def _names(table: RawTable) -> list[str]:
    return [name or f"column {j + 1}" for j, name in enumerate(table.names)]


def _gather(table: RawTable, options: ReadOptions) -> list[Cells | Declared]:
    chunks = list(table.chunks)
    if not chunks:
        raise ValueError("The file has a header but no rows.")
    lines = np.concatenate([chunk.lines for chunk in chunks])
    return [
        cells_of(name, _joined([chunk.columns.pop(0) for chunk in chunks]), lines, options)
        for name in _names(table)
    ]


def _joined(parts: list[Any]) -> np.ndarray | pd.Series:
    if any(isinstance(part, pd.Series) for part in parts):
        return pd.concat(map(pd.Series, parts), ignore_index=True)
    return np.concatenate(parts)


def _labelled(columns: list[Cells | Declared], target: int) -> list[Cells | Declared]:
    absent, lines = columns[target].absent(), columns[target].lines
    if absent.all():
        raise ValueError(f"Column {columns[target].name!r} holds no label.")
    if not absent.any():
        return columns
    count = int(absent.sum())
    where = listing(lines[absent].tolist())
    note(f"Left out {count:,} row{'s' * (count > 1)} without a label: line {where}.")
    return [c.take(~absent) for c in columns]


def _is_filler(cells: Cells | Declared) -> bool:
    """Whether a column without a name is empty, or only numbers the rows."""
    texts = cells.text()
    if all(text.isdecimal() for text in texts) and len(set(texts)) == len(texts):
        note(f"Left out {cells.name}, which has no name and numbers the rows.")
        return True
    if cells.name == "column 1" and all(texts) and len(set(texts)) == len(texts):
        note(f"Left out {cells.name}, which has no name and names the rows.")
        return True
    return not any(texts)


def _labels(cells: Cells | Declared) -> np.ndarray:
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
    with _opened(source, options, schema.names, partial(_is_value, schema, options)) as table:
        names = _names(table)
        targets = [name for name in targets if match([name], names) != [None]]
        used = [j for j, levels in enumerate(schema.levels) if levels != ()]
        features = dict(zip(used, locate([schema.names[j] for j in used], names), strict=True))
        passed = locate([*keep, *targets], names)
        marks: set[str] = set()
        noted: set[int] = set()
        orders = {j: schema.convention(j).day_first for j in schema.dates}
        for chunk in table.chunks:
            cells = {
                at: cells_of(names[at], chunk.columns[at], chunk.lines, options)
                for at in {*features.values(), *passed}
            }
            others = {name: cells[at].text() for name, at in zip(keep, passed, strict=False)}
            for target in targets:
                classes, rule = model.classes_.tolist(), Convention(keep_case=options.keep_case)
                codes, _ = match_levels(cells[passed[-1]].values(), classes, target, rule)
                others[target] = _chosen(classes, codes)
            columns = {j: cells[at] for j, at in features.items()}
            read = _like(schema, columns, marks, orders, noted, table.separator)
            X = pd.DataFrame(read, index=range(len(chunk.lines))).reindex(
                columns=list(schema.labels)
            )
            yield X, pd.DataFrame(others, index=X.index, dtype=object)


def _is_value(schema: Schema, options: ReadOptions, name: str, cell: str) -> bool:
    """Only words in a column of numbers or dates are not."""
    (j,) = match([tidy(name)], schema.names)
    if j is None or schema.levels[j] is not None:
        return True
    missing = (*options.missing, *schema.convention(j).missing)
    return not Text.of(pd.Series([cell]), name, missing).has_strays(j in schema.dates)


def _chosen(levels: Sequence[Any], codes: np.ndarray) -> pd.Series:
    return pd.Series(pd.Series([*levels, None], dtype=object).to_numpy()[codes], dtype=object)


def _like(
    schema: Schema,
    columns: dict[int, Cells | Declared],
    marks: set[str],
    orders: dict[int, bool | None],
    noted: set[int],
    separator: str,
) -> dict[Any, Any]:
    """Numbers and dates are parsed here, where an error can name the line.

    `marks` and `orders` gather the file's conventions from one chunk to the next, and
    `noted` the columns whose new values have been reported.
    """
    spelled = {
        j: c for j, c in columns.items() if isinstance(c, Cells) and schema.levels[j] is None
    }
    marks.update(*(cells.decimal_marks() for j, cells in spelled.items() if j not in orders))
    for j, cells in columns.items():
        if isinstance(cells, Declared) and schema.levels[j] is None and j not in orders:
            marks.update(cells.as_cells(is_text(cells.raw)).decimal_marks())
    read: dict[Any, Any] = {}
    for j, cells in columns.items():
        label, learned = schema.labels[j], schema.convention(j)
        if levels := schema.levels[j]:
            rule = replace(learned, keep_case=learned.keep_case or cells.given.keep_case)
            values = cells.values()
            codes, unseen = match_levels(values, levels, label, rule)
            read[label] = _chosen(levels, codes)
            if unseen.any() and j not in noted:
                noted.add(j)
                first = f"{values[unseen].tolist()[0]!r} on line {cells.lines[unseen][0]}"
                note(f"Column {cells.name!r}: new values, such as {first}, count as missing.")
            continue
        if j not in spelled:
            assert isinstance(cells, Declared)
            read[label] = cells.measured(j in orders, learned, marks)
            continue
        missing = (*cells.given.missing, *learned.missing)
        text = (
            replace(spelled[j], given=replace(cells.given, missing=missing))
            if learned.missing
            else spelled[j]
        )
        if j in orders:
            read[label], orders[j] = text.dates(orders[j])
        else:
            read[label] = text.numbers(marks, separator, learned.decimal)
    return read
