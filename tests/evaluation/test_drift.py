from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.evaluation import drift
from gecpgm.io import load, save


def draw(seed, n=4000, shift=0.0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "normal": rng.normal(shift, 1, n),
            "skewed": rng.lognormal(shift, 2, n),
            "zeros": rng.exponential(size=n) * (rng.random(n) < 0.3 + shift / 2),
            "count": rng.poisson(2 + shift, n),
            "flag": (rng.random(n) < 0.02 + shift / 5) * 1,
            "gaps": np.where(rng.random(n) < 0.2 + shift / 2, np.nan, rng.random(n)),
            "job": rng.choice(["cook", "vet", "nurse"], n, p=[0.6 - shift, 0.3, 0.1 + shift]),
            "town": [f"t{k}" for k in rng.zipf(1.5, n)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        }
    )
    return X, 2 * X.normal + rng.logistic(size=n) > 2


@pytest.fixture(scope="module")
def model():
    return GECClassifier("independent").fit(*draw(0))


@pytest.mark.parametrize(
    "classifier",
    [GECClassifier("independent", class_weight="balanced"), AutoGECClassifier(max_clique_size=1)],
)
def test_the_training_distribution_has_not_drifted(classifier):
    X, y = draw(0)
    own = drift(classifier.fit(X, y), X)
    assert list(own) == ["feature", "psi", "missing", "unseen", "out_of_range"]
    assert own.feature.tolist() == list(X) and classifier.distributions_.n_rows == len(X)
    assert own.psi.max() < 1e-9 and not own.out_of_range.any()
    assert drift(classifier, draw(1)[0]).psi.max() < 0.03


@pytest.mark.parametrize("name", ["normal", "skewed", "zeros", "count", "flag", "gaps", "job"])
def test_the_index_is_that_of_the_real_training_rows(model, name):
    old, new = draw(0)[0][name], (X := draw(1, shift=0.4)[0])[name]
    if name != "job":
        edges = [-np.inf, *old.quantile(np.arange(1, 10) / 10).unique(), np.inf]
        old, new = pd.cut(old, edges).cat.codes, pd.cut(new, edges).cat.codes
    p, q = old.value_counts(normalize=True), new.value_counts(normalize=True)
    found = drift(model, X).set_index("feature").psi[name]
    assert found == pytest.approx(((q - p) * np.log(q / p)).sum(), rel=0.1)


def test_missing_unseen_and_outlying_values_are_counted_apart(model):
    X = draw(0)[0].iloc[:100].copy()
    X.loc[:9, "job"], X.loc[10:14, "job"], X.loc[:2, "normal"] = "pilot", None, [50, -50, np.nan]
    X.loc[:3, "day"] = pd.Timestamp("2031-01-01")
    found = drift(model, X).set_index("feature").drop(columns="psi")
    expected = [[0.05, 0.1, 0], [0.01, 0, 0.02], [0, 0, 0.04]]
    np.testing.assert_allclose(found.loc[["job", "normal", "day"]], expected)


def test_single_precision_is_no_drift():
    X = np.random.default_rng(0).choice([0.1, 0.7, 0.9], (300, 2))
    found = drift(GECClassifier().fit(X.astype(np.float32), np.arange(300) % 2), X)
    assert found.psi.max() < 1e-9 and not found.out_of_range.any()


def test_sparse_columns_are_compared_by_their_share_of_zeros():
    X, denser = (sparse.random_array((500, 3), density=d, rng=0).tocsr() for d in (0.1, 0.5))
    fitted = GECClassifier().fit(X, np.arange(500) % 2)
    assert drift(fitted, X).psi.max() < 1e-9 and drift(fitted, denser).psi.min() > 0.5


def test_a_saved_or_wrapped_model_gives_the_same(model, tmp_path):
    X, y = draw(1, 500, 0.2)
    save(model, tmp_path / "model.gec")
    wrapped = FixedThresholdClassifier(FrozenEstimator(model), threshold=0.2).fit(X, y)
    for other in (load(tmp_path / "model.gec"), wrapped):
        pd.testing.assert_frame_equal(drift(other, X), drift(model, X))


def test_a_model_without_measured_distributions_is_refused():
    X = np.random.default_rng(0).random((40, 2))
    with pytest.raises(ValueError, match="built-in sub-models"):
        drift(GECClassifier(estimator=LogisticRegression()).fit(X, X[:, 0] > 0.5), X)
    with pytest.raises(ValueError, match="format version 1"):
        drift(load(Path(__file__).parents[1] / "io/version-1/gec.gec"), X)


def test_a_model_of_format_2_has_ranges_but_no_index():
    old = load(Path(__file__).parents[1] / "io/version-2/gec-sparse.gec")
    with pytest.warns(UserWarning, match="psi is NaN"):
        found = drift(old, np.full((2, old.n_features_in_), 1e9))
    assert found.psi.isna().all() and found.out_of_range.min() == 1
