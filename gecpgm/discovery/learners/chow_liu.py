"""The Chow-Liu learner, which joins the features in the tree of strongest dependence."""

from __future__ import annotations

from collections import Counter
from dataclasses import KW_ONLY, dataclass

import networkx as nx
import numpy as np

from gecpgm.common.messages import check_integer
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Categorical, Seed
from gecpgm.data import Sample, Schema
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.discovery.learners.base import StructureLearner, weighted_graph
from gecpgm.discovery.measures.dependence import Measure, measure_dependence, spanning_forest
from gecpgm.structure import average
from gecpgm.structure.forms import Structure


@dataclass(eq=False, repr=False)
class ChowLiu(StructureLearner):
    """Learn a tree over the features: the maximum spanning forest of dependence given the class.

    Parameters
    ----------
    measure : {"auto", "correlation", "mutual_information"}
        "correlation" treats each class as Gaussian, and a category as its indicators.
        "mutual_information" counts, with numbers in quantile bins. "auto" works on ranks,
        so outliers do not mislead it; sees curves; and allows for degrees of freedom, so
        a column gains nothing from many levels, and one that depends on nothing may stay alone.
    n_bootstrap : int
        If positive, average the forests of this many resamples into one factorization.
        Each is half of the rows, drawn without replacement: copies would make noise look real.
    required_edges, forbidden_edges : list of pairs of features, optional
    random_state : int, RandomState or Generator, optional
        For the resamples.
    categorical_features : "from_dtype", list of columns or boolean mask
        Names more columns as categories, such as integer codes; see `StructureLearner`.

    Attributes
    ----------
    edge_stability_ : dict
        With `n_bootstrap`: each edge's share of the forests, the most stable first.
    factorization_, clique_tree_, markov_network_, graph_
        See `StructureLearner`.

    References
    ----------
    Chow and Liu (1968); Friedman, Geiger and Goldszmidt (1997), Bayesian network classifiers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> ChowLiu().fit(*load_iris(return_X_y=True)).clique_tree_.cliques
    ((0, 1), (0, 2), (2, 3))
    """

    measure: Measure = "auto"
    n_bootstrap: int = 0
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    random_state: Seed = None
    _: KW_ONLY
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        check_integer("n_bootstrap", self.n_bootstrap, least=0)
        constraints = Constraints.read(self.required_edges, self.forbidden_edges, schema)
        for cycle in nx.cycle_basis(constraints.required):
            raise ValueError(
                f"required_edges form a cycle through {[schema.labels[v] for v in cycle]}, "
                "which no tree can hold. ThinJunctionTree and ChordalSearch can."
            )

        def forest(rows: Sample) -> nx.Graph:
            edges = spanning_forest(measure_dependence(rows, self.measure), constraints)
            return weighted_graph(edges, schema)

        if not self.n_bootstrap:
            return forest(sample)
        rng = own_stream(self.random_state)
        forests = []
        for _ in range(self.n_bootstrap):
            half = rng.permutation(len(sample))[: (len(sample) + 1) // 2]
            forests.append(forest(sample.take(np.sort(half))))
        seen = Counter(edge for graph in forests for edge in graph.edges)
        self.edge_stability_ = {edge: n / self.n_bootstrap for edge, n in seen.most_common()}
        return average(forests)
