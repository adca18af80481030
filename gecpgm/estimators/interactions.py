"""The graph of a model's own interactions, as fitted attributes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from functools import cached_property

import networkx as nx
import numpy as np
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.types import Column, Floats
from gecpgm.data import Schema
from gecpgm.discovery.learners.base import weighted_graph
from gecpgm.estimators.structured import HasPgmpyGraphs
from gecpgm.fitting.smooth.rules import quick_junction_tree
from gecpgm.inspection.path import Tests
from gecpgm.model.additive import AdditiveModel
from gecpgm.structure import CliqueTree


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
