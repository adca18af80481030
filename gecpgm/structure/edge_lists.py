"""The graph in a table of edges, whose columns are found by their headers."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from typing import NamedTuple

import networkx as nx

from gecpgm.structure.network_formats import Malformed

HEADERS = (("source", "target"), ("from", "to"), ("node1", "node2"))
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
# networkx writes each edge's attributes as a dict after its two ends.
_ATTRIBUTES = re.compile(r"\{(?:.*?'weight': (?:np\.\w+\()?([-+.\deE]+))?.*\}$")


class _Row(NamedTuple):
    line: int
    fields: list[str]
    starts_quoted: bool


def parse_edge_list(text: str) -> nx.Graph:
    """An edge a line, with an optional weight; a lone node stands on a line of its own."""
    rows = _rows(text)
    header = [field.lower() for field in rows[0].fields] if rows else []
    ends = next((pair for pair in HEADERS if set(pair) <= set(header)), None)
    if ends:
        graph = _read_table(header, (header.index(ends[0]), header.index(ends[1])), rows[1:])
    elif len(header) > 2 and not header[0] and all(header[1:]):  # an index has no name
        if rows[0].fields[1:] == [row.fields[0] for row in rows[1:]] and header[1:] != ["0", "1"]:
            raise Malformed(rows[0].line, "this is an adjacency matrix. Write an edge a line.")
        if len(header) > 4:
            raise Malformed(rows[0].line, "name the columns of the two ends source and target.")
        graph = _read_table(header, (1, 2), rows[1:])
    else:
        graph = _read_lines(rows)
    if not graph:
        raise Malformed(1, "the file holds no node.")
    return graph


def _rows(text: str) -> list[_Row]:
    lines = [
        (number, _ATTRIBUTES.sub(r"\1", line.strip(" ")))
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip() and not line.lstrip().startswith("#")
    ]
    unquoted = [re.sub(r'"[^"]*"', "", line) for _, line in lines]
    uses = {mark: sum(mark in line for line in unquoted) for mark in "\t;,"}
    delimiter = max(uses, key=uses.__getitem__) if any(uses.values()) else " "
    rows = []
    for number, line in lines:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if any(fields := [field.strip() for field in fields]):
            rows.append(_Row(number, fields, line.startswith('"')))
    return rows


def _read_lines(rows: list[_Row]) -> nx.Graph:
    graph = nx.Graph()
    for line, cells, _ in rows:
        fields = [cell for cell in cells if cell]
        if len(fields) > 3:
            raise Malformed(line, f"expected two nodes and a weight; found {len(fields)} fields.")
        graph.add_nodes_from(fields[:2])
        if len(fields) > 1:
            graph.add_edge(*fields[:2], **_weight(line, "".join(fields[2:])))
    return graph


def _read_table(header: list[str], ends: tuple[int, int], rows: list[_Row]) -> nx.Graph:
    if _has_row_names(len(header), rows):
        rows = [row._replace(fields=row.fields[1:]) for row in rows]
    width = max(len(header), 3)  # a weight may follow two ends without a header of its own
    for line, fields, _ in rows:
        if any(fields[width:]):
            raise Malformed(line, f"found {len(fields)} fields under {len(header)} headers.")
        fields.extend([""] * (width - len(fields)))
    weight_at = _weight_column(header, ends, rows)
    kinds = [row.fields[header.index("type")].lower() if "type" in header else "" for row in rows]
    graph = nx.DiGraph() if "directed" in kinds else nx.Graph()
    edges = []
    for (line, fields, _), kind in zip(rows, kinds, strict=True):
        u, v = fields[ends[0]], fields[ends[1]]
        graph.add_nodes_from(filter(None, (u, v)))
        if u and v:
            edges.append((u, v))
            data = {} if weight_at is None else _weight(line, fields[weight_at])
            graph.add_edges_from([(u, v)] if kind == "directed" else [(u, v), (v, u)], **data)
    if header[ends[0]] == "from" and not {"directed", "undirected"} & set(kinds):
        _warn_if_direction_matters(nx.DiGraph(edges))
    return graph


def _has_row_names(n_headers: int, rows: list[_Row]) -> bool:
    """R's write.table numbers the rows, and gives that column no header."""
    if not all(len(row.fields) == n_headers + 1 and row.fields[-1] for row in rows):
        return False
    names = {row.fields[0] for row in rows if row.fields[0].isdecimal()}
    return len(names) == len(rows) and (
        n_headers > 2
        or any(row.starts_quoted or not re.fullmatch(_NUMBER, row.fields[-1]) for row in rows)
    )


def _weight_column(header: list[str], ends: tuple[int, int], rows: list[_Row]) -> int | None:
    """The column named weight, or else a sole column of numbers after the ends."""
    if "weight" in header:
        return header.index("weight")
    if len(header) == 2:
        return 2
    after = max(ends) + 1
    if after == len(header) - 1 and all(
        re.fullmatch(f"(?:{_NUMBER})?", row.fields[after]) for row in rows
    ):
        return after
    return None


def _weight(line: int, field: str) -> dict[str, float]:
    try:
        return {} if field in ("", "NA") else {"weight": float(field.replace(",", "."))}
    except ValueError:
        raise Malformed(line, f"expected a weight after two nodes; found {field!r}.") from None


def _warn_if_direction_matters(arcs: nx.DiGraph) -> None:
    """R writes from and to over both bnlearn's arcs and igraph's undirected edges."""
    for child in arcs:
        parents = [p for p in arcs.pred[child] if not arcs.has_edge(child, p)]
        for u, v in itertools.combinations(parents, 2):
            if not arcs.has_edge(u, v) and not arcs.has_edge(v, u):
                warnings.warn(
                    f"The from and to columns are read as undirected edges, so {u!r} and {v!r}, "
                    f"which both lead to {child!r}, are not joined. Add a column named type "
                    "that says directed or undirected.",
                    stacklevel=5,
                )
                return
