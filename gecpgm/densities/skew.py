"""Transform each skewed numeric column so that it is nearly Gaussian."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from gecpgm.common.types import TINY, Floats, Ints
from gecpgm.data import Sample, Table
from gecpgm.data.privacy import round_rising, round_to_gaps

# Scales are tried at these quantiles of the distances from the centre. A smaller scale
# would win without bound on a column with many ties at the centre.
_SCALE_QUANTILES = (0.01, 0.1, 0.5, 0.9)
_STRAIGHT = 100.0  # at this many times the greatest distance, asinh is a line to 5 digits


@dataclass(frozen=True)
class Unskewing:
    """The transform ``z = asinh((x - centre) / scale)``, which reduces a column's skew.

    This is Johnson's (1949) unbounded system. It is a logarithm far from the centre, and maps the
    whole line onto itself.
    """

    features: Ints
    centres: Floats
    scales: Floats

    def forward(self, values: Floats) -> Floats:
        result = values.astype(float)
        result[:, self.features] = np.arcsinh(self._standard(values))
        return result

    def inverse(self, values: Floats) -> Floats:
        result = values.copy()
        result[:, self.features] = self.centres + self.scales * np.sinh(values[:, self.features])
        return result

    def log_jacobian(self, values: Floats) -> Floats:
        """Return, for each row, the sum of log dz/dx over its observed numbers."""
        return -np.nansum(np.log(self.scales * np.hypot(1, self._standard(values))), axis=1)

    def apply(self, sample: Sample) -> Sample:
        table = sample.table
        values = self.forward(table.dense())
        return replace(sample, table=Table(values, table.n_levels, table.has_missing))

    def _standard(self, values: Floats) -> Floats:
        return (values[:, self.features] - self.centres) / self.scales


def learn_unskewing(sample: Sample, features: Ints) -> Unskewing:
    """Choose each feature's asinh transform by maximum likelihood.

    The transformed feature is taken to be Gaussian in each class, with one shared variance.
    """
    if sample.table.is_sparse:
        raise ValueError('numbers="skewed" needs a dense X. Pass X.toarray().')
    chosen = np.array([_likeliest(sample.table.column(j), sample) for j in features])
    centres, scales = chosen.reshape(-1, 2).T
    return Unskewing(features, centres, scales)


def _likeliest(column: Floats, sample: Sample) -> tuple[float, float]:
    seen = ~np.isnan(column)
    x, y, weights = column[seen].astype(float), sample.y[seen], sample.weights[seen]
    if not len(x) or np.ptp(x) == 0:
        return 0.0, 1.0
    weights = weights / weights.sum()
    totals = np.bincount(y, weights)

    def loss(candidate: tuple[float, float]) -> float:
        centre, scale = candidate
        standard = (x - centre) / scale
        z = np.arcsinh(standard)
        variance = weights @ (z - np.bincount(y, weights * z)[y] / totals[y]) ** 2
        return 0.5 * np.log(max(variance, TINY)) + weights @ np.log(scale * np.hypot(1, standard))

    candidates = []
    least, median, greatest = round_rising(np.quantile(x, np.linspace(0, 1, 21)))[::10]
    for centre in (0.0, median, least, greatest):
        distances = abs(x - centre)[x != centre]
        scales = np.append(_STRAIGHT * distances.max(), np.quantile(distances, _SCALE_QUANTILES))
        candidates += [(float(centre), float(scale)) for scale in round_to_gaps(scales, scales)]
    return min(candidates, key=loss)
