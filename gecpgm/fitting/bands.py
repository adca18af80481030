"""The covariances behind `effect`'s bands, by Laplace's approximation at the fitted model.

The prior variances are the fit's own, and the strongest parts share one Hessian: the Bayesian
intervals of Wahba (1983) and Marra and Wood (2012). The smooth model's error has two more sources:
its shrinkage toward 0, and the sampling error of its purification.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gecpgm.common.kernels import kernel
from gecpgm.common.types import TINY, Floats, Matrix
from gecpgm.data import Sample
from gecpgm.fitting.smooth.posterior import flattening
from gecpgm.fitting.solvers.loss import probabilities
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.bands import JITTER, Bands, Layout, regularised
from gecpgm.model.lookups import Curve, cells_of
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.terms import Terms

_MAIN_TERMS, _INTERACTION_TERMS = 300, 200  # in the shared Hessian, whose cost is their square
_ENTRIES, _MOST_ROWS = 2**20, 20_000  # of the design, past which rows are thinned
_LOG_VARIANCE_ERROR = 1.4  # the standard error of a log variance with one degree of freedom
_LEAST_VARIANCE = 1e-12  # the prior variance given to a term that the fit left out


class _Rows(NamedTuple):
    values: Matrix
    weights: Floats
    curvature: Floats


def fit_bands(model: AdditiveModel, sample: Sample, prior: Polynomial) -> Bands:
    """Compute the posterior covariances of a fitted model's weights, for `effect`'s intervals.

    `sample` must be preprocessed. The weights of `prior` are the prior variances of the model's
    weights.
    """
    layout, total = Layout(model), sample.weights.sum()
    width = min(len(layout.terms), _MAIN_TERMS + _INTERACTION_TERMS)
    n_rows = min(_ENTRIES // width, _MOST_ROWS)
    sample = sample.thinned(n_rows)
    weights = sample.weights * (total / sample.weights.sum())
    values = model.functions.transform(sample.table)
    p = probabilities(model.polynomial.on_rows(values, sample.table))
    curvature, factors = _curvature(p, weights)
    shares, mean = curvature / curvature.sum(), model.functions.mean
    if sparse.issparse(values):
        spreads = (values.power(2) @ shares - 2 * mean * (values @ shares) + mean**2).clip(0)
    else:
        spreads = np.empty(len(mean))
        _mean_squares(values, np.require(mean, float, ["C", "W"]), shares, spreads)
    spreads = np.append(spreads, 1.0)[layout.terms.factors].prod(axis=0)
    terms, (own_places, places) = Terms.merge([layout.terms, prior.terms])
    variances = np.bincount(places, prior.weights[0], len(terms))[own_places].clip(_LEAST_VARIANCE)
    if model.purification is not None:  # it moves weight to terms whose own prior may be narrow
        variances = np.maximum(variances, (layout.weights**2).mean(axis=0))
    joint = _strongest(layout, spreads)
    roots = _roots(layout, joint, _Rows(values, weights, curvature), variances) if joint else {}
    by_feature = {lookup.feature: lookup.weights[0] for lookup in prior.lookups}
    cells = [np.empty(0)]
    for lookup in model.polynomial.lookups:
        if isinstance(lookup, Curve):  # its variance is in its feature's terms
            cells.append(np.zeros(len(lookup.edges) + 2))
            continue
        at = cells_of(sample.table.column(lookup.feature), lookup.edges)
        hessian = np.bincount(at, curvature, len(lookup.edges) + 2)[:-1]
        # Centring takes away the more of a cell's variance, the more rows it holds.
        kept = (1 - hessian / curvature.sum()).clip(0)
        cells.append(np.append(kept / (hessian + 1 / by_feature[lookup.feature]), 0))
    independent = 1 / (curvature.sum() * spreads + 1 / variances)
    return Bands(roots, independent, np.concatenate(cells), factors)


@kernel
def _mean_squares(values: Floats, centres: Floats, shares: Floats, out: Floats) -> None:
    """Write each function's mean squared distance from its centre."""
    for j in range(len(values)):
        total = 0.0
        for r in range(len(shares)):
            distance = values[j, r] - centres[j]
            total += shares[r] * distance * distance
        out[j] = total


def _curvature(p: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return each row's weighted p (1 - p), averaged over the outputs, and a factor an output.

    The factor turns a variance found from that average into the output's own.
    """
    each = (p * (1 - p)).clip(JITTER) * weights
    if (k := len(p)) == 1:
        return each[0], np.ones(1)
    # A class's score is measured from the mean of all, and is the less sure the more rarely it
    # rivals the others. A row's worth of curvature stands for the prior.
    hessian = np.diag(p @ weights) - (p * weights) @ p.T + np.eye(k)
    average = each.mean(axis=0) * (k / (k - 1)) ** 2
    return average, (np.linalg.inv(hessian).diagonal() - 1 / k) * max(average.sum(), 1)


def _strongest(layout: Layout, spreads: Floats) -> list[int]:
    """Return the strongest features and interactions, ascending, which share one Hessian."""
    parts, variances = layout.model.contributions, (layout.weights**2).mean(axis=0) * spreads
    order = np.argsort(-np.bincount(layout.part, variances, parts.n_parts), kind="stable")
    sizes, found = np.bincount(layout.part, minlength=parts.n_parts), []
    is_main = order < parts.n_features
    for own, most in ((order[is_main], _MAIN_TERMS), (order[~is_main], _INTERACTION_TERMS)):
        own = own[sizes[own] <= most]
        found += own[np.cumsum(sizes[own]) <= most].tolist()
    return sorted(found)


def _roots(
    layout: Layout, joint: list[int], rows: _Rows, prior_variances: Floats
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
        projection = np.linalg.inv(regularised(gram)) @ removed
        moved[part] = (projection * rows.weights) @ design[own].T
        design[own] -= moved[part].T @ removed
        squares = ((fitted[:, own] @ design[own]) ** 2).sum(axis=0) / max(len(fitted) - 1, 1)
        errors[part] = (projection * (rows.weights * squares)) @ projection.T  # the sandwich
    shared = _shared_root(design, rows.curvature, prior_variances[chosen])
    if layout.model.purification is not None:  # the smooth model
        shared = np.vstack([shared, _shrinkage(shared, fitted, prior_variances[chosen], rows)])
    covariances, n_features = {}, layout.model.contributions.n_features
    for part, own in spans.items():
        mapped = shared[:, own]
        if part in moved:
            both = np.hstack([-mapped @ moved[part].T, mapped])
            covariances[part] = both.T @ both
        else:
            n_removed = 1 if part < n_features else 1 + len(layout.functions_of(part))
            covariances[part] = np.zeros((n_removed + mapped.shape[1],) * 2)
            covariances[part][n_removed:, n_removed:] = mapped.T @ mapped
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


def _shrinkage(root: Floats, fitted: Floats, prior_variances: Floats, rows: _Rows) -> Floats:
    """Return the error that shrinkage toward 0 adds, as more rows for the covariance's `root`.

    The prior variances are estimates, which counts through the slope of the weights in their
    logarithm (Kass and Steffey, 1989). And weights that predict well are flatter than the true
    ones, since they allow for their own errors.
    """
    slopes, n_outputs = fitted / prior_variances @ root.T @ root, len(fitted)
    freedom = (1 - (root**2).sum(axis=0) / prior_variances).sum()
    of_a_contrast = 1 if n_outputs == 1 else 2 * n_outputs / (n_outputs - 1)
    flattened = flattening(of_a_contrast * freedom / rows.curvature.sum())
    further = _LOG_VARIANCE_ERROR * slopes + (1 / flattened - 1) * fitted
    return further / np.sqrt(max(n_outputs - 1, 1))


def _shared_root(design: Floats, curvature: Floats, prior_variances: Floats) -> Floats:
    """Return R, where R'R is the weights' posterior covariance. `design` is overwritten."""
    design -= (design @ curvature / curvature.sum())[:, None]  # the intercept
    design *= np.sqrt(curvature)
    hessian = design @ design.T
    added = 1 / prior_variances + JITTER * hessian.diagonal() + TINY
    hessian[np.diag_indices_from(hessian)] += added
    lower = linalg.cholesky(hessian.T, lower=True, overwrite_a=True)
    return linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
