"""Steps, codes, cycles, gaps and slopes: found against a known truth, and read everywhere."""

import functools

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.inference import VariableElimination
from scipy.special import expit
from sklearn.metrics import log_loss

from gecpgm import AutoGECClassifier, load, plot, save
from gecpgm.cli import main
from gecpgm.export import points
from gecpgm.model.primitives import CYCLES, WHOLE_CYCLES
from gecpgm.report import render_report
from tests.export.engines import DATABASES, expected_in_sql, in_onnx, in_sqlite


def gap(rng, x):
    is_missing = rng.random(len(x)) < 0.2
    return np.where(is_missing, np.nan, rng.normal(size=len(x))), np.where(is_missing, -x, x)


def slopes(rng, x):
    level = rng.integers(60, size=len(x))
    return [f"shop {k}" for k in level], x * rng.choice([-1.5, 1.5], 60)[level]


def calendar(rng, x):
    t = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(500 * 86400, size=len(x)), "s")
    return t, np.asarray(x + 1.5 * (t.day_of_week > 4) + np.cos(2 * np.pi * t.hour / 24) - 0.5)


def step(rng, x):
    amount = rng.lognormal(4, 1.2, len(x))
    return amount, x / 2 - 1 + 2 * (amount > 100)


def never(rng, x):
    months = np.where(rng.random(len(x)) < 0.15, -1, rng.integers(61, size=len(x)))
    return months, np.where(months < 0, 0.85, months / 20 - 3.3) + x / 2


def sentinel(rng, x):
    value, is_code = rng.normal(50, 10, len(x)), rng.random(len(x)) < 0.13
    return np.where(is_code, -9999, value), x + (value - 50) / 10 * ~is_code


TERMS = {
    gap: set(),
    slopes: set(),
    calendar: {"w: day of the week", "w: hour of the day"},
    step: {"w > 100"},
    never: {"w = -1"},
    sentinel: {"w = -9,999"},
}
every_kind = pytest.mark.parametrize("kind", TERMS)


def rows(kind, n_rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    w, z = kind(rng, x)
    return pd.DataFrame({"x": x, "w": w}), rng.random(n_rows) < expit(z), z


@functools.cache
def fitted(kind):
    X, y, z = rows(kind, 15_000)
    return AutoGECClassifier().fit(X[:5000], y[:5000]), X[5000:], y[5000:], z[5000:]


@pytest.mark.slow
@every_kind
def test_each_kind_is_found_and_named(kind):
    model, X, y, z = fitted(kind)
    assert log_loss(y, model.predict_proba(X)) < log_loss(y, expit(z)) + 0.012
    assert set(model.summary().terms.index) == TERMS[kind]
    assert model.interactions_ == [("x", "w")] * (kind in (gap, slopes))
    assert all(term in repr(model.summary()) for term in TERMS[kind])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gecpgm.ColumnWarning")
@every_kind
def test_files_explanations_and_exports_agree(kind, tmp_path):
    model, X, *_ = fitted(kind)
    X = X[:150].reset_index(drop=True)
    X.loc[0, "w"] = X.loc[1, "x"] = None
    if kind is calendar:
        X.loc[2:20, "w"] = pd.date_range("1969-12-30", "2040", periods=19).floor("h")
    expected, file = model.predict_proba(X), tmp_path / "model.gec"
    save(model, file)
    again = load(file)
    assert_array_equal(again.predict_interval(X), model.predict_interval(X))
    assert again.summary().terms.equals(model.summary().terms)
    assert_allclose(model.explain(X).sum(axis=1), model.decision_function(X), atol=1e-9)
    assert_allclose(in_onnx(model, X), expected, atol=1e-9)
    for engine in DATABASES:
        assert_allclose(engine(model, X).astype(float), expected_in_sql(model, X), atol=1e-9)
    shares = in_sqlite(model, X[2:], contributions=True).iloc[:, 2:]
    assert_allclose(shares, model.explain(X[2:], by="feature"), atol=1e-9)
    card = points(model)
    wanted = 600 + 20 * np.log2(np.exp(model.decision_function(X[21:])) / 50)
    assert np.abs(in_sqlite(card, X[21:])["points"] - wanted).mean() < 8


@every_kind
def test_a_network_and_a_scorecard_hold_them(kind):
    model, X, *_ = fitted(kind)
    network, X = model.to_pgmpy(bins=200), X[X.x.abs() < 2][:12]
    engine = VariableElimination(network)
    found = [
        engine.query(["class"], row, show_progress=False).normalize(inplace=False).values
        for row in model.pgmpy_evidence(X, bins=200)
    ]
    assert_allclose(found, model.predict_proba(X), atol=0.015)
    assert points(model).attrs["mean_error"] < 7


def test_a_code_leaves_its_neighbours_alone():
    model = fitted(never)[0]
    risks = model.predict_proba(pd.DataFrame({"x": 0.0, "w": [-1, 0, 1]}))[:, 1]
    assert_allclose(risks, expit([0.85, -3.3, -3.25]), atol=0.025)
    assert model.summary().features.loc["w", "direction"] == "rises"


def test_a_code_has_one_bin_and_no_bin_is_empty():
    model, X, *_ = fitted(sentinel)
    *intervals, code, missing = points(model).query("term == 'w'")["bin"]
    assert (code, missing) == (-9999, "missing")
    assert pd.cut(X.w[X.w > 0], pd.IntervalIndex(intervals)).value_counts().min() > 20


@pytest.mark.slow
def test_a_code_is_found_in_a_column_that_acts_only_through_slopes():
    X, y, _ = rows(slopes, 3000)
    is_code = np.arange(len(X)) % 5 == 0
    y = np.where(is_code, np.arange(len(X)) % 40 > 0, y)
    coded, gappy = (
        AutoGECClassifier().fit(X.assign(x=X.x.mask(is_code, v)), y) for v in (-9999, None)
    )
    assert coded.cv_loss_ < gappy.cv_loss_ + 0.01


def test_a_code_is_known_in_either_precision():
    X, y, _ = rows(never, 3000)
    model = AutoGECClassifier().fit((X := X / 10).astype("float32"), y)
    expected = model.predict_proba(X[:50].astype("float32"))
    assert_allclose(model.predict_proba(X[:50]), expected, atol=1e-5)
    assert_allclose(in_sqlite(model, X[:50]), expected, atol=1e-5)


def test_a_cycle_is_read_alone():
    model = fitted(calendar)[0]
    week = model.effect("w", component="day of the week").set_index("w")["effect"]
    is_weekend = week.index.isin(["Saturday", "Sunday"])
    assert_allclose(week, 1.5 * (is_weekend - 2 / 7), atol=0.25)
    assert model.effect("w", component="trend")["effect"].abs().max() < 0.2
    with pytest.raises(ValueError, match="component must be one of"):
        model.effect("x", component="day of the week")


@pytest.mark.slow
@pytest.mark.parametrize("kind", [calendar, sentinel, slopes])
def test_the_report_and_the_plots_show_them(kind):
    model, X, y, _ = fitted(kind)
    page = render_report(model, X[:300], y[:300])
    assert all(term in page for term in TERMS[kind])
    ax = plot.effect(model, X, "w")
    assert len(ax.child_axes) == 3 * (kind is calendar)
    assert kind is not sentinel or ax.get_xlim()[0] > 0


@pytest.mark.slow
def test_a_step_far_in_the_tail_is_found():
    def large(rng, x):
        amount = rng.lognormal(4, 1.2, len(x))
        return amount, x / 2 - 3 + 6 * (amount > 3000)

    X, y, _ = rows(large, 100_000)
    model = AutoGECClassifier().fit(X, y)
    assert model.summary().terms.index.tolist() == ["w > 3,000"]
    assert model.predict_proba(X[X.w > 3000])[:, 1].mean() > 0.85


@pytest.mark.slow
def test_a_flag_in_fifty_rows_of_many_is_found():
    def flag(rng, x):
        is_set = np.arange(len(x)) < 50
        return is_set, x - 4 + 8 * is_set

    X, y, _ = rows(flag, 300_000)
    assert AutoGECClassifier().fit(X, y).predict_proba(X[X.w])[:, 1].mean() > 0.8


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The rows contradict")
@pytest.mark.parametrize("kind", [step, never])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_monotone_constraint_binds_them(kind, sign):
    X, y, _ = rows(kind, 3000)
    model = AutoGECClassifier(monotonic_cst={"w": sign}).fit(X, y)
    grid = pd.DataFrame({"x": 0.0, "w": np.arange(-2, 300, 0.25)})
    assert (sign * np.diff(model.decision_function(grid)) > -1e-9).all()


def test_evaluate_splits_by_time(tmp_path):
    X, y, _ = rows(calendar, 500)
    X.assign(y=y).to_csv(path := tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(
        main, ["evaluate", str(path), "-t", "y", "--time", "w", "--ignore", "w"]
    )
    assert f"350 rows up to w {X.w.sort_values().iloc[349]}, and scored on 150" in result.output
    result = CliRunner().invoke(main, ["evaluate", str(path), "-t", "y", "--time", "y"])
    assert result.exit_code and "'y'" in result.output


@pytest.mark.parametrize("name", CYCLES)
def test_a_cycle_is_where_it_was_after_whole_cycles(name):
    cycle = CYCLES[name]
    assert cycle.cells(cycle.middles + WHOLE_CYCLES).tolist() == list(range(len(cycle.names)))
