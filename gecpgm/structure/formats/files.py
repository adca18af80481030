"""Read and write structure files, in the format that the file's extension names."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pandas.io.common import get_handle, infer_compression

from gecpgm.common.reading import COMPRESSED, as_text, open_bytes
from gecpgm.common.types import Column, FilePath
from gecpgm.common.writing import atomic_write
from gecpgm.structure.clique_tree import Factorization
from gecpgm.structure.formats import bif, edge_lists, graphs, networks, pace
from gecpgm.structure.formats.networks import NetworkFile
from gecpgm.structure.formats.tokens import Malformed
from gecpgm.structure.forms import Structure, StructureLike, as_graph, plain_form
from gecpgm.structure.triangulation.junction import exact_tree, junction_tree

MAX_BYTES = 2**28  # a file is read whole, and a small gzip can unpack to any size

_EDGE_LISTS = {".edgelist": " ", ".edges": " ", ".txt": " ", ".csv": ",", ".tsv": "\t"}


def _parse_xml(data: bytes) -> Structure | NetworkFile:
    root = graphs.root_of(data).tag.rpartition("}")[2]
    return _XML_PARSERS[f".{root}" if root in ("graphml", "gexf") else ".xmlbif"](data)


# XML declares its own encoding, so its parsers get bytes.
_XML_PARSERS: dict[str, Callable[[bytes], Structure | NetworkFile]] = {
    ".graphml": graphs.parse_graphml,
    ".gexf": graphs.parse_gexf,
    ".xmlbif": networks.parse_xmlbif,
    ".bifxml": networks.parse_xmlbif,
    ".xml": _parse_xml,
}
_TEXT_PARSERS: dict[str, Callable[[str], Structure | NetworkFile]] = {
    ".json": graphs.parse_json,
    ".gml": graphs.parse_gml,
    **dict.fromkeys([*_EDGE_LISTS, ".ncol"], edge_lists.parse_edge_list),
    ".bif": bif.parse_bif,
    ".net": bif.parse_net,
    ".uai": networks.parse_uai,
    ".gr": pace.parse_gr,
    ".td": pace.parse_td,
}
NETWORKS = (".bif", ".xmlbif", ".bifxml", ".xml", ".net", ".uai")
WRITABLE = (".json", ".graphml", *_EDGE_LISTS, ".gr", ".td")


def extension(path: FilePath) -> str:
    """Return a file's extension, ignoring that of its compression: .bif for a.bif.gz."""
    name = Path(Path(path).name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


def read_structure(path: FilePath, *, nodes: Iterable[Column] | None = None) -> Structure:
    """Read a structure, without its probability tables.

    Parameters
    ----------
    path : path
        GraphML, GEXF, GML, an edge list (.edgelist, .edges, .ncol, .txt, .csv, .tsv), JSON,
        BIF, XMLBIF (.xmlbif, .xml), NET, UAI, or PACE's .gr and .td; plain or packed as .gz,
        .zip, .bz2 or .xz; at most 256 MiB unpacked.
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
    if kind not in (kinds := [*_TEXT_PARSERS, *_XML_PARSERS]):
        raise ValueError(f"{path}: a structure file's name ends in one of {' '.join(kinds)}.")
    with naming_file(path):
        parsed = parse_file(path, nodes)
        return parsed.graph() if isinstance(parsed, NetworkFile) else parsed


def parse_file(path: FilePath, nodes: Iterable[Column] | None = None) -> Structure | NetworkFile:
    if (kind := extension(path)) in _XML_PARSERS:
        return _XML_PARSERS[kind](_read_bytes(path))
    text = read_text(path)
    return pace.parse_td(text, nodes) if kind == ".td" else _TEXT_PARSERS[kind](text)


def read_text(path: FilePath) -> str:
    return as_text(io.BytesIO(_read_bytes(path))).read()


def _read_bytes(path: FilePath) -> bytes:
    with open_bytes(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"a structure file may hold at most {MAX_BYTES >> 20} MiB.")
    return data


@contextmanager
def naming_file(path: FilePath) -> Iterator[None]:
    """Raise any error about a file's content as a ValueError that starts with its path."""
    try:
        yield
    except Malformed as error:
        raise ValueError(f"{path}, {error}") from None
    except (ValueError, LookupError) as error:  # the second, for an encoding that nobody knows
        raise ValueError(f"{path}: {error}") from None
    except RecursionError:
        raise ValueError(f"{path}: the file is nested too deeply to be a structure.") from None


def write_structure(structure: StructureLike, path: FilePath) -> None:
    """Write a structure, atomically.

    Parameters
    ----------
    structure : graph, pgmpy model, groups, CliqueTree or Factorization
        A directed graph is written as its moral graph.
    path : path
        JSON keeps any structure as it is. GraphML and edge lists hold its graph, so they
        refuse a factorization that is not a tree's. An edge list turns numbers into text.
        JSON and GraphML keep a graph's numbers of states. PACE's .gr holds the graph and .td
        its junction tree; both number the nodes from 1 in sorted order (integers first, the
        rest by ``repr``), and keep their names in comments. A further .gz, .zip, .bz2 or
        .xz packs the file.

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
        text = graphs.format_json(form)
    elif isinstance(form, Factorization) and exact_tree(form) is None:
        raise ValueError(f"A {kind} file would lose these counting numbers. Write .json instead.")
    elif kind == ".graphml":
        text = graphs.format_graphml(as_graph(form))
    elif kind == ".gr":
        text = pace.format_gr(as_graph(form))
    elif kind == ".td":
        text = pace.format_td(junction_tree(form))
    else:
        text = edge_lists.format_edge_list(as_graph(form), _EDGE_LISTS[kind])
    method = infer_compression(path, "infer")
    # gzip would record the time, and zip needs a name for its one member.
    options: dict[Any, Any] = {"gzip": {"mtime": 0}, "zip": {"archive_name": Path(path).stem}}
    compression = {"method": method, **options.get(method, {})}
    packed = io.BytesIO()
    with get_handle(packed, "wb", compression=compression, is_text=False) as out:
        out.handle.write(text.encode())
    with atomic_write(path) as file:
        file.write(packed.getvalue())
