import itertools

import networkx as nx
import numpy as np
import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate

from gecpgm.evaluation import baselines, compare, learning_curve, posterior_kl
from tests.examples import mixed, numbers


def test_compare_gives_scikit_learns_scores():
    X, y = numbers(n_classes=3)
    cv, model = StratifiedKFold(4), LogisticRegression()
    found = compare({"lr": model}, X, y, cv=cv).loc["lr"]
    oracle = cross_validate(model, X, y, cv=cv, scoring=["accuracy", "neg_log_loss", "roc_auc_ovr"])
    assert found["accuracy"] == pytest.approx(oracle["test_accuracy"].mean())
    assert found["log_loss"] == pytest.approx(-oracle["test_neg_log_loss"].mean())
    assert found["auc"] == pytest.approx(oracle["test_roc_auc_ovr"].mean())


def test_a_learning_curve_improves_with_rows():
    curve = learning_curve(baselines(), *mixed(400), sizes=[12, 300])["log_loss"].unstack()
    assert (curve[300] < curve[12]).all()


def test_the_divergence_of_naive_bayes_equals_enumeration_by_pgmpy():
    model = DiscreteBayesianNetwork([("a", "b"), ("b", "c"), *(("y", v) for v in "abc")])
    model.get_random_cpds(n_states=2, inplace=True, seed=0)
    query = VariableElimination(model).query
    prior, expected = query(["y"], show_progress=False).values, 0
    for values in itertools.product([0, 1], repeat=3):
        row = dict(zip("abc", values))
        exact = query(["y"], row, show_progress=False).values
        naive = prior * np.prod(
            [query(["y"], {v: row[v]}, show_progress=False).values / prior for v in row], axis=0
        )
        chance = query(list("abc"), show_progress=False).get_value(**row)
        expected += chance * exact @ np.log(exact * naive.sum() / naive)
    kl = posterior_kl(model, "y")["kl"]
    assert kl["independent"] == pytest.approx(expected) and expected > 1e-4
    assert kl.drop("independent").max() < 1e-12


def grid(side, seed):
    rng, graph = (
        np.random.RandomState(seed),
        nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)),
    )
    network = DiscreteMarkovNetwork(list(graph.edges))
    network.add_factors(
        *(DiscreteFactor(edge, [2, 2], rng.lognormal(size=4)) for edge in graph.edges)
    )
    return network


def test_on_a_loopy_grid_only_the_junction_tree_is_exact():
    table = posterior_kl([grid(3, 0), grid(3, 1)], priors=[1, 2])
    assert table["kl"]["junction_tree"] < 1e-12 < table["kl"].drop("junction_tree").min()
    assert table["accuracy"].idxmax() == "junction_tree"
    with pytest.raises(ValueError, match="too large to enumerate"):
        posterior_kl([grid(6, 0), grid(6, 1)])
