"""Copied rows, counted rows, many levels and idle columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from sklearn.neighbors import KNeighborsClassifier

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.evaluation import compare
from tests.examples import planted

COPIES = {
    "twice": lambda y: np.tile(np.arange(len(y)), 2),
    "bootstrap": lambda y: np.random.RandomState(0).randint(len(y), size=len(y)),
    "oversampled": lambda y: np.repeat(np.arange(len(y)), np.where(y, 3, 1)),
}


@pytest.mark.parametrize("kind", COPIES)
def test_copies_of_a_row_do_not_flatter_the_held_out_score(kind):
    X, y, _ = planted(2200)
    rows = COPIES[kind](y[:200])
    model = AutoGECClassifier().fit(X[rows], y[rows])
    weights = np.where(y[200:], 3, 1) if kind == "oversampled" else None
    true_loss = log_loss(y[200:], model.predict_proba(X[200:]), sample_weight=weights)
    assert true_loss < np.log(2) and abs(model.cv_loss_ - true_loss) < 0.12


@pytest.mark.parametrize("groups", [None, np.arange(300) // 3])
def test_compare_keeps_copies_in_one_fold(groups):
    rng = np.random.RandomState(0)
    X, y = np.tile(rng.normal(size=(150, 4)), (2, 1)), np.tile(rng.randint(2, size=150), 2)
    table = compare({"nearest": KNeighborsClassifier(1)}, X, y, groups=groups)
    assert table["accuracy"].item() < 0.65


def test_a_gec_does_not_tune_itself_on_copies():
    rng = np.random.RandomState(0)
    X, y = np.tile(rng.normal(size=(40, 30)), (3, 1)), np.tile(np.arange(40) % 2, 3)
    assert GECClassifier("full", C=[0.001, 100], random_state=0).fit(X, y).C_ == 0.001


@pytest.mark.parametrize("model", [AutoGECClassifier(), GECClassifier(C=100, pooling="tempered")])
@pytest.mark.parametrize("as_weights", [True, False])
def test_cells_that_recur_by_nature_give_their_shares(model, as_weights):
    cells = [(dose, site, label) for dose in "abc" for site in "xy" for label in (0, 1)]
    table = pd.DataFrame(cells, columns=["dose", "site", "y"])
    ill = table["dose"].map({"a": 10, "b": 50, "c": 90})
    counts = np.where(table["y"], ill, 100 - ill)
    rows = table if as_weights else table.loc[table.index.repeat(counts)]
    model.fit(rows[["dose", "site"]], rows["y"], sample_weight=counts if as_weights else None)
    assert_allclose(
        model.predict_proba(table[["dose", "site"]][::4])[:, 1], [0.1, 0.5, 0.9], atol=0.03
    )


@pytest.mark.slow
@pytest.mark.parametrize("model", [AutoGECClassifier(), GECClassifier(basis="smooth")])
@pytest.mark.parametrize("alone", [True, False])
def test_hundreds_of_levels_are_shrunk_and_not_cut(model, alone):
    rng = np.random.RandomState(0)
    code = rng.randint(300, size=4000)
    X, y = pd.DataFrame({"code": [f"p{c}" for c in code]}), rng.randint(2, size=300)[code]
    X = X if alone else X.assign(noise=rng.normal(size=4000))
    assert model.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:]) > 0.99


@pytest.mark.slow
def test_idle_columns_get_little_and_a_straight_effect_is_nearly_a_line():
    def is_clean(seed):
        rng = np.random.RandomState(seed)
        x, noise = rng.uniform(-2, 2, 1000), rng.normal(size=1000)
        twin = 0.97 * noise + 0.24 * rng.normal(size=1000)
        X = pd.DataFrame({"x": x, "noise": noise, "twin": twin, "record": np.arange(1000)})
        parts = AutoGECClassifier().fit(X, 1.5 * x + rng.logistic(size=1000) > 0).explain(X)
        idle = parts[["noise", "twin", "record"]].sum(axis=1).std()
        return idle < 0.2 and np.corrcoef(parts["x"], x)[0, 1] > 0.995

    assert sum(map(is_clean, range(6))) >= 5  # noise does look like an effect now and then


def test_a_stacking_past_its_limit_is_refused_before_any_fit():
    X, y = np.random.RandomState(0).normal(size=(3000, 300)), np.arange(3000) % 300
    cannot_fit = KNeighborsClassifier(n_neighbors=-1)
    with pytest.raises(ValueError, match="Stacking 300 regions on 3,000 rows is too large"):
        GECClassifier("independent", estimator=cannot_fit, pooling="stacked").fit(X, y)


def test_copies_of_one_row_a_class_can_be_fitted():
    X, y = np.tile([[0.5, 1.25], [1.5, -0.75]], (10, 1)), np.tile([0, 1], 10)
    assert (AutoGECClassifier().fit(X, y).predict(X) == y).all()


@pytest.mark.parametrize("is_cells", [False, True])
def test_weights_too_large_to_be_counts_are_only_shares(is_cells):
    rng = np.random.RandomState(0)
    X = rng.normal(size=(100, 3))
    y = X[:, 0] + rng.logistic(size=100) / 2 > 0
    X = (X > 0).astype(float) if is_cells else X
    plain = AutoGECClassifier().fit(X, y)
    heavy = AutoGECClassifier().fit(X, y, sample_weight=np.full(100, 1e200))
    assert_allclose(heavy.predict_proba(X), plain.predict_proba(X), atol=1e-6)


def test_one_heavy_row_does_not_silence_a_small_table():
    X = np.random.RandomState(0).normal(size=(60, 3))
    y, weights = X[:, 0] > 0, np.append(300.0, np.ones(59))
    assert AutoGECClassifier().fit(X, y, sample_weight=weights).score(X, y) > 0.9


@pytest.mark.parametrize("n_wards", [6, 60])
@pytest.mark.parametrize("size", [400, 401.7])
def test_counts_need_not_be_whole(n_wards, size):
    shares = np.resize([0.7, 0.2, 0.6, 0.3, 0.5, 0.9], n_wards)
    X = pd.DataFrame({"ward": np.repeat([f"ward {w}" for w in range(n_wards)], 2)})
    counts = np.c_[shares, 1 - shares].ravel() * size
    model = AutoGECClassifier().fit(X, np.tile([1, 0], n_wards), sample_weight=counts)
    assert_allclose(model.predict_proba(X)[::2, 1], shares, atol=0.015)


def test_whole_survey_weights_add_no_confidence():
    rng = np.random.RandomState(0)
    X, weights = pd.DataFrame(rng.choice(list("abc"), (600, 4))), rng.randint(500, 3000, 600)
    y = (X[0] == "a") + rng.logistic(size=600) > 0
    whole, nudged = (AutoGECClassifier().fit(X, y, weights + nudge) for nudge in (0, 1e-9))
    assert whole.interactions_ == []
    assert_allclose(whole.predict_proba(X), nudged.predict_proba(X), atol=1e-4)
