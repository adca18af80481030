"""The fields of the fitted learners, classifiers and taggers."""

from __future__ import annotations

import itertools
from typing import Any, get_args

import networkx as nx
import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import is_valid_linkage

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, discovery
from gecpgm.common.types import Floats
from gecpgm.discovery.learners.base import Density
from gecpgm.estimators.decisions import Decision
from gecpgm.inspection.path import PATH_COLUMNS, Tests
from gecpgm.io.models import records as form
from gecpgm.io.models.columns import (
    CLASSES,
    DENSITY,
    GRAPH,
    SHARES,
    STATES,
    UNSKEWING,
    covering,
    features_in,
    schema_fields,
    tree_or_factorization,
)
from gecpgm.io.models.ensembles import ADDITIVE_MODEL, EFFECTS, ENSEMBLE
from gecpgm.io.models.records import Declaration, Derived, Either, Field, Part, nullable, require
from gecpgm.model.outputs import count_outputs
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger
from gecpgm.sequence.tagger import Form, Vocabulary
from gecpgm.structure import CliqueTree, Factorization, average
from gecpgm.structure.region import Region
from gecpgm.structure.triangulation.junction import exact_tree

_DENSITY = Declaration(  # by which `score` judges rows
    "likelihood",
    Density,
    *schema_fields("schema"),
    Field("classes", nullable(CLASSES)),
    Derived("n_classes", lambda classes: 1 if classes is None else len(classes)),
    Field("class_prior", SHARES, "prior"),
    Field("n_states", STATES),
    Field("densities", form.records(DENSITY), "networks"),
    Field("counts", form.floats("densities")),
)
_LIKELIHOOD = form.record(_DENSITY).must(
    "be over the learner's columns", lambda density, n_features: len(density.n_states) == n_features
)

_FORMS = get_args(Form)

_CANDIDATE_NUMBERS = ["loss", "accuracy", "weight"]


def _as_names(names: tuple[Any, ...], structure_: Any) -> np.ndarray:
    covering(structure_, names)
    return np.array(names, dtype=object)


_COMMON: list[form.Step] = [
    Derived("labels", lambda structure_: features_in(structure_)),
    Derived(("n_features", "n_features_in_"), lambda labels: (len(labels), len(labels))),
    Field("column_names", nullable(form.NAMES.then(_as_names)), "feature_names_in_"),
    Field("likelihood", nullable(_LIKELIHOOD), "density_"),
]
_GRAPH = [Field("structure", form.typed(nx.Graph), "structure_"), *_COMMON]


def _are_shares(stability: dict[Any, float], labels: set[Any]) -> bool:
    pairs = stability.items()
    return all(len(edge) == 2 and labels >= set(edge) and 0 < share <= 1 for edge, share in pairs)


def _are_cliques(interactions: list[Any], structure_: nx.Graph) -> bool:
    pairs = (pair for members in interactions for pair in itertools.combinations(members, 2))
    return all(structure_.has_edge(*pair) for pair in pairs)


def _as_dag(dag: nx.DiGraph, structure_: nx.Graph, labels: set[Any]) -> nx.DiGraph:
    require(nx.is_directed_acyclic_graph(covering(dag, labels)), "have no cycle")
    joined = all(structure_.has_edge(*edge) for edge in nx.moral_graph(dag).edges)
    require(joined, "have a moral graph within the structure")
    return dag


def _cut(leaves: tuple[Any, ...], linkage: Floats, n_groups: int) -> tuple[Any, Any]:
    clustering = discovery.FeatureClustering()
    clustering.leaves_, clustering.linkage_ = leaves, linkage
    groups = clustering.cut(n_groups)
    return groups, groups


def _covering_alike(partitions: list[Any]) -> list[Any]:
    labels = set().union(*map(features_in, partitions))
    return [covering(partition, labels) for partition in partitions]


_STABILITY = form.only_if(
    lambda structure_: isinstance(structure_, Factorization),
    form.typed(dict).must("give pairs of columns a share in (0, 1]", _are_shares),
    "unless the trees are averaged",
)
_LINKAGE = form.floats(lambda leaves: len(leaves) - 1, 4).must(
    "be a dendrogram", lambda linkage: not len(linkage) or is_valid_linkage(linkage)
)
LEARNERS: dict[type, list[form.Step]] = {
    discovery.ChordalSearch: _GRAPH,
    discovery.ChowLiu: [
        Field("structure", form.typed(nx.Graph, Factorization), "structure_"),
        *_COMMON,
        Field("edge_stability", _STABILITY, "edge_stability_"),
    ],
    discovery.FeatureClustering: [
        Field("leaves", form.TUPLE, "leaves_"),
        Field("linkage", _LINKAGE, "linkage_"),
        Field(
            "n_groups", form.integer(lambda leaves: len(leaves) + 1), get=lambda c: len(c.groups_)
        ),
        Derived(("groups_", "structure_"), _cut),
        *_COMMON,
    ],
    discovery.GraphicalLasso: [*_GRAPH, Field("alpha", form.positive(form.NUMBER), "alpha_")],
    discovery.InteractionSearch: [
        *_GRAPH,
        Field("interactions", form.typed(list).must("be cliques", _are_cliques), "interactions_"),
    ],
    discovery.NetworkSearch: [
        *_GRAPH,
        Field("dag", nullable(form.typed(nx.DiGraph).then(_as_dag)), "dag_"),  # null in version 2
    ],
    discovery.RandomPartitions: [
        Field("partitions", form.typed(list).then(_covering_alike), "partitions_"),
        Derived("structure_", lambda partitions: average(partitions)),
        *_COMMON,
    ],
    discovery.ThinJunctionTree: _GRAPH,
}


def _numbered(templates: dict[str, dict[Any, int]], form: str) -> dict[str, dict[Any, int]]:
    columns = sorted(column for known in templates.values() for column in known.values())
    numbered = columns == list(range(len(columns))) and {int}.issuperset(map(type, columns))
    require(numbered, "number their values from 0, each once")
    require(form != "array" or not templates, "be empty for arrays")
    return templates


def _width(templates: dict[str, dict[Any, int]], array_width: int | None) -> tuple[int, int]:
    width = sum(map(len, templates.values())) if array_width is None else array_width
    return width, width


_VOCABULARY = Declaration(
    "vocabulary",
    Vocabulary,
    Field("form", form.typed(str).must(f"be one of {_FORMS}", lambda name: name in _FORMS)),
    Field("templates", form.typed(dict).then(_numbered), "columns"),  # {template: {value: column}}
    Field(
        "array_width",
        form.only_if(lambda form: form == "array", form.integer(), "except for arrays"),
        get=lambda vocabulary: vocabulary.width if vocabulary.form == "array" else None,
    ),
    Derived(("width", "n_features"), _width),
    Field("column_names", nullable(form.NAMES), "names"),  # of frames
    Field("numbers_are_symbols", form.typed(bool)),
)
_CHAIN: list[form.Step] = [
    Field("classes", CLASSES, "classes_"),
    Field("vocabulary", form.record(_VOCABULARY), "vocabulary_"),
    Derived("n_columns", lambda vocabulary: max(vocabulary.width, 1)),
    Field("transitions", form.floats("classes", "classes"), "transitions_"),
    Field("start", form.floats("classes"), "start_"),
    Field("end", form.floats("classes"), "end_"),
]


def _fitted(classifier: Any, classes: np.ndarray, n_columns: int) -> Any:
    require(hasattr(classifier, "classes_"), "be fitted")
    same_labels = np.array_equal(classifier.classes_, np.arange(len(classes)))
    require(same_labels, f"have the classes 0 to {len(classes) - 1}")
    require(classifier.n_features_in_ == n_columns, f"have {n_columns} columns")
    return classifier


def _unseen(tagger: Any) -> Floats:
    rows = [tagger.unseen_[template] for template in tagger.vocabulary_.columns]
    return np.reshape(rows, (len(rows), len(tagger.classes_)))


def _by_template(gaussians: Floats | None, numeric: Any) -> dict[str, Floats]:
    require(gaussians is not None or not numeric, "be given for numeric templates")
    if gaussians is None:
        return {}
    require((gaussians[:, 1] > 0).all(), "have positive deviations")
    return dict(zip(numeric, gaussians, strict=True))


_EMISSIONS: list[form.Step] = [
    Derived(("templates", "numeric"), lambda vocabulary: (vocabulary.columns, vocabulary.numeric)),
    Field("emissions", form.floats("classes", "n_columns"), "emissions_"),
    Field("unseen", form.floats("templates", "classes"), get=_unseen),
    Derived("unseen_", lambda templates, unseen: dict(zip(templates, unseen, strict=True))),
    Field(  # the means, and then the deviations
        "gaussians",
        nullable(form.floats("numeric", 2, "classes")).then(_by_template),
        "gaussians_",
        lambda tagger: np.array(list(tagger.gaussians_.values())) if tagger.gaussians_ else None,
    ),
]
TAGGERS: dict[type, list[form.Step]] = {
    CRFTagger: [
        *_CHAIN,
        Field("weights", form.floats("classes", "n_columns"), "coef_"),
        Field("intercept", form.floats("classes"), "intercept_"),
        Field("n_iter", form.integer(), "n_iter_"),
    ],
    GECTagger: [
        *_CHAIN,
        Field("classifier", form.typed(GECClassifier).then(_fitted), "classifier_"),
        Field("scale", form.NUMBER, "scale_"),
        Field("bias", form.floats("classes"), "bias_"),
    ],
    HMMTagger: [
        *_CHAIN,
        Either(
            lambda vocabulary_: vocabulary_.form == "array",
            [Field("classifier", form.typed(CliqueBayesClassifier).then(_fitted), "classifier_")],
            _EMISSIONS,
        ),
    ],
}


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
