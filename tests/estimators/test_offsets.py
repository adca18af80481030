"""Offsets and recalibration, against statsmodels and scikit-learn."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from gecpgm import AutoGECClassifier, load, plot, save
from gecpgm.cli import main
from gecpgm.export import to_sql
from gecpgm.report import render_report


def applicants(n, seed=0, shift=0.0, scale=1.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n, 3)), columns=["a", "b", "bureau"])
    X["bureau"] += X["a"] + 3
    return X, scale * (X.bureau - 3.5 + X.a - X.b / 2) + shift + rng.logistic(size=n) > 0


@pytest.mark.parametrize("n_rows", [1500, 20_000])
def test_an_offset_gives_the_fit_of_a_glm(n_rows):
    X, y = applicants(n_rows)
    offset = X.pop("bureau")
    model = AutoGECClassifier().fit(X, y, offset=offset)
    oracle = sm.GLM(y * 1, sm.add_constant(X), sm.families.Binomial(), offset).fit()
    assert np.abs(model.predict_proba(X, offset)[:, 1] - oracle.predict()).mean() < 0.01
    assert model.cv_loss_ == pytest.approx(-oracle.llf / n_rows, abs=0.02)
    assert_allclose(model.decision_function(X, offset) - offset, model.explain(X).sum(axis=1))
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)


def test_an_offset_that_is_the_truth_leaves_nothing_to_add_among_three_classes():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = (2 * X + rng.gumbel(size=X.shape)).argmax(axis=1)
    model = AutoGECClassifier().fit(X, y, offset=2 * X)
    assert np.abs(model.predict_proba(X, 2 * X) - softmax(2 * X, axis=1)).mean() < 0.015


@pytest.mark.parametrize(
    ("offset", "message"),
    [(np.zeros(9), "shape"), ([np.nan] + [0] * 99, "first in row 0"), ("score", "which X lacks")],
)
def test_a_bad_offset_is_named(offset, message):
    with pytest.raises(ValueError, match=message):
        AutoGECClassifier().fit(*applicants(100), offset=offset)


def test_recalibration_is_logistic_regression_on_the_score(tmp_path):
    model = AutoGECClassifier(interactions=1).fit(*applicants(1000))
    X, y = applicants(800, 1, shift=-1.5, scale=0.6)
    before, weights = model.decision_function(X), np.arange(800) % 3 + 0.5
    save(model.recalibrated(X, y, weights), tmp_path / "moved.gec")
    moved = load(tmp_path / "moved.gec")
    oracle = LogisticRegression(C=np.inf, tol=1e-10).fit(before[:, None], y, weights)
    assert_allclose(moved.predict_proba(X), oracle.predict_proba(before[:, None]), atol=1e-6)
    assert_allclose(moved.effect("a").upper, oracle.coef_.item() * model.effect("a").upper, 1e-5)
    assert_allclose(moved.explain(X).sum(axis=1), moved.decision_function(X))
    assert_allclose(model.decision_function(X), before)
    assert "SELECT" in to_sql(moved, "t", dialect="sqlite")
    with pytest.raises(ValueError, match="wrong way round"):
        model.recalibrated(X, ~y)


def test_recalibrating_three_classes_matches_their_totals_and_the_scale_is_at_its_best():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y, new = ((s + rng.gumbel(size=X.shape)).argmax(axis=1) for s in (X, X / 2 + [1, 0, -1]))
    moved = AutoGECClassifier().fit(X, y).recalibrated(X, new)
    assert_allclose(moved.predict_proba(X).sum(axis=0), np.bincount(new), rtol=1e-5)
    fits = [
        log_softmax(c * moved.decision_function(X), 1)[range(1500), new] for c in (0.99, 1, 1.01)
    ]
    assert np.argmax(np.sum(fits, axis=1)) == 1


@pytest.mark.slow
def test_the_commands_take_an_offset_and_recalibrate(tmp_path, monkeypatch):
    def run(command):
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    (X, y), (new, new_y) = applicants(400), applicants(400, 1, shift=-1)
    X.assign(y=y.map({True: "yes", False: "no"})).to_csv("old.csv", index=False)
    new.assign(y=new_y.map({True: "yes", False: "no"})).to_csv("new.csv", index=False)
    assert "added to an offset" in run("fit old.csv -t y -o m.gec --offset Bureau")
    run("recalibrate m.gec new.csv -o moved.gec")
    expected = AutoGECClassifier().fit(X, y, offset="bureau").recalibrated(new, new_y)
    found = pd.read_csv(io.StringIO(run("predict moved.gec new.csv --reasons 1")))
    assert_allclose(found["p_yes"], expected.predict_proba(new)[:, 1], atol=1e-5)
    assert "AutoGECClassifier" in run("evaluate old.csv -t y --offset bureau --folds 2")
    run("report m.gec new.csv")
    for name in ("old", "new"):
        pd.read_csv(f"{name}.csv").eval("bureau = -bureau").to_csv(f"{name}.csv", index=False)
    run("fit old.csv -t y -o no.gec --offset bureau --positive no")
    mirrored = pd.read_csv(io.StringIO(run("predict no.gec new.csv")))
    assert_allclose(mirrored["p_yes"], load("m.gec").predict_proba(new)[:, 1])


@pytest.mark.slow
def test_plots_and_the_report_find_columns_by_name():
    X, y = applicants(1500)
    X = X.assign(noise=1.0)[["bureau", "noise", "a", "b"]]
    model = AutoGECClassifier().fit(X, y, offset="bureau")
    fewer = X.drop(columns="noise")
    labels = [text.get_text() for text in plot.explanation(model, fewer).get_yticklabels()]
    assert f"b = {X.b[0]:.4g}" in labels
    assert "logistic regression" in render_report(model, fewer, y, train=(X, y)).lower()


def test_an_offset_given_again_means_the_same():
    X, y = applicants(600)
    model = AutoGECClassifier().fit(X, y, offset="bureau")
    assert model.score(X[["a", "b"]], y, offset=X.bureau) == model.score(X, y)
    model.offset_sign_ = -1  # as `gecpgm fit --positive` leaves it
    assert_allclose(model.predict_proba(X, offset="bureau"), model.predict_proba(X))


def test_recalibrating_on_counts_is_as_on_their_rows():
    X, y = applicants(600)
    model, X, y = AutoGECClassifier().fit(X, y), X[:300], y[:300]
    cells = X.round().assign(y=y).value_counts().reset_index()
    listed = model.recalibrated(cells[X.columns], cells.y, cells["count"] * 20)
    rows = cells.loc[cells.index.repeat(cells["count"] * 20)]
    expected = model.recalibrated(rows[X.columns], rows.y).predict_interval(X)
    assert_allclose(listed.predict_interval(X), expected, atol=1e-5)
