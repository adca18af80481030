"""The candidates that refine toward a GEC, or toward 0: which terms may move, and how far."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gecpgm._types import Floats
from gecpgm.discovery import ChowLiu
from gecpgm.fitting.smooth.blocks import N_COSINES, is_pairable
from gecpgm.model.functions import BasisFunctions


@dataclass(frozen=True)
class Shape:
    """A number's prior scales: `value` for itself, and ``cosine / k**decay`` for cosine k."""

    value: float = 1.0
    n_cosines: int = 0
    cosine: float = 1.0
    decay: float = 1.0

    def scales(self, functions: BasisFunctions) -> Floats:
        is_used = functions.index <= self.n_cosines
        cosines = self.cosine * is_used / functions.index.clip(1) ** self.decay
        # One indicator stands for two levels, so it counts for both.
        levels = np.where(np.diff(functions.starts)[functions.owner] == 1, np.sqrt(2), 1.0)
        value = np.where(np.isin(functions.owner, list(functions.splines)), self.value, 1.0)
        return np.choose(functions.kind, [value, levels, cosines, 1.0])

    def paired_scales(self, functions: BasisFunctions, n_rows: float) -> Floats:
        return self.scales(functions) * is_pairable(functions, n_rows)


STRAIGHT = Shape()
SMOOTH = Shape(value=0.5, n_cosines=N_COSINES)  # the first cosine is nearly a second value
FINE = Shape(value=0.3, n_cosines=6, cosine=0.7, decay=0.5)  # little shrinkage of fine detail
_LONG_SHAPE = Shape(value=0.7, n_cosines=N_COSINES)  # many rows can inform every cosine


@dataclass(frozen=True)
class Candidate:
    """A refinement to try.

    `structure` is the GEC's; None shrinks toward the prior alone. `products` is the shape of
    the numbers in products, which are any two features' unless the structure is `given`.
    `relevance` gives features a larger prior scale where they matter: by their own power to
    tell the classes apart, or by their part in the candidate before. "whitened" instead measures
    the features in their within-class covariance, as discriminant analysis does. The prior
    variance grows as relevance to the power `sharpness`, and the products together get
    `product_weight` times that of the main effects.
    """

    name: str
    structure: Any = None
    products: Shape | None = None
    product_weight: float = 1.0
    relevance: Literal["marginal", "fitted", "whitened"] = "marginal"
    sharpness: float = 0.5
    given: bool = False


SINGLETONS = Candidate("singletons", "independent")
DENSE = (
    Candidate("tree", ChowLiu(), products=FINE, product_weight=3.0, relevance="fitted"),
    Candidate("whitened clique", products=STRAIGHT, relevance="whitened"),
    # The candidate before it has every product, so it also finds features that tell nothing alone.
    Candidate(
        "relevant clique", products=SMOOTH, product_weight=3.0, relevance="fitted", sharpness=1.0
    ),
)
# On a long table the rows outweigh any prior, so one candidate does for all.
LONG = (
    Candidate(
        "whitened clique",
        products=_LONG_SHAPE,
        product_weight=3.0,
        relevance="whitened",
    ),
)


def given_candidate(structure: Any) -> Candidate:
    return Candidate("given structure", structure, products=STRAIGHT, given=True)
