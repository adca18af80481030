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
from typing import IO, Any, TypeAlias

from gecpgm._text import UTF_8, WINDOWS, guess_charset
from gecpgm._types import FilePath
from gecpgm.io.tables.options import MAX_LINE, note

Source: TypeAlias = FilePath | IO[bytes] | IO[str]  # "-" is standard input

_HEAD = 4096  # bytes from which the format and the charset are told
_GZIP_MAGIC = b"\x1f\x8b"
_OR_WINDOWS = "gecpgm-windows-1252"  # an error handler: bytes that are not UTF-8 are Windows-1252


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return error.object[error.start : error.end].decode(WINDOWS, "replace"), error.end


codecs.register_error(_OR_WINDOWS, _as_windows)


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
            if head.startswith(_GZIP_MAGIC):
                head, stream = _peek(gzip.GzipFile(fileobj=stream))
            if not head.strip():
                raise ValueError("The file is empty.")
            yield head, stream
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise ValueError("The gzip stream is damaged or cut short.") from None


def _codec(head: bytes) -> tuple[str, str]:
    """The codec and the error handler for a stream that starts with these bytes."""
    charset = guess_charset(head)
    if charset is None:
        raise ValueError(
            "This is not a CSV, TSV, ARFF, Parquet or Excel file: it holds NUL bytes. "
            "If it is text, name its encoding with --encoding."
        )
    if charset == WINDOWS:
        note("The file is not UTF-8, so it was read as Windows-1252; --encoding names another.")
    # A stream is read once, and its head may be ASCII or UTF-8 while later rows are not.
    return (UTF_8, _OR_WINDOWS) if charset in ("ascii", UTF_8, WINDOWS) else (charset, "strict")


@contextmanager
def open_lines(head: bytes, stream: IO[bytes], charset: str | None) -> Iterator[Iterator[str]]:
    """The stream's lines. The stream stays open, since it may be the user's own."""
    name, errors = (charset, "strict") if charset else _codec(head)
    try:
        text = io.TextIOWrapper(stream, name, errors, newline="")  # type: ignore[type-var]
    except LookupError:
        raise ValueError(f"There is no encoding named {name!r}.") from None
    try:
        yield _lines(text)
    finally:
        if not stream.closed:
            text.detach()  # a wrapper that is collected closes its stream


def _lines(text: io.TextIOWrapper) -> Iterator[str]:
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
        raise ValueError(f"The text after line {number} is not valid {text.encoding}.") from None


@contextmanager
def damaged(kind: str) -> Iterator[None]:
    """Readers of binary formats raise many types on a broken file; users need one message."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"This is not a readable {kind} file: {error}") from None
