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

from gecpgm._files import Source
from gecpgm._messages import listing
from gecpgm.classifiers.base import Classifier
from gecpgm.encoding import Schema
from gecpgm.encoding.matching import is_text, match_levels
from gecpgm.encoding.spelling import CATEGORICAL, CONVENTIONS, Convention, tidy
from gecpgm.encoding.text import Text
from gecpgm.io.tables.cells import Cells, Declared, cells_of
from gecpgm.io.tables.formats import open_table
from gecpgm.io.tables.locating import IsValue, RawTable
from gecpgm.io.tables.names import key, locate, match
from gecpgm.io.tables.options import ReadOptions, note

_ROWS_A_CLASS = 10  # with this many on average, a class of one row looks like a slip
_INT64 = re.compile(r"0|-?[1-9]\d{0,17}")  # no leading zero, and too short to overflow


@contextmanager
def _opened(
    source: Source, options: ReadOptions, expected: Sequence[Any], every_row: IsValue | None = None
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
        Plain, or compressed as .gz, .zip, .bz2 or .xz; "-" is standard input. The content
        tells the format.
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
    lone = [label for label, count in counts.items() if count == 1]
    if lone and len(labels) >= _ROWS_A_CLASS * len(counts):
        note(f"Column {cells.name!r}: only one row is labelled {listing(lone)}. Is it misspelt?")
    whole = all(map(_INT64.fullmatch, counts))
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
        parser = _ChunkParser(schema, table.separator)
        for chunk in table.chunks:
            cells = {
                at: cells_of(names[at], chunk.columns[at], chunk.lines, options)
                for at in {*features.values(), *passed}
            }
            others = {name: cells[at].text() for name, at in zip(keep, passed, strict=False)}
            for target in targets:
                classes, rule = model.classes_.tolist(), Convention(keep_case=options.keep_case)
                codes, _ = match_levels(cells[passed[-1]].values(), classes, target, rule)
                others[target] = _decoded(classes, codes)
            read = parser.parse({j: cells[at] for j, at in features.items()})
            X = pd.DataFrame(read, index=range(len(chunk.lines)))
            X = X.reindex(columns=list(schema.labels))
            yield X, pd.DataFrame(others, index=X.index, dtype=object)


def _is_value(schema: Schema, options: ReadOptions, name: str, cell: str) -> bool:
    """Whether a column could hold the cell: all but words among numbers or dates."""
    (j,) = match([tidy(name)], schema.names)
    if j is None or schema.levels[j] is not None:
        return True
    missing = (*options.missing, *schema.convention(j).missing)
    return not Text.of(pd.Series([cell]), name, missing).has_strays(j in schema.dates)


def _decoded(levels: Sequence[Any], codes: np.ndarray) -> pd.Series:
    """Each code's level, or None for -1."""
    choices = pd.Series([*levels, None], dtype=object).to_numpy()
    return pd.Series(choices[codes], dtype=object)


class _ChunkParser:
    """Reads a file's columns as training's were read, here where an error can name the line.

    A decimal mark or a date order that one chunk shows holds for the next.
    """

    def __init__(self, schema: Schema, separator: str) -> None:
        self._schema, self._separator = schema, separator
        self._marks: set[str] = set()
        self._day_first = {j: schema.convention(j).day_first for j in schema.dates}
        self._reported: set[int] = set()  # the columns whose new values have had a note

    def parse(self, columns: dict[int, Cells | Declared]) -> dict[Any, Any]:
        """From cells by the feature's position to values by its label."""
        schema = self._schema
        for j, cells in columns.items():
            if schema.levels[j] is None and j not in self._day_first:
                text = cells if isinstance(cells, Cells) else cells.as_cells(is_text(cells.raw))
                self._marks |= text.decimal_marks()
        read = {}
        for j, cells in columns.items():
            if levels := schema.levels[j]:
                read[schema.labels[j]] = self._categories(j, cells, levels)
            else:
                read[schema.labels[j]] = self._numbers_or_dates(j, cells)
        return read

    def _categories(self, j: int, cells: Cells | Declared, levels: Sequence[Any]) -> pd.Series:
        learned, values = self._schema.convention(j), cells.values()
        rule = replace(learned, keep_case=learned.keep_case or cells.given.keep_case)
        codes, unseen = match_levels(values, levels, self._schema.labels[j], rule)
        if unseen.any() and j not in self._reported:
            self._reported.add(j)
            first = f"{values[unseen].tolist()[0]!r} on line {cells.lines[unseen][0]}"
            note(f"Column {cells.name!r}: new values, such as {first}, count as missing.")
        return _decoded(levels, codes)

    def _numbers_or_dates(self, j: int, cells: Cells | Declared) -> np.ndarray | pd.Series:
        learned, dated = self._schema.convention(j), j in self._day_first
        if isinstance(cells, Declared):
            return cells.measured(dated, learned, self._marks)
        if learned.missing:
            missing = (*cells.given.missing, *learned.missing)
            cells = replace(cells, given=replace(cells.given, missing=missing))
        if not dated:
            return cells.numbers(self._marks, self._separator, learned.decimal)
        dates, self._day_first[j] = cells.dates(self._day_first[j])
        return dates
