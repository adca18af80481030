"""Fitting a score's intercepts, and its scale, to some rows by maximum likelihood."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gecpgm.common.types import TINY, Floats
from gecpgm.data import Sample
from gecpgm.data.repeats import independent
from gecpgm.fitting.smooth.laplace import coupled_curvature
from gecpgm.fitting.solvers.loss import Targets, log_loss, probabilities
from gecpgm.fitting.solvers.newton import blend
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Bands, Layout


def _intercepts(scores: Floats) -> Floats:
    """Return a source of evidence for each output, which adds 1 to its score."""
    return np.eye(len(scores))[:, :, None].repeat(scores.shape[1], axis=2)


def best_shift(scores: Floats, targets: Targets) -> Floats:
    """Return what to add to each output's scores, so that they predict the classes' totals."""
    start = -scores.mean(axis=1)
    return start + blend(_intercepts(scores), scores + start[:, None], targets, 1e-6).parameters


def best_scale_and_shift(scores: Floats, offset: Floats, targets: Targets) -> tuple[float, Floats]:
    """Return the `scale` and `shift` under which ``offset + scale * scores + shift`` fits best."""
    mean = scores.mean(axis=1)
    deviation = float((scores - mean[:, None]).std())
    if deviation < 1e-9:  # the score says nothing of these rows, so they say nothing of its scale
        return 1.0, best_shift(offset + scores, targets)
    sources = np.vstack([[(scores - mean[:, None]) / deviation], _intercepts(scores)])
    solution = blend(sources, offset, targets)
    if not solution.converged or log_loss(solution.scores, targets) < 1e-6 * targets.totals.sum():
        raise ValueError(
            "The model's score parts these rows' classes without an error, so no scale is best. "
            "Recalibrate on more rows."
        )
    scale = float(solution.parameters[0]) / deviation
    if scale <= 0:
        raise ValueError(
            "On these rows the model ranks the classes the wrong way round, which no recalibration "
            "mends. Check the labels, or fit it again."
        )
    return scale, solution.parameters[1:] - scale * mean


def recalibrated_bands(bands: Bands, model: AdditiveModel, sample: Sample, offset: Floats) -> Bands:
    """Add the error of a recalibration on some raw rows to the covariance of a model's weights."""
    if bands.joint is None:
        return bands
    scores, layout, joint = model.scores(sample.table), Layout(model), bands.joint.copy()
    weights = independent(sample).weights
    curvature = coupled_curvature(probabilities(scores + offset), weights[None])[0]
    centres = np.average(scores, axis=1, weights=curvature)
    information = (curvature * (scores - centres[:, None]) ** 2).sum() + TINY
    # The weights move this way with the scale, and the intercept so that the centre stays.
    from_centre = model.contributions.baseline - centres
    along = np.column_stack([from_centre, layout.weights[:, bands.joint_terms]])
    joint += along[:, :, None] * along[:, None] / information
    joint[:, 0, 0] += 1 / curvature.sum(axis=1)
    return replace(bands, joint=joint)
