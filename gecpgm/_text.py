"""The charset of a text file. ("Encoding", in this package, turns a table into numbers.)"""

from __future__ import annotations

import chardet

UTF_8, WINDOWS = "utf-8", "cp1252"

# Other code pages cannot be told from Windows-1252 by a few names, so the user names those.
_CHARSETS = (UTF_8, "utf-8-sig", WINDOWS, "ascii", *(
    f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")
))  # fmt: skip

# DOS ends a file with Ctrl-Z, and some exports pad it with NULs.
_PADDING = b"\0\x1a"
# chardet takes text with 1% of these for binary, though a cell may well hold one.
_CONTROLS = bytes(range(1, 32)).translate(None, b"\t\n\r")


def guess_charset(data: bytes) -> str | None:
    """The name of a codec, or None if the bytes are not text."""
    unpadded = data.rstrip(_PADDING)
    if b"\0" not in unpadded:  # otherwise it is UTF-16, UTF-32 or binary, and every byte counts
        data = unpadded.translate(None, _CONTROLS)
    found = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_CHARSETS, compat_names=False
    )
    return found["encoding"]
