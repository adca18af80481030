"""Terms, their penalties, and the dense or sparse matrices of their values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data.table import blocks
from gecpgm.model.functions import BasisFunctions, Kind

BasisName = Literal["linear", "quadratic", "spline", "smooth"]
# Whether each fixed basis has curves, and whether it has products. "smooth" chooses its own terms.
_CONTENTS = {"linear": (False, False), "quadratic": (False, True), "spline": (True, True)}
ALONE = -1  # in place of a factor that a term lacks
_COPIED_ENTRIES = 2**14  # at a time, so that the allocator can reuse them
MAX_PRODUCT_BYTES = 2**31  # of one design matrix


def as_dense(matrix: Matrix) -> Floats:
    """Return a matrix as a dense array, without copying one that is dense already."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def take_columns(matrix: Matrix, columns: Ints) -> Matrix:
    """Return some columns of a matrix, in row-major order if it is dense."""
    return matrix[:, columns] if sparse.issparse(matrix) else matrix.take(columns, axis=1)


def scale_rows(matrix: Matrix, scales: Floats) -> Matrix:
    """Multiply each row of a matrix by its scale. A dense matrix is overwritten."""
    if sparse.issparse(matrix):
        return sparse.diags_array(scales) @ matrix
    return np.multiply(matrix, scales[:, None], out=matrix)


def weighted_squares(matrix: Matrix, weights: Floats) -> Floats:
    """Return ``matrix**2 @ weights``, without a second dense matrix."""
    if sparse.issparse(matrix):
        return matrix.power(2) @ weights
    return np.einsum("ij,ij,j->i", matrix, matrix, weights)


class TooLarge(ValueError):
    """Raised when the terms that were asked for would not fit in memory."""


@dataclass(frozen=True)
class Terms:
    """A list of terms, each the product of one, two or three basis functions.

    A term's functions are in ascending order, and ALONE stands for a factor that it lacks.
    """

    first: Ints
    second: Ints
    third: Ints

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, which: Any) -> Terms:
        return Terms(self.first[which], self.second[which], self.third[which])

    @classmethod
    def of(cls, *factors: Ints) -> Terms:
        """Make terms from one, two or three arrays, which hold the positions of their factors."""
        padding = [np.full_like(factors[0], ALONE)] * (3 - len(factors))
        return cls(*factors, *padding)

    @classmethod
    def products(cls, factors: Sequence[Ints]) -> Terms:
        """Return every product of one function from each array."""
        return cls.of(*(grid.ravel() for grid in np.meshgrid(*factors, indexing="ij")))

    @classmethod
    def join(cls, parts: Sequence[Terms]) -> Terms:
        """Return several lists of terms as one, in order and with any duplicates."""
        factors = [part.factors.reshape(3, -1) for part in parts]
        return cls(*np.hstack([np.empty((3, 0), np.int64), *factors]))

    @classmethod
    def merge(cls, parts: Sequence[Terms]) -> tuple[Terms, list[Ints]]:
        """Return the distinct terms of several lists, and the positions of each list's among them.

        Terms with fewer factors come first.
        """
        terms = cls.join(parts)
        # One integer a term, 31 bits a factor. A triple holds the rank of its first two.
        keys = np.where(terms.is_product, (terms.first + 1) << 31 | terms.second, terms.first)
        if (triples := terms.is_triple).any():
            pair = np.unique(keys[triples], return_inverse=True)[1]
            keys[triples] = 1 << 62 | pair << 31 | terms.third[triples]
        _, at, inverse = np.unique(keys, return_index=True, return_inverse=True)
        places = np.split(inverse, np.cumsum([part.first.size for part in parts])[:-1])
        pairs = zip(places, parts, strict=True)
        return terms[at], [p.reshape(part.first.shape) for p, part in pairs]

    @property
    def factors(self) -> Ints:
        return np.array([self.first, self.second, self.third])

    @property
    def is_product(self) -> Bools:
        return self.second != ALONE

    @property
    def is_pair(self) -> Bools:
        return (self.second != ALONE) & (self.third == ALONE)

    @property
    def is_triple(self) -> Bools:
        return self.third != ALONE

    def renumbered(self, positions: Ints) -> Terms:
        return Terms(*np.append(positions, ALONE)[self.factors])

    def are_the_functions(self, n_functions: int) -> bool:
        return np.array_equal(self.first, np.arange(n_functions)) and not self.is_product.any()

    def evaluate(self, functions: Matrix) -> Matrix:
        """Return the terms' values (terms, rows) as a new matrix, from the functions' values."""
        values = functions[self.first]
        for factor in (self.second, self.third):
            products = np.flatnonzero(factor != ALONE)
            if not sparse.issparse(values):
                for part in blocks(len(products), functions.shape[1], _COPIED_ENTRIES):
                    some = products[part] if part.stop - part.start > 1 else products[part.start]
                    values[some] *= functions[factor[some]]  # a lone term needs no copy
            elif len(products):
                others = np.flatnonzero(factor == ALONE)
                rows = [values[others]]
                for part in blocks(len(products), functions.shape[1] // 8, 2**24):
                    rows.append(values[products[part]].multiply(functions[factor[products[part]]]))
                values = sparse.vstack(rows, format="csr")[np.argsort(np.append(others, products))]
        return values

    def paired_functions(self) -> tuple[Ints, Ints]:
        """Return the functions that these pairs use, and each pair's places (2, terms) in them."""
        both = np.array([self.first, self.second])
        used = np.bincount(both.ravel()) > 0
        return np.flatnonzero(used), (np.cumsum(used) - 1)[both]

    def names(self, function_names: Sequence[str]) -> list[str]:
        return [
            function_names[i]
            + ("" if j == ALONE else "^2" if i == j else f" * {function_names[j]}")
            + ("" if k == ALONE else f" * {function_names[k]}")
            for i, j, k in self.factors.T.tolist()
        ]


@dataclass(frozen=True)
class Basis:
    """The prior deviation of each function's weight, alone and in products; 0 leaves it out."""

    alone: Floats
    paired: Floats

    @classmethod
    def named(cls, name: BasisName, functions: BasisFunctions) -> Basis:
        cosines = functions.kind == Kind.COSINE
        has_curves, has_products = _CONTENTS[name]
        alone = np.where(cosines, has_curves / functions.index.clip(1), 1.0)
        paired = np.isin(functions.kind, (Kind.VALUE, Kind.LEVEL)) * float(has_products)
        return cls(alone, paired)

    def scales(self, terms: Terms) -> Floats:
        products = np.append(self.paired, 1.0)[terms.factors].prod(axis=0)
        return np.where(terms.second == ALONE, self.alone[terms.first], products)
