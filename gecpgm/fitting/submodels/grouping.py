"""Which terms each region has, with like regions grouped so that they are fitted together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gecpgm.common.types import Ints
from gecpgm.fitting.expansion import Expansion
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.regions import RegionIndex
from gecpgm.model.terms import ALONE, MAX_PRODUCT_BYTES, Basis, Terms, TooLarge
from gecpgm.structure.region import Region

_FEW_SPARSE_FUNCTIONS = 32  # with more, most products of sparse functions are never non-zero
_BYTES_A_SPARSE_ENTRY = 40  # its value and indices, and the copies made while multiplying
_BYTES_A_LISTED_TERM = 64  # its two functions, and the sorting that merges it with others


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
