"""`gecpgm predict`: a saved model's labels and probabilities for the rows of a file."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.common.writing import atomic_write

_BAR_DELAY = 2  # seconds, so that a short run shows no progress bar
_CELLS_A_BATCH = 2**18  # bounds memory, however many classes and contributions there are


@click.command()
@click.argument("model", type=options.FILE)
@options.data_argument
@click.option("-o", "--output", metavar="FILE", help="Write here, in place of standard output.")
@click.option(
    "--id", "ids", multiple=True, metavar="COL", help="A column to copy through; repeatable."
)
@click.option(
    "--reasons",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Add the N features that contribute most to the predicted class, or for --positive.",
)
@options.decision_options
@options.file_options
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each row.")
def predict(
    model: str, data: str, output: str | None, ids: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    """Write each row's label and class probabilities, as CSV.

    Columns match by name, and others are ignored. Files of any length are streamed.

    \b
    Examples:
      gecpgm predict model.gec new.csv > predictions.csv
      zcat new.csv.gz | gecpgm predict model.gec - --id customer -o predictions.csv
      gecpgm predict model.gec new.csv --positive bad --threshold 0.2 --reasons 3
    """
    output = None if output == "-" else output
    if output:
        options.check_output(output, model, data)
    import numpy as np
    from tqdm import tqdm

    from gecpgm.cli.decisions import apply_flags
    from gecpgm.cli.inputs import load_classifier
    from gecpgm.cli.reasons import reason_columns, reason_names
    from gecpgm.estimators.decisions import decide
    from gecpgm.io import iter_table
    from gecpgm.io.tables.spreadsheet import csv_bytes

    classifier, ids = load_classifier(model), tuple(dict.fromkeys(ids))
    results = ["prediction", *(f"p_{label}" for label in classifier.classes_.tolist())]
    n_reasons = settings["reasons"]
    results += reason_names(classifier, n_reasons)
    has_positive = settings["positive"] is not None or classifier.decision_.position is not None
    apply_flags(classifier, settings)
    position, threshold = classifier.decision_
    width = len(results) + (len(classifier.schema_.labels) if n_reasons else 0)
    header = [*_id_names(ids, results), *results]
    pending = b"" if as_json else csv_bytes([header])  # held back until the file proves readable
    with (
        atomic_write(output) if output else nullcontext(sys.stdout.buffer) as file,
        tqdm(desc="Predicting", unit=" rows", delay=_BAR_DELAY) as bar,
    ):
        chunks = iter_table(data, classifier, keep=ids, options=options.read_options(settings))
        for X, kept in _batches(chunks, max(1, _CELLS_A_BATCH // width)):
            probabilities = classifier.predict_proba(X)
            called = decide(probabilities, position, threshold)
            labels = classifier.classes_[called].tolist()
            columns = [*(kept[name] for name in ids), labels, *probabilities.T.tolist()]
            if n_reasons:
                toward = np.full(len(X), position) if has_positive else called
                columns += reason_columns(classifier, X, toward, n_reasons)
            rows = zip(*columns, strict=True)
            if as_json:
                lines = (
                    json.dumps(dict(zip(header, row, strict=True)), default=str) + "\n"
                    for row in rows
                )
                file.write("".join(lines).encode())
            else:
                file.write(pending + csv_bytes(rows))
            pending = b""
            bar.update(len(X))
        file.write(pending)
        file.flush()


def _id_names(ids: tuple[str, ...], results: list[str]) -> list[str]:
    """Return output names for the --id columns, prefixed "id_" where they clash with a result."""
    names: list[str] = []
    for given in ids:
        name = given
        while name in (*results, *names) or (name != given and name in ids):
            name = f"id_{name}"
        if name != given:
            click.echo(f"Note: The file's column {given!r} is written as {name!r}.", err=True)
        names.append(name)
    return names


def _batches(chunks: Iterable[tuple[Any, Any]], size: int) -> Iterator[tuple[Any, Any]]:
    for X, kept in chunks:
        for start in range(0, len(X), size):
            yield X.iloc[start : start + size], kept.iloc[start : start + size]
