"""Writing CSV that a spreadsheet can open without running any text as a formula."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

_PLAIN = re.compile(r"[+-]|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def escape_formula(value: Any) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    text = str(value)
    risky = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n"))
    return f"'{text}" if risky and not _PLAIN.fullmatch(text) else text


def csv_bytes(rows: Iterable[Iterable[Any]]) -> bytes:
    # The writer quotes only the line breaks in its own terminator, so it is given both.
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n").writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return "".join(line[:-2] + "\n" for line in lines).encode()
