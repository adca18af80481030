"""A fitted classifier outside Python: as SQL, as an ONNX graph, or as a scorecard of points."""

from gecpgm.export.formats import to_onnx, to_sql
from gecpgm.export.scorecard import points

__all__ = ["points", "to_onnx", "to_sql"]
