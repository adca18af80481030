"""Reading a training file of any size as chunks, which a fit can pass over many times."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from gecpgm.common.seeds import own_stream
from gecpgm.data.chunks import Chunks
from gecpgm.io.tables.locating import Chunk, Part, RawTable
from gecpgm.io.tables.options import ReadOptions
from gecpgm.io.tables.reading import Reader, opened

_EXAMPLE_CELLS = 2**22  # from which the columns' types and spellings are learned
_MOST_VALUES = 1001  # of a column, that are sure to be among them; so is every class


@contextmanager
def read_chunks(
    source: str,
    target: str,
    *,
    categorical: Sequence[str],
    ignore: Sequence[str],
    weights: str,
    options: ReadOptions,
    on_dask: bool,
    verbose: int,
) -> Iterator[Chunks]:
    """Yield chunks of the frame that `read_table` would return. A short file is one, in memory.

    Parquet is read anew in each pass. Text can only be read from its start, and slowly, so it is
    parsed once into a temporary folder.
    """
    with tempfile.TemporaryDirectory(prefix="gecpgm-") as folder:
        with opened(source, options, [target]) as table:
            reader = Reader(table, target, categorical, ignore, weights, options)
            parts = list(table.parts or _spooled(table, folder, verbose))
            if not (n_rows := sum(part.n_rows for part in parts)):
                raise ValueError("The file has a header but no rows.")
            share = _EXAMPLE_CELLS / len(table.names) / n_rows
            if share >= 1:
                chunks = Chunks([reader.learn(Chunk.join([part.read() for part in parts]))])
            else:
                seen: list[Counter[Any]] = [Counter() for _ in table.names]
                examples = [
                    _examples(part.read(), share, seen)
                    for part in _shown(parts, "Reading", verbose)
                ]
                reader.learn(Chunk.join(examples), n_rows)
                names = [os.path.join(source, part.name) if part.name else source for part in parts]
                if table.parts:
                    chunks = Chunks.of_readers([part.read for part in parts], names).then(
                        reader.frame
                    )
                else:
                    paths = (
                        os.path.join(folder, str(i))
                        for i in _shown(range(len(parts)), "Parsing", verbose)
                    )
                    chunks = Chunks.of_readers(
                        [_kept(reader.frame(_loaded(p)), p) for p in paths], names
                    )
                chunks = replace(chunks, graph={} if on_dask else None, verbose=verbose)
        yield chunks


def _shown(items: Any, title: str, verbose: int) -> Any:
    return tqdm(items, title, unit=" chunks", disable=not verbose, delay=1)


def _spooled(table: RawTable, folder: str, verbose: int) -> Iterator[Part]:
    for i, chunk in enumerate(_shown(table.chunks, "Splitting", verbose)):
        yield Part("", len(chunk.lines), _kept(chunk, os.path.join(folder, str(i))))


def _kept(content: Any, path: str) -> Any:
    """Write something to a file, and return a function that reads it back."""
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
