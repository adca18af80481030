from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_commands import run
from tests.examples import mixed


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = mixed(120)
    X[["job"]].join(y).to_csv("train.csv", index=False)
    X = X.replace("pilot", "diver").assign(region=np.tile(["North", "north", "Wessex"], 40))
    X.join(y).to_csv("test.csv", index=False, sep=";", decimal=",")
    X.to_csv("unlabelled.csv", index=False)
    run("fit train.csv -t outcome -o m.gec --model gec")


def page(flags):
    run(f"report m.gec test.csv {flags}")
    return Path("report.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by", "shown"), [("REGION", "Wessex"), ("age", "up to"), ("job", "diver")]
)
def test_by_takes_any_column_of_the_file(by, shown):
    assert f">{shown}" in page(f"--by {by}")


@pytest.mark.slow
def test_train_adds_a_challenger():
    assert "ogistic regression" in page("--train train.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("test.csv --by regoin", "regoin"),
        ("unlabelled.csv --by region", "no column 'outcome'"),
        ("test.csv --train unlabelled.csv", "unlabelled.csv has no column 'outcome'"),
        ("test.csv --train train.csv -o train.csv", "also an input"),
    ],
)
def test_mistakes_are_named(flags, message):
    assert message in run(f"report m.gec {flags}", 2).stderr
