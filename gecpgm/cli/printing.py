"""Decisions, reasons and scores, as the commands print them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import click
import numpy as np
import pandas as pd

from gecpgm import AutoGECClassifier
from gecpgm.cli.options import Flags, say
from gecpgm.common.messages import listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data import encode_labels
from gecpgm.data.chunks import Chunks
from gecpgm.data.columns import label_list
from gecpgm.estimators.decisions import Decision
from gecpgm.evaluation.comparison import Predictions
from gecpgm.evaluation.metrics import positive_position, scorecard
from gecpgm.inspection.path import uses_all_pairs
from gecpgm.io.tables.options import match
from gecpgm.structure.region import show
from gecpgm.structure.regions.approximations import maximal_cliques

_ROUNDING = 1e-12  # log odds; a contribution under this is no reason

_ORDERED = "fiumM"  # the kinds of dtype of numbers, durations and dates
_MOST_ROWS = 40
_MOST_INTERACTIONS = 20  # a screenful; --json has them all
_MOST_MEMBERS = 8  # of a clique, on one line
_COUNTED_LEVELS = 100_000  # of a category, so that an ID cannot fill the memory
_MOST_LEVELS, _LEVEL_LENGTH = 3, 24  # of a category, on one line


def reason_names(classifier: Any, count: int) -> list[str]:
    if not count:
        return []
    if getattr(classifier, "additive_model_", None) is None:
        raise ValueError(
            "--reasons needs a model whose score is a sum of terms. "
            "Fit one with --model auto or --model gec."
        )
    ranks = range(1, min(count, len(classifier.schema_.labels)) + 1)
    return [f"reason_{rank}{end}" for rank in ranks for end in ("", "_value", "_contribution")]


def reason_columns(classifier: Any, X: pd.DataFrame, toward: Ints, count: int) -> list[list[Any]]:
    """Return the output columns of --reasons: each top feature, its value and its contribution.

    `toward` holds the position of the class to explain for each row. A feature that counts against
    the class is no reason, so a row may end in None.
    """
    by_feature = np.empty((len(X), len(classifier.schema_.labels)))
    for k in np.unique(toward):
        parts = classifier.explain(X[toward == k], classifier.classes_.tolist()[k], by="feature")
        by_feature[toward == k] = parts.to_numpy()[:, 1:]
    names, rows = np.array(classifier.schema_.names, object), np.arange(len(X))
    values = X.astype(object).where(X.notna(), None).to_numpy()
    columns = []
    for features in np.argsort(-by_feature, axis=1, kind="stable").T[:count]:
        contributions = by_feature[rows, features]
        for cells in (names[features], values[rows, features], contributions.astype(object)):
            cells[contributions <= _ROUNDING] = None
            columns.append(cells.tolist())
    return columns


def records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a frame's rows as dicts for JSON, with None in place of NaN and infinity."""
    in_json = frame.notna() & (frame != float("inf"))
    return frame.astype(object).where(in_json, None).to_dict("records")


def print_json(**content: Any) -> None:
    plain = {k: records(v) if isinstance(v, pd.DataFrame) else v for k, v in content.items()}
    click.echo(json.dumps(plain, indent=2, default=str, allow_nan=False))


def print_table(heading: str, frame: pd.DataFrame, most: int = _MOST_ROWS) -> None:
    """Print a heading and up to `most` rows of a frame, text aligned left and numbers right."""
    columns = []
    for name in frame:
        numeric = frame[name].dtype.kind in "fi"
        cells = [f"{v:.3f}" if isinstance(v, float) else str(v) for v in frame[name].head(most)]
        texts = [str(name).replace("_", " "), *cells]
        width = max(map(len, texts))
        columns.append([text.rjust(width) if numeric else text.ljust(width) for text in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    _print_lines(heading, lines, len(frame) - most)


def print_regions(heading: str, regions: Sequence[Any], most: int = _MOST_ROWS) -> None:
    lines = [
        show(region[:_MOST_MEMBERS])
        + f" and {len(region) - _MOST_MEMBERS:,} more" * (len(region) > _MOST_MEMBERS)
        for region in map(tuple, regions[:most])
    ]
    _print_lines(heading, lines, len(regions) - most)


def structure_of(model: Any) -> dict[str, Any]:
    """Return a model's cliques and, of an `AutoGECClassifier`, its interactions and nested fits."""
    content = dict.fromkeys(["cliques", "interactions", "all_pairs", "path"])
    if isinstance(model, AutoGECClassifier):
        table = model.summary().interactions.reset_index(drop=True)
        table.insert(0, "columns", pd.Series(model.interactions_, dtype=object))
        content.update(interactions=table, all_pairs=uses_all_pairs(model), path=model.path_)
    return content | {"cliques": cliques_of(model)}


def print_interactions(model: Any) -> None:
    heading, table = model.summary().interactions_section()
    if table.empty:
        click.echo(heading + "\n")
    else:
        print_table(heading, table.reset_index(), _MOST_INTERACTIONS)


def print_structure(model: Any) -> None:
    """Print a model's cliques and, of an `AutoGECClassifier`, the fits that it chose from."""
    if not isinstance(model, AutoGECClassifier):
        print_regions("Structure: the cliques of features that the model joins", cliques_of(model))
        return
    if cliques := sorted((c for c in cliques_of(model) if len(c) > 1), key=len, reverse=True):
        heading = "Cliques of the junction tree that hold the interactions"
        print_regions(heading, cliques, _MOST_INTERACTIONS)
    marks = model.path_["chosen"].map({True: "yes", False: ""})
    print_table("The nested fits, with their held-out log loss", model.path_.assign(chosen=marks))


def _print_lines(heading: str, lines: list[str], n_more: int) -> None:
    more = [f"... and {n_more:,} more"] * (n_more > 0)
    click.echo("\n  ".join([heading, *lines, *more]) + "\n")


def describe_columns(chunks: Chunks) -> pd.DataFrame:
    """Return how each feature was read, from some chunks of `fit`'s arguments."""
    rows = []
    for name, (n_missing, counts) in chunks.add_up("Listing columns", _counted, _added).items():
        values = counts.index
        if values.empty:
            kind, detail = "empty", ""
        elif values.dtype.kind in "fiu":
            kind, detail = "number", f"{values.min():.6g} to {values.max():.6g}"
        elif values.dtype.kind == "m":
            kind, detail = "number", f"{values.min()} to {values.max()}"
        elif values.dtype.kind == "M":
            kind, detail = "date", f"{values.min():%Y-%m-%d} to {values.max():%Y-%m-%d}"
        else:
            levels = (str(value)[:_LEVEL_LENGTH] for value in values)
            kind, detail = "category", listing(levels, _MOST_LEVELS)
        rows.append((name, kind, n_missing, detail))
    return pd.DataFrame(rows, columns=["column", "read_as", "missing", "values"])


def _counted(arguments: dict[str, Any]) -> dict[str, tuple[int, pd.Series]]:
    """Return each column's gaps, and the counts of its commonest values, or else of its ends."""
    counted = {}
    for name, column in arguments["X"].items():
        n_missing = int(column.isna().sum())
        if column.dtype.kind in _ORDERED and column.count():
            column = column.iloc[[column.argmin(), column.argmax()]]
        counted[name] = n_missing, column.value_counts().head(_COUNTED_LEVELS)
    return counted


def _added(parts: list[dict[str, tuple[int, pd.Series]]]) -> dict[str, tuple[int, pd.Series]]:
    added = {}
    for name in parts[0]:
        gaps, counts = zip(*(part[name] for part in parts), strict=True)
        totals = pd.concat(list(filter(len, counts)) or counts).groupby(level=0, sort=False).sum()
        totals = totals.sort_values(ascending=False, kind="stable")
        most = None if totals.index.dtype.kind in _ORDERED else _COUNTED_LEVELS
        added[name] = sum(gaps), totals.iloc[:most]
    return added


def cliques_of(model: Any) -> list[Any]:
    """Return the cliques to show for a model or a learner.

    They are its regions of positive counting number, or else the cliques of its junction tree or of
    its graph.
    """
    if hasattr(model, "factorization_"):
        return [region for region, count in model.factorization_ if count > 0]
    if isinstance(model, AutoGECClassifier):
        return list(model.clique_tree_.cliques)
    return maximal_cliques(model.graph_)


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
