"""The commands that use a saved model."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say

_ENDINGS = {".sql": "sql", ".onnx": "onnx", ".csv": "points"}
_KINDS = list(_ENDINGS.values())
_FLAGS = {"sql": ("dialect", "table", "keep", "contributions"), "points": ("pdo", "base", "bins")}

_BAR_DELAY = 2  # seconds, so that a short run shows no progress bar
_CELLS_A_BATCH = 2**18  # bounds memory, however many classes and contributions there are


@command(
    options.MODEL,
    options.DATA,
    option("-o --output FILE", "The page to write.", default="report.html"),
    options.OTHER_TARGET,
    option("--by COL", "Score each subgroup of any column in DATA. Many numbers form ranges."),
    option("--train", "The training data, to fit logistic regression as a rival.", options.TABLE),
    options.WEIGHT,
    *options.DECISION_FLAGS,
    *options.FILE_FLAGS,
)
def report(flags: Flags) -> None:
    """Write one self-contained HTML page about a model.

    It shows the training details, drift, graph and effects. If DATA has labels, it adds
    scores, the ROC curve and calibration. Give it rows that the model was not fitted on.
    Of more than 100,000 rows it uses a random sample.

    \b
    Examples:
      gecpgm report model.gec test.csv -o report.html
      gecpgm report model.gec test.csv --by region --train train.csv
    """
    from gecpgm.cli import inputs, printing
    from gecpgm.report import write_report

    classifier = inputs.load_classifier(flags.model)
    printing.apply_flags(classifier, flags)
    target, training = inputs.target_of(classifier, flags), None
    needs_labels = flags.target or flags.by or flags.train
    X, y, weights, by = inputs.read_scored(classifier, flags, target, needs_labels)
    if y is None:
        say(f"Note: There is no column {target!r}, so the report shows no scores.")
    if flags.train:
        for_training = Flags(**vars(flags) | {"data": flags.train, "by": None, "weight": None})
        training = inputs.read_scored(classifier, for_training, target, needs_labels=True)[:2]
    source = "standard input" if flags.data == "-" else Path(flags.data).name
    write_report(
        classifier,
        X,
        y,
        flags.output,
        title=f"{Path(flags.model).name} on {source}",
        by=_subgroups(by, X, classifier.schema_, flags) if flags.by else None,
        train=training,
        sample_weight=weights,
    )
    say(f"Wrote {flags.output}.")


@command(
    options.MODEL,
    options.DATA,
    option("--fail-above PSI", "Exit with 1 if any index exceeds this.", click.FloatRange(0)),
    options.WEIGHT,
    *options.FILE_FLAGS,
    options.JSON,
)
def drift(flags: Flags) -> None:
    """Print how far a file's rows have moved from the training data. No labels are needed.

    The score and each feature get a population stability index. By custom, one under 0.1 is
    stable and one over 0.25 is a large shift.

    \b
    Examples:
      gecpgm drift model.gec new.csv
      gecpgm drift model.gec new.csv --fail-above 0.25
    """
    from gecpgm import evaluation
    from gecpgm.cli import inputs, printing

    classifier, fail_above = inputs.load_classifier(flags.model), flags.fail_above
    X, _, weights, _ = inputs.read_scored(classifier, flags, None)
    table = evaluation.drift(classifier, X, weights)
    of_score = table.attrs["score_psi"]
    table = table.drop(columns="unseen").rename(columns={"missing": "missing_or_unseen"})
    table = table.sort_values("psi", ascending=False, kind="stable")
    if flags.json:
        printing.print_json(score_psi=None if math.isnan(of_score) else of_score, features=table)
    else:
        heading = f"On {len(X):,} rows, the index (psi) of the score is {of_score:.3f}."
        printing.print_table(heading, table, len(table))
    if fail_above is not None and table["psi"].isna().any():
        raise ValueError(f"{flags.model} was saved without what the index needs. Fit it again.")
    if fail_above is not None and any(psi > fail_above for psi in (of_score, *table["psi"])):
        say(f"An index exceeds {fail_above:g}.")
        raise SystemExit(1)


def _subgroups(texts: Any, X: Any, schema: Any, flags: Flags) -> Any:
    """Return the --by column as numbers, dates or categories, from the text of its cells.

    A categorical feature is read afresh, so that levels unseen in training form their own groups.
    """
    import numpy as np
    import pandas as pd

    from gecpgm.io.tables.cells import cells_of
    from gecpgm.io.tables.options import match

    (j,) = match([texts.name], schema.names)
    if j is not None and schema.levels[j] is None:
        return X.iloc[:, j]
    raw = texts.fillna("").to_numpy().astype(np.dtypes.StringDType())
    cells = cells_of(texts.name, raw, np.arange(len(raw)), flags.read_options()).as_cells()
    try:
        if j is None and cells.is_numeric():
            return pd.Series(cells.numbers(cells.decimal_marks()), name=texts.name)
        if j is None and cells.is_dates():
            return pd.Series(cells.dates()[0], name=texts.name)
    except ValueError:
        say(f"Note: --by reads {texts.name!r} as categories, since some values are unclear.")
    return pd.Series(cells.categories(), name=texts.name)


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
    from gecpgm.cli.inputs import load_classifier
    from gecpgm.cli.printing import apply_flags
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


@command(
    options.MODEL,
    options.DATA,
    options.OUTPUT,
    option("--id COL...", "A column to copy through. One named prediction becomes id_prediction."),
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

    from gecpgm.cli.inputs import load_classifier
    from gecpgm.cli.printing import apply_flags, reason_columns, reason_names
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
