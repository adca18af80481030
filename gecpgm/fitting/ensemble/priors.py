"""The terms that a refinement may move, and how freely: each is a Gaussian prior on weights."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from gecpgm._random import draw_rows
from gecpgm._types import TINY, Floats, Ints, Matrix
from gecpgm.model.matrices import as_dense, scale_rows
from gecpgm.model.terms import Terms

_FLOOR = 0.02  # of the mean relevance: no feature is ruled out on a few rows' word
_SIZING_ROWS = 300  # enough to measure how far a prior moves the scores
_CONSTANT = 1e-9  # the variance of scores that only rounding moves


class Prior(Protocol):
    """`features` turns functions (functions, rows) into what the other methods take."""

    @property
    def n_terms(self) -> int: ...

    def features(self, values: Matrix) -> Matrix: ...

    def design(self, features: Matrix) -> Matrix:
        """(terms, rows), scaled so that every weight's prior is standard normal."""

    def from_primal(self, weights: Floats) -> tuple[Terms, Floats]: ...

    def gram(self, left: Matrix, right: Matrix) -> Floats: ...

    def variances(self, features: Matrix) -> Floats:
        """The Gram matrix's diagonal."""

    def product(self, coefficients: Floats, left: Matrix, right: Matrix) -> Floats:
        """``coefficients @ gram(left, right)``, without that matrix."""

    def from_dual(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]: ...

    def scaled(self, variance: float) -> Self: ...


class _Linear:
    def design(self, features: Matrix) -> Matrix:
        return features

    def from_primal(self, weights: Floats) -> tuple[Terms, Floats]:
        raise NotImplementedError

    def from_dual(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]:
        return self.from_primal(coefficients @ features.T)

    def gram(self, left: Matrix, right: Matrix) -> Floats:
        return as_dense(left.T @ right)

    def variances(self, features: Matrix) -> Floats:
        return (features * features).sum(axis=0)

    def product(self, coefficients: Floats, left: Matrix, right: Matrix) -> Floats:
        return np.ascontiguousarray((coefficients @ left.T) @ right)


@dataclass(frozen=True)
class Listed(_Linear):
    """Independent weights on some terms."""

    terms: Terms
    scales: Floats

    def features(self, values: Matrix) -> Matrix:
        return scale_rows(self.terms.evaluate(values), self.scales.astype(values.dtype))

    @property
    def n_terms(self) -> int:
        return len(self.terms)

    def from_primal(self, weights: Floats) -> tuple[Terms, Floats]:
        return self.terms, weights * self.scales

    def scaled(self, variance: float) -> Listed:
        return Listed(self.terms, self.scales * variance**0.5)


@dataclass(frozen=True)
class Mixed(_Linear):
    """Independent weights on linear mixtures of some functions."""

    functions: Ints
    mixing: Floats  # (mixtures, functions), or its diagonal

    def features(self, values: Matrix) -> Floats:
        mixing, chosen = self.mixing.astype(values.dtype), as_dense(values[self.functions])
        return mixing @ chosen if mixing.ndim == 2 else mixing[:, None] * chosen

    def _unmix(self, weights: Floats) -> Floats:
        return weights @ self.mixing if self.mixing.ndim == 2 else weights * self.mixing

    @property
    def n_terms(self) -> int:
        return len(self.mixing)

    def from_primal(self, weights: Floats) -> tuple[Terms, Floats]:
        return Terms.of(self.functions), self._unmix(weights)

    def scaled(self, variance: float) -> Mixed:
        return Mixed(self.functions, self.mixing * variance**0.5)


class AllProducts(Mixed):
    """Independent weights on every product of two mixtures: their Gram matrix, squared."""

    def gram(self, left: Matrix, right: Matrix) -> Floats:
        gram = super().gram(left, right)
        return np.square(gram, out=gram)

    def variances(self, features: Matrix) -> Floats:
        return super().variances(features) ** 2

    def product(self, coefficients: Floats, left: Matrix, right: Matrix) -> Floats:
        forms = ((left * row) @ left.T for row in coefficients)
        return np.array([np.einsum("ij,ij->j", form @ right, right) for form in forms])

    @property
    def n_terms(self) -> int:
        return math.comb(len(self.mixing) + 1, 2)

    def design(self, features: Matrix) -> Floats:
        """The upper triangle, row by row. A product off the diagonal stands for two."""
        design, start = np.empty((self.n_terms, features.shape[1]), features.dtype), 0
        for i, row in enumerate(features):
            own = design[start : (start := start + len(features) - i)]
            np.multiply(features[i:], row * 2**0.5, out=own)
            own[0] /= 2**0.5
        return design

    def from_primal(self, weights: Floats) -> tuple[Terms, Floats]:
        i, j = np.triu_indices(len(self.mixing))
        forms = np.zeros((len(weights), len(self.mixing), len(self.mixing)))
        forms[:, i, j] = forms[:, j, i] = weights * np.where(i == j, 1, 0.5**0.5)
        return self._from_forms(forms)

    def from_dual(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]:
        return self._from_forms((features * row) @ features.T for row in coefficients)

    def _from_forms(self, forms: Iterable[Floats]) -> tuple[Terms, Floats]:
        """From a symmetric matrix over the mixtures for each output."""
        i, j = np.triu_indices(len(self.functions))
        flat, twice = i * len(self.functions) + j, np.where(i == j, 1.0, 2.0)
        weights = [self._unmix(self._unmix(form).T).ravel("K")[flat] * twice for form in forms]
        return Terms.of(self.functions[i], self.functions[j]), np.array(weights)

    def scaled(self, variance: float) -> AllProducts:
        return AllProducts(self.functions, self.mixing * variance**0.25)


def relevance_scales(relevance: Floats, sharpness: float) -> Floats:
    """For each feature, a prior scale that grows with its relevance."""
    return (relevance / max(relevance.mean(), TINY) + _FLOOR) ** (sharpness / 2)


def balanced(
    priors: Sequence[Prior], shares: Sequence[float], values: Matrix, weights: Floats
) -> list[Prior]:
    """Scaled so that together they move a score by about 1, in these shares of its variance."""
    rows, total = draw_rows(np.ones(len(weights)), _SIZING_ROWS)[0], sum(shares[: len(priors)])
    scaled = []
    for prior, share in zip(priors, shares, strict=False):
        size = np.average(prior.variances(prior.features(values[:, rows])), weights=weights[rows])
        scaled.append(prior.scaled(float(share / total / size) if size > _CONSTANT else 0.0))
    return scaled
