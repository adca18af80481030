"""Newton's method on many small ridge logistic regressions, one after another in compiled loops.

Each output has a block of the Hessian. Two classes have one output, so its block gives the step.
With more, the blocks precondition conjugate gradients, whose cost is linear in the classes.
"""

from __future__ import annotations

import sys

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.fitting.solvers.loss import Coefficients, Targets
from gecpgm.model.terms import ALONE, Terms

_TILE = 3  # terms that one pass over the rows reads; a design is padded to a multiple with zeros
_MAX_RIDGE = 1e30  # finite, and as good as infinite
_CONSTANT = 1e-13  # a deviation, relative to the mean, that is only rounding error
_SAFE_STEP = 0.1  # of a standardised weight; a shorter step is not checked
_MAX_STEP = 20.0  # a longer step is cut to this, or to twice the last step
_JITTER = 1e-14  # the relative rounding error of the Hessian's diagonal, added to keep it regular
_FORCING = 0.04  # conjugate gradients stop at this squared relative residual or less
_LEAST_EXPONENT = -40.0  # far below this lie denormal numbers, which make every later product slow
_LEAST_SHARE = np.exp(_LEAST_EXPONENT)
_CACHED_ROWS = 1024  # of a design, summed into the Hessian at a time


def solve_batch(
    functions: Floats, terms: Terms, targets: Targets, penalties: Floats, tol: float, max_iter: int
) -> Coefficients:
    """Fit many small ridge logistic regressions, each with an unpenalised intercept.

    `terms` is (problems, terms), over the rows of `functions`, and each term has a penalty.
    `targets` has a first axis with an entry for each problem, or with one for all.
    """
    (n_problems, n_terms), (_, n_outputs, n_rows) = terms.first.shape, targets.counts.shape
    width = -(-(1 + n_terms) // _TILE) * _TILE
    total = targets.totals.sum(axis=-1, keepdims=True)
    targets = Targets(targets.counts / total, targets.totals / total)
    prior, shape = targets.log_prior(), (n_outputs, width)
    weights = np.zeros((n_problems, *shape))
    weights[:, :, :1] = prior
    centres, scales = np.zeros((n_problems, width)), np.ones((n_problems, width))
    converged, design = np.zeros(n_problems, dtype=bool), np.zeros((width, n_rows))
    design[0] = 1
    p, residuals = np.zeros((2, n_outputs, n_rows))
    n_steps = _solve_each(
        np.require(functions, float, ["C", "W"]),
        np.array([terms.first, terms.second], np.int64, order="C"),
        np.ascontiguousarray(targets.counts),
        np.ascontiguousarray(targets.totals[:, 0]),
        penalties / total[:, 0],
        float(tol),
        int(min(max_iter, sys.maxsize)),
        (weights, centres, scales, converged),
        (design, p, residuals, np.zeros((3, n_rows))),
        (np.zeros((2, width)), np.zeros((5, *shape)), np.zeros((*shape, width))),
    )
    weights /= scales[:, None]
    intercepts = weights[:, :, 0] - np.vecdot(weights, centres[:, None]) - prior[:, :, 0]
    return Coefficients(weights[:, :, 1 : 1 + n_terms], intercepts, converged, n_steps)


@kernel
def _solve_each(
    functions: Floats,
    factors: Ints,
    all_counts: Floats,
    all_totals: Floats,
    penalties: Floats,
    tol: float,
    max_iter: int,
    results: tuple[Floats, Floats, Floats, Bools],
    by_row: tuple[Floats, Floats, Floats, Floats],
    by_term: tuple[Floats, Floats, Floats],
) -> int:
    """Take Newton steps on each problem's weights in place, and return the most steps taken.

    A problem stops at a step under sqrt(tol), which leaves an error near tol. `by_row` and
    `by_term` are room to work in.
    """
    all_weights, centres, scales, converged = results
    design, p, residuals, spare = by_row
    ridge, damped, vectors, blocks = by_term[0][0], by_term[0][1], by_term[1], by_term[2]
    gradient, step, sums, last_sums, room = vectors[0], vectors[1], spare[0], spare[1], spare[2]
    most_steps = 0
    for i in range(len(all_weights)):
        labelled = i % len(all_counts)
        weights, counts, totals = all_weights[i], all_counts[labelled], all_totals[labelled]
        for t in range(1, 1 + factors.shape[2]):
            first, second = factors[0, i, t - 1], factors[1, i, t - 1]
            other = design[0] if second == ALONE else functions[second]
            centres[i, t], scales[i, t] = _standardise(functions[first], other, totals, design[t])
            wanted = penalties[labelled, t - 1] / (scales[i, t] * scales[i, t])
            ridge[t] = wanted if wanted < _MAX_RIDGE else _MAX_RIDGE
            damped[t] = ridge[t] + _JITTER / 10
        n_steps, size, last_loss = 0, 0.0, 0.0
        while n_steps < max_iter and not converged[i]:
            if n_steps:
                _scores(design, weights, p)
                loss = _probabilities(p, counts, totals, residuals, sums, room)
            else:
                loss = _at_the_prior(p, counts, totals, residuals, sums)
            slope, penalty = _gradient(design, residuals, ridge, weights, gradient, step)
            # While the loss still falls along the last step, that step cannot have raised it.
            rise = 0.0
            if slope < 0 and size > _SAFE_STEP:
                rise = loss + penalty - last_loss
                for r in range(len(totals)):
                    rise += totals[r] * np.log(sums[r] / last_sums[r])
            if rise > 0:
                kept, moved = 0.5, -0.5  # take back half of the last step
            else:
                last_loss, sums, last_sums = loss + penalty, last_sums, sums
                _factor_blocks(design, p, totals, ridge, blocks, room)
                gain = _direction(design, p, totals, damped, blocks, tol, vectors, residuals, room)
                limit, size = 2 * size if 2 * size > _MAX_STEP else _MAX_STEP, 0.0
                for entry in step.flat:
                    size = abs(entry) if abs(entry) > size else size
                kept = moved = limit / size if size > limit else 1.0
                # A step that is not a number has size 0, and no gain to compare.
                converged[i] = gain * kept <= tol * tol or 0 < size * size <= tol
                n_steps += 1
            _blend(1.0, weights, -moved, step)
            _blend(0.0, step, kept, step)
            size *= kept
        most_steps = n_steps if n_steps > most_steps else most_steps
    return most_steps


@kernel
def _blend(a: float, x: Floats, b: float, y: Floats) -> None:
    """Replace `x` by ``a * x + b * y``. If `a` is 0, `x` may hold anything."""
    for n in range(x.size):
        x.flat[n] = (a * x.flat[n] if a else 0.0) + b * y.flat[n]


@kernel
def _standardise(left: Floats, right: Floats, shares: Floats, out: Floats) -> tuple[float, float]:
    """Write the standardised product of two functions, and return its mean and deviation."""
    mean, variance = 0.0, 0.0
    for r in range(len(out)):
        out[r] = left[r] * right[r]
        mean += shares[r] * out[r]
    for r in range(len(out)):
        out[r] -= mean
        variance += shares[r] * out[r] * out[r]
    varies = np.sqrt(variance) > _CONSTANT * abs(mean)
    scale = np.sqrt(variance) if varies else 1.0
    for r in range(len(out)):
        out[r] *= varies / scale
    return mean, scale


@kernel
def _scores(design: Floats, weights: Floats, out: Floats) -> None:
    """Write ``weights @ design``."""
    for k in range(len(weights)):
        for t in range(0, len(design), _TILE):
            a, b, c = weights[k, t], weights[k, t + 1], weights[k, t + 2]
            for r in range(design.shape[1]):
                added = a * design[t, r] + b * design[t + 1, r] + c * design[t + 2, r]
                out[k, r] = out[k, r] + added if t else added


@kernel
def _exp(x: float) -> float:
    """Return exp(x) for x <= 0, to within 1e-13, by arithmetic that a loop can vectorise.

    It is Taylor's series for exp(x / 128), squared seven times.
    """
    x = (_LEAST_EXPONENT if x < _LEAST_EXPONENT else x) / 128
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))
    for _ in range(7):
        power *= power
    return power


@kernel
def _probabilities(
    p: Floats, counts: Floats, totals: Floats, residuals: Floats, sums: Floats, top: Floats
) -> float:
    """Turn the scores in `p` into probabilities, and write the loss's slope in each score.

    The log loss is the result plus ``totals @ log(sums)``. Logarithms are slow and seldom needed.
    """
    loss, n_rows = 0.0, len(totals)
    if len(p) == 1:
        for r in range(n_rows):
            score = p[0, r]
            odds = _exp(-abs(score))
            loss += (totals[r] * score if score > 0 else 0.0) - counts[0, r] * score
            sums[r] = 1 + odds
            p[0, r] = (1.0 if score > 0 else odds) / (1 + odds)
            residuals[0, r] = totals[r] * p[0, r] - counts[0, r]
        return loss
    for r in range(n_rows):
        top[r], sums[r] = -np.inf, 0.0
    for k in range(len(p)):
        for r in range(n_rows):
            top[r] = p[k, r] if p[k, r] > top[r] else top[r]
    for k in range(len(p)):
        for r in range(n_rows):
            loss += counts[k, r] * (top[r] - p[k, r])
            p[k, r] = _exp(p[k, r] - top[r])
            sums[r] += p[k, r]
    for k in range(len(p)):
        for r in range(n_rows):
            p[k, r] /= sums[r]
            residuals[k, r] = totals[r] * p[k, r] - counts[k, r]
    return loss


@kernel
def _at_the_prior(
    p: Floats, counts: Floats, totals: Floats, residuals: Floats, sums: Floats
) -> float:
    """Do as `_probabilities` before the first step, when every row gets the classes' shares."""
    loss, share = 0.0, 0.0
    for k in range(len(p)):
        share = _LEAST_SHARE
        for r in range(len(totals)):
            share += counts[k, r]
        for r in range(len(totals)):
            p[k, r], residuals[k, r], sums[r] = share, totals[r] * share - counts[k, r], 1.0
        loss -= share * np.log(share)
    return loss - (1 - share) * np.log(1 - share) if len(p) == 1 and share < 1 else loss


@kernel
def _gradient(
    design: Floats, residuals: Floats, ridge: Floats, weights: Floats, out: Floats, along: Floats
) -> tuple[float, float]:
    """Write ``residuals @ design.T + ridge * weights``.

    Return its inner product with `along`, and the weights' penalty.
    """
    inner, penalty = 0.0, 0.0
    for k in range(len(weights)):
        for t in range(0, len(design), _TILE):
            a = b = c = 0.0
            for r in range(design.shape[1]):
                a += residuals[k, r] * design[t, r]
                b += residuals[k, r] * design[t + 1, r]
                c += residuals[k, r] * design[t + 2, r]
            sums = a, b, c
            for j in range(_TILE):
                out[k, t + j] = sums[j] + ridge[t + j] * weights[k, t + j]
                inner += out[k, t + j] * along[k, t + j]
                penalty += ridge[t + j] * weights[k, t + j] * weights[k, t + j] / 2
    return inner, penalty


@kernel
def _factor_blocks(
    x: Floats, p: Floats, totals: Floats, ridge: Floats, blocks: Floats, curvature: Floats
) -> None:
    """Write the lower Cholesky factor of each output's block of the Hessian. `x` is the design."""
    width, n_rows = x.shape
    for k in range(len(p)):
        for r in range(n_rows):
            curvature[r] = totals[r] * p[k, r] * (1 - p[k, r])
        for start in range(0, n_rows, _CACHED_ROWS):
            stop = start + _CACHED_ROWS if start + _CACHED_ROWS < n_rows else n_rows
            for i in range(0, width, _TILE):
                for j in range(0, i + 1, _TILE):
                    ad = ae = af = bd = be = bf = cd = ce = cf = 0.0
                    for r in range(np.uint64(start), np.uint64(stop)):  # type: ignore[assignment]
                        a, b, c, w = x[i, r], x[i + 1, r], x[i + 2, r], curvature[r]
                        d, e, f = w * x[j, r], w * x[j + 1, r], w * x[j + 2, r]
                        ad, ae, af = ad + a * d, ae + a * e, af + a * f
                        bd, be, bf = bd + b * d, be + b * e, bf + b * f
                        cd, ce, cf = cd + c * d, ce + c * e, cf + c * f
                    tile = ad, ae, af, bd, be, bf, cd, ce, cf
                    for n in range(_TILE * _TILE):
                        u, v = i + n // _TILE, j + n % _TILE
                        blocks[k, u, v] = blocks[k, u, v] + tile[n] if start else tile[n]
        for i in range(width):
            least = ridge[i] + _JITTER * (blocks[k, i, i] + 1e-3)
            for j in range(i + 1):
                rest = blocks[k, i, j]
                for n in range(j):
                    rest -= blocks[k, i, n] * blocks[k, j, n]
                if j < i:
                    blocks[k, i, j] = rest / blocks[k, j, j]
                else:
                    blocks[k, i, i] = np.sqrt(least + (rest if rest > 0 else 0.0))


@kernel
def _precondition(blocks: Floats, residual: Floats, out: Floats) -> float:
    """Solve each output's block for its `residual`, and return their inner product with `out`."""
    (n_outputs, width), inner = out.shape, 0.0
    for k in range(n_outputs):
        for i in range(width):
            rest = residual[k, i]
            for j in range(i):
                rest -= blocks[k, i, j] * out[k, j]
            out[k, i] = rest / blocks[k, i, i]
            inner += out[k, i] * out[k, i]
        for i in range(width - 1, -1, -1):
            rest = out[k, i]
            for j in range(i + 1, width):
                rest -= blocks[k, j, i] * out[k, j]
            out[k, i] = rest / blocks[k, i, i]
    return inner


@kernel
def _centre(vector: Floats) -> None:
    """Take out what all classes share: it changes no probability, so it has no curvature."""
    for t in range(vector.shape[1] if len(vector) > 1 else 0):
        mean = 0.0
        for k in range(len(vector)):
            mean += vector[k, t] / len(vector)
        for k in range(len(vector)):
            vector[k, t] -= mean


@kernel
def _direction(
    design: Floats,
    p: Floats,
    totals: Floats,
    ridge: Floats,
    blocks: Floats,
    tol: float,
    vectors: Floats,
    change: Floats,
    mean: Floats,
) -> float:
    """Write the Newton step for the gradient ``vectors[0]`` into ``vectors[1]``.

    Return their inner product. The other vectors, `change` and `mean` are room to work in.
    """
    residual, step, direction = vectors[0], vectors[1], vectors[2]
    solved, product, n_outputs = vectors[3], vectors[4], len(p)
    gain, last, goal = 0.0, 0.0, 0.0
    for n in range(2 * step.size):
        _centre(residual)
        norm = _precondition(blocks, residual, solved)
        _centre(solved)
        if n == 0:  # the nearer the optimum, the more exact (Nocedal and Wright, 2006, 7.1)
            forcing = norm if norm > tol else tol
            goal = norm * (forcing if forcing < _FORCING else _FORCING)
        elif norm <= goal:
            break
        _blend(norm / last if n else 0.0, direction, 1.0, solved)
        curvature = 0.0
        if n_outputs > 1:
            _scores(design, direction, change)
            for k in range(n_outputs):
                for r in range(len(totals)):
                    mean[r] = p[k, r] * change[k, r] + (mean[r] if k else 0.0)
            for k in range(n_outputs):
                for r in range(len(totals)):
                    change[k, r] = totals[r] * p[k, r] * (change[k, r] - mean[r])
            curvature = _gradient(design, change, ridge, direction, product, direction)[0]
        # The blocks alone give the step if there is one, or if only rounding error is left.
        is_last = not curvature > _JITTER * norm
        length = (0.0 if n else 1.0) if is_last else norm / curvature
        _blend(1.0 if n else 0.0, step, length, direction)
        gain, last = gain + length * norm, norm
        if is_last:
            break
        _blend(1.0, residual, -length, product)
    return gain
