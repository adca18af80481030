"""Graphical ensemble classifiers: an extension of pgmpy with a scikit-learn API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gecpgm.common.messages import CollapseWarning
    from gecpgm.data import ColumnWarning
    from gecpgm.estimators.auto import AutoGECClassifier
    from gecpgm.estimators.clique_bayes import CliqueBayesClassifier
    from gecpgm.estimators.gec import GECClassifier
    from gecpgm.inspection.summary import Summary
    from gecpgm.io import load, save

__version__ = "0.4.0"
__all__ = [
    "AutoGECClassifier",
    "CliqueBayesClassifier",
    "CollapseWarning",
    "ColumnWarning",
    "GECClassifier",
    "Summary",
    "load",
    "save",
]

# Names load on first use, so that `gecpgm --help` does not wait for scikit-learn.
_HOMES = {
    "AutoGECClassifier": "estimators.auto",
    "CliqueBayesClassifier": "estimators.clique_bayes",
    "CollapseWarning": "common.messages",
    "ColumnWarning": "data",
    "GECClassifier": "estimators.gec",
    "Summary": "inspection.summary",
    "load": "io",
    "save": "io",
}
_MODULES = (
    "datasets",
    "discovery",
    "evaluation",
    "export",
    "inference",
    "io",
    "plot",
    "report",
    "sequence",
    "structure",
)


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"gecpgm.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"gecpgm.{name}")
    raise AttributeError(f"module 'gecpgm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
