"""The GECs and Gaussian classifiers whose evidence is the smooth model's prior mean.

They learn from few rows, and the blocks correct them as rows come. Each is fitted once for each
fold, so that its trust is learned from evidence on rows that it did not see.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import TINY, Bools, Floats, Ints
from gecpgm.densities.estimation import Moments
from gecpgm.fitting.folds import Split
from gecpgm.fitting.resources import Deadline, Mapper
from gecpgm.fitting.smooth.basis import MAX_MULTIPLIED, SmoothBasis
from gecpgm.fitting.smooth.prior import Candidate
from gecpgm.fitting.smooth.rules import Clique, Rules
from gecpgm.fitting.submodels.fitter import RegionFitter, RegionTerms, SolverSettings
from gecpgm.model.contributions import Contributions
from gecpgm.model.functions import Kind
from gecpgm.model.outputs import as_outputs
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import Basis, Terms, TooLarge, as_dense, take_columns
from gecpgm.structure.region import Region
from gecpgm.structure.spanning import maximum_spanning_forest

Learner = Callable[[Ints], Polynomial]  # from some rows to evidence
Structure = Callable[[Ints], tuple[list[Region], Floats]]  # from some rows to regions and counts

_SETTINGS = SolverSettings(0.3, 0.05, 30)  # the blocks make up for what the solver leaves
_PRODUCT_VARIANCE = 0.5  # of a sub-model's prior on a product, beside 1 on a main effect
_COSINES = 3  # of a sub-model of one number
MAX_ROWS = 4000  # for one GEC; with so many, the blocks need no help
_SHARED_SHRINKAGE, _CLASS_SHRINKAGE = 0.02, 0.1  # of a covariance, toward its diagonal
_VARIANCE_FLOOR = 0.1  # of a function's variance, added to that diagonal: a class may not vary


class PriorMean:
    """Fits the GECs of the prior mean out of fold, skipping those that the deadline rules out.

    `splits` hold out each row once, and `each` maps a function over them.
    """

    def __init__(
        self, basis: SmoothBasis, splits: Sequence[Split], each: Mapper, deadline: Deadline
    ) -> None:
        self._basis, self._splits, self._map, self._deadline = basis, splits, each, deadline
        self._sample, self._fitter = basis.data.sample, RegionFitter(basis.data)

    def additive(self, used: Bools | bool = True) -> list[Candidate]:
        """Return the GECs without interactions: naive Bayes and a shared-covariance Gaussian.

        They are made of the basis functions that are `used`.
        """
        basis, shape = self._basis, self._basis.straight * used
        singletons = [(j,) for j in np.unique(basis.owner[shape > 0]).tolist()]
        if not singletons:
            return []
        naive_bayes = self._gec(singletons, np.ones(len(singletons)), _COSINES, used)
        gaussian = partial(_fit_gaussian, basis, shape, by_class=False)
        return self._candidates(
            {"naive Bayes": naive_bayes, "Gaussian, shared covariance": gaussian}
        )

    def quadratic(self, forbidden: Collection[Clique]) -> list[Candidate]:
        """Return a Gaussian for each class, over the features that are in no `forbidden` pair."""
        free = self._basis.plain * ~np.isin(self._basis.owner, list(forbidden))
        gaussian = partial(_fit_gaussian, self._basis, free, by_class=True)
        return self._candidates({"Gaussian, class covariances": gaussian})

    def tree(self, forbidden: Collection[Clique]) -> list[Candidate]:
        """Return the GEC of a Chow-Liu tree that has no `forbidden` edge."""
        basis, edges = self._basis, _tree_edges(self._basis, forbidden)
        degrees = np.bincount(np.ravel(edges).astype(np.intp), minlength=basis.n_features)
        alone = np.flatnonzero(degrees != 1)
        regions = [*edges, *((j,) for j in alone.tolist())]
        counts = np.append(np.ones(len(edges)), 1 - degrees[alone]).astype(float)
        return self._candidates({"Chow-Liu tree": self._gec(regions, counts)})

    def given(
        self, structure: Structure, rules: Rules, held: Collection[Clique]
    ) -> list[Candidate]:
        """Return the GEC of a user's structure, as a candidate for the prior mean.

        It keeps its interactions, strongest first, if `rules` admit them beside the cliques `held`.
        """

        def learner(rows: Ints) -> Polynomial:
            model = self._gec(*structure(rows))(rows)
            parts, cliques = Contributions(model, self._basis.data.functions), set(held)
            is_kept, interactions = np.ones(parts.n_parts, bool), parts.interactions
            for i in np.argsort(-parts.weight_norms(), kind="stable").tolist():
                is_kept[parts.n_features + i] = rules.admit(interactions[i], cliques)
                if is_kept[parts.n_features + i]:
                    cliques.add(interactions[i])
            return model.select(is_kept[parts.term_parts])

        return self._candidates({"given structure": learner})

    def _candidates(self, learners: dict[str, Learner]) -> list[Candidate]:
        return [self._candidate(*named) for named in learners.items() if not self._deadline.passed]

    def _candidate(self, name: str, learner: Learner) -> Candidate:
        trains = [*(train for train, _ in self._splits), np.arange(len(self._sample))]
        *by_fold, model = self._map(learner, [self._thinned(train) for train in trains])
        evidence = np.zeros((len(model.intercept), len(self._sample)))
        for fold_model, (_, test) in zip(by_fold, self._splits, strict=True):
            evidence[:, test] = fold_model.evaluate(take_columns(self._basis.data.values, test))
        return Candidate(name, model, evidence)

    def _thinned(self, rows: Ints) -> Ints:
        """Return at most `MAX_ROWS` of some rows, dropping those of the common classes first."""
        y = self._sample.y[rows]
        return rows[draw_rows(1 / np.bincount(y)[y], MAX_ROWS)[0]]

    def _gec(
        self,
        regions: Sequence[Region],
        counts: Floats,
        n_cosines: int = 0,
        used: Bools | bool = True,
    ) -> Learner:
        """Return the learner of a GEC whose sub-models have either cosines or products."""
        basis, functions = self._basis, self._basis.data.functions
        is_cosine = functions.kind == Kind.COSINE
        cosines = (functions.index <= n_cosines) * used / functions.index.clip(1)
        alone = np.where(
            is_cosine, cosines, basis.straight.clip(1) * (functions.kind != Kind.PRIMITIVE)
        )
        paired = basis.plain * _PRODUCT_VARIANCE**0.5 * (not n_cosines)
        try:
            terms = self._fitter.list_terms(regions, Basis(alone, paired), str)
        except TooLarge:  # a wide region of the user's can still be linear
            terms = self._fitter.list_terms(regions, Basis(alone, 0 * paired), str)
        return partial(_fit_gec, self._fitter, terms, counts)


def _fit_gec(fitter: RegionFitter, terms: RegionTerms, counts: Floats, rows: Ints) -> Polynomial:
    pooled = fitter.fit(terms, _SETTINGS, rows).submodels.pooled(counts)
    return replace(pooled, offsets=())  # a missing value is a function's mean, as in the blocks


def _class_moments(basis: SmoothBasis, shape: Floats, rows: Ints) -> tuple[Ints, Floats, Moments]:
    """Return the functions that best separate the classes, with their variances and moments."""
    sample, used = basis.data.sample, np.flatnonzero(shape)
    y, weights = sample.y[rows], sample.weights[rows]
    values = take_columns(basis.data.values[used], rows)
    members = (y[:, None] == np.arange(sample.n_classes)) * weights[:, None]
    totals, mean = members.sum(axis=0), values @ weights / weights.sum()
    variances = (values**2 @ weights / weights.sum() - mean**2).clip(1e-6)
    between = ((values @ members - np.outer(mean, totals)) ** 2 / totals.clip(TINY)).sum(axis=1)
    best = np.sort(np.argsort(-between / variances, kind="stable")[:MAX_MULTIPLIED])
    fallback = np.tile(mean[best], (sample.n_classes, 1))
    return used[best], variances[best], Moments(as_dense(values[best]).T, weights, y, fallback)


def _fit_gaussian(basis: SmoothBasis, shape: Floats, rows: Ints, by_class: bool) -> Polynomial:
    """Fit a Gaussian classifier to the basis functions: LDA, or QDA if `by_class`."""
    used, variances, moments = _class_moments(basis, shape, rows)
    covariances = moments.pooled_scatter() / basis.data.sample.weights[rows].sum()
    diagonal = np.diag(covariances.diagonal() + _VARIANCE_FLOOR * variances + 0.01)
    covariances += (_CLASS_SHRINKAGE if by_class else _SHARED_SHRINKAGE) * (diagonal - covariances)
    if by_class:
        # A class's covariance counts as much as the shared one once it has a row a function.
        totals = moments.counts[:, :, None] + len(used)
        covariances = (moments.scatters() + len(used) * covariances) / totals
    precisions = np.linalg.inv(covariances)
    terms, weights = Terms.of(used), np.vecdot(precisions, moments.means[:, None])
    intercepts = -(np.vecdot(weights, moments.means) + np.linalg.slogdet(covariances)[1]) / 2
    if by_class:
        i, j = np.triu_indices(len(used))
        terms = Terms.join([terms, Terms.of(used[i], used[j])])
        weights = np.hstack([weights, -precisions[:, i, j] / np.where(i == j, 2, 1)])
    both = np.column_stack([intercepts, weights])
    both = as_outputs(both - both.mean(axis=0))
    return Polynomial(terms, both[:, 1:], both[:, 0])


def _tree_edges(basis: SmoothBasis, forbidden: Collection[Clique]) -> list[Clique]:
    """Return the Chow-Liu forest of the squared correlations of basis functions within classes."""
    rows = draw_rows(np.ones(len(basis.data.sample)), MAX_ROWS)[0]
    used, _, moments = _class_moments(basis, basis.plain, rows)
    errors = moments.deviations / np.linalg.norm(moments.deviations, axis=0).clip(1e-6)
    features, places = np.unique(basis.owner[used], return_inverse=True)
    gather = np.eye(len(features))[places]
    excess = np.triu(gather.T @ ((errors.T @ errors) ** 2 - 1 / len(rows)) @ gather, 1)
    for u, v in forbidden:
        excess[np.ix_(features == u, features == v)] = 0
    excess += excess.T
    n = len(features)
    forest = maximum_spanning_forest(lambda us, vs: excess[np.ix_(us, vs)], n, batch=MAX_MULTIPLIED)
    return [(int(features[u]), int(features[v])) for u, v in forest]
