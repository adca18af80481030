"""What the smooth model assumes of the score: its terms, their variances, a mean, and signs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.fitting.smooth.blocks import NO_TERMS, Block, Cells
from gecpgm.fitting.smooth.monotone import Signs
from gecpgm.fitting.smooth.variances import Variances
from gecpgm.model.polynomial import Polynomial


class Candidate(NamedTuple):
    """A GEC whose evidence may enter the prior mean, multiplied by a learned trust."""

    name: str
    model: Polynomial  # fitted on all the rows
    evidence: Floats  # (outputs, rows): each row's, from a fit that did not see it


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal prior on the score, whose variances and trusts the marginal likelihood learns."""

    n_outputs: int
    variances: Variances
    blocks: Mapping[Hashable, Block] = field(default_factory=dict)  # normalised, by name
    candidates: Sequence[Candidate] = ()
    trusts: Floats = field(default_factory=lambda: np.zeros(0))
    signs: Signs | None = None

    def adding(self, blocks: Mapping[Hashable, Block], candidates: Sequence[Candidate]) -> Prior:
        """Return it with more blocks and GECs. Blocks of `Cells` come last, as `ByTerms` needs."""
        every = {**self.blocks, **blocks}.items()
        return replace(
            self,
            blocks=dict(sorted(every, key=lambda each: isinstance(each[1], Cells))),
            candidates=[*self.candidates, *candidates],
            trusts=np.append(self.trusts, np.zeros(len(candidates))),
        )

    @cached_property
    def scaled_blocks(self) -> list[Block]:
        """The blocks, with the deviations that the variances give them."""
        return [self.variances.scaled(name, block) for name, block in self.blocks.items()]

    @cached_property
    def mean(self) -> Polynomial:
        """The sum of the GECs' evidence, each times its trust."""
        trusted, zeros = np.flatnonzero(self.trusts).tolist(), np.zeros((self.n_outputs, 1))
        nothing = Polynomial(NO_TERMS, zeros[:, :0], zeros[:, 0])
        parts = [nothing, *(self.candidates[i].model for i in trusted)]
        return Polynomial.combine(parts, [1.0, *self.trusts[trusted]])

    def term_variances(self) -> Polynomial:
        """Return a polynomial of one output whose weights are the prior variances of the terms."""
        parts = [block.variances() for block in self.scaled_blocks]
        return Polynomial.combine(parts, np.ones(len(parts)))
