"""The rows, weights and model that a command's flags ask for."""

from __future__ import annotations

import csv
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, discovery, load
from gecpgm.cli.options import LEARNERS, Flags, say
from gecpgm.cli.printing import class_named, sign_of_positive
from gecpgm.common.messages import listing
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats
from gecpgm.data.chunks import Chunks
from gecpgm.data.columns import label_list
from gecpgm.data.spelling import tidy
from gecpgm.estimators.base import Classifier
from gecpgm.estimators.decisions import with_decision
from gecpgm.io import iter_table, read_table
from gecpgm.io.tables.options import locate, match
from gecpgm.io.tables.reading import read_chunks
from gecpgm.structure import read_structure
from gecpgm.structure.forms import plain_form, regions_of, rewrite
from gecpgm.structure.region import features_of

# A target with over _MAX_CLASSES values is refused. So is one with over _FEW_CLASSES, if that is
# more than half its rows.
_FEW_CLASSES, _MAX_CLASSES = 20, 1000
_MOST_SCORED = 100_000  # a report holds its rows in memory
_FILE_WEIGHTS = " weights"  # no column of a file has this name, since names are trimmed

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


def row_weights(columns: Sequence[pd.Series]) -> Floats | None:
    return np.prod([*map(_numbers, columns)], axis=0) if columns else None


def check_some_weight(weights: Floats | None, name: Any) -> None:
    if weights is not None and not weights.any():
        raise ValueError(f"--weight needs a row above 0, but column {name!r} has none.")


def class_weights(y: pd.Series, given: Sequence[str]) -> dict[Any, float] | str | None:
    """Return --class-weight as the argument ``class_weight``."""
    if not given or list(given) == ["balanced"]:
        return "balanced" if given else None
    classes, factors = label_list(y.unique()), {}
    for pair in given:
        text, _, number = pair.rpartition("=")
        factor = float(pd.to_numeric(number, errors="coerce"))
        if not text or not 0 <= factor < math.inf:
            raise ValueError(
                "--class-weight takes balanced alone, or a label and a weight of 0 or more "
                f"each time, as in yes=5; got {pair!r}."
            )
        if (label := class_named("--class-weight", text, classes)) in factors:
            raise ValueError(f"--class-weight names {text!r} twice. Give it one weight.")
        factors[label] = factor
    return dict.fromkeys(classes, 1.0) | factors


def _numbers(column: pd.Series) -> Floats:
    cells = column if column.dtype.kind in "fiu" else column.astype(object)
    weights = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    wrong = ~(np.isfinite(weights) & (weights >= 0))
    if wrong.any():
        raise ValueError(
            f"--weight needs a number of 0 or more in every row, but column {column.name!r} "
            f"holds {listing(column[wrong].drop_duplicates().tolist(), 3)}."
        )
    return np.asarray(weights)


class TrainingRows(NamedTuple):
    """A training file, in chunks of `fit`'s arguments, and what the flags need to know of it."""

    chunks: Chunks
    header: pd.DataFrame  # the features, without rows
    classes: pd.DataFrame  # the "rows" and the "weight" of each label

    @property
    def labels(self) -> pd.Series:
        return pd.Series(self.classes.index)

    @property
    def totals(self) -> Floats:
        return self.classes["weight"].to_numpy()

    def whole(self) -> tuple[pd.DataFrame, Any, Any, Floats | None]:
        """Return X, y, the groups and the weights of a table that was read into memory."""
        (arguments,) = self.chunks.pieces
        return tuple(arguments[name] for name in ("X", "y", "groups", "sample_weight"))


def read_training(flags: Flags) -> TrainingRows:
    """Read a whole training file into memory."""
    return _training(Chunks([read_table(flags.data, flags.target, **_how(flags))]), flags)


@contextmanager
def open_training(flags: Flags) -> Iterator[TrainingRows]:
    """Open a training file, which for --model auto may be larger than memory."""
    if flags.model != "auto":
        yield read_training(flags)
        return
    on_dask, verbose = flags.scheduler is not None and flags.jobs != 1, not flags.quiet
    with read_chunks(flags.data, flags.target, on_dask, verbose, **_how(flags)) as frames:
        yield _training(frames, flags)


def _how(flags: Flags) -> dict[str, Any]:
    return {
        "categorical": [*flags.categorical, *filter(None, [flags.group])],
        "ignore": flags.ignore,
        "weights": _FILE_WEIGHTS,
        "options": flags.read_options(),
    }


def _training(frames: Chunks, flags: Flags) -> TrainingRows:
    chunks, target = frames.then(partial(_arguments, flags)), flags.target
    header, classes = chunks.add_up("Counting classes", _overview, _add_overviews)
    n_classes, n_rows = len(classes), classes["rows"].sum()
    if n_classes > max(_FEW_CLASSES, n_rows / 2) or n_classes > _MAX_CLASSES:
        raise ValueError(
            f"Column {target!r} has {n_classes:,} values {'or more ' * (len(chunks.pieces) > 1)}in "
            f"{n_rows:,} rows, so it looks like a measurement or an ID, not a class."
        )
    rows = TrainingRows(chunks, header, classes)
    check_some_weight(rows.totals, flags.weight)
    if header.columns.empty:
        raise ValueError(f"{flags.data} has no column to learn from, besides {target!r}.")
    if not flags.offset:
        return rows
    offset = column_named(flags.offset, header)
    if n_classes != 2 or header[offset].dtype.kind not in "fiu":
        raise ValueError(f"--offset needs two classes, and numbers in column {offset!r}.")
    sign = sign_of_positive(rows.labels, rows.totals, flags)
    return rows._replace(chunks=chunks.then(partial(_with_offset, offset, sign)))


def _arguments(flags: Flags, frame: pd.DataFrame) -> dict[str, Any]:
    y = None if flags.target is None else frame.pop(flags.target)
    groups = frame.pop(column_named(flags.group, frame)) if flags.group else None
    weights = [frame.pop(_FILE_WEIGHTS)] if _FILE_WEIGHTS in frame else []
    if flags.weight:
        weights.append(frame.pop(column_named(flags.weight, frame)))
    return {"X": frame, "y": y, "groups": groups, "sample_weight": row_weights(weights)}


def _with_offset(name: str, sign: int, arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["X"][name] = arguments["X"][name].astype(float) * sign
    return arguments | {"offset": name}


def _overview(arguments: dict[str, Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    X, y, weights = arguments["X"], arguments["y"], arguments["sample_weight"]
    ones = pd.DataFrame({"rows": 1, "weight": 1.0 if weights is None else weights}, X.index)
    return X.iloc[:0].copy(), ones.groupby(np.zeros(len(X)) if y is None else y, sort=False).sum()


def _add_overviews(parts: list[Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    headers, classes = zip(*parts, strict=True)
    added = pd.concat(classes).groupby(level=0, sort=False).sum()
    # Labels past the limit are counted as one, so that an ID cannot fill the memory.
    labels = added.index[np.arange(len(added)).clip(max=_MAX_CLASSES)]
    return headers[0], added.groupby(labels, sort=False).sum()


def column_named(name: str, X: pd.DataFrame) -> Any:
    """Return the label of the column of X that a typed name matches, ignoring case."""
    return X.columns[locate([name], list(X))[0]]


def read_scored(
    classifier: Any, flags: Flags, target: Any, needs_labels: Any = False, most: int = _MOST_SCORED
) -> tuple[pd.DataFrame, Any, Floats | None, Any]:
    """Read DATA for a fitted classifier, or a sample of `most` rows if it has more.

    Return X, y, the weights and the column of --by. The last three are None if absent.
    """
    path, keep = flags.data, [name for name in (flags.by, flags.weight) if name]
    chunks = iter_table(path, classifier, target=target, keep=keep, options=flags.read_options())
    held, n_rows = _sample(chunks, most)
    if not n_rows:
        raise ValueError(f"{path} has a header but no rows.")
    if n_rows > most:
        say(f"Note: The report uses {most:,} random rows of {n_rows:,} in {path}.")
    X, others = _joined(held)
    if needs_labels and target not in others:
        raise ValueError(f"{path} has no column {target!r} of labels. Name it with --target.")
    weights = row_weights([others[flags.weight]] if flags.weight else [])
    check_some_weight(weights, flags.weight)
    return X, others.get(target), weights, others.get(flags.by)


def target_of(classifier: Any, flags: Flags) -> str:
    return str(flags.target or classifier.target_name_ or "target")


def _joined(chunks: list[Any]) -> list[pd.DataFrame]:
    return [pd.concat(frames, ignore_index=True) for frames in zip(*chunks, strict=True)]


def _sample(chunks: Iterable[Any], size: int) -> tuple[list[Any], int]:
    """Return chunks of at most `size` rows in all, drawn evenly, and how many rows there were.

    Each row draws a random number, and those with the lowest so far are held.
    """
    rng, draws, held, n_rows = own_stream(), [], [], 0
    for chunk in chunks:
        held.append(chunk)
        draws.append(rng.random(len(chunk[0])))
        n_rows += len(chunk[0])
        if n_rows > size:
            numbers = np.concatenate(draws)
            kept = np.sort(np.argsort(numbers)[:size])
            held, draws = [[frame.iloc[kept] for frame in _joined(held)]], [numbers[kept]]
    return held, n_rows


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
