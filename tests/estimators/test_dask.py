"""A Dask frame gives the model that its rows give in memory, however they are split."""

import os
import signal
import threading
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.data import drawing
from gecpgm.data.chunks import Chunks
from gecpgm.estimators.weighing import Weighed

FEATURES = ["a", "b", "shop", "kind", "opened"]


@pytest.fixture(autouse=True)
def short_draws(monkeypatch):
    """Tables count as long from 4,000 rows."""
    monkeypatch.setattr(drawing, "_MOST_ROWS", 4000)


def orders(n=20_000, seed=0):
    rng, effects = np.random.default_rng(seed), np.random.default_rng(9).normal(size=80)
    shop, kind, day = rng.integers(80, size=n), rng.integers(3, size=n), rng.integers(700, size=n)
    frame = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "known"]).assign(
        shop=[f"s{each}" for each in shop],
        kind=pd.Categorical(kind),
        opened=pd.Timestamp("2022-01-01") + pd.to_timedelta(day, "D"),
        weight=rng.integers(4, size=n) / 2,
    )
    score = frame["a"] * frame["b"] + effects[shop] + kind + day / 700 + frame["known"] - 1
    frame.loc[rng.random(n) < 0.1, "a"] = np.nan
    return frame.assign(y=np.where(rng.random(n) < expit(score), "yes", "no"))


def cut(frame, ends):
    """Each partition knows only its own categories, as when it is read from a file."""
    parts = [frame.iloc[a:b] for a, b in zip([0, *ends], [*ends, len(frame)])]
    parts = [p.assign(kind=p["kind"].cat.remove_unused_categories()) for p in parts]
    return dd.from_delayed(list(map(dask.delayed, parts)), frame.iloc[:0], verify_meta=False)


def fitted(frame, **arguments):
    return AutoGECClassifier(**arguments).fit(
        frame[FEATURES], frame["y"], frame["weight"], offset=frame["known"]
    )


def probabilities(model, frame):
    return model.predict_proba(frame[FEATURES], offset=frame["known"])


@pytest.mark.slow
@pytest.mark.parametrize("by", ["y", "opened", "kind"])
def test_any_partitions_give_the_model_in_memory(by):
    frame, new = orders().sort_values(by), orders(5000, 1)
    here, there = fitted(frame), fitted(cut(frame, [0, 7, 3000, 3000, 15_000]))
    assert there.interactions_ == here.interactions_ == [("a", "b")]
    assert there.schema_ == here.schema_ and there.target_name_ == "y"
    assert_allclose(probabilities(there, new), probabilities(here, new), atol=1e-4)
    assert_allclose(there.distributions_.level_shares, here.distributions_.level_shares)
    assert_array_equal(there.distributions_.quantiles, here.distributions_.quantiles)


def test_a_level_and_a_class_that_one_partition_has_are_kept():
    frame = orders()
    frame.loc[frame.index[-30:], ["shop", "y", "weight"]] = "new shop", "rare", 1.0
    frame.loc[frame.index[-33:-30], ["shop", "weight"]] = "tiny shop", 1.0
    lazy = cut(frame, [9000, 19_900])
    model = AutoGECClassifier(interactions=0).fit(lazy[FEATURES], lazy["y"])
    assert {"new shop", "tiny shop"} < set(model.schema_.levels[2])
    assert_allclose(model.class_shares_, frame["y"].value_counts(normalize=True).sort_index())
    assert set(model.predict(frame[FEATURES].tail(30))) == {"rare"}


@pytest.mark.slow
@pytest.mark.parametrize("gaps", [pd.NaT, None, pd.Categorical([None] * 100)])
def test_a_partition_of_gaps_does_not_change_a_columns_type(gaps):
    frame = orders(600).assign(b=np.arange(600) % 4.0)
    lazy = cut(frame, [100]).map_partitions(
        lambda part: part.assign(b=gaps) if len(part) == 100 else part,
        meta=frame,
        enforce_metadata=False,
    )
    assert fitted(lazy, interactions=0).schema_.levels[1] is None


def test_the_weights_are_those_of_all_the_rows():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(200_000, 6)).astype(float)
    y = rng.random(len(X)) < expit(X @ [1, -1, 0.5, 0.5, -2, 1])
    model = AutoGECClassifier(interactions=0).fit(
        da.from_array(X, (30_000, 4)), da.from_array(y, 30_000)
    )
    oracle = LogisticRegression(C=1e6, tol=1e-8).fit(X, y)
    assert_allclose(model.decision_function(X[:500]), oracle.decision_function(X[:500]), atol=5e-3)


@pytest.mark.slow
@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 6000), max_size=12))
def test_the_same_rows_are_drawn_wherever_the_table_is_cut(ends):
    frame = orders(6000)

    def drawn(table):
        chunks = Chunks.of(
            {"X": table[FEATURES], "y": table["y"], "sample_weight": table["weight"]}
        )
        return drawing.draw(chunks.then(drawing.Raw.read), "from_dtype")

    here, there = drawn(frame), drawn(cut(frame, sorted(ends)))
    assert 3000 < len(here.positions) < 4300
    assert_array_equal(there.positions, here.positions)
    assert there.level_counts[2] == frame.query("weight > 0")["shop"].value_counts().to_dict()


def test_the_seed_chooses_the_draw_as_the_order_of_the_rows_does():
    frame = orders(8000)
    chunks = Chunks.of({"X": frame[FEATURES], "y": frame["y"]})
    first, again, other = (Weighed(AutoGECClassifier(), chunks, s).sample.rows for s in (1, 1, 2))
    assert_array_equal(first, again)
    assert np.isin(first, other).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("what", ["copies", "groups", "weights"])
def test_drawn_rows_tell_how_many_independent_rows_the_table_is_worth(what, monkeypatch):
    frame = orders(10_000)
    frame = frame.loc[frame.index.repeat(1 if what == "weights" else 4)]
    arguments = {"X": frame[FEATURES], "y": frame["y"]}
    if what == "groups":
        arguments["X"] = frame[FEATURES].assign(b=np.arange(len(frame)) / 7)
        arguments["groups"] = frame.index.to_numpy()
    if what == "weights":
        arguments["sample_weight"] = frame["weight"]
    estimate = Weighed(AutoGECClassifier(), Chunks.of(arguments))
    monkeypatch.setattr(drawing, "_MOST_ROWS", 10**6)
    exact = Weighed(AutoGECClassifier(), Chunks.of(arguments))
    assert estimate.is_long and not exact.is_long and exact.total_weight < 10_001
    assert estimate.total_weight == pytest.approx(exact.total_weight, rel=0.1)


@pytest.mark.slow
def test_predictions_are_lazy_and_those_in_memory():
    frame = orders(3000)
    lazy, computed = cut(frame, [0, 1000, 1000]), []
    model = AutoGECClassifier().fit(lazy[[*FEATURES, "known"]], lazy["y"], offset="known")
    X = lazy[[*FEATURES, "known"]].map_partitions(lambda part: computed.append(len(part)) or part)
    for name in (
        "predict",
        "predict_proba",
        "predict_log_proba",
        "decision_function",
        "predict_interval",
    ):
        computed.clear()
        result = getattr(model, name)(X)
        assert isinstance(result, da.Array) and not computed
        expected = getattr(model, name)(frame[[*FEATURES, "known"]])
        (assert_array_equal if name == "predict" else assert_allclose)(result.compute(), expected)
    right = model.predict(frame[[*FEATURES, "known"]]) == frame["y"]
    expected = np.average(right, weights=frame["weight"])
    assert model.score(X, lazy["y"], lazy["weight"]) == pytest.approx(expected)


def test_a_score_needs_some_weight_but_not_in_every_partition():
    X, y = np.array([[0.0], [1.0], [0.0], [1.0]]), np.array([0, 1, 0, 0])
    model = GECClassifier().fit(X[:2], y[:2])
    assert model.score(*(da.from_array(a, 2) for a in (X, y, np.array([0, 0, 3, 1])))) == 0.75
    with pytest.raises(ValueError, match="All sample weights are zero"):
        model.score(X, y, np.zeros(4))


def test_what_cannot_work_on_a_dask_frame_is_refused_by_name():
    frame = orders(500)
    lazy = cut(frame, [100, 300])
    X, y = lazy[FEATURES], lazy["y"]
    with pytest.raises(ValueError, match="cv must be"):
        AutoGECClassifier(cv=KFold(3)).fit(X, y)
    with pytest.raises(ValueError, match="so sample_weight must be one with the same rows"):
        AutoGECClassifier().fit(X, y, np.ones(500))
    for other in (y.repartition(npartitions=1), y.to_dask_array()):
        with pytest.raises(ValueError, match="so y must be"):
            AutoGECClassifier().fit(X, other)
    with pytest.raises(ValueError, match=r"Partition \d: Inconsistent numbers of samples"):
        AutoGECClassifier().fit(X, cut(frame, [101, 300])["y"])
    with pytest.raises(TypeError, match="only AutoGECClassifier fits a Dask frame"):
        GECClassifier().fit(X, y)
    frame.loc[350, "y"] = None
    with pytest.raises(ValueError, match="Partition 2: y contains NaN.* row 50"):
        AutoGECClassifier().fit(X, cut(frame, [100, 300])["y"])


@pytest.mark.slow
def test_a_worker_that_dies_in_mid_fit_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.undo()  # the workers are other processes
    frame, new = orders(140_000), orders(2000, 1)
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=10_000)
    log = tmp_path / "reads"

    def noted(part):
        with log.open("a") as file:
            file.write(".")
        return part

    lazy = dd.read_parquet(tmp_path / "t.parquet", split_row_groups=True)
    lazy = lazy.map_partitions(noted, meta=lazy)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        calm, n_reads = fitted(lazy, interactions=0), log.stat().st_size
        victim = min(client.run(os.getpid).values())
        assert n_reads >= 4 * lazy.npartitions

        def kill():
            while log.stat().st_size < n_reads + 3.3 * lazy.npartitions:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)

        threading.Thread(target=kill, daemon=True).start()
        disturbed = fitted(lazy, interactions=0)
        assert victim not in client.run(os.getpid).values()
    assert_array_equal(probabilities(disturbed, new), probabilities(calm, new))
    in_memory = probabilities(fitted(frame, interactions=0), new)
    assert log_loss(new["y"], probabilities(calm, new)) == pytest.approx(
        log_loss(new["y"], in_memory), rel=1e-4
    )
