import bz2
import gzip
import json
import lzma
import zipfile

import networkx as nx
import numpy as np
import pytest

from gecpgm.structure import as_graph, read_structure, validate, write_structure
from tests.examples import as_sets

GRAPHML = '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{}</graphml>'
GEXF = '<gexf xmlns="http://www.gexf.net/1.2draft"><graph>{}</graph></gexf>'
XMLBIF = """<BIF><NETWORK><VARIABLE TYPE="{kind}"><NAME>{name}</NAME></VARIABLE>
<DEFINITION><FOR>{name}</FOR>{given}</DEFINITION></NETWORK></BIF>"""


@pytest.fixture
def read(tmp_path):
    def read(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_structure(tmp_path / name)

    return read


@pytest.mark.parametrize("group", ["", 'yfiles.foldertype="group"'])
@pytest.mark.parametrize("frame", [GRAPHML, "<graphml>{}</graphml>"])
def test_nested_graphml_keeps_every_node_and_edge(read, frame, group):
    body = f"""<graph edgedefault="undirected"><node id="a"/><node id="g" {group}><graph>
    <node id="b"/><node id="h"><graph><node id="c"/><node id="d"/><edge source="b" target="c"/>
    </graph></node></graph></node><edge source="a" target="b"/></graph>"""
    found = read("g.graphml", frame.format(body))
    assert list(found) == list("agbhcd") and as_sets(found.edges) == as_sets(["ab", "bc"])


def test_nested_gexf_keeps_every_node_and_edge(read):
    body = """<nodes><node id="g"><nodes><node id="a"/><node id="b"/></nodes>
    <edges><edge id="0" source="a" target="b"/></edges></node></nodes>"""
    found = read("g.gexf", GEXF.format(body))
    assert set(found) == set("gab") and as_sets(found.edges) == as_sets(["ab"])


@pytest.mark.parametrize(
    ("name", "frame", "arc"),
    [
        ("g.graphml", GRAPHML.format("<graph>{}</graph>"), 'directed="true"'),
        ("g.gexf", GEXF.format("<edges>{}</edges>"), 'type="directed"'),
    ],
)
def test_arcs_and_edges_may_share_a_file(read, name, frame, arc):
    edges = [("a", arc), ("b", arc), ("d", "")]
    text = frame.format("".join(f'<edge source="{u}" target="c" {own}/>' for u, own in edges))
    assert as_sets(as_graph(read(name, text)).edges) == as_sets(["ac", "bc", "dc", "ab"])


def test_a_default_fills_in_where_there_is_no_value(read):
    graphml = """<key id="w" for="edge" attr.name="weight" attr.type="double"><default>2.5</default>
    </key><key id="k" attr.name="cardinality" attr.type="int"><default>3</default></key>
    <graph><node id="a"><data key="k">2</data></node><node id="b"/><node id="c"/>
    <edge source="a" target="b"/>
    <edge source="b" target="c"><data key="w">1</data></edge></graph>"""
    gexf = """<attributes class="node"><attribute id="k" title="cardinality" type="integer">
    <default>3</default></attribute></attributes><attributes class="edge">
    <attribute id="w" title="weight" type="double"><default>2.5</default></attribute></attributes>
    <nodes><node id="a"><attvalues><attvalue for="k" value="2"/></attvalues></node><node id="b"/>
    <node id="c"/></nodes><edges><edge source="a" target="b"/>
    <edge source="b" target="c" weight="1"/></edges>"""
    for found in (read("g.graphml", GRAPHML.format(graphml)), read("g.gexf", GEXF.format(gexf))):
        assert list(found.edges(data="weight")) == [("a", "b", 2.5), ("b", "c", 1)]
        assert dict(found.nodes(data="cardinality")) == {"a": 2, "b": 3, "c": 3}


@pytest.mark.parametrize("encoding", ["ISO-8859-2", "windows-1250", "UTF-16", "UTF-8"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("g.graphml", GRAPHML.format('<graph><node id="płeć"/></graph>')),
        ("g.gexf", GEXF.format('<nodes><node id="płeć"/></nodes>')),
        ("g.xmlbif", XMLBIF.format(kind="nature", name="płeć", given="")),
    ],
    ids=["graphml", "gexf", "xmlbif"],
)
def test_xml_is_read_in_the_encoding_that_it_declares(read, name, text, encoding):
    declared = f'<?xml version="1.0" encoding="{encoding}"?>{text}'
    assert list(read(name, declared, encoding)) == list(read("g.xml", declared, encoding))
    assert list(read(name, declared, encoding)) == ["płeć"]


@pytest.mark.parametrize(
    ("name", "text", "first"),
    [
        ("g.csv", "# made by, hand\nsource,target\n#visits,age\n# a note\nage,dose", "#visits"),
        ("g.csv", "source,target\n# of visits,age\nage,dose", "# of visits"),
        ("g.txt", "source target\n# note\n#visits age\nage dose", "#visits"),
        ("g.txt", "#no edge\n#visits age\nage dose\nage #visits", "#visits"),
    ],
)
def test_a_node_may_start_with_a_hash(read, name, text, first):
    assert as_sets(read(name, text).edges) == as_sets([(first, "age"), ("age", "dose")])


@pytest.mark.parametrize("weight", ["1e-05", "-2E+3", "1.5e2", "3e2", "7"])
def test_a_weight_may_have_an_exponent(read, weight):
    gml = f"""graph [ node [ id 0 label "1e5" ] node [ id 1 label "b" ]
    edge [ source 0 target 1 weight {weight} ] ]"""
    for found in (read("g.gml", gml), read("g.txt", f"1e5 b {weight}")):
        assert list(found.edges(data="weight")) == [("1e5", "b", float(weight))]


def test_a_comment_may_touch_a_word(read):
    bif = """network n { property url = http://example.org ; }
    variable a// comment
    { type discrete [ 2 ] { n/a, y/* yes */ }; } variable property/* more */{ }
    probability ( a ) { table .5, .5// halves
    ; } probability ( property | a/**/) { }"""
    assert list(read("n.bif", bif).edges) == [("a", "property")]
    assert list(read("n.uai", "MARKOV# kind\n2 1 1# sizes\n1 2 0 1 1 1#").edges) == [(0, 1)]


@pytest.mark.parametrize("ending", ["json", "graphml", "csv", "tsv", "edgelist", "gr", "td"])
@pytest.mark.parametrize(
    "graph",
    [
        nx.grid_2d_graph(1, 3),
        nx.grid_2d_graph(np.arange(1), np.arange(3)),
        nx.Graph([(("a b", 0), ("it's", (1, 2.5))), (("a b", 0), "plain")]),
    ],
    ids=["grid", "numpy", "nested"],
)
def test_tuple_nodes_are_written_and_read_back(tmp_path, graph, ending):
    write_structure(graph, tmp_path / f"g.{ending}")
    assert as_sets(as_graph(read_structure(tmp_path / f"g.{ending}")).edges) == as_sets(graph.edges)


def test_text_that_looks_like_a_tuple_stays_text_in_graphml(tmp_path):
    write_structure(nx.Graph([("(0, 1)", "b")]), tmp_path / "g.graphml")
    assert list(read_structure(tmp_path / "g.graphml")) == ["(0, 1)", "b"]


def test_a_broken_tree_that_networkx_saved_is_still_broken(read):
    marked = nx.path_graph([("a", "b"), ("b", "c"), ("c", "a")])
    nx.set_node_attributes(marked, "clique", "type")
    for name, lines in [
        ("t.graphml", nx.generate_graphml(marked)),
        ("t.graphml", nx.generate_graphml(nx.path_graph(map(frozenset, marked)))),
        ("t.gexf", nx.generate_gexf(marked)),
        ("t.gml", nx.generate_gml(marked)),
        ("t.json", [json.dumps(nx.node_link_data(marked, edges="edges"))]),
    ]:
        assert not validate(read(name, "\n".join(lines))).ok


@pytest.mark.parametrize("name", ["g.csv", "g.tsv", "g.edgelist"])
def test_an_edge_list_keeps_its_weights_and_nodes_named_like_headers(tmp_path, name):
    graph = nx.Graph([("from", "to", {"weight": 1e-5}), ("to", "c")])
    graph.add_node("alone")
    write_structure(graph, tmp_path / name)
    assert nx.utils.graphs_equal(read_structure(tmp_path / name), graph)
    with pytest.raises(ValueError, match="cannot hold the node"):
        write_structure(nx.Graph([("two\nlines", "b")]), tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("n.uai", "BAYES 2 1 1 2\n2 0 1\n2 1 0\n1 1 1 1", "line 2: .*cycle through 1 -> 0 -> 1"),
        ("n.bif", "variable a { } probability ( a | a ) { }", "cycle through 'a'"),
        ("n.net", "node a { } potential ( a | a ) { }", "cycle through 'a'"),
        ("n.xml", XMLBIF.format(kind="nature", name="a", given="<GIVEN>a</GIVEN>"), "cycle"),
        ("n.xml", XMLBIF.format(kind="utility", name="u", given=""), "'u' is a utility node"),
        ("n.xml", XMLBIF.format(kind="decision", name="d", given=""), "'d' is a decision node"),
        ("n.net", "utility u { } potential ( u ) { }", "'u' is a utility node"),
        ("n.net", "discrete decision d { } potential ( d ) { }", "'d' is a decision node"),
        ("t.td", "s td 1 2 3\nb 1 1 3", "vertex 2 .* in no bag"),
        ("g.graphml", GRAPHML.format("<graph/><graph/>"), "one GraphML graph; found 2"),
        ("g.graphml", '<?xml version="1.0" encoding="nonesuch"?><graphml/>', "nonesuch"),
    ],
)
def test_a_file_that_holds_no_such_structure_is_refused_with_the_cause(read, name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(name, text)


@pytest.mark.parametrize("name", ["g.csv", "g.graphml"])
@pytest.mark.parametrize(
    ("ending", "unpack"),
    [
        ("gz", lambda path: gzip.decompress(path.read_bytes())),
        ("bz2", lambda path: bz2.decompress(path.read_bytes())),
        ("xz", lambda path: lzma.decompress(path.read_bytes())),
        ("zip", lambda path: zipfile.ZipFile(path).read(path.stem)),
    ],
)
def test_packed_files_are_written_and_read(tmp_path, name, ending, unpack):
    packed = tmp_path / f"{name}.{ending}"
    for path in (packed, tmp_path / name):
        write_structure([["a", "b"]], path)
    assert unpack(packed) == (tmp_path / name).read_bytes()
    assert list(read_structure(packed).edges) == [("a", "b")]


@pytest.mark.parametrize(
    ("before", "after"),
    [("sep=,\n", ""), ("My graph,,\n\n", ""), ("", "Total,,2\n"), ("```csv\n", "```\n")],
)
def test_what_people_put_around_an_edge_list_is_no_part_of_it(read, before, after):
    found = read("g.csv", f"{before}source,target,weight\na,b,2\nb,total,n/a\n{after}")
    assert list(found) == ["a", "b", "total"]
    assert list(found.edges(data="weight")) == [("a", "b", 2), ("b", "total", None)]


def test_a_quoted_name_may_hold_a_line_break_but_must_end(read):
    assert list(read("g.csv", '# 5" wide\nsource,target\n"a\nb",c').edges) == [("a\nb", "c")]
    with pytest.raises(ValueError, match=r"line 2: a quote .* never closed"):
        read("g.csv", 'source,target\n"a,b\nb,c')
