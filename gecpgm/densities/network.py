"""A conditional Gaussian Bayesian network: its layout from a clique tree, and draws from it.

Features are column positions. Discrete features come first and never have a numeric
parent, which makes the tree strong in the sense of Lauritzen (1992). A feature's parents
are the earlier features of its clique, so eliminating in reverse order adds no edge.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.inference.exact import draw
from gecpgm.structure import CliqueTree, as_graph, junction_tree
from gecpgm.structure.forms import adjacency
from gecpgm.structure.triangulation.elimination import cliques_of, min_fill


class Step(NamedTuple):
    """A clique, split into the features that earlier cliques hold and those that are new."""

    given: tuple[int, ...]
    new: tuple[int, ...]


@dataclass(frozen=True)
class ConditionalTable:
    """The distribution of a discrete feature given its discrete parents and the class."""

    parents: tuple[int, ...]
    child: int
    log_table: Floats  # (classes, *parents' levels, child's levels)


@dataclass(frozen=True)
class ConditionalGaussian:
    """The Gaussian distribution of some numeric features given their parents and the class.

    For each class and combination of `categories`, ``whiten @ (x[numbers] - means)`` is standard
    normal. The children are the last of `numbers`. `whiten` has a row for each, which involves only
    the numbers up to it.
    """

    categories: tuple[int, ...]
    numbers: tuple[int, ...]
    means: Floats  # (classes, *categories' levels, numbers)
    whiten: Floats  # (classes, *categories' levels, children, numbers)

    @property
    def n_given(self) -> int:
        return len(self.numbers) - self.whiten.shape[-2]

    def log_scales(self) -> Floats:
        diagonal = np.diagonal(self.whiten[..., self.n_given :], axis1=-2, axis2=-1)
        return np.log(diagonal) - 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True)
class Network:
    """A Bayesian network over the features for each class, with discrete features first."""

    n_classes: int
    tables: tuple[ConditionalTable, ...]
    gaussians: tuple[ConditionalGaussian, ...]


def cells_of(values: Floats, features: tuple[int, ...], shape: tuple[int, ...]) -> Ints:
    """Return each row's flat index in a table that has an axis for each of `features`."""
    cells = np.zeros(len(values), dtype=np.intp)
    for feature, size in zip(features, shape, strict=True):
        cells = cells * size + values[:, feature].astype(np.intp)
    return cells


def strong_tree(tree: CliqueTree, discrete: set[int]) -> CliqueTree:
    """Return a strong junction tree that covers `tree`: numbers are eliminated first."""
    if not discrete & set(tree.features) or set(tree.features) <= discrete:
        return tree
    graph = as_graph(tree)
    nodes, near = list(graph), adjacency(graph)
    numbers = [i for i, node in enumerate(nodes) if node not in discrete]
    order = min_fill(near, first=numbers)
    return junction_tree([[nodes[i] for i in clique] for clique in cliques_of(near, order)])


def steps_of(tree: CliqueTree, discrete: set[int]) -> list[Step]:
    """Order the cliques of a strong junction tree from the root, discrete features first."""
    among_discrete = [tuple(v for v in clique if v in discrete) for clique in tree.cliques]
    # One clique of all the discrete features makes the numbers hang off them.
    root = tuple(v for v in tree.features if v in discrete)
    with_numbers = [clique for clique in tree.cliques if not set(clique) <= discrete]
    rank: dict[int, int] = {}
    steps = []
    for cliques in (among_discrete, [root, *with_numbers]):
        for clique in _visiting_order(cliques):
            given = tuple(sorted((v for v in clique if v in rank), key=rank.__getitem__))
            if new := tuple(v for v in clique if v not in rank):
                rank.update({v: len(rank) + i for i, v in enumerate(new)})
                steps.append(Step(given, new))
    return steps


def _visiting_order(cliques: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    tree = CliqueTree.from_cliques(cliques)
    attached = {child for _, child in tree.edges}
    roots = [i for i in range(len(tree.cliques)) if i not in attached]
    return [tree.cliques[i] for i in (*roots, *(child for _, child in tree.edges))]


def sample_features(
    network: Network, y: Ints, n_features: int, rng: np.random.RandomState
) -> Floats:
    """Draw a row of features, as category codes and numbers, for each class code in `y`."""
    values = np.column_stack([np.full((len(y), n_features), np.nan), y])
    for table in network.tables:
        *shape, n_levels = table.log_table.shape
        cells = cells_of(values, (n_features, *table.parents), tuple(shape))
        values[:, table.child] = draw(np.exp(table.log_table).reshape(-1, n_levels), cells, rng)
    for gaussian in network.gaussians:
        cells = cells_of(values, (n_features, *gaussian.categories), gaussian.means.shape[:-1])
        means = gaussian.means.reshape(-1, len(gaussian.numbers))[cells]
        whiten = gaussian.whiten.reshape(-1, *gaussian.whiten.shape[-2:])
        for j in range(gaussian.n_given, len(gaussian.numbers)):
            row = whiten[cells, j - gaussian.n_given]
            from_parents = np.vecdot(row[:, :j], values[:, gaussian.numbers[:j]] - means[:, :j])
            deviation = (rng.normal(size=len(y)) - from_parents) / row[:, j]
            values[:, gaussian.numbers[j]] = means[:, j] + deviation
    return values[:, :-1]
