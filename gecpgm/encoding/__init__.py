"""A user's table as numbers, once, for everyone."""

from gecpgm.encoding.kinds import ColumnWarning
from gecpgm.encoding.sample import Sample, encode_labels, encode_sample, encode_table
from gecpgm.encoding.schema import Schema
from gecpgm.encoding.table import Table

__all__ = [
    "ColumnWarning",
    "Sample",
    "Schema",
    "Table",
    "encode_labels",
    "encode_sample",
    "encode_table",
]
