"""The records of structures, and the check that one covers a model's columns."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import networkx as nx

from gecpgm.io.models.columns import as_lists
from gecpgm.io.models.records import Declaration, Field, itself, require, typed
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.forms import regions_of
from gecpgm.structure.region import features_of


def _factorization(regions: list[Any], counting_numbers: list[float]) -> Factorization:
    in_step = len(counting_numbers) == len(regions)
    require(in_step, "be in step with the regions", "counting_numbers")
    factorization = Factorization(zip(regions, counting_numbers, strict=True))
    require(len(factorization) == len(regions), "be distinct, with counts other than 0", "regions")
    return factorization


_LISTS = typed(list).then(itself, as_lists)
STRUCTURES: dict[type, Declaration] = {
    CliqueTree: Declaration(
        "CliqueTree", CliqueTree, Field("cliques", _LISTS), Field("edges", _LISTS)
    ),
    Factorization: Declaration(
        "Factorization",
        _factorization,
        Field("regions", _LISTS),
        Field("counting_numbers", typed(list).then(itself, list)),
    ),
}


def features_in(structure: Any) -> set[Any]:
    return set(features_of(regions_of(structure)))


def covering(structure: Any, labels: Collection[Any]) -> Any:
    require(features_in(structure) == set(labels), "name every column, and nothing else")
    return structure


GRAPH = typed(nx.Graph).then(covering)


def tree_or_factorization(
    tree: CliqueTree | None, factorization: Factorization
) -> CliqueTree | Factorization:
    """Return the form of a model's structure to save: its clique tree, or its factorization.

    Sub-models are stored in the order of the regions, so the tree will do only if it gives back the
    same regions in the same order. Those are its cliques and then its separators, with equal ones
    merged and those that count 0 dropped.
    """
    derived = tree is not None and list(tree.to_factorization()) == list(factorization)
    return tree if tree is not None and derived else factorization
