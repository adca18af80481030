"""One self-contained HTML page about a model and some rows."""

from gecpgm.report.page import render_report, write_report

__all__ = ["render_report", "write_report"]
