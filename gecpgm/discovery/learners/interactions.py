"""The learner that joins features whose interaction helps to predict the class."""

from __future__ import annotations

import itertools
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import networkx as nx

from gecpgm.common.messages import check_integer
from gecpgm.common.types import Categorical
from gecpgm.data import Sample, Schema
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.repeats import independent
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.discovery.learners.base import StructureLearner, weighted_graph
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.resources import one_blas_thread
from gecpgm.fitting.smooth.basis import SmoothBasis, learn_functions
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.rules import Clique, Rules, largest_clique
from gecpgm.fitting.smooth.search import TermSearch, Test


@dataclass(eq=False, repr=False)
class InteractionSearch(StructureLearner):
    """Learn the pairs and triples of features whose interactions improve classification.

    Other learners link features that depend on each other. This one links those whose effect
    on the class depends on each other, which is all that a classifier needs products for.

    It fits smooth main effects, ranks all pairs and triples on their residuals, and keeps a
    clique whose log Bayes factor exceeds the logarithm of the number of candidates by 1. In a
    wide table only the more relevant features are ranked: about 1,400 for pairs and 40 for
    triples, and fewer with many classes, levels or curves.

    Parameters
    ----------
    max_clique_size : int, optional
        The largest clique of the junction tree, fill edges included. 2 gives a forest.
    max_interactions : int, optional
        At most this many pairs and triples, required ones included.
    required_edges, forbidden_edges : list of pairs, optional
    categorical_features : "from_dtype", list of columns or boolean mask
        Names more columns as categories, such as integer codes; see `StructureLearner`.

    Attributes
    ----------
    interactions_ : list of tuple
        The pairs and triples of columns, by falling log Bayes factor.
    graph_ : networkx.Graph
        Their edges. A ``weight`` is the log Bayes factor of the best clique that holds it.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.RandomState(0).normal(size=(500, 8))
    >>> InteractionSearch().fit(X, X[:, 2] * X[:, 5] > X[:, 0] / 2).interactions_[0]
    (2, 5)
    """

    max_clique_size: int | None = None
    _: KW_ONLY
    max_interactions: int | None = None
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> nx.Graph:
        """Select the interacting pairs and triples, and return the graph that joins them."""
        if sample.n_classes < 2:
            raise ValueError(
                "InteractionSearch requires y to be passed, but the target y is None: it finds "
                "what helps to classify. Give a target, or use another learner, such as ChowLiu."
            )
        rules = self._rules(schema)
        with one_blas_thread():
            tests = _select_cliques(sample, schema, rules)
        log_factors = dict.fromkeys(rules.required, 0.0)
        log_factors |= {clique: max(test.log_bayes_factor, 0.0) for clique, test in tests.items()}
        cliques = sorted(log_factors, key=lambda clique: (-log_factors[clique], clique))
        # Taking an edge away can, rarely, lead the triangulation to a wider tree.
        while not rules.allow(cliques):
            cliques.remove([c for c in cliques if c not in rules.required][-1])
        self.interactions_ = [tuple(schema.labels[j] for j in clique) for clique in cliques]
        edges = {
            edge: log_factors[clique]
            for clique in reversed(cliques)
            for edge in itertools.combinations(clique, 2)
        }
        return weighted_graph(edges, schema)

    def _rules(self, schema: Schema) -> Rules:
        for name, least in (("max_clique_size", 1), ("max_interactions", 0)):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), least=least)
        constraints = Constraints.read(self.required_edges, self.forbidden_edges, schema)
        required = constraints.required_pairs
        forbidden = frozenset(tuple(sorted(edge)) for edge in constraints.forbidden.edges)
        rules = Rules(self.max_interactions, self.max_clique_size, required, forbidden)
        if not rules.allow(required):
            raise ValueError(
                f"required_edges are {len(required)} interactions with a clique of "
                f"{largest_clique(required)}, which max_interactions or max_clique_size rules out."
            )
        return rules


def _select_cliques(sample: Sample, schema: Schema, rules: Rules) -> dict[Clique, Test]:
    sample = independent(sample)
    sample = replace(sample, table=Preprocessor.learn(sample).apply(sample.table))
    learn = partial(learn_functions, sample, schema.dates, True)
    basis = SmoothBasis(Expansion(sample, learn()))
    search = TermSearch(basis, rules, learn)
    return search.tests(search.grown(Posterior.empty(sample).adding(basis.additive()).fitted()))
