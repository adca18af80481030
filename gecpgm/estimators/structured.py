"""The fitted attributes that describe a model's graph."""

from __future__ import annotations

import itertools
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.types import Column, Floats
from gecpgm.data import Schema
from gecpgm.discovery.learners.base import weighted_graph
from gecpgm.discovery.resolution import Resolved
from gecpgm.fitting.smooth.rules import quick_junction_tree
from gecpgm.inspection.path import Tests
from gecpgm.model.additive import AdditiveModel
from gecpgm.structure import CliqueTree, as_graph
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


class HasInteractions(HasPgmpyGraphs):
    """Gives a classifier `interactions_` and their graph, read from its fitted terms."""

    schema_: Schema
    additive_model_: AdditiveModel
    interaction_strengths_: Floats  # in the order of the model's contributions
    tests_: Tests  # in the same order

    def _new_graph(self) -> nx.Graph:
        check_is_fitted(self)
        squares: dict[tuple[int, int], float] = defaultdict(float)
        cliques = self.additive_model_.contributions.interactions
        for clique, strength in zip(cliques, self.interaction_strengths_.tolist(), strict=True):
            for u, v in itertools.combinations(clique, 2):
                squares[u, v] += strength**2
        return weighted_graph({edge: square**0.5 for edge, square in squares.items()}, self.schema_)

    @cached_property
    def interactions_(self) -> list[tuple[Column, ...]]:
        """The sets of columns that interact in the score, strongest first."""
        check_is_fitted(self)
        cliques, labels = self.additive_model_.contributions.interactions, self.schema_.labels
        order = np.argsort(-self.interaction_strengths_, kind="stable")
        return [tuple(labels[j] for j in cliques[i]) for i in order]

    @cached_property
    def graph_(self) -> nx.Graph:
        """A graph with an edge wherever two columns interact.

        An edge's ``weight`` is the standard deviation of the interaction, in log odds.
        """
        return self._new_graph()

    @cached_property
    def clique_tree_(self) -> CliqueTree:
        """A junction tree in which each interaction lies inside a clique."""
        # Not from graph_, which a user may have edited.
        return quick_junction_tree(self._new_graph())
