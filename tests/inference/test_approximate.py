import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from gecpgm.inference import infer, most_probable
from gecpgm.structure import (
    Factorization,
    average,
    bethe,
    convexify,
    junction_tree,
    kikuchi,
    patches,
    tree_reweighted,
)
from tests.inference.networks import grid, ising, marginal, markov, product, random_model

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
quick = settings(derandomize=True, deadline=None, max_examples=60)
SQUARES = kikuchi(patches((4, 4), (2, 2), 1))


def error(model, approximation):
    found = infer(model, approximation)
    return np.mean([abs(found.marginal(v) - marginal(model, [v])).max() for v in model])


def loopy(model):
    """Textbook belief propagation, on the factors."""
    links = [(f, v) for f, factor in enumerate(model.factors) for v in factor.variables]
    sent = {link: np.ones(2) for link in links}

    def belief(v, without=None):
        return np.prod([sent[f, u] for f, u in links if u == v and f != without] + [[1, 1]], axis=0)

    for _ in range(100):
        for f, v in links:
            scope = model.factors[f].variables
            inputs = [x for u in scope if u != v for x in (belief(u, f), [u])]
            sent[f, v] = np.einsum(model.factors[f].values, scope, *inputs, [v])
            sent[f, v] = sent[f, v] / sent[f, v].sum()
    return {v: belief(v) / belief(v).sum() for v in model}


def test_bethes_counts_give_loopy_belief_propagation():
    triples = [
        ((i, (i + 1) % 6, (i + 2) % 6), np.random.RandomState(i).rand(2, 2, 2)) for i in range(6)
    ]
    for model in (ising(grid(3), 0.8), markov(triples)):
        found = infer(model, "bethe")
        for v, expected in loopy(model).items():
            assert_allclose(found.marginal(v), expected, atol=1e-5)
        assert found.converged and found.bound is None


@pytest.mark.slow
@quick
@given(st.integers(0, 10**6), st.booleans())
def test_messages_on_a_junction_trees_counts_are_exact(seed, zeros):
    model, evidence = random_model(seed, zeros)
    if not (joint := product(model, evidence)[2]).any():
        return
    tree = junction_tree(model)
    # A count that is off by a little is no tree's, so these counts do go through the messages.
    nearly = Factorization((region, count + 3e-7) for region, count in tree.to_factorization())
    for counts, tolerance in ((tree, 1e-12), (nearly, 1e-4)):
        found = infer(model, counts, evidence=evidence)
        assert found.log_z == pytest.approx(np.log(joint.sum()), abs=tolerance)
        for v in model:
            assert_allclose(found.marginal(v), marginal(model, [v], evidence), atol=tolerance)


@pytest.mark.slow
@quick
@given(st.integers(0, 10**6), st.sampled_from([None, "weight"]))
def test_the_tree_reweighted_bound_holds(seed, weight):
    graph = nx.gnm_random_graph(7, 12, seed)
    model, evidence = ising(graph, 1 + seed % 4, seed, seed % 2), {0: 1} if seed % 3 else {}
    found = infer(model, tree_reweighted(model, weight), evidence=evidence)
    assert found.bound == "upper"
    assert found.log_z >= np.log(product(model, evidence)[2].sum()) - 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_kikuchis_squares_have_under_a_fifth_of_bethes_error(seed):
    model = ising(grid(4), 1, seed)
    assert error(model, SQUARES) < error(model, "bethe") / 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "approximation", ["bethe", "kikuchi", "convex_bethe", "convex_kikuchi", "tree_reweighted"]
)
def test_a_frustrated_model_converges_to_consistent_beliefs(approximation):
    graph = nx.gnm_random_graph(10, 28, 1)
    found = infer(ising(graph, 3, 1), approximation, damping=0)
    for u, v in graph.edges:
        assert_allclose(found.marginal(u, v).groupby(level=0).sum(), found.marginal(u), atol=1e-4)


def test_a_function_and_an_average_are_approximations_too():
    model = ising(grid(4), 0.5)
    assert error(model, lambda graph: average([SQUARES, convexify(SQUARES)])) < 0.02


def test_a_result_that_has_not_converged_says_so():
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 sweeps"):
        found = infer(ising(grid(4), 2), "tree_reweighted", max_iter=2)
    assert not found.converged and found.bound is None and found.n_iter == 2


@pytest.mark.parametrize("approximation", ["bethe", "tree_reweighted", SQUARES])
def test_max_product_finds_the_best_state_of_an_attractive_grid(approximation):
    model = ising(grid(4), 0.3, mixed=False)
    assert most_probable(model, approximation, evidence={5: 1}) == most_probable(
        model, evidence={5: 1}
    )


def test_max_product_breaks_ties_consistently():
    differ = markov([((i, (i + 1) % 4), 1.1 - np.eye(2)) for i in range(4)])
    assert list(most_probable(differ, "bethe").values()) in ([0, 1, 0, 1], [1, 0, 1, 0])


def test_what_the_regions_cannot_hold_is_named():
    model = markov([("abc", np.ones((2, 2, 2))), ("cd", np.eye(2)), ("da", np.eye(2))])
    with pytest.raises(ValueError, match="No region holds the whole of the factor over {a, b, c}"):
        infer(model, bethe(nx.Graph(model.edges)))
    with pytest.raises(ValueError, match="No region of this approximation holds {b, d}"):
        infer(model, "bethe").marginal("b", "d")
    with pytest.raises(ValueError, match="{a=0, c=1} is impossible"):
        infer(model, "bethe", evidence={"a": 0, "c": 1})
