"""Imputing the functions of missing columns, in an ONNX graph.

Each pattern of missing columns has its own linear system, and ONNX cannot solve one.
So conjugate gradients solve it, row by row. Each column's functions are first whitened, so that a
row with one gap takes one step, and a complete row takes none.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from gecpgm.common.types import TINY
from gecpgm.export.onnx_graph import Graph, Step
from gecpgm.model.filling import Filling
from gecpgm.model.functions import BasisFunctions

_SOLVED = 1e-22  # the squared length of a residual, against functions of about unit size
_STEPS_PER_UNKNOWN = 5  # exact arithmetic needs one, and rounding needs more


def impute(
    a: Graph, filling: Filling, functions: BasisFunctions, values: Any, is_missing: Any
) -> Any:
    """Return the basis functions, with those of the missing columns imputed."""
    owners = functions.owner[filling.regressors]
    means, regressors = functions.mean[filling.regressors], a.take(values, filling.regressors)
    slopes = np.zeros((len(functions), len(owners)))
    slopes[filling.targets] = filling.slopes
    # A missing regressor is its own imputed value: its slopes differ from that by a multiple of its
    # row of the precision, which the solution makes 0.
    is_target = np.isin(filling.regressors, filling.targets)
    slopes[filling.regressors[is_target]] = np.eye(len(owners))[is_target]
    if len(unknown := np.flatnonzero(np.isin(owners, filling.features))):
        own = filling.precision[np.ix_(unknown, unknown)] * (
            owners[unknown, None] == owners[unknown]
        )
        unwhitening = np.zeros((len(owners), len(unknown)))
        unwhitening[unknown] = np.triu(np.linalg.inv(np.linalg.cholesky(own)).T)
        whitened, is_unknown = (
            unwhitening.T @ filling.precision,
            a.take(is_missing, owners[unknown]),
        )
        target = a.minus(a.constant(whitened @ means), a.linear(regressors, whitened))
        solution = _solved(a, whitened @ unwhitening, is_unknown, a.times(is_unknown, target))
        regressors = a.add(regressors, a.linear(solution, unwhitening))
    imputed = a.minus(a.linear(regressors, slopes), a.constant(slopes @ means))
    return a.add(values, a.times(a.take(is_missing, functions.owner), imputed))


def _solved(a: Graph, matrix: np.ndarray, is_unknown: Any, target: Any) -> Any:
    """Solve ``matrix @ x = target`` over the unknown entries; the others stay 0."""

    def dot(left: Any, right: Any) -> Any:
        return a.linear(a.times(left, right), np.ones((1, len(matrix))))

    def move(s: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "x": a.add(s["x"], a.times(s["ratio"], s["direction"])),
            "residual": a.minus(s["residual"], a.times(s["ratio"], s["product"])),
        }

    def measure(s: Mapping[str, Any]) -> dict[str, Any]:
        size = dot(s["residual"], s["residual"])
        return {"ratio": a.over(size, a.clip(s["size"], TINY)), "size": size}

    steps: list[Step] = [
        lambda s: {"product": a.times(is_unknown, a.linear(s["direction"], matrix))},
        lambda s: {"ratio": a.over(s["size"], a.clip(dot(s["direction"], s["product"]), TINY))},
        move,
        measure,
        lambda s: {"direction": a.add(s["residual"], a.times(s["ratio"], s["direction"]))},
    ]
    size = dot(target, target)
    start = {"x": a.minus(target, target), "size": size, "ratio": size}
    start |= dict.fromkeys(("residual", "direction", "product"), target)
    return a.repeat(start, steps, "size", _SOLVED, _STEPS_PER_UNKNOWN * len(matrix))["x"]
