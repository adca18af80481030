"""The fields of the three fitted classifiers."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.estimators.decisions import Decision
from gecpgm.inspection.path import PATH_COLUMNS, Tests
from gecpgm.io.models import records as form
from gecpgm.io.models.columns import CLASSES, SHARES, schema_fields
from gecpgm.io.models.densities import DENSITY, STATES, UNSKEWING
from gecpgm.io.models.effects import EFFECTS
from gecpgm.io.models.ensembles import ADDITIVE_MODEL, ENSEMBLE
from gecpgm.io.models.learners import LEARNERS
from gecpgm.io.models.records import Declaration, Derived, Field, Part, nullable, require
from gecpgm.io.models.structures import GRAPH, covering, tree_or_factorization
from gecpgm.model.outputs import count_outputs
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.region import Region
from gecpgm.structure.triangulation.junction import exact_tree

_CANDIDATE_NUMBERS = ["loss", "accuracy", "weight"]


def _feature_names(labels: tuple[Any, ...]) -> np.ndarray | None:
    are_names = all(isinstance(label, str) for label in labels)
    return np.array(list(map(str, labels)), dtype=object) if are_names else None


def _decision(position: int | None, threshold: float | None) -> Decision | None:
    require(position is not None or threshold is None, "be given beside a threshold", "positive")
    return None if position is None else Decision(position, threshold)


_DECISION = [  # the class that is predicted from this probability on
    Field("positive", nullable(form.integer("n_classes")), "position"),
    Field("threshold", nullable(form.NUMBER.must("be a probability", lambda p: 0 <= p <= 1))),
]
_DATA: list[form.Step] = [
    *schema_fields("schema_"),
    Derived("n_features_in_", lambda n_features: n_features),
    Derived("feature_names_in_", _feature_names),
    Field("classes", CLASSES, "classes_"),
    Derived("n_classes", lambda classes: len(classes)),
    Derived("n_outputs", lambda n_classes: count_outputs(n_classes)),
    Field("class_prior", SHARES, "class_prior_"),
    Field("class_shares", SHARES, "class_shares_"),  # without class weights
    Field("target_name", form.typed(), "target_name_"),
    Part("decision_", _decision, _DECISION),
]


def _both_forms(regions: CliqueTree | Factorization) -> tuple[CliqueTree | None, Factorization]:
    if isinstance(regions, Factorization):
        return exact_tree(regions), regions
    factorization = regions.to_factorization()
    require(factorization.is_balanced, "have running intersection", "regions")
    return regions, factorization


def _scopes(factorization_: Factorization, schema_: Any) -> list[Region]:
    return [tuple(map(schema_.positions.__getitem__, region)) for region in factorization_.regions]


def _our_learner(model: Any) -> Any:
    return model.learner_ if type(model.learner_) in LEARNERS else None


def _fitted_learner(learner: Any, labels: tuple[Any, ...]) -> Any:
    require(hasattr(learner, "structure_"), "be fitted")
    covering(learner.structure_, labels)
    return learner


def _source_graph(graph: nx.Graph | None, learner: Any) -> nx.Graph | None:
    learned = getattr(learner, "structure_", None)
    return learned.copy() if isinstance(learned, nx.Graph) else graph


_STRUCTURE: list[form.Step] = [
    Field(
        "regions",
        form.typed(CliqueTree, Factorization).then(covering),
        get=lambda model: tree_or_factorization(model.clique_tree_, model.factorization_),
    ),
    Derived(("clique_tree_", "factorization_"), _both_forms),
    Derived("scopes", _scopes),  # the regions as column positions
    Field(
        "learner", nullable(form.typed(*LEARNERS).then(_fitted_learner)), "learner_", _our_learner
    ),
    Field(  # before approximation
        "graph",
        form.only_if(lambda learner: learner is None, nullable(GRAPH), "beside a learner"),
        get=lambda model: model.source_graph_ if _our_learner(model) is None else None,
    ),
    Derived("source_graph_", _source_graph),
]

# The fields that suffice to predict, by the names of the two additive classifiers.
PREDICTORS: dict[str, list[form.Step]] = {
    "AutoGECClassifier": [
        *_DATA,
        Field("model", form.record(ADDITIVE_MODEL), "additive_model_"),
        Derived("additive_model", lambda model: model),
    ],
    "GECClassifier": [
        *_DATA,
        *_STRUCTURE,
        Field("ensemble", form.record(ENSEMBLE), "ensemble_"),
        Derived("additive_model", lambda ensemble: ensemble.additive_model),
    ],
}
_PENALTY = form.only_if(
    lambda ensemble: ensemble.refinement, form.positive(form.NUMBER), "where the refinement is"
)
_GEC: list[form.Step] = [
    *PREDICTORS["GECClassifier"],
    *EFFECTS,
    Field("C", form.positive(form.ANY_NUMBER), "C_"),
    Field("scale", form.NUMBER, "scale_"),
    Field("n_iter", form.integer(), "n_iter_"),
    # A scorer may give NaN.
    Field("cv_scores", nullable(form.floats(None, finite=False)), "cv_scores_"),
    Field("refinement_penalty", _PENALTY, "refine_"),
]


def _are_over_scopes(networks: Any, clique_tree_: Any, scopes: Any, n_features: int) -> bool:
    covered = [
        {table.child for table in network.tables}.union(*(g.numbers for g in network.gaussians))
        for network in networks
    ]
    return covered == list(map(set, scopes if clique_tree_ is None else [range(n_features)]))


_DENSITIES = form.records(DENSITY).must(
    "be one over a clique tree's columns, or else one over each region", _are_over_scopes
)
_CLIQUE_BAYES: list[form.Step] = [
    *_DATA,
    *_STRUCTURE,
    Field("n_states", STATES, "n_states_"),  # -1 for a Gaussian column
    Field("unskewing", nullable(form.record(UNSKEWING)), "unskewing_"),
    Field("densities", _DENSITIES, "networks_"),
]

_CANDIDATES = form.typed(pd.DataFrame).must(
    f"hold a name and the numbers {_CANDIDATE_NUMBERS}",
    lambda table: "name" in table and set(_CANDIDATE_NUMBERS) <= set(table.select_dtypes(float)),
)
_PATH = form.typed(pd.DataFrame).must(
    f"hold the columns {PATH_COLUMNS}", lambda path: list(path) == PATH_COLUMNS
)
# NaN is for an interaction that was not tested by itself.
_FACTORS = form.floats("interactions", finite=False).must(
    "be finite or NaN", lambda factors: not np.isinf(factors).any()
)
_TESTS = Declaration(
    "tests",
    Tests,
    Field("log_bayes_factors", _FACTORS),
    Field("passed", form.bools("interactions")),
)
# It is 0 without an offset, and -1 if the offset's column holds the first class's log odds.
_SIGN = form.typed(int).must("be -1, 0 or 1", lambda sign: abs(sign) <= 1)
_AUTO: list[form.Step] = [
    *PREDICTORS["AutoGECClassifier"],
    *EFFECTS,
    Field("offset_sign", _SIGN, "offset_sign_"),
    Field("offset_column", nullable(form.typed(str)), "offset_column_"),
    Field("candidates", _CANDIDATES, "candidates_"),
    Field("scale", form.NUMBER, "scale_"),
    Field("cv_loss", form.NUMBER, "cv_loss_"),
    Field("cv_accuracy", form.NUMBER, "cv_accuracy_"),
    Field("path", _PATH, "path_"),
    Derived("interactions", lambda model: model.contributions.members),
    Field("tests", form.record(_TESTS), "tests_"),
    Field("interaction_strengths", form.floats("interactions"), "interaction_strengths_"),
    Field("learned_graph", nullable(GRAPH), "source_graph_"),  # of a learner given as `structure`
    Field("feature_importances", form.floats("n_features"), "feature_importances_"),
]

CLASSIFIERS = {AutoGECClassifier: _AUTO, CliqueBayesClassifier: _CLIQUE_BAYES, GECClassifier: _GEC}
