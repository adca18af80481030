"""The fields of the fitted structure learners."""

from __future__ import annotations

import itertools
from typing import Any

import networkx as nx
import numpy as np
from scipy.cluster.hierarchy import is_valid_linkage

from gecpgm import discovery
from gecpgm.common.types import Floats
from gecpgm.discovery.learners.likelihood import Density
from gecpgm.io.models import records as form
from gecpgm.io.models.columns import CLASSES, SHARES, schema_fields
from gecpgm.io.models.densities import DENSITY, STATES
from gecpgm.io.models.records import Declaration, Derived, Field, nullable, require
from gecpgm.io.models.structures import covering, features_in
from gecpgm.structure import Factorization, average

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
