"""`gecpgm report` and `gecpgm drift`, which judge a saved model on the rows of a file."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say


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
    from gecpgm.cli import decisions, inputs, rows
    from gecpgm.report import write_report

    classifier = inputs.load_classifier(flags.model)
    decisions.apply_flags(classifier, flags)
    target, training = rows.target_of(classifier, flags), None
    needs_labels = flags.target or flags.by or flags.train
    X, y, weights, by = rows.read_scored(classifier, flags, target, needs_labels)
    if y is None:
        say(f"Note: There is no column {target!r}, so the report shows no scores.")
    if flags.train:
        for_training = Flags(**vars(flags) | {"data": flags.train, "by": None, "weight": None})
        training = rows.read_scored(classifier, for_training, target, needs_labels=True)[:2]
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
    from gecpgm.cli import inputs, printing, rows

    classifier, fail_above = inputs.load_classifier(flags.model), flags.fail_above
    X, _, weights, _ = rows.read_scored(classifier, flags, None)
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
    from gecpgm.io.tables.names import match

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
