"""Integer codes that are named as categories act as a categorical column does."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gecpgm
from gecpgm import GECClassifier, discovery
from gecpgm.discovery import ChowLiu, check_independence, edge_stability

LEARNERS = [
    getattr(discovery, name)()
    for name in discovery.__all__
    if discovery.StructureLearner in getattr(getattr(discovery, name), "__bases__", ())
]


def codes():
    """Sales depend on the shop, but by no trend or curve in the shops' numbers."""
    rng = np.random.RandomState(0)
    shop = rng.randint(24, size=800)
    X = pd.DataFrame(rng.normal(size=(800, 2)), columns=["sales", "noise"]).assign(shop=shop)
    X["sales"] += 2 * (shop % 2)
    return X, rng.randint(2, size=800)


@pytest.mark.slow
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_named_codes_give_what_a_categorical_column_gives_and_are_saved(learner, tmp_path):
    X, y = codes()
    seed = {"random_state": 0} if "random_state" in learner.get_params() else {}
    typed = X.astype({"shop": "category"})
    expected = clone(learner).set_params(**seed).fit(typed, y)
    named = clone(expected).set_params(categorical_features=["shop"]).fit(X, y)
    assert nx.utils.graphs_equal(named.graph_, expected.graph_)
    assert named.score(X, y) == pytest.approx(expected.score(typed, y))
    gecpgm.save(named, tmp_path / "learner.gec")
    assert gecpgm.load(tmp_path / "learner.gec").categorical_features == ["shop"]


def test_stability_and_the_check_of_independence_read_the_learners_categories():
    X, y = codes()
    learner = ChowLiu(categorical_features=["shop"], forbidden_edges=[("shop", "sales")])
    tests = check_independence(learner.fit(X, y), X, y)
    assert tests.loc[tests["rejected"], ["u", "v"]].to_numpy().tolist() == [["sales", "shop"]]
    assert tests.equals(check_independence(learner.graph_, X, y, categorical_features=["shop"]))
    options = {"n_resamples": 5, "random_state": 0}
    stable = edge_stability(ChowLiu(categorical_features=["shop"]), X, y, **options)
    assert stable.equals(edge_stability(ChowLiu(), X.astype({"shop": "category"}), y, **options))


def test_in_a_classifier_the_classifiers_categories_apply():
    X, y = codes()
    model = GECClassifier(ChowLiu(), categorical_features=["shop"]).fit(X, y)
    assert model.graph_.edges["sales", "shop"]["weight"] > 0.25
