from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gecpgm
from gecpgm import AutoGECClassifier
from gecpgm.data import Sample, Table
from gecpgm.fitting.filling import learn_filling
from gecpgm.fitting.smooth.basis import learn_functions


@pytest.fixture(scope="module")
def sensors():
    rng = np.random.RandomState(0)
    level, other = rng.normal(size=(2, 2000))
    X = pd.DataFrame(level[:, None] + 0.05 * rng.normal(size=(2000, 3)), columns=list("abc"))
    X = X.assign(other=other, sign=np.where(other > 0, "up", "down"))
    y = 3 * level + 2 * other + 2 * (other > 0) + rng.logistic(size=2000) > 1
    return AutoGECClassifier().fit(X[:600], y[:600]), X[600:], y[600:]


@pytest.mark.parametrize("lost", [["a"], ["b"], ["a", "c"], ["b", "c", "sign"]])
def test_losing_a_redundant_column_costs_little(sensors, lost):
    model, X, y = sensors
    assert model.score(X.assign(**dict.fromkeys(lost, np.nan)), y) > model.score(X, y) - 0.015


def test_rows_are_filled_alone_explained_exactly_and_saved(sensors, tmp_path):
    model, X, _ = sensors
    holed = X[:40].mask(np.random.RandomState(0).rand(40, 5) < 0.3)
    scores = model.decision_function(holed)
    alone = [model.decision_function(holed[i : i + 1])[0] for i in range(40)]
    np.testing.assert_allclose(scores, alone)
    np.testing.assert_allclose(model.explain(holed).sum(axis=1), scores)
    complete = holed.notna().all(axis=1).to_numpy()
    np.testing.assert_allclose(scores[complete], model.decision_function(X[:40])[complete])
    gecpgm.save(model, tmp_path / "model.gec")
    np.testing.assert_allclose(gecpgm.load(tmp_path / "model.gec").decision_function(holed), scores)


def test_a_constrained_feature_fills_no_other_and_its_partners_are_not_filled():
    rng = np.random.RandomState(0)
    table = Table(rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)), np.full(3, -1), False)
    sample = Sample(table, np.arange(200) % 2, np.ones(200), 2, np.arange(200))
    functions = learn_functions(sample, (), indicate_missing=True)
    filling = learn_filling(functions, sample, np.ones(3), [(0, 1)], constrained=[0])
    rows = np.array([[-1, 1, np.nan], [1, 1, np.nan], [1, np.nan, 1]])
    values = filling.values(functions, replace(table, values=rows, has_missing=True))
    partner, filled = functions.starts[1:3]
    assert values[filled, 0] == pytest.approx(values[filled, 1]) and values[filled, 0] > 0.1
    assert values[partner, 2] == functions.mean[partner]
