"""The records of columns, basis functions, structures and densities.

A feature is a column's position. Two classes have one output, their log odds, and more classes have
an output each.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import networkx as nx
import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.schema import Schema
from gecpgm.data.spelling import Convention
from gecpgm.data.table import NUMERIC
from gecpgm.densities.estimation import Unskewing
from gecpgm.densities.network import ConditionalGaussian, ConditionalTable, Network
from gecpgm.io.models import records as form
from gecpgm.io.models.records import Declaration, Derived, Field, itself, nullable, require, typed
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.primitives import KINDS, Primitive
from gecpgm.model.splines import Spline
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.forms import regions_of
from gecpgm.structure.region import features_of

_SUM_TOLERANCE = 1e-6  # wide enough for a table in single precision

# A function's kind is stored as its position here, so new kinds go at the end.
_FUNCTION_KINDS = np.array([Kind.VALUE, Kind.LEVEL, Kind.COSINE, Kind.MISSING, Kind.PRIMITIVE])

CLASSES = form.typed(np.ndarray).must(
    "be two or more distinct labels",
    lambda classes: classes.ndim == 1 and len(set(classes.tolist())) == len(classes) >= 2,
)
SHARES = form.floats("n_classes").must(
    "be shares of 1", lambda shares: (shares >= 0).all() and np.isclose(shares.sum(), 1)
)
KNOTS = form.floats(None).must(
    "be two or more, and rise", lambda knots: len(knots) >= 2 and (knots[1:] > knots[:-1]).all()
)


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


def _by_feature(declaration: Declaration) -> form.Form:
    """A dict from features to objects, stored as a record for each."""
    pairs = form.keyed("feature", "n_features", declaration)
    distinct = pairs.must("be of distinct columns", lambda pairs: len(dict(pairs)) == len(pairs))
    return distinct.then(lambda pairs: dict(pairs), dict.items)


def as_lists(rows: Sequence[Any]) -> list[Any]:
    return [None if row is None else list(row) for row in rows]


def _as_levels(levels: list[Any]) -> tuple[Any, ...]:
    valid = all(type(row) is list and form.are_distinct(row) for row in levels if row is not None)
    require(levels and valid, "hold null or a list of distinct levels for each column")
    return tuple(None if row is None else tuple(row) for row in levels)


_TEXT = nullable(form.typed(str))
_CONVENTION = Declaration(
    "convention",
    Convention,
    Field("decimal", _TEXT.must("be a point, a comma or null", lambda c: c in (None, ".", ","))),
    Field("day_first", nullable(form.typed(bool))),
    Field("keep_case", form.typed(bool)),
    # Further spellings of a missing value.
    Field("missing", form.TUPLE.must("hold text", lambda texts: set(map(type, texts)) <= {str})),
    Field("unit", _TEXT),  # that follows each number
    Field("header", _TEXT),  # the name as the file spelled it, if that had stray spaces
)
_DATES = form.FEATURES.must(
    "be numeric columns", lambda dates, levels: all(levels[j] is None for j in dates)
)
_COLUMNS = Declaration(
    "columns",
    Schema,
    # Null for a column of numbers, and empty for one that is not used.
    Field("levels", form.typed(list).then(_as_levels, as_lists)),
    Derived("n_features", lambda levels: len(levels)),
    Field("labels", nullable(form.NAMES), get=lambda s: s.labels if s.from_frame else None),
    Derived("from_frame", lambda labels: labels is not None),
    Derived("labels", lambda labels, n_features: labels or tuple(range(n_features))),
    Field("dates", _DATES),
    Field("conventions", _by_feature(_CONVENTION)),
)


def schema_fields(attribute: str) -> list[form.Step]:
    """Return the field of a schema, and what later fields need to know of its columns."""
    return [
        Field("columns", form.record(_COLUMNS), attribute),
        Derived(("labels", "n_levels"), lambda columns: (columns.labels, columns.n_levels)),
        Derived("n_features", lambda labels: len(labels)),
    ]


def _count_from_zero(codes: Floats) -> bool:
    used = np.unique(codes[~np.isnan(codes)])
    return len(used) > 0 and np.array_equal(used, np.arange(len(used)))


def _recoded_levels(codes: dict[int, Floats], n_levels: Ints) -> Ints:
    recoded = np.full(len(n_levels), NUMERIC)
    for j, lookup in codes.items():
        recoded[j] = np.nanmax(lookup) + 1
    covered = (recoded[n_levels != NUMERIC] != NUMERIC).all()
    require(covered, "cover each categorical column once", "recodings")
    return recoded


# Each level's new code, then that of a missing value. A number's two levels are at most and above
# its centre.
_CODES = form.floats("n_codes", finite=False).must("count from 0, or be NaN", _count_from_zero)
_RECODING = Declaration(
    "recoding",
    lambda codes: codes,
    Derived("n_codes", lambda key, n_levels: 3 if n_levels[key] < 0 else int(n_levels[key]) + 1),
    Field("codes", _CODES, get=form.itself),
)
_FOR_SPARSE = form.typed(bool).must(
    "be false if any column is recoded", lambda for_sparse, codes: not (for_sparse and codes)
)
# With z = (x - centre) / width, and s that clipped to `straight`, a number becomes
# s / clip + tanh((z - s) / clip). With a null `straight`, as since version 4, it stays as it is.
# A sparse one becomes sign(x) log2(1 + min(abs(x) / width, max_ratio)).
PREPROCESSING = Declaration(
    "preprocessing",
    Preprocessor,
    Field("recodings", _by_feature(_RECODING), "codes"),
    Derived("n_levels", _recoded_levels),
    Field("for_sparse", _FOR_SPARSE),
    Field("centre", form.floats("n_features")),
    Field("width", form.positive(form.floats("n_features"))),
    Field("straight", nullable(form.NUMBER)),
    Field("clip", form.positive(form.NUMBER)),
    Field("max_ratio", form.positive(form.NUMBER)),
)


def _grouped(pairs: Any, splines: dict[int, Spline]) -> dict[int, tuple[Primitive, ...]]:
    primitives: dict[int, tuple[Primitive, ...]] = {}
    for j, primitive in pairs:
        require(j in splines, "be of columns that have a spline")
        primitives[j] = (*primitives.get(j, ()), primitive)
    return primitives


def _in_order(functions: BasisFunctions, n_levels: Ints) -> BasisFunctions:
    """Check that loaded basis functions are in the order that fitting would give them.

    A categorical column has an indicator for each level. A numeric column has its value, then its
    cosines, perhaps an indicator of a missing value, and last its primitives.
    """
    owner, is_numeric = functions.owner, n_levels == NUMERIC
    n_cosines = np.zeros(len(n_levels), dtype=int)
    for j, spline in functions.splines.items():
        require(is_numeric[j], "be of numeric columns", "splines")
        n_cosines[j] = len(spline.values)
    spare = np.bincount(owner) - np.where(n_levels > 2, n_levels, 1) - n_cosines
    for j, primitive, _ in functions.spans:
        spare[j] -= len(primitive.frequencies)
    counted = np.where(is_numeric, np.isin(spare, (0, 1)), spare <= 0).all()
    require(counted, "agree with the columns' levels and with the splines", "feature")
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    kinds = np.select(
        [~is_numeric[owner], place == 0, place <= n_cosines[owner]],
        [Kind.LEVEL, Kind.VALUE, Kind.COSINE],
        Kind.MISSING,
    )
    kinds[is_numeric[owner] & (place > (n_cosines + spare)[owner])] = Kind.PRIMITIVE
    require((functions.kind == kinds).all(), "agree with the columns and the splines", "kind")
    # Of two levels only the second has an indicator, and of very many only the commonest.
    in_order = functions.index == place + (n_levels[owner] == 2)
    rises = (place == 0) | (np.diff(functions.index, prepend=0) > 0)
    among_levels = rises & (functions.index < n_levels[owner])
    indexed = np.where(spare[owner] < 0, among_levels, in_order).all()
    require(indexed, "count each column's functions in order", "index")
    return functions


# Its functions are interpolated linearly between the knots, and are level beyond the ends.
_SPLINE = Declaration(
    "spline",
    Spline,
    Field("knots", KNOTS),
    Field("values", form.floats(None, "knots")),  # a row for each cosine
    Field("line", nullable(form.floats("knots"))),  # replaces the number's own value, unless null
)
_PRIMITIVE_KIND = form.typed(str).must("be a known kind of primitive", lambda kind: kind in KINDS)
_PRIMITIVE = Declaration(  # docs/maths.md defines their functions
    "primitive",
    Primitive,
    Field("kind", _PRIMITIVE_KIND),
    Field("at", form.NUMBER),
    Field("log_bayes_factor", form.NUMBER),
)
_OWNERS = form.ints(None, stop="n_features").must(
    "ascend, and hold every column",
    lambda owner, n_features: (np.diff(owner) >= 0).all() and len(np.unique(owner)) == n_features,
)
_KINDS = form.ints("owner", stop=len(_FUNCTION_KINDS)).then(
    lambda codes: _FUNCTION_KINDS[codes], lambda kinds: np.argsort(_FUNCTION_KINDS)[kinds]
)
_FUNCTIONS = Declaration(
    "basis functions",
    BasisFunctions,
    Field("feature", _OWNERS, "owner"),
    Field("kind", _KINDS),
    Field("index", form.ints("owner")),
    Field("centre", form.floats("owner")),
    Field("scale", form.positive(form.floats("owner"))),
    Field("mean", form.floats("owner")),  # which is imputed
    Field("zero_or_one", form.bools("n_features")),
    Field("splines", _by_feature(_SPLINE)),
    Field(
        "primitives",
        form.keyed("feature", "n_features", _PRIMITIVE).then(_grouped),
        get=lambda functions: [(j, primitive) for j, primitive, _ in functions.spans],
    ),
)
FUNCTIONS = form.record(_FUNCTIONS).then(_in_order)


def _factorization(regions: list[Any], counting_numbers: list[float]) -> Factorization:
    in_step = len(counting_numbers) == len(regions)
    require(in_step, "be in step with the regions", "counting_numbers")
    factorization = Factorization(zip(regions, counting_numbers, strict=True))
    require(len(factorization) == len(regions), "be distinct, with counts other than 0", "regions")
    return factorization


_LISTS = typed(list).then(itself, as_lists)
STRUCTURES: dict[type, Declaration] = {
    CliqueTree: Declaration(
        "CliqueTree", CliqueTree, Field("cliques", _LISTS), Field("edges", _LISTS)
    ),
    Factorization: Declaration(
        "Factorization",
        _factorization,
        Field("regions", _LISTS),
        Field("counting_numbers", typed(list).then(itself, list)),
    ),
}


def features_in(structure: Any) -> set[Any]:
    return set(features_of(regions_of(structure)))


def covering(structure: Any, labels: Collection[Any]) -> Any:
    require(features_in(structure) == set(labels), "name every column, and nothing else")
    return structure


GRAPH = typed(nx.Graph).then(covering)


def tree_or_factorization(
    tree: CliqueTree | None, factorization: Factorization
) -> CliqueTree | Factorization:
    """Return the form of a model's structure to save: its clique tree, or its factorization.

    Sub-models are stored in the order of the regions, so the tree will do only if it gives back the
    same regions in the same order. Those are its cliques and then its separators, with equal ones
    merged and those that count 0 dropped.
    """
    derived = tree is not None and list(tree.to_factorization()) == list(factorization)
    return tree if tree is not None and derived else factorization
