"""The commands that train models."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say
from gecpgm.common.messages import listing

_TRAINING_SHARE = 0.3  # the demo is of learning from few rows
_MOST_PARTS = 5
_DATA_SETS = ["wine", "breast_cancer", "digits", "iris"]

_CONNECT_SECONDS = 10
_TRAINING = [*options.MODEL_FLAGS, *options.DECISION_FLAGS, *options.COLUMN_FLAGS, options.JSON]
_MOST_COLUMNS = 200  # more than other tables show, since a misread column must be seen


@command(
    option("--data", "A data set that scikit-learn ships.", _DATA_SETS, default="wine"),
    option("--seed", "The seed of the split into training and test rows.", options.SEED, default=0),
    options.JSON,
)
def demo(flags: Flags) -> None:
    """Learn which features interact in real data, and classify held-out rows.

    \b
    Examples:
      gecpgm demo
      gecpgm demo --data digits
    """
    import pandas as pd
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    from gecpgm import AutoGECClassifier
    from gecpgm.cli import printing
    from gecpgm.evaluation import baselines, metrics

    X, y = getattr(datasets, f"load_{flags.data}")(return_X_y=True, as_frame=True)
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=_TRAINING_SHARE, stratify=y, random_state=flags.seed
    )
    auto = AutoGECClassifier(verbose=1)
    models = {"AutoGECClassifier": auto, **baselines()}
    scores = pd.DataFrame(
        {"model": name, **metrics(y_test, model.fit(X, y).predict_proba(X_test), model.classes_)}
        for name, model in models.items()
    )
    if flags.json:
        printing.print_json(**printing.structure_of(auto), scores=scores)
        return
    sizes = f"{len(X)} training rows, {X.shape[1]} features, {len(auto.classes_)} classes"
    click.echo(f"{flags.data}: {sizes}.\n")
    printing.print_interactions(auto)
    printing.print_structure(auto)
    strongest = auto.importances(X)["importance"].head(_MOST_PARTS).rename_axis("part")
    printing.print_table("What moves AutoGECClassifier's score most", strongest.reset_index())
    printing.print_table(f"On {len(X_test):,} held-out rows", scores)


@contextmanager
def _cluster(flags: Flags) -> Iterator[None]:
    address, jobs = flags.scheduler, flags.jobs
    if address is not None and jobs == 1:
        warnings.warn("--scheduler is not used, since --jobs 1 fits here.", stacklevel=2)
    if address is None or jobs == 1:
        yield
        return
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError:
        raise ImportError("--scheduler needs Dask: install the 'dask' extra.") from None
    with (
        Client(address, timeout=_CONNECT_SECONDS) as client,
        parallel_config(backend="dask", n_jobs=-1),
    ):
        if sum(client.nthreads().values()) < 2:
            warnings.warn("The cluster has fewer than two worker threads.", stacklevel=2)
        yield


def _folding(flags: Flags, groups: Any, weights: Any) -> dict[str, Any]:
    """Return the arguments of a cross-validation."""
    verbose, seed = not flags.quiet, flags.seed
    return {"groups": groups, "sample_weight": weights, "random_state": seed, "verbose": verbose}


@command(options.DATA, options.TARGET, options.MODEL_OUTPUT, *_TRAINING)
def fit(flags: Flags) -> None:
    """Fit a classifier and save it.

    Prints how each column was read, the model's terms and structure, and cross-validated
    figures beside the prior's. For the default model it adds the path that it chose from.
    The file keeps --positive and --threshold, for predict, report and export. For the default
    model, DATA may be larger than memory.

    \b
    Examples:
      gecpgm fit train.csv --target outcome -o model.gec
      gecpgm fit parquet-folder -t outcome -o model.gec --scheduler tcp://localhost:8786
      gecpgm fit train.xlsx -t outcome -o model.gec --ignore id --categorical zip
      gecpgm fit train.csv -t outcome -o model.gec --interactions 5 --forbidden-edge age,job
      gecpgm fit train.csv -t outcome -o model.gec --model gec --structure graph.graphml
    """
    from gecpgm import save
    from gecpgm.cli import inputs, printing
    from gecpgm.evaluation.comparison import compare_with_predictions, fit_with_predictions

    is_auto, verbose = flags.model == "auto", int(not flags.quiet)
    with _cluster(flags), inputs.open_training(flags) as training:
        model, labels = inputs.make_model(flags, training), training.labels
        decision = printing.positive_label(labels, flags), flags.threshold
        columns = printing.describe_columns(training.chunks)
        if is_auto:
            model.set_params(verbose=verbose)
            held_out = fit_with_predictions(model, training.chunks)
            model.set_params(verbose=0)
            model.offset_sign_ *= printing.sign_of_positive(labels, training.totals, flags)
            scores = {"accuracy": model.cv_accuracy_, "log_loss": model.cv_loss_}
        else:
            X, y, groups, weights = training.whole()
            model.fit(X, y, sample_weight=weights)
            how = _folding(flags, groups, weights)
            table, predictions = compare_with_predictions({"": model}, X, y, **how)
            scores, held_out = table[["accuracy", "log_loss"]].iloc[0].to_dict(), predictions[""]
    printing.apply_flags(model, flags)
    save(model, flags.output)
    figures = printing.figures(held_out, *decision)
    class_rows = training.classes["rows"]
    if flags.json:
        printing.print_json(
            rows=int(class_rows.sum()),
            classes=model.classes_.tolist(),
            columns=columns,
            **printing.structure_of(model),
            candidates=model.candidates_ if is_auto else None,
            cross_validated=scores,
            figures=figures,
        )
        return
    heading = f"Read {class_rows.sum():,} rows and {len(columns):,} features."
    printing.print_table(heading, columns, _MOST_COLUMNS)
    commonest_first = class_rows.sort_values(ascending=False, kind="stable")
    printing.print_table("Classes", commonest_first.reset_index())
    if flags.model != "bayes":
        position = model.decision_.position
        label = None if position is None else model.classes_.tolist()[position]
        click.echo(model.summary(label).to_text(with_scores=False) + "\n")
    printing.print_structure(model)
    printing.print_figures({"model": figures}, held_out, *decision)
    if is_auto:
        click.echo("The same rows tuned the model; `gecpgm evaluate` gives an untouched estimate.")
    say(f"Saved {flags.output}.")


@command(
    options.DATA,
    options.TARGET,
    option("--folds", "The number of cross-validation folds.", click.IntRange(2), default=5),
    option(
        "--time COL",
        "Instead of folds, train on the first 70% by this date or number, and score the rest. "
        "The column stays a feature, unless --ignore names it too.",
    ),
    option("--learning-curve", "Also train on growing parts of the rows.", bool),
    option("--plot FILE", "Draw the learning curve to a .png, .svg or .pdf."),
    *_TRAINING,
)
def evaluate(flags: Flags) -> None:
    """Cross-validate a model beside naive Bayes, logistic regression and the prior.

    \b
    Examples:
      gecpgm evaluate train.csv --target outcome
      gecpgm evaluate train.csv -t outcome --time opened
      gecpgm evaluate train.csv -t outcome --learning-curve --plot curve.png
      gecpgm evaluate train.csv -t outcome --positive fraud --threshold 0.1
    """
    from gecpgm import evaluation
    from gecpgm.cli import inputs, printing
    from gecpgm.evaluation.comparison import compare_with_predictions

    time, ignored = flags.time, flags.ignore
    flags.ignore = [name for name in ignored if name != time]  # it must still be read
    training = inputs.read_training(flags)
    X, y, groups, weights = training.whole()
    cv, heading = flags.folds, f"{flags.folds} folds of {len(X):,} rows."
    if time is not None:
        X, cv, heading = inputs.split_by_time(X, time, is_feature=time not in ignored)
    model = inputs.make_model(flags, training._replace(header=X))
    decision = printing.positive_label(y.unique(), flags), flags.threshold
    models = {type(model).__name__: model}
    for name, baseline in evaluation.baselines().items():
        models[name] = baseline.set_params(class_weight=model.class_weight)
    offset = inputs.column_named(flags.offset, X) if flags.offset else None
    how = _folding(flags, groups, weights)
    how.update(cv=cv, offset=offset)
    with _cluster(flags):
        scores, predictions = compare_with_predictions(models, X, y, **how)
        results = {"scores": scores}
        if flags.learning_curve or flags.plot:
            results["learning_curve"] = evaluation.learning_curve(models, X, y, **how)
    if flags.plot:
        from gecpgm import plot

        options.write_picture(lambda: plot.learning_curve(results["learning_curve"]), flags.plot)
    tables = {name: table.drop(columns="seconds").reset_index() for name, table in results.items()}
    cards = {name: printing.figures(held_out, *decision) for name, held_out in predictions.items()}
    if flags.json:
        named = [card.assign(model=name) for name, card in cards.items()]
        printing.print_json(**tables, figures=[row for c in named for row in printing.records(c)])
        return
    click.echo(heading + "\n")
    printing.print_figures(cards, predictions[type(model).__name__], *decision)
    if "learning_curve" in tables:
        printing.print_table("Learning curve", tables["learning_curve"])


@command(
    options.MODEL,
    options.DATA,
    options.MODEL_OUTPUT,
    options.OTHER_TARGET,
    options.WEIGHT,
    *options.FILE_FLAGS,
)
def recalibrate(flags: Flags) -> None:
    """Fit a model's intercepts and scale to a new population, and save the result.

    Every effect keeps its shape. DATA needs the model's columns and the labels.

    \b
    Examples:
      gecpgm recalibrate model.gec recent.csv -o recalibrated.gec
    """
    from gecpgm import AutoGECClassifier, save
    from gecpgm.cli import inputs
    from gecpgm.evaluation import metrics

    before = inputs.load_classifier(flags.model)
    if not isinstance(before, AutoGECClassifier):
        kind = type(before).__name__
        raise ValueError(f"{flags.model} holds a {kind}. Fit one with --model auto.")
    target = inputs.target_of(before, flags)
    X, y, weights, _ = inputs.read_scored(
        before, flags, target, needs_labels=True, most=sys.maxsize
    )
    if n_unknown := y.isna().sum():
        raise ValueError(
            f"Column {target!r} is empty, or none of the classes "
            f"{listing(before.classes_.tolist())}, in {n_unknown:,} rows. Remove them."
        )
    after = before.recalibrated(X, y, weights)
    save(after, flags.output)
    old, new = (metrics(y, m.predict_proba(X), m.classes_, weights) for m in (before, after))
    click.echo(
        f"Every effect is multiplied by {after.scale_ / before.scale_:.3f}. On these "
        f"{len(X):,} rows the log loss falls from {old['log_loss']:.3f} to {new['log_loss']:.3f}."
    )
    say(f"Saved {flags.output}.")
