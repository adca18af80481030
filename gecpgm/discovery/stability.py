"""Stability selection: how often a structure learner finds each edge in resampled data."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from gecpgm.common.messages import check_integer
from gecpgm.common.seeds import own_seed, own_stream
from gecpgm.common.types import Seed, TableLike
from gecpgm.data import Sample, encode_sample
from gecpgm.discovery.learners.likelihood import column_graph
from gecpgm.discovery.resolution import is_learner, run_learner

_MIN_ROWS = 4  # each half needs two


def edge_stability(
    learner: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    n_resamples: int = 50,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Return the share of random halves of the rows in which a learner finds each edge.

    Halves are drawn without replacement and keep the classes' shares. A bootstrap would
    repeat rows, which a learner takes for dependence. An edge that only the whole table
    can show gets a low stability.

    Parameters
    ----------
    learner : a `StructureLearner`, or an estimator from ``pgmpy.causal_discovery``
        It is cloned, not fitted.
    X : array, frame or sparse matrix of shape (n_samples, n_features)
    y : array of shape (n_samples,), optional
        Dependence is measured given this class.
    n_resamples : int
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    pandas.DataFrame
        Columns ``u``, ``v`` and ``stability``, for each edge that was ever found, the
        most stable first. `gecpgm.plot.network` draws it.

    References
    ----------
    Meinshausen and Buhlmann (2010), Stability selection.

    Examples
    --------
    >>> from gecpgm.discovery import ChowLiu
    >>> a, b, c = np.random.default_rng(0).normal(size=(3, 200))
    >>> X = pd.DataFrame({"a": a, "b": a + b, "c": c})
    >>> edge_stability(ChowLiu(), X, n_resamples=10, random_state=0).head(1)
       u  v  stability
    0  a  b        1.0
    """
    check_integer("n_resamples", n_resamples, least=1)
    if not is_learner(learner):
        raise TypeError(f"learner must be a structure learner, such as ChowLiu(); got {learner!r}.")
    categorical = getattr(learner, "categorical_features", "from_dtype")  # pgmpy's have none
    schema, _, sample = encode_sample(clone(learner), X, y, None, categorical, optional_y=True)
    if len(sample) < _MIN_ROWS:
        raise ValueError(f"edge_stability needs {_MIN_ROWS} or more rows; X has {len(sample)}.")
    rng = own_stream(random_state)
    seen: Counter[tuple[int, int]] = Counter()
    for _ in range(n_resamples):
        half, seed = _random_half(sample, rng), own_seed(rng)
        structure = run_learner(clone(learner), half, schema, getattr(y, "name", None), seed)
        seen.update((min(edge), max(edge)) for edge in column_graph(structure, schema).edges)
    edges = sorted(seen, key=lambda edge: (-seen[edge], edge))
    labelled = [(schema.labels[u], schema.labels[v]) for u, v in edges]
    frame = pd.DataFrame(labelled, columns=["u", "v"], dtype=object)
    return frame.assign(stability=np.array([seen[edge] for edge in edges]) / n_resamples)


def _random_half(sample: Sample, rng: np.random.Generator) -> Sample:
    """Return a random half of the rows, keeping the share of each class."""
    by_class = np.lexsort((rng.permutation(len(sample)), sample.y))
    return sample.take(np.sort(by_class[rng.integers(2) :: 2]))
