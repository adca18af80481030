"""From a command's settings to data, a structure and an unfitted model."""

from __future__ import annotations

from typing import Any

import pandas as pd

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, discovery, load
from gecpgm.classifiers.base import Classifier
from gecpgm.cli.options import read_options
from gecpgm.io import read_table
from gecpgm.io.tables.names import locate, match
from gecpgm.structure import read_structure
from gecpgm.structure.forms import plain_form, regions_of, rewrite
from gecpgm.structure.regions import features_of

_MAX_CLASSES = 1000


def read_training(
    data: str, target: str, settings: dict[str, Any]
) -> tuple[pd.DataFrame, pd.Series, Any]:
    """X, y and the groups."""
    group = [settings["group"]] if settings.get("group") else []
    frame = read_table(
        data,
        target,
        categorical=[*settings["categorical"], *group],
        ignore=settings["ignore"],
        options=read_options(settings),
    )
    y = frame.pop(target)
    if (n_classes := y.nunique()) > max(20, len(y) / 2) or n_classes > _MAX_CLASSES:
        raise ValueError(
            f"Column {target!r} has {n_classes:,} values in {len(y):,} rows, so it looks like a "
            "measurement or an ID, not a class."
        )
    groups = frame.pop(frame.columns[locate(group, list(frame))[0]]) if group else None
    if frame.columns.empty:
        raise ValueError(f"{data} has no column to learn from, besides {target!r}.")
    return frame, y, groups


def structure_for(path: str, X: pd.DataFrame, target: str) -> Any:
    """A file's structure, with its nodes spelled as the table spells them."""
    form = plain_form(read_structure(path))
    nodes, names = features_of(regions_of(form)), [*X.columns, target]
    spelling = {
        node: node if j is None else names[j]
        for node, j in zip(nodes, match(nodes, names), strict=True)
    }
    return rewrite(form, lambda region: tuple(spelling[node] for node in region))


def make_learner(settings: dict[str, Any]) -> Any:
    name = settings["learner"]
    _only_for(settings, "max_clique_size", "learner", "thin", "chordal")
    _only_for(settings, "n_groups", "learner", "clustering", "random")
    kinds = {
        "chow-liu": discovery.ChowLiu,
        "thin": discovery.ThinJunctionTree,
        "chordal": discovery.ChordalSearch,
        "lasso": discovery.GraphicalLasso,
        "clustering": discovery.FeatureClustering,
        "random": discovery.RandomPartitions,
    }
    if name not in kinds:
        return name
    seed = {"random_state": settings["seed"]} if name == "random" else {}
    return kinds[name](**_given(settings, "max_clique_size", "n_groups"), **seed)


def make_model(settings: dict[str, Any], X: pd.DataFrame, target: str) -> Any:
    _only_for(settings, "basis", "model", "gec")
    _only_for(settings, "approximation", "model", "gec", "bayes")
    _only_for(settings, "time_budget", "model", "auto")
    structure = make_learner(settings)
    if settings["structure"]:
        if structure is not None:
            raise ValueError("Give --structure or --learner, not both.")
        structure = structure_for(settings["structure"], X, target)
    given = _given(settings, "basis", "approximation", "time_budget")
    if settings["model"] == "bayes":
        return CliqueBayesClassifier(structure, **given)
    given.update(n_jobs=settings["jobs"], random_state=settings["seed"])
    if settings["model"] == "gec":
        return GECClassifier(structure, standardize=True, **given)
    return AutoGECClassifier(structure, **given)


def load_classifier(path: str) -> Any:
    model = load(path)
    if not isinstance(model, Classifier) or not hasattr(model, "classes_"):
        raise ValueError(f"{path} holds a {type(model).__name__}, not a fitted classifier.")
    if not getattr(model, "encode", True):
        raise ValueError(f"{path} hands raw columns to its own sub-models, so use it from Python.")
    return model


def _given(settings: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: settings[name] for name in names if settings[name] is not None}


def _only_for(settings: dict[str, Any], name: str, owner: str, *values: str) -> None:
    if settings[name] is not None and settings[owner] not in values:
        raise ValueError(f"--{name.replace('_', '-')} needs --{owner} {' or '.join(values)}.")
