"""Type aliases for arrays and for arguments that many public functions share."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import pandas as pd
    from scipy import sparse
    from sklearn.model_selection import BaseCrossValidator

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any  # a 2-D NumPy array or a SciPy sparse array

EXACT_INTEGERS = 2**53  # floats round whole numbers from here on
TINY = 1e-300  # stands for 0 under a logarithm or a division

# X, as a user gives it. A polars frame is ArrayLike.
TableLike: TypeAlias = "ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix"
# The `random_state` argument.
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
# A column of X, by label or by position.
Column: TypeAlias = Hashable
# categorical_features: columns, or a boolean mask.
Categorical: TypeAlias = Literal["from_dtype"] | Iterable[Column] | None
ClassWeight: TypeAlias = Mapping[Any, float] | Literal["balanced"] | None
# cv: a number of folds, a splitter, or (train, test) pairs of row positions.
CrossValidation: TypeAlias = "int | BaseCrossValidator | Iterable[tuple[ArrayLike, ArrayLike]]"
FilePath: TypeAlias = str | os.PathLike[str]
