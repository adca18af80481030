"""Fitting logistic sub-models, in batches of like regions."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Bools, Floats, Ints, Matrix
from gecpgm.data import Table
from gecpgm.data.table import NUMERIC, blocks
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.resources import run_tasks
from gecpgm.fitting.solvers.batched import solve_batch
from gecpgm.fitting.solvers.loss import Coefficients, Targets
from gecpgm.fitting.solvers.wide import solve_wide
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.outputs import count_outputs
from gecpgm.model.polynomial import Polynomial, RegionIndex
from gecpgm.model.submodels import LogisticRegions
from gecpgm.model.terms import (
    ALONE,
    MAX_PRODUCT_BYTES,
    Basis,
    Terms,
    TooLarge,
    as_dense,
    scale_rows,
    take_columns,
)
from gecpgm.structure.region import Region

_FEW_SPARSE_FUNCTIONS = 32  # with more, most products of sparse functions are never non-zero
_BYTES_A_SPARSE_ENTRY = 40  # its value and indices, and the copies made while multiplying
_BYTES_A_LISTED_TERM = 64  # its two functions, and the sorting that merges it with others

_MAX_LEVELS = 100  # a wider column has too many patterns to gain from counting them
_TALLIES = 4  # rows take turns among these, so that a row need not wait for the last one's sum

# A row that observes nothing of a region keeps this share of its weight there, so that a
# class, or a whole region, that is never observed still has a finite answer: no evidence.
UNOBSERVED = 1e-10
_SMALL_TERMS = 48  # up to this many, it pays to factor each class's block of the Hessian

_MAX_PATTERN_FEATURES = 16  # more have at least 2^17 patterns
_BATCHES_A_GROUP = 8  # enough to keep workers busy
# In array entries. Smaller batches are not worth sending, and larger ones take much memory.
_LEAST_BATCH, _LARGEST_BATCH = 2**19, 2**21
_ABSENT_LOG_PRIOR = -700.0  # about the logarithm of the least double
_LEAST_PENALTY = 1e-12  # as good as none, and its prior variance is finite

Rows = Ints | slice
Submodels = TypeVar("Submodels")


@dataclass(frozen=True)
class Group:
    """Regions whose terms have the same layout, so that they can be solved as one batch."""

    members: Ints  # positions in the list of regions
    features: Ints  # (members, region size)
    terms: Ints  # (members, terms a region): positions among all the terms


@dataclass(frozen=True)
class RegionTerms:
    """The terms of all regions, with the regions grouped by the layout of their terms."""

    regions: RegionIndex
    basis: Basis
    terms: Terms  # each once, however many regions hold it
    groups: tuple[Group, ...]


def list_terms(
    regions: Sequence[Region],
    data: Expansion,
    basis: Basis,
    kinds: Ints,
    describe: Callable[[int], str],
) -> RegionTerms:
    """Group the regions and list their terms.

    Features of equal `kinds` are interchangeable to the solver. `describe` names a region,
    for the error if its terms would not fit in memory.
    """
    functions, index = data.functions, RegionIndex.of(regions)
    n_alone = np.add.reduceat(basis.alone != 0, functions.starts[:-1])
    n_paired = np.add.reduceat(basis.paired != 0, functions.starts[:-1])
    traits = [np.diff(functions.starts), n_alone, n_paired, functions.zero_or_one, kinds]
    is_sparse = functions.stays_sparse(data.sample.table)
    listed: list[tuple[Ints, Ints, Terms]] = []
    for members, features in _like_regions(index, _number_rows(np.column_stack(traits))):
        paired = n_paired[features[0]]
        if is_sparse and paired.sum() > _FEW_SPARSE_FUNCTIONS:
            for member, scope in zip(members, features, strict=True):
                terms = _occurring_terms(scope, data, basis, describe(member))
                listed.append((member[None], scope[None], terms))
        else:
            n_products = (int(paired.sum()) ** 2 - int((paired.astype(float) ** 2).sum())) // 2
            bytes_each = max(8 * len(data.sample), _BYTES_A_LISTED_TERM * len(members))
            _refuse_if_large(n_products, n_products * bytes_each, describe(members[0]))
            listed.append((members, features, _all_terms(features, functions, basis)))
    terms, positions = Terms.merge([terms for _, _, terms in listed])
    groups = tuple(Group(m, f, p) for (m, f, _), p in zip(listed, positions, strict=True))
    return RegionTerms(index, basis, terms, groups)


def _like_regions(regions: RegionIndex, trait: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Group the regions whose features have the same traits.

    Yield each group's positions among the regions, and its features (members, size) sorted by
    trait.
    """
    sizes, listed = regions.sizes, regions.features
    starts = np.cumsum(sizes) - sizes
    for size in dict.fromkeys(sizes.tolist()):
        positions = np.flatnonzero(sizes == size)
        features = listed[starts[positions, None] + np.arange(size)]
        order = np.argsort(trait[features], kind="stable")
        features = np.take_along_axis(features, order, axis=1)
        pattern = _number_rows(trait[features])
        for number in range(pattern.max() + 1):
            yield positions[pattern == number], features[pattern == number]


def _number_rows(rows: Ints) -> Ints:
    """Return a number for each row of an array, which equal rows share."""
    if (rows == rows[0]).all():
        return np.zeros(len(rows), dtype=np.intp)
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _refuse_if_large(n_products: int, n_bytes: int, region: str) -> None:
    if n_bytes > MAX_PRODUCT_BYTES:
        raise TooLarge(
            f"The basis of region {region} is too large for memory: its {n_products:,} products "
            f"need {n_bytes / 2**30:,.1f} GiB, and the limit is {MAX_PRODUCT_BYTES >> 30} GiB. "
            'Use smaller regions, or basis="linear".'
        )


def _functions_of(features: Ints, functions: BasisFunctions) -> tuple[Ints, Ints]:
    """Return the functions (regions, functions) of a group of regions, and each one's slot.

    A slot is the position of the function's feature within its region.
    """
    sizes = np.diff(functions.starts)[features[0]]
    slot = np.repeat(np.arange(len(sizes)), sizes)
    offset = np.arange(len(slot)) - (np.cumsum(sizes) - sizes)[slot]
    return functions.starts[features[:, slot]] + offset, slot


def _with_products(
    held: Ints, slot: Ints, i: Ints, j: Ints, functions: BasisFunctions, basis: Basis
) -> Terms:
    """Return a group's terms: its functions alone, and the useful ones of the products (i, j).

    A product is kept if it joins two features, or squares a number that is not just 0 or 1.
    """
    typical = held[0]
    is_value = functions.kind[typical] == Kind.VALUE
    squarable = is_value & ~functions.zero_or_one[functions.owner[typical]]
    kept = (slot[i] != slot[j]) | ((i == j) & squarable[i])
    left, right, alone = held[:, i[kept]], held[:, j[kept]], held[:, basis.alone[typical] != 0]
    return Terms.of(
        np.hstack([alone, np.minimum(left, right)]),
        np.hstack([np.full_like(alone, ALONE), np.maximum(left, right)]),
    )


def _all_terms(features: Ints, functions: BasisFunctions, basis: Basis) -> Terms:
    held, slot = _functions_of(features, functions)
    paired = np.flatnonzero(basis.paired[held[0]])
    if features.shape[1] == 1:  # one wide categorical feature has no products to sift
        return _with_products(held, slot, paired, paired, functions, basis)
    i, j = np.triu_indices(len(paired))
    return _with_products(held, slot, paired[i], paired[j], functions, basis)


def _occurring_terms(features: Ints, data: Expansion, basis: Basis, region: str) -> Terms:
    """Return a sparse region's terms, without the products that are 0 on every row.

    The penalty would hold the weights of those at 0 anyway.
    """
    held, slot = _functions_of(features[None], data.functions)
    paired = np.flatnonzero(basis.paired[held[0]])
    marks = abs(data.values[held[0, paired]])
    n_entries = int((np.bincount(marks.indices).astype(float) ** 2).sum()) // 2
    n_products = min(n_entries, len(paired) ** 2 // 2)
    _refuse_if_large(n_products, _BYTES_A_SPARSE_ENTRY * n_entries, region)
    pairs = sparse.triu(marks @ marks.T).tocoo()
    return _with_products(held, slot, paired[pairs.row], paired[pairs.col], data.functions, basis)


@dataclass(frozen=True)
class Codes:
    """Discrete features as small codes. A missing value is one code more, the last."""

    radix: Ints  # for each feature; 0 if it is not discrete
    incomplete: np.ndarray
    codes: Matrix  # (features, rows)
    functions: Floats  # (functions, codes): each function's value at each code of its feature

    @classmethod
    def of(cls, table: Table, functions: BasisFunctions) -> Codes:
        levels = np.where(functions.zero_or_one, 2, table.n_levels)
        discrete = (levels != NUMERIC) & (levels <= _MAX_LEVELS)
        incomplete = table.missing().sum(axis=0) > 0
        radix = np.where(discrete, levels + incomplete, 0)
        if not discrete.any():
            return cls(radix, incomplete, None, np.empty((0, 0)))
        if table.is_sparse:
            codes = table.values.T.tocsr(copy=True)
            codes.data = np.nan_to_num(codes.data, nan=2).clip(0, 2).astype(np.uint8)
        else:
            values = table.values
            if table.has_missing:
                values = np.where(np.isnan(values), levels, values)
            with np.errstate(invalid="ignore"):  # other features' codes are never read
                codes = np.ascontiguousarray(values.astype(np.uint8).T)
        each_code = np.arange(radix.max(), dtype=float)[:, None]
        every = Table(np.where(each_code < levels, each_code, np.nan), table.n_levels, True)
        return cls(radix, incomplete, codes, as_dense(functions.transform(every)))


def count_patterns(
    codes: Ints, features: Ints, radix: Ints, y: Ints, weights: Floats, n_classes: int
) -> Floats:
    """Return the weight of each pattern of values, of shape (regions, classes, patterns).

    The patterns are in row-major order of `radix`, the number of codes of each feature.
    """
    size = n_classes * int(np.prod(radix))
    counts = np.zeros((len(features), size))
    _count(
        np.require(codes, np.uint8, ["C", "W"]),
        np.require(features, np.int64, ["C", "W"]),
        radix.astype(np.uint32),
        (np.arange(len(y)) % _TALLIES * n_classes + y).astype(np.uint32),
        np.require(weights, float, ["C", "W"]),
        (np.empty(len(y), np.uint32), np.zeros(_TALLIES * size)),
        counts,
    )
    return counts.reshape(len(features), n_classes, -1)


@kernel
def _count(
    codes: Ints,
    features: Ints,
    radix: Ints,
    leading: Ints,
    weights: Floats,
    room: tuple[Ints, Floats],
    out: Floats,
) -> None:
    """Add each row's weight to its cell of each region. `leading` is its tally and its class."""
    (cells, tallies), size = room, out.shape[1]
    for i in range(len(features)):
        for j in range(len(radix)):
            column, base = codes[features[i, j]], radix[j]
            for r in range(len(cells)):
                cells[r] = (cells[r] if j else leading[r]) * base + column[r]
        for r in range(len(cells)):
            tallies[cells[r]] += weights[r]
        for start in range(0, len(tallies), size):
            for cell in range(size):
                out[i, cell] += tallies[start + cell]
                tallies[start + cell] = 0


class SolverSettings(NamedTuple):
    penalty: float
    tol: float
    max_iter: int


@dataclass(frozen=True)
class Batch:
    """Regions with the same layout of terms, and all the data needed to fit them."""

    terms: Terms  # (regions, terms), over the rows of `functions`
    scales: Floats  # (terms,)
    functions: Matrix  # (functions, rows or patterns)
    targets: Callable[[], Targets]  # of each region, or one for all; the worker counts them
    settings: SolverSettings

    def fit(self) -> tuple[Coefficients, Floats]:
        """Return the coefficients, and the log prior (regions, outputs) of each region's rows."""
        functions, targets = self.functions, self.targets()
        if not (occurs := targets.totals.any(axis=(0, 1))).all():  # patterns that no row has
            functions = functions[:, occurs]
            targets = Targets(targets.counts[..., occurs], targets.totals[..., occurs])
        (n_regions, n_terms), (penalty, tol, max_iter) = self.terms.first.shape, self.settings
        priors = np.broadcast_to(targets.log_prior()[..., 0], (n_regions, targets.counts.shape[1]))
        if n_terms <= _SMALL_TERMS:
            dense, penalties = as_dense(functions), penalty / self.scales**2
            return solve_batch(dense, self.terms, targets, penalties, tol, max_iter), priors
        fits = [self._solve_wide(functions, targets, region) for region in range(n_regions)]
        weights, intercepts, converged, steps = map(np.array, zip(*fits, strict=True))
        return Coefficients(weights * self.scales, intercepts, converged, int(steps.max())), priors

    def _solve_wide(self, functions: Matrix, targets: Targets, region: int) -> Coefficients:
        terms = self.terms[region]
        targets = Targets(*(array[region % len(array)] for array in targets))
        as_it_is = sparse.issparse(functions) and terms.are_the_functions(functions.shape[0])
        design = functions if as_it_is else terms.evaluate(functions)
        if (self.scales != 1).any():
            design = scale_rows(design, self.scales)
        return solve_wide(design, targets, targets.log_prior(), *self.settings)


def row_targets(y: Ints, weights: Floats, n_classes: int, unobserved: Bools) -> Targets:
    """Return the targets by row. `unobserved` is (regions, rows), or (1, 1) for all."""
    counts, totals = Targets.of(y, weights, n_classes)
    shares = np.where(unobserved, UNOBSERVED, 1)[:, None]
    return Targets(counts * shares, totals * shares)


def pattern_targets(
    y: Ints,
    weights: Floats,
    n_classes: int,
    codes: Matrix,
    features: Ints,
    radix: Ints,
    can_be_unobserved: bool,
) -> Targets:
    """Return the targets of discrete regions, by their patterns of values."""
    codes = as_dense(codes)
    counts = count_patterns(codes, features, radix, y, weights, n_classes)
    if can_be_unobserved:
        counts[:, :, -1] *= UNOBSERVED  # the last pattern has every feature missing
    return Targets(counts[:, 1 if n_classes == 2 else 0 :], counts.sum(axis=1, keepdims=True))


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
