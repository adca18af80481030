"""Learning the regressions by which a model fills in a missing column."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from gecpgm.common.types import TINY, Floats
from gecpgm.data import Sample
from gecpgm.fitting.solvers.cholesky import Cholesky
from gecpgm.model.contributions import Filling
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.terms import as_dense

_MAX_REGRESSORS = 256  # these two bound the stored moments to 2.6 MB
_MAX_TARGETS = 1024
_GUIDES = 64  # the strongest targets, by which regressors are ranked
_MAX_ROWS = 4000  # many times the regressors, so more would add little
_MAX_VALUES = 2**23  # held at once, which thins the rows of a very wide table further
_RIDGE = 10.0  # in rows; cosine k gets k squared times this, as in the model's own prior
_CONSTANT = 1e-9  # the variance of a function that only rounding moves
_JITTER = 1e-12  # of the diagonal: under huge weights the ridge is lost in rounding


def learn_filling(
    functions: BasisFunctions,
    sample: Sample,
    importances: Floats,
    interactions: Collection[tuple[int, ...]],
    constrained: Collection[int] = (),
) -> Filling | None:
    """Learn from preprocessed rows how to impute the columns that were never missing.

    Return None if the rows are sparse, or if no column that the model uses can be imputed.

    Only the columns that the model uses fill each other, so later tables need no others.
    A monotone constraint must survive filling. So a `constrained` feature fills no other, and
    its partners are not filled, since a regression can leave the range that it was checked on.
    """
    if sample.table.is_sparse:
        return None
    complete = sample.table.missing().sum(axis=0) == 0
    fillable = complete & (importances > 0)
    for clique in interactions:
        for j in set(clique).intersection(constrained):
            fillable[[partner for partner in clique if partner != j]] = False
    owner = functions.owner
    strongest_first = np.argsort(-importances[owner], kind="stable")
    targets = strongest_first[fillable[owner[strongest_first]]][:_MAX_TARGETS]
    if not len(targets):
        return None

    most_rows = min(_MAX_ROWS, max(_MAX_VALUES // len(functions), _MAX_REGRESSORS))
    thinned = sample.thinned(most_rows)
    n_rows = thinned.weights.sum()
    values = as_dense(functions.transform(thinned.table)) - functions.mean[:, None]
    values *= np.sqrt(thinned.weights / n_rows)
    variances = np.einsum("ij,ij->i", values, values)
    roughness = np.where(functions.kind == Kind.COSINE, functions.index + 1, 1) ** 2

    guides = targets[np.argsort(roughness[targets], kind="stable")[:_GUIDES]]
    shared = (values[guides] @ values.T) ** 2 / variances.clip(_CONSTANT)
    shared[owner[guides, None] == owner] = 0
    worth = (importances[owner[guides]] / variances[guides].clip(TINY)) @ shared / roughness
    is_free = ~np.isin(owner, list(constrained))
    usable = np.flatnonzero((variances > _CONSTANT) & (importances[owner] > 0) & is_free)
    regressors = np.sort(usable[np.argsort(-worth[usable], kind="stable")[:_MAX_REGRESSORS]])

    design = values[regressors]
    ridge = _RIDGE / (n_rows * len(thinned) / len(sample))
    penalties = ridge * roughness[regressors] * variances[regressors]
    precision = Cholesky(design @ design.T, penalties, _JITTER).inverse()
    slopes = values[targets] @ design.T @ precision
    return Filling(np.flatnonzero(complete), regressors, targets, precision, slopes)
