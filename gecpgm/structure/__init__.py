"""Graphs, clique trees and region graphs over features, independent of any data."""

from gecpgm.structure.clique_tree import CliqueTree, Factorization
from gecpgm.structure.formats.files import read_structure, write_structure
from gecpgm.structure.forms import as_graph
from gecpgm.structure.regions.approximations import (
    average,
    bethe,
    kikuchi,
    loop_regions,
    patches,
    split_overlaps,
    tree_reweighted,
)
from gecpgm.structure.regions.convexity import convexify
from gecpgm.structure.regions.join_graphs import join_graph, thin_junction_tree
from gecpgm.structure.triangulation.junction import (
    as_factorization,
    junction_tree,
    treewidth_bounds,
)
from gecpgm.structure.validation.repairs import list_changes, repair
from gecpgm.structure.validation.report import ValidationReport, validate
from gecpgm.structure.validation.violations import Finding

__all__ = [
    "CliqueTree",
    "Factorization",
    "Finding",
    "ValidationReport",
    "as_factorization",
    "as_graph",
    "average",
    "bethe",
    "convexify",
    "join_graph",
    "junction_tree",
    "kikuchi",
    "list_changes",
    "loop_regions",
    "patches",
    "read_structure",
    "repair",
    "split_overlaps",
    "thin_junction_tree",
    "tree_reweighted",
    "treewidth_bounds",
    "validate",
    "write_structure",
]
