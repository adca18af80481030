"""What the page says; the template says how it looks."""

from __future__ import annotations

import base64
from importlib import resources
from typing import Any

import jinja2
import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.utils import _safe_indexing

from gecpgm import __version__, plot
from gecpgm._atomic import atomic_write
from gecpgm._labels import class_positions
from gecpgm._types import TINY, FilePath, TableLike
from gecpgm.classifiers.base import Classifier
from gecpgm.classifiers.interactions import HasInteractions
from gecpgm.evaluation import metrics
from gecpgm.plot.structures import MAX_WEIGHTED_EDGES
from gecpgm.plot.style import image_bytes, off_screen

_DRAWN_FEATURES = 60
_LISTED = 12
_DRAWN_EFFECTS = 4  # of the strongest features


def render_report(
    model: Classifier, X: TableLike, y: ArrayLike | None = None, *, title: str = "Model report"
) -> str:
    """A page with a model's structure, strongest features and interactions, and its scores.

    It loads nothing from elsewhere and runs no script.

    Parameters
    ----------
    model : fitted classifier of this package
    X : array, frame or sparse matrix
    y : array, optional
        Without it, the page leaves out how well the model does. Rows whose label is not
        one of the model's classes are counted and left out of that part.
    title : str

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
    n_rows = len(model.predict(X))
    explains = hasattr(model, "importances") and getattr(model, "estimator", None) is None
    ranking = model.importances(X) if explains else None
    with off_screen():
        content = {
            "structure": _structure(model, ranking),
            "effects": None if ranking is None else _effects(model, X, ranking),
            "quality": None if y is None else _quality(model, X, y),
        }
    template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(template).render(
        title=title,
        kind=type(model).__name__,
        model=model,
        n_rows=n_rows,
        version=__version__,
        **content,
    )


def write_report(
    model: Classifier,
    X: TableLike,
    y: ArrayLike | None,
    path: FilePath,
    *,
    title: str = "Model report",
) -> None:
    """Write `render_report`'s page, atomically.

    Parameters
    ----------
    model, X, y, title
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
    page = render_report(model, X, y, title=title)
    with atomic_write(path) as file:
        file.write(page.encode())


def _image(ax: Axes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(image_bytes(ax, "svg")).decode()


def _structure(model: Any, ranking: pd.DataFrame | None) -> dict[str, Any]:
    graph, shown = model.graph_, list(model.graph_)
    if len(shown) > _DRAWN_FEATURES and ranking is not None:
        label_of = dict(zip(model.schema_.names, model.schema_.labels, strict=True))
        shown = [label_of[str(name)] for name in ranking["feature"][ranking["partner"].isna()]]
    if interacts := isinstance(model, HasInteractions):
        # The ends of a strong interaction may do nothing alone, and must not be left out.
        edges = sorted(graph.edges(data="weight"), key=lambda edge: -edge[2])[:MAX_WEIGHTED_EDGES]
        shown = list(dict.fromkeys([*(end for edge in edges for end in edge[:2]), *shown]))
    else:
        edges = graph.edges(shown[:_DRAWN_FEATURES], data="weight")
    part = nx.empty_graph(shown[:_DRAWN_FEATURES])
    part.add_weighted_edges_from(edge for edge in edges if edge[0] in part and edge[1] in part)
    return {
        "image": _image(plot.network(part, cliques=False, weighted=interacts and bool(edges))),
        "interacts": interacts,
        "n_edges_shown": part.number_of_edges(),
        "n_shown": len(part),
        "n_edges": graph.number_of_edges(),
    }


def _effects(model: Any, X: Any, ranking: pd.DataFrame) -> dict[str, Any]:
    alone = ranking["partner"].isna()
    features, pairs = ranking[alone].head(_LISTED), ranking[~alone].head(_LISTED)
    drawn = [
        model.schema_.labels[model.schema_.names.index(str(name))]
        for name in features["feature"][:_DRAWN_EFFECTS]
    ]
    label = model.classes_.tolist()[
        -1 if len(model.classes_) == 2 else int(model.class_prior_.argmax())
    ]
    return {
        "features": list(features["importance"].items()),
        "pairs": list(pairs["importance"].items()),
        "largest": max(float(ranking["importance"].max()), TINY),
        "images": [(name, _image(plot.effect(model, X, name, label))) for name in drawn],
    }


def _quality(model: Any, X: Any, y: Any) -> dict[str, Any] | None:
    positions = class_positions(y, model.classes_)
    rows = np.flatnonzero(positions >= 0)
    if not len(rows):
        return None
    X, y = _safe_indexing(X, rows), model.classes_[positions[rows]]
    return {
        **metrics(y, model.predict_proba(X), model.classes_),
        "n_left_out": len(positions) - len(rows),
        "calibration": _image(plot.calibration(model, X, y)),
        "confusion": _image(plot.confusion(model, X, y)),
    }
