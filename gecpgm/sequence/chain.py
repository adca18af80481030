"""Forward-backward and Viterbi on a batch of chains (Rabiner, 1989).

A path scores ``start[first] + sum of emissions + sum of transitions + end[last]``, and a score
of minus infinity makes it impossible. Emissions are (tokens, labels), one sequence after another.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats, Ints

# Rescaling can lose a probability below about 1e-200, which is nothing beside a sum above this.
_LEAST_EXACT_SUM = 1e-100
_BATCH = 64  # sequences: enough to fill vector instructions, and few enough to stay in the cache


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

    It works in rescaled probabilities, on batches of sequences of equal length. A batch on which
    they would underflow is redone in logs, which takes an exponential for every pair of labels.
    """
    first, stop = _spans(lengths)
    scores = _with_ends(emissions, transitions, first, stop)  # becomes the marginals
    matrix = np.array(transitions.matrix, dtype=float, order="C")
    largest = matrix.max(initial=0.0)
    moves, pairs, log_partition = np.exp(matrix - largest), np.zeros_like(matrix), 0.0
    for starts, length in _batches(first, stop):
        chances = np.empty((length, len(matrix), len(starts)))
        # Each token's largest score is taken out, so that no exponential overflows.
        taken_out = _read_batch(scores, starts, chances) + largest * (length - 1) * len(starts)
        log_sum = _smooth_rescaled(np.exp(chances, out=chances), moves, pairs)
        if np.isnan(log_sum):
            for at in starts:
                sequence = scores[:, at : at + length].T.copy()
                log_partition += _smooth_in_logs(sequence, matrix, pairs)
                scores[:, at : at + length] = sequence.T
        else:
            log_partition += log_sum + taken_out
            _write_batch(chances, starts, scores)
    counts = Transitions(pairs, scores[:, first].sum(axis=1), scores[:, stop - 1].sum(axis=1))
    return Posterior(float(log_partition), scores.T, counts)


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


def _batches(first: Ints, stop: Ints) -> Iterator[tuple[Ints, int]]:
    """Yield the first rows of a few sequences that have the same length, and that length."""
    lengths = stop - first
    for length in np.unique(lengths).tolist():
        starts = first[lengths == length]
        for at in range(0, len(starts), _BATCH):
            yield starts[at : at + _BATCH], length


def _with_ends(emissions: Floats, transitions: Transitions, first: Ints, stop: Ints) -> Floats:
    """Return a copy of the emissions as (labels, tokens), with the start and end scores added."""
    scores = np.array(emissions.T, dtype=float, order="C")
    scores[:, first] += transitions.start[:, None]
    scores[:, stop - 1] += transitions.end[:, None]
    return scores


@kernel
def _read_batch(scores: Floats, starts: Ints, batch: Floats) -> float:
    """Fill a (steps, labels, sequences) `batch` with the scores less each token's largest.

    Return the sum of those largest scores.
    """
    n, k, width = batch.shape
    for j in range(k):
        for s in range(width):
            row = scores[j, starts[s] :]
            for t in range(n):
                batch[t, j, s] = row[t]
    largest, total = np.empty(width), 0.0
    for t in range(n):
        largest[:] = -np.inf
        for j in range(k):
            for s in range(width):
                largest[s] = max(largest[s], batch[t, j, s])
        for j in range(k):
            for s in range(width):
                batch[t, j, s] -= largest[s]
        total += largest.sum()
    return total


@kernel
def _write_batch(batch: Floats, starts: Ints, scores: Floats) -> None:
    n, k, width = batch.shape
    for j in range(k):
        for s in range(width):
            row = scores[j, starts[s] :]
            for t in range(n):
                row[t] = batch[t, j, s]


@kernel
def _smooth_rescaled(batch: Floats, moves: Floats, pairs: Floats) -> float:
    """Replace a batch's emissions by marginals, add to `pairs`, and return its log partition.

    The emissions and the transitions (`moves`) are exponentials of scores. On underflow it
    returns NaN, and leaves `pairs` as it was.
    """
    (n, k, width), log_partition = batch.shape, 0.0
    arriving, totals = np.empty(batch.shape), np.empty(width)
    arriving[0] = 1.0
    for t in range(n):  # batch[t] becomes the forward message, rescaled to sum to 1
        if t > 0:
            np.dot(moves.T, batch[t - 1], arriving[t])
        totals[:], too_small = 0.0, 0
        for j in range(k):
            for s in range(width):
                too_small += arriving[t, j, s] < _LEAST_EXACT_SUM
                batch[t, j, s] *= arriving[t, j, s]
                totals[s] += batch[t, j, s]
        if too_small:
            return np.nan
        for j in range(k):
            for s in range(width):
                batch[t, j, s] /= totals[s]
        for s in range(width):
            log_partition += np.log(totals[s])
    ratios, onward, together = np.empty((k, width)), np.empty((k, width)), np.empty((k, k))
    for t in range(n - 1, 0, -1):  # each marginal is shared among the labels that can precede it
        for j in range(k):
            for s in range(width):
                ratios[j, s] = batch[t, j, s] / arriving[t, j, s]
        np.dot(batch[t - 1], ratios.T, together)
        np.dot(moves, ratios, onward)
        for i in range(k):
            for j in range(k):
                pairs[i, j] += together[i, j] * moves[i, j]
            for s in range(width):
                batch[t - 1, i, s] *= onward[i, s]
    return log_partition


@kernel
def _smooth_in_logs(scores: Floats, matrix: Floats, pairs: Floats) -> float:
    """Replace one sequence's scores by marginals, add to `pairs`, and return its log partition."""
    (n, k), log_partition = scores.shape, 0.0
    forward, arriving = np.empty((n, k)), np.zeros((n, k))
    terms = np.empty(k)
    for t in range(n):
        for j in range(k):
            if t > 0:
                for i in range(k):
                    terms[i] = forward[t - 1, i] + matrix[i, j]
                arriving[t, j] = _log_sum_exp(terms)
            forward[t, j] = scores[t, j] + arriving[t, j]
        total = _log_sum_exp(forward[t])
        for j in range(k):
            forward[t, j] -= total
        log_partition += total
    for j in range(k):
        scores[n - 1, j] = np.exp(forward[n - 1, j])
    for t in range(n - 1, 0, -1):
        for i in range(k):
            scores[t - 1, i] = 0.0
            for j in range(k):
                if scores[t, j] > 0:
                    share = scores[t, j] * np.exp(forward[t - 1, i] + matrix[i, j] - arriving[t, j])
                    scores[t - 1, i] += share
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
