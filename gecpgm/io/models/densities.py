"""Saving and loading class-conditional densities: conditional tables and Gaussians."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gecpgm.common.types import Ints
from gecpgm.data.table import NUMERIC
from gecpgm.densities.network import ConditionalGaussian, ConditionalTable, Network
from gecpgm.densities.skew import Unskewing
from gecpgm.io.models.records import Fields, Record, require

_SUM_TOLERANCE = 1e-6  # wide enough for a table in single precision


def read_states(fields: Fields, n_levels: Ints) -> Ints:
    n_states = fields.ints("n_states", len(n_levels), start=NUMERIC)
    # Numbers that were all 0 or 1 are discrete, and a column never observed has one state.
    agree = np.where(
        n_levels == NUMERIC, np.isin(n_states, (NUMERIC, 2)), n_states == n_levels.clip(1)
    )
    require(agree.all(), "n_states", "agree with the columns' levels")
    return n_states


def write_unskewing(unskewing: Unskewing) -> Record:
    return Record("unskewing", centres=unskewing.centres, scales=unskewing.scales)


def read_unskewing(fields: Fields, n_states: Ints) -> Unskewing:
    features = np.flatnonzero(n_states == NUMERIC)
    scales = fields.floats("scales", len(features), positive=True)
    return Unskewing(features, fields.floats("centres", len(features)), scales)


def write_density(network: Network) -> Record:
    tables = [
        Record(
            "conditional table",
            parents=list(table.parents),
            child=table.child,
            log_probabilities=table.log_table,
        )
        for table in network.tables
    ]
    gaussians = [
        Record(
            "conditional gaussian",
            categories=list(gaussian.categories),
            numbers=list(gaussian.numbers),
            means=gaussian.means,
            whitening=gaussian.whiten,
        )
        for gaussian in network.gaussians
    ]
    return Record("density", tables=tables, gaussians=gaussians)


def read_density(fields: Fields, n_classes: int, n_states: Ints) -> tuple[Network, set[int]]:
    """Load a class-conditional density, and return it with the positions of its features."""
    context = n_classes, n_states
    tables = fields.records("tables", {"conditional table": _read_table}, *context)
    gaussians = fields.records("gaussians", {"conditional gaussian": _read_gaussian}, *context)
    covered: set[int] = set()

    def add(name: str, parents: Iterable[int], children: Iterable[int]) -> None:
        in_order = covered.issuperset(parents) and covered.isdisjoint(children)
        require(in_order, name, "give each feature one conditional, after those of its parents")
        covered.update(children)

    for table in tables:
        add("tables", table.parents, [table.child])
    for gaussian in gaussians:
        given, new = gaussian.numbers[: gaussian.n_given], gaussian.numbers[gaussian.n_given :]
        add("gaussians", gaussian.categories + given, new)
    return Network(n_classes, tables, gaussians), covered


def _states(features: Iterable[int], n_states: Ints, name: str) -> list[int]:
    states = [int(n_states[j]) for j in features]
    require(NUMERIC not in states, name, "be discrete")
    return states


def _read_table(fields: Fields, n_classes: int, n_states: Ints) -> ConditionalTable:
    parents = fields.positions("parents", len(n_states))
    child = fields.integer("child", len(n_states))
    shape = n_classes, *_states(parents, n_states, "parents"), *_states([child], n_states, "child")
    logs = fields.floats("log_probabilities", *shape, finite=False)  # log 0 occurs with alpha=0
    normalised = (logs <= 0).all() and (abs(np.exp(logs).sum(axis=-1) - 1) < _SUM_TOLERANCE).all()
    require(normalised, "log_probabilities", "be of probabilities that sum to 1")
    return ConditionalTable(parents, child, logs)


def _read_gaussian(fields: Fields, n_classes: int, n_states: Ints) -> ConditionalGaussian:
    categories = fields.positions("categories", len(n_states))
    numbers = fields.positions("numbers", len(n_states))
    require(all(n_states[j] == NUMERIC for j in numbers), "numbers", "be numeric")
    cells = n_classes, *_states(categories, n_states, "categories")
    means = fields.floats("means", *cells, len(numbers))
    whitening = fields.floats("whitening", *cells, None, len(numbers))
    n_children = whitening.shape[-2]
    require(1 <= n_children <= len(numbers), "whitening", "have a row for each child")
    diagonal = np.diagonal(whitening[..., -n_children:], axis1=-2, axis2=-1)
    require((diagonal > 0).all(), "whitening", "have a positive diagonal")
    return ConditionalGaussian(categories, numbers, means, whitening)
