"""Reading a model's bands from the covariance of its weights (Wahba, 1983; Marra and Wood, 2012).

The smooth model's covariance is its posterior's own. A GEC is a sum of separate fits, so it takes
that of a joint fit of the same terms. Both become `Bands` in the same way.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data import Sample
from gecpgm.fitting.smooth.laplace import coupled_curvature
from gecpgm.fitting.solvers.cholesky import Cholesky
from gecpgm.fitting.solvers.loss import probabilities
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import JITTER, Bands, Layout, regularised
from gecpgm.model.polynomial import Polynomial, cells_of
from gecpgm.model.terms import Terms, weighted_squares

_JOINT_TERMS, _JOINT_ENTRIES = 400, 2**20  # the most in the covariance, and in all the outputs'
_ROWS = 2**20  # times terms, past which rows are thinned


def bands_of(
    model: AdditiveModel,
    sample: Sample,
    prior: Polynomial,
    covariance: Callable[[Terms], Floats] | None = None,
) -> Bands:
    """Return the bands of a model that was fitted to a preprocessed sample.

    The weights of `prior` are the prior variances of the model's weights. `covariance` gives that
    of the intercept and some terms, for each output; by default it is a joint fit's.
    """
    reader = _Reader(model, sample, prior)
    layout, apart = reader.layout, 1 / (reader.information + 1 / reader.variances.clip(TINY))
    parts = reader.strongest_parts()
    terms = np.flatnonzero(np.isin(layout.part, parts) & (reader.variances > 0))
    if covariance is None:
        joint = reader.joint_fit(terms)
    else:
        joint = reader.from_the_mean_row(covariance(layout.terms[terms]), terms)
    by_part = reader.by_part(parts, terms, reader.from_the_mean_class(joint))
    apart = reader.from_the_mean_class(apart * (reader.variances > 0))
    cells = reader.from_the_mean_class(reader.cell_variances(prior))
    return Bands(by_part, apart, cells, terms, joint)


class _Reader:
    """A model's terms on some of its training rows, with the rows' curvature."""

    def __init__(self, model: AdditiveModel, sample: Sample, prior: Polynomial) -> None:
        self.model, self.layout = model, Layout(model)
        self.sample = sample.thinned(_ROWS // min(len(self.layout.terms), _JOINT_TERMS))
        self.values = model.functions.transform(self.sample.table)
        scores = model.polynomial.on_rows(self.values, self.sample.table)
        scores += 0 if self.sample.offset is None else self.sample.offset
        self.p = probabilities(scores)
        self.curvature = coupled_curvature(self.p, self.sample.weights[None])[0]
        shares, mean = self.curvature.sum(axis=0) / self.curvature.sum(), model.functions.mean
        squares = weighted_squares(self.values, shares)
        spreads = (squares - 2 * mean * (self.values @ shares) + mean**2).clip(0)
        self.spreads = np.append(spreads, 1.0)[self.layout.terms.factors].prod(axis=0)
        self.information = np.outer(self.curvature.sum(axis=1), self.spreads)
        every = [self.layout.terms, prior.terms, model.polynomial.terms]
        merged, (listed, of_prior, held) = Terms.merge(every)
        variances = np.bincount(of_prior, prior.weights[0], len(merged))
        self.variances = variances[listed] * np.isin(listed, held)  # 0 for a term that is out

    def from_the_mean_class(self, variances: Floats) -> Floats:
        """Convert each output's own variances to those of its score less the mean of all.

        A class is the less sure the more rarely it rivals the others, which separate Hessians
        cannot see. So they are scaled to be exact for the intercepts.
        """
        if (n := len(variances)) == 1:
            return variances

        def if_independent(by_class: Floats) -> Floats:
            return (1 - 2 / n) * by_class + by_class.mean(axis=0) / n

        weighted = self.p * self.sample.weights  # a row's worth of curvature stands for the prior
        exact = np.linalg.inv(np.diag(1 + weighted.sum(axis=1)) - weighted @ self.p.T).diagonal()
        factors = (exact - 1 / n) / if_independent(1 / (1 + self.curvature.sum(axis=1)))
        return (factors * if_independent(variances).T).T

    def strongest_parts(self) -> list[int]:
        """Return the features and interactions, ascending, whose terms share the covariance."""
        layout, n_parts = self.layout, self.model.contributions.n_parts
        squares = (layout.weights**2).mean(axis=0) * self.spreads
        strengths = np.bincount(layout.part, squares, n_parts)
        sizes = np.bincount(layout.part, self.variances > 0, n_parts)
        most = min(_JOINT_TERMS, (_JOINT_ENTRIES / len(self.curvature)) ** 0.5)
        order = np.argsort(-strengths, kind="stable")
        order = order[(strengths[order] > 0) & (sizes[order] <= most)]
        return sorted(order[np.cumsum(sizes[order]) <= most].tolist())

    def joint_fit(self, terms: Ints) -> Floats:
        """Return the inverse Hessian of the intercept and some terms, for each output."""
        design = self.layout.design(self.values, terms)
        weighted = np.empty((1 + len(terms), len(self.sample)))
        precisions, inverses = np.append(JITTER, 1 / self.variances[terms]), []
        for curvature in self.curvature:
            weighted[0] = np.sqrt(curvature)
            np.multiply(design, weighted[0], out=weighted[1:])
            inverses.append(Cholesky(weighted @ weighted.T, precisions, JITTER).inverse())
        return np.array(inverses)

    def from_the_mean_row(self, covariance: Floats, terms: Ints) -> Floats:
        """Convert the covariance of raw terms to that of terms measured from the mean row."""
        mean, chosen = self.model.functions.mean, self.layout.terms[terms]
        place = np.full(len(mean), -1)  # the last row of `shift`, which is left off
        place[chosen.first[~chosen.is_product]] = 1 + np.flatnonzero(~chosen.is_product)
        shift, pairs = np.eye(2 + len(terms), 1 + len(terms)), np.flatnonzero(chosen.is_pair)
        shift[0, 1:] = chosen.evaluate(mean[:, None])[:, 0]
        for factor, other in ((chosen.first, chosen.second), (chosen.second, chosen.first)):
            shift[place[factor[pairs]], 1 + pairs] += mean[other[pairs]]
        return shift[:-1] @ covariance @ shift[:-1].T

    def by_part(self, parts: list[int], terms: Ints, covariance: Floats) -> dict[int, Floats]:
        """Return the covariance of each part's coordinates: `Layout.removed`, then its terms."""
        if self.model.purification is not None:
            return self._by_purified_part(parts, terms, covariance)
        layout, n_features, by_part = self.layout, self.model.contributions.n_features, {}
        padded = np.pad(covariance[:, 1:, 1:], [(0, 0), (1, 0), (1, 0)])  # nothing is removed
        place = np.zeros(len(layout.terms), np.intp)
        place[terms] = 1 + np.arange(len(terms))
        for part in parts:
            n_removed = 1 if part < n_features else 1 + len(layout.functions_of(part))
            at = np.concatenate([[0] * n_removed, place[layout.part == part]])
            by_part[part] = padded[:, at[:, None], at]
        return by_part

    def _by_purified_part(
        self, parts: list[int], terms: Ints, covariance: Floats
    ) -> dict[int, Floats]:
        """Return `by_part` where the coordinates are linear in the weights of several parts.

        Purification moves some of an interaction to its features, and how much depends on the rows
        at hand, which adds an error of its own (White, 1980).
        """
        layout, n_features = self.layout, self.model.contributions.n_features
        maps: dict[int, Floats] = {}
        errors: dict[int, Floats] = {}
        for part in parts:
            held = np.flatnonzero(layout.part == part)
            selection = held[:, None] == terms
            moved, error = self._purification(part, held)
            moved = moved @ selection
            maps[part] = np.vstack([-moved, selection])
            errors[part] = np.pad(error, [(0, 0), (0, len(held)), (0, len(held))])
            if part >= n_features:
                owners = self.model.functions.owner[layout.functions_of(part)]
                for feature in set(owners.tolist()) & set(maps):
                    at = 1 + np.flatnonzero(owners == feature)
                    maps[feature][1 : 1 + len(at)] += moved[at]
                    errors[feature][:, 1 : 1 + len(at), 1 : 1 + len(at)] += error[:, at][:, :, at]
        for part, linear in maps.items():
            used = np.flatnonzero(linear.any(axis=0))
            shared = covariance[:, 1 + used[:, None], 1 + used]
            errors[part] += linear[:, used] @ shared @ linear[:, used].T
        return errors

    def _purification(self, part: int, terms: Ints) -> tuple[Floats, Floats]:
        """Regress a part's terms on `Layout.removed`, and return the slopes and their error."""
        removed, weights = self.layout.removed(self.values, part), self.sample.weights
        design = self.layout.design(self.values, terms)
        projection = np.linalg.solve(regularised((removed * weights) @ removed.T), removed)
        moved = (projection * weights) @ design.T
        squares = (self.layout.weights[:, terms] @ (design - moved.T @ removed)) ** 2
        return moved, (projection * (weights * squares)[:, None]) @ projection.T

    def cell_variances(self, prior: Polynomial) -> Floats:
        """Return the variance of each lookup's cells and of its missing one, end to end."""
        variances, by_lookup = {lookup.key: lookup.weights[0] for lookup in prior.lookups}, []
        for lookup in self.model.polynomial.lookups:
            cells = cells_of(self.sample.table.column(lookup.feature), lookup.edges)
            times = 1 if lookup.times is None else self.values[lookup.times]
            curvature = self.curvature * times**2
            sums = np.array([np.bincount(cells, c, len(lookup.edges) + 2) for c in curvature])
            # Centring takes away the more of a cell's variance, the more rows it holds.
            kept = (1 - sums / sums.sum(axis=1, keepdims=True))[:, :-1]
            by_lookup += [kept / (sums[:, :-1] + 1 / variances[lookup.key]), 0 * sums[:, -1:]]
        return np.hstack([self.curvature[:, :0], *by_lookup])
