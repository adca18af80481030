"""Reading a training file of any size as chunks, which a fit can pass over many times."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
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
from gecpgm.io.tables.locating import Chunk, Part
from gecpgm.io.tables.options import ReadOptions
from gecpgm.io.tables.reading import Reader, opened

_EXAMPLE_CELLS = 2**22  # from which the columns' types and spellings are learned
_MOST_VALUES = 1001  # of a column, that are sure to be among them; so is every class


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
