import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier as Fixed
from sklearn.model_selection import TunedThresholdClassifierCV as Tuned

from gecpgm import CliqueBayesClassifier, GECClassifier, load, save
from gecpgm.estimators.decisions import Decision, with_decision
from tests.examples import mixed

X, y = mixed(120)
ON_ILL = make_scorer(f1_score, pos_label="ill")
LOG_ODDS = {"response_method": "decision_function"}
WRAPPERS = {
    "fixed": lambda m: Fixed(clone(m), threshold=0.3, pos_label="ill").fit(X, y),
    "auto": lambda m: Fixed(CliqueBayesClassifier()).fit(X, y),
    "prefit": lambda m: Fixed(m, threshold=0.8),
    "frozen": lambda m: Fixed(FrozenEstimator(m), threshold=-1, pos_label="ill", **LOG_ODDS),
    "tuned": lambda m: Tuned(clone(m), cv=2, store_cv_results=True).fit(X, y),
    "tuned-prefit": lambda m: Tuned(m, scoring=ON_ILL, cv="prefit", refit=False).fit(X, y),
    "tuned-frozen": lambda m: Tuned(FrozenEstimator(m), scoring=ON_ILL, **LOG_ODDS).fit(X, y),
}
each_wrapper = pytest.mark.parametrize("name", WRAPPERS)


@pytest.mark.slow
@each_wrapper
def test_the_decision_of_a_wrapper_predicts_as_the_wrapper_does(name):
    wrapper = WRAPPERS[name](GECClassifier().fit(X, y))
    model, (position, threshold) = with_decision(wrapper)
    margins = model.predict_proba(X)[:, position] - threshold
    clear = np.abs(margins) > 1e-12
    is_positive = wrapper.predict(X) == model.classes_[position]
    assert_array_equal((margins > 0)[clear], is_positive[clear])


@pytest.mark.slow
@each_wrapper
@pytest.mark.filterwarnings("ignore:scoring is code")
def test_a_wrapper_loads_as_itself_and_can_be_fitted_again(name, tmp_path):
    wrapper = WRAPPERS[name](GECClassifier().fit(X, y))
    save(wrapper, tmp_path / "m.gec")
    loaded = load(tmp_path / "m.gec")
    assert type(loaded) is type(wrapper) and type(loaded.estimator) is type(wrapper.estimator)
    assert set(vars(loaded)) == set(vars(wrapper))
    assert_array_equal(loaded.predict(X), wrapper.predict(X))
    assert_array_equal(loaded.predict_proba(X), wrapper.predict_proba(X))
    with zipfile.ZipFile(tmp_path / "m.gec") as archive:
        assert all(member.endswith((".json", ".npy")) for member in archive.namelist())
    loaded.fit(X, y)


def test_a_wrapper_around_another_librarys_model_is_left_alone(tmp_path):
    wrapper = Fixed(LogisticRegression().fit([[0], [1]], [0, 1]))
    assert with_decision(wrapper) == (wrapper, Decision(None, None))
    with pytest.raises(TypeError, match="not around a LogisticRegression"):
        save(wrapper, tmp_path / "m.gec")
