import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

from gecpgm import AutoGECClassifier, GECClassifier
from gecpgm.evaluation import compare

RNG = np.random.RandomState(0)
NOISE, RARE = RNG.normal(size=(2000, 5)), (np.arange(2000) % 10 == 0) * 1
X = RNG.normal(size=(120, 2))
Y, WEIGHTS, GROUPS = (
    (X[:, 0] + RNG.normal(size=120) > 0) * 1,
    RNG.rand(120) * 3,
    np.arange(120) // 6,
)


class ScalesPositives(LogisticRegression):
    """It tilts its prior by an argument that nobody knows of, as scale_pos_weight does."""

    def fit(self, X, y, sample_weight=1):
        return super().fit(X, y, sample_weight * np.where(y == 1, 9, 1))


def vote():
    return VotingClassifier([("lr", LogisticRegression()), ("nb", GaussianNB())], voting="soft")


@pytest.mark.slow
@pytest.mark.parametrize("weights", [None, 1.0 + np.arange(2000) % 3])
@pytest.mark.parametrize(
    "estimator",
    [
        GaussianNB(priors=[0.5, 0.5]),
        make_pipeline(FunctionTransformer(), GaussianNB(priors=[0.5, 0.5])),
        BaggingClassifier(GaussianNB(priors=[0.5, 0.5]), 2),
        ScalesPositives(),
        DecisionTreeClassifier(max_depth=1, min_samples_leaf=600, class_weight="balanced"),
    ],
)
def test_noise_gives_no_evidence_whatever_the_submodels_prior(estimator, weights):
    model = GECClassifier("independent", estimator=estimator, random_state=0)
    model.fit(NOISE, RARE, weights)
    assert np.abs(model.region_scores(NOISE).mean(axis=0)).max() < 0.05
    assert model.predict_proba(NOISE)[:, 1].mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    "estimator", [LinearDiscriminantAnalysis(priors=[0.2, 0.8]), ScalesPositives(), vote()]
)
def test_one_region_predicts_as_its_model_alone(estimator):
    model = GECClassifier("full", estimator=estimator).fit(X, Y)
    assert_allclose(model.predict_proba(X), estimator.fit(X, Y).predict_proba(X), atol=1e-9)


def test_a_model_that_never_errs_keeps_the_rows_prior():
    model = GECClassifier("independent", estimator=RandomForestClassifier(5), random_state=0)
    assert_allclose(model.fit(NOISE + 50 * RARE[:, None], RARE).class_prior_, [0.9, 0.1], 0.01)


@pytest.mark.parametrize("routing", [False, True])
def test_a_vote_takes_weights_and_groups(routing):
    expected = vote().fit(X, Y, sample_weight=WEIGHTS).predict_proba(X)
    with config_context(enable_metadata_routing=routing):
        model = GECClassifier("full", estimator=vote()).fit(X, Y, WEIGHTS, GROUPS)
    assert_allclose(model.predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize("routing", [False, True])
def test_compare_hands_weights_and_groups_through_a_pipeline(routing):
    plain = GECClassifier(pooling="tempered")
    models = {
        "plain": plain,
        "piped": make_pipeline(FunctionTransformer(), plain),
        "search": GridSearchCV(LogisticRegression(), {"C": [1]}, cv=GroupKFold(2)),
    }
    with config_context(enable_metadata_routing=routing):
        losses = compare(models, X, Y, cv=2, groups=GROUPS, sample_weight=WEIGHTS)["log_loss"]
    assert losses["piped"] == losses["plain"] and losses["search"] < np.log(2)


def test_compare_names_a_model_that_takes_no_weights():
    with pytest.raises(ValueError, match="cannot be passed to the model 'near'"):
        compare({"near": KNeighborsClassifier()}, X, Y, sample_weight=WEIGHTS)


class ByYear:
    def split(self, X, y=None, groups=None):
        for year in sorted(set(X["year"])):
            yield np.flatnonzero(X["year"] != year), np.flatnonzero(X["year"] == year)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3


@pytest.mark.parametrize("model", [GECClassifier(pooling="tempered"), AutoGECClassifier()])
def test_a_splitter_gets_the_users_table(model):
    frame = pd.DataFrame({"x": X[:, 0], "year": 2020 + np.arange(120) % 3})
    expected = model.set_params(cv=list(ByYear().split(frame))).fit(frame, Y).scale_
    assert model.set_params(cv=ByYear()).fit(frame, Y).scale_ == expected


def test_own_submodels_fit_where_memory_must_be_shared():
    model = GECClassifier("independent", estimator=GaussianNB(), n_jobs=2)
    with joblib.parallel_config(require="sharedmem"):
        model.fit(X, Y)
    assert_allclose(model.predict_proba(X), GaussianNB().fit(X, Y).predict_proba(X), atol=1e-6)
