"""Graphical ensemble classifiers: an extension of pgmpy with a scikit-learn API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gecpgm._messages import CollapseWarning
    from gecpgm.classifiers.auto import AutoGECClassifier
    from gecpgm.classifiers.clique_bayes import CliqueBayesClassifier
    from gecpgm.classifiers.gec import GECClassifier
    from gecpgm.classifiers.summary import Summary
    from gecpgm.encoding import ColumnWarning
    from gecpgm.io import load, save

__version__ = "0.2.0"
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
    "AutoGECClassifier": "classifiers.auto",
    "CliqueBayesClassifier": "classifiers.clique_bayes",
    "CollapseWarning": "_messages",
    "ColumnWarning": "encoding",
    "GECClassifier": "classifiers.gec",
    "Summary": "classifiers.summary",
    "load": "io",
    "save": "io",
}
_MODULES = ("datasets", "discovery", "evaluation", "io", "plot", "report", "sequence", "structure")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"gecpgm.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"gecpgm.{name}")
    raise AttributeError(f"module 'gecpgm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_MODULES})
