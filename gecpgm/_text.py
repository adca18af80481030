"""The charset of a text file. ("Encoding", in this package, turns a table into numbers.)"""

from __future__ import annotations

import math
import re

from charset_normalizer import from_bytes

UTF_8, WINDOWS = "utf-8-sig", "cp1252"

_MARKED = ("utf_16", "utf_32")  # these match only after a byte order mark
_UNMARKED = ("utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be")
_TWO_SEPARATORS = re.compile(r"[\n\r\t ,;|].*[\n\r\t ,;|]", re.DOTALL)


def guess_charset(data: bytes) -> str | None:
    """The codec of some whole characters: UTF-8, -16, -32 or Windows-1252. None if not text."""
    # The library judges a reading by how much it resembles prose, which tables and graphs
    # do not. So it sets no limit on mess here, and sees only the readings that have fields.
    # Windows-1252 is no candidate, since on a short file it can outscore valid UTF-8.
    wide, candidates = b"\0" in data.rstrip(b"\0"), ["utf_8"]
    if wide:
        readings = ((name, data.decode(name, "ignore").rstrip("\0")) for name in _UNMARKED)
        candidates = [
            name for name, text in readings if "\0" not in text and _TWO_SEPARATORS.search(text)
        ]
    best = from_bytes(
        data, cp_isolation=[*_MARKED, *candidates], threshold=math.inf, preemptive_behaviour=False
    ).best()
    if best is None:
        return None if wide else WINDOWS
    return UTF_8 if best.encoding == "utf_8" else best.encoding
