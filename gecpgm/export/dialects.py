"""The little that differs between databases: how to quote, and how to read a column."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


def _doubling(quote: str, opening: str = "") -> Callable[[str], str]:
    return lambda text: (opening or quote) + text.replace(quote, 2 * quote) + quote


def _escaping(quote: str) -> Callable[[str], str]:
    escapes = str.maketrans({"\\": "\\\\", quote: "\\" + quote, "\n": "\\n", "\r": "\\r"})
    return lambda text: quote + text.translate(escapes) + quote


def _mysql_string(text: str) -> str:
    is_plain = text.isprintable() and "\\" not in text  # a setting decides what a backslash means
    return "_utf8mb4" + (_doubling("'")(text) if is_plain else f" X'{text.encode().hex()}'")


class Dialect(NamedTuple):
    """In each template, {0} stands for a column."""

    days: str  # since 1970, in UTC
    text: str
    double: str = "DOUBLE"
    is_number: str = "ABS(TRY_CAST({0} AS DOUBLE)) < 1e300"  # so not NaN, nor infinite
    is_date: str = "{0} IS NOT NULL"
    exact: str = "{0}"  # text that is compared letter by letter
    character: str = "CHR({0})"  # of a code point
    greatest: str = "GREATEST"
    fence: str = ""  # ends a step, so that its expressions are not pasted into all that use them
    name: Callable[[str], str] = _doubling('"')
    string: Callable[[str], str] = _doubling("'")


DIALECTS = {
    "sqlite": Dialect(
        days="ROUND((JULIANDAY({0}) - 2440587.5) * 864e5) / 864e5",
        text="({0} || '')",  # which also sheds the column's collation
        double="REAL",
        is_number="CAST({0} AS NUMERIC) = {0} AND ABS(CAST({0} AS REAL)) < 1e300",
        is_date="{0} GLOB '????-??-??*' AND JULIANDAY({0}) IS NOT NULL",
        character="CHAR({0})",
        greatest="MAX",
        fence="LIMIT -1 OFFSET 0",
    ),
    "duckdb": Dialect("EPOCH({0}) / 86400", "CAST({0} AS TEXT)", is_date="ISFINITE({0})"),
    "postgres": Dialect(
        days="DATE_PART('epoch', {0}) / 86400",
        text="CAST({0} AS TEXT)",
        double="DOUBLE PRECISION",
        is_number="ABS(CAST({0} AS DOUBLE PRECISION)) < 1e300",
        is_date="ISFINITE({0})",
        fence="OFFSET 0",
    ),
    "mysql": Dialect(
        days="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 864e8",
        text="CONVERT({0} USING utf8mb4)",
        is_number="CONVERT({0} USING utf8mb4) REGEXP "
        "'^ *[-+]?([0-9]+[.]?|[.][0-9])[0-9]*([eE][-+]?[0-9]+)? *$'",
        is_date="TO_DAYS({0}) IS NOT NULL",
        exact="CAST({0} AS BINARY)",
        character="CONVERT(CHAR({0} USING utf16) USING utf8mb4)",
        fence="LIMIT 18446744073709551615",
        name=_doubling("`"),
        string=_mysql_string,
    ),
    "tsql": Dialect(
        days="DATEDIFF_BIG(millisecond, '19700101', {0}) / 864e5",
        text="CAST({0} AS NVARCHAR(4000))",
        double="FLOAT",
        is_number="TRY_CAST(NULLIF(TRIM(CAST({0} AS NVARCHAR(99))), N'') AS FLOAT) IS NOT NULL",
        exact="CAST({0} AS VARBINARY(8000))",
        character="NCHAR({0})",
        name=_doubling("]", "["),
        string=_doubling("'", "N'"),
    ),
    "bigquery": Dialect(
        days="UNIX_MICROS(CAST({0} AS TIMESTAMP)) / 864e8",
        text="CAST({0} AS STRING)",
        double="FLOAT64",
        is_number="ABS(SAFE_CAST({0} AS FLOAT64)) < 1e300",
        exact="CAST({0} AS BYTES)",
        name=_escaping("`"),
        string=_escaping("'"),
    ),
    "snowflake": Dialect(
        days="DATEDIFF(millisecond, '1970-01-01'::TIMESTAMP_NTZ, {0}) / 864e5::DOUBLE",
        text="CAST({0} AS VARCHAR)",
        is_number="ABS(CAST({0} AS DOUBLE)) < 1e300",
        string=_escaping("'"),
    ),
}
