"""Opening input files: pandas decompresses them, and chardet detects their encoding."""

from __future__ import annotations

import io
import lzma
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, TypeAlias

import chardet
from pandas.io.common import get_handle

from gecpgm.common.types import FilePath

Source: TypeAlias = FilePath | IO[bytes] | IO[str]  # "-" is standard input

COMPRESSED = (".gz", ".zip", ".bz2", ".xz")  # the endings that follow a format's own
WINDOWS = "cp1252"

# A stream has no name to tell its compression, so the first bytes do. The keys are pandas' names.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zip": rb"PK\x03\x04",
    "bz2": rb"BZh\d1AY&SY",
    "xz": rb"\xfd7zXZ",
}
_DAMAGE = (EOFError, OSError, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)
# Other code pages cannot be told from Windows-1252 by a few names, so the user names those.
_CHARSETS = ("ascii", "utf-8", "utf-8-sig", WINDOWS, *(
    f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")
))  # fmt: skip
_BLOCK = 2**20  # bytes


@contextmanager
def open_bytes(source: Source) -> Iterator[IO[bytes]]:
    """Open a path or a stream as bytes that allow seeking, unpacked if they are compressed.

    A stream is copied to a temporary file, and is left open.
    """
    with _seekable(source) as file:
        try:
            compression = _compression(file)
            file.seek(0)
            with get_handle(file, "rb", compression=compression, is_text=False) as unpacked:
                yield unpacked.handle
        except _DAMAGE as error:
            raise ValueError(f"The file is damaged or cut short: {error}") from None


def as_text(stream: IO[bytes], charset: str | None = None) -> io.TextIOWrapper:
    """Wrap a stream from `open_bytes` as text, leaving its line endings unchanged.

    Without `charset`, chardet names it. Reading raises UnicodeError at a byte that does not fit.
    """
    charset = charset or chardet.detect(
        _sample(stream), max_bytes=3 * _BLOCK, include_encodings=_CHARSETS, compat_names=False
    ).get("encoding")
    if charset is None:
        raise ValueError("This is not a text file.")
    stream.seek(0)
    return io.TextIOWrapper(stream, charset, newline="")  # type: ignore[type-var]


@contextmanager
def _seekable(source: Any) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        if isinstance(source, io.TextIOBase):
            source = io.BytesIO(source.read().encode())
        elif source == "-":
            source = sys.stdin.buffer
        elif not hasattr(source, "read"):
            source = stack.enter_context(open(source, "rb"))
            if source.seekable():
                yield source
                return
        copy = stack.enter_context(tempfile.TemporaryFile())
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        yield copy


def _compression(file: IO[bytes]) -> Any:
    head = file.read(16)
    name = next((name for name, start in _SIGNATURES.items() if re.match(start, head)), None)
    if name == "zip" and "[Content_Types].xml" in zipfile.ZipFile(file).namelist():
        return None  # a workbook, whose reader wants the archive
    file.seek(0)
    return "tar" if name and tarfile.is_tarfile(file) else name


def _sample(stream: IO[bytes]) -> bytes:
    """Return bytes for detecting a file's encoding: its start, and its first non-ASCII part."""
    start, block = stream.read(_BLOCK), b""
    while start.isascii() and block.isascii() and (block := stream.read(_BLOCK)):
        pass
    return start + block + stream.read(_BLOCK)
