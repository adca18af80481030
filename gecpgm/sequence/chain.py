"""Forward-backward and Viterbi on a batch of chains (Rabiner, 1989).

A path scores ``start[first] + sum of emissions + sum of transitions + end[last]``.
Emissions are (tokens, labels) in packed order: every sequence's first token, longest
sequence first, then every second token, and so on. One time step is then one slice.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from gecpgm.common.types import Floats, Ints
from gecpgm.data.table import blocks

# If transition scores span less than this, underflow in scaled probabilities is harmless.
_SAFE_SPAN = 200.0


class Transitions(NamedTuple):
    """A chain's scores, or counts, for label pairs and for first and last labels."""

    matrix: Floats  # (from, to)
    start: Floats
    end: Floats


class Posterior(NamedTuple):
    log_partition: float  # summed over the sequences
    marginals: Floats  # (tokens, labels), packed
    counts: Transitions  # expected, summed over the sequences


@dataclass(frozen=True)
class Packing:
    """The reordering of concatenated sequences by time step, so that a step is one slice."""

    order: Ints  # for each packed row, its row among the concatenated sequences
    widths: list[int]  # how many sequences reach each step
    last: Ints  # the packed rows that end a sequence
    previous: Ints  # for each packed row after step 0, the row before it in its sequence

    @classmethod
    def of(cls, lengths: Sequence[int] | Ints) -> Packing:
        sizes = np.asarray(lengths, dtype=np.intp)
        ends = np.cumsum(sizes)
        step = np.arange(sizes.sum()) - np.repeat(ends - sizes, sizes)
        order = np.lexsort((-np.repeat(sizes, sizes), step))
        packed = np.argsort(order)
        widths = np.bincount(step).tolist()
        later = order[widths[0] :] if widths else order
        return cls(order, widths, packed[ends[sizes > 0] - 1], packed[later - 1])

    @property
    def first(self) -> slice:
        return slice(0, self.widths[0] if self.widths else 0)

    def steps(self) -> Iterator[tuple[slice, slice]]:
        """Yield the previous and the current tokens' slices of rows, for each later time step."""
        before = 0
        for width_before, width in zip(self.widths, self.widths[1:], strict=False):
            here = before + width_before
            yield slice(before, before + width), slice(here, here + width)
            before = here

    def unpack(self, packed: np.ndarray) -> np.ndarray:
        rows = np.empty_like(packed)
        rows[self.order] = packed
        return rows

    def count(self, labels: Ints, n_labels: int) -> Transitions:
        """Return the counts of transitions, first labels and last labels in packed `labels`."""
        pairs = labels[self.previous] * n_labels + labels[self.first.stop :]
        return Transitions(
            np.bincount(pairs, minlength=n_labels**2).reshape(n_labels, -1).astype(float),
            np.bincount(labels[self.first], minlength=n_labels).astype(float),
            np.bincount(labels[self.last], minlength=n_labels).astype(float),
        )


def _with_ends(emissions: Floats, transitions: Transitions, packing: Packing) -> Floats:
    scores = np.array(emissions, dtype=float, order="C")
    scores[packing.first] += transitions.start
    scores[packing.last] += transitions.end
    return scores


def forward_backward(emissions: Floats, transitions: Transitions, packing: Packing) -> Posterior:
    """Return the log partition function, each token's marginals and the expected transitions."""
    scores = _with_ends(emissions, transitions, packing)
    matrix = transitions.matrix
    safe = np.isfinite(matrix).all() and np.ptp(matrix) < _SAFE_SPAN
    log_partition, marginals, pairs = (
        _forward_backward_scaled if safe else _forward_backward_in_logs
    )(scores, matrix, packing)
    ends = marginals[packing.first].sum(axis=0), marginals[packing.last].sum(axis=0)
    return Posterior(log_partition, marginals, Transitions(pairs, *ends))


def _forward_backward_scaled(
    scores: Floats, matrix: Floats, packing: Packing
) -> tuple[float, Floats, Floats]:
    """Run forward-backward on probabilities rescaled at each step. Overwrites `scores`."""
    maxima, ones = scores.max(axis=1), np.ones(len(matrix))
    scores -= maxima[:, None]
    local, moves = np.exp(scores, out=scores), np.exp(matrix - matrix.max())
    forward, norms = local.copy(), np.empty(len(local))
    steps = list(packing.steps())
    for before, here in [(None, packing.first), *steps]:
        alpha = forward[here]
        if before is not None:
            alpha *= forward[before] @ moves
        norms[here] = total = alpha @ ones
        alpha /= total[:, None]
    backward, pairs = np.ones_like(local), np.zeros_like(moves)
    for before, here in reversed(steps):
        message = local[here] * backward[here] / norms[here, None]
        backward[before] = message @ moves.T
        pairs += forward[before].T @ message
    forward *= backward
    log_partition = np.log(norms).sum() + maxima.sum() + len(packing.previous) * matrix.max()
    return float(log_partition), forward, pairs * moves


def _forward_backward_in_logs(
    scores: Floats, matrix: Floats, packing: Packing
) -> tuple[float, Floats, Floats]:
    """Run forward-backward in log space, which is slower than scaling but never underflows."""
    forward, norms = scores.copy(), np.empty((len(scores), 1))
    steps = list(packing.steps())
    for before, here in [(None, packing.first), *steps]:
        if before is not None:
            forward[here] += logsumexp(forward[before, :, None] + matrix, axis=1)
        norms[here] = logsumexp(forward[here], axis=1, keepdims=True)
        forward[here] -= norms[here]
    backward, pairs = np.zeros_like(scores), np.zeros_like(matrix)
    for before, here in reversed(steps):
        onward = matrix + (scores[here] + backward[here] - norms[here])[:, None, :]
        backward[before] = logsumexp(onward, axis=2)
        pairs += np.exp(forward[before, :, None] + onward).sum(axis=0)
    return float(norms.sum()), np.exp(forward + backward), pairs


def viterbi(emissions: Floats, transitions: Transitions, packing: Packing) -> Ints:
    """Return the highest-scoring labels of each sequence, in packed order."""
    best = _with_ends(emissions, transitions, packing)
    into, steps = np.ascontiguousarray(transitions.matrix.T), list(packing.steps())
    for before, here in steps:
        earlier, current = best[before], best[here]
        for part in blocks(len(current), into.size):
            current[part] += (earlier[part, None, :] + into).max(axis=2)
    path = best.argmax(axis=1)
    for before, here in reversed(steps):
        path[before] = (best[before] + into[path[here]]).argmax(axis=1)
    return path
