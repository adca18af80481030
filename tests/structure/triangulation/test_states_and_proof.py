import json
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pgmpy import readwrite
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import BeliefPropagation
from pgmpy.models import DiscreteBayesianNetwork, JunctionTree
from sklearn.exceptions import NotFittedError

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.cli import main
from gecpgm.discovery import ChowLiu, check_independence
from gecpgm.structure import CliqueTree, as_graph, read_structure, validate, write_structure

STATES = {"a": 2, "b": 3, "y": 4}


def states(graph):
    return dict(graph.nodes(data="cardinality"))


@pytest.fixture
def network():
    model = DiscreteBayesianNetwork([("a", "y"), ("b", "y")])
    model.get_random_cpds(n_states=STATES, inplace=True, seed=0)
    return model


@pytest.mark.parametrize("kind", ["BIF", "XMLBIF", "NET", "UAI"])
def test_network_files_keep_their_states(network, kind, tmp_path):
    path = tmp_path / f"network.{kind.lower()}"
    path.write_text(str(getattr(readwrite, f"{kind}Writer")(network)))
    found = states(read_structure(path))
    assert found == (dict(enumerate([2, 3, 4])) if kind == "UAI" else STATES)


@pytest.mark.parametrize("name", ["g.json", "g.graphml"])
def test_states_survive_moralising_writing_and_removing_the_class(network, name, tmp_path):
    write_structure(network, tmp_path / name)
    graph = read_structure(tmp_path / name)
    assert validate(graph).table_size == math.prod(STATES.values())
    assert states(as_graph(graph, class_node="y")) == {"a": 2, "b": 3}


@pytest.mark.parametrize("sizes", [(2, 9, 2, 9), (9, 2, 9, 2)])
def test_clique_bayes_puts_the_chord_between_the_columns_with_few_states(sizes):
    X = pd.DataFrame({v: np.arange(90) % k for v, k in zip("abcd", sizes, strict=True)})
    model = CliqueBayesClassifier(nx.cycle_graph("abcd"))
    (separator,) = model.fit(X.astype("category"), np.arange(90) < 45).clique_tree_.separators
    assert X[list(separator)].nunique().tolist() == [2, 2]


def test_only_a_valid_tree_that_meets_the_bound_is_optimal():
    loop = nx.cycle_graph(5)
    assert validate(loop).optimal
    wide = validate([range(5)], graph=loop)
    assert (wide.width, wide.lower_bound, wide.optimal) == (4, 2, False)
    assert not validate([range(3)], graph=loop).optimal


def test_a_solvers_tree_gets_the_graphs_names_back(tmp_path):
    graph = nx.Graph([("b", "a"), ("b", (0, "c"))])
    graph.add_node(7)
    write_structure(graph, tmp_path / "g.gr")
    assert nx.utils.graphs_equal(read_structure(tmp_path / "g.gr"), graph)
    (tmp_path / "t.td").write_text(
        "c hi\ns td 4 2 4\nb 1 2 3\nb 2\nb 3 1\nb 4 3 4\n1 2\n2 3\n1 4\n"
    )
    tree = read_structure(tmp_path / "t.td", nodes=graph)
    assert validate(tree, graph=graph).optimal
    write_structure(tree, tmp_path / "u.td")
    again = read_structure(tmp_path / "u.td")
    assert again.cliques == tree.cliques and nx.is_tree(nx.Graph(again.edges))
    assert len(again.edges) == 2


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("g.gr", "", "expected 'p tw"),
        ("g.gr", "p tw 2 1\n1 3", "line 2: expected a vertex from 1 to 2"),
        ("g.gr", "p tw 3 2\n1 2", "2 edges are declared"),
        ("g.gr", "p tw 99999999999 0", "at most"),
        ("t.td", "s td 2 1 1\nb 1 1\nb 1 1", "listed twice"),
        ("t.td", "s td 1 1 2\nb 1 1 2", "largest bag"),
    ],
)
def test_a_malformed_pace_file_is_refused(name, text, problem, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=problem):
        read_structure(tmp_path / name)


def with_factors(*factors):
    tree = JunctionTree()
    nx.add_path(tree, [tuple(factor.variables) for factor in factors])
    tree.add_factors(*factors)
    return tree


@pytest.mark.parametrize(("names", "kind"), [("xyz", "cardinality"), ("yx", "state_names")])
def test_clashing_states_are_violations(names, kind):
    k = len(names)
    one = DiscreteFactor(["a", "b"], [1, 2], [1, 1], {"a": [0], "b": ["x", "y"]})
    other = DiscreteFactor(["b", "c"], [k, 1], [1] * k, {"c": [0], "b": list(names)})
    assert [v.kind for v in validate(with_factors(one, other)).violations] == [kind]


def test_cliques_agree_after_belief_propagation_and_not_before():
    rng = np.random.RandomState(0)
    scopes = ["abc", "cbd", "de"]
    tree = with_factors(
        *(DiscreteFactor(list(s), [2] * len(s), rng.rand(2 ** len(s))) for s in scopes)
    )
    note = validate(tree).notes[-1]
    *ends, separator, gap = note.witness
    one, other = (
        tree.get_factors(end).marginalize(set(end) - set(separator), False).normalize(False)
        for end in ends
    )
    assert note.kind == "not_calibrated"
    assert gap == pytest.approx(np.abs((one + other * -1).values).sum() / 2)
    propagation = BeliefPropagation(tree)
    propagation.calibrate()
    tree.factors = list(propagation.get_clique_beliefs().values())
    assert validate(tree).notes[-1].kind == "calibrated"


def test_repeated_bags_make_no_cycle_in_pgmpy():
    tree = CliqueTree([["a"], ["a", "b"], ["a", "c"], ["a"]], [(0, 1), (1, 2), (2, 3)])
    assert nx.is_tree(tree.to_pgmpy([DiscreteFactor([v], [2], [1, 1]) for v in "abc"]))


@pytest.mark.parametrize("kind", [ChowLiu, GECClassifier, AutoGECClassifier])
def test_a_fitted_estimator_stands_for_its_structure(kind):
    X, y = np.random.RandomState(0).normal(size=(120, 3)).cumsum(axis=1), np.arange(120) % 2
    with pytest.raises(NotFittedError):
        validate(kind())
    model = kind().fit(X, y)
    assert [v.witness for v in validate(model, features=range(4)).violations] == [(3,)]
    assert check_independence(model, X, y).equals(check_independence(model.graph_, X, y))


def test_the_command_repairs_and_writes_a_tree(tmp_path):
    broken, mended = str(tmp_path / "b.json"), str(tmp_path / "m.td")
    write_structure([["a", "b"], ["b", "c"], ["c", "a"]], broken)
    assert CliRunner().invoke(main, ["validate", broken]).exit_code == 1
    result = CliRunner().invoke(main, ["validate", broken, "--repair", "--json", "-o", mended])
    assert json.loads(result.stdout)["changes"][0]["kind"] == "grown_clique"
    assert validate(read_structure(mended), graph=read_structure(broken)).ok


def test_the_command_searches_for_a_tree(tmp_path):
    write_structure(nx.cycle_graph(6), path := str(tmp_path / "g.gr"))
    flags = ["--order", "search", "--effort", "5", "--seed", "1", "--json"]
    assert json.loads(CliRunner().invoke(main, ["validate", path, *flags]).stdout)["optimal"]
