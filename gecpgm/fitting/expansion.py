"""Training rows beside the values that the basis functions take on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from gecpgm.common.types import Matrix
from gecpgm.data import Sample
from gecpgm.model.functions import BasisFunctions


@dataclass(frozen=True)
class Expansion:
    """A training sample with its basis functions, which are evaluated only when needed.

    Discrete regions are fitted from counts, and so never need them.
    """

    sample: Sample
    functions: BasisFunctions

    @cached_property
    def values(self) -> Matrix:
        """The basis functions' values on the sample, of shape (functions, rows)."""
        return self.functions.transform(self.sample.table)
