"""Scores of a node of a Bayesian network given its parents, as log marginal likelihoods."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln, log_softmax

from gecpgm.common.types import Bools, Floats, Ints
from gecpgm.discovery.measures.levels import strata
from gecpgm.discovery.measures.variables import Variable

# Prior rows in each row of a table, from nearly deterministic to nearly independent.
_CONCENTRATIONS = np.array([0.25, 1.0, 4.0, 16.0, 64.0])
_RIDGE = 1e-3  # in rows: keeps collinear terms and separable levels solvable
_MIN_VARIANCE = 1e-4  # of a standardised column, so that an exact copy gains a finite amount
_ROWS_A_TERM = 5  # with fewer, BIC is no guide and a regression interpolates
_MAX_COEFFICIENTS = 120  # a larger logistic regression is slow, so only the table is scored
_NEWTON_STEPS, _NEWTON_NATS = 8, 0.1  # a smaller gain changes no choice of parents


def parent_score(child: Variable, parents: Sequence[Variable], weights: Floats) -> float:
    """Return the log marginal likelihood of a column given its parents, in nats.

    Only the rows that observe `child` count. A number is scored by a linear regression, and a
    category by the better of a probability table and a logistic regression.
    """
    weights = weights if child.complete else weights * child.seen
    if not weights.any():
        return 0.0
    if child.is_number:
        return _regression(child, parents, weights)
    score = _table(child, parents, weights)
    if any(parent.is_number for parent in parents):
        score = max(score, _logistic(child, parents, weights))
    return score


def _table(child: Variable, parents: Sequence[Variable], weights: Floats) -> float:
    """Return the log marginal likelihood of a conditional probability table.

    The Dirichlet prior is centred on the child's marginal distribution, and its concentration is
    the best of a few. A combination of parents that never occurs costs nothing.
    """
    cells: Ints = np.zeros(len(weights), dtype=np.intp)
    size = math.prod(parent.n_codes for parent in parents)
    if size > len(weights):
        cells = strata(cells, (parent.codes for parent in parents))
        size = int(cells.max()) + 1
    else:
        for parent in parents:
            cells = cells * parent.n_codes + parent.codes
    counts = np.bincount(cells * child.n_codes + child.codes, weights, size * child.n_codes)
    counts = counts.reshape(size, -1)
    totals, margin = counts.sum(axis=1), counts.sum(axis=0)
    rows, levels = np.nonzero(counts)
    rows_prior = _CONCENTRATIONS[:, None]
    prior = rows_prior * (margin / margin.sum())[levels]
    log_marginal = (gammaln(prior + counts[rows, levels]) - gammaln(prior)).sum(axis=1)
    log_marginal -= (gammaln(rows_prior + totals[totals > 0]) - gammaln(rows_prior)).sum(axis=1)
    return float(log_marginal.max())


def _bic_penalty(total: float) -> float:
    """Return BIC's penalty for one coefficient, log(n) / 2, but at least 1/2."""
    return math.log(max(total, math.e)) / 2


def _regression(child: Variable, parents: Sequence[Variable], weights: Floats) -> float:
    """Return the BIC score of a linear regression of a numeric child on its parents.

    Terms are selected stepwise. The child is taken as it is or as normal scores, whichever scores
    better.
    """
    groups = [np.ones((1, len(weights))), *(term for each in parents for term in each.terms)]
    for a, b in itertools.combinations(parents, 2):
        if a.is_number or b.is_number:
            groups.append(a.terms[0] * b.terms[0])
    total = float(weights.sum())
    design = np.vstack([*groups, child.scales])
    gram = (design * weights) @ design.T
    owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    n_terms, penalty = len(owner), _bic_penalty(total)
    gram[range(n_terms), range(n_terms)] += _RIDGE
    offsets = child.log_slopes @ weights - penalty * child.scale_parameters

    def bic(kept: Bools) -> float:
        terms = np.flatnonzero(kept[owner])
        if len(terms) > max(total / _ROWS_A_TERM, 1):
            return -math.inf
        cross = gram[terms, n_terms:]
        explained = (cross * np.linalg.solve(gram[terms][:, terms], cross)).sum(axis=0)
        variance = np.maximum((gram.diagonal()[n_terms:] - explained) / total, _MIN_VARIANCE)
        return float((offsets - total / 2 * np.log(variance)).max() - penalty * len(terms))

    # Backward selection, least smooth terms first; forward, if the rows are too few for all terms.
    kept, order = np.ones(len(groups), dtype=bool), range(len(groups) - 1, 0, -1)
    if (best := bic(kept)) == -math.inf:
        kept[1:], order = False, order[::-1]
        best = bic(kept)
    for group in order:
        kept[group] ^= True
        if (score := bic(kept)) > best:
            best = score
        else:
            kept[group] ^= True
    return best


def _logistic(child: Variable, parents: Sequence[Variable], weights: Floats) -> float:
    """Return the BIC score of a logistic regression of a categorical child on its parents.

    Numeric parents enter either linearly or with a few cosines, whichever scores better.
    """
    present = np.flatnonzero(np.bincount(child.codes, weights))
    targets, total = child.codes == present[:, None], float(weights.sum())
    best = -math.inf
    for depth in (1, 2):
        terms = [term for each in parents for term in each.terms[: depth if each.is_number else 1]]
        design = np.vstack([np.ones(len(weights)), *terms])
        size = len(design) * (len(present) - 1)
        if 0 < size <= min(_MAX_COEFFICIENTS, total / _ROWS_A_TERM):
            best = max(best, _log_likelihood(design, targets, weights) - _bic_penalty(total) * size)
    return best


def _log_likelihood(design: Floats, targets: Bools, weights: Floats) -> float:
    """Fit a multinomial logistic regression by Newton's method; return its log likelihood."""
    n_free, n_terms = len(targets) - 1, len(design)
    coefficients, best = np.zeros((n_free + 1, n_terms)), -math.inf
    for _ in range(_NEWTON_STEPS):
        log_p = log_softmax(coefficients @ design, axis=0)
        reached = float((log_p * targets).sum(axis=0) @ weights)
        if reached < best + _NEWTON_NATS:
            break
        best, p = reached, np.exp(log_p[1:])
        spread = (p[:, None] * design).reshape(n_free * n_terms, -1)
        hessian = _RIDGE * np.eye(len(spread)) - (spread * weights) @ spread.T
        for k in range(n_free):
            own = slice(k * n_terms, (k + 1) * n_terms)
            hessian[own, own] += (spread[own] * weights) @ design.T
        gradient = ((targets[1:] - p) * weights) @ design.T
        coefficients[1:] += np.linalg.solve(hessian, gradient.ravel()).reshape(n_free, -1)
    return best
