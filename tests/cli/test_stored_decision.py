import io

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import FixedThresholdClassifier

from gecpgm import GECClassifier, load, save
from tests.cli.test_commands import run
from tests.examples import mixed, numbers

X, y = mixed(120)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.join(y).to_csv("t.csv", index=False)


def predicted(flags=""):
    return pd.read_csv(io.StringIO(run(f"predict m.gec t.csv {flags}").stdout))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["auto", "gec", "bayes"])
def test_the_file_keeps_the_decision_until_the_model_is_fitted_again(model):
    run(f"fit t.csv -t outcome -o m.gec --model {model} --positive ill --threshold 0.2")
    found, loaded = predicted(), load("m.gec")
    assert (found["prediction"] == "ill").equals(found["p_ill"] >= 0.2)
    assert found["p_ill"].between(0.2, 0.5).any()
    assert_array_equal(loaded.predict(X), found["prediction"])
    loaded.fit(X, y)
    assert_array_equal(loaded.predict(X) == "ill", loaded.predict_proba(X)[:, 0] > 0.5)


def test_flags_override_the_stored_decision_whose_threshold_is_for_its_own_class():
    run("fit t.csv -t outcome -o m.gec --model gec --positive well --threshold 0.8")
    for flags, label, least in [
        ("--threshold 0.3", "well", 0.3),
        ("--positive well", "well", 0.8),
        ("--positive ill", "ill", 0.5),
        ("--positive ill --threshold 0.7", "ill", 0.7),
    ]:
        found = predicted(flags)
        assert (found["prediction"] == label).equals(found[f"p_{label}"] >= least)


def test_a_stored_class_lets_a_threshold_stand_alone_among_many_classes():
    rows, labels = numbers(150, n_classes=3)
    rows.assign(y=labels).to_csv("t.csv", index=False)
    run("fit t.csv -t y -o m.gec --model gec --positive 0")
    found = predicted("--threshold 0.1")
    assert (found["prediction"] == 0).equals(found["p_0"] >= 0.1)


@pytest.mark.slow
def test_the_commands_take_a_threshold_classifier():
    wrapper = FixedThresholdClassifier(GECClassifier(), threshold=0.234, pos_label="ill").fit(X, y)
    save(wrapper, "m.gec")
    assert_array_equal(predicted()["prediction"], wrapper.predict(X))
    run("report m.gec t.csv -o r.html")
    with open("r.html", encoding="utf-8") as page:
        assert "0.234" in page.read()
