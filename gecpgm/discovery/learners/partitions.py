"""Learners that split the features into disjoint groups, for partitioned logistic regression."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import check_integer
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Categorical, Seed
from gecpgm.data import Sample, Schema
from gecpgm.discovery.learners.base import StructureLearner
from gecpgm.discovery.measures.dependence import Measure, dependence_matrix, measure_dependence
from gecpgm.structure import average
from gecpgm.structure.forms import Structure
from gecpgm.structure.region import Region, as_regions


@dataclass(eq=False, repr=False)
class FeatureClustering(StructureLearner):
    """Cluster the features into disjoint groups, by their dependence given the class.

    Each pair's dependence is expressed as the correlation r that would carry the same information.
    The features are then joined by Ward's method at distances of sqrt(1 - r), which is how far
    apart two standardised columns with that correlation lie. Ward's method weighs a join by the
    sizes of both groups, so features that depend on little do not use up the groups.

    Parameters
    ----------
    n_groups : int
        With fewer features than that, each is a group.
    measure, categorical_features
        As in `ChowLiu`.

    Attributes
    ----------
    linkage_ : ndarray of shape (n_features - 1, 4)
        The dendrogram, in SciPy's format.
    leaves_ : tuple
        The features, in the order in which `linkage_` numbers them.
    groups_ : list of tuples

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> learner = FeatureClustering(2).fit(*load_iris(return_X_y=True))
    >>> learner.cut(3)
    [(0, 2), (1,), (3,)]
    """

    n_groups: int = 2
    _: KW_ONLY
    measure: Measure = "auto"
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        nats = dependence_matrix(measure_dependence(sample, self.measure))
        correlations = np.sqrt(-np.expm1(-2 * nats))
        distances = squareform(np.sqrt(1 - correlations), checks=False)
        self.linkage_ = linkage(distances, "ward") if len(distances) else np.empty((0, 4))
        self.leaves_ = schema.labels
        self.groups_ = self.cut(self.n_groups)
        return self.groups_

    def cut(self, n_groups: int) -> list[Region]:
        """Return the groups found by cutting the fitted dendrogram into `n_groups`.

        Parameters
        ----------
        n_groups : int

        Returns
        -------
        list of tuples

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> FeatureClustering().fit(*load_iris(return_X_y=True)).cut(1)
        [(0, 1, 2, 3)]
        """
        check_is_fitted(self, "linkage_")
        check_integer("n_groups", n_groups)
        n = len(self.leaves_)
        groups = {leaf: [leaf] for leaf in range(n)}
        for step, (a, b) in enumerate(self.linkage_[: max(n - n_groups, 0), :2].astype(int)):
            groups[n + step] = groups.pop(a) + groups.pop(b)
        return [tuple(self.leaves_[j] for j in g) for g in sorted(map(sorted, groups.values()))]


@dataclass(eq=False, repr=False)
class RandomPartitions(StructureLearner):
    """Average several random partitions of the features into equal groups (randomized GEC).

    Parameters
    ----------
    n_groups : int
    n_draws : int
        How many partitions; each group counts 1 / `n_draws`, which averages their logits.
    random_state : int, RandomState or Generator, optional
    categorical_features : "from_dtype", list of columns or boolean mask
        Names more columns as categories, such as integer codes; see `StructureLearner`.

    Attributes
    ----------
    partitions_ : list of lists of groups

    Examples
    --------
    >>> learner = RandomPartitions(2, 3, random_state=0).fit(np.eye(6), [0, 1] * 3)
    >>> len(learner.partitions_), learner.factorization_.is_balanced
    (3, True)
    """

    n_groups: int = 2
    n_draws: int = 3
    random_state: Seed = None
    _: KW_ONLY
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        check_integer("n_groups", self.n_groups)
        check_integer("n_draws", self.n_draws)
        rng = own_stream(self.random_state)
        self.partitions_ = [
            as_regions(
                [schema.labels[j] for j in np.sort(group)]
                for group in np.array_split(rng.permutation(len(schema.labels)), self.n_groups)
            )
            for _ in range(self.n_draws)
        ]
        return average(self.partitions_)
