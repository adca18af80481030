import gzip

import networkx as nx
import pytest
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.readwrite import BIFWriter, NETWriter, XMLBIFWriter

from gecpgm.structure import bethe, read_structure, write_structure
from tests.examples import as_sets

UAI = "MARKOV\n3\n2 2 2\n2\n2 0 1\n1 2\n4\n1 6.0e-05 1 1\n2\n.5 .5\n"


@pytest.mark.parametrize("name", ["g.json", "g.graphml", "g.edgelist", "g.csv", "g.tsv.gz"])
def test_a_graph_survives_writing_and_reading(tmp_path, name):
    graph = nx.Graph([("mean radius", 'a,"b"'), ('a,"b"', "#größe")])
    graph.add_node("alone")
    write_structure(graph, tmp_path / name)
    found = read_structure(tmp_path / name)
    assert set(found) == set(graph) and as_sets(found.edges) == as_sets(graph.edges)


def test_networkx_and_gecpgm_read_each_others_files(tmp_path):
    graph = nx.Graph([("a", "b", {"weight": 0.5}), ("b", "c", {"weight": 2.0})])
    write_structure(graph, tmp_path / "ours.graphml")
    nx.write_edgelist(graph, tmp_path / "theirs.edgelist")
    for found in (
        nx.read_graphml(tmp_path / "ours.graphml"),
        read_structure(tmp_path / "theirs.edgelist"),
    ):
        assert nx.utils.edges_equal(found.edges(data=True), graph.edges(data=True))


@pytest.mark.parametrize(
    ("name", "writer"), [("n.bif", BIFWriter), ("n.xml", XMLBIFWriter), ("n.net", NETWriter)]
)
def test_networks_that_pgmpy_wrote_give_its_arcs(tmp_path, name, writer):
    model = DiscreteBayesianNetwork.get_random(n_nodes=6, edge_prob=0.4, n_states=2, seed=0)
    (tmp_path / name).write_text(str(writer(model)))
    found = read_structure(tmp_path / name)
    assert set(found.edges) == set(model.edges) and set(found) == set(model)


def test_uai_numbers_may_have_exponents(tmp_path):
    (tmp_path / "m.uai.gz").write_bytes(gzip.compress(UAI.encode("utf-16")))
    found = read_structure(tmp_path / "m.uai.gz")
    assert list(found) == [0, 1, 2] and list(found.edges) == [(0, 1)]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("m.uai", UAI.replace("2 0 1", "2 0 7"), 5),
        ("m.uai", UAI.replace("6.0e-05", "oops"), 8),
        ("m.uai", UAI[:-4], 10),
        ("m.bif", "variable a {\n}\nprobability ( a | b ) {\n}\n", 3),
        ("m.bif", "variable a {\n}\nprobability ( a ) {\n table 0.5, x;\n}\n", 4),
        ("m.bif", "variable a {\n}\nvariable b {\n", 3),
        ("m.net", "net {}\nnode a {}\nnods b {}\n", 3),
        ("m.xmlbif", "<BIF>\n<NETWORK>\n</BIF>", 3),
        ("m.graphml", "<graphml>\n<graph>\n</graphml>", 3),
        ("m.json", '[["a"],\n["b"', 2),
        ("m.edgelist", "a b\nb c heavy\n", 2),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(tmp_path, name, text, line):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}, line {line}:"):
        read_structure(tmp_path / name)


def test_a_format_that_would_lose_counting_numbers_is_refused(tmp_path):
    with pytest.raises(ValueError, match="lose these counting numbers"):
        write_structure(bethe(nx.cycle_graph(4)), tmp_path / "g.graphml")
    assert not list(tmp_path.iterdir())
