"""Cross-validation folds, and the rows that they hold out."""

from __future__ import annotations

import numbers
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold, StratifiedKFold, check_cv

from gecpgm.common.messages import check_integer
from gecpgm.common.seeds import own_seed, own_stream
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Sample, encode_labels
from gecpgm.data.repeats import merge_equal_rows
from gecpgm.fitting.solvers.loss import Targets, log_normaliser, probabilities
from gecpgm.model.outputs import per_class, prior_scores

Split = tuple[Ints, Ints]
_SMOOTHING_ROWS = 0.25


class Given(NamedTuple):
    """The arguments of `fit` as the user gave them, with every row, for their own splitter."""

    X: Any = None
    y: Any = None
    groups: Any = None


def stratified_splits(
    y: Ints, n_splits: int, groups: Any = None, random_state: Any = None, copies: Ints | None = None
) -> list[Split]:
    """Return shuffled, stratified splits, even if a class has fewer rows than there are folds.

    Without a seed the shuffle is a fixed one, since a sorted table would give unlike folds.
    Rows of one group share a fold, and so do those with one number in `copies`.
    """
    check_integer("cv", n_splits, least=2)
    random_state = 0 if random_state is None else random_state
    if copies is not None and groups is not None:
        groups = _joined(np.unique(np.asarray(groups).astype(str), return_inverse=True)[1], copies)
    elif copies is not None and copies.max() > 0:
        originals = np.unique(copies, return_index=True)[1]
        splits = stratified_splits(y[originals], n_splits, None, random_state)
        held_out = (np.isin(copies, test) for _, test in splits)
        return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in held_out]
    shuffle = {"shuffle": True, "random_state": own_seed(random_state)}
    if groups is not None:
        names, codes = np.unique(np.asarray(groups).astype(str), return_inverse=True)
        if len(names) < 2:
            raise ValueError("groups must hold at least two groups, so that one can be held out.")
        n_splits = min(n_splits, len(names))
        if np.bincount(y).max() < n_splits:
            return list(PredefinedSplit(codes % n_splits).split())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            return list(StratifiedGroupKFold(n_splits, **shuffle).split(y, y, codes))
    if np.bincount(y)[y].min() >= n_splits:
        return list(StratifiedKFold(n_splits, **shuffle).split(y, y))
    within = own_stream(random_state).permutation(len(y))
    return list(PredefinedSplit(np.argsort(np.lexsort((within, y))) % n_splits).split())


def _joined(groups: Ints, copies: Ints) -> Ints:
    """Merge the groups that hold copies of one row, unless one group would get most rows."""
    links = sparse.csr_array((np.ones(len(groups)), (groups, copies)))
    joined = connected_components(links @ links.T)[1][groups]
    return joined if np.bincount(joined).max() <= len(groups) / 2 else groups


@dataclass(frozen=True)
class Folds:
    """Cross-validation splits of a sample, each with two or more classes to train on.

    There may be no split at all.

    A held-out row is dropped if its class is not among the training rows: no setting
    could predict it, so it says nothing about which is best.
    """

    sample: Sample
    splits: list[Split]
    copies: Ints | None = None  # rows with one number are one observation
    one_at_a_time: bool = False

    @classmethod
    def make(
        cls,
        cv: Any,
        sample: Sample,
        given: Given,
        random_state: Any = None,
        copies: Ints | None = None,
    ) -> Folds:
        """Split the sample by a number of folds, or as the user's splitter splits their own X."""
        if isinstance(cv, numbers.Integral):
            splits = stratified_splits(sample.y, int(cv), sample.groups, random_state, copies)
        else:
            codes = encode_labels(given.y)[1]
            position = np.full(len(codes), -1)
            position[sample.rows] = np.arange(len(sample))
            given_splits = check_cv(cv, codes, classifier=True).split(given.X, codes, given.groups)
            mapped = [(position[train], position[test]) for train, test in given_splits]
            splits = [(train[train >= 0], test[test >= 0]) for train, test in mapped]
        usable = []
        for train, test in splits:
            present = np.bincount(sample.y[train], minlength=sample.n_classes) > 0
            if present.sum() > 1 and present[sample.y[test]].any():
                usable.append((train, test[present[sample.y[test]]]))
        return cls(sample, usable, copies)

    @classmethod
    def leave_one_out(cls, sample: Sample, copies: Ints | None) -> Folds:
        """Return folds that mean leaving out each row in turn, together with its copies.

        They are stored as a single split of all the rows, with `one_at_a_time` set.
        """
        rows = np.arange(len(sample))
        return cls(sample, [(rows, rows)], copies, one_at_a_time=True)

    @cached_property
    def rows(self) -> Ints:
        """The held-out rows, fold after fold."""
        return np.concatenate([test for _, test in self.splits])

    @cached_property
    def fold_of_rows(self) -> Ints:
        return np.repeat(np.arange(len(self.splits)), [len(test) for _, test in self.splits])

    @cached_property
    def targets(self) -> Targets:
        return targets_of(self.sample, self.rows)

    @cached_property
    def smoothed_targets(self) -> Targets:
        """The held-out labels, moved toward the prior by a quarter of a row in all (Platt, 1999).

        A few rows without an error then do not justify certainty. A whole row
        costs too much where the classes really are apart.
        """
        counts, totals = self.targets
        share = _SMOOTHING_ROWS / (totals.sum() + _SMOOTHING_ROWS)
        return Targets(counts + share * (totals * probabilities(self.log_prior) - counts), totals)

    @cached_property
    def log_prior(self) -> Floats:
        """Each held-out row's score before any evidence, by its fold's training rows."""
        return np.hstack([base_scores(self.sample, train)[:, test] for train, test in self.splits])


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A model's evidence on the rows that some folds hold out."""

    folds: Folds
    evidence: Floats

    @property
    def _weights(self) -> Floats:
        return self.folds.targets.totals[0]

    @cached_property
    def _losses(self) -> Floats:
        """The log loss of each held-out row, times its weight."""
        scores = self.folds.log_prior + self.evidence
        fit = (self.folds.targets.counts * scores).sum(axis=0)
        return self._weights * log_normaliser(scores)[0] - fit

    @property
    def loss(self) -> float:
        return float(self._losses.sum() / self._weights.sum())

    @property
    def accuracy(self) -> float:
        predicted = per_class(self.folds.log_prior + self.evidence).argmax(axis=0)
        right = predicted == self.folds.sample.y[self.folds.rows]
        return float(np.average(right, weights=self._weights))

    def without_class_weights(self) -> HeldOut:
        """Return the same scores, with each row weighing what it does in the population."""
        folds = replace(self.folds, sample=self.folds.sample.without_class_weights())
        return HeldOut(folds, self.evidence + self.folds.log_prior - folds.log_prior)

    def error_of_gap(self, other: HeldOut) -> float:
        """Return the standard error of the gap to another model's loss on the same rows."""
        deviations = self._losses - other._losses - (self.loss - other.loss) * self._weights
        if self.folds.copies is not None:
            deviations = np.bincount(self.folds.copies[self.folds.rows], deviations).astype(float)
        return float(np.linalg.norm(deviations) / self._weights.sum())


def merge_copies(*several: Folds) -> list[Folds]:
    """Return several `Folds` of one sample, with equal rows merged unless a split parts them."""
    sample, copies = several[0].sample, several[0].copies
    sides = np.zeros(len(sample), np.intp)
    for rows in (rows for folds in several for split in folds.splits for rows in split):
        sides = np.unique(2 * sides + np.isin(np.arange(len(sample)), rows), return_inverse=True)[1]
    merged, places = merge_equal_rows(sample, sides)
    if copies is not None:
        copies = copies[np.unique(places, return_index=True)[1]]
    splits = ([(np.unique(places[a]), np.unique(places[b])) for a, b in f.splits] for f in several)
    pairs = zip(several, splits, strict=True)
    return [replace(folds, sample=merged, splits=split, copies=copies) for folds, split in pairs]


def targets_of(sample: Sample, rows: Any = slice(None)) -> Targets:
    return Targets.of(sample.y[rows], sample.weights[rows], sample.n_classes)


def log_prior_of(sample: Sample, rows: Any = slice(None)) -> Floats:
    """Return the class prior of some rows as scores, of shape (outputs, 1)."""
    return prior_scores(class_prior_of(sample, rows))


def base_scores(sample: Sample, rows: Any = slice(None)) -> Floats:
    """Return every row's score before any evidence: the log prior of some rows, and any offset."""
    scores = log_prior_of(sample, rows).repeat(len(sample), axis=1)
    return scores if sample.offset is None else scores + sample.offset


def class_prior_of(sample: Sample, rows: Any = slice(None)) -> Floats:
    totals = np.bincount(sample.y[rows], sample.weights[rows], sample.n_classes)
    return totals / totals.sum()
