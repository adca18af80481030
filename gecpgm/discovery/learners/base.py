"""The base class of the structure learners, and the density with which they score rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import listing
from gecpgm.common.types import Categorical, Floats, Ints, TableLike
from gecpgm.data import Sample, Schema, Table, encode_sample
from gecpgm.data.sample import encode_table
from gecpgm.data.table import NUMERIC
from gecpgm.densities.estimation import Smoothing, count_entries, estimate, huge_columns, states_of
from gecpgm.densities.inference import dense_blocks, log_density
from gecpgm.densities.network import Network, steps_of, strong_tree
from gecpgm.fitting.refitting import refitting
from gecpgm.structure import CliqueTree, Factorization, as_factorization, as_graph, junction_tree
from gecpgm.structure.forms import Structure
from gecpgm.structure.libraries.pgmpy_models import build_markov_network
from gecpgm.structure.triangulation.junction import exact_tree

# Every `fit` of a learner also fits the density, so these keep it cheap in time and on disk.
MAX_COLUMNS = 1000
MAX_ENTRIES = 2**22
_SMOOTHING = Smoothing(alpha=1.0, tied=False, shrinkage=None)  # CliqueBayesClassifier's defaults

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork


@dataclass(frozen=True)
class Density:
    """A fitted distribution of features and class, behind `StructureLearner.score`.

    log P(x | class) is the sum of each network's log density times its counting number.
    """

    schema: Schema
    classes: np.ndarray | None  # None if it was fitted without a class
    prior: Floats
    n_states: Ints
    networks: tuple[Network, ...]
    counts: Floats

    def log_likelihoods(self, table: Table, y: Any) -> Floats:
        """Return log P(x, y) for each row, or log P(x) if there are no classes."""
        with np.errstate(divide="ignore"):
            joint = np.tile(np.log(self.prior), (table.n_rows, 1))
        for rows, values in dense_blocks(table, self.n_states):
            for network, count in zip(self.networks, self.counts, strict=True):
                joint[rows] += count * log_density(network, values)
        if y is None or self.classes is None:
            return logsumexp(joint, axis=1)
        labels = pd.Series(np.ravel(y) if getattr(y, "ndim", 1) > 1 else y).tolist()
        if len(labels) != table.n_rows:
            raise ValueError(f"X has {table.n_rows} rows, but y has {len(labels)}.")
        code = {label: k for k, label in enumerate(self.classes.tolist())}
        if unseen := [label for label in dict.fromkeys(labels) if label not in code]:
            raise ValueError(
                f"y holds {listing(unseen)}, which fit never saw. Drop those rows, or omit y."
            )
        return joint[np.arange(table.n_rows), [code[label] for label in labels]]


def fit_density(
    structure: Structure, sample: Sample, schema: Schema, classes: np.ndarray | None
) -> Density | None:
    """Fit probability tables and Gaussians on a structure; return None if they are too large."""
    table = sample.table
    if table.n_features > MAX_COLUMNS or len(huge_columns(table)):
        return None
    n_states = states_of(table)
    discrete = set(np.flatnonzero(n_states != NUMERIC).tolist())
    trees, counts = _trees(structure, schema)
    plans = [steps_of(strong_tree(tree, discrete), discrete) for tree in trees]
    if sum(sum(count_entries(plan, sample.n_classes, n_states)) for plan in plans) > MAX_ENTRIES:
        return None
    networks = tuple(estimate(plan, sample, n_states, _SMOOTHING) for plan in plans)
    return Density(schema, classes, sample.class_shares, n_states, networks, np.array(counts))


def _trees(structure: Structure, schema: Schema) -> tuple[list[CliqueTree], list[float]]:
    """Return a structure as clique trees over column positions, and a count for each tree.

    A column that the structure leaves out is independent of the others.
    """
    graph = column_graph(structure, schema)
    if not isinstance(structure, Factorization):
        return [junction_tree(graph)], [1.0]
    regions = [
        (positions, count)
        for region, count in structure
        if (positions := tuple(j for j in map(schema.find, region) if j is not None))
    ]
    covered = {j for positions, _ in regions for j in positions}
    regions += [((j,), 1.0) for j in graph if j not in covered]
    return [CliqueTree([region]) for region, _ in regions], [float(c) for _, c in regions]


def column_graph(structure: Structure, schema: Schema) -> nx.Graph:
    """Return a structure's Markov network, with a node for every column's position."""
    graph = nx.empty_graph(len(schema.labels))
    pairs = ((schema.find(u), schema.find(v)) for u, v in as_graph(structure).edges)
    graph.add_edges_from(pair for pair in pairs if None not in pair)
    return graph


class StructureLearner(BaseEstimator, ABC):
    """Base class of the structure learners: a subclass implements `learn`.

    Every built-in learner takes ``categorical_features``, as the classifiers do. Strings,
    categories and booleans are always categorical, and it names more, such as integer codes.
    It acts where the learner reads a table itself: in `fit` and in `edge_stability`. In a
    classifier, the classifier's kinds of column apply. A subclass may take the argument too.

    Attributes
    ----------
    structure_ : networkx.Graph, list of groups or Factorization
        What was learned, over the columns' labels.
    graph_ : networkx.Graph
        Its Markov network. A learned edge's ``weight`` is its strength.
    markov_network_ : pgmpy.models.DiscreteMarkovNetwork
        The same for pgmpy.
    clique_tree_ : CliqueTree or None
        Its junction tree; None for an average of structures.
    factorization_ : Factorization
    density_ : object or None
        What `score` uses; None if it would be too large. A classifier's learner has none.

    Examples
    --------
    >>> class Halves(StructureLearner):
    ...     def learn(self, sample, schema):
    ...         return [schema.labels[::2], schema.labels[1::2]]
    >>> Halves().fit([[0, 1, 2], [3, 4, 5]], [0, 1]).clique_tree_.cliques
    ((0, 2), (1,))
    """

    categorical_features: Categorical = "from_dtype"  # for a subclass that does not take it

    @abstractmethod
    def learn(self, sample: Sample, schema: Schema) -> Structure:
        """Find a structure. `fit` calls this, and so does a classifier given the learner.

        Parameters
        ----------
        sample : Sample
            The training rows: ``sample.table``, a `Table` of numbers and category codes
            with NaN for missing values; class codes ``sample.y``; and ``sample.weights``.
            It is shared with the classifier, so do not write to it.
        schema : Schema
            The columns. Column ``j`` of the table is ``schema.labels[j]``.

        Returns
        -------
        networkx.Graph, list of groups, CliqueTree or Factorization
            Over ``schema.labels``. A classifier gives any column that is left out a
            region of its own.

        Examples
        --------
        >>> import pandas as pd
        >>> class NumbersTogether(StructureLearner):
        ...     def learn(self, sample, schema):
        ...         numeric = sample.table.n_levels < 0
        ...         return [[label for label, keep in zip(schema.labels, numeric) if keep]]
        >>> X = pd.DataFrame({"age": [30, 41], "job": ["cook", "vet"], "pay": [2.5, 4.0]})
        >>> NumbersTogether().fit(X, ["no", "yes"]).structure_
        [['age', 'pay']]
        """

    def fit(
        self, X: TableLike, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn a structure.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,), optional
            Dependence is measured given this class. Without it, all rows are of one class.
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        with refitting(self):
            schema, classes, sample = encode_sample(
                self, X, y, sample_weight, self.categorical_features, optional_y=True
            )
            self.fit_sample(sample, schema)
            known_classes = None if y is None else classes
            self.density_ = fit_density(self.structure_, sample, schema, known_classes)
        return self

    def score(self, X: TableLike, y: ArrayLike | None = None) -> float:
        """Return the mean log likelihood of rows under the learned structure.

        `GridSearchCV` can use it to choose a learner's arguments, such as the size of the cliques.
        The density is `CliqueBayesClassifier`'s on the learned structure, estimated in `fit`.
        Missing values are summed out. An average of structures gets the sum over its regions, each
        times its counting number.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,), optional
            If `fit` had classes too, the likelihood is that of X and y together.

        Returns
        -------
        float
            In nats a row. Higher is better.

        Examples
        --------
        >>> from gecpgm.discovery import ChowLiu
        >>> round(ChowLiu().fit([[0], [1]]).score([[1]]), 3)
        -0.693
        """
        check_is_fitted(self, "structure_")
        if (density := getattr(self, "density_", None)) is None:
            raise ValueError(
                f"This {type(self).__name__} has no density to score with. Call its own fit, on "
                f"at most {MAX_COLUMNS:,} columns, with cliques small enough for tables of "
                f"{MAX_ENTRIES:,} entries in all, and no number whose square overflows."
            )
        return float(density.log_likelihoods(encode_table(self, density.schema, X), y).mean())

    def fit_sample(self, sample: Sample, schema: Schema) -> Self:
        """Learn a structure from rows that are already encoded, as a classifier has them.

        Parameters
        ----------
        sample : Sample
        schema : Schema

        Returns
        -------
        self
        """
        self.structure_ = self.learn(sample, schema)
        self.n_features_in_ = len(schema.labels)
        return self

    @cached_property
    def graph_(self) -> nx.Graph:
        check_is_fitted(self, "structure_")
        return as_graph(self.structure_)

    @cached_property
    def markov_network_(self) -> DiscreteMarkovNetwork:
        return build_markov_network(self.graph_)

    @cached_property
    def clique_tree_(self) -> CliqueTree | None:
        check_is_fitted(self, "structure_")
        if isinstance(self.structure_, Factorization):
            return exact_tree(self.structure_)
        return junction_tree(self.structure_)

    @cached_property
    def factorization_(self) -> Factorization:
        return as_factorization(self.clique_tree_ or self.structure_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def weighted_graph(edges: Mapping[tuple[int, int], float], schema: Schema) -> nx.Graph:
    """Return a graph over the column labels, from edge weights keyed by column positions."""
    graph = nx.empty_graph(schema.labels)
    graph.add_weighted_edges_from(
        (schema.labels[u], schema.labels[v], weight) for (u, v), weight in sorted(edges.items())
    )
    return graph
