"""Converts a document of format version 3 to today's records. Only this module knows that format.

Version 3 held no offset, and no shares of the classes apart from their prior. A number's line went
on beyond its knots. Its bands were those of the average output, with a factor for each class, and
had no covariance across features. It knew the shares of the rows only just above each decile.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm.io.models.catalogue import from_records
from gecpgm.io.models.classifiers import PREDICTORS
from gecpgm.io.models.ensembles import PARTS, end_to_end
from gecpgm.io.models.records import Field, Record, Scope, floats, not_negative, read_fields, within

CLASSIFIERS = (*PREDICTORS, "CliqueBayesClassifier")
_ADDED: dict[str, dict[str, Any]] = {
    "convention": {"unit": None, "header": None},
    "spline": {"line": None},
    "basis functions": {"primitives": []},
    "additive model": {"horizons": [], "slopes": []},
}
_BANDS = [
    *PARTS,
    Field("roots", floats(lambda sides: int(sides @ sides))),  # of the covariances, end to end
    Field("class_factors", not_negative(floats("n_outputs"))),
    Field("term_variances", not_negative(floats(None))),
    Field("cell_variances", not_negative(floats(None))),
]


def converted(record: Record) -> Record:
    """Change a record of version 3 in place to one of the current version, and return it."""
    record.fields.update(_ADDED.get(record.kind, {}))
    if not isinstance(fitted := record.fields.get("fitted"), Record):
        return record
    if record.kind in CLASSIFIERS:
        fitted.fields["class_shares"] = fitted.fields.get("class_prior")
    if record.kind == "AutoGECClassifier":
        fitted.fields.update(offset_sign=0, offset_column=None)
    if record.kind in PREDICTORS and isinstance(effects := fitted.fields.get("effects"), Record):
        with within(record.kind), within("fitted"):
            scope = predictor_in(record)
            with within("effects"):
                _convert_effects(effects.fields, scope)
    return record


def predictor_in(record: Record) -> Scope:
    """Read as much of an additive classifier's record as it needs to predict."""
    scope, fitted = Scope(rebuild=from_records), record.fields["fitted"].fields
    fields = fitted | {"class_shares": fitted.get("class_prior")}
    read_fields(PREDICTORS[record.kind], fields, scope)
    return scope


def _convert_effects(effects: dict[str, Any], old: Scope) -> None:
    deciles = effects.get("cumulative")
    if isinstance(deciles, np.ndarray) and deciles.shape[1:] == (10,):
        effects["cumulative"] = np.zeros((len(deciles), 42))
        effects["cumulative"][:, 1:40:4] = deciles
    read_fields(_BANDS, effects, old)
    factors, sides = old["class_factors"], old["sides"]
    pieces = np.split(old["roots"], np.cumsum(sides**2))[:-1]
    roots = [piece.reshape(side, side) for piece, side in zip(pieces, sides, strict=True)]
    effects.update(
        parts=old["parts"],
        covariances=end_to_end([np.outer(factors, root @ root.T) for root in roots]),
        term_variances=np.outer(factors, old["term_variances"]),
        cell_variances=np.outer(factors, old["cell_variances"]),
        joint_terms=np.empty(0, np.int64),
        joint=None,
        scores=None,
    )
