"""A regularization path, followed downward until the held-out loss turns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gecpgm._clock import Deadline
from gecpgm._types import Floats

_STEP = 4  # between penalties: the loss is flat enough that finer steps gain nothing


class Choice(NamedTuple):
    loss: float
    penalty: float
    evidence: Floats  # out of fold


@dataclass(frozen=True)
class Path:
    """Each step down must gain `price`, and the search ends `patience` above the best loss.

    Both are in nats, so they fade as rows grow. Patience is for features that tell little
    alone and much together, which give a plateau before the loss falls.
    """

    strongest: float
    n_penalties: int
    price: float = 0.0
    patience: float = 0.0

    def near(self, penalty: float) -> Path:
        """For a like problem, whose best penalty will not be far above this one."""
        return replace(self, strongest=min(self.strongest, _STEP**2 * penalty))

    def follow(
        self, fit: Callable[[float], Floats], judge: Callable[[Floats], float], deadline: Deadline
    ) -> Choice:
        evidence = fit(self.strongest)
        best, best_step = Choice(judge(evidence), self.strongest, evidence), 0
        for step in range(1, self.n_penalties):
            if deadline.passed:
                break
            penalty = self.strongest / _STEP**step
            loss = judge(evidence := fit(penalty))
            if loss + self.price * (step - best_step) < best.loss:
                best, best_step = Choice(loss, penalty, evidence), step
            elif loss >= best.loss + self.patience:
                break
        return best
