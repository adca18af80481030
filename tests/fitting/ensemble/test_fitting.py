import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedKFold

from gecpgm import GECClassifier
from gecpgm.common.seeds import own_seed
from gecpgm.fitting.folds import stratified_splits
from tests.examples import numbers

GROUPS = [["a", "b"], ["b", "c"], ["d"]]


@pytest.mark.slow
@pytest.mark.parametrize("scoring", ["neg_log_loss", "accuracy", "roc_auc"])
def test_a_list_of_c_is_a_grid_search_of_the_pooled_model(scoring):
    X, y = numbers(100)
    Cs = [1e-3, 0.1, 10]
    model = GECClassifier(GROUPS, C=Cs, scoring=scoring).fit(X, y)
    search = GridSearchCV(
        GECClassifier(GROUPS),
        {"C": Cs},
        scoring=scoring,
        cv=StratifiedKFold(5, shuffle=True, random_state=own_seed(0)),
    ).fit(X, y)
    assert_allclose(model.cv_scores_, search.cv_results_["mean_test_score"], atol=1e-6)
    assert search.best_params_["C"] == model.C_


def test_tempering_undoes_counting_one_column_ten_times():
    X, y = numbers(3000, "a")
    model = GECClassifier("independent", pooling="tempered").fit(np.tile(X, 10), y)
    assert model.scale_ == pytest.approx(0.1, rel=0.05)


def test_stacking_shares_one_count_among_copies_and_keeps_anothers_whole():
    rng = np.random.RandomState(0)
    y = rng.randint(2, size=4000)
    X = (rng.normal(size=(4000, 2)) + y[:, None])[:, [0, 0, 0, 0, 1]]
    weights = GECClassifier("independent", pooling="stacked").fit(X, y).region_weights_
    assert_allclose(weights, [0.25] * 4 + [1], atol=0.08)


@pytest.mark.parametrize(
    "options", [{"pooling": "tempered"}, {"pooling": "stacked"}, {"refine": "cv"}]
)
def test_what_is_learned_on_top_is_learned_out_of_fold(options):
    rng = np.random.RandomState(0)
    X, y = rng.normal(size=(1080, 60)), np.arange(1080) % 2
    losses = [
        log_loss(
            y[80:], GECClassifier("full", C=100, **each).fit(X[:80], y[:80]).predict_proba(X[80:])
        )
        for each in ({}, options)
    ]
    assert losses[0] > 2 and losses[1] < 0.85


def test_refinement_runs_from_the_gec_to_logistic_regression():
    X, y = numbers(300, n_classes=3)
    stiff, loose = (
        GECClassifier("independent", refine=r).fit(X, y).predict_proba(X) for r in (1e12, 1e-7)
    )
    assert_allclose(stiff, GECClassifier("independent").fit(X, y).predict_proba(X), atol=1e-6)
    joint = LogisticRegression(C=1e9, solver="newton-cg", tol=1e-10).fit(X, y)
    assert_allclose(loose, joint.predict_proba(X), atol=1e-4)


def test_cross_validated_refinement_mends_a_wrong_structure():
    X, y = numbers(3000)
    naive, refined = (
        GECClassifier("independent", refine=r).fit(X[:600], y[:600]) for r in (None, "cv")
    )
    losses = [
        log_loss(y[600:], m.predict_proba(X[600:]))
        for m in (naive, refined, LogisticRegression().fit(X[:600], y[:600]))
    ]
    assert losses[1] < 0.9 * losses[0] and losses[1] < 1.05 * losses[2]


def test_splines_follow_a_sine_that_squares_cannot():
    x = np.random.RandomState(0).uniform(0, 10, (600, 1))
    y = np.sin(x[:, 0] * 1.2) > 0
    quadratic, spline = (
        GECClassifier(basis=b).fit(x, y).score(x, y) for b in ("quadratic", "spline")
    )
    assert quadratic < 0.8 and spline > 0.95


def test_groups_stay_in_one_fold():
    groups, y = np.arange(60) // 4, np.arange(60) % 2
    for train, test in stratified_splits(y, 5, groups):
        assert len(test) and not set(groups[train]) & set(groups[test])
    with pytest.raises(ValueError, match="groups"):
        GECClassifier(C=[1, 2], cv=GroupKFold(3)).fit(*numbers(60))


@pytest.mark.parametrize("options", [{"C": [0.1, 1]}, {"pooling": "stacked"}, {"refine": "cv"}])
def test_a_class_of_one_row_survives_the_folds(options):
    X, y = numbers(60)
    y[0] = 2
    model = GECClassifier(**options).fit(X, y)
    assert model.predict_proba(X).shape == (60, 3) and model.score(X, y) > 0.7
