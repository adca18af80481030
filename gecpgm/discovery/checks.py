"""Checking a structure's independences, and the stability of its edges, against data."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator

import networkx as nx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import chi2, rankdata
from sklearn.base import BaseEstimator, clone

from gecpgm.common.messages import check_integer
from gecpgm.common.seeds import own_seed, own_stream
from gecpgm.common.types import TINY, Bools, Categorical, Floats, Ints, Seed, TableLike
from gecpgm.data import Sample, encode_sample
from gecpgm.data.table import blocks
from gecpgm.densities.estimation import rows_by_cell
from gecpgm.discovery.learners.base import column_graph
from gecpgm.discovery.measures.information import Coded, strata
from gecpgm.discovery.measures.variables import Variable
from gecpgm.discovery.resolution import is_learner, over_columns, run_learner
from gecpgm.model.splines import cosine_basis
from gecpgm.structure import as_graph
from gecpgm.structure.forms import StructureLike, adjacency, structure_of

MAX_FEATURES = 2000
_BLOCK_PAIRS = 2**18  # tested at a time; their tallies take 94 MB
_SPARE_ROWS = 5  # beyond the regression's parameters, for a stratum to be tested
_ENOUGH_ROWS = 30
_ROWS_A_DOF = 5  # the usual rule for a chi-squared approximation
_FEW_VALUES = 6  # a given number with no more values is stratified on, like a category
# A stratum of n rows gets 2 n^0.4 cosines of each given number: more than prediction would
# want, since what the regression misses in both u and v reads as dependence.
_BASIS_SCALE, _BASIS_GROWTH = 2.0, 0.4
_ROWS_A_COSINE = 10  # but no more than leaves each function this many rows
_MAX_COSINES = 60  # bounds the time on long tables
_MAX_PRODUCT_ORDER = 6  # of a product of two given numbers' cosines
_N_FUNCTIONS = 3  # of u and of v: a trend, a U and an S
_LINEAR_SHARE = 0.7  # of a pair's alpha, for its linear test; the others divide the rest
_EXPLAINED = 1e-8  # a residual this small, relative to its column, is rounding error

_MIN_ROWS = 4  # each half needs two


def check_independence(
    structure: StructureLike | BaseEstimator,
    X: TableLike,
    y: ArrayLike | None = None,
    alpha: float = 0.05,
    *,
    class_node: Hashable | None = None,
    categorical_features: Categorical = "from_dtype",
) -> pd.DataFrame:
    """Test each pair that a graph leaves without an edge, given the class and a separator.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree, Factorization or fitted estimator
        A column that it leaves out is a lone node. A learner or classifier gives its ``graph_``.
    X : array, frame or sparse matrix
        At most 2,000 columns. Each test uses the rows that observe all it needs.
    y : array, optional
        Without it, the rows are one class.
    alpha : float
        The accepted chance of any false alarm among all the pairs (Holm's method).
    class_node, categorical_features
        As in `GECClassifier`. Unless you name categories here, those that a fitted estimator
        was given apply.

    Returns
    -------
    pandas.DataFrame
        A row a pair, strongest evidence first: ``u``, ``v``, ``given`` (a minimal
        separator), ``effect_size`` (a partial correlation's size, 0 to 1), ``statistic``,
        ``dof``, ``n_rows`` (those used), ``p_value``, ``p_adjusted``, ``rejected`` and
        ``enough_rows``. Where that is false, with a warning, a pass means little.

    Notes
    -----
    Rows are split by the class and the separator's categories. In each stratum u and v,
    as indicators or functions of their ranks, are regressed on smooth functions of the
    separator's numbers, and the correlations of their residuals are summed into a
    chi-square: the generalised covariance measure of Shah and Peters (2020). Its variance
    is never taken below the classical one, so rare levels make it cautious. Outliers
    count as missing.

    A number is also tested as a U and as an S, which finds dependence that leaves two numbers
    uncorrelated. ``statistic``, ``dof`` and ``effect_size`` are those of the pair's most
    significant test, and ``p_value`` allows for that choice (a weighted Bonferroni correction).

    Examples
    --------
    >>> X = np.random.RandomState(0).normal(size=(300, 3)).cumsum(axis=1)
    >>> tests = check_independence([[0, 1], [2]], X, np.arange(300) % 2)
    >>> tests[["u", "v", "rejected"]].iloc[0].tolist()
    [np.int64(1), np.int64(2), np.True_]
    """
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}.")
    if isinstance(categorical_features, str) and categorical_features == "from_dtype":
        categorical_features = getattr(structure, "categorical_features", "from_dtype")
    schema, _, sample = encode_sample(
        BaseEstimator(), X, y, None, categorical_features, optional_y=True
    )
    if len(schema.labels) > MAX_FEATURES:
        raise ValueError(f"check_independence takes at most {MAX_FEATURES:,} columns.")
    graph = nx.empty_graph(schema.labels)
    source = structure_of(structure, "graph_")
    graph.update(as_graph(over_columns(source, schema, class_node, getattr(y, "name", None))))
    rows = []
    tallies: list[Floats] = [np.empty((0, 6))]
    for given, pairs in _pairs_by_separator(graph).items():
        named = tuple(schema.labels[w] for w in given)
        rows += [(schema.labels[u], schema.labels[v], named) for u, v in pairs]
        for part in blocks(len(pairs), 1, _BLOCK_PAIRS):
            tallies.append(_most_significant(_tally(sample, given, np.array(pairs[part]))))
    tests = _holm_table(pd.DataFrame(rows, columns=["u", "v", "given"]), np.vstack(tallies), alpha)
    if n_undecided := int((~tests["enough_rows"]).sum()):
        warnings.warn(
            f"There are too few rows to tell for {n_undecided:,} of {len(tests):,} pairs; "
            "see the column enough_rows.",
            stacklevel=2,
        )
    return tests


def _pairs_by_separator(graph: nx.Graph) -> dict[tuple[int, ...], list[tuple[int, int]]]:
    """Return the pairs of nodes without an edge, grouped by a set that separates them.

    Each end of a pair has a minimal separator among its neighbours, and the smaller one is used.
    """
    near = adjacency(graph)
    beside: list[dict[int, tuple[int, ...]]] = []
    for u in range(len(near)):
        beside.append({})
        unseen = set(range(len(near))) - near[u] - {u}
        while unseen:
            part, border = [unseen.pop()], set()
            for w in part:
                border |= near[w] & near[u]
                part.extend(near[w] & unseen)
                unseen -= near[w]
            beside[u].update(dict.fromkeys(part, tuple(sorted(border))))
    grouped: dict[tuple[int, ...], list[tuple[int, int]]] = {}
    for u, separators in enumerate(beside):
        for v in sorted(separators):
            if u < v:
                grouped.setdefault(min(separators[v], beside[v][u], key=len), []).append((u, v))
    return grouped


def _tally(sample: Sample, given: tuple[int, ...], pairs: Ints) -> Floats:
    """Return the sums over strata that test each pair for independence given `given`.

    The shape is (tests, 5, pairs). There is a test for each basis function of u with each of v, the
    linear one first. The five sums are the chi-square statistic, its degrees of freedom, rows times
    squared effect size, the rows used, and the rows in strata too small to test.
    """
    features, local = np.unique(pairs, return_inverse=True)
    us, vs = local.reshape(pairs.shape).T
    left, us = np.unique(us, return_inverse=True)
    values, levels = sample.table.dense(features), sample.table.n_levels[features]
    for j in np.flatnonzero(levels > 2):
        values[:, j] = Variable.of(sample, features[j]).merged()
    totals = np.zeros((_N_FUNCTIONS**2, 5, len(pairs)))
    for rows, numbers in _strata(sample, given):
        if len(rows) <= _SPARE_ROWS:
            observed = ~np.isnan(values[rows])
            totals[:, 4] += (observed[:, left[us]] & observed[:, vs]).sum(axis=0)
            continue
        functions = _functions(values[rows], levels < 0)
        seen = (~np.isnan(functions[0])).astype(float)
        together = seen[:, left].T @ seen
        n, design = together[us, vs], _design(numbers)
        usable = n >= design.shape[1] + _SPARE_ROWS
        totals[:, 4] += n * ~usable
        if not usable.any():
            continue
        totals[:, 3] += n * usable
        residuals = [_residuals(function, levels > 2, design) for function in functions]
        for total, (of_u, of_v) in zip(totals, itertools.product(residuals, repeat=2), strict=True):
            statistic, dof, effect = _covariances(of_u, of_v, left, seen, together)[:, us, vs]
            statistic *= (n - design.shape[1]) / np.maximum(n, 1)
            total[:3] += usable * np.array([statistic, dof, effect])
    return totals


def _functions(values: Floats, numeric: Bools) -> Floats:
    """Return the basis functions to test for each feature, as (functions, rows, features).

    A category uses only the first, and a number fewer than its distinct values; the rest are 0.
    """
    functions = np.zeros((_N_FUNCTIONS, *values.shape))
    functions[0] = values
    for j in np.flatnonzero(numeric):
        variable = Variable(values[:, j], np.ones(len(values))).trimmed()
        scores = variable.scores(_N_FUNCTIONS)
        n_useful = max(len(np.unique(scores[0])) - 1, 1)
        functions[:n_useful, :, j] = variable.at_rows(scores[:n_useful], np.nan)
    return functions


def _covariances(
    of_u: tuple[Floats, Ints], of_v: tuple[Floats, Ints], left: Ints, seen: Floats, together: Floats
) -> Floats:
    """Return one stratum's chi-square tests of the covariances between residuals.

    The shape is (3, left, features): statistic, degrees of freedom, and rows times squared effect.
    """
    is_left = np.isin(of_u[1], left)
    a, a_owner, (b, b_owner) = of_u[0][:, is_left], of_u[1][is_left], of_v
    count = together[np.searchsorted(left, a_owner)][:, b_owner]
    # The classical variance, over the rows that observe both.
    classical = ((a**2).T @ seen[:, b_owner]) * (seen[:, a_owner].T @ b**2)
    classical = np.maximum(classical / np.maximum(count, 1), TINY)
    squares = (a.T @ b) ** 2
    parts = np.array([squares / np.maximum((a**2).T @ b**2, classical), squares / classical])
    down = (a_owner == left[:, None]).astype(float)
    across = (b_owner[:, None] == np.arange(seen.shape[1])).astype(float)
    statistic, effect = down @ parts @ across
    du, dv = down.sum(axis=1)[:, None], across.sum(axis=0)
    return np.array([statistic, du * dv, effect / np.minimum(du, dv).clip(1)])


def _most_significant(tallies: Floats) -> Floats:
    """Return each pair's most significant test, with a Bonferroni-corrected p-value.

    The shape is (pairs, 6): the five sums of `_tally`, then the p-value.
    """
    statistic, dof = tallies[:, 0], tallies[:, 1]
    n_nonlinear = np.count_nonzero(dof[1:], axis=0)
    shares = np.empty_like(dof)
    shares[0] = np.where(n_nonlinear > 0, _LINEAR_SHARE, 1)
    shares[1:] = (1 - _LINEAR_SHARE) / n_nonlinear.clip(1)
    p_values = chi2.sf(statistic, dof.clip(1)) / shares
    best, pairs = p_values.argmin(axis=0), np.arange(dof.shape[1])
    return np.column_stack([tallies[best, :, pairs], p_values.min(axis=0).clip(max=1)])


def _strata(sample: Sample, given: tuple[int, ...]) -> Iterator[tuple[Ints, Floats]]:
    """Yield the rows of each stratum, and the values of the given numeric features there.

    A stratum is one combination of the class and the given discrete features.
    """
    values = sample.table.dense(list(given))
    discrete = [
        sample.table.n_levels[w] >= 0 or len(np.unique(column)) <= _FEW_VALUES
        for w, column in zip(given, values.T, strict=True)
    ]
    for j in np.flatnonzero(np.logical_not(discrete)):
        for rows in rows_by_cell(sample.y):
            values[rows, j] = Variable(values[rows, j], sample.weights[rows]).trimmed().column
    cells = strata([Coded.of(column) for column in (sample.y, *values.T[discrete])]).codes
    complete = np.flatnonzero(~np.isnan(values).any(axis=1))
    numbers = values[complete][:, ~np.array(discrete, dtype=bool)]
    for rows in rows_by_cell(cells[complete]):
        yield complete[rows], numbers[rows]


def _design(numbers: Floats) -> Floats:
    """Return a design matrix for regressing smoothly on some numeric columns.

    It holds a constant, the columns, and as many cosines and products of cosines as the rows allow.
    """
    n, width = numbers.shape
    if not width:
        return np.ones((n, 1))
    scaled = (numbers - numbers.min(axis=0)) / np.ptp(numbers, axis=0).clip(TINY)
    # Ranks resolve the crowded middle and values the tails, so the cosines use their mean.
    positions = (scaled + (rankdata(numbers, axis=0) - 0.5) / n) / 2
    allowed = n // _ROWS_A_COSINE
    n_cosines = min(int(_BASIS_SCALE * n**_BASIS_GROWTH), allowed // width, _MAX_COSINES)
    cosines = cosine_basis(positions, np.arange(1, n_cosines + 1))
    orders = range(2, min(n_cosines, _MAX_PRODUCT_ORDER) + 1)
    products = (
        cosines[k - 1][:, i] * cosines[order - k - 1][:, j]
        for order in orders
        for k in range(1, order)
        for i, j in itertools.combinations(range(width), 2)
    )
    kept = itertools.islice(products, min(allowed, _MAX_COSINES))
    return np.column_stack([np.ones(n), scaled, *cosines, *kept])


def _residuals(values: Floats, many_levels: Bools, design: Floats) -> tuple[Floats, Ints]:
    """Regress each feature on `design`; return the residual columns and the feature of each.

    A feature's residual columns are orthonormal, and 0 where it is missing.
    """
    absent = np.isnan(values)
    simple = np.flatnonzero(~many_levels & ~absent.any(axis=0))
    centred = values[:, simple] - values[0, simple]
    left = centred - design @ np.linalg.lstsq(design, centred, rcond=None)[0]
    norms = np.linalg.norm(left, axis=0)
    varies = norms > _EXPLAINED * np.linalg.norm(centred, axis=0)
    columns, owner = [left[:, varies] / norms[varies]], simple[varies].tolist()
    for j in np.flatnonzero((many_levels | absent.any(axis=0)) & ~absent.all(axis=0)):
        seen = ~absent[:, j]
        column = values[seen, j, None]
        block = (column == np.unique(column)) * 1.0 if many_levels[j] else column - column[0]
        left = block - design[seen] @ np.linalg.lstsq(design[seen], block, rcond=None)[0]
        axes, sizes, _ = np.linalg.svd(left, full_matrices=False)
        kept = sizes > _EXPLAINED * np.linalg.norm(block)
        columns.append(np.zeros((len(values), kept.sum())))
        columns[-1][seen] = axes[:, kept]
        owner += [j] * int(kept.sum())
    return np.hstack(columns), np.array(owner, dtype=int)


def _holm_table(tests: pd.DataFrame, tallies: Floats, alpha: float) -> pd.DataFrame:
    statistic, dof, effect, used, thin, p_value = tallies.T
    tests = tests.assign(
        effect_size=np.sqrt(effect / used.clip(1)).clip(0, 1),
        statistic=statistic,
        dof=dof.astype(int),
        n_rows=used.astype(int),
        p_value=np.where(used > 0, p_value, np.nan),
        enough_rows=used >= np.maximum(np.maximum(thin, _ROWS_A_DOF * dof), _ENOUGH_ROWS),
    ).sort_values(["p_value", "effect_size"], ascending=[True, False], ignore_index=True)
    remaining = tests["p_value"].notna().sum() - np.arange(len(tests))
    adjusted = (tests["p_value"] * remaining).cummax().clip(upper=1)
    tests.insert(tests.shape[1] - 1, "p_adjusted", adjusted)
    tests.insert(tests.shape[1] - 1, "rejected", adjusted <= alpha)
    return tests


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
