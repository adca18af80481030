"""Saving and loading the regression by which a model imputes missing values."""

from __future__ import annotations

from gecpgm.io.models.records import Fields, Record, require
from gecpgm.model.filling import Filling
from gecpgm.model.functions import BasisFunctions


def write_filling(filling: Filling | None) -> Record | None:
    if filling is None:
        return None
    return Record(
        "filling",
        features=filling.features,
        regressors=filling.regressors,
        targets=filling.targets,
        precision=filling.precision,
        slopes=filling.slopes,
    )


def read_filling(fields: Fields, functions: BasisFunctions) -> Filling | None:
    if fields.is_null("filling"):
        return None
    return fields.record("filling", {"filling": _read}, functions)


def _read(fields: Fields, functions: BasisFunctions) -> Filling:
    regressors = fields.ints("regressors", None, stop=len(functions))
    targets = fields.ints("targets", None, stop=len(functions))
    features = fields.ints("features", None, stop=len(functions.zero_or_one))
    require((features[1:] > features[:-1]).all(), "features", "rise")
    return Filling(
        features=features,
        regressors=regressors,
        targets=targets,
        precision=fields.floats("precision", len(regressors), len(regressors)),
        slopes=fields.floats("slopes", len(targets), len(regressors)),
    )
