"""A candidate's priors on one set of training rows: which terms may move, and how far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gecpgm._random import draw_rows
from gecpgm._types import TINY, Floats, Ints, Matrix
from gecpgm.classifiers.search.candidates import SMOOTH, STRAIGHT, Candidate
from gecpgm.encoding import Sample
from gecpgm.fitting.ensemble.priors import (
    AllProducts,
    Listed,
    Mixed,
    Prior,
    balanced,
    relevance_scales,
)
from gecpgm.fitting.ensemble.refiners import MAX_GRAM_ROWS, Refiner, Task, rough_refiner
from gecpgm.model.contributions import Contributions
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.matrices import as_dense
from gecpgm.model.terms import ALONE, Basis, Terms

_RELEVANCE_ROWS = 400
_LONG_PAIRED_FUNCTIONS = 48  # few enough products for the primal solver
_MAX_PAIRED_FUNCTIONS = 700
_MAX_PRODUCT_WEIGHTS = 2**22
_MAX_PASS_COST = 2**28  # products times rows
_MAX_LISTED_ENTRIES = 2**27
_CONSTANT = 1e-6  # a variance below which a feature tells nothing
_DECIMALS = 10  # so that ties break by position, and not by rounding error
_WHITENING_POWER = 0.35  # 0.5 would whiten fully
_WHITENING_RIDGE = 0.05  # of the mean variance


def marginal_relevance(values: Matrix, sample: Sample, functions: BasisFunctions) -> Floats:
    """For each feature, the share of its functions' variance that lies between the classes."""
    factors = SMOOTH.scales(functions)
    by_class = (sample.y[:, None] == np.arange(sample.n_classes)) * sample.weights[:, None]
    sums, total = values @ by_class, sample.weights.sum()
    centre = sums.sum(axis=1) ** 2 / total
    between = (sums**2 / sample.class_totals.clip(TINY)).sum(axis=1) - centre
    overall = (values * values) @ sample.weights - centre
    between, overall = (
        np.add.reduceat(x * factors**2, functions.starts[:-1]) for x in (between, overall)
    )
    shares = between.clip(0) / overall.clip(TINY)
    return np.where(overall > _CONSTANT * total, shares, 0).round(_DECIMALS)


def fitted_relevance(refiner: Refiner, functions: BasisFunctions) -> Floats:
    """For each feature, the variance of its part in what a refiner changed."""
    task = refiner.task
    rows = draw_rows(np.ones(len(task.sample)), _RELEVANCE_ROWS)[0]
    parts = Contributions(refiner.settled_change, functions)
    return parts.feature_variances(task.values[:, rows], task.sample.weights[rows])


@dataclass(frozen=True)
class Ridge:
    """Poses a candidate's refinement. A task's `earlier`, if any, is the features' relevance."""

    candidate: Candidate
    functions: BasisFunctions

    def __call__(self, task: Task, is_final: bool) -> Refiner:
        shares = [1.0, self.candidate.product_weight]
        priors = balanced(self._priors(task), shares, task.values, task.sample.weights)
        return rough_refiner(task, priors)

    def _priors(self, task: Task) -> list[Prior]:
        candidate, functions, sample = self.candidate, self.functions, task.sample
        relevance = task.earlier
        if relevance is None:
            relevance = marginal_relevance(task.values, sample, functions)
        is_whitened = candidate.relevance == "whitened"
        sharpness = 0 if is_whitened else candidate.sharpness
        scale = relevance_scales(relevance, sharpness)[functions.owner]
        alone = SMOOTH.scales(functions) * scale
        mains = Listed(Terms.of(np.arange(len(alone))), alone)
        if candidate.products is None:
            return [mains]
        paired = candidate.products.paired_scales(functions, sample.weights.sum()) * scale
        if candidate.given and task.anchor is not None:
            return [mains, *_listed_products(task.anchor.terms, Basis(alone, paired), len(sample))]
        chosen = _most_relevant(paired, relevance[functions.owner], sample)
        if not len(chosen):
            return [mains]
        if is_whitened:
            mixing = _whitening(task.values[chosen], paired[chosen], sample)
            straight = Mixed(chosen, mixing) if candidate.products == STRAIGHT else mains
            return [straight, AllProducts(chosen, mixing)]
        return [mains, AllProducts(chosen, paired[chosen])]


def _most_relevant(scales: Floats, relevance: Floats, sample: Sample) -> Ints:
    """As many functions as can all be multiplied together in bounded time and memory."""
    n_outputs = sample.n_classes if sample.n_classes > 2 else 1
    squares = min(_MAX_PAIRED_FUNCTIONS**2, _MAX_PRODUCT_WEIGHTS / n_outputs)
    if is_long(sample):
        squares = min(squares, _LONG_PAIRED_FUNCTIONS**2, _MAX_PASS_COST / len(sample))
    priority = scales * relevance_scales(relevance, sharpness=0.5)
    usable = np.flatnonzero(priority)
    return np.sort(usable[np.argsort(-priority[usable], kind="stable")[: int(squares**0.5)]])


def is_long(sample: Sample) -> bool:
    return len(sample) > MAX_GRAM_ROWS


def _listed_products(terms: Terms, basis: Basis, n_rows: int) -> list[Prior]:
    products = terms[terms.second != ALONE]
    scales = basis.scales(products)
    kept = np.sort(np.argsort(-scales, kind="stable")[: _MAX_LISTED_ENTRIES // n_rows])
    return [Listed(products[kept], scales[kept])] if len(kept) else []


def _whitening(values: Matrix, factors: Floats, sample: Sample) -> Floats:
    """Most of the way to the inverse root of the within-class covariance, with a ridge."""
    rows = as_dense(values) * factors[:, None]
    by_class = (sample.y[:, None] == np.arange(sample.n_classes)) * sample.weights[:, None]
    rows -= (rows @ by_class / sample.class_totals.clip(TINY))[:, sample.y]
    scales, axes = np.linalg.eigh((rows * sample.weights) @ rows.T / sample.weights.sum())
    scales = scales.clip(0) + _WHITENING_RIDGE * scales.mean() + _CONSTANT
    return (axes * scales**-_WHITENING_POWER).T * factors
