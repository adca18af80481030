import io
import json
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from gecpgm import AutoGECClassifier, load
from gecpgm.cli import main
from tests.examples import as_sets, mixed, numbers


def run(command, code=0, **options):
    result = CliRunner().invoke(main, command, catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = mixed(120)
    X.join(y).to_csv("train.csv", index=False)
    X, y = numbers(400)
    X.assign(y=y).to_csv("chain.csv", index=False)
    return tmp_path


@pytest.mark.slow
def test_help_has_examples_and_imports_nothing_heavy():
    code = (
        "import sys\nfrom gecpgm.cli import main\n"
        "for name in ['', *main.commands]: main([*name.split(), '--help'], standalone_mode=False)\n"
        "print({'numpy', 'pandas', 'pgmpy', 'sklearn'} & set(sys.modules))"
    )
    shown = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert shown.count("Examples:") == 1 + len(main.commands) and shown.endswith("set()\n")


def test_every_flag_has_help_that_says_if_it_repeats():
    for command in main.commands.values():
        for flag in (p for p in command.params if p.param_type_name == "option"):
            assert flag.help.endswith(".") and flag.multiple == ("Repeatable" in flag.help)


@pytest.mark.slow
def test_the_demo_shows_its_fits_and_scores_beside_the_baselines():
    shown = run("demo --data wine").stdout
    assert "main effects" in shown and "naive Bayes" in shown and "logistic regression" in shown
    assert (
        min(row["accuracy"] for row in json.loads(run("demo --data wine --json").stdout)["scores"])
        > 0.85
    )


@pytest.mark.slow
def test_fit_then_predict_equals_the_python_api():
    shown = run("fit train.csv --target OUTCOME -o m.gec").stdout
    assert "Held-out figures" in shown and "job     category" in shown
    X, y = mixed(120)
    new = (
        X.iloc[::-1, ::-1]
        .rename(columns=str.upper)
        .assign(extra=1, id=[f"{i:04}" for i in range(120)])
    )
    found = pd.read_csv(
        io.StringIO(run("predict m.gec - --id id", input=new.to_csv(index=False)).stdout),
        dtype={"id": str},
    )
    model = AutoGECClassifier().fit(X, y)
    assert list(found) == ["id", "prediction", "p_ill", "p_well"] and found["id"][7] == "0007"
    assert_allclose(found[["p_ill", "p_well"]], model.predict_proba(X)[::-1], atol=1e-9)
    assert found["prediction"].tolist() == model.predict(X)[::-1].tolist()


@pytest.mark.slow
def test_the_demo_shows_the_graph_of_the_model_that_it_scores():
    X, y = load_digits(return_X_y=True, as_frame=True)
    X, _, y, _ = train_test_split(X, y, train_size=0.3, stratify=y, random_state=0)
    printed = json.loads(run("demo --data digits --json").stdout)
    shown = [tuple(row["columns"]) for row in printed["interactions"]]
    assert printed["all_pairs"] and shown == AutoGECClassifier().fit(X, y).interactions_


def kept(flags, data="train.csv -t outcome"):
    summary = json.loads(run(f"fit {data} -o m.gec --json {flags}").stdout)
    (chosen,) = (row for row in summary["path"] if row["chosen"])
    assert chosen["n_interactions"] == len(summary["interactions"])
    return as_sets(row["columns"] for row in summary["interactions"])


@pytest.mark.slow
def test_flags_limit_the_interactions_that_fit_keeps():
    planted = frozenset(["age", "smokes"])
    assert kept("--interactions 1") == {planted}
    assert len(kept("--interactions all")) == 6
    assert not any(planted <= columns for columns in kept("--forbidden-edge AGE,smokes"))
    assert kept("--interactions 0") == kept("--max-clique-size 1") == set()


def test_named_interactions_may_be_triples_and_hold_commas():
    pd.read_csv("train.csv").rename(columns={"dose": "dose, mg"}).to_csv("t.csv", index=False)
    found = kept(
        """--interactions '"dose, mg",age,smokes' --interactions job,age""", "t.csv -t outcome"
    )
    assert found == as_sets([("dose, mg", "age", "smokes"), ("job", "age")])


@pytest.mark.slow
def test_fit_stays_short_for_a_thousand_pairs():
    X, y = numbers(60, [f"x{j}" for j in range(50)])
    X.assign(y=y).to_csv("wide.csv", index=False)
    shown = run("fit wide.csv -t y -o m.gec --interactions all").stdout
    lines = shown[shown.index("all pairs, taken together (1,225 in all)") :].splitlines()
    assert len(lines) < 45 and max(map(len, lines)) <= 100 and "all pairs" in shown


@pytest.mark.slow
def test_interaction_search_feeds_a_smooth_gec():
    X, y = mixed(400)
    X.join(y).to_csv("t.csv", index=False)
    flags = "t.csv -t outcome --learner interactions --interactions 1"
    (edge,) = json.loads(run(f"learn {flags}").stdout)["edges"]
    assert set(edge[:2]) == {"age", "smokes"}
    run(f"fit {flags} -o m.gec --model gec --basis smooth")
    model = load("m.gec")
    assert model.basis == "smooth" and as_sets(model.graph_.edges) == as_sets([("age", "smokes")])


def test_a_formula_in_a_label_or_an_id_stays_text():
    pd.DataFrame({"x": [0, 9] * 5, "id": "@SUM(A1)", "y": ["=1+1", "-1"] * 5}).to_csv(
        "t.csv", index=False
    )
    run("fit t.csv -t y -o m.gec --model gec --ignore id")
    rows = [line.split(",")[:2] for line in run("predict m.gec t.csv --id id").stdout.splitlines()]
    assert rows[1:3] == [["'@SUM(A1)", "'=1+1"], ["'@SUM(A1)", "-1"]]
    assert (
        json.loads(run("predict m.gec t.csv --json").stdout.splitlines()[0])["prediction"] == "=1+1"
    )


def test_a_learned_structure_feeds_networkx_validate_and_fit():
    run("learn chain.csv -t y -o g.graphml")
    assert as_sets(nx.read_graphml("g.graphml").edges) == as_sets(["ab", "bc", "cd", "de"])
    assert "contradicts none" in run("validate g.graphml --data chain.csv -t y").stdout
    summary = json.loads(
        run("fit chain.csv -t y -o m.gec --model bayes --structure g.graphml --json").stdout
    )
    assert (
        as_sets(summary["cliques"])
        == as_sets(load("m.gec").clique_tree_.cliques)
        == as_sets(["ab", "bc", "cd", "de"])
    )


def test_validate_exits_with_1_on_a_violation(folder):
    (folder / "loop.json").write_text('[["a", "b"], ["b", "c"], ["c", "a"]]')
    assert "running_intersection" in run("validate loop.json", code=1).stdout
    (folder / "cut.json").write_text('[["A", "B"], ["c", "d"], ["d", "e"]]')
    run("validate cut.json")
    first = json.loads(run("validate cut.json --data chain.csv -t y --json", code=1).stdout)[
        "dependent_pairs"
    ][0]
    assert (first["u"], first["v"]) == ("b", "c")


@pytest.mark.slow
def test_evaluate_scores_three_models_and_draws_a_curve(folder):
    found = json.loads(
        run("evaluate chain.csv -t y --model gec --folds 2 --plot c.svg --json").stdout
    )
    assert [row["model"] for row in found["scores"]] == [
        "GECClassifier",
        "naive Bayes",
        "logistic regression",
    ]
    assert len(found["learning_curve"]) == 15 and "training rows" in (folder / "c.svg").read_text()


@pytest.mark.slow
def test_report_writes_a_page_with_or_without_labels(folder):
    run(
        "fit train.csv -t outcome -o m.gec --model gec --learner thin "
        "--max-clique-size 3 --basis quadratic"
    )
    run("report m.gec train.csv -o r.html")
    assert "Confusion" in (folder / "r.html").read_text()
    mixed(20)[0].to_csv("new.csv", index=False)
    assert "no column 'outcome'" in run("report m.gec new.csv -o r.html").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit train.csv -t outcom -o new.gec", "Did you mean 'outcome'"),
        ("fit train.csv -t outcome -o train.csv", "also an input"),
        ("fit train.csv -t outcome -o nowhere/new.gec", "no folder nowhere"),
        ("fit train.csv -t outcome -o new.gec --basis spline", "--basis needs --model gec"),
        ("fit train.csv -t outcome -o n --basis smooth", "--basis needs --model gec"),
        ("evaluate train.csv -t outcome --model gec --interactions 0", "--interactions needs"),
        (
            "evaluate train.csv -t outcome --model bayes --max-clique-size 2",
            "--max-clique-size needs",
        ),
        (
            "learn train.csv -t outcome --learner random --forbidden-edge age,job",
            "edge needs --learner",
        ),
        (
            "learn train.csv -t outcome --learner interactions --interactions all",
            "auto or a number",
        ),
        ("fit train.csv -t outcome -o n --interactions -1", "--interactions takes"),
        ("fit train.csv -t outcome -o n --interactions age,AGE", "different columns"),
        ("fit train.csv -t outcome -o n --forbidden-edge age,dos", "Did you mean 'dose'"),
        (
            "fit train.csv -t outcome -o n --interactions all --max-clique-size 2",
            "--max-clique-size is",
        ),
        ("fit train.csv -t dose -o new.gec", "looks like a measurement"),
        ("predict m.gec chain.csv -o out.csv", "no column 'age', 'dose', 'job', 'smokes'"),
        ("predict train.csv train.csv", "not a gecpgm model file"),
        ("validate train.csv", "line 1"),
    ],
)
def test_a_mistake_prints_one_line_and_changes_no_file(command, message, folder):
    run("fit train.csv -t outcome -o m.gec --model gec")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = run(command, code=2)
    assert message in result.stderr and len(result.stderr.splitlines()) == 1 and not result.stdout
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_collapse_is_told_once_and_convex_counts_mend_it():
    rng = np.random.RandomState(0)
    y = rng.randint(2, size=300)
    copies = (2 * y + rng.normal(size=300))[:, None] + 0.3 * rng.normal(size=(300, 6))
    pd.DataFrame(copies, columns=list("abcdef")).assign(y=y).to_csv("copies.csv", index=False)
    nx.write_graphml(nx.complete_graph("abcdef"), "pairs.graphml")
    fit = "fit copies.csv -t y -o m.gec -q --model gec --structure pairs.graphml --approximation"
    assert run(f"{fit} bethe").stderr.count("worse than the class prior") == 1
    assert "Note" not in run(f"{fit} convex_kikuchi").stderr


def test_predict_notes_values_far_outside_the_training_range_once_a_column():
    run("fit train.csv -t outcome -o m.gec --model gec")
    rows = pd.read_csv("train.csv")
    rows.loc[[3, 90], "dose"] = 99_999_999
    rows.to_csv("new.csv", index=False)
    notes = run("predict m.gec new.csv").stderr
    assert notes.count("far outside") == 1 and "'dose': 2 values" in notes
