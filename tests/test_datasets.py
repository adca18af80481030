import networkx as nx
import numpy as np
import pytest
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from gecpgm import GECClassifier
from gecpgm.datasets import make_markov_classification, make_overlapping_partitions
from gecpgm.structure import split_overlaps


def test_markov_data_has_partial_correlation_on_edges_only():
    graph = nx.cycle_graph(5)
    X, y = make_markov_classification(40_000, graph, covariance="class", random_state=0)
    for k in (0, 1):
        precision = np.abs(np.linalg.inv(np.cov(X[y == k].T)))
        np.testing.assert_array_equal(precision > 0.1, nx.to_numpy_array(graph) + np.eye(5) > 0)


def test_the_true_posterior_is_what_discriminant_analysis_converges_to():
    X, y, truth = make_markov_classification(
        60_000, nx.path_graph("abc"), n_classes=3, priors=[1, 2, 3], covariance="class",
        return_posterior=True, random_state=0,
    )  # fmt: skip
    fitted = QuadraticDiscriminantAnalysis().fit(X, y).predict_proba(X)
    assert np.abs(fitted - truth(X)).mean() < 0.005


def test_overlapping_bits_are_the_or_of_both_sides():
    apart, y, _ = make_overlapping_partitions(50, n_features=12, random_state=0)
    X, same_y, cliques = make_overlapping_partitions(50, n_features=12, overlap=4, random_state=0)
    np.testing.assert_array_equal(y, same_y)
    np.testing.assert_array_equal(X[:, 8:12], apart[:, 8:12] | apart[:, 12:16])
    assert cliques == [tuple(range(12)), tuple(range(8, 20))]


def test_the_thesis_data_is_neither_trivial_nor_hopeless():
    X, y, _ = make_overlapping_partitions(1500, random_state=0)
    assert (
        0.6 < LogisticRegression(max_iter=500).fit(X[:500], y[:500]).score(X[500:], y[500:]) < 0.99
    )


def test_without_overlap_plr_plr_split_and_gec_are_identical():
    X, y, cliques = make_overlapping_partitions(200, n_features=24, random_state=0)
    structures = [cliques, split_overlaps(cliques, 0), dict.fromkeys(cliques, 1)]
    gec, *others = (GECClassifier(each).fit(X, y).predict_proba(X) for each in structures)
    for other in others:
        np.testing.assert_array_equal(gec, other)


@pytest.mark.parametrize("options", [{"n_features": 10}, {"overlap": 300}, {"n_partitions": 0}])
def test_impossible_partitions_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_overlapping_partitions(5, **options)
