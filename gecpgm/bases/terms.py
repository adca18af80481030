"""Which terms each region has, with every term kept once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.bases.functions import Atoms, Kind
from gecpgm.encoding.table import blocks
from gecpgm.structure.regions import Region

ALONE = -1
MAX_PRODUCT_BYTES = 2**31


class TooLarge(ValueError):
    """A basis that would not fit in memory."""


@dataclass(frozen=True)
class Terms:
    """Each term is the product of two atoms; `second` is ALONE for an atom by itself."""

    first: Ints
    second: Ints

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, which: object) -> Terms:
        return Terms(self.first[which], self.second[which])  # type: ignore[call-overload]

    @classmethod
    def merge(cls, parts: Sequence[Terms]) -> tuple[Terms, list[Ints]]:
        """The distinct terms, atoms before products, and where each part's stand among them."""
        first = np.concatenate([part.first.ravel() for part in parts]).astype(np.int64)
        second = np.concatenate([part.second.ravel() for part in parts]).astype(np.int64)
        keys = np.where(second == ALONE, first, (first + 1) << 31 | second)
        _, at, inverse = np.unique(keys, return_index=True, return_inverse=True)
        places = np.split(inverse, np.cumsum([part.first.size for part in parts])[:-1])
        pairs = zip(places, parts, strict=True)
        return cls(first[at], second[at]), [p.reshape(part.first.shape) for p, part in pairs]

    def are_the_atoms(self, n_atoms: int) -> bool:
        return np.array_equal(self.first, np.arange(n_atoms)) and bool((self.second == ALONE).all())

    def evaluate(self, atoms: Matrix) -> Matrix:
        """Shape (terms, rows), as a new matrix, from `Atoms.transform`'s."""
        products = np.flatnonzero(self.second != ALONE)
        if sparse.issparse(atoms):
            if not len(products):
                return atoms[self.first]
            alone = np.flatnonzero(self.second == ALONE)
            rows = [atoms[self.first[alone]]]
            for part in blocks(len(products), atoms.shape[1] // 8, 2**24):
                chosen = self[products[part]]
                rows.append(atoms[chosen.first].multiply(atoms[chosen.second]))
            return sparse.vstack(rows, format="csr")[np.argsort(np.append(alone, products))]
        values = atoms[self.first]
        for part in blocks(len(products), atoms.shape[1], 2**17):
            values[products[part]] *= atoms[self.second[products[part]]]
        return values

    def paired_atoms(self) -> tuple[Ints, Ints]:
        """For products: the atoms in them, and each one's two positions (2, terms) among those."""
        both = np.array([self.first, self.second])
        used = np.bincount(both.ravel()) > 0
        return np.flatnonzero(used), (np.cumsum(used) - 1)[both]

    def names(self, atom_names: Sequence[str]) -> list[str]:
        return [
            atom_names[i] + ("" if j == ALONE else "^2" if i == j else f" * {atom_names[j]}")
            for i, j in zip(self.first.tolist(), self.second.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class Basis:
    """A factor for each atom, alone and in products; 0 leaves it out."""

    alone: Floats
    paired: Floats

    @classmethod
    def named(cls, name: str, atoms: Atoms) -> Basis:
        waves = atoms.kind == Kind.WAVE
        alone = np.where(waves, (name == "spline") / atoms.index.clip(1), 1.0)
        return cls(alone, np.isin(atoms.kind, (Kind.VALUE, Kind.LEVEL)) * float(name != "linear"))

    def factors(self, terms: Terms) -> Floats:
        products = self.paired[terms.first] * self.paired[terms.second]
        return np.where(terms.second == ALONE, self.alone[terms.first], products)


@dataclass(frozen=True)
class Group:
    """Regions whose terms have one pattern, so that they can be fitted together."""

    members: Ints  # positions in the list of regions
    features: Ints  # (members, region size)
    terms: Ints  # (members, terms a region): positions in the layout's terms


@dataclass(frozen=True)
class Layout:
    terms: Terms
    groups: tuple[Group, ...]

    @property
    def n_regions(self) -> int:
        return sum(len(group.members) for group in self.groups)


def lay_out(
    regions: Sequence[Region],
    atoms: Atoms,
    basis: Basis,
    values: Matrix,
    shapes: Ints,
    describe: Callable[[int], str],
) -> Layout:
    """Group the regions and list their terms.

    `values` is the training atoms. Features with equal `shapes` rows are interchangeable
    to the solver. `describe` names a region, for the error if its terms would not fit.
    """
    counts = [
        np.add.reduceat(factor != 0, atoms.starts[:-1]) for factor in (basis.alone, basis.paired)
    ]
    traits = np.column_stack([np.diff(atoms.starts), *counts, atoms.zero_or_one, shapes + 1])
    trait = _classes_of_rows(traits)
    by_size: dict[int, list[int]] = {}
    for position, region in enumerate(regions):
        by_size.setdefault(len(region), []).append(position)
    found = []
    for positions in by_size.values():
        features = np.array([regions[position] for position in positions])
        features = np.take_along_axis(features, np.argsort(trait[features], kind="stable"), axis=1)
        pattern = _classes_of_rows(trait[features])
        for each in range(pattern.max() + 1):
            members, alike = np.array(positions)[pattern == each], features[pattern == each]
            if sparse.issparse(values) and counts[1][alike[0]].sum() > 32:
                for member, own in zip(members[:, None], alike[:, None], strict=True):
                    found.append(
                        (member, own, _occurring(own[0], atoms, basis, values, describe(member[0])))
                    )
            else:
                _check_size(
                    counts[1][alike[0]], values.shape[1], len(members), describe(members[0])
                )
                found.append((members, alike, _all_terms(alike, atoms, basis)))
    terms, places = Terms.merge([own for _, _, own in found])
    return Layout(terms, tuple(Group(m, f, p) for (m, f, _), p in zip(found, places, strict=True)))


def _classes_of_rows(rows: Ints) -> Ints:
    if (rows == rows[0]).all():
        return np.zeros(len(rows), dtype=np.intp)
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _check_size(n_paired: Ints, n_rows: int, n_regions: int, region: str) -> None:
    n_products = (int(n_paired.sum()) ** 2 - int((n_paired.astype(float) ** 2).sum())) // 2
    _refuse_if_large(n_products, 8 * n_products * max(n_rows, 8 * n_regions), region)


def _refuse_if_large(n_products: int, n_bytes: int, region: str) -> None:
    if n_bytes > MAX_PRODUCT_BYTES:
        raise TooLarge(
            f"The basis of region {region} is too large for memory: its {n_products:,} products "
            f"need {n_bytes / 2**30:,.1f} GiB, and the limit is {MAX_PRODUCT_BYTES >> 30} GiB. "
            'Use smaller regions, or basis="linear".'
        )


def _atoms_of(features: Ints, atoms: Atoms) -> tuple[Ints, Ints]:
    """For like regions (regions, size): their atoms, and the slot that each column is of."""
    sizes = np.diff(atoms.starts)[features[0]]
    slot = np.repeat(np.arange(len(sizes)), sizes)
    offset = np.arange(len(slot)) - (np.cumsum(sizes) - sizes)[slot]
    return atoms.starts[features[:, slot]] + offset, slot


def _with_products(own: Ints, slot: Ints, i: Ints, j: Ints, atoms: Atoms, basis: Basis) -> Terms:
    """The atoms alone, and of the pairs (i, j) those across features and the true squares."""
    sample = own[0]
    squarable = (atoms.kind[sample] == Kind.VALUE) & ~atoms.zero_or_one[atoms.owner[sample]]
    kept = (slot[i] != slot[j]) | ((i == j) & squarable[i])
    left, right, alone = own[:, i[kept]], own[:, j[kept]], own[:, basis.alone[sample] != 0]
    return Terms(
        np.hstack([alone, np.minimum(left, right)]),
        np.hstack([np.full_like(alone, ALONE), np.maximum(left, right)]),
    )


def _all_terms(features: Ints, atoms: Atoms, basis: Basis) -> Terms:
    own, slot = _atoms_of(features, atoms)
    paired = np.flatnonzero(basis.paired[own[0]])
    if features.shape[1] == 1:  # one wide categorical feature has no products to sift
        return _with_products(own, slot, paired, paired, atoms, basis)
    i, j = np.triu_indices(len(paired))
    return _with_products(own, slot, paired[i], paired[j], atoms, basis)


def _occurring(features: Ints, atoms: Atoms, basis: Basis, values: Matrix, region: str) -> Terms:
    """Only the products that are ever non-zero: the penalty holds the others at 0."""
    own, slot = _atoms_of(features[None], atoms)
    paired = np.flatnonzero(basis.paired[own[0]])
    marks = abs(values[own[0, paired]])
    entries = int((np.bincount(marks.indices).astype(float) ** 2).sum()) // 2
    _refuse_if_large(min(entries, len(paired) ** 2 // 2), 40 * entries, region)
    pairs = sparse.triu(marks @ marks.T).tocoo()
    return _with_products(own, slot, paired[pairs.row], paired[pairs.col], atoms, basis)
