"""`read_table`, which reads a whole table file into a data frame."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.reading import Source
from gecpgm.data.spelling import CATEGORICAL, CONVENTIONS, Convention
from gecpgm.io.tables.cells import Cells, Declared, cells_of
from gecpgm.io.tables.formats import open_table
from gecpgm.io.tables.header import is_index, may_be_index
from gecpgm.io.tables.locating import IsValue, RawTable
from gecpgm.io.tables.names import locate, name_key
from gecpgm.io.tables.options import ReadOptions, note, split_missing

_ROWS_A_CLASS = 10  # with this many on average, a class of one row looks like a slip
_INT64 = re.compile(r"0|-?[1-9]\d{0,17}")  # no leading zero, and too short to overflow


@contextmanager
def opened(
    source: Source, options: ReadOptions, expected: Sequence[Any], every_row: IsValue | None = None
) -> Iterator[RawTable]:
    """Open a table file as `open_table` does, and put the file's name into any error."""
    try:
        with open_table(source, options, {name_key(name) for name in expected}, every_row) as table:
            named = (name for name, _ in map(split_missing, options.missing) if name)
            locate(list(named), column_names(table))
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
    weights: str | None = None,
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
        Columns to read as categories, and columns to leave out. Row names and exported indexes
        are left out too, unless `target` or `categorical` names them.
    weights : str, optional
        The name of a further column, for ``sample_weight``, that is added if the file gives
        its rows weights, as ARFF can.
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
    with opened(source, options, targets) as table:
        at = locate(targets, table.names)
        named = locate(categorical, table.names)
        forced = {*named, *table.categorical}
        skipped = set(locate(ignore, table.names)) - set(at)
        columns, row_weights = _gather(table, options)
        candidates = sorted(set(range(len(columns))) - {*at, *named, *skipped})
        skipped |= {j for j in candidates if _is_index_or_blank(table, j, columns[j])}
        if at:
            columns = _drop_unlabelled(columns, at[0])
        kept = {j: cells for j, cells in enumerate(columns) if j not in skipped}
        kept |= {j: _measured(cells) for j, cells in kept.items() if j not in {*at, *forced}}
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
                    # A column of mixed types is read as numbers or dates if most cells are.
                    whole = cells.as_cells(np.ones(len(cells.raw), dtype=bool))
                    if not ((dated := whole.is_dates()) or whole.is_numeric()):
                        continue
                    read[cells.name] = cells.numbers_or_dates(dated, Convention(), marks)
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
            if table.header and table.names[j] and table.header[j] != cells.name:
                found = replace(found, header=table.header[j])
            conventions[cells.name] = asdict(found)
        if (row_weights != 1).any():
            if weights is None:
                note("The file gives its rows weights; weights='name' returns them as a column.")
            elif weights in read:
                raise ValueError(f"weights={weights!r} is the name of a column. Choose another.")
            else:
                read[weights] = row_weights[columns[0].lines].to_numpy()
        frame = pd.DataFrame(read)
        frame.attrs[CONVENTIONS] = conventions
        frame.attrs[CATEGORICAL] = [columns[j].name for j in named]
        return frame


def _measured(cells: Cells | Declared) -> Cells | Declared:
    """Return a column with its unit noted, if it is text such as "5.25 mg" throughout."""
    if isinstance(cells, Declared) and pd.api.types.infer_dtype(cells.raw) != "string":
        return cells
    text = cells if isinstance(cells, Cells) else cells.as_cells(np.ones(len(cells.raw), bool))
    return replace(text, given=replace(text.given, unit=unit)) if (unit := text.unit()) else cells


def column_names(table: RawTable) -> list[str]:
    return [name or f"column {j + 1}" for j, name in enumerate(table.names)]


def _gather(table: RawTable, options: ReadOptions) -> tuple[list[Cells | Declared], pd.Series]:
    """Join a table's chunks; return its whole columns, and the row weights by line number."""
    chunks = list(table.chunks)
    if not chunks:
        raise ValueError("The file has a header but no rows.")
    lines = np.concatenate([chunk.lines for chunk in chunks])
    columns = [
        cells_of(name, _joined([chunk.columns.pop(0) for chunk in chunks]), lines, options)
        for name in column_names(table)
    ]
    return columns, pd.concat(
        [pd.Series(1.0 if c.weights is None else c.weights, c.lines) for c in chunks]
    )


def _joined(parts: list[Any]) -> np.ndarray | pd.Series:
    if any(isinstance(part, pd.Series) for part in parts):
        return pd.concat(map(pd.Series, parts), ignore_index=True)
    return np.concatenate(parts)


def _drop_unlabelled(columns: list[Cells | Declared], target: int) -> list[Cells | Declared]:
    absent, lines = columns[target].absent(), columns[target].lines
    if absent.all():
        raise ValueError(f"Column {columns[target].name!r} holds no label.")
    if not absent.any():
        return columns
    count = int(absent.sum())
    where = listing(lines[absent].tolist())
    note(f"Left out {count:,} row{'s' * (count > 1)} without a label: line {where}.")
    return [c.take(~absent) for c in columns]


def _is_index_or_blank(table: RawTable, j: int, cells: Cells | Declared) -> bool:
    """Return whether column j is an exported index, or has neither a name nor any value."""
    if j not in table.index:
        if not may_be_index(table.names[j]):
            return False
        texts = cells.text().tolist()
        if not table.names[j] and not any(texts):
            return True
        if not is_index(table.names, j, texts):
            return False
    note(f"Left out {repr(cells.name) if table.names[j] else cells.name}, which names the rows.")
    return True


def _labels(cells: Cells | Declared) -> np.ndarray:
    labels = cells.categories()
    counts = Counter(labels)
    lone = [label for label, count in counts.items() if count == 1]
    if lone and len(labels) >= _ROWS_A_CLASS * len(counts):
        note(f"Column {cells.name!r}: only one row is labelled {listing(lone)}. Is it misspelt?")
    whole = all(map(_INT64.fullmatch, counts))
    return labels.astype(np.int64) if whole else labels
