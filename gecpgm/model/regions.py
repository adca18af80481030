"""Regions of column positions, stored as flat arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gecpgm.common.types import Ints
from gecpgm.data import Table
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

    def unobserved(self, table: Table) -> sparse.csr_array:
        """Return a sparse (regions, rows) array, 1 where a region has no observed feature."""
        counts = (self.membership(table.n_features) @ table.missing().T).tocsr()
        counts.data = (counts.data == np.repeat(self.sizes, np.diff(counts.indptr))) * 1.0
        return counts
