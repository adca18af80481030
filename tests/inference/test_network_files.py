import gzip

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pgmpy import readwrite
from pgmpy.factors.discrete import DiscreteFactor, TabularCPD
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork

from gecpgm.inference import infer, read_network
from gecpgm.structure import read_structure

STATES = {"a": ["z", "y"], "b": ["p", "r", "q"], "c": ["k", "l", "m", "j"]}
HEAD = """variable a { type discrete [ 2 ] { [0-5), very old }; }
variable b { type discrete [ 3 ] { "x" "y" "z" }; }
probability ( a ) { table 0.3, 0.7; }
"""
BIF = HEAD + "probability ( b | a ) {\n([0-5)) 0.1, 0.2, 0.7;\n(very old) 0.5, 0.4, 0.1;\n}"
NET = 'node a { states = ("x" "y"); }\npotential (a) { data = (0.5 0.5); }'
XML = (
    "<BIF><VARIABLE><NAME>a</NAME><OUTCOME>x</OUTCOME></VARIABLE>\n"
    "<DEFINITION><FOR>a</FOR><TABLE>1</TABLE></DEFINITION></BIF>"
)


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return read_network(tmp_path / name)

    return read


def collider():
    rng, model = np.random.RandomState(0), DiscreteBayesianNetwork([("a", "c"), ("b", "c")])
    for child, parents in {"a": [], "b": [], "c": ["b", "a"]}.items():
        sizes = [len(STATES[v]) for v in parents]
        values = rng.dirichlet(np.ones(len(STATES[child])), int(np.prod(sizes))).T
        names = {v: STATES[v] for v in (child, *parents)}
        model.add_cpds(TabularCPD(child, len(values), values, parents, sizes, names))
    return model


def assert_same_tables(found, model):
    for cpd in model.cpds:
        own = found.get_cpds(cpd.variable)
        assert own.state_names == cpd.state_names
        axes = [own.variables.index(v) for v in cpd.variables]
        assert_allclose(own.values.transpose(axes), cpd.values, atol=1e-4)


@pytest.mark.parametrize("kind", ["BIF", "XMLBIF", "NET"])
def test_tables_written_by_pgmpy_come_back(tmp_path, kind):
    path = tmp_path / f"m.{kind.lower()}.gz"
    path.write_bytes(gzip.compress(str(getattr(readwrite, f"{kind}Writer")(collider())).encode()))
    assert_same_tables(read_network(path), collider())


@pytest.mark.parametrize("kind", ["bif", "bifxml", "net"])
def test_tables_written_by_pyagrum_come_back(tmp_path, kind):
    gum = pytest.importorskip("pyagrum")
    network = gum.fastBN("a{z|y}->c{k|l|m|j}<-b{p|r|q}")
    for cpd in collider().cpds:
        for at in np.ndindex(cpd.values.shape):
            network.cpt(cpd.variable)[dict(zip(cpd.variables, at, strict=True))] = cpd.values[at]
    gum.saveBN(network, str(tmp_path / f"m.{kind}"))
    assert_same_tables(read_network(tmp_path / f"m.{kind}"), collider())


@pytest.mark.slow
def test_a_whole_bif_table_is_read_as_pgmpy_reads_it(read):
    text = str(readwrite.BIFWriter(collider()))
    entries = ", ".join(map(str, collider().get_cpds("c").values.ravel()))
    text = (
        text[: text.index("probability ( c")]
        + f"probability ( c | b, a ) {{\n table {entries};\n}}\n"
    )
    assert_same_tables(read("m.bif", text), readwrite.BIFReader(string=text).get_model())


def test_a_default_fills_the_other_rows_and_states_keep_brackets_and_spaces(read):
    short = HEAD + "probability ( b | a ) { (very old) 0.5 0.4 0.1; default 0.1 0.2 0.7; }"
    for text in (BIF, short):
        cpd = read("m.bif", text).get_cpds("b")
        assert cpd.state_names == {"a": ["[0-5)", "very old"], "b": ["x", "y", "z"]}
        assert cpd.values.T.tolist() == [[0.1, 0.2, 0.7], [0.5, 0.4, 0.1]]


def test_the_last_variable_of_a_uai_table_runs_fastest(read):
    model = DiscreteMarkovNetwork([("a", "b")])
    model.add_factors(factor := DiscreteFactor(["b", "a"], [3, 2], np.arange(6.0)))
    (found,) = read("m.uai", str(readwrite.UAIWriter(model))).factors
    assert found.variables == [1, 0] and found.values.tolist() == factor.values.tolist()
    bayes = read("b.uai", "BAYES 2 3 2  2 1 1 2 1 0  2 .25 .75  6 .1 .2 .7 .5 .4 .1")
    assert list(bayes) == [0, 1] and list(bayes.edges) == [(1, 0)]
    assert_allclose(infer(bayes).marginal(0), [0.4, 0.35, 0.25])


def test_a_constant_and_a_variable_without_a_factor_count_in_z(read):
    found = infer(read("m.uai", "MARKOV 2 3 2  2 0 1 1  1 5  2 1 6"))
    assert np.exp(found.log_z) == pytest.approx(3 * 5 * 7)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.bif", BIF.replace("0.5, 0.4", "0.9"), "line 6: expected 3 entries; found 2"),
        ("m.bif", BIF.replace("(very old)", "//"), r"line 4: .*no row for \(very old\)"),
        ("m.bif", BIF.replace("(very old)", "(old)"), "line 6: 'a' has no state 'old'"),
        ("m.bif", BIF.replace("(very old)", "([0-5))"), "line 6: .*given twice"),
        ("m.bif", BIF.replace("0.4", "0.9"), "line 4: .*'b' given .*very old.* sum to 1.5"),
        ("m.bif", BIF.replace("0.3, 0.7", "-1, 2"), "line 3: .*none negative"),
        ("m.bif", BIF.replace("[ 3 ]", "[ 4 ]"), "line 2: 'b' lists 3 states, not 4"),
        ("m.bif", BIF + "\nprobability ( a ) { table 1 0; }", "line 8: .*second table"),
        ("m.net", NET.replace("0.5 0.5", "1"), "line 2: expected 2 entries; found 1"),
        ("m.net", NET.replace('"y"', '"x"'), "line 1: .*two states of the same name"),
        ("m.xml", XML.replace(">1<", ">1 0<"), "line 2: expected 1 entries; found 2"),
        ("m.uai", "BAYES\n2\n2 2\n1 1 0 2 1 0", "line 3: variable 1 has no table"),
    ],
)
def test_a_bad_table_is_named_by_its_line_and_its_graph_still_reads(
    read, tmp_path, name, text, message
):
    with pytest.raises(ValueError, match=f"{name}, {message}"):
        read(name, text)
    assert len(read_structure(tmp_path / name))


def test_a_file_without_tables_is_refused(read):
    with pytest.raises(ValueError, match=r"ends in one of \.bif"):
        read("m.json", "[]")
