"""Reading table files, and saving and loading models."""

from gecpgm.io.models.archive import load, save
from gecpgm.io.tables.options import ReadOptions, TableWarning
from gecpgm.io.tables.reading import read_table
from gecpgm.io.tables.streaming import iter_table

__all__ = ["ReadOptions", "TableWarning", "iter_table", "load", "read_table", "save"]
