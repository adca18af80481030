"""`gecpgm export`: a saved model as SQL, as ONNX, or as a scorecard of points."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gecpgm.cli import options
from gecpgm.common.writing import atomic_write

_ENDINGS = {".sql": "sql", ".onnx": "onnx", ".csv": "points"}
_FLAGS = {"sql": ("dialect", "table", "keep", "contributions"), "points": ("pdo", "base", "bins")}


@click.command()
@click.argument("model", type=options.FILE)
@click.option("-o", "--output", metavar="FILE", help="Write here, in place of standard output.")
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(_ENDINGS.values())),
    help="By default the ending of -o says: .sql, .onnx, or .csv for points.",
)
@click.option(
    "--dialect", metavar="NAME", help="For SQL: sqlite, duckdb, postgres, mysql and so on."
)
@click.option(
    "--table",
    multiple=True,
    metavar="NAME",
    help="For sql: the table to score. Repeat it for a schema and then its table.",
)
@click.option(
    "--keep", multiple=True, metavar="COL", help="For sql: a column to copy through; repeatable."
)
@click.option("--contributions", is_flag=True, help="For sql: add each feature's contribution.")
@click.option("--pdo", default=20.0, help="For points: how many double the odds.")
@click.option(
    "--base",
    type=(float, float),
    default=(600, 50),
    metavar="POINTS ODDS",
    help="For points: a total, and the odds that it stands for.",
)
@click.option("--bins", type=click.IntRange(1), default=10, help="For points: bins of a number.")
@options.decision_options
def export(model: str, output: str | None, kind: str | None, **settings: Any) -> None:
    """Write a model as SQL, as ONNX, or as a scorecard of points.

    \b
    Examples:
      gecpgm export model.gec -o score.sql --dialect postgres --table applicants --keep id
      gecpgm export model.gec -o model.onnx
      gecpgm export model.gec -o scorecard.csv --pdo 20 --base 600 50
      gecpgm export model.gec -o points.sql --format points --dialect mysql --table applicants
    """
    output = None if output == "-" else output
    kind = kind or _ENDINGS.get(Path(output or "").suffix.lower())
    if kind is None:
        raise ValueError("Give --format, or an -o that ends in .sql, .onnx or .csv.")
    _check_flags(kind, settings)
    if output:
        options.check_output(output, model)
    elif kind == "onnx" and sys.stdout.isatty():
        raise ValueError("ONNX is binary. Name a file with -o.")
    from gecpgm.cli.decisions import apply_flags
    from gecpgm.cli.inputs import load_classifier
    from gecpgm.estimators.base import AdditiveClassifier
    from gecpgm.export import points, to_onnx, to_sql

    classifier = load_classifier(model)
    if not isinstance(classifier, AdditiveClassifier):
        raise ValueError(
            f"{model} holds a {type(classifier).__name__}, which cannot be exported. "
            "Fit one with --model auto or --model gec."
        )
    apply_flags(classifier, settings)
    arguments = {name: settings[name] for name in _FLAGS.get(kind, ())}
    if kind == "sql":
        content = f"{to_sql(classifier, **arguments)}\n".encode()
    elif kind == "onnx":
        content = to_onnx(classifier).SerializeToString()
    else:
        card = points(classifier, **arguments)
        content = _card_as_csv(card)
        if settings["dialect"]:
            content = (
                f"{to_sql(card, **{name: settings[name] for name in _FLAGS['sql']})}\n".encode()
            )
        click.echo(_how_to_read(card.attrs), err=True)
    with atomic_write(output) if output else nullcontext(sys.stdout.buffer) as file:
        file.write(content)
        file.flush()
    if output:
        click.echo(f"Wrote {output}.", err=True)


def _check_flags(kind: str, settings: dict[str, Any]) -> None:
    source = click.get_current_context().get_parameter_source
    kinds = {kind, "sql"} if kind == "points" and settings["dialect"] else {kind}
    for owner, names in _FLAGS.items():
        for name in names:
            if owner not in kinds and source(name) is not ParameterSource.DEFAULT:
                raise ValueError(f"--{name} needs --format {owner}.")
    if "sql" in kinds and not (settings["dialect"] and settings["table"]):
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
