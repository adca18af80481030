import base64
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, recall_score, roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.evaluation import baselines, drift
from gecpgm.report import render_report
from tests.examples import mixed


@pytest.mark.slow
def test_the_page_is_self_contained_and_users_text_stays_text():
    X, y = mixed()
    X, y = (
        X.rename(columns={"age": "<b>", "job": "$x_1$"}),
        y.replace({"ill": "<script>alert(1)</script>"}),
    )
    page = render_report(AutoGECClassifier().fit(X, y), X, y)
    assert "<b>" not in page and "<script" not in page and "&lt;b&gt; &times; smokes" in page
    assert all(s.startswith("data:image/svg+xml") for s in re.findall(r'src="([^"]*)"', page))
    graph = ElementTree.fromstring(re.search("<svg.*</svg>", page, re.S)[0].replace("&times;", "x"))
    assert {"<b>", "$x_1$"} <= set(graph.itertext())
    assert {link.get("href") for link in graph} == {
        "#" + anchor for anchor in re.findall(r'<figure id="([^"]*)"', page)
    }


@pytest.mark.slow
def test_a_rare_class_is_not_led_by_accuracy_and_a_threshold_calls_it():
    X, _ = mixed()
    y = (X.index % 33 == 0).astype(int)
    model = CliqueBayesClassifier("independent").fit(X[["smokes"]], y)
    page = render_report(model, X[["smokes"]], y)
    assert page.index("average precision") < page.index("accuracy") and "none of them" in page
    assert "100.0%</strong>recall" in render_report(model, X[["smokes"]], y, threshold=0)


@pytest.mark.slow
def test_each_of_several_classes_is_drawn():
    X, _ = mixed()
    model = GECClassifier().fit(X[["dose"]], X.index % 3)
    images = re.findall(r'base64,([^"]*)"', render_report(model, X[["dose"]]))
    for label in range(3):
        assert f"score for {label}" in base64.b64decode(images[label]).decode()


@pytest.mark.slow
@pytest.mark.parametrize("model", [CliqueBayesClassifier(), GECClassifier(estimator=GaussianNB())])
def test_sections_without_content_are_left_out(model):
    X, y = mixed()
    assert "Confusion" in render_report(model.fit(X, y), X, y)
    page = render_report(model, X)
    assert "Structure" in page and "Confusion" not in page and "Strongest" not in page


@pytest.mark.slow
def test_the_page_names_a_triple_and_says_what_an_edge_is():
    X, y = mixed()
    page = render_report(AutoGECClassifier(interactions=[("age", "dose", "smokes")]).fit(X, y), X)
    assert "age &times; dose &times; smokes" in page and "two features that interact" in page
    assert "There is no edge" in render_report(AutoGECClassifier(interactions=0).fit(X, y), X)


def table(page, name):
    """The text of a table's cells, without its head and the intervals."""
    body = re.search(f'<table[^>]*id="{name}">(.*?)</table>', page, re.S)[1]
    return [re.findall("<td[^>]*>([^<]*)", row) for row in body.split("<tr")[2:]]


@pytest.fixture(scope="module")
def fitted():
    X, y = mixed()
    return CliqueBayesClassifier("independent").fit(X, y), X, y


@pytest.mark.slow
def test_subgroups_and_the_challenger_are_scored_as_scikit_learn_scores_them(fitted):
    model, X, y = fitted
    train = mixed(seed=1)
    page = render_report(model, X, y, positive="ill", threshold=0.3, by="job", train=train)
    lines, risk, ill = table(page, "subgroups"), model.predict_proba(X)[:, 0], y == "ill"
    assert [line[0] for line in lines] == ["clerk", "cook", "none", "pilot", "(missing)"]
    for label, size, *_, auc, recall, _, _ in lines:
        own = X["job"].fillna("(missing)") == label
        assert int(size) == own.sum() and auc == f"{roc_auc_score(ill[own], risk[own]):.3f}"
        assert recall == f"{recall_score(ill[own], risk[own] >= 0.3):.1%}"
    rival = baselines()["logistic regression"].fit(*train).predict_proba(X)
    assert f"{log_loss(y, rival):.3f}" in table(page, "challenger")[1]


@pytest.mark.slow
def test_subgroups_name_no_rare_text_and_score_no_single_row(fitted):
    model, X, y = fitted
    by = ["Ada Lovelace", *["north"] * 139, *["south"] * 100]
    page = render_report(model, X, y, by=by)
    assert "Lovelace" not in page
    assert table(page, "subgroups")[2] == ["(other values)", "1", "too few rows to score"]
    lines = table(render_report(model, X, y, by=[f"g{i % 40}" for i in range(240)]), "subgroups")
    assert len(lines) == 21 and lines[-1][:2] == ["(other values)", "120"]


@pytest.mark.slow
def test_a_number_is_cut_at_round_edges_and_each_range_counts_its_own_rows(fitted):
    model, X, y = fitted
    pay = pd.Series(np.random.RandomState(0).lognormal(10, 1, 240), index=X.index[::-1])
    lines = table(render_report(model, X, y, by=pay), "subgroups")
    edges = [float(label.split()[-1]) for label, *_ in lines[:-1]]
    assert len(edges) == 4 and not np.any(np.mod(edges, 100))
    expected = pd.cut(pay, [0, *edges, np.inf]).value_counts(sort=False)
    assert [int(line[1]) for line in lines] == expected.tolist()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"by": "jobs"}, "'jobs' is in by"),
        ({"by": [1, 2]}, "240 rows"),
        ({"by": "job", "y": None}, "Give y"),
        ({"train": mixed()[0]}, "pair"),
        ({"train": (mixed()[0], ["ill"] * 240)}, "no row of class 'well'"),
    ],
)
def test_a_bad_argument_is_named(fitted, options, cause):
    model, X, y = fitted
    with pytest.raises(ValueError, match=cause):
        render_report(model, X, **{"y": y} | options)


@pytest.mark.slow
def test_a_wrapped_model_is_reported_with_its_threshold_training_and_drift():
    X, y = mixed()
    model = AutoGECClassifier(interactions=[("age", "smokes")], monotonic_cst={"dose": -1})
    wrapper = FixedThresholdClassifier(model, threshold=0.25, pos_label="ill").fit(X, y)
    moved = X.assign(dose=X["dose"] + 3)
    page = render_report(wrapper, moved, y)
    assert f"{np.mean(wrapper.predict(moved) == y):.1%}</strong>accuracy" in page
    assert "Held out" not in page and not re.search(r"prior: [\d.]+%", page)
    assert "<strong>240 rows" in page and "probability of ill\nnever falls as <strong>dose" in page
    assert "<strong><code>monotonic_cst=" in page
    assert table(page, "drift")[0][:2] == ["dose", f"{drift(wrapper, moved).psi.max():.3f}"]
    assert page.count('<tr class="shifted"') == 1
    pictures = [base64.b64decode(text).decode() for text in re.findall(r'base64,([^"]*)"', page)]
    assert not any("rows, with interactions" in picture for picture in pictures)


@pytest.mark.slow
def test_drift_that_chance_explains_is_not_marked():
    X, y = mixed()
    model = GECClassifier().fit(X, y)
    assert drift(model, X[:25]).psi.max() > 0.25
    assert '<tr class="shifted"' not in render_report(model, X[:25])


@pytest.mark.slow
def test_a_few_rows_are_not_named_and_a_common_greatest_value_is_its_own_range(fitted):
    model, X, y = fitted
    assert "Lovelace" not in render_report(model, X[:5], y[:5], by=["Lovelace", *["north"] * 4])
    lines = table(render_report(model, X, y, by=[*range(20), *[100] * 220]), "subgroups")
    assert [line[1] for line in lines] == ["20", "220"]
