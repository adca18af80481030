"""Soft evidence, marginal MAP, rows of evidence, whole factors and "auto", against enumeration."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from gecpgm.cli import main
from gecpgm.inference import infer, infer_rows, most_probable, propagation, queries, read_network
from gecpgm.structure import CliqueTree, join_graph, thin_junction_tree
from gecpgm.structure.libraries.pgmpy_models import states_of, tables_of
from tests.inference.networks import grid, ising, marginal, markov, random_model

quick = settings(derandomize=True, deadline=None, max_examples=25)
seeds = given(st.integers(0, 999))


def noisy_or(seed, n_causes=8, n_effects=12):
    """Tables of four variables with zeros, on which plain messages run away."""
    rng, tables = np.random.RandomState(seed), [((v,), [0.98, 0.02]) for v in range(n_causes)]
    for _ in range(n_effects):
        absent = np.einsum("i,j,k", *([1, p] for p in rng.rand(3)))
        tables.append((tuple(rng.choice(n_causes, 3, replace=False).tolist()), 1 - absent))
    return markov(tables)


@quick
@seeds
def test_soft_evidence_is_one_more_factor(seed):
    states = states_of(model := random_model(seed)[0])
    v, w = min(states), max(states)
    weights = np.random.RandomState(seed).rand(len(states[v]))
    expected = marginal(markov([*tables_of(model), ((v,), weights)], states), [w])
    found = infer(model, likelihoods={v: dict(zip(states[v][::-1], weights[::-1]))})
    assert_allclose(found.marginal(w), expected)


@quick
@seeds
def test_marginal_map_maximises_the_marginal(seed):
    states = states_of(model := random_model(seed)[0])
    wanted = list(states)[::2]
    found, table = most_probable(model, variables=wanted), np.ravel(marginal(model, wanted))
    cells = list(itertools.product(*map(states.get, wanted)))
    assert list(found) == wanted
    assert table[cells.index(tuple(found.values()))] == pytest.approx(table.max())


@quick
@seeds
def test_rows_with_gaps_are_answered_as_each_alone(seed):
    states, rng = states_of(model := random_model(seed)[0]), np.random.RandomState(seed)
    rows = pd.DataFrame(
        {v: [own[k] for k in rng.randint(len(own), size=5)] for v, own in states.items()},
        dtype=object,
    )
    rows = rows.iloc[:, ::2]
    rows = rows.mask((rng.rand(*rows.shape) < 0.4) & (np.arange(rows.shape[1]) > 0))
    found = infer_rows(model, rows, list(states))
    for i, row in rows.iterrows():
        beliefs = infer(model, evidence=row.dropna().to_dict())
        assert_allclose(
            found.loc[i], np.concatenate([beliefs.marginal(v) for v in states]), atol=1e-12
        )


def test_an_impossible_row_is_nan_and_the_others_are_answered():
    model = markov([("ab", np.eye(2)), ("bc", [[3, 1], [1, 1]])])
    with pytest.warns(UserWarning, match="impossible in 1 of 2 rows"):
        found = infer_rows(model, pd.DataFrame({"a": [0, 0], "b": [0, 1]}), ["c"])
    assert_allclose(found, [[0.75, 0.25], [np.nan, np.nan]])


def test_much_evidence_does_not_underflow():
    children = [(("y", i), [[1, 1e-6], [1e-6, 1]]) for i in range(200)]
    rows = pd.DataFrame([np.arange(200) // 100])
    assert_allclose(infer_rows(markov([("y", [3, 7]), *children]), rows, ["y"]), [[0.3, 0.7]])
    tiny = [("ah", [[1, 1], [1e-200, 1e-200]])] * 2
    assert most_probable(markov([*tiny, ("a", [1e-250, 1e250])]), variables=["a"]) == {"a": 1}


def test_a_users_own_tree_is_used(monkeypatch):
    model, used = ising(nx.cycle_graph(4), 1), []
    monkeypatch.setattr(queries, "refuse_if_too_wide", lambda tree, *_: used.append(tree.width))
    infer(model), infer(model, whole := CliqueTree([(0, 1, 2, 3)]))
    infer_rows(model, pd.DataFrame({0: [1]}), [2], tree=whole)
    assert used == [2, 3, 3]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@quick
@seeds
def test_larger_factors_stay_whole_and_nothing_runs_away(seed):
    exact = infer(model := noisy_or(seed)).log_z
    reweighted = infer(model, "tree_reweighted")
    assert reweighted.bound == "upper" and reweighted.log_z > exact - 1e-4
    assert abs(infer(model, lambda graph: join_graph(graph, 4)).log_z - exact) < 5
    assert all(abs(infer(model, "bethe", max_iter=n).log_z - exact) < 10 for n in (45, 200, 2000))
    cliques = list(map(set, thin_junction_tree(model, 2).cliques))
    assert max(map(len, cliques)) == 3 and any(
        set(f.variables) in cliques for f in model.factors[8:]
    )


def test_auto_is_exact_if_it_can_be_and_else_says_what_it_did(monkeypatch):
    exact = infer(model := ising(grid(8), 1), "auto", time_budget=20)
    assert (exact.bound, exact.method) == ("exact", "junction tree")
    monkeypatch.setattr(propagation, "MAX_ENTRIES", 2000)
    found = infer(model, "auto")
    assert found.bound is None and found.method.startswith("join graph of width")
    assert np.mean([abs(found.marginal(v) - exact.marginal(v)).max() for v in model]) < 0.01


def test_no_impossible_state_is_returned():
    ring = markov([(edge, 1 - np.eye(3)) for edge in nx.cycle_graph(5).edges])
    try:
        state = most_probable(ring, "bethe")
    except ValueError as error:
        assert "no state of positive probability" in str(error)
    else:
        assert all(state[u] != state[v] for u, v in ring.edges)


def test_a_wrong_cpd_is_refused_by_name():
    model = DiscreteBayesianNetwork([("a", "b")])
    prior = TabularCPD("a", 2, [[0.9], [0.1]])
    model.add_cpds(prior, TabularCPD("b", 2, [[0.9, 0.1], [0.3, 0.7]], ["a"], [2]))
    with pytest.raises(ValueError, match="of 'b' do not sum to 1"):
        infer(model)
    model.cpds[1] = TabularCPD("b", 2, [[0.5], [0.5]])
    with pytest.raises(ValueError, match=r"'b' has the parents \{\}, but the graph gives it \{a\}"):
        infer(model)


def test_a_table_past_two_to_the_63_is_refused_by_the_limit():
    model = markov([(edge, np.ones((300, 300))) for edge in nx.complete_graph(9).edges])
    with pytest.raises(ValueError, match=r"needs 10\^22.3 table entries"):
        infer(model)


def test_files_of_other_tools(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return read_network(tmp_path / name)

    values = "".join(f"<VALUE>{k}</VALUE>" for k in range(3))
    old = "".join(f"<VARIABLE><NAME>{v}</NAME>{values}</VARIABLE>" for v in "ab")
    old += "<PROBABILITY><FOR>a</FOR><TABLE>1 0 0</TABLE></PROBABILITY><PROBABILITY><FOR>b</FOR>"
    old += "<GIVEN>a</GIVEN><TABLE>0 0 1 1 0 0 0 1 0</TABLE></PROBABILITY>"
    assert most_probable(read("a.xml", f"<BIF><NETWORK>{old}</NETWORK></BIF>"))["b"] == "1"
    net = 'node a { states = ("" ""); state_values = (0 5); } potential (a) { data = (0 1); }'
    assert most_probable(read("a.net", net)) == {"a": "5"}
    bif = "variable a { type discrete [2] {n, y}; } Some notes. probability (a) { table 0, 1; }"
    assert most_probable(read("a.bif", bif)) == {"a": "y"}
    with pytest.raises(ValueError, match="pyAgrum"):
        read("a.uai", "BAYES\n3\n2 2 2\n3\n1 0 # a\n1 1 # b\n3 0 1 2 # c\n")


def test_the_command_takes_soft_evidence_and_finds_a_marginal_map(tmp_path):
    (path := tmp_path / "a.uai").write_text("MARKOV 2 2 2 1 2 0 1 4 4 0 3 3")

    def run(*words):
        return CliRunner().invoke(main, ["infer", str(path), "--variable", "0", *words]).output

    assert run("--most-probable").endswith("0  0\n") and run("--marginal-map").endswith("0  1\n")
    assert "0: 0.5714" in run("--likelihood", "1=1,0", "--approximation", "auto")
