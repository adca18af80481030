import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.causal_discovery import PC, HillClimbSearch
from pgmpy.models import DiscreteMarkovNetwork
from scipy import sparse
from sklearn.metrics import mutual_info_score

from gecpgm import GECClassifier
from gecpgm.datasets import make_markov_classification
from gecpgm.discovery import (
    ChordalSearch,
    ChowLiu,
    FeatureClustering,
    GraphicalLasso,
    RandomPartitions,
    ThinJunctionTree,
)
from gecpgm.structure import bethe, validate
from tests.examples import as_sets, bits, mixed, numbers

CHAIN = as_sets(["ab", "bc", "cd", "de"])
WITH_EDGES = [ChowLiu, ThinJunctionTree, ChordalSearch, GraphicalLasso]


@pytest.mark.parametrize("measure", ["auto", "correlation", "mutual_information"])
def test_chow_liu_finds_a_chain_and_leaves_a_constant_alone(measure):
    X, y = numbers(500)
    learner = ChowLiu(measure).fit(X.assign(z=0.1), y)
    assert as_sets(learner.clique_tree_.cliques) == CHAIN | as_sets(["z"])
    assert isinstance(learner.markov_network_, DiscreteMarkovNetwork)
    assert set(learner.markov_network_) == set("abcdez")


def test_chow_liu_is_the_maximum_spanning_tree_of_scikit_learns_information():
    rng = np.random.RandomState(0)
    X, y = pd.DataFrame(rng.choice(list("pqr"), (200, 7))), rng.randint(3, size=200)
    oracle = nx.Graph()
    for u, v in itertools.combinations(X, 2):
        nats = sum(
            np.mean(y == k) * mutual_info_score(X[u][y == k], X[v][y == k]) for k in range(3)
        )
        oracle.add_edge(u, v, weight=nats)
    found = ChowLiu("mutual_information").fit(X, y).graph_
    assert as_sets(found.edges) == as_sets(nx.maximum_spanning_tree(oracle).edges)
    for u, v, weight in found.edges(data="weight"):
        assert weight == pytest.approx(oracle.edges[u, v]["weight"])


def test_dependence_is_measured_given_the_class():
    rng = np.random.RandomState(0)
    y, noise = rng.randint(2, size=600), rng.normal(size=(4, 600))
    X = pd.DataFrame({"a": noise[0] + 9 * y, "b": noise[1] + 9 * y, "c": noise[2]})
    X["d"] = noise[3] + X["c"] * (2 * y - 1)  # a correlation that flips with the class
    assert as_sets(ChordalSearch().fit(X, y).graph_.edges) == as_sets(["cd"])


@pytest.mark.parametrize("measure", ["correlation", "mutual_information"])
def test_mixed_columns_with_gaps_still_give_the_chain(measure):
    X, y = numbers(2000)
    X = X.assign(
        c=pd.qcut(X["c"], 5, labels=list("vxzwy")), e=X["e"] > 0, id=[f"r{i}" for i in X.index]
    )
    X = X.mask(np.random.RandomState(0).uniform(size=X.shape) < 0.1)
    assert as_sets(ChowLiu(measure).fit(X, y).graph_.edges) == CHAIN


@pytest.mark.slow
@pytest.mark.parametrize("measure", ["correlation", "mutual_information"])
def test_a_sparse_table_too_wide_for_a_matrix_gives_the_dense_forest(measure):
    X, y = bits(300, "abcdefghijklmnopqrstuvwxyz")
    dense = ChowLiu(measure).fit(X.to_numpy(), y).graph_
    wide = sparse.hstack([sparse.csr_array(X.to_numpy()), sparse.csr_array((300, 5000))])
    assert as_sets(ChowLiu(measure).fit(wide, y).graph_.edges) == as_sets(dense.edges)


@pytest.mark.parametrize("learner", [ThinJunctionTree(3), ChordalSearch()])
def test_searches_recover_a_chain_of_triangles(learner):
    graph = nx.power(nx.path_graph(7), 2)
    X, y = make_markov_classification(6000, graph, coupling=0.7, random_state=0)
    assert as_sets(learner.fit(X, y).graph_.edges) == as_sets(graph.edges)


def test_bic_stops_at_a_chain_where_likelihood_fills_its_cliques():
    X, y = bits(4000, "abcde")
    assert as_sets(ChordalSearch().fit(X, y).graph_.edges) == CHAIN
    filled = ThinJunctionTree(3, measure="mutual_information").fit(X, y)
    assert filled.graph_.number_of_edges() == 7
    assert ThinJunctionTree(2).fit(X, y).clique_tree_ == ChowLiu().fit(X, y).clique_tree_


def test_the_lasso_finds_a_loop_that_fit_can_approximate():
    graph = nx.cycle_graph(6)
    X, y = make_markov_classification(3000, graph, coupling=0.6, random_state=0)
    model = GECClassifier(GraphicalLasso(), approximation="bethe").fit(X, y)
    assert model.factorization_ == bethe(graph) and model.clique_tree_ is None


@pytest.mark.parametrize("kind", WITH_EDGES)
def test_required_and_forbidden_edges_hold(kind):
    X, y = numbers(300)
    graph = kind(required_edges=[("e", "a")], forbidden_edges=[("b", "c")]).fit(X, y).graph_
    assert graph.has_edge("a", "e") and not graph.has_edge("b", "c")
    with pytest.raises(ValueError, match="both required and forbidden"):
        kind(required_edges=[("a", "b")], forbidden_edges=[("b", "a")]).fit(X, y)


@pytest.mark.parametrize("kind", [*WITH_EDGES, FeatureClustering, RandomPartitions])
def test_every_learner_takes_mixed_columns_gaps_and_more_columns_than_rows(kind):
    X, y = mixed(15)
    X = X.join(pd.DataFrame(np.random.RandomState(0).normal(size=(15, 25))).add_prefix("n"))
    learner = kind().fit(X.assign(copy=X["dose"], empty=np.nan), y)
    assert validate(learner.factorization_, features=[*X, "copy", "empty"]).ok
    if kind in (ThinJunctionTree, ChordalSearch):
        assert nx.is_chordal(learner.graph_)


def test_bootstrapped_trees_average_into_a_balanced_factorization():
    X, y = numbers(300)
    X["noise"] = np.random.RandomState(1).normal(size=300)
    learner = ChowLiu(n_bootstrap=20, random_state=0).fit(X, y)
    assert as_sets(edge for edge, share in learner.edge_stability_.items() if share == 1) == CHAIN
    assert learner.factorization_.is_balanced and learner.clique_tree_ is None
    for edge, share in learner.edge_stability_.items():
        assert learner.factorization_[edge] == pytest.approx(share)


def test_clustering_finds_independent_blocks():
    graph = nx.union(nx.complete_graph("ace"), nx.complete_graph("bd"))
    X, y = make_markov_classification(1000, graph, random_state=0)
    assert as_sets(FeatureClustering(2).fit(X, y).groups_) == as_sets(["ace", "bd"])


def test_random_partitions_average_their_logits():
    X, y = numbers()
    model = GECClassifier(RandomPartitions(2, 3), random_state=0).fit(X, y)
    each = [
        GECClassifier(groups).fit(X, y).decision_function(X)
        for groups in model.learner_.partitions_
    ]
    np.testing.assert_allclose(model.decision_function(X), np.mean(each, axis=0), atol=1e-5)


@pytest.mark.parametrize(
    "learner",
    [
        HillClimbSearch(scoring_method="bic-d", show_progress=False),
        PC(ci_test="chi_square", show_progress=False),
    ],
)
def test_pgmpys_searches_plug_in(learner):
    X, y = bits(2000)
    assert as_sets(["ab", "bc", "cd"]) <= as_sets(GECClassifier(learner).fit(X, y).graph_.edges)
    assert not hasattr(learner, "causal_graph_")
