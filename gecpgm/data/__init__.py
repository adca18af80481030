"""Turns a user's table into arrays of numbers, which is the only form that the models see."""

from gecpgm.data.sample import Sample, encode_labels, encode_sample, encode_table
from gecpgm.data.schema import ColumnWarning, Schema
from gecpgm.data.table import Table

__all__ = [
    "ColumnWarning",
    "Sample",
    "Schema",
    "Table",
    "encode_labels",
    "encode_sample",
    "encode_table",
]
