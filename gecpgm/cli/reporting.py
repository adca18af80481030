"""`gecpgm report`: an HTML page about a saved model and the rows of a file."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from gecpgm.cli import options

_REPORT_ROWS = 100_000  # a report holds its rows in memory


@click.command()
@click.argument("model", type=options.FILE)
@options.data_argument
@click.option("-o", "--output", default="report.html", metavar="FILE", help="The page to write.")
@click.option(
    "-t", "--target", metavar="COL", help="The column of labels, if not named as in training."
)
@click.option(
    "--by", metavar="COL", help="Score each subgroup of this column; any in DATA will do."
)
@click.option(
    "--train",
    type=options.FILE,
    help="The training data, on which to fit logistic regression as a challenger.",
)
@options.weight_option
@options.decision_options
@options.file_options
def report(
    model: str,
    data: str,
    output: str,
    target: str | None,
    by: str | None,
    train: str | None,
    **settings: Any,
) -> None:
    """Write one self-contained HTML page about a model.

    It shows the training details, drift, graph and effects. If DATA has labels, it adds
    scores, the ROC curve and calibration. Give it rows that the model was not fitted on.

    \b
    Examples:
      gecpgm report model.gec test.csv -o report.html
      gecpgm report model.gec test.csv --by region --train train.csv
    """
    options.check_output(output, model, data, train)
    from gecpgm.cli.decisions import apply_flags
    from gecpgm.cli.inputs import load_classifier
    from gecpgm.cli.weights import row_weights
    from gecpgm.report import write_report

    classifier = load_classifier(model)
    apply_flags(classifier, settings)
    name = str(target or classifier.target_name_ or "target")
    weight = settings["weight"]
    X, others = _read(data, classifier, name, [*filter(None, (by, weight))], settings)
    if name not in others:
        if target or by or train:
            raise ValueError(f"{data} has no column {name!r} of labels. Name it with --target.")
        click.echo(f"Note: There is no column {name!r}, so the report shows no scores.", err=True)
    training = None
    if train:
        X_train, labels = _read(train, classifier, name, [], settings)
        if name not in labels:
            raise ValueError(f"{train} has no column {name!r} of labels.")
        training = X_train, labels[name]
    write_report(
        classifier,
        X,
        others.get(name),
        output,
        title=f"{Path(model).name} on {'standard input' if data == '-' else Path(data).name}",
        by=_subgroups(others[by], X, classifier.schema_, settings) if by else None,
        train=training,
        sample_weight=row_weights([others[weight]] if weight else []),
    )
    click.echo(f"Wrote {output}.", err=True)


@click.command()
@click.argument("model", type=options.FILE)
@options.data_argument
@click.option(
    "--fail-above",
    type=click.FloatRange(0),
    metavar="PSI",
    help="Exit with status 1 if any index exceeds this, such as 0.25.",
)
@options.weight_option
@options.file_options
@options.json_option
def drift(model: str, data: str, fail_above: float | None, as_json: bool, **settings: Any) -> None:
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
    from gecpgm.cli.weights import row_weights

    classifier, keep = inputs.load_classifier(model), [*filter(None, [settings["weight"]])]
    X, others = _read(data, classifier, None, keep, settings)
    table = evaluation.drift(classifier, X, row_weights([others[name] for name in keep]))
    of_score = table.attrs["score_psi"]
    table = table.drop(columns="unseen").rename(columns={"missing": "missing_or_unseen"})
    table = table.sort_values("psi", ascending=False, kind="stable")
    if as_json:
        known = None if math.isnan(of_score) else of_score
        printing.print_json({"score_psi": known, "features": printing.records(table)})
    else:
        heading = f"On {len(X):,} rows, the index (psi) of the score is {of_score:.3f}."
        printing.print_table(heading, table, len(table))
    if fail_above is not None and table["psi"].isna().any():
        raise ValueError(f"{model} was saved without what the index needs. Fit it again.")
    if fail_above is not None and any(psi > fail_above for psi in (of_score, *table["psi"])):
        click.echo(f"An index exceeds {fail_above:g}.", err=True)
        raise SystemExit(1)


def _read(
    path: str, classifier: Any, target: str | None, keep: list[str], settings: dict[str, Any]
) -> tuple[Any, Any]:
    """Return a file's features, and a frame of its labels and `keep`. A long file is sampled."""
    from gecpgm.io import iter_table

    how = options.read_options(settings)
    chunks = iter_table(path, classifier, target=target, keep=keep, options=how)
    X, others, n_rows = _sample(chunks, _REPORT_ROWS)
    if not n_rows:
        raise ValueError(f"{path} has a header but no rows.")
    if n_rows > len(X):
        note = f"Note: The report uses {len(X):,} random rows of {n_rows:,} in {path}."
        click.echo(note, err=True)
    return X, others


def _subgroups(texts: Any, X: Any, schema: Any, settings: dict[str, Any]) -> Any:
    """Return the --by column as numbers, dates or categories, from the text of its cells.

    A categorical feature is read afresh, so that levels unseen in training form their own groups.
    """
    import numpy as np
    import pandas as pd

    from gecpgm.io.tables.cells import Cells, cells_of
    from gecpgm.io.tables.names import match

    (j,) = match([texts.name], schema.names)
    if j is not None and schema.levels[j] is None:
        return X.iloc[:, j]
    raw = texts.fillna("").to_numpy().astype(np.dtypes.StringDType())
    cells = cells_of(texts.name, raw, np.arange(len(raw)), options.read_options(settings))
    assert isinstance(cells, Cells)
    try:
        if j is None and cells.is_numeric():
            return pd.Series(cells.numbers(cells.decimal_marks()), name=texts.name)
        if j is None and cells.is_dates():
            return pd.Series(cells.dates()[0], name=texts.name)
    except ValueError:
        note = f"Note: --by reads {texts.name!r} as categories, since some values are unclear."
        click.echo(note, err=True)
    return pd.Series(cells.categories(), name=texts.name)


def _sample(chunks: Iterable[tuple[Any, Any]], size: int) -> tuple[Any, Any, int]:
    """Return at most `size` rows, drawn evenly from all chunks, and how many rows there were.

    Each row draws a random number, and those with the lowest so far are held.
    """
    import numpy as np
    import pandas as pd

    from gecpgm.common.seeds import own_stream

    rng, draws, n_rows = own_stream(), np.empty(0), 0
    held: list[Any] = [None, None]
    for chunk in chunks:
        n_rows += len(chunk[0])
        draws = np.concatenate([draws, rng.random(len(chunk[0]))])
        kept = np.sort(np.argsort(draws)[:size])
        joined = [pd.concat(pair, ignore_index=True) for pair in zip(held, chunk, strict=True)]
        held, draws = [part.iloc[kept].reset_index(drop=True) for part in joined], draws[kept]
    return held[0], held[1], n_rows
