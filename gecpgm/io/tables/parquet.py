"""Reading Parquet files, with the column types that the schema declares."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import pandas as pd

from gecpgm.data.spelling import tidy
from gecpgm.io.tables.locating import Chunk, RawTable, check_names, rows_a_chunk
from gecpgm.io.tables.options import damaged

_EXACT_INTEGERS = 2**53  # floats round whole numbers from here on


def read_parquet(stream: IO[bytes]) -> RawTable:
    try:
        import pyarrow.parquet
    except ImportError:
        raise ImportError("Reading Parquet needs pyarrow: install the 'parquet' extra.") from None
    with damaged("Parquet"):
        file = pyarrow.parquet.ParquetFile(stream)
        fields = list(file.schema_arrow)
        indexed = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    names = check_names([tidy(each.name) for each in fields])

    def chunks() -> Iterator[Chunk]:
        start, size = 1, rows_a_chunk(len(names))
        with damaged("Parquet"):
            for batch in file.iter_batches(size):
                yield Chunk(start + np.arange(len(batch)), [_column(a) for a in batch.columns])
                start += len(batch)

    coded = {j for j, each in enumerate(fields) if pyarrow.types.is_dictionary(each.type)}
    index = {j for j, each in enumerate(fields) if each.name in indexed}
    return RawTable(
        names, chunks(), categorical=coded, index=index, header=[each.name for each in fields]
    )


def _column(array: Any) -> pd.Series:
    from pyarrow import types

    if types.is_decimal(array.type):
        return pd.Series(array.to_pylist(), dtype=float)
    if types.is_time(array.type) or types.is_nested(array.type):
        texts = pd.Series([None if v is None else str(v) for v in array.to_pylist()], dtype=object)
        return pd.to_timedelta(texts) if types.is_time(array.type) else texts
    column = array.to_pandas(date_as_object=False).rename(None)
    if types.is_integer(array.type) and array.null_count and column.abs().max() >= _EXACT_INTEGERS:
        return pd.Series(array.to_pylist(), dtype=object)
    return column
