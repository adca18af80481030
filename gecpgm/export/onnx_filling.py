"""Imputing the functions of missing columns, in an ONNX graph.

Each pattern of missing columns has its own linear system, and ONNX cannot solve one.
So conjugate gradients solve it, row by row. Each column's functions are first whitened, so that a
row with one gap takes one step, and a complete row takes none.
"""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import TINY
from gecpgm.export.onnx_graph import Vector
from gecpgm.model.filling import Filling
from gecpgm.model.functions import BasisFunctions

_SOLVED = 1e-22  # the squared length of a residual, against functions of about unit size
_STEPS_PER_UNKNOWN = 5  # exact arithmetic needs one, and rounding needs more


def impute(
    filling: Filling, functions: BasisFunctions, values: Vector, is_missing: Vector
) -> Vector:
    """Return the basis functions, with those of the missing columns imputed."""
    owners = functions.owner[filling.regressors]
    means, regressors = functions.mean[filling.regressors], values.take(filling.regressors)
    slopes = np.zeros((len(functions), len(owners)))
    slopes[filling.targets] = filling.slopes
    # A missing regressor is its own imputed value: its slopes differ from that by a multiple of its
    # row of the precision, which the solution makes 0.
    is_target = np.isin(filling.regressors, filling.targets)
    slopes[filling.regressors[is_target]] = np.eye(len(owners))[is_target]
    if len(unknown := np.flatnonzero(np.isin(owners, filling.features))):
        same_column = owners[unknown, None] == owners[unknown]
        within = filling.precision[np.ix_(unknown, unknown)] * same_column
        unwhitening = np.zeros((len(owners), len(unknown)))
        unwhitening[unknown] = np.triu(np.linalg.inv(np.linalg.cholesky(within)).T)
        whitened, is_unknown = unwhitening.T @ filling.precision, is_missing.take(owners[unknown])
        target = is_unknown * ((regressors - means) @ -whitened.T)
        regressors += _solved(whitened @ unwhitening, is_unknown, target) @ unwhitening.T
    return values + is_missing.take(functions.owner) * ((regressors - means) @ slopes.T)


def _solved(matrix: np.ndarray, is_unknown: Vector, target: Vector) -> Vector:
    """Solve ``matrix @ x = target`` over the unknown entries; the others stay 0."""
    graph, ones = target.graph, np.ones((len(matrix), 1))

    def step(size: Vector, x: Vector, residual: Vector, direction: Vector) -> list[Vector]:
        product = is_unknown * (direction @ matrix.T)
        length = size / graph.node("Max", (direction * product) @ ones, TINY)
        residual -= length * product
        new_size = (residual * residual) @ ones
        kept = new_size / graph.node("Max", size, TINY)
        return [new_size, x + length * direction, residual, residual + kept * direction]

    start = [(target * target) @ ones, target - target, target, target]
    return graph.repeat(step, start, _SOLVED, _STEPS_PER_UNKNOWN * len(matrix))[1]
