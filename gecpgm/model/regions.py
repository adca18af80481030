"""Regions of column positions, stored as flat arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.data.table import blocks
from gecpgm.structure.region import Region


@dataclass(frozen=True)
class RegionIndex:
    """A list of regions, as their sizes and one flat array of their features."""

    sizes: Ints  # (regions,)
    features: Ints  # the regions' features, end to end

    @classmethod
    def of(cls, regions: Sequence[Region]) -> RegionIndex:
        sizes = np.fromiter(map(len, regions), np.intp)
        return cls(sizes, np.fromiter(itertools.chain.from_iterable(regions), np.intp))

    def __len__(self) -> int:
        return len(self.sizes)

    def membership(self, n_features: int) -> sparse.csr_array:
        """Return a sparse (regions, features) array that is 1 where a region holds a feature."""
        starts = np.append(0, np.cumsum(self.sizes))
        shape = (len(self.sizes), n_features)
        return sparse.csr_array((np.ones(len(self.features)), self.features, starts), shape)

    @cached_property
    def _membership(self) -> sparse.csr_array:
        return self.membership(self.features.max(initial=0) + 1)

    def sum_unobserved(self, scores: Floats, table: Table) -> Floats:
        """Sum `scores` (outputs, regions) over each row's regions that have no observed feature."""
        if table.is_sparse:
            return scores @ self.unobserved(table)
        absent = np.isnan(table.values[:, : self._membership.shape[1]])
        incomplete = np.flatnonzero(absent.any(axis=1))
        sums, least = np.zeros((len(scores), table.n_rows)), np.maximum(self.sizes, 1)[:, None]
        for part in blocks(len(incomplete), len(self)):
            rows = incomplete[part]
            sums[:, rows] = scores @ (self._membership @ absent[rows].T == least)
        return sums

    def unobserved(self, table: Table) -> sparse.csr_array:
        """Return a sparse (regions, rows) array, 1 where a region has no observed feature."""
        counts = (self.membership(table.n_features) @ table.missing().T).tocsr()
        counts.data = (counts.data == np.repeat(self.sizes, np.diff(counts.indptr))) * 1.0
        return counts
