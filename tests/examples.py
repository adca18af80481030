"""Small data sets and graphs that several tests share."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
from hypothesis import strategies as st
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import FactorGraph


@st.composite
def graphs(draw, most=9):
    n = draw(st.integers(1, most))
    pairs = list(itertools.combinations(range(n), 2))
    kept = draw(st.lists(st.booleans(), min_size=len(pairs), max_size=len(pairs)))
    graph = nx.empty_graph(draw(st.permutations(range(n))))
    graph.add_edges_from(itertools.compress(pairs, kept))
    return graph


def numbers(n=200, columns="abcde", n_classes=2, seed=0):
    """A Gaussian chain over the columns, with a shift for each class."""
    rng = np.random.RandomState(seed)
    y = rng.choice(n_classes, n, p=np.arange(2, n_classes + 2) / np.arange(2, n_classes + 2).sum())
    X = rng.normal(size=(n, len(columns)))
    for j in range(1, len(columns)):
        X[:, j] += 0.8 * X[:, j - 1]
    return pd.DataFrame(X + rng.normal(size=(n_classes, len(columns)))[y], columns=list(columns)), y


def bits(n=3000, columns="abcd", n_classes=3, seed=0):
    """A binary chain whose tables differ by class."""
    rng = np.random.RandomState(seed)
    y = rng.choice(n_classes, n, p=np.arange(1, n_classes + 1) / np.arange(n_classes + 1).sum())
    X, last = {}, np.zeros(n, dtype=int)
    for name in columns:
        chances = rng.uniform(0.1, 0.35, (n_classes, 2)) + np.array([0, 0.55])
        last = X[name] = (rng.uniform(size=n) < chances[y, last]).astype(int)
    return pd.DataFrame(X), y


def mixed(n=240, missing=0.1, seed=0):
    """Numbers, words and flags, with gaps, and a class that needs an interaction."""
    rng = np.random.RandomState(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(45, 12, n).round(1),
            "dose": rng.exponential(2, n).round(2),
            "job": rng.choice(["clerk", "cook", "none", "pilot"], n),
            "smokes": rng.uniform(size=n) < 0.4,
        }
    )
    risk = (X["age"] - 45) / 6 * np.where(X["smokes"], 1, -0.5) + 2 * (X["job"] == "cook")
    y = pd.Series(np.where(risk + rng.logistic(size=n) / 2 > 0.5, "ill", "well"), name="outcome")
    for name in ("age", "job"):
        X[name] = X[name].mask(rng.uniform(size=n) < missing)
    return X, y


def planted(n=1000, seed=0, n_columns=10, triple=False):
    """Correlated columns, of which three act alone, two pairs or one triple together, and the
    rest not at all. Returns the true log odds too."""
    rng = np.random.RandomState(seed)
    X = rng.normal(size=(n, n_columns))
    for j in range(1, n_columns):
        X[:, j] = 0.4 * X[:, j - 1] + 0.92 * X[:, j]
    score = X[:, 0] + np.sin(2 * X[:, 3]) - 0.8 * X[:, 6]
    if triple:
        score += 1.5 * X[:, 1] * X[:, 5] * X[:, 8]
    else:
        score += 1.5 * X[:, 0] * X[:, 4] + 2 * np.cos(1.5 * X[:, 2]) * np.tanh(X[:, 8])
    return X, score + rng.logistic(size=n) > 0, score


def towns_and_a_triple(n=600, seed=0):
    rng = np.random.RandomState(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    town = rng.randint(60, size=n)
    y = 3 * X.prod(axis=1) + 4 * (town % 2 - 0.5) + rng.logistic(size=n) > 0
    return X.assign(town=[f"t{t}" for t in town]), y


def as_sets(regions):
    return {frozenset(region) for region in regions}


def factor_graph(scopes, seed=0):
    """A pgmpy FactorGraph with a random table over the two-state variables of each scope."""
    rng, graph = np.random.RandomState(seed), FactorGraph()
    for scope in scopes:
        factor = DiscreteFactor(list(scope), [2] * len(scope), rng.gamma(1, size=2 ** len(scope)))
        graph.add_edges_from((variable, factor) for variable in scope)
        graph.add_factors(factor)
    return graph
