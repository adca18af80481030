"""Fitting the built-in sub-models: groups of like regions are cut into batches, and solved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from gecpgm.common.types import Floats, Ints, Matrix
from gecpgm.data.table import blocks
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.parallel import run_tasks
from gecpgm.fitting.solvers.loss import Coefficients
from gecpgm.fitting.submodels.batches import Batch, SolverSettings, pattern_targets, row_targets
from gecpgm.fitting.submodels.grouping import Group, RegionTerms, list_terms
from gecpgm.fitting.submodels.patterns import Codes
from gecpgm.model.matrices import take_columns
from gecpgm.model.outputs import count_outputs
from gecpgm.model.polynomial import Polynomial
from gecpgm.model.regions import RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import ALONE, Basis, Terms
from gecpgm.structure.region import Region

_MAX_PATTERN_FEATURES = 16  # more have at least 2^17 patterns
_BATCHES_A_GROUP = 8  # enough to keep workers busy
# In array entries. Smaller batches are not worth sending, and larger ones take much memory.
_LEAST_BATCH, _LARGEST_BATCH = 2**19, 2**21
_ABSENT_LOG_PRIOR = -700.0  # about the logarithm of the least double
_LEAST_PENALTY = 1e-12  # as good as none, and its prior variance is finite

Rows = Ints | slice
Submodels = TypeVar("Submodels")


class FittedRegions(NamedTuple, Generic[Submodels]):
    """A fitted sub-model for each region, with what the classifier needs to know about them."""

    submodels: Submodels
    prior_variances: Polynomial | None = None  # of the built-in sub-models' weights
    unconverged: Sequence[int] = ()  # the regions whose solver stopped short
    n_steps: int = 1
    prior_shift: Floats | None = None  # the factor by which a user's models tilt each class


class RegionFitter:
    """Fits logistic sub-models to regions of one sample, on any of its rows and at any C."""

    def __init__(self, data: Expansion) -> None:
        self.data, self._codes = data, Codes.of(data.sample.table, data.functions)

    def list_terms(
        self, regions: Sequence[Region], basis: Basis, describe: Callable[[int], str]
    ) -> RegionTerms:
        kinds = 2 * self._codes.radix + self._codes.incomplete
        return list_terms(regions, self.data, basis, kinds, describe)

    def fit(
        self,
        listed: RegionTerms,
        settings: SolverSettings,
        rows: Rows = slice(None),
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> FittedRegions[LogisticRegions]:
        """Fit each listed region on some rows. A class with no row among them gets no evidence."""
        present, y = np.unique(self.data.sample.y[rows], return_inverse=True)
        n_outputs = count_outputs(len(present))
        parts = [part for group in listed.groups for part in self._split(group, len(y), n_outputs)]
        batches = (self._batch(listed, part, rows, y, settings) for part in parts)
        sizes = [len(part.members) for part in parts]
        fits, log_priors = zip(*run_tasks(Batch.fit, batches, sizes, n_jobs, verbose), strict=True)
        submodels = self._assemble(listed, parts, fits, np.concatenate(log_priors), present)
        variances = listed.basis.scales(listed.terms) ** 2 / max(settings.penalty, _LEAST_PENALTY)
        prior = Polynomial(listed.terms, variances[None], np.zeros(1))
        failed = [part.members[~fit.converged] for part, fit in zip(parts, fits, strict=True)]
        unconverged = sorted(np.concatenate(failed).tolist())
        return FittedRegions(submodels, prior, unconverged, max(fit.n_steps for fit in fits))

    def _n_patterns(self, group: Group, n_rows: int) -> int:
        """Return how many value patterns a group's regions have, or 0 to fit them row by row."""
        radix = self._codes.radix[group.features[0]]
        count = math.prod(radix.tolist()) if len(radix) <= _MAX_PATTERN_FEATURES else 0
        return count if count <= n_rows // 2 else 0

    def _split(self, group: Group, n_rows: int, n_outputs: int) -> Iterator[Group]:
        n_members, n_terms = group.terms.shape
        n_patterns = self._n_patterns(group, n_rows)
        width = (n_terms + n_outputs) * (n_patterns or n_rows) + n_rows // 8
        entries = min(max(n_members * width // _BATCHES_A_GROUP, _LEAST_BATCH), _LARGEST_BATCH)
        for part in blocks(n_members, width, entries):
            yield Group(group.members[part], group.features[part], group.terms[part])

    def _batch(
        self, listed: RegionTerms, group: Group, rows: Rows, y: Ints, settings: SolverSettings
    ) -> Batch:
        features, terms = group.features, listed.terms[group.terms]
        codes, functions, sample = self._codes, self.data.functions, self.data.sample
        scales = listed.basis.scales(terms[0])
        labels = y, sample.weights[rows], int(y.max()) + 1
        can_be_unobserved = bool(codes.incomplete[features[0]].all())
        if not self._n_patterns(group, len(y)):
            used, local = _renumber(terms, 0)
            unobserved = np.zeros((1, 1), bool)
            if can_be_unobserved:
                regions = RegionIndex(np.full(len(features), features.shape[1]), features.ravel())
                unobserved = regions.unobserved(sample.table).toarray()[:, rows] > 0
            targets = partial(row_targets, *labels, unobserved)
            return Batch(local, scales, _take(self.data.values, used, rows), targets, settings)
        # A function's value by pattern depends on its region, so each region gets a copy.
        used, local = _renumber(terms, np.arange(len(features))[:, None] * len(functions))
        region, function = np.divmod(used, len(functions))
        slots = (features[region] == functions.owner[function, None]).argmax(axis=1)
        radix = codes.radix[features[0]]
        digits = np.indices(radix.tolist()).reshape(len(radix), -1)
        values = codes.functions[function[:, None], digits[slots]]
        columns, places = np.unique(features, return_inverse=True)
        counted = _take(codes.codes, columns, rows), places.reshape(features.shape), radix
        targets = partial(pattern_targets, *labels, *counted, can_be_unobserved)
        return Batch(local, scales, values, targets, settings)

    def _assemble(
        self,
        listed: RegionTerms,
        parts: list[Group],
        fits: Sequence[Coefficients],
        log_priors: Floats,
        present: Ints,
    ) -> LogisticRegions:
        """Put the batches' results back in the order of the regions."""
        n_classes = self.data.sample.n_classes
        by_region = np.argsort(np.concatenate([part.members for part in parts]))
        region = np.concatenate([np.repeat(part.members, part.terms.shape[1]) for part in parts])
        positions = np.concatenate([part.terms.ravel() for part in parts])
        by_entry = np.lexsort((positions, region))
        weights = np.concatenate([fit.weights.mT.reshape(-1, fit.weights.shape[1]) for fit in fits])
        intercepts = np.concatenate([fit.intercepts for fit in fits])
        return LogisticRegions(
            self.data.functions,
            listed.regions,
            listed.terms,
            starts=np.searchsorted(region[by_entry], np.arange(len(by_region) + 1)),
            positions=positions[by_entry],
            weights=_for_all_classes(weights[by_entry], present, n_classes, 0).T.copy(),
            intercepts=_for_all_classes(intercepts[by_region], present, n_classes, 0),
            log_priors=_for_all_classes(
                log_priors[by_region], present, n_classes, _ABSENT_LOG_PRIOR
            ),
        )


def _renumber(terms: Terms, shift: Ints | int) -> tuple[Ints, Terms]:
    """Return the functions that some terms use, plus `shift`, and the terms renumbered to those."""
    factors = np.array([terms.first, np.where(terms.is_product, terms.second, terms.first)])
    used, places = np.unique(factors + shift, return_inverse=True)
    first, second = places.reshape(factors.shape)
    return used, Terms.of(first, np.where(terms.is_product, second, ALONE))


def _take(matrix: Matrix, used: Ints, rows: Rows) -> Matrix:
    """Return the `used` functions at some rows, without a copy where a slice will do."""
    is_stretch = used[-1] - used[0] + 1 == len(used)
    if len(used) < matrix.shape[0]:
        matrix = matrix[used[0] : used[-1] + 1] if is_stretch else matrix[used]
    return matrix if isinstance(rows, slice) else take_columns(matrix, rows)


def _for_all_classes(array: Floats, present: Ints, n_classes: int, fill: float) -> Floats:
    """Spread the last axis, the outputs, from the classes that were present to all of them."""
    if len(present) == n_classes:
        return array
    out = np.full((len(array), n_classes), float(fill))
    out[:, present] = np.hstack([-array / 2, array / 2]) if len(present) == 2 else array
    return out
