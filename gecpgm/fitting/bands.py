"""Bands."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gecpgm._types import TINY, Floats, Matrix
from gecpgm.encoding import Sample
from gecpgm.encoding.table import blocks
from gecpgm.fitting.solvers.loss import Targets, probabilities
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import Bands, BlockPrior, Layout
from gecpgm.model.lookups import Curve, cells_of

_MAIN_TERMS, _INTERACTION_TERMS = 300, 200  # in the shared Hessian, whose cost is their square
_ENTRIES, _MOST_ROWS = 2**20, 20_000  # of the design, past which rows are thinned
# EM starts at a moderate prior variance and stops early, so a dropped block keeps some width.
_START, _EM_STEPS = 0.5, 3
_IN_CACHE = 2**15  # entries
_RIDGE = 1e-4  # of a function's variance, as in purification
_JITTER = 1e-10  # of the diagonal: a category's indicators are collinear


class _Rows(NamedTuple):
    values: Matrix
    weights: Floats
    curvature: Floats
    residuals: Floats | None  # (outputs, rows)


def fit_bands(model: AdditiveModel, sample: Sample, prior_variance: float | None = None) -> Bands:
    """From preprocessed training rows. `prior_variance` is a ridge's C, if the fit had one."""
    layout, total = Layout(model), sample.weights.sum()
    width = min(len(layout.terms), _MAIN_TERMS + _INTERACTION_TERMS)
    n_rows = min(_ENTRIES // width, _MOST_ROWS)
    if thinned := len(sample) > n_rows:
        sample = sample.thinned(n_rows)
    weights = sample.weights * (total / sample.weights.sum())
    values = model.functions.transform(sample.table)
    p = probabilities(model.polynomial.on_rows(values, sample.table))
    curvature, factors = _curvature(p, weights)
    residuals = None  # thinned rows would give a gradient of noise
    if model.purification is not None and not thinned:
        residuals = Targets.of(sample.y, weights, sample.n_classes).counts - p * weights
        residuals *= len(p) / max(len(p) - 1, 1)  # on the scale of `curvature`
    rows = _Rows(values, weights, curvature, residuals)
    shares, mean = curvature / curvature.sum(), model.functions.mean
    if sparse.issparse(values):
        spreads = (values.power(2) @ shares - 2 * mean * (values @ shares) + mean**2).clip(0)
    else:
        pieces = blocks(len(mean), len(shares), _IN_CACHE)
        spreads = np.hstack([(values[own] - mean[own, None]) ** 2 @ shares for own in pieces])
    joint = _strongest(layout, spreads)
    roots = _roots(layout, joint, rows, prior_variance) if joint else {}
    cells = [np.empty(0)]
    for lookup in model.polynomial.lookups:
        if isinstance(lookup, Curve):  # its variance is in its feature's terms
            cells.append(np.zeros(len(lookup.edges) + 2))
            continue
        at = cells_of(sample.table.column(lookup.feature), lookup.edges)
        hessian = np.bincount(at, curvature, len(lookup.edges) + 2)[:-1]
        squares, variance = (lookup.weights**2).mean(), _START
        for _ in range(_EM_STEPS):
            variance = squares + (1 / (hessian + 1 / variance)).mean()
        # Centring takes away the more of a cell's variance, the more rows it holds.
        cells.append(
            np.append((1 - hessian / curvature.sum()).clip(0) / (hessian + 1 / variance), 0)
        )
    summed = float(curvature.sum())
    return Bands(roots, spreads, summed, prior_variance, np.concatenate(cells), factors)


def _curvature(p: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each row's for the average output, and how much more variance each output has."""
    each = (p * (1 - p)).clip(_JITTER) * weights
    if (k := len(p)) == 1:
        return each[0], np.ones(1)
    # A class's score is measured from the mean of all. One with less than a row's worth of
    # curvature is held by its prior.
    inverse = 1 / each.sum(axis=1).clip(1)
    contrasts = (np.eye(k) - 1 / k) ** 2 @ inverse * k / (k - 1)
    return each.mean(axis=0) * (k / (k - 1)) ** 2, contrasts * max(each.sum() / k, 1)


def _strongest(layout: Layout, spreads: Floats) -> list[int]:
    """The parts that share the Hessian, ascending."""
    parts, spreads = layout.model.contributions, np.append(spreads, 1.0)
    variances = layout.squares * spreads[layout.terms.factors].prod(axis=0)
    order = np.argsort(-np.bincount(layout.part, variances, parts.n_parts), kind="stable")
    sizes, found = np.bincount(layout.part, minlength=parts.n_parts), []
    is_main = order < parts.n_features
    for own, most in ((order[is_main], _MAIN_TERMS), (order[~is_main], _INTERACTION_TERMS)):
        own = own[sizes[own] <= most]
        found += own[np.cumsum(sizes[own]) <= most].tolist()
    return sorted(found)


def _roots(
    layout: Layout, joint: list[int], rows: _Rows, prior_variance: float | None
) -> dict[int, Floats]:
    chosen = np.flatnonzero(np.isin(layout.part, joint))
    chosen = chosen[np.argsort(layout.part[chosen], kind="stable")]
    starts = np.append(np.searchsorted(layout.part[chosen], joint), len(chosen))
    spans = dict(zip(joint, map(slice, starts, starts[1:]), strict=True))
    design, fitted = layout.design(rows.values, chosen), layout.weights[:, chosen]
    moved, errors = {}, {}
    for part, own in spans.items() if layout.model.purification is not None else ():
        removed = layout.removed(rows.values, part)
        gram = (removed * rows.weights) @ removed.T
        projection = np.linalg.inv(gram + np.diag(_RIDGE * gram.diagonal() + _JITTER)) @ removed
        moved[part] = (projection * rows.weights) @ design[own].T
        design[own] -= moved[part].T @ removed
        squares = ((fitted[:, own] @ design[own]) ** 2).mean(axis=0)
        errors[part] = (projection * (rows.weights * squares)) @ projection.T  # the sandwich
    shared = _shared_root(design, fitted, layout.prior(chosen), rows, prior_variance)
    covariances, n_features = {}, layout.model.contributions.n_features
    for part, own in spans.items():
        mapped = shared[:, own]
        n_removed = 1 if part < n_features else 1 + len(layout.functions_of(part))
        taken = -mapped @ moved[part].T if part in moved else np.zeros((len(shared), n_removed))
        both = np.hstack([taken, mapped])
        covariances[part] = both.T @ both
    owner = layout.model.functions.owner
    for part, error in errors.items():
        covariances[part][: len(error), : len(error)] += error
        if part >= n_features:  # its features get what it loses
            owners = owner[layout.functions_of(part)]
            for feature in set(owners.tolist()) & set(joint):
                at = 1 + np.flatnonzero(owners == feature)
                covariances[feature][1 : 1 + len(at), 1 : 1 + len(at)] += error[np.ix_(at, at)]
    roots: dict[int, Floats] = {}
    for width in set(map(len, covariances.values())):  # most are tiny, so one call takes many
        alike = [part for part in joint if len(covariances[part]) == width]
        sizes, vectors = np.linalg.eigh([covariances[part] for part in alike])
        roots.update(zip(alike, vectors * np.sqrt(sizes.clip(0))[:, None], strict=True))
    return {part: roots[part] for part in joint}


def _shared_root(
    design: Floats, fitted: Floats, prior: BlockPrior, rows: _Rows, prior_variance: float | None
) -> Floats:
    """R, where R'R is the posterior's second moment about the fitted weights."""
    design = design - (design @ rows.curvature / rows.curvature.sum())[:, None]  # the intercept
    gradient = None if rows.residuals is None else rows.residuals @ design.T
    design *= np.sqrt(rows.curvature)
    hessian, variances = design @ design.T, prior.shapes * (prior_variance or _START)
    for _ in range(1 if prior_variance else 1 + _EM_STEPS):
        root, step = _inverse_root(hessian, variances), np.zeros_like(fitted)
        if gradient is not None:
            step = (gradient - fitted / variances) @ root.T @ root
        at_mean = prior._replace(squares=((fitted + step) ** 2).mean(axis=0))
        variances = at_mean.updated((root**2).sum(axis=0))
    return np.vstack([root, step / np.sqrt(len(step))])


def _inverse_root(hessian: Floats, prior_variances: Floats) -> Floats:
    """R, where R'R is the posterior covariance."""
    added = 1 / prior_variances + _JITTER * hessian.diagonal() + TINY
    lower = linalg.cholesky(hessian + np.diag(added), lower=True)
    return linalg.lapack.dtrtri(lower, lower=True)[0]
