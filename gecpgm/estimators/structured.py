"""The fitted attributes that describe one structure."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx
from sklearn.utils.validation import check_is_fitted

from gecpgm.discovery.resolution import Resolved
from gecpgm.structure import as_graph
from gecpgm.structure.libraries.pgmpy_models import build_markov_network

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork, JunctionTree


class HasPgmpyGraphs:
    """Gives `graph_` and `clique_tree_` as pgmpy's objects, on first use, as its import is slow."""

    graph_: Any
    clique_tree_: Any

    @cached_property
    def markov_network_(self) -> DiscreteMarkovNetwork:
        """`graph_` as a pgmpy ``DiscreteMarkovNetwork``, without factors."""
        return build_markov_network(self.graph_)

    @cached_property
    def junction_tree_(self) -> JunctionTree | None:
        """`clique_tree_` as a pgmpy ``JunctionTree``, without factors; None if not a tree."""
        check_is_fitted(self)
        return None if self.clique_tree_ is None else self.clique_tree_.to_pgmpy()


class HasStructure(HasPgmpyGraphs):
    """Gives a classifier the fitted attributes that describe its structure, such as `graph_`."""

    def _keep_structure(self, resolved: Resolved) -> None:
        self.factorization_ = resolved.factorization
        self.clique_tree_ = resolved.tree
        self.learner_ = resolved.learner
        self.source_graph_ = resolved.graph

    @cached_property
    def graph_(self) -> nx.Graph:
        """The Markov network over the columns, before any fill edge, for networkx."""
        check_is_fitted(self)
        return as_graph(self.factorization_) if self.source_graph_ is None else self.source_graph_
