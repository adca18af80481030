"""Terms: basis functions and their products, and how strongly each is penalised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from gecpgm._types import Bools, Floats, Ints, Matrix
from gecpgm.bases.functions import BasisFunctions, Kind
from gecpgm.encoding.table import blocks

BasisName = Literal["linear", "quadratic", "spline"]
ALONE = -1
MAX_PRODUCT_BYTES = 2**31  # of one design matrix


class TooLarge(ValueError):
    """A basis that would not fit in memory."""


@dataclass(frozen=True)
class Terms:
    """Each term is the product of two functions; `second` is ALONE for a function by itself."""

    first: Ints
    second: Ints

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, which: object) -> Terms:
        return Terms(self.first[which], self.second[which])  # type: ignore[call-overload]

    @classmethod
    def merge(cls, parts: Sequence[Terms]) -> tuple[Terms, list[Ints]]:
        """The distinct terms, functions before products, and where each part's stand among them."""
        first = np.concatenate([part.first.ravel() for part in parts]).astype(np.int64)
        second = np.concatenate([part.second.ravel() for part in parts]).astype(np.int64)
        keys = np.where(second == ALONE, first, (first + 1) << 31 | second)
        _, at, inverse = np.unique(keys, return_index=True, return_inverse=True)
        places = np.split(inverse, np.cumsum([part.first.size for part in parts])[:-1])
        pairs = zip(places, parts, strict=True)
        return cls(first[at], second[at]), [p.reshape(part.first.shape) for p, part in pairs]

    @classmethod
    def alone(cls, functions: Ints) -> Terms:
        return cls(functions, np.full_like(functions, ALONE))

    @property
    def is_product(self) -> Bools:
        return self.second != ALONE

    def are_the_functions(self, n_functions: int) -> bool:
        return np.array_equal(self.first, np.arange(n_functions)) and bool(
            (self.second == ALONE).all()
        )

    def evaluate(self, functions: Matrix) -> Matrix:
        """Shape (terms, rows), as a new matrix, from `BasisFunctions.transform`'s."""
        products = np.flatnonzero(self.second != ALONE)
        if sparse.issparse(functions):
            if not len(products):
                return functions[self.first]
            alone = np.flatnonzero(self.second == ALONE)
            rows = [functions[self.first[alone]]]
            for part in blocks(len(products), functions.shape[1] // 8, 2**24):
                chosen = self[products[part]]
                rows.append(functions[chosen.first].multiply(functions[chosen.second]))
            return sparse.vstack(rows, format="csr")[np.argsort(np.append(alone, products))]
        values = functions[self.first]
        for part in blocks(len(products), functions.shape[1], 2**17):
            values[products[part]] *= functions[self.second[products[part]]]
        return values

    def paired_functions(self) -> tuple[Ints, Ints]:
        """The functions in some products, and each product's positions (2, terms) among those."""
        both = np.array([self.first, self.second])
        used = np.bincount(both.ravel()) > 0
        return np.flatnonzero(used), (np.cumsum(used) - 1)[both]

    def names(self, function_names: Sequence[str]) -> list[str]:
        return [
            function_names[i]
            + ("" if j == ALONE else "^2" if i == j else f" * {function_names[j]}")
            for i, j in zip(self.first.tolist(), self.second.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Basis:
    """Each function's prior scale, alone and in products; 0 leaves it out."""

    alone: Floats
    paired: Floats

    @classmethod
    def named(cls, name: BasisName, functions: BasisFunctions) -> Basis:
        cosines = functions.kind == Kind.COSINE
        alone = np.where(cosines, (name == "spline") / functions.index.clip(1), 1.0)
        return cls(
            alone, np.isin(functions.kind, (Kind.VALUE, Kind.LEVEL)) * float(name != "linear")
        )

    def scales(self, terms: Terms) -> Floats:
        products = self.paired[terms.first] * self.paired[terms.second]
        return np.where(terms.second == ALONE, self.alone[terms.first], products)
