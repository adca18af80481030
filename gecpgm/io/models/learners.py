"""Saving and loading the fitted state of the structure learners."""

from __future__ import annotations

import itertools
from typing import Any

import networkx as nx
import numpy as np
from scipy.cluster.hierarchy import is_valid_linkage

from gecpgm import discovery
from gecpgm.io.models.records import Codec, Fields, require
from gecpgm.io.models.structures import features_in, require_columns
from gecpgm.structure import Factorization, average


def _write_names(learner: Any) -> dict[str, Any]:
    """Return the field that saves a learner's column names; it is None if the learner has none."""
    names = getattr(learner, "feature_names_in_", None)
    return {"column_names": None if names is None else names.tolist()}


def _set_structure(fields: Fields, learner: Any, structure: Any) -> None:
    learner.structure_, learner.n_features_in_ = structure, len(features_in(structure))
    if not fields.is_null("column_names"):
        names = fields.value("column_names", list)
        require(len(names) == learner.n_features_in_, "column_names", "name each column once")
        require_columns(structure, names, "column_names")
        learner.feature_names_in_ = np.array(names, dtype=object)


def _write_graph(learner: Any) -> dict[str, Any]:
    return {**_write_names(learner), "structure": learner.structure_}


def _read_graph(fields: Fields, learner: Any) -> None:
    _set_structure(fields, learner, fields.value("structure", nx.Graph))


def _write_chow_liu(learner: Any) -> dict[str, Any]:
    return {**_write_graph(learner), "edge_stability": getattr(learner, "edge_stability_", None)}


def _read_chow_liu(fields: Fields, learner: Any) -> None:
    if fields.is_null("edge_stability"):
        _read_graph(fields, learner)
        return
    learner.edge_stability_ = fields.value("edge_stability", dict)
    _set_structure(fields, learner, fields.value("structure", Factorization))
    features = features_in(learner.structure_)
    valid = all(
        len(edge) == 2 and features.issuperset(edge) and 0 < share <= 1
        for edge, share in learner.edge_stability_.items()
    )
    require(valid, "edge_stability", "give pairs of columns a share in (0, 1]")


def _write_interactions(learner: Any) -> dict[str, Any]:
    return {**_write_graph(learner), "interactions": learner.interactions_}


def _read_interactions(fields: Fields, learner: Any) -> None:
    _read_graph(fields, learner)
    learner.interactions_ = fields.value("interactions", list)
    pairs = (pair for each in learner.interactions_ for pair in itertools.combinations(each, 2))
    require(all(learner.structure_.has_edge(*pair) for pair in pairs), "interactions", "be cliques")


def _write_network(learner: Any) -> dict[str, Any]:
    return {**_write_graph(learner), "dag": learner.dag_}


def _read_network(fields: Fields, learner: Any) -> None:
    _read_graph(fields, learner)
    dag = learner.dag_ = None if fields.is_null("dag") else fields.value("dag", nx.DiGraph)
    if dag is not None:
        require_columns(dag, features_in(learner.structure_), "dag")
        require(nx.is_directed_acyclic_graph(dag), "dag", "have no cycle")
        joined = all(learner.structure_.has_edge(*edge) for edge in nx.moral_graph(dag).edges)
        require(joined, "dag", "have a moral graph within the structure")


def _write_lasso(learner: Any) -> dict[str, Any]:
    return {**_write_graph(learner), "alpha": learner.alpha_}


def _read_lasso(fields: Fields, learner: Any) -> None:
    _read_graph(fields, learner)
    learner.alpha_ = fields.number("alpha", positive=True)


def _write_clustering(learner: Any) -> dict[str, Any]:
    return {
        **_write_names(learner),
        "leaves": list(learner.leaves_),
        "linkage": learner.linkage_,
        "n_groups": len(learner.groups_),
    }


def _read_clustering(fields: Fields, learner: Any) -> None:
    leaves = learner.leaves_ = tuple(fields.value("leaves", list))
    linkage = learner.linkage_ = fields.floats("linkage", len(leaves) - 1, 4)
    require(not len(linkage) or is_valid_linkage(linkage), "linkage", "be a dendrogram")
    learner.groups_ = learner.cut(fields.integer("n_groups", len(leaves) + 1))
    _set_structure(fields, learner, learner.groups_)


def _write_partitions(learner: Any) -> dict[str, Any]:
    return {**_write_names(learner), "partitions": learner.partitions_}


def _read_partitions(fields: Fields, learner: Any) -> None:
    learner.partitions_ = fields.value("partitions", list)
    _set_structure(fields, learner, average(learner.partitions_))
    features = features_in(learner.structure_)
    for partition in learner.partitions_:
        require_columns(partition, features, "partitions")


LEARNERS: dict[type, Codec] = {
    discovery.ChordalSearch: Codec(_write_graph, _read_graph),
    discovery.ChowLiu: Codec(_write_chow_liu, _read_chow_liu),
    discovery.FeatureClustering: Codec(_write_clustering, _read_clustering),
    discovery.GraphicalLasso: Codec(_write_lasso, _read_lasso),
    discovery.InteractionSearch: Codec(_write_interactions, _read_interactions),
    discovery.NetworkSearch: Codec(_write_network, _read_network),
    discovery.RandomPartitions: Codec(_write_partitions, _read_partitions),
    discovery.ThinJunctionTree: Codec(_write_graph, _read_graph),
}
