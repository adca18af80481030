"""The `gecpgm demo` command, which fits and scores a model on a bundled data set."""

from __future__ import annotations

import click

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option

_TRAINING_SHARE = 0.3  # the demo is of learning from few rows
_MOST_PARTS = 5
_DATA_SETS = ["wine", "breast_cancer", "digits", "iris"]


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
