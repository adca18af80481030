"""A model whose score is a sum of terms, with all that it needs to read a table."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Bools, Floats
from gecpgm.data import Table
from gecpgm.data.preprocessing import Preprocessor
from gecpgm.data.table import blocks
from gecpgm.model.contributions import Contributions, Filling, Purification, credited
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.polynomial import Polynomial

_SPARSE_ROW_ENTRIES = 100  # a guess, to size the blocks of sparse rows


class Horizon(NamedTuple):
    """Beyond one date column's range, the scores become ``scale * scores + shift``.

    There the date's own effect has faded to its average. But the other effects were fitted beside
    it, and are too sure without it. So the whole score is flattened, as far as suits the training
    rows when their dates are hidden.
    """

    feature: int
    knots: Floats  # (4,): where the change is whole, begins, begins and is whole again
    scale: float
    shift: Floats  # (outputs,)

    def shares(self, table: Table) -> Floats:
        """Return how much of the change each row of a preprocessed table gets, from 0 to 1."""
        return np.nan_to_num(np.interp(table.column(self.feature), self.knots, [1, 0, 0, 1]))

    def factors(self, table: Table) -> Floats:
        return 1 + (self.scale - 1) * self.shares(table)

    def applied(self, scores: Floats, table: Table) -> Floats:
        return scores * self.factors(table) + np.outer(self.shift, self.shares(table))


@dataclass(frozen=True)
class AdditiveModel:
    """A fitted model that scores a table: it preprocesses, expands into functions, and weighs."""

    functions: BasisFunctions
    polynomial: Polynomial
    preprocessor: Preprocessor | None = None
    purification: Purification | None = None
    filling: Filling | None = None
    horizons: tuple[Horizon, ...] = ()

    @cached_property
    def contributions(self) -> Contributions:
        """The split of the score among features and interactions. It takes preprocessed tables."""
        return Contributions(self.polynomial, self.functions, self.purification, self.filling)

    def filled_by(self, filling: Filling | None) -> AdditiveModel:
        """Return the model that imputes missing columns by `filling`.

        A region with an imputed feature is never wholly unobserved, so its correction for that is
        dropped.
        """
        if filling is None:
            return self
        is_filled = np.bincount(
            self.functions.owner[filling.targets], minlength=len(self.functions.zero_or_one)
        )
        offsets = []
        for each in self.polynomial.offsets:
            can_be_unobserved = each.regions.membership(len(is_filled)) @ is_filled == 0
            offsets.append(replace(each, scores=each.scores * can_be_unobserved))
        polynomial = replace(self.polynomial, offsets=tuple(offsets))
        return replace(self, polynomial=polynomial, filling=filling)

    @cached_property
    def uses(self) -> Bools:
        """Which features the score depends on, or imputes others from."""
        used = np.zeros(len(self.functions.zero_or_one), bool)
        used[self.polynomial.features(self.functions)] = True
        if self.filling is not None:
            used[self.functions.owner[self.filling.regressors]] = True
        return used

    def rescaled(self, scale: float, shift: Floats) -> AdditiveModel:
        """Return the model whose scores are ``scale * these + shift``, with a shift an output."""
        purification = self.purification and Purification(*(scale * a for a in self.purification))
        polynomial = self.polynomial.scaled(scale).shifted(shift[:, None])
        horizons = tuple(
            h._replace(shift=scale * h.shift + (1 - h.scale) * shift) for h in self.horizons
        )
        return replace(self, polynomial=polynomial, purification=purification, horizons=horizons)

    def preprocess(self, table: Table) -> Table:
        return table if self.preprocessor is None else self.preprocessor.apply(table)

    def scores(self, table: Table) -> Floats:
        """Return the scores of a table that is not yet preprocessed, of shape (outputs, rows)."""
        if self.preprocessor is None:
            return self.polynomial.scores(self.functions, table)
        width = _SPARSE_ROW_ENTRIES if self.preprocessor.for_sparse else table.n_features
        parts = (self.preprocess(table.take(rows)) for rows in blocks(table.n_rows, width, 2**22))
        return np.concatenate([self.preprocessed_scores(part) for part in parts], axis=1)

    def preprocessed_scores(self, table: Table) -> Floats:
        scores = self.contributions.scores(table)
        for horizon in self.horizons:
            scores = horizon.applied(scores, table)
        return scores

    def explained(self, table: Table, output: int, *, by_feature: bool) -> Floats:
        """Return the parts (parts, rows) that a preprocessed table's scores add to the baseline."""
        parts = credited(self.contributions, table, output, by_feature=by_feature)
        for horizon in self.horizons:
            parts *= horizon.factors(table)
            at_baseline = (horizon.scale - 1) * self.contributions.baseline + horizon.shift
            parts[horizon.feature] += at_baseline[output] * horizon.shares(table)
        return parts
