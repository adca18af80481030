"""Files of format version 3 give what they gave when they were written."""

import json
from pathlib import Path

import pytest

from gecpgm import load, save
from gecpgm.estimators.decisions import with_decision
from gecpgm.evaluation import drift
from tests.io import test_version_2 as version_2
from tests.io.test_version_1 import differences, plain

FIXTURES = Path(__file__).parent / "version-3"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.gec"))


def observe(model, X, y, asked):
    classifier, decision = with_decision(model)
    seen = version_2.observe(classifier, X, y, asked) | {"decision": plain(decision)}
    if decision.threshold is not None:
        seen["decided"] = plain(model.predict(X))
    if "explain" in seen:
        seen["drift"] = plain(drift(model, X[:20]))
    return seen


def records():
    return json.loads((FIXTURES / "observed.json").read_text(encoding="utf-8"))


def test_every_file_has_a_record_and_every_record_a_file():
    assert NAMES and sorted(records()) == NAMES


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gecpgm.data.ColumnWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_file_gives_all_that_it_gave_also_once_saved_again(name, tmp_path):
    record = records()[name]
    save(model := load(FIXTURES / f"{name}.gec"), tmp_path / "again.gec")
    for each in (model, load(tmp_path / "again.gec")):
        found = observe(each, *version_2.DATA[record["data"]]())
        assert list(differences(*map(version_2.untied, (found, record["observed"])))) == []
