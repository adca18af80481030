"""The generative counterpart of the graphical ensemble classifier."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import check_choice, check_integer, check_positive, listing
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import Categorical, ClassWeight, Column, Floats, Ints, Seed, TableLike
from gecpgm.data import Sample, encode_sample
from gecpgm.data.drawing import name_of
from gecpgm.data.table import NUMERIC, Table
from gecpgm.densities.estimation import (
    Smoothing,
    check_size,
    check_squares,
    estimate,
    learn_unskewing,
    states_of,
)
from gecpgm.densities.inference import dense_blocks, log_density
from gecpgm.densities.network import Network, sample_features, steps_of, strong_tree
from gecpgm.discovery.learners.base import weighted_graph
from gecpgm.discovery.measures.dependence import measure_dependence, strong_forest
from gecpgm.discovery.resolution import StructureChoice, resolve
from gecpgm.estimators.base import Classifier
from gecpgm.estimators.collapse import warn_of_collapse
from gecpgm.estimators.structured import HasStructure
from gecpgm.fitting.refitting import refitting
from gecpgm.inspection.networks import class_node_name
from gecpgm.model.outputs import as_outputs
from gecpgm.structure import CliqueTree
from gecpgm.structure.forms import rewrite
from gecpgm.structure.libraries.pgmpy_models import build_bayesian_network
from gecpgm.structure.region import Region
from gecpgm.structure.regions.named import Approximation


class CliqueBayesClassifier(HasStructure, Classifier):
    """Class-conditional densities on a structure, inverted by Bayes' rule.

    Discrete features get smoothed tables, numbers get shrunk Gaussians, and a mix gets
    conditional Gaussians on a strong junction tree. Naive Bayes ("independent"), TAN (the
    default, on discrete features), and LDA and QDA ("full") are special cases. On a
    clique tree, missing features are summed out exactly.

    Parameters
    ----------
    structure : optional
        As in `GECClassifier`. With mixed columns a tree that is not strong gets the
        edges that make it so, and the default learns a forest that needs none.
    approximation, class_node
        As in `GECClassifier`. Regions that form no tree each get a density of their own.
    categorical_features : "from_dtype", list of columns or boolean mask
        Strings, categories, booleans and columns of 0 and 1 are always discrete. A value
        that training never saw in a discrete column counts as missing.
    class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows.
    alpha : float
        Added to each count of each conditional table. Tables are limited to 2^26 entries.
    covariance : {"class", "tied"}
        One covariance for each class and combination of discrete parents, or one for all.
    shrinkage : "auto", float or None
        How far correlations move toward 0, from 0 to 1. "auto" estimates it, and keeps
        the variances of cells with few rows away from 0.
    numbers : {"gaussian", "skewed"}
        "skewed" models ``asinh((x - centre) / scale)`` as Gaussian, with the likeliest
        centre and scale for each column. Use it for amounts, counts and long tails, with
        ``covariance="tied"`` if a class is rare or most values are 0. X must be dense.

    Attributes
    ----------
    classes_, class_prior_, class_shares_ : ndarray of shape (n_classes,)
    factorization_ : Factorization
    clique_tree_ : CliqueTree or None

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> model = CliqueBayesClassifier().fit(*load_iris(return_X_y=True))
    >>> model.predict([[np.nan, np.nan, 1.4, np.nan]])
    array([0])
    """

    def __init__(
        self,
        structure: StructureChoice = None,
        *,
        approximation: Approximation = "junction_tree",
        class_node: Column = None,
        categorical_features: Categorical = "from_dtype",
        class_weight: ClassWeight = None,
        alpha: float = 1.0,
        covariance: str = "class",
        shrinkage: float | str | None = "auto",
        numbers: Literal["gaussian", "skewed"] = "gaussian",
    ) -> None:
        self.structure = structure
        self.approximation = approximation
        self.class_node = class_node
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.alpha = alpha
        self.covariance = covariance
        self.shrinkage = shrinkage
        self.numbers = numbers

    def fit(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Estimate each conditional from the rows that observe it.

        Parameters
        ----------
        X : array, pandas or polars frame, or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional

        Returns
        -------
        self
        """
        smoothing = self._smoothing()
        check_choice("numbers", self.numbers, ("gaussian", "skewed"))
        with refitting(self):
            self.schema_, self.classes_, sample = encode_sample(
                self, X, y, sample_weight, self.categorical_features, self.class_weight
            )
            self._keep_classes(name_of(y), sample)
            check_squares(sample.table, self.schema_.labels)
            given = sample.table
            self.n_states_, self.unskewing_ = states_of(sample.table), None
            if self.numbers == "skewed":
                self.unskewing_ = learn_unskewing(sample, np.flatnonzero(self.n_states_ == NUMERIC))
                sample = self.unskewing_.apply(sample)
            discrete = set(np.flatnonzero(self.n_states_ != NUMERIC).tolist())
            plans = [steps_of(tree, discrete) for tree in self._trees(sample, discrete)]
            steps = [step for plan in plans for step in plan]
            check_size(steps, sample, self.n_states_, self.schema_.labels)
            self.networks_ = tuple(estimate(p, sample, self.n_states_, smoothing) for p in plans)
            if self.clique_tree_ is None:  # a tree's density cannot collapse
                warn_of_collapse(
                    lambda rows: self._table_scores(given.take(rows)),
                    sample,
                    self.class_prior_,
                    self.factorization_,
                    tempering="GECClassifier can temper it.",
                )
        return self

    def _smoothing(self) -> Smoothing:
        check_positive("alpha", self.alpha, zero=True)
        check_choice("covariance", self.covariance, ("class", "tied"))
        shrinkage = None if self.shrinkage == "auto" else self.shrinkage or 0.0
        if isinstance(shrinkage, str) or not 0 <= (shrinkage or 0) <= 1:
            raise ValueError(
                f'shrinkage must be "auto" or lie from 0 to 1; got {self.shrinkage!r}.'
            )
        return Smoothing(self.alpha, self.covariance == "tied", shrinkage)

    def _trees(self, sample: Sample, discrete: set[int]) -> list[CliqueTree]:
        """Return one strong junction tree of column positions, or else a tree for each region."""
        schema, structure = self.schema_, self.structure
        is_mixed = 0 < len(discrete) < len(schema.labels)
        if structure is None and is_mixed and not sample.table.is_sparse:
            edges = strong_forest(measure_dependence(sample), self.n_states_ != NUMERIC)
            structure = weighted_graph(edges, schema)
        states = dict(zip(schema.labels, self.n_states_.clip(1).tolist(), strict=True))
        resolved = resolve(
            structure,
            sample,
            schema,
            approximation=self.approximation,
            class_node=self.class_node,
            target_name=self.target_name_,
            states=states if len(discrete) == len(states) else None,
        )
        if resolved.tree is None:
            self._keep_structure(resolved)
            return [CliqueTree([region]) for region in resolved.regions(schema)]
        positional: Any = rewrite(resolved.tree, lambda clique: tuple(map(schema.find, clique)))
        tree = strong_tree(positional, discrete)
        named: Any = rewrite(tree, lambda clique: tuple(schema.labels[j] for j in sorted(clique)))
        if named.to_factorization() != resolved.factorization:
            resolved = replace(resolved, factorization=named.to_factorization(), tree=named)
        self._keep_structure(resolved)
        return [tree]

    def _scores(self, X: Any) -> Floats:
        return self._table_scores(self._table(X))

    def _table_scores(self, table: Table) -> Floats:
        counts = (1.0,) if self.clique_tree_ else self.factorization_.counting_numbers
        scores = np.zeros((table.n_rows, len(self.classes_)))
        for rows, values in dense_blocks(table, self.n_states_):
            if self.unskewing_:
                values = self.unskewing_.forward(values)
            for network, count in zip(self.networks_, counts, strict=True):
                density = log_density(network, values)
                # With alpha = 0 a row can be impossible under every class: that is no evidence.
                top = density.max(axis=1, keepdims=True)
                with np.errstate(invalid="ignore"):
                    evidence = np.maximum(density - top, -1e12)
                scores[rows] += count * np.where(np.isfinite(top), evidence, 0)
        log_prior = np.where(self.class_prior_ > 0, np.log(self.class_prior_.clip(1e-300)), -1e15)
        return as_outputs((scores + log_prior).T)

    def _network(self, purpose: str) -> Network:
        check_is_fitted(self)
        if self.clique_tree_ is None:
            raise ValueError(
                f"{purpose} needs a clique tree: these regions define no one distribution."
            )
        return self.networks_[0]

    def score_samples(self, X: TableLike) -> Floats:
        """Return each row's log density, with the class and any missing values summed out.

        Among rows that observe the same columns, a low value marks an unusual one.

        Parameters
        ----------
        X : array, frame or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)

        Examples
        --------
        >>> model = CliqueBayesClassifier(alpha=0).fit([[0], [1], [1], [1]], [0, 0, 1, 1])
        >>> np.exp(model.score_samples([[0], [1], [np.nan]])).round(2)
        array([0.25, 0.75, 1.  ])
        """
        network, table = self._network("score_samples"), self._table(X)
        scores = np.zeros(table.n_rows)
        for rows, values in dense_blocks(table, self.n_states_):
            if self.unskewing_:
                scores[rows] = self.unskewing_.log_jacobian(values)
                values = self.unskewing_.forward(values)
            scores[rows] += logsumexp(log_density(network, values), axis=1, b=self.class_prior_)
        return scores

    def sample(self, n: int = 1, random_state: Seed = None) -> tuple[Any, np.ndarray]:
        """Draw rows and their classes from the fitted distribution.

        Parameters
        ----------
        n : int
        random_state : int, RandomState or Generator, optional

        Returns
        -------
        X : pandas.DataFrame if `fit` was given a frame, else ndarray
        y : ndarray
        """
        self._network("sample")
        check_integer("n", n, least=0)
        rng = as_random_state(random_state)
        y = rng.choice(len(self.classes_), size=n, p=self.class_prior_)
        return draw_features(self, y, rng), self.classes_[y]

    def to_pgmpy(self) -> Any:
        """Return the fitted distribution as a pgmpy ``DiscreteBayesianNetwork``, with its tables.

        The class is a parent of every feature. Its node is `class_node`, or else
        ``y.name``, or else "class". Every feature must be discrete.
        """
        network, schema = self._network("to_pgmpy"), self.schema_
        if network.gaussians:
            numeric = listing(schema.labels[j] for j in np.flatnonzero(self.n_states_ == NUMERIC))
            raise ValueError(f"to_pgmpy needs discrete features, but these are numeric: {numeric}.")
        target = class_node_name(self.class_node, self.target_name_, schema.labels)
        states = {target: self.classes_.tolist()}
        for label, levels in zip(schema.labels, schema.levels, strict=True):
            states[label] = [0, 1] if levels is None else list(levels) or ["missing"]
        families: list[tuple[Region, Floats]] = [((target,), self.class_prior_)]
        for table in network.tables:
            child, *parents = (schema.labels[j] for j in (table.child, *table.parents))
            probabilities = np.moveaxis(np.exp(table.log_table), -1, 0)
            families.append(((child, target, *parents), probabilities))
        return build_bayesian_network(families, states)


def draw_features(model: CliqueBayesClassifier, y: Ints, rng: np.random.RandomState) -> Any:
    """Draw a row of features for each class in `y`, as a frame if `fit` was given one."""
    schema = model.schema_
    values = sample_features(model._network("sample"), y, len(schema.labels), rng)
    if model.unskewing_:
        values = model.unskewing_.inverse(values)
    columns = [
        column if levels is None else pd.Series(levels or [np.nan]).to_numpy()[column.astype(int)]
        for column, levels in zip(values.T, schema.levels, strict=True)
    ]
    frame = pd.DataFrame(dict(zip(schema.labels, columns, strict=True)))
    return frame if schema.from_frame else frame.to_numpy()
