"""Leaving out the columns, and the curves, whose variance is more likely 0 than not.

A share of the columns is taken to matter, and the variance that each of those adds to the score to
be log-normal: a spike and a slab (Mitchell and Beauchamp, 1988). The share and the slab's centre
are integrated out (Scott and Berger, 2010). So a few strong columns among many idle ones raise the
bar for all, and many weak ones lower it. Each column's Bayes factor comes from the posterior's
covariance, given the other columns.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.data.table import blocks
from gecpgm.fitting.smooth.basis import CURVED
from gecpgm.fitting.smooth.blocks import Block, Cells
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.prior import LEVEL_DEVIATION
from gecpgm.fitting.smooth.search import tested_in, threshold
from gecpgm.fitting.solvers.loss import log_loss

_LOG_VARIANCES = np.arange(-12.0, 5.0)  # of what one column adds to the score
_SLAB_DEVIATION = 1.25  # of that log variance, among the columns that matter
FORGONE = 0.01  # of the log loss: the most that is given up for a simpler model


class _Evidence(NamedTuple):
    """What the rows say of some standardised weights, were those not in the model.

    The weights are rotated so that each can be judged alone. The arrays have one shape.
    """

    features: Ints
    slopes: Floats  # of the log likelihood
    curvatures: Floats


def selected(posterior: Posterior) -> Posterior:
    """Return the posterior without its idle columns, and with lines in place of idle curves."""
    cliques = tested_in(posterior)
    interacting = {j for name in cliques for j in name.clique}
    bending = {j for name in cliques if name.form == CURVED for j in name.clique}
    main = [
        name
        for name, block in posterior.blocks.items()
        if name not in cliques and (block.features is not None or isinstance(block, Cells))
    ]
    posterior = _without_idle(posterior, main, interacting)
    return _without_idle(posterior, {"curves"} & set(posterior.blocks), bending)


def _features_of(block: Block) -> Ints:
    return (
        np.full(len(block), block.feature)
        if isinstance(block, Cells)
        else np.asarray(block.features)
    )


def _without_idle(
    posterior: Posterior, names: Collection[Hashable], needed: Collection[int]
) -> Posterior:
    """Take the idle features, unless they are `needed`, out of the named blocks."""
    if not names:
        return posterior
    every = zip(posterior.blocks, posterior.laplace.blocks, strict=True)
    tested = {name: block for name, block in every if name in names}
    owners = {name: _features_of(block) for name, block in tested.items()}
    shares = posterior.sample.weights / posterior.sample.weights.sum()
    variances = np.zeros(posterior.sample.table.n_features)
    for name, block in tested.items():
        np.add.at(variances, owners[name], block.mean_squares(shares))
    held = variances > 0
    expected = max(block.hyperprior.variance for block in tested.values())

    def keeping(features: Bools) -> Posterior:
        return posterior.keeping({name: features[owner] for name, owner in owners.items()})

    coupling = posterior.laplace.coupling
    table = _tabulated(_fitted(posterior, names), variances, coupling)
    chances, gains = np.ones((2, len(held)))
    chances[held], gains[held] = _chances_and_gains(table[0, held], table[1, held], expected)
    chances[list(needed)] = 1
    kept = chances >= 0.5
    if kept.all() or gains[~kept].sum() > FORGONE * log_loss(posterior.scores, posterior.targets):
        return posterior
    # Two columns that say the same are each idle given the other, so the absent are tested again.
    fewer, missed = keeping(kept), np.zeros_like(kept)
    for block in tested.values():
        log_factors = _tabulated([_absent(fewer, block)], variances, coupling)[0]
        missed |= logsumexp(log_factors, axis=1, b=1 / len(_LOG_VARIANCES)) > threshold(held.sum())
    return keeping(kept | missed) if (missed & ~kept).any() else fewer


def _fitted(posterior: Posterior, names: Collection[Hashable]) -> Iterator[_Evidence]:
    """Yield the evidence on each feature's weights in some blocks, from their covariance."""
    laplace, owners, standardised = posterior.laplace, [], posterior.standardised
    for name, block in zip(posterior.blocks, laplace.blocks, strict=True):
        is_joint = name in names and block.features is not None
        owners.append(_features_of(block) if is_joint else np.full(len(block), -1))
        if name in names and isinstance(block, Cells):
            weights, variances = (
                posterior.weights[name] / block.scales,
                laplace.cell_variances(block),
            )
            yield _Evidence(_features_of(block), weights / variances, 1 / variances - 1)
    owner = np.concatenate(owners)
    by_feature = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
    sizes = np.bincount(owner[by_feature])[owner[by_feature]]
    for size in np.unique(sizes):
        alike = by_feature[sizes == size].reshape(-1, size)
        for chunk in blocks(len(alike), size * min(len(posterior.sample), 2000), 2**23):
            variances, vectors = np.linalg.eigh(laplace.covariances(alike[chunk]))
            rotated = (standardised[:, alike[chunk], None] * vectors).sum(axis=2)
            variances = variances.clip(1e-9, 1)
            yield _Evidence(owner[alike[chunk]], rotated / variances, 1 / variances - 1)


def _absent(posterior: Posterior, block: Block) -> _Evidence:
    """Return the evidence on each weight of a block alone, from a posterior's residuals."""
    curvatures = block.mean_squares(posterior.laplace.curvature.T).T
    return _Evidence(_features_of(block), block.adjoint(posterior.residuals), curvatures)


def _tabulated(evidence: Iterable[_Evidence], variances: Floats, coupling: float) -> Floats:
    """Return each feature's log Bayes factor, and the nats that it would gain, if it mattered.

    The shape is (2, features, `_LOG_VARIANCES`). `variances` holds what each feature adds to the
    score under the prior as it is.
    """
    log_factors, gains = table = np.zeros((2, len(variances), len(_LOG_VARIANCES)))
    for features, slopes, curvatures in evidence:
        growth = np.exp(_LOG_VARIANCES) / variances[features, None].clip(1e-100)
        for slope, curvature in zip(slopes[..., None], curvatures[..., None], strict=True):
            spread = 1 + growth * curvature
            weights = growth * slope / spread
            np.add.at(log_factors, features, (slope * weights - np.log(spread) / coupling) / 2)
            np.add.at(gains, features, curvature * weights**2 / 2)
    return table


def _chances_and_gains(
    log_factors: Floats, gains: Floats, expected: float
) -> tuple[Floats, Floats]:
    """Return each feature's chance of mattering, and what its posterior mean would gain.

    A priori, those that matter add about the variance `expected` to the score between them.
    """
    n_features = len(log_factors)
    shares = np.append(0, np.geomspace(0.5 / n_features, 1, 11))[:, None, None]
    centres = np.log(expected / (shares[:, 0] * n_features).clip(1))
    log_prior = log_softmax(-(((_LOG_VARIANCES - centres) / LEVEL_DEVIATION) ** 2) / 2, axis=1)
    log_prior[[0, -1]] += np.log(10)  # none, some and all are equally likely
    slabs = softmax(-(((_LOG_VARIANCES - _LOG_VARIANCES[:, None]) / _SLAB_DEVIATION) ** 2) / 2, 1)
    top = log_factors.max(axis=1).clip(0)
    factors = np.exp(log_factors.T - top)  # (variances, features)
    either = (shares * (slabs @ factors) + (1 - shares) * np.exp(-top)).clip(1e-300)
    posterior = softmax(log_prior + np.log(either).sum(axis=2))  # (shares, centres)
    chances = slabs.T @ (posterior[:, :, None] * shares / either).sum(axis=0) * factors
    return chances.sum(axis=0), (chances * np.sqrt(gains.T)).sum(axis=0) ** 2
