"""What a user can say about a table file, and how typed names match its columns."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gecpgm.common.messages import check_choice, did_you_mean, listing
from gecpgm.data.spelling import narrow, tidy

_MAX_SUGGESTED = 3000  # with more columns, looking for a similar name takes too long

MAX_COLUMNS = 100_000
MAX_LINE = 2**24  # characters


def name_key(name: Any) -> str:
    """Return a column name normalised for matching: case, spaces, "-" and "_" are unified."""
    return re.sub(r"[\s_-]+", "_", narrow(tidy(name)).casefold())


def match(wanted: Sequence[Any], names: Sequence[str]) -> list[int | None]:
    """Return each wanted name's position in `names`, or None. An exact match beats a loose one."""
    exact = {name: j for j, name in enumerate(names)}
    taken = {tidy(name) for name in wanted}
    loose: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        if name not in taken:
            loose.setdefault(name_key(name), []).append(j)
    positions = []
    for name in wanted:
        options = [exact[tidy(name)]] if tidy(name) in exact else loose.get(name_key(name), [])
        if len(options) > 1:
            raise ValueError(f"{name!r} could mean any of {listing(names[j] for j in options)}.")
        positions.append(options[0] if options else None)
    return positions


def locate(wanted: Sequence[Any], names: Sequence[str]) -> list[int]:
    """Return each wanted name's position in `names`, or raise an error with a suggestion."""
    positions = match(wanted, names)
    absent = [name for name, j in zip(wanted, positions, strict=True) if j is None]
    if absent:
        taken = set(positions)
        others = [name for j, name in enumerate(names) if j not in taken]
        if len(names) >= _MAX_SUGGESTED:
            others = []
        hint = did_you_mean(absent[0], others) or f" Its columns are {listing(names, 12)}."
        raise ValueError(f"The file has no column {listing(absent, 20)}.{hint}")
    return [j for j in positions if j is not None]


class TableWarning(UserWarning):
    """Warns that the table reader skipped, merged or assumed something.

    Examples
    --------
    >>> import io
    >>> from gecpgm.io import read_table
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     table = read_table(io.StringIO("size,kind\\n1,cat\\n2,\\n"), "kind")
    >>> print(caught[0].message)
    Left out 1 row without a label: line 3.
    """


def note(message: str) -> None:
    """Issue a `TableWarning`."""
    warnings.warn(message, TableWarning, stacklevel=3)


@contextmanager
def damaged(kind: str, subject: str = "This") -> Iterator[None]:
    """Turn any error inside the block into one ValueError that says the file is unreadable."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"{subject} is not a readable {kind} file: {error}") from None


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a table file that is ambiguous. Most files need none.

    Parameters
    ----------
    separator : str, optional
        One character.
    decimal : {".", ","}, optional
    encoding : str, optional
        The text's charset. By default UTF-8, UTF-16, UTF-32 or Windows-1252, whichever fits.
    sheet : str, optional
        A workbook's sheet.
    missing : sequence of str
        Further spellings of a missing value. One such as "months=-1" applies to that column alone.
    keep_case : bool
        Keep categories apart that differ only in letter case or a final full stop.
    header : bool, optional
        Whether the first row names the columns. If not, they are "column 1", "column 2" and so
        on. By default a first row that looks like data is an error.

    Examples
    --------
    >>> ReadOptions(decimal=",", missing=["-999"]).decimal
    ','
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[str] = ()
    keep_case: bool = False
    header: bool | None = None

    def __post_init__(self) -> None:
        check_choice("decimal", self.decimal, (None, ".", ","))
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character; got {self.separator!r}.")
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", (self.missing,))

    def missing_in(self, name: str) -> tuple[str, ...]:
        """Return the spellings of a missing value that apply to a column.

        :meta private:
        """
        parts = map(split_missing, self.missing)
        return tuple(text for column, text in parts if name_key(column) in ("", name_key(name)))


def split_missing(spelling: str) -> tuple[str, str]:
    """Return the column that a spelling of missing names, or "", and its text. "<=5" names none."""
    name, _, text = str(spelling).rpartition("=")
    return (name, text) if name.strip("<>!= ") else ("", str(spelling))
