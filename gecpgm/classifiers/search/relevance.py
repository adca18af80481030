"""A candidate's priors on one set of training rows: which terms may move, and how far."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.bases.functions import BasisFunctions
from gecpgm.bases.terms import ALONE, Basis, Terms
from gecpgm.classifiers.search.candidates import Candidate
from gecpgm.encoding import Sample
from gecpgm.ensemble.priors import AllProducts, Listed, Mixed, Prior
from gecpgm.ensemble.refiners import MAX_GRAM_ROWS

_FLOOR = 0.02  # of the mean relevance: no feature is ruled out on a few rows' word
_MAX_PAIRED_FUNCTIONS = 700
_MAX_PRODUCT_WEIGHTS = 2**22
_MAX_PASS_COST = 2**30  # multiplications in one pass over rows too many for a Gram matrix
_MAX_LISTED_ENTRIES = 2**27


def marginal_relevance(
    values: Matrix, sample: Sample, functions: BasisFunctions, factors: Floats
) -> Floats:
    """For each feature, the share of its functions' variance that lies between the classes."""
    by_class = (sample.y[:, None] == np.arange(sample.n_classes)) * sample.weights[:, None]
    sums, total = values @ by_class, sample.weights.sum()
    centre = sums.sum(axis=1) ** 2 / total
    between = (sums**2 / sample.class_totals.clip(1e-300)).sum(axis=1) - centre
    overall = (values * values) @ sample.weights - centre
    between, overall = (
        np.add.reduceat(x * factors**2, functions.starts[:-1]) for x in (between, overall)
    )
    return np.where(overall > 1e-6 * total, between.clip(0) / overall.clip(1e-300), 0).round(10)


def priors_of(
    candidate: Candidate,
    values: Matrix,
    sample: Sample,
    functions: BasisFunctions,
    relevance: Floats,
    own_terms: Terms | None,
) -> list[Prior]:
    """Main effects and products, scaled so that together they move a score by about 1."""
    scale = (relevance / max(relevance.mean(), 1e-300) + _FLOOR) ** (candidate.sharpness / 2)
    if candidate.relevance == "whitened":
        scale = np.ones_like(scale)
    alone = candidate.alone.scales(functions) * scale[functions.owner]
    used = np.flatnonzero(alone)
    priors: list[Prior] = [Listed(Terms.alone(used), alone[used])]
    if candidate.products is not None:
        paired = (
            candidate.products.paired_scales(functions, sample.weights.sum())
            * scale[functions.owner]
        )
        chosen = _most_relevant(paired, relevance[functions.owner], sample)
        if candidate.pairs == "structure" and own_terms is not None:
            priors += _listed_products(own_terms, Basis(alone, paired), len(sample))
        elif len(chosen) and candidate.relevance == "whitened":
            mixing = _whitening(values[chosen], paired[chosen], sample)
            priors = [Mixed(chosen, mixing), AllProducts(chosen, mixing)]
        elif len(chosen):
            priors.append(AllProducts(chosen, paired[chosen]))
    shares = np.array([1.0, candidate.product_weight])[: len(priors)]
    rows = slice(None, None, 1 + len(sample) // 2000)
    sizes = [
        np.average(p.variances(p.features(values[:, rows])), weights=sample.weights[rows])
        for p in priors
    ]
    return [
        prior.scaled(float(share / size) if size > 1e-9 else 0.0)
        for prior, share, size in zip(priors, shares / shares.sum(), sizes, strict=True)
    ]


def _most_relevant(factors: Floats, relevance: Floats, sample: Sample) -> Ints:
    """As many functions as can all be multiplied together in bounded time and memory."""
    n_outputs = sample.n_classes if sample.n_classes > 2 else 1
    squares = min(_MAX_PAIRED_FUNCTIONS**2, _MAX_PRODUCT_WEIGHTS / n_outputs)
    if len(sample) > MAX_GRAM_ROWS:
        squares = min(squares, _MAX_PASS_COST / len(sample) / n_outputs)
    usable = np.flatnonzero(factors * relevance)
    return np.sort(usable[np.argsort(-relevance[usable], kind="stable")[: int(squares**0.5)]])


def _listed_products(terms: Terms, basis: Basis, n_rows: int) -> list[Prior]:
    products = terms[terms.second != ALONE]
    scales = basis.scales(products)
    kept = np.sort(np.argsort(-scales, kind="stable")[: _MAX_LISTED_ENTRIES // n_rows])
    return [Listed(products[kept], scales[kept])] if len(kept) else []


def _whitening(values: Matrix, factors: Floats, sample: Sample) -> Floats:
    """Most of the way to the inverse root of the within-class covariance, with a ridge."""
    rows = (values.toarray() if sparse.issparse(values) else values) * factors[:, None]
    by_class = (sample.y[:, None] == np.arange(sample.n_classes)) * sample.weights[:, None]
    rows -= (rows @ by_class / sample.class_totals.clip(1e-300))[:, sample.y]
    scales, axes = np.linalg.eigh((rows * sample.weights) @ rows.T / sample.weights.sum())
    scales = scales.clip(0) + 0.05 * scales.mean() + 1e-6
    return (axes * scales**-0.35).T * factors
