"""Saving and loading structures, and checking that one covers a model's columns."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import networkx as nx

from gecpgm.io.models.records import Codec, Fields, require
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.forms import regions_of
from gecpgm.structure.region import features_of


def _write_tree(tree: CliqueTree) -> dict[str, Any]:
    return {"cliques": list(map(list, tree.cliques)), "edges": list(map(list, tree.edges))}


def _read_tree(fields: Fields) -> CliqueTree:
    return CliqueTree(fields.value("cliques", list), fields.value("edges", list))


def _write_factorization(factorization: Factorization) -> dict[str, Any]:
    return {
        "regions": list(map(list, factorization.regions)),
        "counting_numbers": list(factorization.counting_numbers),
    }


def _read_factorization(fields: Fields) -> Factorization:
    regions, counts = fields.value("regions", list), fields.value("counting_numbers", list)
    require(len(counts) == len(regions), "counting_numbers", "be in step with the regions")
    factorization = Factorization(zip(regions, counts, strict=True))
    require(len(factorization) == len(regions), "regions", "be distinct, with counts other than 0")
    return factorization


STRUCTURES: dict[type, Codec] = {
    CliqueTree: Codec(_write_tree, _read_tree),
    Factorization: Codec(_write_factorization, _read_factorization),
}


def features_in(structure: Any) -> set[Any]:
    return set(features_of(regions_of(structure)))


def require_columns(structure: Any, labels: Collection[Any], name: str) -> None:
    require(features_in(structure) == set(labels), name, "name every column, and nothing else")


def read_graph(fields: Fields, name: str, labels: Collection[Any]) -> nx.Graph:
    graph = fields.value(name, nx.Graph)
    require_columns(graph, labels, name)
    return graph


def tree_or_factorization(
    tree: CliqueTree | None, factorization: Factorization
) -> CliqueTree | Factorization:
    """Return the form of a model's structure to save: its clique tree, or its factorization.

    Sub-models are stored in the order of the regions, so the tree will do only if it gives back the
    same regions in the same order.
    """
    derived = tree is not None and list(tree.to_factorization()) == list(factorization)
    return tree if tree is not None and derived else factorization
