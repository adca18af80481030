import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from gecpgm import AutoGECClassifier
from gecpgm.cli import main
from gecpgm.io import load, save

pytestmark = pytest.mark.filterwarnings("ignore::gecpgm.data.schema.ColumnWarning")

NUMBERS = np.r_[-1e9, -30, np.linspace(-5, 5, 101), 30, 1e9]
SWEEPS = {
    "a": NUMBERS,
    "b": NUMBERS,
    "two": [-5, 3, 7, 50],
    "flag": [False, True],
    "day": pd.date_range("2015-01-01", "2028-01-01", periods=60),
}


def table(seed, n=300):
    """No column's effect is monotone."""
    rng = np.random.RandomState(seed)
    a, b, c, t = rng.normal(size=(4, n))
    two, flag, job = rng.rand(n) < 0.6, rng.rand(n) < 0.4, rng.choice(list("xyz"), n)
    score = a + np.sin(3 * a) + 2 * a * b + b**2 - 1 + 2 * (two - flag * 1.0) * c + np.cos(2 * t)
    y = score + a * b * c + a * (job == "x") + rng.logistic(size=n) > 0
    day = pd.Timestamp("2021-01-01") + pd.to_timedelta((300 * t).round(), "D")
    X = pd.DataFrame().assign(a=a, b=b, c=c, two=3.0 + 4 * two, flag=flag, job=job, day=day)
    for name in ("b", "two", "job"):
        X.loc[rng.rand(n) < 0.1, name] = np.nan
    return X, y


def worst_fall(model, column, sign):
    rows, rng = table(99, 80)[0], np.random.RandomState(0)
    rows[["a", "b", "c"]] *= rng.choice([1, 1, 1e3, np.nan], (len(rows), 3))
    rows.loc[::7, "job"] = "unseen"
    swept = rows.loc[rows.index.repeat(len(SWEEPS[column]))]
    swept = swept.assign(**{column: np.tile(SWEEPS[column], len(rows))})
    return -(sign * np.diff(model.decision_function(swept).reshape(len(rows), -1))).min()


@pytest.mark.slow
@pytest.mark.parametrize(
    "interactions", ["auto", "all", [("a", "b", "c"), ("two", "c"), ("a", "job", "flag")]]
)
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    signs=st.dictionaries(st.sampled_from(list(SWEEPS)), st.sampled_from([1, -1]), min_size=2),
)
def test_no_row_breaks_a_constraint(interactions, seed, signs):
    model = AutoGECClassifier(interactions=interactions, monotonic_cst=signs, cv=2)
    model.fit(*table(seed))
    assert max(worst_fall(model, *each) for each in signs.items()) < 1e-9


def test_the_sweep_catches_a_free_model_in_every_column():
    model = AutoGECClassifier(interactions="all", cv=2).fit(*table(0))
    assert min(worst_fall(model, column, s) for column in SWEEPS for s in (1, -1)) > 0.01


@pytest.mark.slow
def test_a_constrained_column_keeps_an_interaction_that_obeys():
    rng = np.random.RandomState(0)
    X = np.c_[rng.normal(size=2000), rng.rand(2000) < 0.5]
    truth = X[:, 0] * 3 * X[:, 1]
    y = truth + rng.logistic(size=2000) > 0
    model = AutoGECClassifier(monotonic_cst=[1, 0], cv=2).fit(X, y)
    assert model.interactions_ == [(0, 1)]
    assert np.abs(model.predict_proba(X)[:, 1] - special.expit(truth)).mean() < 0.03


@pytest.mark.slow
def test_a_model_that_obeys_is_unchanged_and_the_wrong_sign_is_flat():
    rng = np.random.RandomState(0)
    X = rng.normal(size=(400, 1))
    y = 2 * X[:, 0] + rng.logistic(size=400) > 0
    free, right, wrong = (
        AutoGECClassifier(monotonic_cst=[sign], cv=2).fit(X, y).decision_function(X)
        for sign in (0, 1, -1)
    )
    np.testing.assert_array_equal(right, free)
    assert np.ptp(wrong) < 1e-9


def test_sparse_columns_obey():
    rng = np.random.RandomState(0)
    X = rng.poisson(0.7, (400, 4)) * 1.0
    y = X[:, 0] - X[:, 0] * X[:, 1] + X[:, 2] + rng.logistic(size=400) > 0.7
    model = AutoGECClassifier(interactions="all", monotonic_cst={0: 1}, cv=2)
    model.fit(sparse.csr_array(X), y)
    rows = np.repeat(X[:40] * rng.choice([1, 1e5, -1e5], (40, 4)), len(NUMBERS), axis=0)
    rows[:, 0] = np.tile(NUMBERS, 40)
    assert np.diff(model.decision_function(sparse.csr_array(rows)).reshape(40, -1)).min() > -1e-9


@pytest.mark.slow
def test_a_constrained_model_is_saved_and_explained_exactly(tmp_path):
    X, y = table(0)
    model = AutoGECClassifier(monotonic_cst={"a": 1, "two": -1}, cv=2).fit(X, y)
    save(model, tmp_path / "model.gec")
    loaded = load(tmp_path / "model.gec")
    assert loaded.monotonic_cst == {"a": 1, "two": -1}
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    np.testing.assert_allclose(loaded.explain(X).sum(axis=1), model.decision_function(X))


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ({"job": 1}, "'job' holds categories"),
        ({"dya": 1}, "'dya' is in monotonic_cst but not in X"),
        ({"a": 2}, "takes 1, -1 or 0"),
        ({"a": 1, 0: -1}, "twice"),
        ([1, 0], "each of the 7 columns"),
    ],
)
def test_a_bad_constraint_is_named(constraints, message):
    with pytest.raises(ValueError, match=message):
        AutoGECClassifier(monotonic_cst=constraints).fit(*table(0))


def test_three_classes_are_refused():
    with pytest.raises(ValueError, match="need two classes"):
        AutoGECClassifier(monotonic_cst={"a": 1}).fit(table(0)[0], np.arange(300) % 3)


@pytest.mark.slow
def test_the_flag_reaches_the_model_and_its_mistakes_are_named(tmp_path):
    X, y = table(0)
    X[["a", "c"]].assign(y=y).to_csv(tmp_path / "t.csv", index=False)
    fit = ["fit", str(tmp_path / "t.csv"), "-t", "y", "-o", str(tmp_path / "m.gec"), "--monotone"]
    for rest in (["a"], ["a=2"], ["z=1"], ["a=1", "--model", "gec"]):
        result = CliRunner().invoke(main, [*fit, *rest])
        assert result.exit_code and "--monotone" in result.output
    assert CliRunner().invoke(main, [*fit, "a=-1"]).exit_code == 0
    assert load(tmp_path / "m.gec").monotonic_cst == {"a": -1}


@pytest.mark.slow
def test_the_bins_of_a_long_table_obey():
    rng = np.random.RandomState(0)
    X = rng.randint(60, size=(6000, 1))
    y = X[:, 0] / 20 - 1.5 + rng.normal(size=60)[X[:, 0]] + rng.logistic(size=6000) > 0
    free, bound = (AutoGECClassifier(monotonic_cst=[s], cv=2).fit(X, y) for s in (0, 1))
    assert free.additive_model_.polynomial.lookups
    scores = bound.decision_function(np.linspace(-10, 70, 500)[:, None])
    assert np.diff(scores).min() > -1e-9
    assert np.ptp(scores) > 1


def contradicted(n=1500):
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.normal(size=(n, 2)), columns=["debt", "age"])
    return X, X.age - 2 * X.debt + rng.logistic(size=n) > 0


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [1500, 20_000])
def test_a_wrong_sign_is_warned_of_and_the_scores_are_the_constrained_models(n_rows):
    X, y = contradicted(n_rows)
    with pytest.warns(UserWarning, match=r"constraint on 'debt'.* 0\.2\d\d to") as caught:
        model = AutoGECClassifier(monotonic_cst={"debt": 1, "age": 1}, interactions=0).fit(X, y)
    without = LogisticRegression().fit(X[["age"]], y).predict_proba(X[["age"]])
    assert len(caught) == 1 and model.summary().dropped == ["debt"]
    assert model.cv_loss_ == pytest.approx(log_loss(y, without), abs=0.015)
    assert model.path_.query("chosen")["loss"].item() == model.cv_loss_


def test_the_weights_are_the_constrained_optimum():
    rng = np.random.RandomState(0)
    X = rng.randint(6, size=(6000, 1))
    y = np.array([-2, 0.5, -0.5, 0, 2, 1])[X[:, 0]] + rng.logistic(size=6000) > 0
    with pytest.warns(UserWarning, match="contradict"):
        model = AutoGECClassifier(monotonic_cst=[1]).fit(X, y)
    expected = IsotonicRegression().fit(X, y).predict(range(6))
    np.testing.assert_allclose(model.predict_proba(np.c_[:6])[:, 1], expected, atol=0.015)


def test_the_flags_sign_and_the_summary_are_of_the_positive_class(tmp_path):
    X, y = contradicted()
    X.assign(y=y.map({True: "good", False: "bad"})).to_csv(tmp_path / "t.csv", index=False)
    fit = f"fit {tmp_path}/t.csv -t y -o {tmp_path}/m.gec --positive bad --monotone debt=+1"
    shown = CliRunner().invoke(main, fit.split()).output
    assert "log odds of 'bad' against 'good'" in shown and "contradict" not in shown
    assert load(tmp_path / "m.gec").summary("bad").features.direction["debt"] == "rises"


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_a_true_sign_with_a_flat_stretch_is_not_warned_of(seed):
    rng = np.random.RandomState(seed)
    x, z = rng.uniform(0, 100, 5000), rng.normal(size=5000)
    y = 0.3 * np.maximum(x - 60, 0) + z + rng.logistic(size=5000) > 2
    model = AutoGECClassifier(monotonic_cst=[1, 0]).fit(np.c_[x, z], y)
    assert np.diff(model.decision_function(np.c_[:100, np.zeros(100)])).min() > -1e-9
