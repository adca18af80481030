"""Sub-models, labels and seeds mean what they do elsewhere."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.evaluation import compare
from gecpgm.io import load, save
from gecpgm.report import render_report

RNG = np.random.default_rng(0)
Y = np.arange(60) % 2
X = RNG.normal(size=(60, 2)) + Y[:, None]
WEIGHTS = RNG.uniform(0.2, 3, 60)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[1, 2], ["a", "b"], [0.5, 1.5]])
def test_a_submodel_weights_the_class_that_it_names(labels, tmp_path):
    own = LogisticRegression(class_weight={labels[0]: 5})
    model = GECClassifier("full", estimator=own).fit(X, np.array(labels)[Y])
    alone = LogisticRegression(class_weight={0: 5}).fit(X, Y)
    np.testing.assert_allclose(model.submodels_[0].predict_proba(X), alone.predict_proba(X), 1e-3)
    save(model, tmp_path / "m.gec")
    np.testing.assert_allclose(load(tmp_path / "m.gec").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "own",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        make_pipeline(StandardScaler(), LinearSVC()),
        GridSearchCV(LogisticRegression(), {"C": [1]}, cv=2),
        LinearSVC(),
    ],
)
def test_weights_act_alike_with_routing_on_and_off(own):
    model = GECClassifier("full", estimator=own, random_state=0)
    expected = model.fit(X, Y, WEIGHTS).predict_proba(X)
    with config_context(enable_metadata_routing=True):
        np.testing.assert_allclose(model.fit(X, Y, WEIGHTS).predict_proba(X), expected)
    assert np.abs(model.fit(X, Y).predict_proba(X) - expected).max() > 0.01


def test_a_routing_request_is_obeyed():
    with config_context(enable_metadata_routing=True):
        steps = StandardScaler(), LogisticRegression()
        own = make_pipeline(*(step.set_fit_request(sample_weight=True) for step in steps))
        model = GECClassifier("full", estimator=own, encode=False).fit(X, Y, WEIGHTS)
    np.testing.assert_allclose(model.submodels_[0][0].mean_, np.average(X, 0, WEIGHTS))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_workers_see_the_configuration(backend):
    own = make_pipeline(StandardScaler(), LogisticRegression())
    with config_context(transform_output="pandas"), joblib.parallel_config(backend):
        model = GECClassifier("independent", estimator=own, n_jobs=2).fit(X, Y)
        assert model.score(X, Y) > 0.6
    assert hasattr(model.submodels_[0][-1], "feature_names_in_")


@pytest.mark.parametrize(
    "model", [GECClassifier(C=[1, 2]), GECClassifier(estimator=LinearSVC()), AutoGECClassifier()]
)
def test_a_generator_seeds_a_fit_and_is_saved(model, tmp_path):
    model.set_params(random_state=np.random.default_rng(1)).fit(X, Y)
    save(model, tmp_path / "m.gec")
    assert load(tmp_path / "m.gec").random_state.random() == model.random_state.random()


@pytest.mark.slow
@pytest.mark.parametrize(
    "labels",
    [[0.5, 1.5], [(0, 1), (1, 0)], [1, "a"], pd.to_datetime(["2020", "2021"]).as_unit("ns")],
)
def test_any_label_is_scored_and_reported(labels):
    y = pd.Series(labels).iloc[Y]
    model = GECClassifier("full", C=[1, 2], scoring="accuracy")
    expected = np.mean(model.fit(X, Y).predict(X) == Y), compare({"": model}, X, Y, cv=2)
    assert model.fit(X, y).score(X, y) == expected[0]
    assert compare({"": model}, X, y, cv=2)["accuracy"].item() == expected[1]["accuracy"].item()
    assert "onfusion" in render_report(model, X, y)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize("class_weight", [{1: 5}, "balanced"])
def test_one_weighted_submodel_equals_that_estimator_alone(class_weight, weights, tmp_path):
    own, y = LogisticRegression(class_weight=class_weight, tol=1e-9), 1 + (np.arange(60) % 3 > 0)
    save(GECClassifier("full", estimator=own).fit(X, y, weights), tmp_path / "m.gec")
    expected = own.fit(X, y, weights).predict_proba(X)
    np.testing.assert_allclose(load(tmp_path / "m.gec").predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [LogisticRegression, LinearSVC])
def test_the_submodels_class_weight_acts_once_over_many_regions(kind):
    model = GECClassifier("independent", estimator=kind(class_weight={1: 5})).fit(X, Y)
    np.testing.assert_allclose(model.predict_proba([[np.nan, np.nan]]), [[1 / 6, 5 / 6]], 1e-3)
