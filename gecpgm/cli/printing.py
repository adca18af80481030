"""Results as text for people, or as JSON for scripts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import click
import pandas as pd

from gecpgm._messages import listing
from gecpgm.structure.approximations import maximal_cliques
from gecpgm.structure.regions import show

_MOST_ROWS = 40


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return (
        frame.astype(object).where(frame.notna() & (frame != float("inf")), None).to_dict("records")
    )


def print_json(content: Any) -> None:
    click.echo(json.dumps(content, indent=2, default=str, allow_nan=False))


def print_table(heading: str, frame: pd.DataFrame, most: int = _MOST_ROWS) -> None:
    """Text to the left, numbers to the right."""
    columns = []
    for name in frame:
        numeric = frame[name].dtype.kind in "fi"
        cells = [f"{v:.3f}" if isinstance(v, float) else str(v) for v in frame[name].head(most)]
        texts = [str(name).replace("_", " "), *cells]
        width = max(map(len, texts))
        columns.append([text.rjust(width) if numeric else text.ljust(width) for text in texts])
    _print_lines(
        heading, ["  ".join(row).rstrip() for row in zip(*columns, strict=True)], len(frame) - most
    )


def print_regions(heading: str, regions: Sequence[Any]) -> None:
    _print_lines(
        heading, [show(region) for region in regions[:_MOST_ROWS]], len(regions) - _MOST_ROWS
    )


def _print_lines(heading: str, lines: list[str], n_more: int) -> None:
    more = [f"... and {n_more:,} more"] * (n_more > 0)
    click.echo("\n  ".join([heading, *lines, *more]) + "\n")


def describe_columns(X: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for name in X:
        values = X[name].dropna()
        if values.empty:
            kind, detail = "empty", ""
        elif values.dtype.kind == "f":
            kind, detail = "number", f"{values.min():.6g} to {values.max():.6g}"
        elif values.dtype.kind == "M":
            kind, detail = "date", f"{values.min():%Y-%m-%d} to {values.max():%Y-%m-%d}"
        else:
            kind, detail = "category", listing((v[:24] for v in values.value_counts().index), 3)
        rows.append((name, kind, len(X) - len(values), detail))
    return pd.DataFrame(rows, columns=["column", "read_as", "missing", "values"])


def cliques_of(model: Any) -> list[Any]:
    """The regions that add evidence; for an average of structures, its graph's maximal cliques."""
    if hasattr(model, "factorization_"):
        return [region for region, count in model.factorization_ if count > 0]
    return maximal_cliques(model.graph_)
