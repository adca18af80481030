import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFWriter
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB

from gecpgm import CliqueBayesClassifier
from gecpgm.structure import bethe, validate
from tests.examples import bits, mixed, numbers


def posteriors(network, target, X):
    rows = ({k: v for k, v in row.items() if pd.notna(v)} for row in X.to_dict("records"))
    return [
        VariableElimination(network).query([target], row, show_progress=False).values
        for row in rows
    ]


def test_tan_equals_pgmpys_with_any_features_missing():
    X, y = bits()
    tan = DiscreteBayesianNetwork([("a", "b"), ("b", "c"), ("b", "d"), *(("y", v) for v in X)]).fit(
        X.assign(y=y)
    )
    grid = pd.DataFrame(itertools.product([0, 1, np.nan], repeat=4), columns=X.columns)
    model = CliqueBayesClassifier(tan, class_node="y", alpha=0).fit(X, y)
    assert_allclose(model.predict_proba(grid), posteriors(tan, "y", grid), atol=1e-10)


def test_prediction_export_and_sampling_describe_one_distribution():
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.choice(list("pqr"), (60, 6)), columns=list("abcdez"))
    y = pd.Series(rng.choice(["no", "yes"], 60), name="sick")
    model = CliqueBayesClassifier(nx.cycle_graph("abcde"), alpha=0.5).fit(X, y)
    network, gappy = model.to_pgmpy(), X.mask(rng.uniform(size=X.shape) < 0.4)
    assert network.check_model() and "probability ( sick )" in str(BIFWriter(network))
    assert_allclose(model.predict_proba(gappy), posteriors(network, "sick", gappy), atol=1e-10)
    drawn, labels = model.sample(60_000, random_state=0)
    joint = VariableElimination(network).query(["sick", "a", "c"], show_progress=False)
    for (sick, a, c), share in (
        drawn.assign(sick=labels).value_counts(["sick", "a", "c"], normalize=True).items()
    ):
        assert share == pytest.approx(joint.get_value(sick=sick, a=a, c=c), abs=0.005)


def test_naive_bayes_and_lda_are_special_cases():
    (X, y), (B, labels) = numbers(n_classes=3), bits(200)
    codes = np.random.RandomState(0).randint(4, size=(200, 3))
    cases = [
        (CliqueBayesClassifier("independent"), GaussianNB(), X, y),
        (CliqueBayesClassifier("independent", alpha=2), BernoulliNB(alpha=2), B, labels),
        (
            CliqueBayesClassifier("independent", categorical_features=[0, 1, 2]),
            CategoricalNB(),
            codes,
            y,
        ),
        (
            CliqueBayesClassifier("full", covariance="tied", shrinkage=0),
            LinearDiscriminantAnalysis("lsqr"),
            X,
            y,
        ),
    ]
    for ours, theirs, data, target in cases:
        assert_allclose(
            ours.fit(data, target).predict_proba(data),
            theirs.fit(data, target).predict_proba(data),
            atol=1e-6,
        )


def test_qda_with_missing_numbers_is_the_marginal_gaussian():
    X, y = numbers(n_classes=3)
    model = CliqueBayesClassifier("full", shrinkage=0).fit(X, y)
    for kept in (list("abcde"), ["b", "e"]):
        fits = [
            multivariate_normal(X[y == k][kept].mean(), X[y == k][kept].cov(ddof=0))
            for k in range(3)
        ]
        joint = np.transpose([fit.pdf(X[kept]) for fit in fits]) * np.bincount(y)
        assert_allclose(
            model.predict_proba(X[kept].reindex(columns=X.columns)),
            joint / joint.sum(axis=1, keepdims=True),
            atol=1e-7,
        )


@pytest.mark.slow
@pytest.mark.parametrize("structure", [None, [["job", "age"], ["age", "dose"], ["dose", "smokes"]]])
def test_summing_out_a_mix_agrees_with_sampling(structure):
    X, y = mixed(600)
    X["dose"] += X["age"].fillna(45) / 5 + 3 * X["smokes"] + (y == "ill")
    model = CliqueBayesClassifier(structure).fit(X, y)
    assert validate(model.clique_tree_, features=X).ok
    drawn, labels = model.sample(200_000, random_state=0)
    complete = model.predict_proba(drawn)[:, 0]
    assert complete.mean() == pytest.approx(np.mean(labels == "ill"), abs=0.004)
    for hidden in (["age"], ["age", "job"], ["dose", "smokes"], ["age", "dose"]):
        partial = model.predict_proba(drawn.assign(**dict.fromkeys(hidden, np.nan)))[:, 0]
        # An exact posterior on part of a row is the mean of the complete one, given that part.
        errors = pd.Series(complete - partial).groupby(
            pd.qcut(partial, 6, duplicates="drop"), observed=True
        )
        assert errors.mean().abs().max() < 0.008


def test_regions_that_form_no_tree_classify_but_do_not_sample():
    X, y = bits()
    model = CliqueBayesClassifier(bethe(nx.cycle_graph("abcd")), alpha=0).fit(X, y)
    scores = np.log(np.bincount(y)) + sum(
        count
        * np.log(
            [
                X[y == k].value_counts(list(region), normalize=True)[(1,) * len(region)]
                for k in range(3)
            ]
        )
        for region, count in model.factorization_
    )
    assert_allclose(model.predict_proba(X[:1] * 0 + 1)[0], np.exp(scores) / np.exp(scores).sum())
    with pytest.raises(ValueError, match="needs a clique tree"):
        model.sample(1)


def test_what_cannot_be_done_is_refused_by_name():
    X = np.random.RandomState(0).randint(2, size=(30, 40))
    with pytest.raises(ValueError, match=r"clique \{0, 1, .*40 in all\} is too large"):
        CliqueBayesClassifier("full").fit(X, X[:, 0])
    with pytest.raises(ValueError, match="these are numeric: 'age', 'dose'"):
        CliqueBayesClassifier().fit(*mixed()).to_pgmpy()


def test_constant_repeated_and_empty_columns_change_nothing_much():
    X, y = numbers(30)
    odd = X.assign(same=0.1, copy=X["a"], empty=np.nan)
    model = CliqueBayesClassifier("independent").fit(odd.drop(columns="copy"), y)
    expected = CliqueBayesClassifier("independent").fit(X, y).predict_proba(X)
    assert_allclose(model.predict_proba(X.assign(same=5.0, empty=1.0)), expected, atol=1e-9)
    assert CliqueBayesClassifier("full").fit(odd, y).score(odd, y) > 0.7


@pytest.mark.parametrize("n_observed", [0, 1])
def test_a_number_given_a_nearly_empty_flag_keeps_its_spread(n_observed):
    X, y = numbers(300, "ab")
    X["a"] = np.where(np.arange(300) < n_observed, 1.0, np.nan)
    found = CliqueBayesClassifier([["a", "b"]]).fit(X, y).predict_proba(X)
    assert found == pytest.approx(
        CliqueBayesClassifier().fit(X[["b"]], y).predict_proba(X[["b"]]), abs=0.3
    )
