import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, rel_entr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from gecpgm import AutoGECClassifier, GECClassifier, save
from gecpgm.data import drawing
from gecpgm.fitting.smooth import laplace
from tests.examples import mixed


def shops(n, seed):
    """A thousand shops, each with an effect that only all the rows together can show."""
    effects, rng = np.random.RandomState(0).normal(size=1000), np.random.RandomState(seed)
    shop, X = rng.randint(1000, size=n), pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    p = expit(effects[shop] + X["a"] * X["b"])
    return X.assign(shop=pd.Categorical(shop)), rng.rand(n) < p, p


@pytest.mark.slow
def test_every_row_of_a_long_table_informs_the_weights_whatever_n_jobs():
    (X, y, _), (new, _, truth) = shops(100_000, 1), shops(5000, 2)
    one, two = (AutoGECClassifier(interactions=1, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.predict_proba(new), two.predict_proba(new))
    divergence = rel_entr(np.column_stack([1 - truth, truth]), one.predict_proba(new)).sum(axis=1)
    # Each of 1,000 weights costs half a nat, shared among the rows that it was fitted to.
    assert one.interactions_ == [("a", "b")] and divergence.mean() < 1.3 * 500 / len(X)


@pytest.mark.slow
def test_a_rare_class_stays_whole_and_calibrated_in_a_long_table():
    rng = np.random.RandomState(0)
    X = rng.normal(size=(150_000, 4))
    y = rng.rand(len(X)) < expit(X[:, 0] - 7.5)
    model = AutoGECClassifier().fit(X, y)
    p = model.predict_proba(X)[:, 1]
    assert model.interactions_ == [] and p.sum() == pytest.approx(y.sum(), rel=0.1)
    assert roc_auc_score(y, p) > roc_auc_score(y, X[:, 0]) - 0.01


def test_a_table_past_the_limit_is_refused_by_name():
    X = np.broadcast_to(np.random.RandomState(0).normal(size=(2000, 1)), (2000, 15_000))
    with pytest.raises(ValueError, match="too large for memory: 15,000 columns .* limit is 268,"):
        AutoGECClassifier().fit(X, np.arange(2000) % 2)


@pytest.mark.slow
def test_loading_and_predicting_do_not_import_numba(tmp_path):
    X, y = mixed()
    X.to_pickle(tmp_path / "X")
    for kind in (AutoGECClassifier, GECClassifier):
        save(kind().fit(X, y), tmp_path / f"{kind.__name__}.gec")
    old = Path(__file__).parents[2] / "io"
    code = f"""if True:
        import glob, sys, gecpgm, pandas
        for path in glob.glob("*.gec"):
            gecpgm.load(path).predict_proba(pandas.read_pickle("X"))
        for path in glob.glob({str(old / "version-?" / "auto.gec")!r}):
            gecpgm.load(path)
        print("numba" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"False"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_column_that_the_drawn_rows_hardly_hold_does_no_harm(seed):
    rng, X = np.random.default_rng(seed), np.full((60_000, 2), np.nan)
    X[:, 0], X[rng.choice(len(X), 6), 1] = rng.normal(size=len(X)), rng.normal(size=6)
    y = rng.random(len(X)) < expit(X[:, 0])
    found = log_loss(y, AutoGECClassifier().fit(X, y).predict_proba(X))
    assert found == pytest.approx(log_loss(y, expit(X[:, 0])), abs=0.002)


@pytest.mark.slow
def test_weighting_up_a_rare_class_adds_no_confidence_in_the_pass_over_all_rows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(360_000, 2))
    y = rng.random(len(X)) < expit(X[:, 0] - 7.5)
    model = AutoGECClassifier(class_weight="balanced").fit(X[:60_000], y[:60_000])
    weights = np.where(y, 1 / y.mean(), 1)[60_000:]
    assert log_loss(y[60_000:], model.predict_proba(X[60_000:]), sample_weight=weights) < 0.65


@pytest.mark.slow
def test_the_passes_converge_where_the_drawn_rows_hessian_is_poor(monkeypatch):
    """As with all pairs, the Hessian is estimated from fewer rows than there are weights."""
    monkeypatch.setattr(drawing, "_MOST_ROWS", 5000)
    monkeypatch.setattr(laplace, "_affordable_side", lambda _: 30)
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(50_000, 60)).astype(float)
    y = rng.random(len(X)) < expit((X - 0.5) @ rng.choice([-0.5, 0.5], 60))
    ours, oracle = (
        log_loss(y, model.fit(X, y).predict_proba(X), normalize=False)
        for model in (AutoGECClassifier(interactions=0), LogisticRegression(C=1e6, tol=1e-8))
    )
    assert ours - oracle < 5
