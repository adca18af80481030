"""Everything that a model file may name. A name here is part of the format and never changes."""

from __future__ import annotations

import datetime
import decimal
import importlib
from collections.abc import Callable
from typing import Any

import pandas as pd

_HOMES = {
    "gecpgm.classifiers.auto": "AutoGECClassifier",
    "gecpgm.classifiers.clique_bayes": "CliqueBayesClassifier",
    "gecpgm.classifiers.gec": "GECClassifier",
    "gecpgm.discovery": (
        "ChordalSearch ChowLiu FeatureClustering GraphicalLasso RandomPartitions ThinJunctionTree"
    ),
    "gecpgm.encoding.schema": "Schema",
    "gecpgm.encoding.preprocessing": "Tamer",
    "gecpgm.sequence": "CRFTagger GECTagger HMMTagger",
    "gecpgm.sequence.tokens": "Vocabulary",
    "gecpgm.structure": "CliqueTree Factorization",
    "gecpgm.bases.functions": "Atoms",
    "gecpgm.densities.network": "GaussianFamily Network TableFamily",
    "gecpgm.submodels.foreign_regions": "ForeignRegions",
    "gecpgm.submodels.logistic_regions": "LogisticRegions",
    "gecpgm.ensemble.polynomial": "Polynomial Votes",
    "gecpgm.bases.splines": "Spline",
    "gecpgm.bases.terms": "Group Layout Terms",
}
CLASSES: dict[str, type] = {
    name: getattr(importlib.import_module(module), name)
    for module, names in _HOMES.items()
    for name in names.split()
}

SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)

# Labels and categories that are stored as text: their type, how to write one, how to read it.
AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "timestamp": (pd.Timestamp, pd.Timestamp.isoformat, pd.Timestamp),
    "timedelta": (pd.Timedelta, pd.Timedelta.isoformat, pd.Timedelta),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
}


def is_ours(value: Any) -> bool:
    return CLASSES.get(type(value).__name__) is type(value)


def import_skops() -> Any:
    try:
        return importlib.import_module("skops.io")
    except ImportError:
        raise ImportError("A model with your own sub-models needs the 'skops' extra.") from None
