"""Tables in, model files in and out."""

from gecpgm.io.archive import load, save
from gecpgm.io.options import ReadOptions, TableWarning
from gecpgm.io.tables import iter_table, read_table

__all__ = ["ReadOptions", "TableWarning", "iter_table", "load", "read_table", "save"]
