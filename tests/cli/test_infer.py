import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from gecpgm.cli import main

# A loop, whose factors meet the variables in another order than the file declares them.
LOOP = "MARKOV 3 2 3 2  3 2 2 1 2 1 0 2 0 2  6 1 2 3 4 5 9  6 7 1 2 2 1 3  4 4 1 2 3"
JOINT = np.einsum(
    "cb,ba,ac->abc", [[1, 2, 3], [4, 5, 9]], [[7, 1], [2, 2], [1, 3]], [[4, 1], [2, 3]]
)
BIF = """variable co2 { type discrete [ 2 ] { <7.5, >=7.5 }; }
variable ill { type discrete [ 2 ] { no, yes }; }
probability ( ill ) { table 0.5, 0.5; }
probability ( co2 | ill ) { (no) 1, 0; (yes) 0.2, 0.8; }"""


def run(flags, code=0):
    result = CliRunner().invoke(main, f"infer {flags}", catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"m.uai": LOOP, "m.bif": BIF, "two": "2\n1 0 1\n1 0 0", "bad": "1\n1 3"}
    for name, text in files.items():
        Path(name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize("evidence", ["1 2 0", "1\n2 0\n", "1\n1 2 0\n", "1\n1\n2 0"])
def test_uai_results_agree_with_enumeration_in_the_order_of_the_file(evidence):
    Path("e").write_text(evidence)
    joint, found = JOINT * [1, 0], {}
    for task in ("PR", "MAR", "MAP"):
        run(f"m.uai --evidence e --uai {task} -o out")
        heading, *numbers = Path("out").read_text().split()
        found[heading] = list(map(float, numbers))
    p = joint / joint.sum()
    assert_allclose(found["PR"], [np.log10(joint.sum())])
    assert_allclose(found["MAR"], [3, 2, *p.sum((1, 2)), 3, *p.sum((0, 2)), 2, 1, 0])
    assert found["MAP"] == [3, *np.unravel_index(p.argmax(), p.shape)]


def test_evidence_and_variables_are_given_by_name():
    found = json.loads(run("m.bif -e co2=>=7.5 --variable ill --json").stdout)
    assert found["marginals"] == {"ill": {"no": 0, "yes": 1}}
    assert found["log_z"] == pytest.approx(np.log(0.4)) and found["bound"] == "exact"
    assert "ill  no: 0.5000  yes: 0.5000" in run("m.bif").stdout
    best = json.loads(run("m.bif --most-probable --json").stdout)
    assert best == {"most_probable": {"co2": "<7.5", "ill": "no"}}


@pytest.mark.slow
def test_an_approximation_says_how_it_stands():
    assert "an upper bound" in run("m.uai --approximation tree_reweighted").stdout
    result = run("m.uai --approximation bethe --max-iter 1")
    assert "not converged" in result.stdout and "--max-iter" in result.stderr


@pytest.mark.slow
def test_the_picture_compares_approximations():
    run("m.uai --plot p.svg")
    assert "tree_reweighted" in Path("p.svg").read_text()
    run("m.uai --plot p.svg --compare convex_bethe")
    assert "tree_reweighted" not in Path("p.svg").read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("m.bif -e ill=maybe", "--evidence: 'ill' has no state 'maybe'"),
        ("m.bif -e il=no", "--evidence: the network has no variable 'il'"),
        ("m.bif -e absent.evid", "--evidence takes NAME=STATE or a file"),
        ("m.bif -e ill=no -e ill=yes", "--evidence gives 'ill' two states"),
        ("m.bif -e ill=no -e co2=>=7.5", "is impossible"),
        ("m.uai -e two", "--evidence two: the file holds 2 samples"),
        ("m.uai -e bad", "--evidence bad, line 2: expected a state of variable 1 below 3"),
        ("m.uai --variable 3", "--variable: the network has no variable '3'"),
        ("m.uai -o out", "give --uai"),
        ("m.uai --uai PR -o m.uai", "is also an input"),
        ("m.uai --uai PR --json", "neither --json"),
        ("m.uai --compare bethe", "what --plot draws"),
    ],
)
def test_errors_name_flags(flags, message):
    assert message in run(flags, 2).stderr
