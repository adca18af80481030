"""Choosing the features and interactions that a report draws, and laying out their graph."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from gecpgm.common.types import TINY
from gecpgm.fitting.smooth.rules import Clique
from gecpgm.fitting.smooth.search import Test
from gecpgm.inspection.path import uses_all_pairs
from gecpgm.plot import layout
from gecpgm.plot.boxes import box_sizes
from gecpgm.plot.style import short

# The most that are drawn. Each takes a picture, so these bound the page's size and time.
_FEATURES, _INTERACTIONS = 36, 12
_NEGLIGIBLE = 1e-9  # log odds: rounding error
_PIXELS, _MARGIN = 104, 0.12  # an inch's pixels, which makes 9 points 13; and inches
_PADDING = np.array([0.08, 0.04])  # inches, since a browser's font may be wider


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
