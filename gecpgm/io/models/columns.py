"""Saving and loading what turns a table into numbers: schema, preprocessing and basis."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import Floats, Ints
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.schema import Schema
from gecpgm.data.spelling import Convention
from gecpgm.data.table import NUMERIC
from gecpgm.io.models.records import Fields, Record, require
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.primitives import CODE, CYCLES, STEP, Primitive
from gecpgm.model.splines import Spline

# A function's kind is stored as its position here, so new kinds go at the end.
_FUNCTION_KINDS = (Kind.VALUE, Kind.LEVEL, Kind.COSINE, Kind.MISSING, Kind.PRIMITIVE)


def read_classes(fields: Fields) -> np.ndarray:
    classes: np.ndarray = fields.value("classes", np.ndarray)
    distinct = classes.ndim == 1 and len(set(classes.tolist())) == len(classes) >= 2
    require(distinct, "classes", "be two or more distinct labels")
    return classes


def read_class_prior(fields: Fields, n_classes: int, name: str = "class_prior") -> Floats:
    prior = fields.floats(name, n_classes)
    require((prior >= 0).all() and np.isclose(prior.sum(), 1), name, "be shares of 1")
    return prior


def write_columns(schema: Schema) -> Record:
    return Record(
        "columns",
        labels=list(schema.labels) if schema.from_frame else None,
        levels=[None if levels is None else list(levels) for levels in schema.levels],
        dates=list(schema.dates),
        conventions=[
            Record(
                "convention",
                feature=j,
                decimal=each.decimal,
                day_first=each.day_first,
                keep_case=each.keep_case,
                missing=list(each.missing),
                unit=each.unit,
                header=each.header,
            )
            for j, each in schema.conventions.items()
        ],
    )


def read_columns(fields: Fields) -> Schema:
    levels = fields.value("levels", list)
    valid = all(
        each is None or (type(each) is list and len(set(each)) == len(each)) for each in levels
    )
    require(levels and valid, "levels", "hold null or a list of distinct levels for each column")
    from_frame = not fields.is_null("labels")
    labels = tuple(fields.value("labels", list) if from_frame else range(len(levels)))
    require(len(set(labels)) == len(labels) == len(levels), "labels", "name each column once")
    dates = fields.positions("dates", len(labels))
    require(all(levels[j] is None for j in dates), "dates", "be numeric columns")
    conventions = fields.records("conventions", {"convention": _read_convention}, len(labels))
    return Schema(
        labels,
        tuple(None if each is None else tuple(each) for each in levels),
        from_frame,
        dates,
        dict(conventions),
    )


def _read_convention(fields: Fields, n_features: int) -> tuple[int, Convention]:
    decimal, missing = fields.value("decimal", str, type(None)), fields.value("missing", list)
    require(decimal in (None, ".", ","), "decimal", "be a point, a comma or null")
    require(all(type(text) is str for text in missing), "missing", "hold text")
    day_first = fields.value("day_first", bool, type(None))
    texts = (fields.value(name, str, type(None)) for name in ("unit", "header"))
    convention = Convention(
        decimal, day_first, fields.value("keep_case", bool), tuple(missing), *texts
    )
    return fields.integer("feature", n_features), convention


def write_preprocessing(preprocessor: Preprocessor) -> Record:
    return Record(
        "preprocessing",
        centre=preprocessor.centre,
        width=preprocessor.width,
        recodings=[
            Record("recoding", feature=j, codes=codes) for j, codes in preprocessor.codes.items()
        ],
        for_sparse=preprocessor.for_sparse,
        straight=preprocessor.straight,
        clip=preprocessor.clip,
        max_ratio=preprocessor.max_ratio,
    )


def read_preprocessing(fields: Fields, n_levels: Ints) -> Preprocessor:
    recodings = fields.records("recodings", {"recoding": _read_recoding}, n_levels)
    codes, new_levels = dict(recodings), np.full(len(n_levels), NUMERIC)
    for j, lookup in recodings:
        new_levels[j] = np.nanmax(lookup) + 1
    covered = len(codes) == len(recodings) and (new_levels[n_levels != NUMERIC] != NUMERIC).all()
    require(covered, "recodings", "cover each categorical column once")
    for_sparse = fields.value("for_sparse", bool)
    require(not (for_sparse and codes), "for_sparse", "be false if any column is recoded")
    return Preprocessor(
        centre=fields.floats("centre", len(n_levels)),
        width=fields.floats("width", len(n_levels), positive=True),
        n_levels=new_levels,
        codes=codes,
        for_sparse=for_sparse,
        straight=None if fields.is_null("straight") else fields.number("straight"),
        clip=fields.number("clip", positive=True),
        max_ratio=fields.number("max_ratio", positive=True),
    )


def _read_recoding(fields: Fields, n_levels: Ints) -> tuple[int, Floats]:
    j = fields.integer("feature", len(n_levels))
    n_old = 2 if n_levels[j] == NUMERIC else int(n_levels[j])  # a number falls below or above
    codes = fields.floats("codes", n_old + 1, finite=False)
    used = np.unique(codes[~np.isnan(codes)])
    require(len(used) and (used == np.arange(len(used))).all(), "codes", "count from 0, or be NaN")
    return j, codes


def write_functions(functions: BasisFunctions) -> Record:
    return Record(
        "basis functions",
        feature=functions.owner,
        kind=np.argsort(_FUNCTION_KINDS)[functions.kind],
        index=functions.index,
        centre=functions.centre,
        scale=functions.scale,
        mean=functions.mean,
        zero_or_one=functions.zero_or_one,
        splines=[
            Record("spline", feature=j, knots=spline.knots, values=spline.values, line=spline.line)
            for j, spline in functions.splines.items()
        ],
        primitives=[Record("primitive", vars(each), feature=j) for j, each, _ in functions.spans],
    )


def read_functions(fields: Fields, n_levels: Ints) -> BasisFunctions:
    n_features = len(n_levels)
    owner = fields.ints("feature", None, stop=n_features)
    ascending = (np.diff(owner) >= 0).all() and len(np.unique(owner)) == n_features
    require(ascending, "feature", "ascend, and hold every column")
    n = len(owner)
    splines = fields.records("splines", {"spline": _read_spline}, n_features)
    require(len(dict(splines)) == len(splines), "splines", "be of distinct columns")
    primitives: dict[int, tuple[Primitive, ...]] = {}
    for j, each in fields.records("primitives", {"primitive": _read_primitive}, n_features):
        require(j in dict(splines), "primitives", "be of columns that have a spline")
        primitives[j] = (*primitives.get(j, ()), each)
    functions = BasisFunctions(
        owner=owner,
        kind=np.array(_FUNCTION_KINDS)[fields.ints("kind", n, stop=len(_FUNCTION_KINDS))],
        index=fields.ints("index", n),
        centre=fields.floats("centre", n),
        scale=fields.floats("scale", n, positive=True),
        mean=fields.floats("mean", n),
        zero_or_one=fields.bools("zero_or_one", n_features),
        splines=dict(splines),
        primitives=primitives,
    )
    _check_order(functions, n_levels)
    return functions


def _check_order(functions: BasisFunctions, n_levels: Ints) -> None:
    """Check that loaded basis functions are in the order that fitting would give them.

    A categorical column has an indicator for each level. A numeric column has its value, then its
    cosines, perhaps an indicator of a missing value, and last its primitives.
    """
    owner, is_numeric = functions.owner, n_levels == NUMERIC
    n_cosines = np.zeros(len(n_levels), dtype=int)
    for j, spline in functions.splines.items():
        require(is_numeric[j], "splines", "be of numeric columns")
        n_cosines[j] = len(spline.values)
    spare = np.bincount(owner) - np.where(n_levels > 2, n_levels, 1) - n_cosines
    for j, primitive, _ in functions.spans:
        spare[j] -= len(primitive.frequencies)
    counted = np.where(is_numeric, np.isin(spare, (0, 1)), spare <= 0).all()
    require(counted, "feature", "agree with the columns' levels and with the splines")
    place = np.arange(len(owner)) - np.searchsorted(owner, owner)
    kinds = np.select(
        [~is_numeric[owner], place == 0, place <= n_cosines[owner]],
        [Kind.LEVEL, Kind.VALUE, Kind.COSINE],
        Kind.MISSING,
    )
    kinds[is_numeric[owner] & (place > (n_cosines + spare)[owner])] = Kind.PRIMITIVE
    require((functions.kind == kinds).all(), "kind", "agree with the columns and the splines")
    # Of two levels only the second has an indicator, and of very many only the commonest.
    in_order = functions.index == place + (n_levels[owner] == 2)
    rises = (place == 0) | (np.diff(functions.index, prepend=0) > 0)
    among_levels = rises & (functions.index < n_levels[owner])
    require(
        np.where(spare[owner] < 0, among_levels, in_order).all(),
        "index",
        "count each column's functions in order",
    )


def _read_primitive(fields: Fields, n_features: int) -> tuple[int, Primitive]:
    kind = fields.value("kind", str)
    require(kind in (STEP, CODE, *CYCLES), "kind", "be a step, a code or a cycle")
    primitive = Primitive(kind, fields.number("at"), fields.number("log_bayes_factor"))
    return fields.integer("feature", n_features), primitive


def _read_spline(fields: Fields, n_features: int) -> tuple[int, Spline]:
    knots = fields.floats("knots", None)
    require(len(knots) >= 2 and (knots[1:] > knots[:-1]).all(), "knots", "be two or more, rising")
    line = None if fields.is_null("line") else fields.floats("line", len(knots))
    spline = Spline(knots, fields.floats("values", None, len(knots)), line)
    return fields.integer("feature", n_features), spline
