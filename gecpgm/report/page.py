"""The content of the HTML report, which page.html lays out."""

from __future__ import annotations

import base64
import inspect
import itertools
import reprlib
from collections.abc import Hashable
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing

from gecpgm import __version__, plot
from gecpgm.common.types import TINY, Column, FilePath, TableLike
from gecpgm.common.writing import atomic_write
from gecpgm.data.columns import class_positions, label_list
from gecpgm.estimators.base import Classifier
from gecpgm.estimators.decisions import decide
from gecpgm.estimators.request import constrained_positions
from gecpgm.estimators.structured import HasInteractions
from gecpgm.evaluation import drift
from gecpgm.evaluation.metrics import checked_weights, positive_position
from gecpgm.fitting.smooth.rules import Clique
from gecpgm.fitting.smooth.search import Test
from gecpgm.inspection.path import uses_all_pairs
from gecpgm.inspection.summary import terms_of
from gecpgm.plot import layout
from gecpgm.plot.boxes import box_sizes
from gecpgm.plot.effects import effect_by_class, supported_effects
from gecpgm.plot.quality import with_defaults
from gecpgm.plot.style import image_bytes, off_screen, short
from gecpgm.report.scores import Scored, challenger_scores, subgroup_column, subgroup_scores

# The most that are drawn. Each takes a picture, so these bound the page's size and time.
_FEATURES, _INTERACTIONS = 36, 12
_NEGLIGIBLE = 1e-9  # log odds: rounding error
_PIXELS, _MARGIN = 104, 0.12  # an inch's pixels, which makes 9 points 13; and inches
_PADDING = np.array([0.08, 0.04])  # inches, since a browser's font may be wider

_MOST_ITEMS, _MOST_CHARACTERS = 12, 200  # of one argument, such as a long list of interactions

_DRAWN_FEATURES = 60  # in the picture of the structure
_LISTED = 12  # features, in the table of the strongest
_DRIFTING = 20  # features, in the table of drift
_PICTURES = 60  # if one for each class and part makes more, a part's classes share a heat map


class Part(NamedTuple):
    anchor: str
    name: str
    columns: tuple[int, ...]
    importance: float
    test: Test | None = None  # of an interaction that was tested by itself


def drawn_parts(model: Any, ranking: pd.DataFrame) -> list[Part]:
    """Return the features and interactions that a report draws, strongest first.

    They are the strongest interactions, their features, and the strongest other features. Of a
    model that uses all pairs, only the interactions that passed their own tests are drawn.
    """
    tests = _tests(model)
    position = {name: j for j, name in enumerate(model.schema_.names)}

    def part(name: Any, feature: Any, partner: Any, importance: float) -> Part:
        if partner is None:
            ends = [feature]
        elif isinstance(partner, tuple) and str(partner) not in position:  # a triple's other two
            ends = [feature, *partner]
        else:
            ends = [feature, partner]
        columns = tuple(position[str(end)] for end in ends)
        anchor = "part-" + "-".join(map(str, columns))
        return Part(anchor, str(name), columns, importance, tests.get(tuple(sorted(columns))))

    alone, acts = ranking["partner"].isna(), ranking["importance"] > _NEGLIGIBLE
    interactions = (part(*row) for row in ranking[~alone & acts].itertuples())
    if uses_all_pairs(model):
        interactions = (p for p in interactions if p.test and p.test.passed)
    joint = list(itertools.islice(interactions, _INTERACTIONS))
    ends = {j for p in joint for j in p.columns}
    features = [part(*row) for row in ranking[alone].itertuples()]
    others = [p for p in features if p.columns[0] not in ends and p.importance > _NEGLIGIBLE]
    kept = [p for p in features if p.columns[0] in ends] + others[: _FEATURES - len(ends)]
    return sorted(kept + joint, key=lambda p: -p.importance)


def _tests(model: Any) -> dict[Clique, Test]:
    if getattr(model, "tests_", None) is None:
        return {}
    rows = zip(model.additive_model_.contributions.interactions, *model.tests_, strict=True)
    return {clique: Test(factor, passed) for clique, factor, passed in rows if np.isfinite(factor)}


def linked_graph(parts: list[Part]) -> dict[str, Any]:
    """Return the pixel layout of the report's clickable graph of features and interactions."""
    features = [part for part in parts if len(part.columns) == 1]
    joint = sorted((p for p in parts if len(p.columns) > 1), key=lambda p: -len(p.columns))
    node = {part.columns[0]: i for i, part in enumerate(features)}
    graph = nx.empty_graph(len(features))
    for part in joint:
        graph.add_edges_from(itertools.combinations([node[j] for j in part.columns], 2))
    labels = [short(part.name) for part in features]
    sizes = box_sizes(labels) + _PADDING
    centres = layout.arrange(graph, sizes) * [1, -1]
    centres = (centres - (centres - sizes / 2).min(axis=0) + _MARGIN) * _PIXELS
    sizes = sizes * _PIXELS
    strongest = max(features[0].importance, TINY)
    widest = max((part.importance for part in joint), default=TINY)
    nodes, edges = [], []
    for part, label, centre, size in zip(features, labels, centres, sizes, strict=True):
        nodes.append((part, label, *centre.round(1), *size.round(1), part.importance / strongest))
    for part in joint:
        corners = " ".join("{:.1f},{:.1f}".format(*centres[node[j]]) for j in part.columns)
        edges.append((part, corners, part.importance / widest))
    extent = (centres + sizes / 2).max(axis=0) + _MARGIN * _PIXELS
    return {"size": extent.round(), "nodes": nodes, "edges": edges}


class _Brief(reprlib.Repr):
    """Writes an argument briefly, and the same in every run: without a memory address."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = _MOST_ITEMS
        self.maxstring = self.maxother = _MOST_CHARACTERS

    def repr_instance(self, x: Any, level: int) -> str:
        if isinstance(x, BaseEstimator):
            given = [f"{name}={text}" for name, text, is_set in _arguments(x) if is_set]
            return f"{type(x).__name__}({', '.join(given)})"
        if " at 0x" in repr(x):
            return str(getattr(x, "__name__", type(x).__name__))
        return super().repr_instance(x, level)


def _arguments(model: Any) -> list[tuple[str, str, bool]]:
    """Return each argument's name, its value as text, and whether it differs from the default."""
    defaults, write = inspect.signature(type(model)).parameters, _Brief().repr
    return [
        (name, write(value), name not in defaults or write(value) != write(defaults[name].default))
        for name, value in model.get_params(deep=False).items()
    ]


def training(model: Any, positive: int | None) -> dict[str, Any]:
    """Return what the report says of a model's training."""
    seen = getattr(model, "distributions_", None)
    signs = constrained_positions(getattr(model, "monotonic_cst", None), model.schema_)
    turn = -1 if positive == 0 else 1  # the signs are those of the last class
    return {
        "constrained_class": model.classes_[1 if positive is None else positive],
        "n_rows": getattr(seen, "n_rows", None),
        "shares": list(zip(label_list(model.classes_), model.class_shares_, strict=True)),
        "arguments": _arguments(model),
        "constraints": [(model.schema_.names[j], turn * sign) for j, sign in signs.items()],
    }


def render_report(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    title: str = "Model report",
    positive: Hashable | None = None,
    threshold: float | None = None,
    by: Column | ArrayLike | None = None,
    train: tuple[TableLike, ArrayLike] | None = None,
    sample_weight: ArrayLike | None = None,
) -> str:
    """Return an HTML page with a model's scores, and a graph that links to its effects.

    It loads nothing from elsewhere and runs no script.

    Parameters
    ----------
    model : fitted classifier of this package
        It may be inside a ``FixedThresholdClassifier`` or a ``TunedThresholdClassifierCV``.
    X : array, frame or sparse matrix
    y : array, optional
        Without it, the page leaves out how well the model does. Rows whose label is not
        one of the model's classes are counted and left out of that part.
    title : str
    positive : optional
        The class of interest: by default the model's own, or else of two the rarer in training.
    threshold : float, optional
        The probability from which that class is called. By default it is the model's own
        threshold, and without one the likeliest class is called.
    by : column of X, or a value for each row, optional
        Adds the scores of each subgroup. Many numbers or dates are cut into five ranges. Rare
        levels, and all but the 20 commonest, are pooled. It needs `y`.
    train : pair (X, y), optional
        The model's training data. Logistic regression is fitted on it as a challenger, and is
        scored on the same rows as the model. It needs `y`.
    sample_weight : array, optional
        Weighs the rows in the tables of scores and drift. The pictures count each row once.

    Returns
    -------
    str

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gecpgm import GECClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> "petal width" in render_report(GECClassifier().fit(X, y), X, y)
    True
    """
    if y is None and (by is not None or train is not None):
        raise ValueError("by and train add scores, which need the rows' labels. Give y too.")
    if train is not None and not (isinstance(train, tuple | list) and len(train) == 2):
        raise ValueError("train must be the pair (X, y) that the model was fitted on.")
    model, positive, threshold = with_defaults(model, positive, threshold)
    if not isinstance(model, Classifier):
        raise TypeError(
            "A report takes a gecpgm classifier, alone or inside one of scikit-learn's threshold "
            f"classifiers; got a {type(model).__name__}. To calibrate one, use its recalibrated."
        )
    column = None if by is None else subgroup_column(X, by)
    probabilities = model.predict_proba(X)
    position = positive_position(model.classes_, model.class_shares_, positive)
    n_rows = len(decide(probabilities, position, threshold))  # checks the threshold, even without y
    weights = checked_weights(sample_weight, n_rows)
    explains = hasattr(model, "importances") and getattr(model, "estimator", None) is None
    ranking = model.importances(X) if explains else None
    with off_screen():
        content = {
            "structure": None if isinstance(model, HasInteractions) else _structure(model, ranking),
            "effects": None if ranking is None else _effects(model, X, ranking, position),
            "quality": None,
            "drift": _drift(model, X, weights),
        }
        if y is not None:
            truth = class_positions(y, model.classes_)
            if len(truth) != n_rows:
                raise ValueError(f"X has {n_rows:,} rows, but y has {len(truth):,} labels.")
            scored = Scored(truth, probabilities, model.class_shares_, position, threshold, weights)
            content["quality"] = _quality(model, X, scored, column, train)
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        title=title,
        kind=type(model).__name__,
        model=model,
        n_rows=n_rows,
        threshold=threshold,
        training=training(model, position),
        version=__version__,
        **content,
    )


def write_report(
    model: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None,
    path: FilePath,
    *,
    title: str = "Model report",
    positive: Hashable | None = None,
    threshold: float | None = None,
    by: Column | ArrayLike | None = None,
    train: tuple[TableLike, ArrayLike] | None = None,
    sample_weight: ArrayLike | None = None,
) -> None:
    """Write the HTML page of `render_report` to a file, atomically.

    Parameters
    ----------
    model, X, y, title, positive, threshold, by, train, sample_weight
        As in `render_report`.
    path : path

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from gecpgm import GECClassifier
    >>> X, y = [[0], [1], [4], [5]], [0, 0, 1, 1]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_report(GECClassifier().fit(X, y), X, y, pathlib.Path(folder, "report.html"))
    """
    options: dict[str, Any] = {"title": title, "positive": positive, "threshold": threshold}
    page = render_report(model, X, y, by=by, train=train, sample_weight=sample_weight, **options)
    with atomic_write(path) as file:
        file.write(page.encode())


def _image(ax: Axes, *, cropped: bool = False) -> str:
    content = image_bytes(ax, "svg", cropped=cropped)
    return "data:image/svg+xml;base64," + base64.b64encode(content).decode()


def _structure(model: Any, ranking: pd.DataFrame | None) -> dict[str, Any]:
    graph, shown = model.graph_, list(model.graph_)
    if len(shown) > _DRAWN_FEATURES and ranking is not None:
        label_of = dict(zip(model.schema_.names, model.schema_.labels, strict=True))
        shown = [label_of[str(name)] for name in ranking["feature"][ranking["partner"].isna()]]
    edges = graph.edges(shown[:_DRAWN_FEATURES], data="weight")
    part = nx.empty_graph(shown[:_DRAWN_FEATURES])
    part.add_weighted_edges_from(edge for edge in edges if edge[0] in part and edge[1] in part)
    image = _image(plot.network(part, cliques=False))
    return {"image": image, "n_shown": len(part), "n_edges": graph.number_of_edges()}


def _drift(model: Any, X: Any, weights: Any) -> dict[str, Any] | None:
    """Return the features that have moved most since training, or None if the model cannot say."""
    if getattr(model, "distributions_", None) is None or not model.distributions_.n_rows:
        return None
    table = drift(model, X, weights).sort_values("psi", ascending=False, kind="stable")
    return {"lines": list(table.head(_DRIFTING).itertuples()), "n_features": len(table)}


def _score_range(model: Any, X: Any, features: list[Any], labels: list[Any]) -> tuple[float, float]:
    """Return the least and the greatest of the effects drawn, for a scale that they all share."""
    drawn = class_positions(labels, model.classes_)
    scores = [supported_effects(model, X, feature)[1][drawn].ravel() for feature in features]
    every = np.concatenate([[-TINY, TINY], *scores])
    return float(np.nanmin(every)), float(np.nanmax(every))


def _effects(model: Any, X: Any, ranking: pd.DataFrame, position: int | None) -> dict[str, Any]:
    alone, parts = ranking["partner"].isna(), drawn_parts(model, ranking)
    labels = model.classes_.tolist()
    if len(labels) == 2 and position is not None:
        labels = [labels[position]]
    shared = len(labels) > 1 and len(labels) * len(parts) > _PICTURES
    features: list[Any] = [[model.schema_.labels[j] for j in part.columns] for part in parts]
    limits = _score_range(model, X, features, labels)
    images = {}
    for part, feature in zip(parts, features, strict=True):
        # X says where an interaction has rows. For one feature it would add dots of single rows.
        rows = X if len(part.columns) > 1 else None
        if shared:
            pictures = [effect_by_class(model, feature, rows, max(-limits[0], limits[1]))]
        else:
            pictures = [plot.effect(model, rows, feature, k, limits=limits) for k in labels]
        images[part.anchor] = [_image(picture, cropped=shared) for picture in pictures]
    return {
        "features": [part for part in parts if len(part.columns) == 1][:_LISTED],
        "pairs": [part for part in parts if len(part.columns) > 1],
        "terms": list(terms_of(model)["log_bayes_factor"].items()),
        "all_pairs": uses_all_pairs(model),
        "n_interactions": int((~alone).sum()),
        "largest": max(float(ranking["importance"].max()), TINY),
        "parts": parts,
        "graph": linked_graph(parts) if parts else None,
        "images": images,
        "cycled": {j for j, _, _ in model.additive_model_.functions.cycles},
        "shared": shared,
    }


def _quality(
    model: Any, X: Any, every_row: Scored, column: pd.Series | None, train: Any
) -> dict[str, Any] | None:
    """Return the scores and their pictures, on the rows whose label is one of the classes."""
    rows = np.flatnonzero(every_row.truth >= 0)
    if not len(rows):
        return None
    scored = every_row.take(rows)
    X, y = _safe_indexing(X, rows), model.classes_[scored.truth]
    positive = None if scored.position is None else model.classes_[scored.position]
    rule: dict[str, Any] = {"positive": positive, "threshold": scored.threshold}
    n_positive = int((scored.truth == scored.position).sum())
    commonest = np.bincount(scored.truth).argmax()
    share = np.average(scored.truth == commonest, weights=scored.weights)
    has_roc = len(set(scored.truth)) > 1 and (n_positive or positive is None)
    return {
        **rule,
        "figures": scored.figures(),
        "commonest": (model.classes_[commonest], share),
        "n_rows": len(rows),
        "n_positive": n_positive,
        "n_called": int((scored.called == scored.position).sum()),
        "n_left_out": len(every_row.truth) - len(rows),
        "subgroups": None if column is None else subgroup_scores(scored, column.iloc[rows]),
        "challenger": None if train is None else challenger_scores(model, train, X, scored),
        "roc": _image(plot.roc(model, X, y, **rule)) if has_roc else None,
        "precision": _image(plot.precision_recall(model, X, y, **rule)) if n_positive else None,
        "calibration": _image(plot.calibration(model, X, y, positive=positive)),
        "confusion": _image(plot.confusion(model, X, y, **rule)),
    }
