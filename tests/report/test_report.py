import base64
import re
from xml.etree import ElementTree

import pytest
from sklearn.naive_bayes import GaussianNB

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.report import render_report
from tests.examples import mixed


def test_the_page_is_self_contained_and_users_text_stays_text():
    X, y = mixed()
    X, y = (
        X.rename(columns={"age": "<b>", "job": "$x_1$"}),
        y.replace({"ill": "<script>alert(1)</script>"}),
    )
    page = render_report(AutoGECClassifier().fit(X, y), X, y)
    assert "<b>" not in page and "<script" not in page and "&lt;b&gt; &times; smokes" in page
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(sources) == 7 and all(source.startswith("data:image/svg+xml") for source in sources)
    network = ElementTree.fromstring(base64.b64decode(sources[-1].split(",")[1]))
    assert {"<b>", "$x_1$"} <= set(network.itertext())


@pytest.mark.parametrize("model", [CliqueBayesClassifier(), GECClassifier(estimator=GaussianNB())])
def test_sections_without_content_are_left_out(model):
    X, y = mixed()
    assert "Confusion" in render_report(model.fit(X, y), X, y)
    page = render_report(model, X)
    assert "Structure" in page and "Confusion" not in page and "Strongest" not in page


def test_the_page_names_a_triple_and_says_what_an_edge_is():
    X, y = mixed()
    page = render_report(AutoGECClassifier(interactions=[("age", "dose", "smokes")]).fit(X, y), X)
    assert "age &times; dose &times; smokes" in page and "two features that interact" in page
    assert "There is no edge" in render_report(AutoGECClassifier(interactions=0).fit(X, y), X)
