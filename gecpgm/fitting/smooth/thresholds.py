"""Where a number might have a step or a code, from the residuals in the order of its values."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data.privacy import COMMON_ROWS
from gecpgm.data.table import blocks
from gecpgm.fitting.smooth.basis import N_COSINES, Name, SmoothBasis
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.model.primitives import CODE, STEP, Primitive
from gecpgm.model.splines import Values, fit_spline

_UNABSORBED = 1 / 30  # of a column's information: about what its curve leaves to a central step
_PLAUSIBLE = 6.0  # a threshold whose statistic is within this of the best would do as well
_MOST_THRESHOLDS = 255  # that count as candidates in a column; closer ones are nearly one test
_CODE_ROWS, _CODE_VALUES = 30, 4  # the least that hold a code, and that its column has beside it


class Numbers:
    """A sample's numbers that can bend, each in rising order, with its codes taken for missing."""

    def __init__(self, basis: SmoothBasis) -> None:
        self._basis, functions = basis, basis.data.functions
        self.features = np.flatnonzero(basis.is_curved).tolist()
        columns = basis.data.sample.table.dense(self.features).T
        for column, j in zip(columns, self.features, strict=True):
            column[np.isin(column, functions.codes_of(j))] = np.nan
        self._orders = np.argsort(columns).astype(np.int32)
        self._sorted = np.take_along_axis(columns, self._orders, axis=1)
        self._rises = self._sorted[:, 1:] > self._sorted[:, :-1]
        self.n_thresholds = int(self._rises.sum(axis=1).clip(max=_MOST_THRESHOLDS).sum())

    def ranked_steps(self, posterior: Posterior, least: float) -> Iterator[Name]:
        """Yield each column's best step, if its score statistic is `least` or more; best first."""
        residuals, steps = posterior.residuals, []
        # Half of a row's variance is taken from its residual, or one surprise would be a step.
        variances = (posterior.laplace.curvature / posterior.laplace.coupling + residuals**2) / 2
        for chunk in blocks(len(self.features), residuals.size):
            orders, seen = self._orders[chunk], ~np.isnan(self._sorted[chunk])
            sums, sizes = (np.cumsum(a[:, orders] * seen, axis=2) for a in (residuals, variances))
            below, total = sizes[..., :-1] + 0.1, sizes[..., -1:] + 0.2  # the jump's prior
            gaps = sums[..., :-1] - sums[..., -1:] * below / total
            precisions = 1 / below + 1 / (total - below) + 1 / (_UNABSORBED * total)
            statistics = (gaps**2 * precisions).sum(axis=0) * self._rises[chunk]
            n_below = np.arange(1, seen.shape[1])
            statistics *= np.minimum(n_below, seen.sum(axis=1)[:, None] - n_below) >= COMMON_ROWS
            for i, column in enumerate(statistics, chunk.start):
                if (best := column.max(initial=0)) >= least:
                    steps.append((best, self._step(i, np.flatnonzero(column > best - _PLAUSIBLE))))
        return (name for _, name in sorted(steps, key=lambda each: -each[0]))

    def _step(self, i: int, plausible: Ints) -> Name:
        """Return the step at the roundest number among some places in a column's order."""
        j, column, middle = self.features[i], self._sorted[i], plausible[len(plausible) // 2]
        low, high = float(column[plausible[0]]), float(column[plausible[-1] + 1])
        is_date = self._basis.data.functions.splines[j].fades
        for digits in range(0 if is_date else -math.ceil(math.log10(high - low)) - 1, 300):
            below = round(float(column[middle]) - 10.0**-digits / 2, digits)
            for at in (round(below + 10.0**-digits, digits), below):
                if low <= at < high:
                    return Name((j,), Primitive(STEP, at + 0.0))
        return Name((j,), Primitive(STEP, low))

    def codes(self, posterior: Posterior) -> Iterator[tuple[float, Name]]:
        """Yield each column's likeliest code, after its log Bayes factor.

        The candidates are its two ends and its commonest value. A curve can bend to reach a code,
        so the factor compares the column's own terms with and without that value in the curve.
        """
        basis, weights = self._basis, self._basis.data.sample.weights
        for j, order, column, rises in zip(
            self.features, self._orders, self._sorted, self._rises, strict=True
        ):
            starts, n_seen = np.flatnonzero(np.append(True, rises)), (~np.isnan(column)).sum()
            counts = np.diff(starts, append=n_seen)
            common = [
                c
                for c in sorted({0, len(starts) - 1, int(counts.argmax())})
                if counts[c] >= _CODE_ROWS
            ]
            if not common or len(starts) <= _CODE_VALUES or basis.data.functions.splines[j].fades:
                continue
            rows, curvature = order[:n_seen], posterior.laplace.curvature
            slopes = posterior.residuals + curvature * _own_effect(posterior, j)
            slopes, sizes, mass = (
                np.add.reduceat(a[..., rows], starts, -1) for a in (slopes, curvature, weights)
            )
            values = Values(column[starts], mass)
            ordinary, *coded = (
                _log_evidence(_design(values, code), slopes, sizes, posterior.laplace.coupling)
                for code in ([], *([at] for at in values.distinct[common]))
            )
            # The values are evidence too: a quantity seldom lies far from all the others.
            gaps = np.diff(values.distinct)
            apart = [gaps[max(c - 1, 0) : c + 1].min() for c in common]
            factors = np.add(coded, np.log(gaps.sum() / (gaps.sum() - apart).clip(TINY))) - ordinary
            at = float(values.distinct[common[factors.argmax()]])
            yield float(factors.max()), Name((j,), Primitive(CODE, at))


def _own_effect(posterior: Posterior, feature: int) -> Floats:
    """Return what a feature's line and curve add to each row's score."""
    effect = np.zeros_like(posterior.scores)
    for name in {"lines", "curves"} & set(posterior.blocks):
        is_own = posterior.blocks[name].features == feature
        effect += posterior.weights[name][:, is_own] @ posterior.blocks[name].values[is_own]
    return effect


def _design(values: Values, codes: list[float]) -> Floats:
    """Return a constant, a code's indicator, a line and cosines, at each value."""
    usual = values.without(codes)
    spline, is_code = (
        fit_spline(usual, N_COSINES, clips=True, fades=False),
        np.isin(values.distinct, codes),
    )
    functions = spline(values.distinct)
    functions -= np.average(functions[:, ~is_code], axis=1, weights=usual.mass)[:, None]
    functions[1:] /= np.arange(1, len(functions))[:, None]
    return np.vstack([np.full(len(is_code), 10.0), 2.0 * is_code, functions * ~is_code])


def _log_evidence(design: Floats, slopes: Floats, sizes: Floats, coupling: float) -> float:
    """Return the log marginal likelihood of a `_design`, summed over some prior variances."""
    lines, curves = (each.ravel() for each in np.meshgrid(*[np.geomspace(0.003, 3, 5)] * 2))
    deviations = np.ones((len(lines), 1, len(design)))
    deviations[:, 0, 2], deviations[:, 0, 3:] = lines, curves[:, None]
    gram = (design * sizes[:, None]) @ design.T * deviations[..., None] * deviations[:, :, None]
    hessians, gradients = gram + np.eye(len(design)), slopes @ design.T * deviations
    fits = np.vecdot(gradients, np.linalg.solve(hessians, gradients[..., None])[..., 0])
    return float(
        np.logaddexp.reduce((fits - np.linalg.slogdet(hessians)[1] / coupling).sum(axis=1) / 2)
    )
