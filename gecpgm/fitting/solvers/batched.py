"""Newton's method on many small problems at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gecpgm.common.types import Bools, Floats
from gecpgm.fitting.solvers.loss import Targets, log_loss, probabilities

_CHUNK = 2**18  # scores at a time: few enough for the cache, enough to hide the cost of a call
_SINGLE_PRECISION_ROWS, _SINGLE_PRECISION_STEPS = 500, 12  # the fewest rows, and the most steps
_MAX_RIDGE = 1e30  # finite in single precision
_CONSTANT = 1e-13  # a deviation, relative to the mean, that is only rounding error
_GRADIENT_ROUNDING = 2e-8  # in single precision, on standardised terms
_GOLDEN_ANGLE = 2.4  # its multiples have cosines with no pattern
_NOISE_MARGIN = 100  # a step under this many times its rounding error cannot be trusted
_SAFE_STEP, _MAX_STEP = 0.1, 20  # of a weight: a shorter step is not checked, and a longer is cut
_MAX_HALVINGS = 30
_LIVE_SHARE = 0.75  # copying out the unconverged problems pays once they are this few
_JITTER = 20  # units of rounding on the Hessian's diagonal, which keep it regular
_FEW_PAIRS = 16
_GIL_RESULTS = 500  # NumPy releases the GIL only for a product with more results
_SHORTEST_PIECE = 128


class BatchSolution(NamedTuple):
    weights: Floats  # (problems, outputs, terms)
    intercepts: Floats  # (problems, outputs), less the log prior
    converged: Bools
    n_steps: int


def solve_batch(
    design: Floats, targets: Targets, penalty: float, tol: float, max_iter: int
) -> BatchSolution:
    """Fit many small ridge logistic regressions, each with an unpenalised intercept.

    `design` is (problems, 1 + terms, rows), with room for the constant first, and is
    overwritten. `targets` has a first axis of that length, or of 1.
    """
    totals = targets.totals.sum(axis=-1, keepdims=True)
    targets = Targets(targets.counts / totals, targets.totals / totals)
    centre, scale = _standardise(design, targets.totals)
    ridge = np.minimum(penalty / totals[:, 0] / scale**2, _MAX_RIDGE)
    ridge[:, 0] = 0
    prior = targets.log_prior()
    weights = np.zeros((len(design), prior.shape[1], design.shape[1]))
    weights[:, :, :1] = prior
    converged, n_steps = np.zeros(len(design), dtype=bool), 0
    if design.shape[2] >= _SINGLE_PRECISION_ROWS:
        # Single precision is three times as fast, and often precise enough.
        single = design.astype(np.float32), targets.astype(np.float32), ridge
        converged, n_steps = _newton(
            *single, weights, tol, min(max_iter - 1, _SINGLE_PRECISION_STEPS)
        )
    if not converged.all():
        left = np.flatnonzero(~converged) if converged.any() else slice(None)
        polished, problem = weights[left], (design[left], _subset(targets, left), ridge[left])
        converged[left], n_more = _newton(*problem, polished, tol, max_iter - n_steps)
        weights[left], n_steps = polished, n_steps + n_more
    slopes = weights[:, :, 1:] / scale[:, None, 1:]
    intercepts = weights[:, :, 0] - np.vecdot(slopes, centre[:, None, 1:]) - prior[:, :, 0]
    return BatchSolution(slopes, intercepts, converged, n_steps)


def _standardise(design: Floats, shares: Floats) -> tuple[Floats, Floats]:
    centre, scale = np.zeros(design.shape[:2]), np.ones(design.shape[:2])
    step, even = max(1, _CHUNK // design.shape[2]), not np.ptp(shares)
    for start in range(0, len(design), step):
        part = slice(start, start + step)
        terms, share = design[part, 1:], _some(shares, part)
        mean = centre[part, 1:] = _dots(terms, share)
        terms -= mean[:, :, None]
        squares = _dots(terms, terms) / design.shape[2] if even else _dots(terms**2, share)
        spread = np.sqrt(squares)
        varies = spread > _CONSTANT * np.abs(mean)
        scale[part, 1:] = np.where(varies, spread, 1)
        terms *= (varies / scale[part, 1:])[:, :, None]
        design[part, 0] = 1
    return centre, scale


def _some(array: Any, problems: Any) -> Any:
    return array if len(array) == 1 else array[problems]


def _subset(targets: Targets, problems: Any) -> Targets:
    return Targets(_some(targets.counts, problems), _some(targets.totals, problems))


def _newton(
    design: Floats, targets: Targets, ridge: Floats, out: Floats, tol: float, max_iter: int
) -> tuple[Bools, int]:
    """Take Newton steps on the weights `out` in place; return which converged, and the steps.

    It stops at a step under sqrt(tol), which leaves an error near tol.

    In single precision a problem counts as converged only if rounding in its gradient,
    judged by solving for a probe of that size, cannot move it by tol either.
    """
    done, precise = np.zeros(len(design), dtype=bool), np.ones(len(design), dtype=bool)
    live, weights, step = np.arange(len(design)), out.copy(), np.zeros_like(out)
    single, n_steps = design.dtype == np.float32, 0
    probe = _GRADIENT_ROUNDING * np.cos(_GOLDEN_ANGLE * np.arange(out[0].size))
    while n_steps < max_iter and not done.all():
        n_steps += 1
        gradient, hessian = _derivatives(design, targets, ridge, weights)
        # While the loss still falls along the last step, that step cannot have raised it.
        overshot = (gradient * step).sum(axis=(1, 2)) < 0
        doubtful = np.flatnonzero(overshot & (np.abs(step).max(axis=(1, 2)) > _SAFE_STEP))
        if len(doubtful):
            problem = design[doubtful], _subset(targets, doubtful), ridge[doubtful]
            weights[doubtful] = _backtrack(*problem, weights[doubtful], step[doubtful])
            gradient[doubtful], hessian[doubtful] = _derivatives(*problem, weights[doubtful])
        sides = np.stack(np.broadcast_arrays(gradient.reshape(len(live), -1), probe), axis=2)
        solved = np.linalg.solve(hessian, sides)
        size, noise = np.abs(solved).max(axis=1).T
        length = _MAX_STEP / np.maximum(size, _MAX_STEP)
        step = (solved[:, :, 0] * length[:, None]).reshape(weights.shape)
        out[live] = weights = weights - step
        flat = (gradient * step).sum(axis=(1, 2)) <= tol**2
        done[live] = (size <= tol**0.5) | flat | (single & (size < _NOISE_MARGIN * noise))
        precise[live] = (noise <= tol / 2) | (not single)
        going = ~done[live]
        if 0 < going.mean() <= _LIVE_SHARE:
            live, design, targets = live[going], design[going], _subset(targets, going)
            ridge, weights, step = ridge[going], weights[going], step[going]
    return done & precise, n_steps


def _backtrack(
    design: Floats, targets: Targets, ridge: Floats, weights: Floats, step: Floats
) -> Floats:
    def objective(at: Floats) -> Floats:
        scores = at.astype(design.dtype) @ design
        return log_loss(scores, targets) + 0.5 * (ridge[:, None] * at**2).sum(axis=(1, 2))

    start = weights + step
    before = objective(start)
    for _ in range(_MAX_HALVINGS):
        worse = objective(start - step) > before
        if not worse.any():
            break
        step = np.where(worse[:, None, None], step / 2, step)
    return start - step


def _derivatives(
    design: Floats, targets: Targets, ridge: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    n_problems, n_outputs, width = weights.shape
    size, n_rows = n_outputs * width, design.shape[2]
    gradient = ridge[:, None] * weights
    hessian = np.zeros((n_problems, size, size))
    working = weights.astype(design.dtype)
    budget = max(2 * _CHUNK // size, 256)
    row_step = min(n_rows, budget, max(budget // n_problems, 2048))
    for start in range(0, n_problems, budget // row_step):
        part = slice(start, start + budget // row_step)
        counts, totals = _subset(targets, part)
        for first in range(0, n_rows, row_step):
            rows = slice(first, first + row_step)
            x = design[part, :, rows]
            p = probabilities(working[part] @ x, overwrite=True)
            expected = p * totals[..., rows]
            gradient[part] += _cross(expected - counts[..., rows], x)
            hessian[part] += _curvature(x, p, expected)
    if n_outputs > 1:  # adding the same to every class changes nothing, so pin that direction
        hessian += np.kron(np.full((n_outputs,) * 2, 1 / n_outputs), np.eye(width))
    diagonal = np.einsum("bii->bi", hessian)
    jitter = _JITTER * np.finfo(design.dtype).eps * (diagonal + 1e-3)
    diagonal += np.tile(ridge, n_outputs) + jitter
    return gradient, hessian


def _curvature(x: Floats, p: Floats, expected: Floats) -> Floats:
    n_problems, n_outputs, n_rows = p.shape
    if n_outputs == 1:
        expected *= np.subtract(1, p, out=p)
        return _cross(x * expected, x)
    left = (expected[:, :, None] * x[:, None]).reshape(n_problems, -1, n_rows)
    right = (p[:, :, None] * x[:, None]).reshape(n_problems, -1, n_rows)
    blocks = -_cross(left, right).reshape(n_problems, n_outputs, -1, n_outputs, x.shape[1])
    # Each row of blocks sums to 0, which gives the diagonal without cancellation.
    own = np.einsum("bkikj->bkij", blocks)
    own[...] = 0
    own -= blocks.sum(axis=3)
    return blocks.reshape(n_problems, left.shape[1], -1)


def _cross(a: Floats, b: Floats) -> Floats:
    """Return a @ b.T for each problem, by dot products if there are few rows, as that is faster."""
    n_pairs = a.shape[1] * b.shape[1]
    if n_pairs > _FEW_PAIRS:
        return _in_pieces(lambda u, v: u @ v.mT, a, b, len(a) * n_pairs)
    return _in_pieces(
        lambda u, v: np.vecdot(u[..., None, :], v[..., None, :, :]), a, b, len(a) * n_pairs
    )


def _dots(a: Floats, b: Floats) -> Floats:
    return _in_pieces(np.vecdot, a, b, len(a) * a.shape[1])


def _in_pieces(
    product: Callable[[Floats, Floats], Floats], a: Floats, b: Floats, n_results: int
) -> Floats:
    """Return ``product(a, b)``, a sum over the last axis, in pieces so that it releases the GIL."""
    n_pieces = 1 + _GIL_RESULTS // n_results
    length = a.shape[2] // n_pieces
    if n_pieces == 1 or length < _SHORTEST_PIECE:
        return product(a, b)
    end = n_pieces * length
    pieces = (x[:, :, :end].reshape(*x.shape[:2], n_pieces, length).swapaxes(1, 2) for x in (a, b))
    whole = product(*pieces).sum(axis=1)
    return whole if end == a.shape[2] else whole + product(a[:, :, end:], b[:, :, end:])
