"""The terms that a refinement may move, and how freely: each is a Gaussian prior on weights."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.bases.terms import Terms


class Prior(Protocol):
    """`features` turns functions (functions, rows) into what the other methods take."""

    def features(self, values: Matrix) -> Matrix: ...

    def gram(self, left: Matrix, right: Matrix) -> Floats: ...

    def variances(self, features: Matrix) -> Floats:
        """The Gram matrix's diagonal."""

    def product(self, coefficients: Floats, left: Matrix, right: Matrix) -> Floats:
        """``coefficients @ gram(left, right)``, without that matrix."""

    def weights(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]: ...

    def scaled(self, variance: float) -> Self: ...


class _Linear:
    def gram(self, left: Matrix, right: Matrix) -> Floats:
        gram = left.T @ right
        return gram.toarray() if sparse.issparse(gram) else gram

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
        design, scales = self.terms.evaluate(values), self.scales.astype(values.dtype)
        if sparse.issparse(design):
            return sparse.diags_array(scales) @ design
        return np.multiply(design, scales[:, None], out=design)

    def weights(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]:
        return self.terms, coefficients @ features.T * self.scales

    def scaled(self, variance: float) -> Listed:
        return Listed(self.terms, self.scales * variance**0.5)


@dataclass(frozen=True)
class Mixed(_Linear):
    """Independent weights on linear mixtures of some functions."""

    functions: Ints
    mixing: Floats  # (mixtures, functions), or its diagonal

    def features(self, values: Matrix) -> Floats:
        mixing, chosen = self.mixing.astype(values.dtype), values[self.functions]
        chosen = chosen.toarray() if sparse.issparse(chosen) else chosen
        return mixing @ chosen if mixing.ndim == 2 else mixing[:, None] * chosen

    def _unmix(self, weights: Floats) -> Floats:
        return weights @ self.mixing if self.mixing.ndim == 2 else weights * self.mixing

    def weights(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]:
        return Terms.alone(self.functions), self._unmix(coefficients @ features.T)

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

    def weights(self, coefficients: Floats, features: Matrix) -> tuple[Terms, Floats]:
        i, j = np.triu_indices(len(self.functions))
        forms = (self._unmix(self._unmix((features * row) @ features.T).T) for row in coefficients)
        weights = np.array([form[i, j] for form in forms]) * np.where(i == j, 1, 2)
        return Terms(self.functions[i], self.functions[j]), weights

    def scaled(self, variance: float) -> AllProducts:
        return AllProducts(self.functions, self.mixing * variance**0.25)
