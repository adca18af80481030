"""Building the structure and the unfitted model that a command's flags ask for."""

from __future__ import annotations

import csv
import warnings
from typing import Any

import numpy as np
import pandas as pd

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, discovery, load
from gecpgm.cli.decisions import sign_of_positive
from gecpgm.cli.options import LEARNERS, Flags
from gecpgm.cli.rows import TrainingRows, column_named
from gecpgm.cli.weights import class_weights
from gecpgm.data.spelling import tidy
from gecpgm.estimators.base import Classifier
from gecpgm.estimators.decisions import with_decision
from gecpgm.io.tables.names import locate, match
from gecpgm.structure import read_structure
from gecpgm.structure.forms import plain_form, regions_of, rewrite
from gecpgm.structure.region import features_of

_EARLIER = 0.7  # the share of the rows that trains, in a split by time
_OF_GROUPS = ["clustering", "random"]  # the learners that find groups, and no graph
# The models and the learners that each flag applies to.
_APPLIES_TO = {
    "interactions": (["auto"], ["interactions"]),
    "max_clique_size": (["auto"], ["thin", "chordal", "interactions"]),
    "forbidden_edge": (["auto"], [name for name in LEARNERS if name not in _OF_GROUPS]),
    "monotone": (["auto"], []),
    "offset": (["auto"], []),
    "n_groups": ([], _OF_GROUPS),
    "basis": (["gec"], []),
    "approximation": (["gec", "bayes"], []),
    "time_budget": (["auto"], []),
}


def spelled_as(structure: Any, X: pd.DataFrame, target: str | None) -> Any:
    """Return the structure with its nodes renamed to the table's spelling of the column names."""
    form = plain_form(structure)
    nodes, names = features_of(regions_of(form)), [*X.columns, *([target] if target else [])]
    matches = zip(nodes, match(nodes, names), strict=True)
    spelling = {node: node if j is None else names[j] for node, j in matches}
    return rewrite(form, lambda region: tuple(spelling[node] for node in region))


def make_learner(flags: Flags, X: pd.DataFrame) -> Any:
    """Return the unfitted learner that --learner names, or else the flag's own value."""
    _check_flags_apply(flags)
    name = flags.learner
    if name not in LEARNERS:
        return name
    constraints = _graph_constraints(flags, X)
    interactions = constraints.pop("interactions", "auto")
    if isinstance(interactions, int):
        constraints["max_interactions"] = interactions
    elif interactions != "auto" and getattr(flags, "model", None) != "auto":
        raise ValueError("With --learner interactions, --interactions takes auto or a number.")
    arguments = {**constraints, **flags.given("n_groups"), "random_state": flags.seed}
    learner = getattr(discovery, LEARNERS[name])()
    return learner.set_params(**{k: v for k, v in arguments.items() if k in learner.get_params()})


def make_model(flags: Flags, rows: TrainingRows) -> Any:
    """Return the unfitted classifier that the flags describe."""
    X, y = rows.header, rows.labels
    structure = make_learner(flags, X)
    if flags.structure:
        if structure is not None:
            raise ValueError("Give --structure or --learner, not both.")
        structure = spelled_as(read_structure(flags.structure), X, str(y.name))
    given = flags.given("basis", "approximation", "time_budget")
    given["class_weight"] = class_weights(y, flags.class_weight)
    if flags.model == "bayes":
        for name in flags.given("jobs", "scheduler"):
            warnings.warn(f"--{name} does not speed up --model bayes.", stacklevel=2)
        return CliqueBayesClassifier(structure, **given)
    given.update(n_jobs=flags.jobs, random_state=flags.seed)
    if flags.model == "gec":
        return GECClassifier(structure, standardize=True, **given)
    if signs := _signs(flags.monotone, X):
        turn = sign_of_positive(y, rows.totals, flags)
        given["monotonic_cst"] = {column: turn * sign for column, sign in signs.items()}
    return AutoGECClassifier(structure, **given, **_graph_constraints(flags, X))


def split_by_time(X: pd.DataFrame, name: str, is_feature: bool) -> tuple[pd.DataFrame, Any, str]:
    """Return the features, one split of earlier from later rows, and a sentence about it."""
    times = X[column_named(name, X)]
    if times.dtype.kind not in "Mfiu" or times.isna().any():
        raise ValueError(f"--time needs a date or a number in every row of column {name!r}.")
    last = times.quantile(_EARLIER, interpolation="lower")
    train, test = np.flatnonzero(times <= last), np.flatnonzero(times > last)
    if not len(test):
        raise ValueError(f"--time leaves no later rows: {1 - _EARLIER:.0%} or more are at {last}.")
    last = str(last).removesuffix(" 00:00:00")
    said = f"Trained on {len(train):,} rows up to {name} {last}, and scored on {len(test):,} later."
    return X if is_feature else X.drop(columns=times.name), [(train, test)], said


def load_classifier(path: str) -> Any:
    """Load a classifier. A threshold classifier gives its model, which takes over its decision."""
    model, decision = with_decision(load(path))
    if not isinstance(model, Classifier) or not hasattr(model, "classes_"):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a fitted classifier.")
    if not getattr(model, "encode", True):
        raise ValueError(f"{path} hands raw columns to its own sub-models, so use it from Python.")
    model.decision_ = decision
    return model


def _check_flags_apply(flags: Flags) -> None:
    for name in flags.given(*_APPLIES_TO):
        owners = zip(("model", "learner"), _APPLIES_TO[name], strict=True)
        choices = {owner: names for owner, names in owners if names and hasattr(flags, owner)}
        if not any(getattr(flags, owner) in names for owner, names in choices.items()):
            needs = [f"--{owner} {' or '.join(names)}" for owner, names in choices.items()]
            raise ValueError(f"--{name.replace('_', '-')} needs {', or '.join(needs)}.")


def _graph_constraints(flags: Flags, X: pd.DataFrame) -> dict[str, Any]:
    """Return the flags that constrain the graph as keyword arguments of `AutoGECClassifier`."""
    constraints = flags.given("max_clique_size")
    if edges := flags.forbidden_edge:
        expected = "--forbidden-edge takes two different columns, as in age,dose"
        constraints["forbidden_edges"] = [_columns(text, X, (2,), expected) for text in edges]
    match flags.interactions:
        case []:
            pass
        case ["auto" | "all" as word]:
            constraints["interactions"] = word
        case [number] if number.isdecimal():
            constraints["interactions"] = int(number)
        case named:
            expected = (
                "--interactions takes auto, all or a number, once; "
                "or two or three different columns each time, as in age,dose"
            )
            constraints["interactions"] = [_columns(text, X, (2, 3), expected) for text in named]
    return constraints


def _signs(texts: tuple[str, ...], X: pd.DataFrame) -> dict[str, int]:
    expected, signs = "--monotone takes a feature and its sign, as in debt=+1 or age=-1", {}
    for text in texts:
        name, _, sign = map(str.strip, tidy(text).rpartition("="))
        if not name or sign not in ("+1", "1", "-1"):
            raise ValueError(f"{expected}; got {text!r}.")
        try:
            column = column_named(name, X)
        except ValueError as error:
            raise ValueError(f"{expected}. {error}") from None
        if column in signs:
            raise ValueError(f"--monotone names {column!r} twice. Give each column one sign.")
        signs[column] = int(sign)
    return signs


def _columns(text: str, X: pd.DataFrame, sizes: tuple[int, ...], expected: str) -> tuple[str, ...]:
    """Return the columns of X that a flag such as "age,dose" names; `sizes` says how many.

    `text` is parsed as a line of CSV, so that a name with a comma in it can be quoted.
    """
    names = next(csv.reader([tidy(text)], skipinitialspace=True))
    if len(names) in sizes:
        try:
            columns = tuple(X.columns[locate(names, list(X))])
        except ValueError as error:
            raise ValueError(f"{expected}, from among the features. {error}") from None
        if len(set(columns)) == len(columns):
            return columns
    raise ValueError(f"{expected}; got {text!r}.")
