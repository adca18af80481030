import warnings

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import gecpgm
from gecpgm import CliqueBayesClassifier, GECClassifier
from gecpgm import structure as s
from gecpgm.discovery import RandomPartitions, StructureLearner
from gecpgm.sequence import GECTagger
from tests.examples import factor_graph, mixed, numbers

COMPLETE = nx.complete_graph(6)


def echoes(n=600, n_classes=3, seed=0, columns=6, apart=2.0):
    """Noisy copies of one measurement."""
    rng = np.random.RandomState(seed)
    y = rng.randint(n_classes, size=n)
    return (apart * y + rng.normal(size=n))[:, None] + 0.3 * rng.normal(size=(n, columns)), y


def fit_quietly(model, *data, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return model.fit(*data, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [GECClassifier(), GECClassifier(estimator=LogisticRegression()), CliqueBayesClassifier()],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_collapse_is_announced_and_the_named_remedies_work(model, n_classes):
    X, y = echoes(n_classes=n_classes)
    model = clone(model).set_params(structure=COMPLETE, approximation="bethe")
    with pytest.warns(
        gecpgm.CollapseWarning, match="worse than the class prior.*convex_bethe"
    ) as caught:
        assert model.fit(X, y).score(X, y) < 0.4
    assert caught[0].filename == __file__
    for remedy in ("convex_kikuchi", "tree_reweighted"):
        assert fit_quietly(model.set_params(approximation=remedy), X, y).score(X, y) > 0.7


def test_tempering_that_silences_the_model_is_announced():
    with pytest.warns(gecpgm.CollapseWarning, match="silenced.*not convex"):
        GECClassifier(s.bethe(COMPLETE), pooling="tempered").fit(*echoes())


def test_repeated_evidence_is_announced_and_tempering_mends_it():
    X, y = echoes(2000, 2, columns=60, apart=0.6)
    with pytest.warns(UserWarning, match='too sure.*pooling="tempered"'):
        GECClassifier("independent").fit(X, y)
    assert fit_quietly(GECClassifier("independent", pooling="tempered"), X, y).scale_ < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["exact", "tempered", "stacked", "balanced"])
def test_sound_models_and_rare_sorted_classes_raise_no_alarm(pooling):
    rare = np.arange(5000) < 25
    faint = np.random.RandomState(0).normal(size=(5000, 4)) + 0.5 * rare[:, None]
    for X, y in (mixed(), echoes(), (faint, rare)):
        fit_quietly(GECClassifier(pooling=pooling, class_weight="balanced"), X, y)
        fit_quietly(GECClassifier(pooling=pooling), X, y)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_balanced_pooling_mends_bethe_and_its_counts_are_the_model(n_classes, tmp_path):
    (X, y), (new, truth) = echoes(n_classes=n_classes), echoes(2000, n_classes, seed=1)
    model = fit_quietly(GECClassifier(s.bethe(COMPLETE), pooling="balanced", C=[0.1, 10]), X, y)
    counts, p = model.factorization_, model.predict_proba(new)
    assert counts.is_balanced and counts.regions == s.bethe(COMPLETE).regions
    assert log_loss(truth, p) < 1.1 * log_loss(
        truth, LogisticRegression().fit(X, y).predict_proba(new)
    )
    assert GECClassifier(counts, C=model.C_).fit(X, y).predict_proba(new) == pytest.approx(
        p, abs=1e-6
    )
    gecpgm.save(model, tmp_path / "m.gec")
    loaded = gecpgm.load(tmp_path / "m.gec")
    assert loaded.factorization_ == counts and loaded.predict_proba(new) == pytest.approx(p)


def test_balanced_pooling_keeps_counts_that_the_data_do_not_improve():
    X, y = numbers(400)
    model = GECClassifier(nx.path_graph("abcde"), pooling="balanced").fit(X, y)
    assert model.clique_tree_ == s.junction_tree(nx.path_graph("abcde"))


def test_a_tree_whose_counts_were_changed_is_no_longer_shown_as_one():
    X, y = echoes(3000, 2, apart=1.0)
    model = GECClassifier(nx.path_graph(6), pooling="balanced").fit(X, y)
    assert model.clique_tree_ is None and model.graph_.number_of_edges() == 5


@pytest.mark.filterwarnings("ignore:The factorization is not balanced")
def test_regions_that_cannot_be_balanced_are_refused():
    with pytest.raises(ValueError, match="convexify adds the regions"):
        GECClassifier({(0, 1): 1, (1, 2): 1}, pooling="balanced").fit(*echoes(columns=3))


@pytest.mark.parametrize("approximation", ["bethe", s.bethe, "convex_bethe"])
def test_a_classifier_keeps_factors_whole_also_once_saved(approximation, tmp_path):
    X, y = numbers(columns="abcdef")
    graph = factor_graph(["abcy", "cde"])
    model = GECClassifier(graph, approximation=approximation).fit(X, pd.Series(y, name="y"))
    assert model.factorization_ == s.as_factorization([list("abc"), list("cde"), ["f"]])
    gecpgm.save(model, tmp_path / "m.gec")
    assert gecpgm.load(tmp_path / "m.gec").fit(X, y).factorization_ == model.factorization_


def test_convex_kikuchi_keeps_groups_apart():
    groups = [[0, 1, 2], [2, 3, 4], [4, 5, 0], [1, 3, 5]]
    model = GECClassifier(groups, approximation="convex_kikuchi").fit(*echoes())
    assert {r for r in model.factorization_.regions if len(r) > 1} == {
        tuple(sorted(g)) for g in groups
    }


@pytest.mark.parametrize("seed", range(6))
def test_a_few_heavy_rows_raise_no_alarm_and_hide_no_collapse(seed):
    rng = np.random.RandomState(seed)
    y, weights = rng.randint(2, size=20_000), rng.lognormal(sigma=3.5, size=20_000)
    X = rng.normal(size=(20_000, 3)) + 0.2 * y[:, None]
    fit_quietly(GECClassifier("full"), X, y, sample_weight=weights)
    with pytest.warns(gecpgm.CollapseWarning, match="worse than the class prior"):
        GECClassifier(s.bethe(COMPLETE)).fit(*echoes(3000), sample_weight=weights[:3000])


def test_the_class_weights_of_sub_models_raise_no_alarm():
    rare = np.arange(3000) < 90
    X = np.random.RandomState(0).normal(size=(3000, 4)) + 0.4 * rare[:, None]
    fit_quietly(GECClassifier(estimator=LogisticRegression(class_weight="balanced")), X, rare)


@pytest.mark.parametrize("class_node", ["y", None])
def test_an_unfitted_classifier_is_saved_with_its_factors_whole(class_node, tmp_path):
    X, y = numbers(columns="abcdef")
    graph, y = factor_graph(["abcy", "cde", "ea"]), pd.Series(y, name="y")
    model = GECClassifier(graph, approximation="bethe", class_node=class_node)
    gecpgm.save(model, tmp_path / "m.gec")
    loaded = gecpgm.load(tmp_path / "m.gec")
    assert loaded.fit(X, y).factorization_ == model.fit(X, y).factorization_


@pytest.mark.slow
def test_a_saved_tagger_keeps_its_factors_over_templates(tmp_path):
    rng = np.random.RandomState(0)
    X = [
        [dict(zip("abcd", rng.choice(["u", "v"], 4).tolist())) for _ in range(5)] for _ in range(9)
    ]
    y = [[token["a"] for token in sequence] for sequence in X]
    tagger = GECTagger(factor_graph(["abc", "cd"]), approximation="bethe").fit(X, y)
    gecpgm.save(tagger, tmp_path / "m.gec")
    again = gecpgm.load(tmp_path / "m.gec").fit(X, y)
    assert again.classifier_.factorization_ == tagger.classifier_.factorization_


@pytest.mark.slow
def test_a_tagger_announces_a_collapse_but_not_an_overconfidence_that_its_chain_mends():
    data = [np.split(each, 30) for each in echoes()]
    with pytest.warns(gecpgm.CollapseWarning, match="silenced.*not convex") as caught:
        assert GECTagger(s.bethe(COMPLETE)).fit(*data).score(*data) < 0.4
    assert caught[0].filename == __file__
    assert fit_quietly(GECTagger(COMPLETE, approximation="convex_bethe"), *data).score(*data) > 0.7
    repeated = [np.split(each, 50) for each in echoes(2000, 2, columns=60, apart=0.6)]
    fit_quietly(GECTagger("independent"), *repeated)


def test_groups_that_a_function_returns_are_not_merged_in_silence():
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 3))
    with pytest.warns(UserWarning, match="form no clique tree"):
        GECClassifier(grid, approximation=s.loop_regions).fit(*echoes(columns=9))


class Groups(StructureLearner):
    def learn(self, sample, schema):
        return [schema.labels]


@pytest.mark.parametrize("model", [GECClassifier, CliqueBayesClassifier])
@pytest.mark.parametrize(
    "structure", [s.CliqueTree([list(COMPLETE)]), [list(COMPLETE)], "full", Groups()]
)
@pytest.mark.parametrize("approximation", ["tree_reweighted", s.tree_reweighted])
def test_an_approximation_applies_to_a_clique_tree_and_to_groups(model, structure, approximation):
    fitted = model(structure, approximation=approximation).fit(*echoes())
    assert fitted.factorization_ == s.tree_reweighted(COMPLETE)


@pytest.mark.parametrize("model", [GECClassifier, CliqueBayesClassifier])
@pytest.mark.parametrize("structure", [s.bethe(COMPLETE), RandomPartitions()])
def test_an_approximation_beside_counting_numbers_is_refused(model, structure):
    with pytest.raises(ValueError, match="Factorization, which has its own"):
        model(structure, approximation="convex_bethe").fit(*echoes())


def test_a_tagger_refuses_an_approximation_beside_counting_numbers():
    X, y = [[{"a": "u", "b": "v"}, {"a": "v", "b": "u"}]] * 6, [["p", "q"]] * 6
    with pytest.raises(ValueError, match="Factorization, which has its own"):
        GECTagger(s.bethe(nx.Graph(["ab"])), approximation="bethe").fit(X, y)


@pytest.mark.parametrize("approximation", ["tree_reweighted", s.tree_reweighted])
def test_the_approximated_groups_of_a_users_learner_can_be_fitted_again(approximation, tmp_path):
    model = GECClassifier(Groups(), approximation=approximation).fit(*echoes())
    gecpgm.save(model, tmp_path / "m.gec")
    assert gecpgm.load(tmp_path / "m.gec").fit(*echoes()).factorization_ == model.factorization_
