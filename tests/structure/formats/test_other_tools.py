import itertools
import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from pgmpy.base import ADMG, MAG
from pgmpy.base._base import _CoreGraph
from scipy import sparse

from gecpgm.structure import as_graph, read_structure
from tests.examples import as_sets

PATH = nx.Graph([("3", "4"), ("4", "5")])
EDGES = nx.to_pandas_edgelist(PATH)
GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns"
xmlns:y="http://www.yworks.com/xml/graphml"><key for="node" {key}/><graph edgedefault="undirected">
{nodes}<edge source="{p}0" target="{p}1"/><edge source="{p}1" target="{p}2"/></graph></graphml>"""


def graphml(key, attributes, prefix, cell="{}", names="345"):
    nodes = "".join(
        f'<node id="{prefix}{i}"><data key="{key}">{cell.format(name)}</data></node>'
        for i, name in enumerate(names)
    )
    return GRAPHML.format(key=f'id="{key}" {attributes}', nodes=nodes, p=prefix)


NAME, LABEL = 'attr.name="name" attr.type="string"', 'attr.name="label" attr.type="string"'
YED = "<y:ShapeNode><y:NodeLabel>{}</y:NodeLabel></y:ShapeNode>"
FILES = {
    "pandas.csv": EDGES.to_csv(),
    "pandas.tsv": EDGES.assign(kind="x")[["kind", "target", "source"]].to_csv(sep="\t"),
    "unnamed.csv": pd.DataFrame(list(PATH.edges)).to_csv(),
    "pandas.json": EDGES.to_json(),
    "records.json": EDGES.to_json(orient="records"),
    "r.csv": '"","from","to"\n"1","3","4"\n"2","4","5"\n',
    "r.txt": '"from" "to"\n"1" "3" "4"\n"2" "4" "5"\n',
    "weights.csv": "source,target\n3,4,1\n4,5,2\n",
    "gephi.csv": "Source,Target,Type,Id,Label,Weight\n3,4,Undirected,0,,2\n4,5,Undirected,1,,1\n",
    "links.json": json.dumps(nx.node_link_data(PATH, edges="links")),
    "edges.json": json.dumps(nx.node_link_data(PATH, edges="edges")),
    "igraph.graphml": graphml("v_name", NAME, "n"),
    "gephi.graphml": graphml("label", LABEL, ""),
    "yed.graphml": graphml("d6", 'yfiles.type="nodegraphics"', "n", YED),
    "g.gml": "\n".join(nx.generate_gml(PATH)),
    "g.gexf": "\n".join(nx.generate_gexf(PATH)),
}


@pytest.fixture
def read(tmp_path):
    def read(name, text):
        (tmp_path / name).write_text(text)
        return read_structure(tmp_path / name)

    return read


@pytest.mark.parametrize("name", FILES)
def test_another_tools_file_gives_the_graph_that_it_holds(read, name):
    found = read(name, FILES[name])
    assert set(found) == set(PATH) and as_sets(found.edges) == as_sets(PATH.edges)


def test_repeated_labels_never_merge_nodes(read):
    found = read("g.graphml", graphml("v_name", NAME, "n", names="aab"))
    assert list(found) == ["a [n0]", "a [n1]", "b"]


def test_a_node_without_a_label_leaves_the_others_theirs(read):
    text = 'graph [ node [ id 0 label "b" ] node [ id 1 ] edge [ source 0 target 1 ] ]'
    assert list(read("g.gml", text).edges) == [("b", "1")]


@pytest.mark.parametrize(
    ("text", "joined"),
    [
        ("from,to,type\na,c,directed\nb,c,directed", True),
        ("source,target,type\na,c,directed\nb,c,directed", True),
        ("from,to,type\na,c,undirected\nb,c,undirected", False),
        ("source,target\na,c\nb,c", False),
    ],
)
def test_the_parents_of_arcs_are_joined(read, text, joined):
    assert as_graph(read("g.csv", text)).has_edge("a", "b") == joined


def test_from_and_to_are_undirected_and_the_ambiguity_is_named(read):
    with pytest.warns(UserWarning, match="'a' and 'b' share a child"):
        assert not as_graph(read("g.csv", "from,to\na,c\nb,c")).has_edge("a", "b")


def test_a_numpy_weight_in_a_networkx_edge_list_is_kept(read):
    assert read("g.edgelist", "a b {'weight': np.float64(0.5)}")["a"]["b"] == {"weight": 0.5}


def test_a_matrix_in_a_file_is_refused(read):
    with pytest.raises(ValueError, match="adjacency matrix"):
        read("g.csv", nx.to_pandas_adjacency(PATH).to_csv())


def test_bif_states_may_hold_brackets(read):
    text = """variable a { type discrete [ 2 ] { [1-2), x(y) }; } variable b { }
    probability ( a ) { table .5, .5; } probability ( b | a ) { ([1-2)) 1, 0; (x(y)) 0, 1; }"""
    assert list(read("n.bif", text).edges) == [("a", "b")]


def test_a_net_file_may_be_a_class_with_comments_against_names(read):
    text = """class C { inputs=(); label = "5% {"; node a% note
    { } node b { } potential (a) { } potential (b | a) { data = (1 0); } }"""
    assert list(read("n.net", text).edges) == [("a", "b")]


@pytest.mark.parametrize(
    "graph",
    [
        MAG(
            [("a", "b", "-", ">"), ("b", "c", ">", ">"), ("c", "d", ">", "-"), ("c", "e", "-", ">")]
        ),
        ADMG([("a", "b"), ("d", "c"), ("c", "e")], [("b", "c")]),
        _CoreGraph([("a", "b", "->"), ("b", "c", "<>"), ("c", "d", "<-"), ("c", "e", "->")]),
    ],
    ids=["MAG", "ADMG", "core"],
)
def test_the_ends_of_a_path_of_colliders_are_joined(graph):
    assert as_sets(as_graph(graph).edges) == as_sets([*itertools.combinations("abcd", 2), "ce"])


class Network:
    def __iter__(self):
        return iter([(0, "a"), (1, "b")])

    def arcs(self):
        return {(0, 1)}


MATRIX = nx.to_numpy_array(PATH, dtype=int)


class Matrix:
    shape = MATRIX.shape

    def __iter__(self):
        return iter(MATRIX.tolist())


@pytest.mark.parametrize(
    "graph",
    [
        Network(),
        Matrix(),
        MATRIX,
        np.triu(MATRIX).tolist(),
        MATRIX > 0,
        sparse.csr_array(MATRIX),
        EDGES,
        PATH.adj,
    ],
    ids=lambda graph: type(graph).__name__,
)
def test_a_graph_of_another_type_is_refused_by_name(graph):
    with pytest.raises(TypeError, match=f"{type(graph).__name__}.*Convert it"):
        as_graph(graph)


@pytest.mark.parametrize("container", [list, tuple, set, iter, np.array, pd.Series])
def test_a_square_of_groups_is_still_groups(container):
    assert as_graph(container([(0, 1, 2), (3, 0, 4), (5, 6, 0)])).number_of_edges() == 9
