"""The `gecpgm demo` command, which fits and scores a model on a bundled data set."""

from __future__ import annotations

import click

from gecpgm.cli import options

_TRAINING_SHARE = 0.3  # the demo is of learning from few rows
_MOST_PARTS = 5


@click.command()
@click.option(
    "--data",
    type=click.Choice(["wine", "breast_cancer", "digits", "iris"]),
    default="wine",
    help="A data set that scikit-learn ships.",
)
@click.option("--seed", type=options.SEED, default=0, help="For the split.")
@options.json_option
def demo(data: str, seed: int, as_json: bool) -> None:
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
    from gecpgm.inspection.path import uses_all_pairs

    X, y = getattr(datasets, f"load_{data}")(return_X_y=True, as_frame=True)
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=_TRAINING_SHARE, stratify=y, random_state=seed
    )
    auto = AutoGECClassifier(verbose=1)
    models = {"AutoGECClassifier": auto, **baselines()}
    scores = pd.DataFrame(
        {"model": name, **metrics(y_test, model.fit(X, y).predict_proba(X_test), model.classes_)}
        for name, model in models.items()
    )
    if as_json:
        printing.print_json(
            {
                "cliques": printing.cliques_of(auto),
                "interactions": printing.records(printing.interactions_of(auto)),
                "all_pairs": uses_all_pairs(auto),
                "path": printing.records(auto.path_),
                "scores": printing.records(scores),
            }
        )
        return
    click.echo(
        f"{data}: {len(X)} training rows, {X.shape[1]} features, {len(auto.classes_)} classes.\n"
    )
    printing.print_interactions(auto)
    printing.print_path(auto.path_)
    strongest = (
        auto.importances(X)["importance"].head(_MOST_PARTS).rename_axis("part").reset_index()
    )
    printing.print_table("What moves AutoGECClassifier's score most", strongest)
    printing.print_table(f"On {len(X_test):,} held-out rows", scores)
