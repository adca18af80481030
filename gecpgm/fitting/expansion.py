"""Training rows beside the values that the basis functions take on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from gecpgm.common.types import Matrix
from gecpgm.data import Sample
from gecpgm.model.functions import BasisFunctions


@dataclass(frozen=True)
class Expansion:
    """`values` is built on first use: discrete regions are fitted from counts, without it."""

    sample: Sample
    functions: BasisFunctions

    @cached_property
    def values(self) -> Matrix:
        """(functions, rows)."""
        return self.functions.transform(self.sample.table)
