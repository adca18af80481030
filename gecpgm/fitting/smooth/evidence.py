"""The one test of a block of terms: its Bayes factor, from the posterior's normal approximation.

It compares the marginal likelihood with the block and without it, given all else that is fitted.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.fitting.smooth.blocks import Block, Cells
from gecpgm.fitting.smooth.posterior import Posterior

_VARIANCES = np.geomspace(0.01, 10, 7)  # a block's possible variances, equally likely a priori
_LEAST_CANDIDATES, _MARGIN = 20, 1.0  # the threshold is the log of the candidates, plus this margin


def threshold(n_candidates: int) -> float:
    """Return the log Bayes factor that a block must exceed, as one of so many candidates."""
    return float(np.log(max(n_candidates, _LEAST_CANDIDATES)) + _MARGIN)


def _bayes_factor(squares: Floats, sizes: Floats, coupling: float) -> tuple[float, float]:
    """Return a block's log Bayes factor, and its likeliest variance.

    In the eigenvectors of the block's residual Gram matrix, `squares` are the squared slopes of
    the log likelihood and `sizes` its curvatures, both without the block in the model.
    """
    variances = _VARIANCES[:, None]
    spread = 1 + variances * sizes.ravel().clip(0)
    logs = (variances * squares.ravel() / spread - np.log(spread) / coupling).sum(axis=1) / 2
    return float(np.logaddexp.reduce(logs) - np.log(len(logs))), float(_VARIANCES[logs.argmax()])


def of_absent(posterior: Posterior, block: Block) -> tuple[float, float]:
    """Return the log Bayes factor of a block that a posterior lacks, and its likeliest variance.

    A row is in one cell, so the Gram matrix of cells is a histogram, and is taken for the residual
    one. That understates their factor.
    """
    if not isinstance(block, Cells):
        return Absent(posterior, {"": block}).test("")
    slopes, sizes = (
        block.adjoint(posterior.residuals),
        block.mean_squares(posterior.laplace.curvature.T),
    )
    return _bayes_factor(slopes**2, sizes.T, posterior.laplace.coupling)


class Absent:
    """Tests blocks that a posterior lacks, by its normal approximation and without refitting.

    After `add`, later tests are conditional on the added block (Tipping and Faul, 2003), so that
    two blocks cannot claim one interaction.
    """

    def __init__(self, posterior: Posterior, blocks: Mapping[Any, Block]) -> None:
        self._coupling = posterior.laplace.coupling
        ends = np.cumsum([len(block) for block in blocks.values()]).tolist()
        self._spans = dict(zip(blocks, map(slice, [0, *ends], ends), strict=False))
        nothing = np.empty((0, len(posterior.sample)), np.float32)
        designs = [block.design() for block in blocks.values()]
        design = designs[0] if len(designs) == 1 else np.vstack([nothing, *designs])
        del designs
        self._slopes = (posterior.residuals.astype(design.dtype) @ design.T).astype(float)
        self._gram = posterior.laplace.absent_gram(design) if blocks else design

    def test(self, name: Hashable) -> tuple[float, float]:
        """Return a block's log Bayes factor, and its likeliest variance."""
        span = self._spans[name]
        sizes, vectors = np.linalg.eigh(self._gram[:, span, span])
        squares = (self._slopes[:, None, span] @ vectors)[:, 0] ** 2
        return _bayes_factor(squares, sizes, self._coupling)

    def add(self, name: Hashable, variance: float) -> None:
        span = self._spans[name]
        inner = self._gram[:, span, span] + np.eye(span.stop - span.start) / variance
        gain = np.linalg.solve(inner, self._gram[:, span])
        self._slopes -= (self._slopes[:, None, span] @ gain)[:, 0]
        self._gram -= self._gram[:, :, span] @ gain


def of_fitted(posterior: Posterior, name: Hashable, needed: float) -> tuple[float, Posterior]:
    """Return a fitted block's log Bayes factor and, unless it passes, the posterior without it.

    The normal approximation understates a block that nearly separates the classes (Hauck and
    Donner, 1977). So before one fails, its gain in fit is measured by refitting without it.
    """
    block, laplace = posterior.blocks[name], posterior.laplace
    design, variance = block.design(), posterior.prior.variances.of_block(name, block)
    sizes, vectors = np.linalg.eigh(laplace.residual_gram(design))
    slopes = posterior.weights[name] / (variance * block.scales)
    squares = (slopes[:, None] @ vectors)[:, 0] ** 2
    # The share of its prior variance that each direction keeps. On a long table the difference is
    # lost to rounding, but it cannot be less than if no other block explained anything.
    alone = np.array(
        [(design * curvature) @ design.T for curvature in laplace.curvature.astype(design.dtype)]
    )
    least = 1 / (1 + variance * (vectors * (alone @ vectors)).sum(axis=1).clip(0))
    unexplained = np.maximum(1 - variance * sizes, least)
    factor, _ = _bayes_factor(
        squares / unexplained**2, (1 / unexplained - 1) / variance, laplace.coupling
    )
    if factor > needed:
        return factor, posterior
    without = posterior.without(name)
    factor += without.objective - posterior.objective - variance * (squares / unexplained).sum() / 2
    return factor, posterior if factor > needed else without
