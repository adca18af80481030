"""The `--positive` and `--threshold` flags, and the scores that depend on them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gecpgm.cli.options import Flags, say
from gecpgm.cli.printing import print_table
from gecpgm.common.messages import listing
from gecpgm.common.types import Floats
from gecpgm.data import encode_labels
from gecpgm.data.labels import label_list
from gecpgm.estimators.decisions import Decision
from gecpgm.evaluation.comparison import Predictions
from gecpgm.evaluation.metrics import positive_position, scorecard
from gecpgm.io.tables.names import match


def class_named(flag: str, text: str, labels: list[Any]) -> Any:
    (k,) = match([text], [str(label) for label in labels])
    if k is None:
        raise ValueError(f"{flag} names {text!r}; the classes are {listing(labels, 20)}.")
    return labels[k]


def positive_label(classes: Any, flags: Flags) -> Any:
    """Return the class label that --positive names, or None if the flag is not given."""
    labels = label_list(classes)
    if flags.positive is not None:
        return class_named("--positive", flags.positive, labels)
    if flags.threshold is not None and len(labels) > 2:
        raise ValueError(f"With {len(labels)} classes, --threshold needs --positive LABEL.")
    return None


def _named_position(classes: Any, shares: Floats, flags: Flags) -> int | None:
    """Return the position of the class that --positive or --threshold is about, if any."""
    if flags.positive is None and not flags.threshold:
        return None
    return positive_position(classes, shares, positive_label(classes, flags))


def apply_flags(classifier: Any, flags: Flags) -> None:
    """Replace the parts of a fitted classifier's decision that --positive and --threshold give."""
    classes, (position, threshold) = classifier.classes_, classifier.decision_
    if flags.positive is not None or (position is None and flags.threshold):
        named = _named_position(classes, classifier.class_shares_, flags)
        if named != position and threshold is not None and not flags.threshold:
            label, threshold = label_list(classes)[position], None
            say(f"Note: The model's threshold is for {label!r}, so it is not used.")
        position = named
    classifier.decision_ = Decision(position, flags.threshold or threshold)


def figures(held_out: Predictions, positive: Any, threshold: float | None) -> pd.DataFrame:
    """Return the scorecard of held-out predictions as a table with a row for each metric."""
    y, probabilities, classes, weights, groups = held_out
    how = {"positive": positive, "threshold": threshold, "sample_weight": weights, "groups": groups}
    return scorecard(y, probabilities, classes, held_out.prior, **how).reset_index(names="figure")


def print_figures(
    cards: dict[str, pd.DataFrame], held_out: Predictions, positive: Any, threshold: float | None
) -> None:
    """Print scorecards side by side: a column for each model, and one for the class prior."""
    first = next(iter(cards.values()))
    table = pd.DataFrame({"figure": first["figure"].str.replace("_", " ")})
    for name, card in cards.items():
        ends = card[["value", "lower", "upper"]].to_numpy()
        table[name] = [
            "-" if np.isnan(value) else f"{value:.3f} ({lower:.3f}-{upper:.3f})"
            for value, lower, upper in ends
        ]
    table["prior"] = ["-" if np.isnan(value) else f"{value:.3f}" for value in first["prior"]]
    heading = "Held-out figures with 95% intervals, beside the prior's"
    if (k := positive_position(held_out.classes, held_out.prior, positive)) is not None:
        rule = "when likeliest" if threshold is None else f"from a probability of {threshold:g}"
        heading += (
            f"\nThe positive class is {label_list(held_out.classes)[k]!r} "
            f"({held_out.prior[k]:.1%} of the rows), predicted {rule}."
        )
    print_table(heading, table)


def sign_of_positive(y: pd.Series, weights: Floats | None, flags: Flags) -> int:
    """Return -1 if the flags speak of the first class, where the library speaks of the last."""
    classes, codes = encode_labels(y)
    return -1 if _named_position(classes, np.bincount(codes, weights) * 1.0, flags) == 0 else 1
