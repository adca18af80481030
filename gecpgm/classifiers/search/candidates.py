"""The candidates: a GEC to start from, and the terms that refining it may move."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gecpgm._types import Floats
from gecpgm.bases.functions import Atoms, Kind
from gecpgm.discovery import ChowLiu

N_WAVES = 8
_PAIRED_LEVELS = 16


@dataclass(frozen=True)
class Shape:
    """How much of a number enters: its value, and its first waves at falling strength."""

    value: float = 1.0
    n_waves: int = 0
    wave: float = 1.0
    decay: float = 1.0

    def factors(self, atoms: Atoms) -> Floats:
        waves = self.wave * (atoms.index <= self.n_waves) / atoms.index.clip(1) ** self.decay
        # One indicator stands for two levels, so it counts for both.
        levels = np.where(np.diff(atoms.starts)[atoms.owner] == 1, np.sqrt(2), 1.0)
        value = np.where(np.isin(atoms.owner, list(atoms.splines)), self.value, 1.0)
        return np.choose(atoms.kind, [value, levels, waves, 1.0])

    def paired_factors(self, atoms: Atoms, n_rows: float) -> Floats:
        """Products leave out gaps and rare levels, which too few rows could estimate."""
        rare = (atoms.centre * n_rows < 3) | (atoms.index >= _PAIRED_LEVELS)
        return self.factors(atoms) * ~(
            (atoms.kind == Kind.GAP) | ((atoms.kind == Kind.LEVEL) & rare)
        )


STRAIGHT = Shape()
SMOOTH = Shape(0.5, N_WAVES)
FINE = Shape(0.3, 6, 0.7, 0.5)


@dataclass(frozen=True)
class Candidate:
    """
    `structure` is the GEC's; None shrinks toward the prior alone. `products` is the shape of
    the numbers in products, and `pairs` says whose: any two features', or the structure's.
    `focus` gives features more room where they matter: by their own power to tell the
    classes apart, or by their part in the candidate before. "whitened" instead measures
    the features in their within-class covariance, as discriminant analysis does.
    """

    name: str
    structure: Any = None
    alone: Shape = SMOOTH
    products: Shape | None = None
    pairs: Literal["all", "structure"] = "all"
    product_weight: float = 1.0
    focus: Literal["marginal", "fitted", "whitened"] = "marginal"
    sharpness: float = 0.5
    given: bool = False


CANDIDATES = (
    Candidate("singletons", "independent"),
    Candidate("tree", ChowLiu(), products=FINE, product_weight=3.0, focus="fitted"),
    Candidate("whitened clique", alone=STRAIGHT, products=STRAIGHT, focus="whitened"),
    # The candidate before it has every product, so it also finds features that tell nothing alone.
    Candidate("focused clique", products=SMOOTH, product_weight=3.0, focus="fitted", sharpness=1.0),
)


def given_candidate(structure: Any) -> Candidate:
    return Candidate("given structure", structure, products=STRAIGHT, pairs="structure", given=True)
