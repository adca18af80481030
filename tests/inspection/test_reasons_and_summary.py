from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

from gecpgm import AutoGECClassifier, GECClassifier, load, save
from tests.examples import mixed


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        AutoGECClassifier(interactions="all"),
        AutoGECClassifier(interactions=[("age", "dose", "smokes"), ("age", "job")]),
        GECClassifier([["age", "job"], ["dose", "smokes"]], basis="quadratic", standardize=True),
    ],
)
def test_a_feature_gets_its_own_term_and_an_even_share_of_its_interactions(model, n_classes):
    X, y = mixed(150)
    y = y.mask((X["dose"] > 3) & (n_classes == 3), "other")
    terms = model.fit(X, y).explain(X)
    expected = pd.DataFrame(0.0, X.index, ["baseline", *X])
    for name in terms:
        for member in (members := name.split(" \u00d7 ")):
            expected[member] += terms[name] / len(members)
    assert terms.shape[1] > expected.shape[1]
    pd.testing.assert_frame_equal(model.explain(X, by="feature"), expected, atol=1e-9)


@pytest.mark.slow
def test_a_dense_model_explains_by_feature_more_rows_than_it_can_by_term():
    X = np.random.RandomState(0).normal(size=(14_000, 200))
    model = GECClassifier("full", basis="quadratic").fit(X[:60], X[:60, 0] > 0)
    with pytest.raises(ValueError, match="too large"):
        model.explain(X)
    assert_allclose(model.explain(X, by="feature").sum(axis=1), model.decision_function(X))
    with pytest.raises(ValueError, match="by must be one of"):
        model.explain(X, by="column")
    assert (
        len(model.summary().interactions) == 19_900 and len(str(model.summary()).splitlines()) < 45
    )


def test_a_summary_finds_planted_directions_and_survives_saving(tmp_path):
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (1500, 3)), columns=["up", "down", "bowl"])
    X = X.assign(job=rng.choice(["<b>", "c", "d"], len(X)), empty=np.nan)
    score = 3 * X["up"] - 2 * X["down"] + 4 * X["bowl"] ** 2 - 1
    y = score + X["job"].map({"<b>": 1, "c": 0, "d": -1}) + rng.logistic(size=len(X)) > 0
    with pytest.warns(UserWarning, match="empty"):
        model = AutoGECClassifier(interactions=0).fit(X, y)
    summary = model.summary()
    assert summary.features["direction"].to_dict() == {
        "up": "rises",
        "down": "falls",
        "bowl": "mixed",
        "job": "highest <b>, lowest d",
    }
    assert summary.features.index[0] == "up" and summary.dropped == ["empty"]
    assert summary.features.loc["up", "range"] == pytest.approx(6, rel=0.2)
    prior_loss = log_loss(y, np.full(len(y), y.mean()))
    assert_allclose(summary.scores.loc["log loss"], [model.cv_loss_, prior_loss])
    assert "&lt;b&gt;," in summary._repr_html_() and "<b>," not in summary._repr_html_()
    save(model, tmp_path / "m.gec")
    assert str(load(tmp_path / "m.gec").summary()) == str(summary)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["auto", "auto-classes", "auto-dates", "auto-sparse", "gec-spline"]
)
def test_a_model_saved_in_version_1_has_a_summary(name):
    model = load(Path(__file__).parents[1] / "io" / "version-1" / f"{name}.gec")
    summary = model.summary()
    assert len(summary.features) + len(summary.dropped) == model.n_features_in_
    assert summary.features["range"].max() > 0


def test_with_several_classes_a_summary_gives_the_widest_effect():
    X, y = mixed(150)
    model = AutoGECClassifier(interactions="all").fit(X, y.mask(X["dose"] > 3, "other"))
    features = model.summary().features
    for name in X:
        ranges = {k: np.ptp(model.effect(name, label=k).dropna()["effect"]) for k in model.classes_}
        assert features.loc[name, "class"] == max(ranges, key=ranges.get)
        assert features.loc[name, "range"] == pytest.approx(max(ranges.values()))
