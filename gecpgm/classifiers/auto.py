"""The classifier that needs no arguments."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import networkx as nx
import numpy as np
import pandas as pd
from joblib import Parallel, delayed, effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from gecpgm._fitting import refitting
from gecpgm._messages import check_positive
from gecpgm._parallel import one_blas_thread
from gecpgm._types import Categorical, ClassWeight, Column, CrossValidation, Floats, Seed, TableLike
from gecpgm.bases.expansion import Expansion
from gecpgm.bases.functions import BasisFunctions
from gecpgm.classifiers.base import name_of
from gecpgm.classifiers.explanation import ExplainedClassifier
from gecpgm.classifiers.search.candidates import CANDIDATES, N_COSINES, Candidate, given_candidate
from gecpgm.classifiers.search.trials import Member, Search
from gecpgm.discovery.learner import weighted_graph
from gecpgm.discovery.resolution import StructureChoice, is_learner, resolve_given
from gecpgm.encoding import Sample, encode_sample
from gecpgm.encoding.preprocessing import Preprocessor
from gecpgm.ensemble.additive import AdditiveModel
from gecpgm.ensemble.averaging import average_weights
from gecpgm.ensemble.folds import Folds, log_prior_of
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.solvers.loss import log_loss, per_class
from gecpgm.structure.pgmpy_models import build_markov_network

_HELD_OUT_ROWS = 2000  # enough to choose by, so larger tables use fewer of their folds


class AutoGECClassifier(ExplainedClassifier):
    """Learn several structures, refine and tune each, and average them.

    It takes a raw frame and needs no argument. The result is one model of smooth main
    effects and pairwise interactions, which `explain` reads out exactly. Structures,
    penalties and weights are all chosen out of fold.

    Numbers are clipped softly near 3 sigma, rare levels of wide columns are pooled, and a
    missing value is evidence in a column that had some in training.

    Parameters
    ----------
    structure : optional
        A further candidate, in any form that `GECClassifier` takes.
    class_node, categorical_features, class_weight
        As in `GECClassifier`.
    cv : "auto", int, splitter or list of splits
        "auto" is five stratified folds, which keep `groups` together, or as few of them
        as hold out 2,000 rows.
    time_budget : float, optional
        Seconds. No candidate starts that is likely to overrun it; the first always runs.
    n_jobs : int, optional
        Threads, over the folds.
    random_state : int or RandomState, optional
        Shuffles the folds. None is a fixed shuffle.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    classes_, class_prior_ : ndarray of shape (n_classes,)
    candidates_ : pandas.DataFrame
        A row a candidate: its ``name``, out-of-fold log ``loss`` and ``accuracy``, its
        refinement's ``penalty``, and its ``weight`` in the average. Weights sum to 1.
    scale_ : float
        What the average of the candidates' evidence is multiplied by.
    cv_loss_, cv_accuracy_ : float
        The average's, out of fold. The same rows chose the penalties and the weights, so
        these flatter it a little.
    graph_ : networkx.Graph
        The dependences, given the class, that the candidates' structures hold. An edge's
        ``weight`` is their total weight. Refinement also lets other pairs interact;
        `importances` ranks them all.
    feature_importances_ : ndarray of shape (n_features,)
        The deviation of each feature's contribution on the training rows, with half of each
        of its pairs', scaled to sum to 1.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = AutoGECClassifier().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.95
    True
    """

    additive_model_: AdditiveModel

    def __init__(
        self,
        structure: StructureChoice = None,
        *,
        class_node: Column = None,
        categorical_features: Categorical = "from_dtype",
        class_weight: ClassWeight = None,
        cv: CrossValidation | Literal["auto"] = "auto",
        time_budget: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.structure = structure
        self.class_node = class_node
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.cv = cv
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Try the candidates and average them.

        Parameters
        ----------
        X : array, pandas or polars frame, or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Small whole numbers count as repeated rows; other weights are scaled to mean 1.
        groups : array of shape (n_samples,), optional
            Rows that `cv` must keep in one fold.

        Returns
        -------
        self
        """
        if self.time_budget is not None:
            check_positive("time_budget", self.time_budget)
        deadline = time.monotonic() + (self.time_budget or np.inf)
        with refitting(self), one_blas_thread():
            preprocessor, data = self._prepare(X, y, sample_weight)
            sample = data.sample
            folds = self._folds(sample, len(np.asarray(y, object)), groups)
            naming = {
                "class_node": self.class_node,
                "target_name": self.target_name_,
                "random_state": self._seed,
            }
            search = Search(folds, data, self.schema_, naming, self._each)
            polynomial = self._average(self._attempt_all(search, deadline), folds)
            self.additive_model_ = AdditiveModel(data.functions, polynomial, preprocessor)
            step = 1 + len(sample) // 500
            variances = self.additive_model_.contributions.feature_variances(
                search.values[:, ::step], sample.weights[::step]
            )
            self.feature_importances_ = variances**0.5 / max((variances**0.5).sum(), 1e-300)
        return self

    @property
    def _seed(self) -> Any:
        return 0 if self.random_state is None else self.random_state

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Preprocessor, Expansion]:
        self.schema_, self.classes_, sample = encode_sample(
            self, X, y, sample_weight, self.categorical_features, self.class_weight
        )
        weights = sample.weights
        self.target_name_, self.class_prior_ = name_of(y), sample.class_shares
        if weights.mean() > 10 or (weights % 1).any():
            sample = replace(sample, weights=weights / weights.mean())
        preprocessor = Preprocessor.learn(sample)
        sample = replace(sample, table=preprocessor.apply(sample.table))
        dense = not sample.table.is_sparse
        functions = BasisFunctions.learn(
            sample,
            standardize=dense,
            n_cosines=N_COSINES * dense,
            centre_levels=True,
            indicate_missing=dense,
        )
        return preprocessor, Expansion(sample, functions)

    def _folds(self, sample: Sample, n_given: int, groups: Any) -> Folds:
        automatic = self.cv is None or (isinstance(self.cv, str) and self.cv == "auto")
        splits = Folds.make(5 if automatic else self.cv, sample, n_given, groups, self._seed).splits
        if not splits:
            raise ValueError(
                "No row can be held out: every fold's training rows lack its classes. "
                "Add rows, or use GECClassifier, which needs no folds."
            )
        held_out = np.cumsum([len(test) for _, test in splits])
        return Folds(
            sample, splits[: 1 + np.searchsorted(held_out, _HELD_OUT_ROWS)] if automatic else splits
        )

    def _each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        if self.n_jobs is None or effective_n_jobs(self.n_jobs) == 1:
            return [function(item) for item in items]
        return Parallel(self.n_jobs, require="sharedmem")(delayed(function)(item) for item in items)

    def _candidates(self) -> list[Candidate]:
        if self.structure is None:
            return list(CANDIDATES)
        if not is_learner(self.structure):  # a mistake in it should not wait for its turn
            resolve_given(
                self.structure, self.schema_, "junction_tree", self.class_node, self.target_name_
            )
        return [given_candidate(self.structure), *CANDIDATES]

    def _attempt_all(self, search: Search, deadline: float) -> list[Member]:
        candidates, longest = self._candidates(), 0.0
        members: list[Member] = []
        earlier: list[Polynomial] = []
        with tqdm(candidates, desc="Fitting", unit="candidate", disable=not self.verbose) as bar:
            for i, candidate in enumerate(bar):
                start = time.monotonic()
                if members and start + 1.5 * longest > deadline:
                    break
                bar.set_postfix_str(candidate.name)
                is_pilot = any(
                    following.relevance == "fitted" for following in candidates[i + 1 : i + 2]
                )
                found, earlier = search.attempt(candidate, earlier, is_pilot)
                members += found
                longest = max(longest, time.monotonic() - start)
        return members

    def _average(self, members: list[Member], folds: Folds) -> Polynomial:
        evidence = np.array([member.evidence for member in members])
        refined = np.isfinite([member.penalty for member in members])
        alike = refined / refined.sum()
        weights = average_weights(evidence, folds.log_prior, folds.smoothed_targets, alike)
        kept = np.flatnonzero(weights)
        model = Polynomial.combine([members[i].model for i in kept], weights[kept])
        self.scale_ = float(weights.sum())
        table = pd.DataFrame(
            [_held_out_scores(each, folds) for each in evidence], columns=["loss", "accuracy"]
        )
        table.insert(0, "name", [member.name for member in members])
        self.candidates_ = table.assign(
            penalty=[member.penalty for member in members], weight=weights / self.scale_
        )
        self.cv_loss_, self.cv_accuracy_ = _held_out_scores(
            np.tensordot(weights, evidence, 1), folds
        )
        edges: dict[tuple[int, int], float] = {}
        for i in kept:
            for edge in (members[i].graph or nx.Graph()).edges:
                pair = (min(edge), max(edge))
                edges[pair] = edges.get(pair, 0.0) + float(weights[i] / self.scale_)
        self.graph_ = weighted_graph(edges, self.schema_)
        self.source_graph_ = None
        if is_learner(self.structure):  # what a model file holds in place of a foreign learner
            given = {(min(edge), max(edge)): 1.0 for edge in (members[0].graph or nx.Graph()).edges}
            self.source_graph_ = weighted_graph(given, self.schema_)
        return model.shifted(log_prior_of(folds.sample))

    @cached_property
    def markov_network_(self) -> Any:
        """`graph_` as a pgmpy ``DiscreteMarkovNetwork``, without factors."""
        check_is_fitted(self)
        return build_markov_network(self.graph_)

    def _scores(self, X: Any) -> Floats:
        table = self._table(X)
        return self.additive_model_.scores(table)


def _held_out_scores(evidence: Floats, folds: Folds) -> tuple[float, float]:
    scores, weights = folds.log_prior + evidence, folds.sample.weights[folds.rows]
    right = per_class(scores).argmax(axis=0) == folds.sample.y[folds.rows]
    return float(log_loss(scores, folds.targets) / weights.sum()), float(
        np.average(right, weights=weights)
    )
