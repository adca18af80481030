"""Synthetic classification problems whose structure is known."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import softmax
from scipy.stats import multivariate_normal

from gecpgm.common.messages import check_choice, check_integer, check_positive
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import Floats, Ints, Seed
from gecpgm.structure import as_graph
from gecpgm.structure.forms import StructureLike

__all__ = ["GaussianClasses", "make_markov_classification", "make_overlapping_partitions"]

_BITS, _RANK = 6, 10  # of a number, and of a class's covariance, as in the thesis
_MAX_NODES = 5000  # the precision matrices are dense
_STEPS_A_UNIT = 4  # a number is written as a sign bit and its magnitude in quarters
_WEAKEST_EDGE = 0.7  # relative to the strongest, so that every edge can be found


def make_overlapping_partitions(
    n_samples: int,
    *,
    n_partitions: int = 2,
    n_features: int = 240,
    overlap: int = 0,
    random_state: Seed = None,
) -> tuple[Ints, Ints, list[tuple[int, ...]]]:
    """Generate the artificial data of Kelly (2019): a chain of overlapping groups of bits.

    A partition is d = `n_features` / 6 Gaussian numbers. Their class means are
    +-sqrt(0.5 / d), and each class draws its own covariance of rank 10. (The thesis prints
    +-sqrt(d), at which every model scores 100%.) A number becomes six bits: its sign, and
    its magnitude in 4, 2, 1, 1/2 and 1/4. The last `overlap` bits of a partition are ORed
    with the first of the next. That leaves the two sides slightly dependent given the
    overlap; `make_markov_classification` is exact.

    Parameters
    ----------
    n_samples : int
    n_partitions : int
    n_features : int
        Bits in each partition; a multiple of 6.
    overlap : int
        Bits that neighbouring partitions share.
    random_state : int, RandomState or Generator, optional
        Draws the distribution too, so split one call into training and test rows.

    Returns
    -------
    X : ndarray of 0 and 1
    y : ndarray of 0 and 1
    cliques : list of tuples of int
        Each partition's columns.

    Examples
    --------
    >>> X, y, cliques = make_overlapping_partitions(10, overlap=60, random_state=0)
    >>> X.shape, [len(clique) for clique in cliques]
    ((10, 420), [240, 240])
    """
    check_integer("n_samples", n_samples)
    check_integer("n_partitions", n_partitions)
    check_integer("n_features", n_features)
    check_integer("overlap", overlap, least=0)
    if n_features % _BITS:
        raise ValueError(f"n_features must be a multiple of {_BITS}; got {n_features}.")
    if overlap > n_features:
        raise ValueError(f"overlap ({overlap}) cannot exceed n_features ({n_features}).")
    rng, d = as_random_state(random_state), n_features // _BITS
    loadings = rng.uniform(-1, 1, (n_partitions, 2, _RANK, d))
    y = rng.randint(2, size=n_samples)
    starts = np.arange(n_partitions) * (n_features - overlap)
    X = np.zeros((n_samples, starts[-1] + n_features), dtype=np.int64)
    for start, (first, second) in zip(starts, loadings, strict=True):
        latent = rng.normal(size=(n_samples, _RANK))
        real = np.where(y[:, None], latent @ second, latent @ first)
        real += (2 * y[:, None] - 1) * np.sqrt(0.5 / d)
        quarters = np.minimum(np.abs(real) * _STEPS_A_UNIT, 2 ** (_BITS - 1) - 1).astype(int)
        magnitude = [quarters >> shift & 1 for shift in reversed(range(_BITS - 1))]
        bits = np.dstack([real > 0, *magnitude])
        X[:, start : start + n_features] |= bits.reshape(n_samples, n_features)
    return X, y, [tuple(range(start, start + n_features)) for start in starts.tolist()]


@dataclass(frozen=True, eq=False)
class GaussianClasses:
    """The distribution behind `make_markov_classification`; call it for the true posterior.

    Attributes
    ----------
    priors : ndarray of shape (n_classes,)
    means : ndarray of shape (n_classes, n_features)
    precisions : ndarray of shape (n_classes, n_features, n_features)
        Zero wherever the graph has no edge.

    Examples
    --------
    >>> X, y, truth = make_markov_classification(5, [[0, 1]], return_posterior=True)
    >>> truth(X).shape
    (5, 2)
    """

    priors: Floats
    means: Floats
    precisions: Floats

    def __call__(self, X: ArrayLike) -> Floats:
        densities = [
            np.atleast_1d(multivariate_normal(mean, np.linalg.inv(precision)).logpdf(np.asarray(X)))
            for mean, precision in zip(self.means, self.precisions, strict=True)
        ]
        return softmax(np.transpose(densities) + np.log(self.priors), axis=1)


def make_markov_classification(
    n_samples: int,
    graph: StructureLike,
    *,
    n_classes: int = 2,
    coupling: float = 0.9,
    class_sep: float = 2.0,
    covariance: Literal["tied", "class"] = "tied",
    priors: ArrayLike | None = None,
    return_posterior: bool = False,
    random_state: Seed = None,
) -> tuple[Any, ...]:
    """Generate Gaussian classes whose conditional independences are those of a graph.

    Parameters
    ----------
    n_samples : int
    graph : any structure
        At most 5,000 nodes.
    n_classes : int
    coupling : float
        From 0, for independent features, up to but not including 1: the spectral radius
        of the partial correlations, whose signs and relative sizes are random.
    class_sep : float
        The root mean square Mahalanobis distance between two classes' means.
    covariance : {"tied", "class"}
        With "tied" the true log odds are linear; with "class", quadratic along the edges.
    priors : array of shape (n_classes,), optional
        Equal by default.
    return_posterior : bool
    random_state : int, RandomState or Generator, optional
        Draws the distribution too, so split one call into training and test rows.

    Returns
    -------
    X : ndarray or pandas.DataFrame
        An array if the nodes are 0 .. n-1; otherwise a frame with a column a node.
    y : ndarray
    posterior : GaussianClasses
        Only with `return_posterior`. ``posterior(X)`` is the true P(y | x).

    Examples
    --------
    >>> import networkx as nx
    >>> X, y = make_markov_classification(100, nx.path_graph("abc"), random_state=0)
    >>> list(X.columns)
    ['a', 'b', 'c']
    """
    check_integer("n_samples", n_samples)
    check_integer("n_classes", n_classes, least=2)
    check_positive("class_sep", class_sep, zero=True)
    check_choice("covariance", covariance, ("tied", "class"))
    if not 0 <= coupling < 1:
        raise ValueError(f"coupling must be at least 0 and below 1; got {coupling!r}.")
    shares = np.ones(n_classes) if priors is None else np.asarray(priors, dtype=float)
    if shares.shape != (n_classes,) or not (shares > 0).all():
        raise ValueError(f"priors must be {n_classes} positive numbers; got {priors!r}.")
    network, rng = as_graph(graph), as_random_state(random_state)
    if not 0 < len(network) <= _MAX_NODES:
        raise ValueError(f"The graph must have 1 to {_MAX_NODES:,} nodes; it has {len(network):,}.")
    positional = set(network) == set(range(len(network)))
    nodes = sorted(network) if positional else list(network)
    edges = nx.to_numpy_array(network, nodes, weight=None)
    if covariance == "class":
        precisions = np.array([_precision(edges, coupling, rng) for _ in range(n_classes)])
    else:
        precisions = np.array([_precision(edges, coupling, rng)] * n_classes)
    means = rng.normal(size=(n_classes, len(nodes)))
    means -= means.mean(axis=0)
    spread = 2 * np.sum(means @ precisions.mean(axis=0) * means) / (n_classes - 1)
    truth = GaussianClasses(shares / shares.sum(), means * class_sep / np.sqrt(spread), precisions)
    y = rng.choice(n_classes, size=n_samples, p=truth.priors)
    X: Any = rng.normal(size=(n_samples, len(nodes)))
    for k in range(n_classes):
        X[y == k] = X[y == k] @ np.linalg.inv(np.linalg.cholesky(precisions[k])) + truth.means[k]
    if not positional:
        X = pd.DataFrame(X, columns=pd.Index(nodes, tupleize_cols=False))
    return (X, y, truth) if return_posterior else (X, y)


def _precision(edges: Floats, coupling: float, rng: np.random.RandomState) -> Floats:
    strengths = rng.uniform(_WEAKEST_EDGE, 1, edges.shape)
    partial = np.triu(edges * strengths * rng.choice([-1, 1], edges.shape))
    partial += partial.T
    radius = np.abs(np.linalg.eigvalsh(partial)).max()
    return np.eye(len(edges)) - coupling * partial / (radius or 1)
