"""The commands that train models: `gecpgm fit` and `gecpgm evaluate`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.common.writing import atomic_write

_CONNECT_SECONDS = 10
_MOST_COLUMNS = 200  # more than other tables show, since a misread column must be seen


@contextmanager
def _cluster(address: str | None, jobs: int | None) -> Iterator[None]:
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


@click.command()
@options.data_argument
@options.target_option
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@options.model_options
@options.decision_options
@options.column_options
@options.json_option
def fit(data: str, target: str, output: str, as_json: bool, **settings: Any) -> None:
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
    options.check_output(output, data, settings["structure"])
    from gecpgm import save
    from gecpgm.cli import decisions, inputs, printing, rows
    from gecpgm.evaluation.comparison import compare_with_predictions, fit_with_predictions
    from gecpgm.inspection.path import uses_all_pairs

    is_auto, verbose = settings["model"] == "auto", int(not settings["quiet"])
    with ExitStack() as stack:
        stack.enter_context(_cluster(settings["scheduler"], settings["jobs"]))
        if is_auto:
            training = stack.enter_context(rows.open_training(data, target, settings))
        else:
            training = rows.read_training(data, target, settings)
        model, labels = inputs.make_model(settings, training), training.labels
        decision = decisions.positive_label(labels, settings), settings["threshold"]
        columns = printing.describe_columns(training.chunks)
        if is_auto:
            model.set_params(verbose=verbose)
            held_out = fit_with_predictions(model, training.chunks)
            model.set_params(verbose=0)
            model.offset_sign_ *= decisions.sign_of_positive(labels, training.totals, settings)
            scores = {"accuracy": model.cv_accuracy_, "log_loss": model.cv_loss_}
        else:
            X, y, groups, weights = training.whole()
            model.fit(X, y, sample_weight=weights)
            table, predictions = compare_with_predictions(
                {"": model},
                X,
                y,
                groups=groups,
                sample_weight=weights,
                random_state=settings["seed"],
                verbose=verbose,
            )
            scores, held_out = table[["accuracy", "log_loss"]].iloc[0].to_dict(), predictions[""]
    decisions.apply_flags(model, settings)
    save(model, output)
    figures = decisions.figures(held_out, *decision)
    class_rows, cliques = training.classes["rows"], printing.cliques_of(model)
    if as_json:
        interactions = printing.records(printing.interactions_of(model)) if is_auto else None
        printing.print_json(
            {
                "rows": int(class_rows.sum()),
                "classes": model.classes_.tolist(),
                "columns": printing.records(columns),
                "cliques": cliques,
                "interactions": interactions,
                "all_pairs": uses_all_pairs(model) if is_auto else None,
                "path": printing.records(model.path_) if is_auto else None,
                "candidates": printing.records(model.candidates_) if is_auto else None,
                "cross_validated": scores,
                "figures": printing.records(figures),
            }
        )
        return
    printing.print_table(
        f"Read {class_rows.sum():,} rows and {len(columns):,} features.", columns, _MOST_COLUMNS
    )
    printing.print_table(
        "Classes", class_rows.sort_values(ascending=False, kind="stable").reset_index()
    )
    if settings["model"] != "bayes":
        position = model.decision_.position
        label = None if position is None else model.classes_.tolist()[position]
        click.echo(model.summary(label).to_text(with_scores=False) + "\n")
    if is_auto:
        printing.print_cliques(model)
        printing.print_path(model.path_)
    else:
        printing.print_regions("Structure: the cliques of features that the model joins", cliques)
    decisions.print_figures({"model": figures}, held_out, *decision)
    if is_auto:
        click.echo("The same rows tuned the model; `gecpgm evaluate` gives an untouched estimate.")
    click.echo(f"Saved {output}.", err=True)


@click.command()
@options.data_argument
@options.target_option
@click.option("--folds", type=click.IntRange(2), default=5, help="Cross-validation folds.")
@click.option(
    "--time",
    metavar="COL",
    help="Instead of folds, train on the first 70% by this date or number, and score the rest.",
)
@click.option("--learning-curve", is_flag=True, help="Also train on growing parts of the rows.")
@click.option(
    "--plot", "picture", metavar="FILE", help="Draw the learning curve to a .png, .svg or .pdf."
)
@options.model_options
@options.decision_options
@options.column_options
@options.json_option
def evaluate(data: str, target: str, picture: str | None, as_json: bool, **settings: Any) -> None:
    """Cross-validate a model beside naive Bayes, logistic regression and the prior.

    \b
    Examples:
      gecpgm evaluate train.csv --target outcome
      gecpgm evaluate train.csv -t outcome --time opened
      gecpgm evaluate train.csv -t outcome --learning-curve --plot curve.png
      gecpgm evaluate train.csv -t outcome --positive fraud --threshold 0.1
    """
    kind = options.picture_kind(picture, data) if picture else ""
    from gecpgm import evaluation
    from gecpgm.cli import decisions, inputs, printing, rows
    from gecpgm.evaluation.comparison import compare_with_predictions

    time, ignored = settings["time"], settings["ignore"]
    settings["ignore"] = [name for name in ignored if name != time]  # it must still be read
    training = rows.read_training(data, target, settings)
    X, y, groups, weights = training.whole()
    cv, heading = settings["folds"], f"{settings['folds']} folds of {len(X):,} rows."
    if time is not None:
        X, cv, heading = inputs.split_by_time(X, time, is_feature=time not in ignored)
    model = inputs.make_model(settings, training._replace(header=X))
    decision = decisions.positive_label(y.unique(), settings), settings["threshold"]
    models = {type(model).__name__: model}
    for name, baseline in evaluation.baselines().items():
        models[name] = baseline.set_params(class_weight=model.class_weight)
    how = {
        "cv": cv,
        "offset": rows.offset_column(settings, X),
        "groups": groups,
        "sample_weight": weights,
        "random_state": settings["seed"],
        "verbose": not settings["quiet"],
    }
    with _cluster(settings["scheduler"], settings["jobs"]):
        scores, predictions = compare_with_predictions(models, X, y, **how)
        results = {"scores": scores}
        if settings["learning_curve"] or picture:
            results["learning_curve"] = evaluation.learning_curve(models, X, y, **how)
    if picture:
        from gecpgm import plot
        from gecpgm.plot.style import image_bytes, off_screen

        with off_screen(), atomic_write(picture) as file:
            file.write(image_bytes(plot.learning_curve(results["learning_curve"]), kind))
    tables = {name: table.drop(columns="seconds").reset_index() for name, table in results.items()}
    cards = {name: decisions.figures(held_out, *decision) for name, held_out in predictions.items()}
    if as_json:
        content = {name: printing.records(table) for name, table in tables.items()}
        figures = [card.assign(model=name) for name, card in cards.items()]
        content["figures"] = [row for card in figures for row in printing.records(card)]
        printing.print_json(content)
        return
    click.echo(heading + "\n")
    decisions.print_figures(cards, predictions[type(model).__name__], *decision)
    if "learning_curve" in tables:
        printing.print_table("Learning curve", tables["learning_curve"])


@click.command()
@click.argument("model", type=options.FILE)
@options.data_argument
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option(
    "-t", "--target", metavar="COL", help="The column of labels, if not named as in training."
)
@options.weight_option
@options.file_options
def recalibrate(model: str, data: str, output: str, target: str | None, **settings: Any) -> None:
    """Fit a model's intercepts and scale to a new population, and save the result.

    Every effect keeps its shape. DATA needs the model's columns and the labels.

    \b
    Examples:
      gecpgm recalibrate model.gec recent.csv -o recalibrated.gec
    """
    options.check_output(output, model, data)
    from gecpgm import AutoGECClassifier, save
    from gecpgm.cli import inputs, rows
    from gecpgm.evaluation import metrics

    before = inputs.load_classifier(model)
    if not isinstance(before, AutoGECClassifier):
        raise ValueError(f"{model} holds a {type(before).__name__}. Fit one with --model auto.")
    X, y, weights = rows.read_labelled(data, before, target, settings)
    after = before.recalibrated(X, y, weights)
    save(after, output)
    old, new = (metrics(y, m.predict_proba(X), m.classes_, weights) for m in (before, after))
    click.echo(
        f"Every effect is multiplied by {after.scale_ / before.scale_:.3f}. On these "
        f"{len(X):,} rows the log loss falls from {old['log_loss']:.3f} to {new['log_loss']:.3f}."
    )
    click.echo(f"Saved {output}.", err=True)
