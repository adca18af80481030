"""Saving and loading the fitted state of the three classifiers."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.estimators.decisions import Decision
from gecpgm.inspection.path import PATH_COLUMNS, Tests
from gecpgm.io.models.columns import read_class_prior, read_classes, read_columns, write_columns
from gecpgm.io.models.densities import (
    read_density,
    read_states,
    read_unskewing,
    write_density,
    write_unskewing,
)
from gecpgm.io.models.effects import read_effects, write_effects
from gecpgm.io.models.ensembles import (
    read_additive_model,
    read_ensemble,
    write_additive_model,
    write_ensemble,
)
from gecpgm.io.models.learners import LEARNERS
from gecpgm.io.models.records import Codec, Fields, Record, require
from gecpgm.io.models.structures import read_graph, require_columns, tree_or_factorization
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.region import Region
from gecpgm.structure.triangulation.junction import exact_tree

_CANDIDATE_NUMBERS = ["loss", "accuracy", "weight"]


def _write_data(model: Any) -> dict[str, Any]:
    return {
        "columns": write_columns(model.schema_),
        "classes": model.classes_,
        "class_prior": model.class_prior_,
        "class_shares": model.class_shares_,
        "target_name": model.target_name_,
        "positive": model.decision_.position,
        "threshold": model.decision_.threshold,
    }


def _read_data(fields: Fields, model: Any) -> None:
    model.schema_ = fields.record("columns", {"columns": read_columns})
    labels = model.schema_.labels
    model.n_features_in_ = len(labels)
    if all(isinstance(label, str) for label in labels):
        model.feature_names_in_ = np.array(list(map(str, labels)), dtype=object)
    model.classes_, model.target_name_ = read_classes(fields), fields.value("target_name")
    model.class_prior_ = read_class_prior(fields, len(model.classes_))
    model.class_shares_ = read_class_prior(fields, len(model.classes_), "class_shares")
    if (decision := _read_decision(fields, len(model.classes_))) != Decision():
        model.decision_ = decision


def _read_decision(fields: Fields, n_classes: int) -> Decision:
    position = None if fields.is_null("positive") else fields.integer("positive", n_classes)
    if fields.is_null("threshold"):
        return Decision(position)
    threshold = fields.number("threshold")
    require(0 <= threshold <= 1, "threshold", "be a probability")
    require(position is not None, "positive", "be given beside a threshold")
    return Decision(position, threshold)


def _write_structure(model: Any) -> dict[str, Any]:
    learner = model.learner_ if type(model.learner_) in LEARNERS else None
    return {
        "regions": tree_or_factorization(model.clique_tree_, model.factorization_),
        "learner": learner,
        "graph": model.source_graph_ if learner is None else None,
    }


def _read_structure(fields: Fields, model: Any) -> list[Region]:
    """Load a classifier's structure and learner, and return its regions as column positions."""
    labels = model.schema_.labels
    regions = fields.value("regions", CliqueTree, Factorization)
    require_columns(regions, labels, "regions")
    if isinstance(regions, CliqueTree):
        model.clique_tree_, model.factorization_ = regions, regions.to_factorization()
        require(model.factorization_.is_balanced, "regions", "have running intersection")
    else:
        model.clique_tree_, model.factorization_ = exact_tree(regions), regions
    model.learner_ = None if fields.is_null("learner") else fields.value("learner", *LEARNERS)
    model.source_graph_ = None if fields.is_null("graph") else read_graph(fields, "graph", labels)
    if model.learner_ is not None:
        require(hasattr(model.learner_, "structure_"), "learner", "be fitted")
        require(model.source_graph_ is None, "graph", "be null beside a learner")
        learned = model.learner_.structure_
        require_columns(learned, labels, "learner")
        model.source_graph_ = learned.copy() if isinstance(learned, nx.Graph) else None
    position = model.schema_.positions.__getitem__
    return [tuple(map(position, region)) for region in model.factorization_.regions]


def _write_gec(model: Any) -> dict[str, Any]:
    return {
        **_write_data(model),
        **_write_structure(model),
        "ensemble": write_ensemble(model.ensemble_),
        "effects": write_effects(model),
        "C": model.C_,
        "scale": model.scale_,
        "cv_scores": model.cv_scores_,
        "refinement_penalty": model.refine_,
        "n_iter": model.n_iter_,
    }


def read_predictor(fields: Fields, model: Any) -> None:
    """Load the fields that a `GECClassifier` or an `AutoGECClassifier` needs to predict."""
    _read_data(fields, model)
    n_levels, prior = model.schema_.n_levels, model.class_prior_
    if isinstance(model, GECClassifier):
        context = _read_structure(fields, model), n_levels, prior
        model.ensemble_ = fields.record("ensemble", {"ensemble": read_ensemble}, *context)
    else:
        readers = {"additive model": read_additive_model}
        model.additive_model_ = fields.record("model", readers, n_levels, len(prior))


def _read_gec(fields: Fields, model: Any) -> None:
    read_predictor(fields, model)
    read_effects(fields, model)
    model.C_ = fields.number("C", finite=False, positive=True)
    model.scale_, model.n_iter_ = fields.number("scale"), fields.integer("n_iter")
    model.cv_scores_ = model.refine_ = None
    if not fields.is_null("cv_scores"):
        model.cv_scores_ = fields.floats("cv_scores", None, finite=False)  # a scorer may give NaN
    if not fields.is_null("refinement_penalty"):
        model.refine_ = fields.number("refinement_penalty", positive=True)
    together = (model.refine_ is None) == (model.ensemble_.refinement is None)
    require(together, "refinement_penalty", "be null exactly when the refinement is")


def _write_clique_bayes(model: Any) -> dict[str, Any]:
    return {
        **_write_data(model),
        **_write_structure(model),
        "n_states": model.n_states_,
        "unskewing": model.unskewing_ and write_unskewing(model.unskewing_),
        "densities": [write_density(network) for network in model.networks_],
    }


def _read_clique_bayes(fields: Fields, model: Any) -> None:
    _read_data(fields, model)
    regions, n_levels = _read_structure(fields, model), model.schema_.n_levels
    n_states = model.n_states_ = read_states(fields, n_levels)
    model.unskewing_ = None
    if not fields.is_null("unskewing"):
        model.unskewing_ = fields.record("unskewing", {"unskewing": read_unskewing}, n_states)
    found = fields.records("densities", {"density": read_density}, len(model.classes_), n_states)
    scopes = regions if model.clique_tree_ is None else [range(len(n_levels))]
    require(
        [features for _, features in found] == list(map(set, scopes)),
        "densities",
        "be one over a clique tree's columns, or else one over each region",
    )
    model.networks_ = tuple(network for network, _ in found)


def _write_auto(model: Any) -> dict[str, Any]:
    return {
        **_write_data(model),
        "model": write_additive_model(model.additive_model_),
        "offset_sign": model.offset_sign_,
        "offset_column": model.offset_column_,
        "candidates": model.candidates_,
        "scale": model.scale_,
        "effects": write_effects(model),
        "cv_loss": model.cv_loss_,
        "cv_accuracy": model.cv_accuracy_,
        "path": model.path_,
        "interaction_strengths": model.interaction_strengths_,
        "tests": Record("tests", model.tests_._asdict()),
        "learned_graph": model.source_graph_,
        "feature_importances": model.feature_importances_,
    }


def _read_auto(fields: Fields, model: Any) -> None:
    read_predictor(fields, model)
    labels = model.schema_.labels
    table = model.candidates_ = fields.value("candidates", pd.DataFrame)
    numbers = table.select_dtypes(float)
    complete = "name" in table and all(name in numbers for name in _CANDIDATE_NUMBERS)
    require(complete, "candidates", f"hold a name and the numbers {_CANDIDATE_NUMBERS}")
    model.offset_sign_ = fields.value("offset_sign", int)
    require(abs(model.offset_sign_) <= 1, "offset_sign", "be -1, 0 or 1")
    model.offset_column_ = fields.value("offset_column", str, type(None))
    model.scale_ = fields.number("scale")
    model.cv_loss_, model.cv_accuracy_ = fields.number("cv_loss"), fields.number("cv_accuracy")
    _read_interactions(fields, model)
    read_effects(fields, model)
    model.source_graph_ = None
    if not fields.is_null("learned_graph"):
        model.source_graph_ = read_graph(fields, "learned_graph", labels)
    model.feature_importances_ = fields.floats("feature_importances", len(labels))


def _read_interactions(fields: Fields, model: Any) -> None:
    parts = model.additive_model_.contributions
    model.tests_ = fields.record("tests", {"tests": _read_tests}, len(parts.members))
    model.path_ = fields.value("path", pd.DataFrame)
    require(list(model.path_) == PATH_COLUMNS, "path", f"hold the columns {PATH_COLUMNS}")
    model.interaction_strengths_ = fields.floats("interaction_strengths", len(parts.members))


def _read_tests(fields: Fields, n_interactions: int) -> Tests:
    factors = fields.floats("log_bayes_factors", n_interactions, finite=False)
    require(not np.isinf(factors).any(), "log_bayes_factors", "be finite or NaN")
    return Tests(factors, fields.bools("passed", n_interactions))


CLASSIFIERS: dict[type, Codec] = {
    AutoGECClassifier: Codec(_write_auto, _read_auto),
    CliqueBayesClassifier: Codec(_write_clique_bayes, _read_clique_bayes),
    GECClassifier: Codec(_write_gec, _read_gec),
}
