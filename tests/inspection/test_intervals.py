import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from benchmarks.bands import covered
from gecpgm import AutoGECClassifier, GECClassifier, load
from tests.io.test_version_3 import FIXTURES


def linear(n_rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 3, (n_rows, 3))
    return X, X @ [1, -1, 0.5] + rng.logistic(size=n_rows) > 0


def wald(X, y):
    found = sm.GLM(y * 1, sm.add_constant(X), sm.families.Binomial()).fit()
    return found.get_prediction().conf_int(alpha=0.1)


def test_an_unpenalised_models_intervals_are_those_of_a_glm():
    X, y = linear(400)
    found = GECClassifier("full", C=1e9).fit(X, y).predict_interval(X, 0.9)
    assert_allclose(found[:, 1], wald(X, y), atol=1e-5)
    assert_allclose(found[:, 0], 1 - found[:, 1, ::-1])


def test_straight_effects_have_about_the_intervals_of_a_glm():
    X, y = linear(5000)
    found = AutoGECClassifier().fit(X, y).predict_interval(X, 0.9)[:, 1]
    assert np.diff(found).mean() == pytest.approx(np.diff(wald(X, y)).mean(), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_intervals_of_new_rows_cover_the_truth(n_classes):
    assert 0.9 < np.mean([covered(300, n_classes, seed)["new rows"] for seed in range(20)]) < 0.98


def test_an_old_model_says_that_it_has_no_intervals():
    with pytest.raises(ValueError, match="Fit it again"):
        (model := load(FIXTURES / "auto-sparse.gec")).predict_interval(
            np.ones((1, model.n_features_in_))
        )
