import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, FactorGraph

from gecpgm.inference import infer, most_probable, sample
from gecpgm.structure import junction_tree
from tests.inference.networks import grid, ising, marginal, markov, product, random_model

quick = settings(derandomize=True, deadline=None, max_examples=150)


@pytest.mark.slow
@quick
@given(st.integers(0, 10**6), st.booleans())
def test_every_query_agrees_with_enumeration(seed, zeros):
    model, evidence = random_model(seed, zeros)
    variables, states, joint = product(model, evidence)
    if not joint.any():
        for query in (infer, most_probable):
            with pytest.raises(ValueError, match="impossible"):
                query(model, evidence=evidence)
        return
    found = infer(model, evidence=evidence)
    assert found.log_z == pytest.approx(np.log(joint.sum())) and found.bound == "exact"
    for wanted in [*zip(variables), variables[::-2], variables]:
        assert_allclose(
            found.marginal(*wanted), marginal(model, wanted, evidence).ravel(), atol=1e-12
        )
    best = most_probable(model, evidence=evidence)
    assert joint[tuple(states[v].index(best[v]) for v in variables)] == pytest.approx(joint.max())


@pytest.mark.parametrize("seed", [3, 8, 13])
def test_samples_follow_the_posterior_and_the_seed(seed):
    model, evidence = random_model(seed, zeros=True)
    variables, states, joint = product(model, evidence)
    rows = sample(model, 40_000, evidence=evidence, random_state=0)
    counts = np.zeros(joint.shape)
    np.add.at(counts, tuple(rows[v].map(states[v].index) for v in variables), 1)
    assert_allclose(counts / len(rows), joint / joint.sum(), atol=0.01)
    assert not counts[joint == 0].any()
    assert rows.equals(sample(model, 40_000, evidence=evidence, random_state=0))


def test_a_bayesian_network_agrees_with_pgmpy():
    model = DiscreteBayesianNetwork(["ab", "ac", "bd", "cd", "de"])
    model.get_random_cpds(n_states=3, inplace=True, seed=0)
    expected = VariableElimination(model).query(["a", "d"], {"e": 1}, show_progress=False)
    found = infer(model, evidence={"e": 1}).marginal(*expected.variables)
    assert_allclose(found, expected.values.ravel())
    assert found.index.names == expected.variables and infer(model).log_z == pytest.approx(0)


def test_factor_graphs_and_junction_trees_are_models_too():
    model, graph = ising(grid(3), 1), FactorGraph()
    graph.add_nodes_from(model.nodes)
    graph.add_factors(*model.factors)
    graph.add_edges_from((v, factor) for factor in model.factors for v in factor.variables)
    for other in (graph, junction_tree(model).to_pgmpy(model.factors)):
        assert_allclose(infer(other).marginal(4), marginal(model, [4]))
        assert infer(other).log_z == pytest.approx(infer(model).log_z)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
@pytest.mark.parametrize("approximation", [None, "bethe"])
def test_nothing_overflows_or_underflows(scale, approximation):
    ring = [((i, (i + 1) % 500), scale * np.array([[2.0, 1], [1, 2]])) for i in range(500)]
    opposed = [((0,), [1, 1e-200])] * 5 + [((0,), [1e-200, 1])] * 5
    found = infer(markov(ring + opposed), approximation)
    assert found.log_z == pytest.approx(500 * np.log(3 * scale) - 1000 * np.log(10))
    assert_allclose(found.marginal(0), 0.5)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"a": 0, "b": 1}, "evidence {a=0, b=1} is impossible"),
        ({"a": "yes"}, "'a' has no state 'yes'; its states are 0, 1"),
        ({"z": 0}, "no variable 'z'"),
    ],
)
def test_bad_evidence_is_named(evidence, message):
    with pytest.raises(ValueError, match=message):
        infer(markov([("ab", np.eye(2))]), evidence=evidence)


def test_a_bad_model_is_named():
    with pytest.raises(ValueError, match="factor over {a} must hold finite numbers"):
        infer(markov([("a", [1, -1])]))
    with pytest.raises(TypeError, match="with its factors"):
        infer(nx.path_graph(3))
    (model := markov([("a", [1, 1])])).add_node("b")
    with pytest.raises(ValueError, match="no table for 'b'"):
        infer(model)


def test_too_wide_a_tree_is_refused_with_its_width_and_an_approximation():
    with pytest.raises(ValueError, match='of width 39, .* Try an approximation, such as "auto"'):
        infer(ising(nx.complete_graph(40), 0.1))
