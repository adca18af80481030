"""From a path or standard input to bytes, and from bytes to lines of text."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from gecpgm.io.tables.options import MAX_LINE, note

_HEAD = 4096
_FALLBACK = "gecpgm-windows-1252"
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_FALLBACK, _as_windows)


class _Replayed(io.RawIOBase):
    """A stream that cannot seek, with the bytes already read from it put back."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._rest = head, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head[: len(buffer)] or self._rest.read(len(buffer))
        self._head = self._head[len(data) :]
        buffer[: len(data)] = data
        return len(data)


def _peek(stream: Any) -> tuple[bytes, Any]:
    head = stream.read(_HEAD)
    if isinstance(stream, io.BufferedReader) and stream.seekable():
        stream.seek(-len(head), os.SEEK_CUR)
        return head, stream
    return head, io.BufferedReader(_Replayed(head, stream))


@contextmanager
def open_bytes(source: Any) -> Iterator[tuple[bytes, IO[bytes]]]:
    """The first bytes and the whole stream, unzipped if it is gzip. "-" is standard input."""
    with ExitStack() as stack:
        if isinstance(source, io.TextIOBase):
            source = io.BytesIO(source.read().encode())
        elif not hasattr(source, "read"):
            source = sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
        try:
            head, stream = _peek(source)
            if head.startswith(b"\x1f\x8b"):
                head, stream = _peek(gzip.GzipFile(fileobj=stream))
            if not head.strip():
                raise ValueError("The file is empty.")
            yield head, stream
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise ValueError("The gzip stream is damaged or cut short.") from None


def guess_encoding(head: bytes) -> str:
    for mark, name in _BOMS:
        if head.startswith(mark):
            return name
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 8 > 2 * min(even, odd):
        return "utf-16-le" if odd > even else "utf-16-be"
    if b"\0" in head.rstrip(b"\0"):
        raise ValueError("This is not a CSV, TSV, ARFF, Parquet or Excel file: it holds NUL bytes.")
    return "utf-8-sig"


def read_lines(head: bytes, stream: IO[bytes], encoding: str | None) -> Iterator[str]:
    name = encoding or guess_encoding(head)
    try:
        errors = _FALLBACK if encoding is None and name == "utf-8-sig" else "strict"
        text = io.TextIOWrapper(stream, name, errors, newline="")  # type: ignore[type-var]
    except LookupError:
        raise ValueError(f"There is no encoding named {name!r}.") from None
    if errors == _FALLBACK and "\ufffd" in head.decode("utf-8", "replace")[:-1]:
        note("The file is not UTF-8, so it was read as Windows-1252; --encoding names another.")
    number = 0
    try:
        while line := text.readline(MAX_LINE + 1):
            number += 1
            if len(line) > MAX_LINE:
                raise ValueError(
                    f"Line {number} is longer than the limit of {MAX_LINE:,} characters."
                )
            yield line.lstrip("\ufeff").rstrip("\0\x1a")
    except UnicodeError:
        raise ValueError(f"The text after line {number} is not valid {name}.") from None
