"""The uncertainty of each part of an additive model, by one Laplace approximation.

The strongest parts share one Hessian at the fitted scores, and each keeps a root of its block of
the inverse: the Bayesian intervals of Wahba (1983) and Marra and Wood (2012). The terms of the
other parts, and the cells of lookups, are taken as independent. A constrained feature's curve
has the band of the nearest sum of that feature's functions, taken as unconstrained.

A purified model's error has two more sources: its distance from the posterior mean, since
averaging and pruning shrink it, and the sampling error of the purification itself.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from gecpgm._types import TINY, Floats, Ints, Matrix
from gecpgm.bases.functions import Kind
from gecpgm.bases.lookups import Curve, cells_of
from gecpgm.bases.matrices import as_dense
from gecpgm.bases.terms import ALONE, Terms
from gecpgm.encoding import Sample, Table
from gecpgm.encoding.table import blocks
from gecpgm.ensemble.additive import AdditiveModel
from gecpgm.ensemble.contributions import interactions_of
from gecpgm.ensemble.slopes import functions_at
from gecpgm.solvers.loss import Targets, probabilities

_MAIN_TERMS, _INTERACTION_TERMS = 300, 200  # in the shared Hessian, whose cost is their square
_ENTRIES, _MOST_ROWS = 2**20, 20_000  # of the design, past which rows are thinned
# EM starts at a moderate prior variance and stops early, so a dropped block keeps some width.
_START, _EM_STEPS = 0.5, 3
_IN_CACHE = 2**15  # entries
_RIDGE = 1e-4  # of a function's variance, as in purification
_JITTER = 1e-10  # of the diagonal: a category's indicators are collinear


def _nearest_weights(model: AdditiveModel, curve: Curve) -> Floats:
    """(outputs, the feature's functions): least squares at the curve's knots and at missing."""
    values = functions_at(model, curve.feature, np.append(curve.edges, np.nan))
    values = values - values.mean(axis=1, keepdims=True)
    gram, moments = values @ values.T, values[:, :-1] @ curve.weights.T
    return np.linalg.solve(gram + np.diag(_RIDGE * gram.diagonal() + _JITTER), moments).T


class Layout:
    """Which terms belong to each part, with their weights and the scales of their priors."""

    def __init__(self, model: AdditiveModel) -> None:
        self.model, functions, polynomial = model, model.functions, model.polynomial
        products = polynomial.terms[polynomial.is_product]
        linear = polynomial.linear_weights(len(functions))
        if model.purification is not None:
            np.add.at(linear.T, model.contributions.entries[1], model.purification.weights.T)
        for curve in polynomial.lookups:
            if isinstance(curve, Curve):
                linear[:, functions.positions_of([curve.feature])] += _nearest_weights(model, curve)
        self.terms = Terms.join([Terms.of(np.arange(len(functions))), products])
        self.part = np.append(functions.owner, interactions_of(products, functions)[1])
        self.weights = np.hstack([linear, polynomial.weights[:, polynomial.is_product]])
        self.squares = (self.weights**2).mean(axis=0)
        cosine = functions.kind == Kind.COSINE
        self._scales = np.append(np.where(cosine, 1 / functions.index.clip(1), 1.0), 1.0)
        self._cosine = np.append(cosine, False)

    def prior(self, chosen: Ints) -> BlockPrior:
        """A part's straight terms are one block, and its curved ones another."""
        factors = self.terms[chosen].factors
        keys = 2 * self.part[chosen] + self._cosine[factors].any(axis=0)
        shapes = self._scales[factors].prod(axis=0) ** 2
        return BlockPrior(np.unique(keys, return_inverse=True)[1], shapes, self.squares[chosen])

    def functions_of(self, part: int) -> Ints:
        """Those of an interaction's features."""
        parts = self.model.contributions
        members = parts.members[part - parts.n_features]
        return parts.functions.positions_of(members[members != ALONE].tolist())

    def centred(self, values: Matrix, own: Ints) -> Floats:
        found = as_dense(values[own])
        return found - self.model.functions.mean[own, None]

    def design(self, values: Matrix, chosen: Ints) -> Floats:
        """(terms, rows), measured from the mean row as `Contributions` does."""
        factors = self.terms[chosen].factors
        used = np.unique(factors[factors != ALONE])
        terms = Terms(*np.where(factors == ALONE, ALONE, np.searchsorted(used, factors)))
        centred, mean = self.centred(values, used), self.model.functions.mean[used, None]
        found = terms.evaluate(centred)
        if (triple := terms.third != ALONE).any():
            found[triple] = terms[triple].evaluate(centred + mean) - terms[triple].evaluate(mean)
        return found

    def removed(self, values: Matrix, part: int) -> Floats:
        """What purification takes out of a part: a constant, and an interaction's features."""
        ones = np.ones((1, values.shape[1]))
        if part < self.model.contributions.n_features:
            return ones
        return np.vstack([ones, self.centred(values, self.functions_of(part))])


class BlockPrior(NamedTuple):
    """A term's prior variance is its block's times its shape."""

    block: Ints
    shapes: Floats
    squares: Floats  # of the fitted weights

    def updated(self, posterior_variances: Floats) -> Floats:
        """One step of EM."""
        moments = (self.squares + posterior_variances) / self.shapes
        block_variances = np.bincount(self.block, moments) / np.bincount(self.block)
        return block_variances[self.block] * self.shapes


@dataclass(frozen=True)
class Bands:
    """Variances are those of the average output, until `class_factors` multiplies them."""

    roots: dict[int, Floats]  # part -> a square, over `Layout.removed` and then its terms
    spreads: Floats  # (functions,): mean squares, weighted by curvature
    curvature: float  # summed over the rows
    prior_variance: float | None  # None: learned for each block
    cell_variances: Floats  # of each lookup's cells and its missing one, end to end
    class_factors: Floats  # (outputs,)

    def deviations(self, model: AdditiveModel, part: int, table: Table, output: int) -> Floats:
        """The posterior deviation of a part, at each row of a preprocessed table."""
        layout, values = Layout(model), model.functions.transform(table)
        chosen = np.flatnonzero(layout.part == part)
        design = layout.design(values, chosen)
        if part in self.roots:
            rows = np.vstack([layout.removed(values, part), design])
            variances = ((self.roots[part].T @ rows) ** 2).sum(axis=0)
        else:
            variances = self._independent(layout, chosen) @ design**2
        first = 0
        for lookup in model.polynomial.lookups:
            if lookup.feature == part:
                cells = cells_of(table.column(part), lookup.edges)
                variances += self.cell_variances[first + cells]
            first += len(lookup.edges) + 2
        return np.sqrt(variances * self.class_factors[output])

    def _independent(self, layout: Layout, chosen: Ints) -> Floats:
        spreads = np.append(self.spreads, 1.0)[layout.terms[chosen].factors].prod(axis=0)
        prior, hessian = layout.prior(chosen), self.curvature * spreads
        variances = prior.shapes * (self.prior_variance or _START)
        for _ in range(0 if self.prior_variance else _EM_STEPS):
            variances = prior.updated(1 / (hessian + 1 / variances))
        return 1 / (hessian + 1 / variances)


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
