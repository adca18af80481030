import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from gecpgm import GECClassifier
from tests.examples import mixed, numbers

CLIQUES = [["a", "b"], ["b", "c"], ["c", "d", "e"]]


def test_scikit_learns_logistic_regression_equals_the_built_in_one():
    X, y = mixed()
    options = {"structure": [["age", "job"], ["job", "smokes"]], "class_weight": {"ill": 3}}
    theirs = GECClassifier(
        estimator=LogisticRegression(solver="newton-cg", tol=1e-10), **options
    ).fit(X, y)
    ours = GECClassifier(**options).fit(X, y)
    assert_allclose(theirs.predict_proba(X), ours.predict_proba(X), atol=1e-5)
    assert_allclose(theirs.region_scores(X), ours.region_scores(X), atol=1e-5)


def test_gaussian_singletons_are_gaussian_naive_bayes():
    X, y = numbers(n_classes=3)
    model = GECClassifier("independent", estimator=GaussianNB()).fit(X, y)
    assert_allclose(model.predict_proba(X), GaussianNB().fit(X, y).predict_proba(X), atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("pooling", ["exact", "tempered", "stacked"])
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(),
        make_pipeline(StandardScaler(), SVC()),
        LinearSVC(),
        MLPClassifier(8, solver="lbfgs", max_iter=15),
        HistGradientBoostingClassifier(max_iter=8),
    ],
)
def test_any_classifier_pools_without_nan(estimator, pooling):
    X, y = numbers(300, n_classes=3)
    y[0] = 3
    model = GECClassifier(CLIQUES, estimator=estimator, pooling=pooling, cv=3, random_state=0).fit(
        X[:150], y[:150]
    )
    assert np.isfinite(model.predict_log_proba(X)).all()
    assert model.score(X[150:], y[150:]) > np.bincount(y).max() / len(y)


def test_text_and_metadata_each_get_a_fitting_model():
    rng = np.random.RandomState(0)
    y = rng.randint(2, size=200)
    texts = [
        f"{rng.choice([['bad', 'awful'], ['good', 'fine']][k])} film {i}" for i, k in enumerate(y)
    ]
    X = pd.DataFrame({"text": texts, "stars": y + rng.normal(size=200)})
    X.loc[[3, 199], "text"] = None

    def choose(region):
        return (
            make_pipeline(TfidfVectorizer(), LogisticRegression())
            if region == ("text",)
            else GaussianNB()
        )

    model = GECClassifier("independent", estimator=choose, encode=False, pooling="stacked").fit(
        X[:100], y[:100]
    )
    assert model.score(X[100:], y[100:]) > 0.95
    assert not model.region_scores(X)[199, 0].any()
    assert isinstance(model.submodels_[1], GaussianNB)


@pytest.mark.parametrize(
    "estimator", [KNeighborsClassifier(), LogisticRegression(class_weight="balanced")]
)
def test_a_prior_acts_once_whoever_applies_the_weights(estimator):
    y = (np.arange(200) % 5 == 0) * 1
    model = GECClassifier("independent", estimator=estimator, class_weight={1: 2}).fit(
        np.zeros((200, 9)), y
    )
    if isinstance(estimator, KNeighborsClassifier):
        model = model.set_params(estimator__n_neighbors=200).fit(np.zeros((200, 9)), y)
    assert_allclose(model.predict_proba(np.zeros((1, 9))), [[2 / 3, 1 / 3]], atol=0.01)


def test_processes_give_the_same_model():
    X, y = numbers(80)
    one, two = (
        GECClassifier(CLIQUES, estimator=RandomForestClassifier(5), n_jobs=n, random_state=0).fit(
            X, y
        )
        for n in (1, 2)
    )
    assert_array_equal(one.predict_proba(X), two.predict_proba(X))


def test_clashes_name_both_parts():
    X, y = numbers(30)
    with pytest.raises(ValueError, match="basis .* clashes with estimator"):
        GECClassifier(estimator=SVC(), basis="quadratic").fit(X, y)
    with pytest.raises(ValueError, match="encode=False needs an estimator"):
        GECClassifier(encode=False).fit(X, y)
    with pytest.raises(TypeError, match="must be a scikit-learn classifier"):
        GECClassifier(estimator=LinearRegression()).fit(X, y)
