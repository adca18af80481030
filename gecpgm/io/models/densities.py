"""The records of class-conditional densities: conditional tables and Gaussians."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import NUMERIC
from gecpgm.densities.network import ConditionalGaussian, ConditionalTable, Network
from gecpgm.densities.skew import Unskewing
from gecpgm.io.models import records as form
from gecpgm.io.models.records import Declaration, Derived, Field, require

_SUM_TOLERANCE = 1e-6  # wide enough for a table in single precision


def _agree(n_states: Ints, n_levels: Ints) -> bool:
    # Numbers that were all 0 or 1 are discrete, and a column never observed has one state.
    as_numbers, as_levels = np.isin(n_states, (NUMERIC, 2)), n_states == n_levels.clip(1)
    return bool(np.where(n_levels == NUMERIC, as_numbers, as_levels).all())


STATES = form.ints("n_features", start=NUMERIC).must("agree with the columns' levels", _agree)
UNSKEWING = Declaration(
    "unskewing",
    Unskewing,
    Derived("features", lambda n_states: np.flatnonzero(n_states == NUMERIC)),
    Field("centres", form.floats("features")),
    Field("scales", form.positive(form.floats("features"))),
)


def _states(features: Iterable[int], n_states: Ints, name: str) -> tuple[int, ...]:
    states = tuple(int(n_states[j]) for j in features)
    require(NUMERIC not in states, "be discrete", name)
    return states


def _table_shape(parents: Iterable[int], child: int, n_states: Ints) -> tuple[int, ...]:
    return _states(parents, n_states, "parents") + _states([child], n_states, "child")


def _are_normalised(logs: Floats) -> bool:
    return bool((logs <= 0).all() and (abs(np.exp(logs).sum(axis=-1) - 1) < _SUM_TOLERANCE).all())


def _with_children(whitening: Floats, numbers: tuple[int, ...]) -> Floats:
    n_children = whitening.shape[-2]
    require(1 <= n_children <= len(numbers), "have a row for each child")
    diagonal = np.diagonal(whitening[..., -n_children:], axis1=-2, axis2=-1)
    require((diagonal > 0).all(), "have a positive diagonal")
    return whitening


_LOGS = form.floats("n_classes", lambda states: states, finite=False)  # alpha=0 gives log 0
_TABLE = Declaration(
    "conditional table",
    ConditionalTable,
    Field("parents", form.FEATURES),
    Field("child", form.integer("n_features")),
    Derived("states", _table_shape),
    Field(
        "log_probabilities",
        _LOGS.must("be of probabilities that sum to 1", _are_normalised),
        "log_table",
    ),
)
_NUMBERS = form.FEATURES.must(
    "be numeric", lambda numbers, n_states: all(n_states[j] == NUMERIC for j in numbers)
)
_CELLS = "n_classes", lambda states: states
# For each class and state of the categories, whitening @ (x - means) is standard normal.
_GAUSSIAN = Declaration(
    "conditional gaussian",
    ConditionalGaussian,
    Field("categories", form.FEATURES),
    Field("numbers", _NUMBERS),  # the children come last
    Derived("states", lambda categories, n_states: _states(categories, n_states, "categories")),
    Field("means", form.floats(*_CELLS, "numbers")),
    Field("whitening", form.floats(*_CELLS, None, "numbers").then(_with_children), "whiten"),
)


def _network(
    n_classes: int, tables: tuple[ConditionalTable, ...], gaussians: tuple[ConditionalGaussian, ...]
) -> Network:
    covered: set[int] = set()

    def add(name: str, parents: Iterable[int], children: Iterable[int]) -> None:
        in_order = covered.issuperset(parents) and covered.isdisjoint(children)
        require(in_order, "give each feature one conditional, after those of its parents", name)
        covered.update(children)

    for table in tables:
        add("tables", table.parents, [table.child])
    for gaussian in gaussians:
        given, new = gaussian.numbers[: gaussian.n_given], gaussian.numbers[gaussian.n_given :]
        add("gaussians", gaussian.categories + given, new)
    return Network(n_classes, tables, gaussians)


DENSITY = Declaration(
    "density",
    _network,
    Field("tables", form.records(_TABLE)),
    Field("gaussians", form.records(_GAUSSIAN)),
)
