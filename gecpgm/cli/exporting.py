"""`gecpgm export`: a saved model as SQL, as ONNX, or as a scorecard of points."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say

_ENDINGS = {".sql": "sql", ".onnx": "onnx", ".csv": "points"}
_KINDS = list(_ENDINGS.values())
_FLAGS = {"sql": ("dialect", "table", "keep", "contributions"), "points": ("pdo", "base", "bins")}


@command(
    options.MODEL,
    options.OUTPUT,
    option(
        "--format", "By default the ending of -o says: .sql, .onnx, or .csv for points.", _KINDS
    ),
    option(
        "--dialect NAME",
        "Needed for sql: sqlite, duckdb, postgres, mysql and so on. Points are then SQL too.",
    ),
    option(
        "--table NAME...", "Needed for sql: the table to score, or a schema and then its table."
    ),
    option("--keep COL...", "For sql: a column to copy through."),
    option("--contributions", "For sql: add each feature's contribution.", bool),
    option("--pdo", "For points: how many more double the odds; it may be negative.", default=20.0),
    option(
        "--base POINTS ODDS",
        "For points: a total, and the odds on the positive class that it stands for.",
        (float, float),
        default=(600, 50),
    ),
    option("--bins", "For points: the most bins that a number gets.", options.COUNT, default=10),
    *options.DECISION_FLAGS,
)
def export(flags: Flags) -> None:
    """Write a model as SQL, as ONNX, or as a scorecard of points.

    The model must be of --model auto or gec. A scorecard is for two classes.

    \b
    Examples:
      gecpgm export model.gec -o score.sql --dialect postgres --table applicants --keep id
      gecpgm export model.gec -o model.onnx
      gecpgm export model.gec -o scorecard.csv --pdo 20 --base 600 50
      gecpgm export model.gec -o points.sql --format points --dialect mysql --table applicants
    """
    kind = flags.format or _ENDINGS.get(Path(flags.output or "").suffix.lower())
    if kind is None:
        raise ValueError("Give --format, or an -o that ends in .sql, .onnx or .csv.")
    _check_flags(kind, flags)
    if kind == "onnx" and flags.output in (None, "-") and sys.stdout.isatty():
        raise ValueError("ONNX is binary. Name a file with -o.")
    from gecpgm.cli.decisions import apply_flags
    from gecpgm.cli.inputs import load_classifier
    from gecpgm.estimators.base import AdditiveClassifier
    from gecpgm.export import points, to_onnx, to_sql

    classifier = load_classifier(flags.model)
    if not isinstance(classifier, AdditiveClassifier):
        raise ValueError(
            f"{flags.model} holds a {type(classifier).__name__}, which cannot be exported. "
            "Fit one with --model auto or --model gec."
        )
    apply_flags(classifier, flags)
    arguments = {owner: {name: vars(flags)[name] for name in _FLAGS[owner]} for owner in _FLAGS}
    exported: Any = points(classifier, **arguments["points"]) if kind == "points" else classifier
    if kind == "onnx":
        content = to_onnx(classifier).SerializeToString()
    elif flags.dialect:
        content = f"{to_sql(exported, **arguments['sql'])}\n".encode()
    else:
        content = _card_as_csv(exported)
    if kind == "points":
        say(_how_to_read(exported.attrs))
    options.write(content, flags.output)


def _check_flags(kind: str, flags: Flags) -> None:
    source = click.get_current_context().get_parameter_source
    kinds = {kind, "sql"} if kind == "points" and flags.dialect else {kind}
    for owner, names in _FLAGS.items():
        for name in names:
            if owner not in kinds and source(name) is not ParameterSource.DEFAULT:
                raise ValueError(f"--{name} needs --format {owner}.")
    if "sql" in kinds and not (flags.dialect and flags.table):
        raise ValueError("SQL needs --dialect and --table, as in --dialect sqlite --table loans.")


def _card_as_csv(card: Any) -> bytes:
    from gecpgm.io.tables.spreadsheet import csv_bytes

    rows = ((_text(term), _text(cell), n) for term, cell, n in card.itertuples(index=False))
    return csv_bytes([list(card), *rows])


def _text(value: Any) -> str:
    """Return a term or a bin as text, with " & " between the parts of an interaction."""
    import pandas as pd

    if isinstance(value, tuple):
        return " & ".join(map(_text, value))
    if not isinstance(value, pd.Interval):
        return str(value)
    left, right = (
        str(end).removesuffix(".0").removesuffix(" 00:00:00") for end in (value.left, value.right)
    )
    return f"({left}, {right}]"


def _how_to_read(facts: dict[str, Any]) -> str:
    label, pdo, (total, odds) = facts["positive"], facts["pdo"], facts["base"]
    way = "more" if pdo > 0 else "fewer"
    lines = [
        f"{total:g} points are odds of {odds:g} to 1 on {label!r}, "
        f"and {abs(pdo):g} {way} points double those odds.",
        f"A total is about {facts['mean_error']:.1f} points from the model's on average, and up to "
        f"{facts['max_error']:.0f} within the training range. More --bins bring it closer.",
    ]
    if facts["cutoff"] is not None:
        lines.append(f"The cut-off: predict {label!r} at {facts['cutoff']} points or {way}.")
    return "\n".join(lines)
