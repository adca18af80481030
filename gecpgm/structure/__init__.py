"""Graphs, clique trees and region graphs. Nothing here sees data."""

from gecpgm.structure.approximations import average, bethe, kikuchi, tree_reweighted
from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.convexity import convexify
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.files import read_structure, write_structure
from gecpgm.structure.forms import as_graph
from gecpgm.structure.groups import patches, split_overlaps
from gecpgm.structure.join_graphs import join_graph
from gecpgm.structure.junction import as_factorization, junction_tree
from gecpgm.structure.loops import loop_regions
from gecpgm.structure.repairs import list_changes, repair
from gecpgm.structure.thinning import thin_junction_tree
from gecpgm.structure.treewidth import treewidth_bounds
from gecpgm.structure.validation import Finding, ValidationReport, validate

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
