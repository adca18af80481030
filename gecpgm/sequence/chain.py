"""Forward-backward and Viterbi on a batch of chains (Rabiner, 1989).

A path scores ``start[first] + sum of emissions + sum of transitions + end[last]``, and a score
of minus infinity makes it impossible. Emissions are (tokens, labels), one sequence after another.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints

# Rescaling can lose a probability below about 1e-200, which is nothing beside a sum above this.
_LEAST_EXACT_SUM = 1e-100


class Transitions(NamedTuple):
    """A chain's scores, or counts, for label pairs and for first and last labels."""

    matrix: Floats  # (from, to)
    start: Floats
    end: Floats


class Posterior(NamedTuple):
    log_partition: float  # summed over the sequences
    marginals: Floats  # (tokens, labels)
    counts: Transitions  # expected, summed over the sequences


def count_transitions(labels: Ints, lengths: Ints, n_labels: int) -> Transitions:
    """Return the counts of label pairs, first labels and last labels in the sequences."""
    first, stop = _spans(lengths)
    pairs = np.delete(labels, stop - 1).astype(np.intp) * n_labels + np.delete(labels, first)
    return Transitions(
        np.bincount(pairs, minlength=n_labels**2).reshape(n_labels, -1).astype(float),
        np.bincount(labels[first], minlength=n_labels).astype(float),
        np.bincount(labels[stop - 1], minlength=n_labels).astype(float),
    )


def forward_backward(emissions: Floats, transitions: Transitions, lengths: Ints) -> Posterior:
    """Return the log partition function, each token's marginals and the expected transitions.

    It works in rescaled probabilities. A sequence on which they would underflow is redone in
    logs, which is exact for any scores but takes an exponential for every pair of labels.
    """
    first, stop = _spans(lengths)
    matrix = np.array(transitions.matrix, dtype=float, order="C")
    chances = _with_ends(emissions, transitions, first, stop)
    maxima, largest = chances.max(axis=0), matrix.max(initial=0.0)
    chances -= maxima  # so that no exponential overflows
    np.exp(chances, out=chances)
    moves, pairs = np.exp(matrix - largest), np.zeros_like(matrix)
    log_partitions = np.empty(len(first))
    _smooth_rescaled(chances, first, stop, moves, moves.T.copy(), pairs, log_partitions)
    log_partitions += np.add.reduceat(maxima, first) + largest * (stop - first - 1)
    marginals = chances.T
    pairs *= moves
    for s in np.flatnonzero(np.isnan(log_partitions)):
        own = np.array(emissions[first[s] : stop[s]], dtype=float, order="C")
        own[0] += transitions.start
        own[-1] += transitions.end
        log_partitions[s] = _smooth_in_logs(own, matrix, pairs)
        marginals[first[s] : stop[s]] = own
    counts = Transitions(pairs, marginals[first].sum(axis=0), marginals[stop - 1].sum(axis=0))
    return Posterior(float(log_partitions.sum()), marginals, counts)


def viterbi(emissions: Floats, transitions: Transitions, lengths: Ints) -> Ints:
    """Return the highest-scoring labels of each sequence, concatenated."""
    first, stop = _spans(lengths)
    scores, path = _with_ends(emissions, transitions, first, stop), np.empty(len(emissions), int)
    _best_paths(scores, first, stop, np.array(transitions.matrix.T, dtype=float, order="C"), path)
    return path


def _spans(lengths: Ints) -> tuple[Ints, Ints]:
    """Return the first row of each sequence that has tokens, and the row after its last."""
    filled = lengths[lengths > 0].astype(np.intp)
    stop = np.cumsum(filled)
    return stop - filled, stop


def _with_ends(emissions: Floats, transitions: Transitions, first: Ints, stop: Ints) -> Floats:
    """Return a copy of the emissions as (labels, tokens), with the start and end scores added."""
    scores = np.array(emissions.T, dtype=float, order="C")
    scores[:, first] += transitions.start[:, None]
    scores[:, stop - 1] += transitions.end[:, None]
    return scores


@kernel
def _smooth_rescaled(
    chances: Floats,
    first: Ints,
    stop: Ints,
    moves: Floats,
    moves_into: Floats,
    pairs: Floats,
    log_partitions: Floats,
) -> None:
    """Replace the emissions' exponentials, as (labels, tokens), by the marginals.

    `moves` holds the transitions' exponentials, and `moves_into` is its transpose. It adds the
    expected transitions divided by `moves` to `pairs`, and fills each sequence's log partition
    function. A sequence that would underflow is skipped, and gets NaN.
    """
    k = len(moves)
    for s in range(len(first)):
        at, n = first[s], stop[s] - first[s]
        forward, arriving = np.empty((n, k)), np.ones((n, k))
        log_partitions[s] = _forward(chances, at, moves_into, forward, arriving)
        if np.isnan(log_partitions[s]):
            continue
        # Going back, each label's marginal is shared among the labels that can precede it.
        ratios = np.empty((n, k))
        for j in range(k):
            chances[j, at + n - 1] = forward[n - 1, j]
        for t in range(n - 1, 0, -1):
            for j in range(k):
                ratios[t, j] = chances[j, at + t] / arriving[t, j]
            for i in range(k):
                onward = 0.0
                for j in range(k):
                    onward += moves[i, j] * ratios[t, j]
                chances[i, at + t - 1] = forward[t - 1, i] * onward
        together = np.dot(forward[:-1].T, ratios[1:])
        for i in range(k):
            for j in range(k):
                pairs[i, j] += together[i, j]


@kernel
def _forward(
    chances: Floats, at: int, moves_into: Floats, forward: Floats, arriving: Floats
) -> float:
    """Return the log partition function of the sequence that starts `at`, or NaN on underflow.

    For each token it fills what is `arriving` from the one before, and the `forward` message,
    which is that times the token's own chances, rescaled to sum to 1.
    """
    (n, k), log_partition = forward.shape, 0.0
    for t in range(n):
        total = 0.0
        for j in range(k):
            if t > 0:
                reach = 0.0
                for i in range(k):
                    reach += moves_into[j, i] * forward[t - 1, i]
                if reach < _LEAST_EXACT_SUM:
                    return np.nan
                arriving[t, j] = reach
            forward[t, j] = arriving[t, j] * chances[j, at + t]
            total += forward[t, j]
        for j in range(k):
            forward[t, j] /= total
        log_partition += np.log(total)
    return log_partition


@kernel
def _smooth_in_logs(own: Floats, matrix: Floats, pairs: Floats) -> float:
    """Replace one sequence's scores by marginals, add to `pairs`, and return its log partition."""
    (n, k), log_partition = own.shape, 0.0
    forward, arriving = np.empty((n, k)), np.zeros((n, k))
    terms = np.empty(k)
    for t in range(n):
        for j in range(k):
            if t > 0:
                for i in range(k):
                    terms[i] = forward[t - 1, i] + matrix[i, j]
                arriving[t, j] = _log_sum_exp(terms)
            forward[t, j] = own[t, j] + arriving[t, j]
        total = _log_sum_exp(forward[t])
        for j in range(k):
            forward[t, j] -= total
        log_partition += total
    for j in range(k):
        own[n - 1, j] = np.exp(forward[n - 1, j])
    for t in range(n - 1, 0, -1):
        for i in range(k):
            own[t - 1, i] = 0.0
            for j in range(k):
                if own[t, j] > 0:
                    share = own[t, j] * np.exp(forward[t - 1, i] + matrix[i, j] - arriving[t, j])
                    own[t - 1, i] += share
                    pairs[i, j] += share
    return log_partition


@kernel
def _log_sum_exp(terms: Floats) -> float:
    largest, total = -np.inf, 0.0
    for term in terms:
        largest = max(largest, term)
    if largest == -np.inf:
        return largest
    for term in terms:
        total += np.exp(term - largest)
    return float(largest + np.log(total))


@kernel
def _best_paths(best: Floats, first: Ints, stop: Ints, into: Floats, path: Ints) -> None:
    """Fill `path` by Viterbi, overwriting the scores in `best`. Ties go to the earlier label."""
    k = len(into)  # `into` holds the transition scores as (to, from)
    for s in range(len(first)):
        for t in range(first[s] + 1, stop[s]):
            for j in range(k):
                largest = -np.inf
                for i in range(k):
                    largest = max(largest, best[i, t - 1] + into[j, i])
                best[j, t] += largest
        for t in range(stop[s] - 1, first[s] - 1, -1):
            path[t], largest = 0, -np.inf
            for i in range(k):
                score = best[i, t] + (into[path[t + 1], i] if t + 1 < stop[s] else 0.0)
                if score > largest:
                    path[t], largest = i, score
