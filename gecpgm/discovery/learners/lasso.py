"""The graphical lasso, which learns a graph from a sparse inverse covariance matrix."""

from __future__ import annotations

import functools
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.messages import check_positive
from gecpgm.common.types import TINY, Categorical, Floats, Ints
from gecpgm.data import Sample, Schema
from gecpgm.data.table import NUMERIC
from gecpgm.densities.estimation import rows_by_cell
from gecpgm.discovery.constraints import Constraints, Edges
from gecpgm.discovery.learners.base import StructureLearner, weighted_graph
from gecpgm.discovery.measures.dependence import MAX_MATRIX_FEATURES, Correlation
from gecpgm.discovery.measures.variables import Variable, recoded
from gecpgm.structure.forms import Structure

_SHRINKAGE = 0.05  # makes a singular correlation matrix definite, as the solver needs
_LARGEST_BLOCK = 400
_MAX_START, _ALPHA_STEP = 0.5, 0.02  # "auto" raises alpha until no block is too large to solve
_NO_EDGE = 1e-12  # a squared partial correlation that is only rounding error
_TOL = 1e-3  # on ADMM's relative residuals; only the edges are kept, so it may stop early
_IMBALANCE = 3.0  # ADMM's step changes when one residual is this many times the other


@dataclass(eq=False, repr=False)
class GraphicalLasso(StructureLearner):
    """Learn the graph of non-zero partial correlations between features, given the class.

    Numbers enter as the normal scores of their ranks, so outliers do not mislead it.
    The graph has loops, so `GECClassifier` passes it through its `approximation`.
    An edge's ``weight`` is the size of its partial correlation.

    Parameters
    ----------
    alpha : float or "auto"
        The L1 penalty, on the scale of correlations. "auto" is 2 sqrt(log(columns) / rows),
        at most 0.5, and then raised until no connected block has over 400 columns. With more
        rows than columns it also drops partial correlations under one standard error.
    required_edges, forbidden_edges : list of pairs of features, optional
        Added and removed after the fit.
    max_iter : int
    categorical_features : "from_dtype", list of columns or boolean mask
        Names more columns as categories, such as integer codes; see `StructureLearner`.

    Attributes
    ----------
    alpha_ : float

    References
    ----------
    Friedman, Hastie and Tibshirani (2008); Mazumder and Hastie (2012) for solving by blocks;
    Liu, Lafferty and Wasserman (2009) for the scores; Boyd and others (2011) for the solver.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> GraphicalLasso(alpha=0.55).fit(*load_iris(return_X_y=True)).graph_.edges
    EdgeView([(0, 1), (0, 2)])
    """

    alpha: float | Literal["auto"] = "auto"
    _: KW_ONLY
    required_edges: Edges | None = None
    forbidden_edges: Edges | None = None
    max_iter: int = 100
    categorical_features: Categorical = "from_dtype"

    def learn(self, sample: Sample, schema: Schema) -> Structure:
        constraints = Constraints.read(self.required_edges, self.forbidden_edges, schema)
        if sample.table.n_features > MAX_MATRIX_FEATURES:
            raise ValueError(f"GraphicalLasso takes at most {MAX_MATRIX_FEATURES:,} columns.")
        ranked = recoded(sample, functools.partial(_normal_scores, sample, rows_by_cell(sample.y)))
        dependence = Correlation(ranked)
        n_rows, correlation = float(sample.weights.sum()), dependence.pooled()
        correlation *= 1 - min(_SHRINKAGE, len(correlation) / n_rows)
        np.fill_diagonal(correlation, 1)
        self.alpha_ = self._penalty(correlation, n_rows)
        squares = self._partial_correlations(correlation) ** 2
        for axis in (0, 1):
            squares = np.add.reduceat(squares, dependence.starts, axis=axis)
        least = 1 / n_rows if self.alpha == "auto" and n_rows > len(squares) else _NO_EDGE
        pairs = {(u, v) for u, v in np.argwhere(np.triu(squares, 1) > least).tolist()}
        pairs |= set(constraints.required_pairs)
        edges = {
            pair: float(np.sqrt(squares[pair]))
            for pair in pairs
            if not constraints.forbidden.has_edge(*pair)
        }
        return weighted_graph(edges, schema)

    def _penalty(self, correlation: Floats, n_rows: float) -> float:
        if self.alpha != "auto":
            check_positive("alpha", self.alpha)
            return float(self.alpha)
        alpha = min(_MAX_START, 2 * float(np.sqrt(np.log(len(correlation) + 1) / n_rows)))
        while np.bincount(_blocks(correlation, alpha)).max() > _LARGEST_BLOCK:
            alpha += _ALPHA_STEP
        return alpha

    def _partial_correlations(self, correlation: Floats) -> Floats:
        partial = np.zeros_like(correlation)
        labels = _blocks(correlation, self.alpha_)
        for label in np.flatnonzero(np.bincount(labels) > 1):
            block = np.ix_(labels == label, labels == label)
            precision = sparse_precision(correlation[block], self.alpha_, self.max_iter)
            scale = np.sqrt(np.diag(precision))
            partial[block] = precision / np.outer(scale, scale)
        return partial


def _normal_scores(sample: Sample, classes: list[Ints], feature: int) -> Floats:
    """Return a column with each number replaced by its normal score within its class.

    Scores are shifted so that 0 stays 0, which changes no correlation given the class and
    keeps a sparse table sparse.
    """
    column = sample.table.column(feature)
    for rows in classes if sample.table.n_levels[feature] == NUMERIC else ():
        variable = Variable(column[rows], sample.weights[rows]).trimmed()
        scores = variable.scores(1)[0]
        column[rows] = variable.at_rows(scores - scores[variable.values == 0].sum(), np.nan)
    return column


def sparse_precision(correlation: Floats, alpha: float, max_iter: int) -> Floats:
    """Return the graphical lasso's sparse inverse of a correlation matrix.

    The solver is ADMM, whose iterates stay positive definite however collinear the columns are.
    """
    thresholded, dual, rho = np.eye(len(correlation)), np.zeros_like(correlation), alpha
    penalty = alpha * (1 - thresholded)
    for _ in range(max_iter):
        values, axes = np.linalg.eigh(rho * (thresholded - dual) - correlation)
        definite = (axes * (values + np.sqrt(values**2 + 4 * rho)) / (2 * rho)) @ axes.T
        previous, target = thresholded, definite + dual
        dual = np.clip(target, -penalty / rho, penalty / rho)
        thresholded = target - dual
        primal_residual = np.linalg.norm(definite - thresholded) / np.linalg.norm(definite)
        dual_residual = np.linalg.norm(thresholded - previous) / (np.linalg.norm(dual) + TINY)
        if max(primal_residual, dual_residual) < _TOL:
            return thresholded
        if max(primal_residual, dual_residual) > _IMBALANCE * min(primal_residual, dual_residual):
            factor = 2.0 if primal_residual > dual_residual else 0.5
            rho, dual = rho * factor, dual / factor
    warnings.warn(
        f"GraphicalLasso did not converge in {max_iter} iterations; raise max_iter or alpha.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return thresholded


def _blocks(correlation: Floats, alpha: float) -> Ints:
    """Label the connected components of the graph of correlations larger than `alpha`.

    The graphical lasso can be solved exactly on each component by itself.
    """
    return connected_components(sparse.csr_array(np.abs(correlation) > alpha), directed=False)[1]
