"""Converts a document of format version 3 to today's records. Only this module knows that format.

Version 3 held no offset, and no shares of the classes apart from their prior. A number's line went
on beyond its knots. Its bands were those of the average output, with a factor for each class, and
had no covariance across features. It knew the shares of the rows only just above each decile.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.io.models.catalogue import from_records
from gecpgm.io.models.classifiers import CLASSIFIERS, read_predictor
from gecpgm.io.models.effects import not_negative, read_parts
from gecpgm.io.models.records import Fields, Record, within
from gecpgm.io.models.values import Decoder
from gecpgm.model.additive import AdditiveModel

ADDITIVE = {"AutoGECClassifier": AutoGECClassifier, "GECClassifier": GECClassifier}
_ADDED: dict[str, dict[str, Any]] = {
    "convention": {"unit": None, "header": None},
    "spline": {"line": None},
    "basis functions": {"primitives": []},
    "additive model": {"horizons": [], "slopes": []},
}
_BAND_FIELDS = "parts", "roots", "term_variances", "cell_variances", "class_factors"


class Converter(Decoder):
    """Decodes a file of format version 3 into records of the current version."""

    def decode(self, node: Any) -> Any:
        return converted(super().decode(node))


def converted(value: Any) -> Any:
    """Return a decoded value of version 3 in the current format. A record is changed in place."""
    if isinstance(value, Record):
        value.fields.update(_ADDED.get(value.kind, {}))
    if not (isinstance(value, Record) and isinstance(fitted := value.fields.get("fitted"), Record)):
        return value
    if value.kind in (public.__name__ for public in CLASSIFIERS):
        fitted.fields["class_shares"] = fitted.fields.get("class_prior")
    if value.kind == "AutoGECClassifier":
        fitted.fields.update(offset_sign=0, offset_column=None)
    if value.kind in ADDITIVE and isinstance(effects := fitted.fields.get("effects"), Record):
        with within(value.kind), within("fitted"):
            model = predictor_in(value).additive_model_
            effects.fields["scores"], deciles = None, effects.fields.get("cumulative")
            if isinstance(deciles, np.ndarray) and deciles.shape[1:] == (10,):
                effects.fields["cumulative"] = np.zeros((len(deciles), 42))
                effects.fields["cumulative"][:, 1:40:4] = deciles
            old = {
                name: effects.fields.pop(name) for name in _BAND_FIELDS if name in effects.fields
            }
            with within("effects"):
                effects.fields |= Fields(Record("effects", old), from_records).read(_bands, model)
    return value


def predictor_in(record: Record) -> Any:
    """Return as much of an additive classifier's record as it needs to predict."""
    classifier, fitted = ADDITIVE[record.kind](), record.fields["fitted"].fields
    fields = Record("fitted", fitted, class_shares=fitted.get("class_prior"))
    read_predictor(Fields(fields, from_records), classifier)
    return classifier


def _bands(fields: Fields, model: AdditiveModel) -> dict[str, Any]:
    roots = read_parts(fields, model, "roots")
    factors = not_negative(fields, "class_factors", len(model.polynomial.intercept))
    covariances = (np.outer(factors, root @ root.T).ravel() for root in roots.values())
    return {
        "parts": np.array(list(roots), np.int64),
        "covariances": np.concatenate([np.empty(0), *covariances]),
        "term_variances": np.outer(factors, not_negative(fields, "term_variances", None)),
        "cell_variances": np.outer(factors, not_negative(fields, "cell_variances", None)),
        "joint_terms": np.empty(0, np.int64),
        "joint": None,
    }
