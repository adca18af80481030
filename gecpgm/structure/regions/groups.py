"""Build groups of features: windows over an image, or disjoint parts of overlapping groups."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gecpgm.common.messages import check_integer
from gecpgm.common.types import Column, Seed
from gecpgm.structure.region import Region, as_regions, holders


def split_overlaps(groups: Iterable[Iterable[Column]], random_state: Seed = None) -> list[Region]:
    """Make groups disjoint by giving each shared feature to one of its groups at random.

    Partitioned logistic regression on the result is the method called PLR-split.

    Parameters
    ----------
    groups : iterable of groups of features
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    list of tuples
        Disjoint groups. Features that the same groups share are dealt evenly among
        them, and a group that is left empty is dropped.

    Examples
    --------
    >>> [len(group) for group in split_overlaps([[0, 1, 2], [1, 2, 3]], random_state=0)]
    [2, 2]
    """
    regions = as_regions(groups)
    is_random_state = isinstance(random_state, np.random.RandomState)
    rng: Any = random_state if is_random_state else np.random.default_rng(random_state)
    shared: dict[tuple[int, ...], list[Any]] = {}
    for feature, homes in holders(regions).items():
        shared.setdefault(tuple(homes), []).append(feature)
    owner: dict[Any, int] = {}
    for positions, features in shared.items():
        chosen = rng.permutation(np.resize(rng.permutation(positions), len(features)))
        owner.update(zip(features, chosen, strict=True))
    return as_regions([v for v in region if owner[v] == i] for i, region in enumerate(regions))


def patches(
    shape: int | Sequence[int], size: int | Sequence[int], stride: int | Sequence[int] = 1
) -> list[Region]:
    """Return sliding windows over an image or a signal, as tuples of flat, row-major indices.

    Parameters
    ----------
    shape : int or sequence of int
        The array's shape, in any number of dimensions.
    size, stride : int or sequence of int
        A window's extent and the step between windows, for all axes or for each.
        Where the steps stop short of an edge, a last window is set flush with it.

    Returns
    -------
    list of tuples of int

    Examples
    --------
    >>> patches((2, 3), size=2, stride=1)
    [(0, 1, 3, 4), (1, 2, 4, 5)]
    """
    extents = _per_axis("shape", shape, np.size(shape))
    sizes = _per_axis("size", size, len(extents))
    strides = _per_axis("stride", stride, len(extents))
    windows = []
    for extent, width, step in zip(extents, sizes, strides, strict=True):
        if width > extent:
            raise ValueError(f"A patch of size {size} does not fit in shape {shape}.")
        starts = sorted({*range(0, extent - width + 1, step), extent - width})
        windows.append([slice(start, start + width) for start in starts])
    flat = np.arange(np.prod(extents)).reshape(extents)
    return [tuple(flat[window].ravel().tolist()) for window in itertools.product(*windows)]


def _per_axis(name: str, value: Any, n_axes: int) -> list[int]:
    values = list(value) if np.ndim(value) else [value] * n_axes
    if len(values) != n_axes:
        raise ValueError(f"{name} has {len(values)} entries, but the shape has {n_axes} axes.")
    for entry in values:
        check_integer(name, entry)
    return values
