"""The charset of a text file. ("Encoding", in this package, turns a table into numbers.)"""

from __future__ import annotations

import chardet

UTF_8, WINDOWS = "utf-8", "cp1252"

# Other code pages cannot be told from Windows-1252 by a few names, so the user names those.
_CHARSETS = (UTF_8, "utf-8-sig", WINDOWS, "ascii", *(
    f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")
))  # fmt: skip


def guess_charset(data: bytes) -> str | None:
    """The name of a codec, or None if the bytes are not text."""
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_CHARSETS, compat_names=False
    )
    return found["encoding"]
