"""Reading a training file, whole or in chunks, and learning what its columns hold."""

from __future__ import annotations

import os
import pickle
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from gecpgm.common.messages import listing
from gecpgm.common.reading import Source
from gecpgm.common.seeds import own_stream
from gecpgm.data.chunks import Chunks
from gecpgm.data.spelling import CATEGORICAL, CONVENTIONS, Convention
from gecpgm.io.tables.cells import Cells, Column, Declared, Spelling, cells_of, spelled
from gecpgm.io.tables.formats import open_table
from gecpgm.io.tables.header import is_index, may_be_index
from gecpgm.io.tables.locating import Chunk, IsValue, Part, RawTable
from gecpgm.io.tables.options import ReadOptions, locate, name_key, note, split_missing

_ROWS_A_CLASS = 10  # with this many on average, a class of one row looks like a slip
_INT64 = re.compile(r"0|-?[1-9]\d{0,17}")  # no leading zero, and too short to overflow

_EXAMPLE_CELLS = 2**22  # from which the columns' types and spellings are learned
_MOST_VALUES = 1001  # of a column, that are sure to be among them; so is every class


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
        tells the format. A folder holds Parquet files, whose subfolders, such as year=2024, are
        further columns.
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
    with opened(source, options, [] if target is None else [target]) as table:
        reader = Reader(table, target, categorical, ignore, weights, options)
        return reader.learn(Chunk.join(list(table.chunks)))


class Reader:
    """Turns a file's chunks into frames, all in the way that it learned from some of the rows."""

    def __init__(
        self,
        table: RawTable,
        target: str | None,
        categorical: Sequence[str],
        ignore: Sequence[str],
        weights: str | None,
        options: ReadOptions,
    ) -> None:
        self._table = replace(table, chunks=iter(()), parts=())  # so that it can go to a worker
        self._target, self._weights, self._options = target, weights, options
        self._target_at = locate([] if target is None else [target], table.names)
        self._named = locate(categorical, table.names)
        self._ignored = set(locate(ignore, table.names)) - set(self._target_at)
        self._parsers: dict[int, Callable[[Any], Any]] = {}
        self._spelling: Spelling | None = None  # of the labels
        self._has_whole_labels = self._has_weights = False
        self._conventions: dict[str, Any] = {}

    def learn(self, chunk: Chunk, n_rows: int | None = None) -> pd.DataFrame:
        """Decide how to read each column, and return the frame of the rows that showed it.

        `n_rows` is that of the file, if these rows are only some.
        """
        table, columns, n_rows = self._table, self._columns(chunk), n_rows or len(chunk.lines)
        special = {*self._target_at, *self._named}
        forced = special | table.categorical
        kept = [
            j
            for j, cells in enumerate(columns)
            if j not in self._ignored
            and (j in special or not _is_index_or_blank(table, j, cells, n_rows))
        ]
        if self._target_at:
            self._learn_labels(columns[self._target_at[0]], n_rows)
        labels, chunk, columns = self._labelled(chunk, columns)
        marks: set[str] = set()
        for j in (j for j in kept if j not in forced):
            cells = columns[j] = _measured(columns[j])
            if isinstance(cells, Cells) and cells.is_numeric():
                marks |= cells.decimal_marks()
        for j in (j for j in kept if j not in self._target_at):
            self._parsers[j], convention = _parser(columns[j], j in forced, marks, table.separator)
            if convention is not None:
                if table.header and table.names[j] and table.header[j] != columns[j].name:
                    convention = replace(convention, header=table.header[j])
                self._conventions[columns[j].name] = asdict(convention)
        self._has_weights = chunk.weights is not None and bool((chunk.weights != 1).any())
        if self._has_weights and self._weights is None:
            note("The file gives its rows weights; weights='name' returns them as a column.")
        elif self._has_weights and self._weights in (columns[j].name for j in kept):
            raise ValueError(f"weights={self._weights!r} is the name of a column. Choose another.")
        return self._frame(labels, chunk, columns)

    def frame(self, chunk: Chunk) -> pd.DataFrame | None:
        """Return the frame of another chunk, or None if no row of it has a label."""
        labels, chunk, columns = self._labelled(chunk, self._columns(chunk))
        return self._frame(labels, chunk, columns) if len(chunk.lines) else None

    def _columns(self, chunk: Chunk) -> list[Column]:
        pairs = zip(column_names(self._table), chunk.columns, strict=True)
        return [cells_of(name, raw, chunk.lines, self._options) for name, raw in pairs]

    def _learn_labels(self, cells: Column, n_rows: int) -> None:
        self._spelling = cells.spelling()
        labels = cells.categories(self._spelling)
        if (absent := pd.isna(labels)).all():
            raise ValueError(f"Column {cells.name!r} holds no label.")
        if count := int(absent.sum()):
            rows, lines = f"{count:,} row{'s' * (count > 1)}", listing(cells.lines[absent].tolist())
            if len(labels) < n_rows:
                rows, lines = "the rows", f"{lines}, among others"
            note(f"Left out {rows} without a label: line {lines}.")
        counts = Counter(labels[~absent])
        lone = [label for label, count in counts.items() if count == 1]
        if lone and counts.total() >= _ROWS_A_CLASS * len(counts):
            note(
                f"Column {cells.name!r}: only one row is labelled {listing(lone)}. Is it misspelt?"
            )
        self._has_whole_labels = all(map(_INT64.fullmatch, counts))

    def _labelled(self, chunk: Chunk, columns: list[Column]) -> tuple[Any, Chunk, list[Column]]:
        """Return the labels, and the rows that have one."""
        if not self._target_at:
            return None, chunk, columns
        codes, distinct = pd.factorize(columns[self._target_at[0]].categories(self._spelling))
        if (codes < 0).any():
            columns = self._columns(chunk := chunk.take(np.flatnonzero(codes >= 0)))
        distinct = distinct.astype(np.int64) if self._has_whole_labels else distinct
        return distinct[codes[codes >= 0]], chunk, columns

    def _frame(self, labels: Any, chunk: Chunk, columns: list[Column]) -> pd.DataFrame:
        read = {}
        for j in sorted([*self._parsers, *self._target_at]):
            if j in self._parsers:
                read[columns[j].name] = self._parsers[j](columns[j])
            else:
                read[str(self._target)] = labels
        if self._has_weights and self._weights is not None:
            read[self._weights] = chunk.weights
        frame = pd.DataFrame(read)
        frame.attrs[CONVENTIONS] = self._conventions
        frame.attrs[CATEGORICAL] = [columns[j].name for j in self._named]
        return frame


def _parser(
    cells: Column, is_category: bool, marks: set[str], separator: str
) -> tuple[Callable[[Any], Any], Convention | None]:
    """Return a function that parses a column like this one, and its convention if it has one."""
    given = cells.given
    if isinstance(cells, Declared):
        if is_category or not pd.api.types.infer_dtype(cells.raw).startswith("mixed"):
            return Declared.categories if is_category else Declared.values, given
        # A column of mixed types is read as numbers or dates if most cells are.
        if (text := cells.as_cells()).is_dates():
            return lambda column: column.dates()[0], given
        if text.is_numeric():
            return lambda column: column.numbers(marks), given
        return Declared.values, None
    if not is_category and cells.is_numeric():
        if len(shown := cells.marks(marks)) == 1:
            given = replace(given, decimal=min(shown))
        return lambda column: _in_unit(column, given.unit).numbers(shown, separator), given
    if not is_category and cells.is_dates():
        day_first = cells.dates()[1]
        return lambda column: column.dates(day_first)[0], replace(given, day_first=day_first)
    spelling = cells.spelling()
    return lambda column: column.categories(spelling), replace(given, keep_case=spelling.keep_case)


def _in_unit(cells: Column, unit: str | None) -> Cells:
    text = cells.as_cells()
    return text if text.given.unit == unit else spelled(text, unit=unit)


def _measured(cells: Column) -> Column:
    """Return a column with its unit noted, if it is text such as "5.25 mg" throughout."""
    if isinstance(cells, Declared) and pd.api.types.infer_dtype(cells.raw) != "string":
        return cells
    return _in_unit(cells, unit) if (unit := cells.as_cells().unit()) else cells


def column_names(table: RawTable) -> list[str]:
    return [name or f"column {j + 1}" for j, name in enumerate(table.names)]


def _is_index_or_blank(table: RawTable, j: int, cells: Column, n_rows: int) -> bool:
    """Return whether column j is an exported index, or has neither a name nor any value."""
    if j not in table.index:
        if not may_be_index(table.names[j]):
            return False
        texts = cells.text().tolist()
        if not table.names[j] and not any(texts):
            return True
        if not is_index(table.names, j, texts, n_rows):
            return False
    note(f"Left out {repr(cells.name) if table.names[j] else cells.name}, which names the rows.")
    return True


@contextmanager
def read_chunks(
    source: str, target: str, on_dask: bool, verbose: int, options: ReadOptions, **columns: Any
) -> Iterator[Chunks]:
    """Yield chunks of the frame that `read_table` would return. A short file is one, in memory.

    Parquet is read anew in each pass. Text can only be read from its start, and slowly, so it is
    parsed once into a temporary folder. `columns` are the other arguments of `read_table`.
    """
    with tempfile.TemporaryDirectory(prefix="gecpgm-") as folder:
        with opened(source, options, [target]) as table:
            reader = Reader(table, target, options=options, **columns)
            shown = partial(tqdm, unit=" chunks", disable=not verbose, delay=1)
            parts = table.parts or list(_spooled(shown(table.chunks, "Splitting"), folder))
            n_rows = sum(part.n_rows for part in parts)
            if n_rows * len(table.names) <= _EXAMPLE_CELLS:
                chunks = Chunks([reader.learn(Chunk.join([part.read() for part in parts]))])
            else:
                share = _EXAMPLE_CELLS / len(table.names) / n_rows
                seen: list[Counter[Any]] = [Counter() for _ in table.names]
                examples = [_examples(part.read(), share, seen) for part in shown(parts, "Reading")]
                reader.learn(Chunk.join(examples), n_rows)
                names = [os.path.join(source, part.name) if part.name else source for part in parts]
                if table.parts:
                    raw = Chunks.of_readers([part.read for part in parts], names)
                    chunks = raw.then(reader.frame)
                else:
                    frames = (reader.frame(part.read()) for part in shown(parts, "Parsing"))
                    readers = [_kept(frame, folder, i) for i, frame in enumerate(frames)]
                    chunks = Chunks.of_readers(readers, names)
                chunks = replace(chunks, graph={} if on_dask else None, verbose=verbose)
        yield chunks


def _spooled(chunks: Iterable[Chunk], folder: str) -> Iterator[Part]:
    for i, chunk in enumerate(chunks):
        yield Part("", len(chunk.lines), _kept(chunk, folder, i))


def _kept(content: Any, folder: str, number: int) -> Any:
    """Write something to a numbered file, and return a function that reads it back."""
    path = os.path.join(folder, str(number))
    Path(path).write_bytes(pickle.dumps(content, pickle.HIGHEST_PROTOCOL))
    return partial(_loaded, path)


def _loaded(path: str) -> Any:
    if not os.path.exists(path):
        raise ValueError(
            f"A worker cannot see {os.path.dirname(path)}, where the file's chunks are kept. "
            "Set TMPDIR to a folder that the workers share, or convert the file to Parquet."
        )
    return pickle.loads(Path(path).read_bytes())


def _examples(chunk: Chunk, share: float, seen: list[Counter[Any]]) -> Chunk:
    """Return a share of a chunk's rows, and any that hold a value not yet `seen` twice.

    So a rare label, a rare spelling, or the one date that shows the day to come first is seen.
    """
    is_kept = own_stream(int(chunk.lines[0])).random(len(chunk.lines)) < share
    for column, counts in zip(chunk.columns, seen, strict=True):
        if len(counts) >= _MOST_VALUES:
            continue
        codes, distinct = pd.factorize(np.asarray(column, object))
        is_early = pd.Series(codes).groupby(codes).cumcount() < 2
        for row in np.flatnonzero(is_early)[: 2 * _MOST_VALUES].tolist():
            value = distinct[codes[row]] if codes[row] >= 0 else None
            is_kept[row] |= counts[value] < 2
            counts[value] += 1
    return chunk.take(np.flatnonzero(is_kept))
