"""Structure files, by extension."""

from __future__ import annotations

import gzip
import io
from collections.abc import Callable, Iterable
from pathlib import Path

from gecpgm._atomic import atomic_write
from gecpgm._files import as_text, open_bytes
from gecpgm._types import Column, FilePath
from gecpgm.structure import edge_lists, graph_formats, network_formats, pace_formats
from gecpgm.structure.factorization import Factorization
from gecpgm.structure.forms import Structure, StructureLike, as_graph, plain_form
from gecpgm.structure.junction import exact_tree, junction_tree

MAX_BYTES = 2**28  # a file is read whole, and a small gzip can unpack to any size
_XML_HEAD = 4096  # characters within which the root element opens

_EDGE_LISTS = {".edgelist": " ", ".edges": " ", ".txt": " ", ".csv": ",", ".tsv": "\t"}


def _parse_xml(text: str) -> Structure:
    is_graphml = "<graphml" in text[:_XML_HEAD]
    return (graph_formats.parse_graphml if is_graphml else network_formats.parse_xmlbif)(text)


_PARSERS: dict[str, Callable[[str], Structure]] = {
    ".json": graph_formats.parse_json,
    ".graphml": graph_formats.parse_graphml,
    ".gexf": graph_formats.parse_gexf,
    ".gml": graph_formats.parse_gml,
    **dict.fromkeys([*_EDGE_LISTS, ".ncol"], edge_lists.parse_edge_list),
    ".bif": network_formats.parse_bif,
    ".xmlbif": network_formats.parse_xmlbif,
    ".bifxml": network_formats.parse_xmlbif,
    ".xml": _parse_xml,
    ".net": network_formats.parse_net,
    ".uai": network_formats.parse_uai,
    ".gr": pace_formats.parse_gr,
    ".td": pace_formats.parse_td,
}
WRITABLE = (".json", ".graphml", *_EDGE_LISTS, ".gr", ".td")


def extension(path: FilePath) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_structure(path: FilePath, *, nodes: Iterable[Column] | None = None) -> Structure:
    """Read a structure, without its probability tables.

    Parameters
    ----------
    path : path
        GraphML, GEXF, GML, an edge list (.edgelist, .edges, .ncol, .txt, .csv, .tsv), JSON,
        BIF, XMLBIF (.xmlbif, .xml), NET, UAI, or PACE's .gr and .td; gzipped or not; at most
        256 MiB unpacked.
    nodes : graph or iterable, optional
        For a solver's .td file, the nodes of the graph that was written as .gr. They replace
        the vertices' numbers. Files that name their own nodes ignore it.

    Returns
    -------
    networkx.Graph, networkx.DiGraph, list of groups, CliqueTree or Factorization
        Whichever the file holds; a Bayesian network is a ``DiGraph``. Numbers of states
        are kept as the node attribute ``cardinality``.

    Raises
    ------
    ValueError
        With the line, if the file is malformed.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "groups.json")
    ...     _ = path.write_text('[["a", "b"], ["c"]]')
    ...     read_structure(path)
    [('a', 'b'), ('c',)]
    """
    kind = extension(path)
    if kind not in _PARSERS:
        raise ValueError(f"{path}: a structure file's name ends in one of {' '.join(_PARSERS)}.")
    try:
        text = _read_text(Path(path))
        return pace_formats.parse_td(text, nodes) if kind == ".td" else _PARSERS[kind](text)
    except network_formats.Malformed as error:
        raise ValueError(f"{path}, {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: the file is nested too deeply to be a structure.") from None


def _read_text(path: Path) -> str:
    try:
        with open_bytes(path) as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"a structure file may hold at most {MAX_BYTES >> 20} MiB.")
        return as_text(io.BytesIO(data)).read()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_structure(structure: StructureLike, path: FilePath) -> None:
    """Write a structure, atomically.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree or Factorization
        A directed graph is written as its moral graph.
    path : path
        JSON keeps any structure as it is. GraphML and edge lists hold its graph, so they
        refuse a factorization that is not a tree's. An edge list turns nodes into text.
        JSON and GraphML keep a graph's numbers of states. PACE's .gr holds the graph and .td
        its junction tree; both number the nodes from 1 in sorted order (integers first, the
        rest by ``repr``), and keep their names in comments.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "graph.graphml")
    ...     write_structure([["a", "b"], ["b", 3]], path)
    ...     list(read_structure(path).edges)
    [('a', 'b'), ('b', 3)]
    """
    kind, form = extension(path), plain_form(structure)
    if kind not in WRITABLE:
        raise ValueError(f"Cannot write {path}: end its name in one of {' '.join(WRITABLE)}.")
    if kind == ".json":
        text = graph_formats.format_json(form)
    elif isinstance(form, Factorization) and exact_tree(form) is None:
        raise ValueError(f"A {kind} file would lose these counting numbers. Write .json instead.")
    elif kind == ".graphml":
        text = graph_formats.format_graphml(as_graph(form))
    elif kind == ".gr":
        text = pace_formats.format_gr(as_graph(form))
    elif kind == ".td":
        text = pace_formats.format_td(junction_tree(form))
    else:
        text = graph_formats.format_edge_list(as_graph(form), _EDGE_LISTS[kind])
    data = text.encode()
    with atomic_write(path) as file:
        file.write(gzip.compress(data, mtime=0) if str(path).lower().endswith(".gz") else data)
