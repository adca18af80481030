"""Read and write a graph as an edge list: delimited text with one edge on each line."""

from __future__ import annotations

import csv
import itertools
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import networkx as nx

from gecpgm.structure.formats.graphs import distinct_texts, node_of_text
from gecpgm.structure.formats.tokens import Malformed

_HEADERS = (("source", "target"), ("from", "to"), ("node1", "node2"))
_NO_WEIGHT = ("", "na", "n/a", "#n/a", "nan", "null", "none")
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
# networkx writes each edge's attributes as a dict after its two ends.
_ATTRIBUTES = re.compile(r"\{(?:.*?'weight': (?:np\.\w+\()?([-+.\deE]+))?.*\}$")


class _Row(NamedTuple):
    line: int
    fields: list[str]
    starts_quoted: bool
    starts_hash: bool  # a comment, or a node such as #visits


def parse_edge_list(text: str) -> nx.Graph:
    """Return the graph in an edge list: two nodes and an optional weight on each line.

    A node without edges stands alone on its line.
    """
    rows = _without_comments(_rows(text))
    rows = rows[_header_position(rows) or 0 :]
    header = [field.lower() for field in rows[0].fields] if rows else []
    if ends := _end_columns(header):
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
    return nx.relabel_nodes(graph, node_of_text)


def _end_columns(fields: list[str]) -> tuple[str, str] | None:
    """Return the headers of an edge's two ends, if these fields hold them."""
    return next((pair for pair in _HEADERS if set(pair) <= set(map(str.lower, fields))), None)


def _header_position(rows: list[_Row]) -> int | None:
    """Return the index of the header row, skipping any titles above it; None if there is none."""
    for position, row in enumerate(rows):
        if _end_columns(row.fields):
            return position
        if len(row.fields) > 1 and all(row.fields[:2]):
            break
    return None


def _without_comments(rows: list[_Row]) -> list[_Row]:
    """Return the rows that are not comments.

    A line that starts with # is a comment, unless the # begins the name of a node. It does if
    another line has that node, or if the line fills the columns of a header above it.
    """
    plain = [row for row in rows if not row.starts_hash]
    names = {field for row in plain for field in row.fields}
    header = None if (position := _header_position(plain)) is None else plain[position]

    def is_edge(row: _Row) -> bool:
        fits = header and row.line > header.line and len(row.fields) == len(header.fields)
        return row.fields[0] != "#" and (row.fields[0] in names or bool(fits and row.fields[1]))

    return [row for row in rows if not row.starts_hash or is_edge(row)]


def _rows(text: str) -> list[_Row]:
    lines = [
        (number, _ATTRIBUTES.sub(r"\1", line.strip(" ")))
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip() and not line.startswith("```")  # Markdown's fence around pasted text
    ]
    unquoted = [re.sub(r'"[^"]*"', "", line) for _, line in lines if line[0] != "#"]
    uses = {mark: sum(mark in line for line in unquoted) for mark in "\t;,"}
    delimiter = max(uses, key=uses.__getitem__) if any(uses.values()) else " "
    rows, unread = [], iter(lines)
    for number, line in unread:
        starts_hash = line.lstrip().startswith("#")
        # A quoted name may run over further lines. A quote in a comment opens nothing.
        further = () if starts_hash else _continuation(unread, number)
        source = itertools.chain([line], further)
        fields = next(csv.reader(source, delimiter=delimiter, skipinitialspace=True))
        if any(fields := [field.strip() for field in fields]):
            rows.append(_Row(number, fields, line.startswith('"'), starts_hash))
    return rows


def _continuation(lines: Iterator[tuple[int, str]], start: int) -> Iterator[str]:
    """Yield lines for as long as the CSV reader is inside a quote that opened on line `start`."""
    for _, line in lines:
        yield "\n" + line
    raise Malformed(start, "a quote opens here, and is never closed.")


def _read_lines(rows: list[_Row]) -> nx.Graph:
    graph = nx.Graph()
    for line, cells, *_ in rows:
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
    for line, fields, *_ in rows:
        if any(fields[width:]):
            raise Malformed(line, f"found {len(fields)} fields under {len(header)} headers.")
        fields.extend([""] * (width - len(fields)))
    weight_at = _weight_column(header, ends, rows)
    if rows and weight_at is not None and _is_total(rows[-1].fields, ends, weight_at):
        rows = rows[:-1]
    types = [row.fields[header.index("type")].lower() if "type" in header else "" for row in rows]
    if header[ends[0]] == "from" and not {"directed", "undirected"} & set(types):
        _warn_if_direction_matters([(row.fields[ends[0]], row.fields[ends[1]]) for row in rows])
    graph = nx.DiGraph() if "directed" in types else nx.Graph()
    for (line, fields, *_), kind in zip(rows, types, strict=True):
        u, v = fields[ends[0]], fields[ends[1]]
        graph.add_nodes_from(filter(None, (u, v)))
        if u and v:
            data = {} if weight_at is None else _weight(line, fields[weight_at])
            graph.add_edges_from([(u, v)] if kind == "directed" else [(u, v), (v, u)], **data)
    return graph


def _warn_if_direction_matters(pairs: list[tuple[str, str]]) -> None:
    """Warn if reading from and to columns as directed arcs would give another moral graph.

    In R, bnlearn's arcs and igraph's undirected edges both have these headers.
    """
    both_ways, edges = {(v, u) for u, v in pairs}, nx.Graph(pairs)
    arcs = nx.DiGraph([pair for pair in pairs if all(pair) and pair not in both_ways])
    for u, v in nx.moral_graph(arcs).edges:
        if not edges.has_edge(u, v):
            warnings.warn(
                f"The from and to columns are read as undirected edges. If they are arcs, {u!r} "
                f"and {v!r} share a child and should be joined. Add a column named type that says "
                "directed or undirected.",
                stacklevel=6,
            )
            return


def _is_total(fields: list[str], ends: tuple[int, int], weight_at: int) -> bool:
    """Return whether a row is a spreadsheet's total of the weights, and not an edge."""
    label, *others = (fields[end].lower().rstrip(":") for end in sorted(ends))
    return bool(fields[weight_at]) and not any(others) and label in ("total", "grand total", "sum")


def _has_row_names(n_headers: int, rows: list[_Row]) -> bool:
    """Return whether rows start with an unheaded row number, as R's write.table writes them."""
    if not all(len(row.fields) == n_headers + 1 and row.fields[-1] for row in rows):
        return False
    names = {row.fields[0] for row in rows if row.fields[0].isdecimal()}
    return len(names) == len(rows) and (
        n_headers > 2
        or any(row.starts_quoted or not re.fullmatch(_NUMBER, row.fields[-1]) for row in rows)
    )


def _weight_column(header: list[str], ends: tuple[int, int], rows: list[_Row]) -> int | None:
    """Find the column named weight, or else a sole column of numbers after the two ends."""
    if "weight" in header:
        return header.index("weight")
    if len(header) == 2:
        return 2
    after = max(ends) + 1
    are_numbers = (re.fullmatch(f"(?:{_NUMBER})?", row.fields[after]) for row in rows)
    return after if after == len(header) - 1 and all(are_numbers) else None


def _weight(line: int, field: str) -> dict[str, float]:
    if field.lower() in _NO_WEIGHT:
        return {}
    try:
        return {"weight": float(field.replace(",", "."))}
    except ValueError:
        raise Malformed(line, f"expected a weight after two nodes; found {field!r}.") from None


def format_edge_list(graph: nx.Graph, delimiter: str) -> str:
    """Return networkx's format if the delimiter is a space, and else a table with a header."""
    texts = distinct_texts(graph)
    for text in texts.values():
        if text.splitlines() != [text.strip()]:
            raise ValueError(f"An edge list cannot hold the node {text!r}. Write JSON instead.")
    cells = {node: _quoted(text) for node, text in texts.items()}
    weight_cell = "{{'weight': {!r}}}" if delimiter == " " else "{!r}"
    rows = [
        [cells[u], cells[v], *([] if weight is None else [weight_cell.format(float(weight))])]
        for u, v, weight in graph.edges(data="weight")
    ]
    if delimiter != " " or (rows and _end_columns(rows[0])):
        rows.insert(0, ["source", "target", "weight"][: max(map(len, rows), default=2)])
    rows += [[cells[node]] for node in nx.isolates(graph)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(r'[\s,;"#{}]', text) else text
