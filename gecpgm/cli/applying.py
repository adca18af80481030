"""`gecpgm predict`: a saved model's labels and probabilities for the rows of a file."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say

_BAR_DELAY = 2  # seconds, so that a short run shows no progress bar
_CELLS_A_BATCH = 2**18  # bounds memory, however many classes and contributions there are


@command(
    options.MODEL,
    options.DATA,
    options.OUTPUT,
    option(
        "--id COL...", "A column to copy through. If named like a result, it gets the prefix id_."
    ),
    option(
        "--reasons N",
        "Add the N features that contribute most to the predicted class, or else to a given or "
        "stored --positive, with their values and log odds. Not for --model bayes.",
        click.IntRange(0),
        default=0,
    ),
    *options.DECISION_FLAGS,
    *options.FILE_FLAGS,
    option("--json", "Print a line of JSON for each row, in place of CSV.", bool),
)
def predict(flags: Flags) -> None:
    """Write each row's label and class probabilities, as CSV.

    Columns match by name, and others are ignored. Files of any length are streamed.

    \b
    Examples:
      gecpgm predict model.gec new.csv > predictions.csv
      zcat new.csv.gz | gecpgm predict model.gec - --id customer -o predictions.csv
      gecpgm predict model.gec new.csv --positive bad --threshold 0.2 --reasons 3
    """
    import numpy as np
    from tqdm import tqdm

    from gecpgm.cli.decisions import apply_flags
    from gecpgm.cli.inputs import load_classifier
    from gecpgm.cli.reasons import reason_columns, reason_names
    from gecpgm.estimators.decisions import decide
    from gecpgm.io import iter_table
    from gecpgm.io.tables.spreadsheet import csv_bytes

    classifier, ids = load_classifier(flags.model), tuple(dict.fromkeys(flags.id))
    results = ["prediction", *(f"p_{label}" for label in classifier.classes_.tolist())]
    n_reasons = flags.reasons
    results += reason_names(classifier, n_reasons)
    has_positive = flags.positive is not None or classifier.decision_.position is not None
    apply_flags(classifier, flags)
    position, threshold = classifier.decision_
    width = len(results) + (len(classifier.schema_.labels) if n_reasons else 0)
    header = [*_id_names(ids, results), *results]
    pending = b"" if flags.json else csv_bytes([header])  # held back until the file proves readable
    bar = tqdm(desc="Predicting", unit=" rows", delay=_BAR_DELAY)
    with options.writing(flags.output) as file, bar:
        chunks = iter_table(flags.data, classifier, keep=ids, options=flags.read_options())
        for X, kept in _batches(chunks, max(1, _CELLS_A_BATCH // width)):
            probabilities = classifier.predict_proba(X)
            called = decide(probabilities, position, threshold)
            labels = classifier.classes_[called].tolist()
            columns = [*(kept[name] for name in ids), labels, *probabilities.T.tolist()]
            if n_reasons:
                toward = np.full(len(X), position) if has_positive else called
                columns += reason_columns(classifier, X, toward, n_reasons)
            rows = zip(*columns, strict=True)
            if flags.json:
                named = (dict(zip(header, row, strict=True)) for row in rows)
                file.write("".join(json.dumps(row, default=str) + "\n" for row in named).encode())
            else:
                file.write(pending + csv_bytes(rows))
            pending = b""
            bar.update(len(X))
        file.write(pending)


def _id_names(ids: tuple[str, ...], results: list[str]) -> list[str]:
    """Return output names for the --id columns, prefixed "id_" where they clash with a result."""
    names: list[str] = []
    for given in ids:
        name = given
        while name in (*results, *names) or (name != given and name in ids):
            name = f"id_{name}"
        if name != given:
            say(f"Note: The file's column {given!r} is written as {name!r}.")
        names.append(name)
    return names


def _batches(chunks: Iterable[tuple[Any, Any]], size: int) -> Iterator[tuple[Any, Any]]:
    for X, kept in chunks:
        for start in range(0, len(X), size):
            yield X.iloc[start : start + size], kept.iloc[start : start + size]
