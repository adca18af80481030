"""The candidates: a GEC to start from, and the terms that refining it may move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gecpgm._types import Floats
from gecpgm.bases.functions import BasisFunctions, Kind
from gecpgm.discovery import ChowLiu

N_COSINES = 8
_PAIRED_LEVELS = 16


@dataclass(frozen=True)
class Shape:
    """How much of a number enters: its value, and its first cosines at falling strength."""

    value: float = 1.0
    n_cosines: int = 0
    cosine: float = 1.0
    decay: float = 1.0

    def scales(self, functions: BasisFunctions) -> Floats:
        cosines = (
            self.cosine
            * (functions.index <= self.n_cosines)
            / functions.index.clip(1) ** self.decay
        )
        # One indicator stands for two levels, so it counts for both.
        levels = np.where(np.diff(functions.starts)[functions.owner] == 1, np.sqrt(2), 1.0)
        value = np.where(np.isin(functions.owner, list(functions.splines)), self.value, 1.0)
        return np.choose(functions.kind, [value, levels, cosines, 1.0])

    def paired_scales(self, functions: BasisFunctions, n_rows: float) -> Floats:
        """Products leave out missing indicators and rare levels, which too few rows inform."""
        rare = (functions.centre * n_rows < 3) | (functions.index >= _PAIRED_LEVELS)
        return self.scales(functions) * ~(
            (functions.kind == Kind.MISSING) | ((functions.kind == Kind.LEVEL) & rare)
        )


STRAIGHT = Shape()
SMOOTH = Shape(value=0.5, n_cosines=N_COSINES)  # the first cosine is nearly a second value
FINE = Shape(value=0.3, n_cosines=6, cosine=0.7, decay=0.5)  # little shrinkage of fine detail


@dataclass(frozen=True)
class Candidate:
    """
    `structure` is the GEC's; None shrinks toward the prior alone. `products` is the shape of
    the numbers in products, and `pairs` says whose: any two features', or the structure's.
    `relevance` gives features a larger prior scale where they matter: by their own power to
    tell the classes apart, or by their part in the candidate before. "whitened" instead measures
    the features in their within-class covariance, as discriminant analysis does.
    """

    name: str
    structure: Any = None
    alone: Shape = SMOOTH
    products: Shape | None = None
    pairs: Literal["all", "structure"] = "all"
    product_weight: float = 1.0
    relevance: Literal["marginal", "fitted", "whitened"] = "marginal"
    sharpness: float = 0.5
    given: bool = False


CANDIDATES = (
    Candidate("singletons", "independent"),
    Candidate("tree", ChowLiu(), products=FINE, product_weight=3.0, relevance="fitted"),
    Candidate("whitened clique", alone=STRAIGHT, products=STRAIGHT, relevance="whitened"),
    # The candidate before it has every product, so it also finds features that tell nothing alone.
    Candidate(
        "focused clique", products=SMOOTH, product_weight=3.0, relevance="fitted", sharpness=1.0
    ),
)


def given_candidate(structure: Any) -> Candidate:
    return Candidate("given structure", structure, products=STRAIGHT, pairs="structure", given=True)
