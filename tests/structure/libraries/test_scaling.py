import networkx as nx
import numpy as np
import pytest
from pgmpy.factors import factor_product
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import BeliefPropagation
from scipy.special import softmax

from gecpgm.structure import CliqueTree, junction_tree


def marginal(tree, variable):
    return BeliefPropagation(tree).query([variable], show_progress=False).values


@pytest.mark.parametrize("scale", [1e-30, 0.1, 1e30])
def test_a_chain_of_large_or_small_factors_gives_the_right_marginal(scale):
    step, n = np.array([[0.95, 0.05], [0.1, 0.9]]), 25
    factors = [DiscreteFactor([i, i + 1], [2, 2], scale * step) for i in range(n)]
    tree = junction_tree(nx.path_graph(n + 1)).to_pgmpy(factors)
    np.testing.assert_allclose(marginal(tree, n), np.linalg.matrix_power(step, n).mean(axis=0))


def test_many_factors_in_one_clique_do_not_overflow():
    factors = [DiscreteFactor(["a"], [2], [1000, 1001])] * 200
    tree = CliqueTree([("a",)]).to_pgmpy(factors)
    np.testing.assert_allclose(marginal(tree, "a"), softmax(200 * np.log([1000, 1001])))


def test_factors_that_contradict_each_other_do_not_underflow():
    tables = [[[1, 1], [1e-40, 1e-40]], [[1e-40, 1e-40], [1, 1]]] * 10
    factors = [DiscreteFactor([0, i], [2, 2], table) for i, table in enumerate(tables, 1)]
    tree = junction_tree(nx.star_graph(20)).to_pgmpy(factors)
    np.testing.assert_allclose(marginal(tree, 0), [0.5, 0.5])


@pytest.mark.parametrize("scale", [0.01, 3.0])
def test_the_product_of_the_factors_is_kept_up_to_the_stated_constant(scale):
    graph, rng = nx.Graph(["ab", "bc", "cd", "da", "de", "fg"]), np.random.RandomState(0)
    factors = [
        DiscreteFactor(edge, [3, 3], scale * rng.rand(3, 3) * [0, 1, 1]) for edge in graph.edges
    ]
    tree = junction_tree(graph).to_pgmpy(factors)
    expected, found = factor_product(*factors), factor_product(*tree.factors)
    values = found.values.transpose([found.variables.index(v) for v in expected.variables])
    np.testing.assert_allclose(values * np.exp(tree.graph["log_scale"]), expected.values)
    assert (tree.graph["log_scale"] == 0) == (expected.values.sum() >= 1)


@pytest.mark.parametrize(("values", "cause"), [([0, 0], "0 everywhere"), ([1, -1], "negative")])
def test_factors_that_are_no_distribution_are_refused(values, cause):
    with pytest.raises(ValueError, match=cause):
        CliqueTree([("a",)]).to_pgmpy([DiscreteFactor(["a"], [2], values)])
