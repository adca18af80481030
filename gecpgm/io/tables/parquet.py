"""Reading a Parquet file, or a folder of them as Hive and Spark write it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.types import EXACT_INTEGERS
from gecpgm.data.spelling import tidy
from gecpgm.io.tables.locating import (
    Chunk,
    Part,
    RawTable,
    check_names,
    rows_a_chunk,
)
from gecpgm.io.tables.options import damaged

_CELLS_A_PART = 2**22  # small row groups are read together, up to this many
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class _File(NamedTuple):
    source: str | IO[bytes]
    name: str  # within its folder, if it is in one
    keys: dict[str, str]  # the values that its folders' names give, as in year=2024

    @contextmanager
    def opened(self) -> Iterator[Any]:
        try:
            import pyarrow.parquet
        except ImportError:
            raise ImportError(
                "Reading Parquet needs pyarrow: install the 'parquet' extra."
            ) from None
        with damaged("Parquet", self.name or "This"):
            yield pyarrow.parquet.ParquetFile(self.source, page_checksum_verification=True)

    def chunks(
        self, names: list[str], groups: Sequence[int], start: int, size: int
    ) -> Iterator[Chunk]:
        with self.opened() as file:
            for batch in file.iter_batches(size, groups):
                stored = dict(zip(batch.schema.names, batch.columns, strict=True))
                columns = [
                    _column(stored[name])
                    if name in stored
                    else np.full(len(batch), self.keys[name], np.dtypes.StringDType())
                    for name in names
                ]
                yield Chunk(start + np.arange(len(batch)), columns)
                start += len(batch)

    def chunk(self, names: list[str], groups: Sequence[int], start: int, size: int) -> Chunk:
        return Chunk.join(list(self.chunks(names, groups, start, size)))


def read_folder(folder: str) -> RawTable:
    """Read the Parquet files under a folder, but for markers and checksums, such as _SUCCESS."""
    files = []
    walked = os.walk(folder, onerror=_fail, followlinks=True)
    for path in sorted(Path(inner, name) for inner, _, names in walked for name in names):
        steps = path.relative_to(folder).parts
        if not any(s.startswith((".", "_")) and "=" not in s for s in steps):
            pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
            keys = {name: "" if value == _NO_VALUE else value for name, value in pairs}
            files.append(_File(os.path.abspath(path), "/".join(steps), keys))
    if not files:
        raise ValueError("The folder holds no Parquet file.")
    return _table(files)


def _fail(error: OSError) -> None:
    raise error


def read_parquet(source: str | IO[bytes]) -> RawTable:
    return _table([_File(source, "", {})])


def _table(files: list[_File]) -> RawTable:
    kinds: dict[str, tuple[str, str]] = {}  # by column: its kind, and the first file to show it
    spans, start = [], 1
    for file in files:
        with file.opened() as opened:
            schema, metadata = opened.schema_arrow, opened.metadata
        # pandas writes an unnamed index to some of a folder's files, and not to others.
        stored = [name for name in schema.names if not (file.name and _INDEX.fullmatch(name))]
        names = [*stored, *(key for key in file.keys if key not in stored)]
        if file is files[0]:
            first, header = schema, names
        if odd := set(names).symmetric_difference(header):
            raise ValueError(
                f"The columns of {file.name} differ from those of {files[0].name}: "
                f"only one of them has {listing(sorted(odd))}."
            )
        _check_kinds(file, schema, metadata, kinds)
        sizes = np.array([metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)])
        part_of = (np.cumsum(sizes) - sizes) * len(header) // _CELLS_A_PART
        for part in np.unique(part_of[sizes > 0]):
            groups = np.flatnonzero(part_of == part)
            spans.append((file, groups.tolist(), start, n_rows := int(sizes[groups].sum())))
            start += n_rows
    size = rows_a_chunk(len(header))
    indexed = (first.pandas_metadata or {}).get("index_columns", [])
    coded = {field.name for field in first if str(field.type).startswith("dictionary")}
    return RawTable(
        check_names([tidy(name) for name in header]),
        (chunk for file, groups, at, _ in spans for chunk in file.chunks(header, groups, at, size)),
        categorical={j for j, name in enumerate(header) if name in coded},
        index={j for j, name in enumerate(header) if name in indexed},
        header=header,
        parts=[
            Part(file.name, n, partial(file.chunk, header, groups, at, n))
            for file, groups, at, n in spans
        ],
    )


def _check_kinds(
    file: _File, schema: Any, metadata: Any, kinds: dict[str, tuple[str, str]]
) -> None:
    """Refuse a file whose kinds of values differ from those of the files before."""
    for field in schema if file.name else ():
        known, where = kinds.get(field.name, (kind := _kind(field.type), file.name))
        if kind and (kind != known or where == file.name) and _has_values(metadata, field.name):
            kinds[field.name] = known, where
            if kind != known and not _INDEX.fullmatch(field.name):
                raise ValueError(
                    f"Column {field.name!r} holds {kind} in {file.name}, but {known} in {where}."
                )


def _has_values(metadata: Any, name: str) -> bool:
    """Return False if a file's statistics show a column to be empty, and its type a guess."""
    if metadata.num_columns != len(set(names := metadata.schema.names)) or name not in names:
        return bool(metadata.num_rows)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    j = names.index(name)
    return any(getattr(g.column(j).statistics, "null_count", 0) != g.num_rows for g in groups)


def _kind(of: Any) -> str:
    """Return a word that the types which can share a column have in common; none for nulls."""
    from pyarrow import types

    if types.is_dictionary(of):
        return _kind(of.value_type)
    if types.is_integer(of) or types.is_floating(of) or types.is_decimal(of):
        return "numbers"
    if types.is_timestamp(of) or types.is_date(of):
        return "dates in " + zone if (zone := getattr(of, "tz", None)) else "dates"
    return "" if types.is_null(of) else "text" if "string" in str(of) else str(of)


def _column(array: Any) -> pd.Series:
    from pyarrow import types

    if types.is_decimal(array.type):
        return pd.Series(array.to_pylist(), dtype=float)
    if types.is_time(array.type) or types.is_nested(array.type):
        texts = pd.Series([None if v is None else str(v) for v in array.to_pylist()], dtype=object)
        return pd.to_timedelta(texts) if types.is_time(array.type) else texts
    column = array.to_pandas(date_as_object=False).rename(None)
    if types.is_integer(array.type) and array.null_count and column.abs().max() >= EXACT_INTEGERS:
        return pd.Series(array.to_pylist(), dtype=object)
    return column
