import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import integrate, stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from gecpgm import CliqueBayesClassifier, GECClassifier, load, plot, save
from gecpgm.cli.structures import learn, validate
from gecpgm.discovery import (
    ChordalSearch,
    ChowLiu,
    FeatureClustering,
    GraphicalLasso,
    InteractionSearch,
    NetworkSearch,
    RandomPartitions,
    StructureLearner,
    ThinJunctionTree,
    edge_stability,
)


class Together(StructureLearner):
    def learn(self, sample, schema):
        return [schema.labels]


def collider(n=600):
    a, b, c, d = np.random.default_rng(0).normal(size=(4, n))
    return pd.DataFrame({"a": a, "b": b, "c": a + b + c / 2, "noise": d})


def test_true_edges_are_stable_and_noise_is_not():
    found = edge_stability(ChowLiu(), collider(), n_resamples=30, random_state=0)
    assert found[:2].to_numpy().tolist() == [["a", "c", 1], ["b", "c", 1]]
    assert (found["stability"][2:] < 0.8).all()


def test_a_stable_edge_is_drawn_wider():
    ax = plot.network(pd.DataFrame({"u": ["a", "b"], "v": ["b", "c"], "stability": [1, 0.5]}))
    thin, thick = sorted(ax.collections[0].get_linewidths())
    assert thick == 2 * thin


def test_the_score_is_the_gaussian_log_likelihood():
    X = collider(5000)
    expected = stats.multivariate_normal(X.mean(), X.cov()).logpdf(X[:500]).mean()
    assert Together().fit(X).score(X[:500]) == pytest.approx(expected, abs=0.01)


def test_a_grid_search_finds_the_width():
    search = GridSearchCV(ThinJunctionTree(), {"max_clique_size": [2, 3]}, cv=3).fit(collider())
    assert search.best_params_ == {"max_clique_size": 3}


@pytest.mark.slow
@pytest.mark.parametrize("y", [None, ["u", "v"] * 300])
@pytest.mark.parametrize(
    "learner",
    [
        ChowLiu(),
        ChowLiu(n_bootstrap=3, random_state=0),
        ChordalSearch(),
        FeatureClustering(),
        GraphicalLasso(),
        NetworkSearch(),
        RandomPartitions(random_state=0),
        ThinJunctionTree(),
    ],
    ids=repr,
)
def test_the_score_survives_saving(y, learner, tmp_path):
    X = collider().assign(kind=["p", "q", None] * 200)
    learner = clone(learner).fit(X, y)
    save(learner, tmp_path / "m.gec")
    assert load(tmp_path / "m.gec").score(X, y) == learner.score(X, y)


def test_tables_too_large_stop_score_but_not_fit():
    X = np.random.default_rng(0).integers(2, size=(50, 40))
    learner = Together().fit(X)
    with pytest.raises(ValueError, match="no density"):
        learner.score(X)


def test_a_classifier_does_not_pay_for_its_learners_density():
    assert not hasattr(GECClassifier().fit(collider(), [0, 1] * 300).learner_, "density_")


def test_interactions_need_a_class():
    with pytest.raises(ValueError, match="Give a target"):
        InteractionSearch().fit(collider())


def test_the_command_learns_without_a_target(tmp_path):
    collider().to_csv(tmp_path / "x.csv", index=False)
    result = CliRunner().invoke(learn, [str(tmp_path / "x.csv")], catch_exceptions=False)
    assert result.exit_code == 0 and '"noise"' in result.output


@pytest.mark.parametrize(("cliques", "dependent"), [(["abc"], []), (["ac", "bc"], [("a", "b")])])
def test_the_command_checks_a_structure_without_a_target(cliques, dependent, tmp_path):
    table, structure = tmp_path / "x.csv", tmp_path / "s.json"
    collider().to_csv(table, index=False)
    structure.write_text(json.dumps([*map(list, cliques), ["noise"]]))
    result = CliRunner().invoke(validate, [str(structure), "--data", str(table), "--json"])
    found = json.loads(result.stdout)["dependent_pairs"]
    assert [(pair["u"], pair["v"]) for pair in found] == dependent
    assert result.exit_code == len(dependent)


def test_a_rows_density_is_its_frequency_with_missing_values_summed_out():
    bits = np.random.default_rng(0).integers(2, size=(400, 4))
    X, y = bits[:, :3], bits[:, 3]
    model = CliqueBayesClassifier("full", alpha=0).fit(X, y)
    expected = [(X == [1, 0, 1]).all(axis=1).mean(), (X[:, 1] == 1).mean()]
    found = model.score_samples([[1, 0, 1], [np.nan, 1, np.nan]])
    np.testing.assert_allclose(np.exp(found), expected)


def test_skewed_numbers_are_classified_sampled_scored_and_saved_in_their_units(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=3000)
    X = np.exp(2 * rng.normal(y, 1))[:, None]
    model = CliqueBayesClassifier(numbers="skewed").fit(X, y)
    assert model.score(X, y) > LogisticRegression().fit(np.log(X), y).score(np.log(X), y) - 0.02
    assert stats.ks_2samp(model.sample(3000, 0)[0][:, 0], X[:, 0]).statistic < 0.05
    grid = np.sinh(np.linspace(-15, 22, 5000)) / 1000
    density = np.exp(model.score_samples(grid[:, None]))
    assert integrate.trapezoid(density, grid) == pytest.approx(1, abs=1e-3)
    save(model, tmp_path / "m.gec")
    np.testing.assert_array_equal(load(tmp_path / "m.gec").score_samples(X), model.score_samples(X))
