"""The measures behind "auto": information less what its parameters would gain from noise.

Each parameter pays one nat, as in Akaike's criterion, so a strength estimates the gain
on new rows and may be negative. `conditional` reports the parameters net of that
payment: charging them log(rows) / 2 each brings the total to BIC.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from gecpgm._random import draw_rows
from gecpgm._types import Bools, Floats, Ints
from gecpgm.discovery.correlation import Correlation
from gecpgm.discovery.information import Information
from gecpgm.discovery.levels import common_levels
from gecpgm.discovery.scores import MAX_SCORE, rank_scores, ranked
from gecpgm.encoding import Sample
from gecpgm.encoding.table import NUMERIC

N_FUNCTIONS = 5  # of a number's rank: enough to follow two periods of a sine
_N_GIVEN_COSINES = 10  # more for a given number: what they miss would read as dependence
_KEPT_BASES = 64  # of given features, which bounds their memory
MAX_CURVED_FEATURES = 500  # curves cost 36 times the products, so wider tables go without
_MAX_ROWS = 30_000  # shared among the classes; a correlation is then known to about 0.01
_FEW_ROWS = 10.0  # correlations in a class of about this size are shrunk towards 0
_RIDGE = 1e-6  # keeps the information between repeated columns finite
_FLAT = 1e-9  # a variance that is only rounding error
_CACHED_ENTRIES = 2**25


def _unpaid(parameters: float, n_rows: float) -> float:
    return parameters * (1 - 1 / _bic_price(n_rows))


def _bic_price(n_rows: float) -> float:
    return max(float(np.log(n_rows)) / 2, 1.0)


class CorrectedInformation(Information):
    """For tables of categories and flags. Only the levels that a class shows cost anything."""

    @cached_property
    def _free(self) -> Floats:
        """(classes, features): the levels that occur, less one."""
        n_classes, width = self._sample.n_classes, int(self._sizes.max()) + 1
        offsets = self._sample.y * width + 1
        counts = np.array([np.bincount(offsets + c, None, n_classes * width) for c in self._codes])
        levels = np.count_nonzero(counts.reshape(-1, n_classes, width)[:, :, 1:], axis=2)
        return np.maximum(levels.T - 1.0, 0)

    def pairs(self, features: Ints) -> Floats:
        parameters = self._free[:, features].T @ self._free
        return super().pairs(features) - parameters / self._sample.weights.sum()

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        nats, parameters = super().conditional(u, v, given)
        n_rows = float(self._sample.weights.sum())
        return nats - parameters / n_rows, _unpaid(parameters, n_rows)


class RankCorrelation(Correlation):
    """For tables too wide, or too large and sparse, for curves."""

    def __init__(self, sample: Sample) -> None:
        super().__init__(ranked(sample))
        self._n_rows = float(sample.weights.sum())

    def pairs(self, features: Ints) -> Floats:
        paid = self.sizes[features] * len(self._shares) / self._n_rows
        return super().pairs(features) - np.outer(paid, self.sizes)

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        nats, parameters = super().conditional(u, v, given)
        return nats - parameters / self._n_rows, _unpaid(parameters, self._n_rows)


class SmoothDependence:
    """In each class, a number is a few functions of its rank and a category its indicators.

    A pair is scored by the best of four models under BIC: straight, either one a curve of
    the other, and every function against every function.
    """

    def __init__(self, sample: Sample) -> None:
        table, present = sample.table, np.flatnonzero(sample.class_totals)
        self.n_features, self._n_rows = table.n_features, float(sample.weights.sum())
        self._shares = sample.class_totals[present] / self._n_rows
        members = [_thinned(np.flatnonzero(sample.y == k), len(present)) for k in present]
        kept = sample.take(np.concatenate(members))
        splits = np.cumsum([len(rows) for rows in members])[:-1]
        weights = np.split(kept.weights, splits)
        totals = np.array([w.sum() for w in weights])
        self._paid = self._shares / totals  # by a parameter of each class, in nats a row
        self._trust = 1 - _RIDGE - (_FEW_ROWS / (totals + _FEW_ROWS)) ** 2
        self._numeric = table.n_levels == NUMERIC
        bases = [_bases(kept, j, splits) for j in range(self.n_features)]
        self._totals = totals
        self._given = lru_cache(_KEPT_BASES)(partial(_bases, kept, splits=splits, given=True))
        self._sizes = np.array([basis[0].shape[1] for basis in bases])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._rows = [np.asfortranarray(np.hstack(parts)) for parts in zip(*bases, strict=True)]
        self._active = np.array([rows.any(axis=0) for rows in self._rows], dtype=float)
        self._straight = np.repeat(~self._numeric, self._sizes)
        self._straight[self._starts] = True

    def _columns_of(self, features: Sequence[int] | Ints) -> Ints:
        return np.concatenate([self._starts[v] + np.arange(self._sizes[v]) for v in features])

    @cached_property
    def _all(self) -> Floats | None:
        if self._active.size * len(self._straight) > _CACHED_ENTRIES:
            return None
        return np.array([rows.T @ rows for rows in self._rows])

    def pairs(self, features: Ints) -> Floats:
        n = self.n_features
        whole, found = len(features) == n, np.zeros((len(features), n))
        for row, u in enumerate(features):
            first = u if whole else 0  # the whole matrix is symmetric, so half is measured
            mine = slice(self._starts[u], self._starts[u] + self._sizes[u])
            theirs = slice(self._starts[first], None)
            if self._all is None:
                cross = np.array([rows[:, mine].T @ rows[:, theirs] for rows in self._rows])
            else:
                cross = self._all[:, mine, theirs]
            cross = cross * self._trust[:, None, None]
            found[row, first:] = self._best(cross, u, np.arange(first, n), theirs)[0]
        return found + np.triu(found, 1).T if whole else found

    def conditional(self, u: int, v: int, given: Sequence[int]) -> tuple[float, float]:
        columns = self._columns_of([u, v])
        bases = zip(*map(self._given, given), (r[:, columns] for r in self._rows), strict=True)
        products = np.array([rows.T @ rows for rows in map(np.hstack, bases)])
        products *= self._trust[:, None, None]
        diagonal = np.arange(products.shape[1])
        spent = np.count_nonzero(products[:, diagonal, diagonal][:, : -len(columns)], axis=1)
        products[:, diagonal, diagonal] = 1
        du, dv = int(self._sizes[u]), int(self._sizes[v])
        # The last rows of the Cholesky factor hold the pair's covariance given the rest.
        tail = np.linalg.cholesky(products)[:, -dv:, -dv - du :]
        root = np.linalg.cholesky(tail @ tail.transpose(0, 2, 1))
        cross = np.linalg.solve(root, tail[:, :, :du]).transpose(0, 2, 1)
        # Each function regressed out costs a row, which inflates chance correlations.
        cross *= np.sqrt(np.maximum(1 - spent / self._totals, 0))[:, None, None]
        nats, paid = self._best(cross, u, np.array([v]), columns[-dv:])
        return float(nats[0]), _unpaid(float(paid[0]) * self._n_rows, self._n_rows)

    def _best(
        self, cross: Floats, u: int, others: Ints, columns: Ints | slice
    ) -> tuple[Floats, Floats]:
        """The best models' net information and payment, from (classes, u, others) correlations."""
        mine = self._columns_of([u])
        starts = np.cumsum(self._sizes[others]) - self._sizes[others]
        left = np.array([self._straight[mine], np.ones(len(mine), dtype=bool)])
        right = np.array([self._straight[columns], np.ones(cross.shape[2])])
        # From here the axes are: class, u straight or curved, the other likewise, the other.
        du = (self._active[:, mine] @ left.T)[:, :, None, None]
        dv = np.add.reduceat(self._active[:, None, columns] * right, starts, axis=2)[:, None]
        paid = np.einsum("k,kabv->abv", self._paid, du * dv).reshape(4, -1)
        price = _bic_price(self._n_rows) * paid
        # A straight number is one column, so its one canonical correlation is a sum of squares.
        single: Bools = np.zeros((2, 2, len(others)), dtype=bool)
        single[0] = self._numeric[u]
        single[:, 0] |= self._numeric[others]
        squares = np.add.reduceat((left @ cross**2)[:, :, None] * right, starts, axis=3) * single
        nats = self._shares @ _nats(squares).reshape(len(cross), -1)
        nats, single = nats.reshape(4, -1), single.reshape(4, -1)
        to_beat = np.where(single, nats - price, -np.inf).max(axis=0) + price[-1]
        numbers = self._numeric[u] & self._numeric[others]
        nats = np.where(single, nats, self._between_blocks(cross, starts, numbers, to_beat))
        chosen = (nats - price).argmax(axis=0), np.arange(len(others))
        return (nats - paid)[chosen], paid[chosen]

    def _between_blocks(
        self, cross: Floats, starts: Ints, numbers: Bools, to_beat: Floats
    ) -> Floats:
        """Gaussian information between all of two features' columns; 0 if surely below `to_beat`.

        Between two numbers only the largest canonical correlation counts: the others repeat it,
        and would make two effects of one cause seem closer to each other than to the cause.
        """
        explained = np.add.reduceat(cross[:, :, None] * cross[:, None], starts, axis=3)
        # No eigenvalue exceeds the Frobenius norm, which spares most pairs the decomposition.
        bound = np.sqrt((explained**2).sum(axis=(1, 2))).clip(max=1 - _RIDGE)
        needed = ~numbers | (self._shares @ _nats(bound) >= to_beat)
        squares = np.linalg.eigvalsh(explained.transpose(0, 3, 1, 2)[:, needed])
        squares[:, numbers[needed], :-1] = 0
        nats = np.zeros(len(starts))
        nats[needed] = self._shares @ _nats(squares).sum(axis=2)
        return nats


def _nats(squared_correlations: Floats) -> Floats:
    return -0.5 * np.log1p(-squared_correlations)


def _thinned(rows: Ints, n_classes: int) -> Ints:
    most = max(_MAX_ROWS // n_classes, int(_FEW_ROWS**2))
    return rows[draw_rows(np.ones(len(rows)), most)[0]]


def _bases(sample: Sample, feature: int, splits: Ints, given: bool = False) -> list[Floats]:
    """A feature's orthonormal columns in each class; `splits` are where the classes begin."""
    column, weights = sample.table.column(feature), np.split(sample.weights, splits)
    if sample.table.n_levels[feature] == NUMERIC:
        parts = zip(np.split(column, splits), weights, strict=True)
        blocks = [rank_scores(values, w, N_FUNCTIONS) for values, w in parts]
        # Cosines level off in the tails, where a curve such as a square moves most.
        blocks = [np.hstack([b, b[:, :1] ** 2]) for b in blocks]
        if given:
            # Cosines of the normal score follow a curve into the tails, where ranks are crowded.
            turns = np.arange(1, _N_GIVEN_COSINES + 1) * np.pi / (2 * MAX_SCORE)
            blocks = [np.hstack([b, np.cos((b[:, :1] + MAX_SCORE) * turns)]) for b in blocks]
    else:
        codes = common_levels(column, sample.weights)[:, None]
        indicators = codes == np.arange(1, max(codes.max(), 1) + 1)
        blocks = np.split(np.where(codes < 0, np.nan, indicators), splits)
    return [_orthonormal(block, w) for block, w in zip(blocks, weights, strict=True)]


def _orthonormal(block: Floats, weights: Floats) -> Floats:
    """Gram-Schmidt after centring. Missing rows, and columns that add nothing, become 0."""
    seen = ~np.isnan(block[:, 0])
    shares = weights[seen] / weights[seen].sum()
    basis = np.zeros(block.shape, order="F")
    basis[seen] = (block[seen] - shares @ block[seen]) * np.sqrt(shares)[:, None]
    for j, column in enumerate(basis.T):
        column -= basis[:, :j] @ (column @ basis[:, :j])
        variance = column @ column
        column *= variance**-0.5 if variance > _FLAT else 0
    return basis
