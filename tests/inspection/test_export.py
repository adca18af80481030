import numpy as np
import pandas as pd
import pytest
from pgmpy.inference import BeliefPropagation, VariableElimination

from gecpgm import AutoGECClassifier, GECClassifier


def posteriors(network, rows):
    inference = VariableElimination(network)
    return np.array(
        [inference.query(["y"], row, show_progress=False).normalize(False).values for row in rows]
    )


def categories(n_classes):
    rng = np.random.RandomState(0)
    codes = rng.randint(3, size=(400, 4))
    y = (codes[:, 0] + codes[:, 1] * (codes[:, 2] > 0) + (rng.rand(400) < 0.2)) % n_classes
    return pd.DataFrame(np.array(["p", "q", "r"])[codes], columns=list("abcd")), pd.Series(
        y, name="y"
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        AutoGECClassifier(interactions=[("a", "b", "c"), ("a", "d")]),
        GECClassifier([("a", "b"), ("b", "c", "d")]),
    ],
)
def test_variable_elimination_gives_the_posterior_of_categories(model, n_classes):
    X, y = categories(n_classes)
    network = model.fit(X, y).to_pgmpy()
    assert network.check_model() and network.graph["score_error"] == 0
    rows = X[:20].filter(list(network)).to_dict("records")
    np.testing.assert_allclose(posteriors(network, rows), model.predict_proba(X[:20]), atol=1e-9)


def test_missing_is_a_state_where_training_saw_it():
    X, y = categories(2)
    X["a"] = X["a"].mask(X["a"] == "p")
    model = AutoGECClassifier(interactions=[("a", "b")]).fit(X, y)
    rows = model.pgmpy_evidence(X[:20])
    assert {row["a"] for row in rows} == {"q", "r", "missing"}
    np.testing.assert_allclose(posteriors(model.to_pgmpy(), rows), model.predict_proba(X[:20]))
    with pytest.raises(ValueError, match="Row 0 of column 'b'"):
        model.pgmpy_evidence(X[:1].assign(b=None))


@pytest.mark.parametrize("model", [AutoGECClassifier(interactions=[("a", "b")]), GECClassifier()])
def test_binned_numbers_stay_within_the_stated_error_which_falls_with_more_bins(model):
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.uniform(10, 14, (400, 2)), columns=["a", "b"]).assign(
        c=rng.randint(2, size=400)
    )
    y = pd.Series((X.a - 12) * (X.b - 11) + X.c + rng.logistic(size=400) > 0, name="y")
    model.fit(X, y)
    errors = []
    for bins in (8, 128):
        network = model.to_pgmpy(bins)
        p = posteriors(network, model.pgmpy_evidence(X[:30], bins))
        errors.append(network.graph["score_error"])
        worst = np.abs(np.log(p[:, 1] / p[:, 0]) - model.decision_function(X[:30])).max()
        assert errors[-1] / 20 < worst <= errors[-1]
    assert errors[1] < errors[0] / 4
    for bins in (0, {"a": [2, 1]}, {"z": 3}):
        with pytest.raises(ValueError, match="bins"):
            model.to_pgmpy(bins)


def test_a_dense_model_is_refused():
    X = np.random.RandomState(0).normal(size=(100, 3))
    model = AutoGECClassifier(interactions=[(0, 1, 2)]).fit(X, X.prod(axis=1) > 0)
    with pytest.raises(ValueError, match="interactions="):
        model.to_pgmpy(200)


@pytest.mark.slow
def test_belief_propagation_stays_finite_where_the_rows_outnumber_the_largest_float():
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.normal(size=(200, 90))).add_prefix("x")
    model = GECClassifier("independent").fit(X, pd.Series(X.x0 + X.x1 > 0, name="y"))
    network = model.to_pgmpy(bins=4000)  # 4000 ** 90 rows
    inference, (row,) = BeliefPropagation(network), model.pgmpy_evidence(X[:1], bins=4000)
    assert inference.query(["y"], show_progress=False).values.sum() == pytest.approx(1)
    found = inference.query(["y"], row, show_progress=False).values
    np.testing.assert_allclose([found, *posteriors(network, [row])], [found, found])
    np.testing.assert_allclose(found, model.predict_proba(X[:1])[0], atol=0.01)
