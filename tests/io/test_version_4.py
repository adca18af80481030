"""Files of format version 4 give what they gave when they were written."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gecpgm import load, save
from tests.io import test_version_2 as version_2
from tests.io import test_version_3 as version_3
from tests.io.test_version_1 import differences, plain

FIXTURES = Path(__file__).parent / "version-4"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.gec"))


def sales():
    rng, n = np.random.RandomState(0), 6000
    shop = rng.randint(30, size=n)
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, n),
            "months": rng.randint(-10, 60, n).clip(-1),
            "made": pd.date_range("2024-01-01", periods=n, freq="h"),
            "shop": [f"shop {each}" for each in shop],
            "score": rng.normal(size=n),
            "margin": rng.normal(size=n),
        }
    )
    odds = 2 * (X["amount"] > 100) + 2 * (X["months"] < 0) + X["months"] / 30 + X["score"]
    odds += (
        (X["made"].dt.day_of_week > 4) + rng.normal(size=30)[shop] * X["margin"] + np.arange(n) / n
    )
    asked = X[:24].assign(made=pd.date_range("2024-07-01", periods=24, freq="5D"))
    return X, odds + rng.logistic(size=n) > 2.5, asked


DATA = version_2.DATA | {"sales": sales}


def observe(model, X, y, asked):
    seen = version_3.observe(model, X, y, asked)
    if "explain" in seen and hasattr(model, "predict_interval"):
        seen["predict_interval"] = plain(model.predict_interval(asked))
    return seen


def records():
    return json.loads((FIXTURES / "observed.json").read_text(encoding="utf-8"))


def test_every_file_has_a_record_and_every_record_a_file():
    assert NAMES and sorted(records()) == NAMES


@pytest.mark.filterwarnings("ignore::gecpgm.data.ColumnWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_file_gives_all_that_it_gave_also_once_saved_again(name, tmp_path):
    record = records()[name]
    save(model := load(FIXTURES / f"{name}.gec"), tmp_path / "again.gec")
    for each in (model, load(tmp_path / "again.gec")):
        found = observe(each, *DATA[record["data"]]())
        assert list(differences(*map(version_2.untied, (found, record["observed"])))) == []


def test_the_files_hold_what_version_4_added():
    model = load(FIXTURES / "auto-primitives.gec")
    assert {"step", "code", "day of the week"} <= set(model.summary().terms["kind"])
    assert ("shop", "margin") in model.interactions_ and model.additive_model_.horizons
