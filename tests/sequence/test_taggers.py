import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from gecpgm import load, save
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger

TAGGERS = [HMMTagger, CRFTagger, GECTagger]
FORMS = {
    "array": lambda x: x,
    "sparse": lambda x: sparse.csr_array(x * (x > 0)),
    "dicts": lambda x: [{"a": str(round(a)), "b": str(round(b)), "big": bool(a > 1)} for a, b in x],
    "lists": lambda x: [[f"a={round(a)}", f"b={round(b)}"] for a, b in x],
    "words": lambda x: [f"{round(a)},{round(b)}" for a, b in x],
}


def sticky(n, length=12, form="array", seed=0):
    """Labels that mostly stay, seen through noise: tokens alone give about 70%."""
    rng = np.random.RandomState(seed)
    paths = (
        rng.randint(3, size=(n, 1)) + (rng.uniform(size=(n, length)) < 0.08).cumsum(axis=1)
    ) % 3
    means = np.array([[0, 0], [1.7, 0], [0.8, 1.5]])
    return [FORMS[form](means[p] + rng.normal(size=(length, 2))) for p in paths], [
        ["xyz"[k] for k in p] for p in paths
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", TAGGERS)
@pytest.mark.parametrize("form", FORMS)
def test_context_helps_in_every_form_and_survives_saving(kind, form, tmp_path):
    tagger = clone(kind()).fit(*sticky(100, form=form))
    X, y = sticky(60, form=form, seed=1)
    assert tagger.score(X, y) > 0.8
    save(tagger, tmp_path / "t.gec")
    np.testing.assert_array_equal(
        load(tmp_path / "t.gec").predict_marginals(X), tagger.predict_marginals(X)
    )


@pytest.mark.parametrize("kind", TAGGERS)
def test_empty_single_long_and_unseen_sequences_work(kind):
    X, y = sticky(30, form="dicts")
    tagger = kind().fit([[], X[0][:1], *X], [[], y[0][:1], *y])
    odd = [[], X[0][:1], [{"a": "never", "new": "x"}, {}]]
    assert [len(labels) for labels in tagger.predict(odd)] == [0, 1, 2]
    assert [m.shape for m in tagger.predict_marginals(odd)] == [(0, 3), (1, 3), (2, 3)]
    assert tagger.predict([]) == [] and tagger.predict([[]]) == [[]]


@pytest.mark.slow
@pytest.mark.parametrize("kind", TAGGERS)
def test_a_hundred_thousand_steps_do_not_underflow(kind):
    tagger, (X, y) = kind().fit(*sticky(50)), sticky(1, 100_000, seed=1)
    assert_allclose(tagger.predict_marginals(X)[0].sum(axis=1), 1)
    assert tagger.score(X, y) > 0.85


@pytest.mark.parametrize("kind", TAGGERS)
def test_mismatches_name_the_sequence(kind):
    X, y = sticky(9)
    with pytest.raises(ValueError, match="Sequence 3 has 12 tokens but 11 labels"):
        kind().fit(X, [*y[:3], y[3][1:], *y[4:]])
    with pytest.raises(ValueError, match="Sequence 1 has 1 features; expected 2"):
        kind().fit(X, y).predict([X[0], X[1][:, :1]])


def test_the_hmm_is_smoothed_counts():
    tagger = HMMTagger(alpha=1).fit([["a", "b", "a"], ["b"]], [[0, 1, 1], [1]])
    start, moves = np.array([2, 2]) / 4, np.array([[1, 2], [1, 2]]) / 3
    emit = {"a": np.array([2 / 3, 2 / 5]), "b": np.array([1 / 3, 3 / 5])}
    joint = np.zeros((2, 2))
    for i, j in itertools.product([0, 1], repeat=2):
        joint[i, j] = start[i] * emit["b"][i] * moves[i, j] * emit["a"][j]
    assert_allclose(
        tagger.predict_marginals([["b", "a"]])[0],
        np.array([joint.sum(1), joint.sum(0)]) / joint.sum(),
    )


def test_an_unseen_word_goes_to_the_label_with_many_rare_words():
    words = [["the"]] * 50 + [[f"noun{i}"] for i in range(20)]
    assert HMMTagger().fit(words, [["DET"]] * 50 + [["NOUN"]] * 20).predict([["yak"]]) == [["NOUN"]]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["array", "dicts", "lists", "words"])
def test_an_hmm_refitted_on_its_samples_is_itself(form):
    tagger = HMMTagger().fit(*sticky(100, form=form))
    sequence, labels = tagger.sample(20_000, random_state=0)
    again = HMMTagger().fit([sequence], [labels])
    assert_allclose(np.exp(again.transitions_), np.exp(tagger.transitions_), atol=0.015)
    X = sticky(20, form=form, seed=1)[0]
    assert np.abs(np.array(again.predict_marginals(X)) - tagger.predict_marginals(X)).mean() < 0.04


def test_a_crf_on_single_tokens_is_logistic_regression():
    X, y = sticky(300, length=1)
    tagger = CRFTagger(C=1e4, tol=1e-12).fit(X, y)
    oracle = LogisticRegression(C=1e4, tol=1e-10).fit(np.vstack(X), np.ravel(y))
    assert_allclose(
        np.vstack(tagger.predict_marginals(X)), oracle.predict_proba(np.vstack(X)), atol=1e-3
    )


def test_a_region_of_templates_learns_their_conjunction():
    rng = np.random.RandomState(0)
    values = rng.randint(2, size=(60, 5, 2))
    X = [[{"p": f"v{a}", "q": f"v{b}", "noise": "n"} for a, b in row] for row in values]
    y = (values[..., 0] ^ values[..., 1]).tolist()
    assert GECTagger([["p", "q"]], basis="quadratic").fit(X, y).score(X, y) == 1
    assert GECTagger(basis="quadratic").fit(X, y).score(X, y) < 0.8
    with pytest.raises(ValueError, match="template 'nose'. Did you mean 'noise'"):
        GECTagger([["nose"]]).fit(X, y)


def test_the_hybrid_does_not_trust_scores_that_only_memorise():
    _, y = sticky(40)
    X = [[{"sentence": f"s{i}"}] * 12 for i in range(40)]
    X_real = sticky(40, form="dicts")[0]
    assert 0 <= GECTagger(C=100).fit(X, y).scale_ < 0.3 < GECTagger().fit(X_real, y).scale_


def test_a_tagger_can_be_tuned_by_grid_search():
    assert GridSearchCV(CRFTagger(), {"C": [1e-6, 1]}, cv=2).fit(*sticky(40)).best_params_ == {
        "C": 1
    }
