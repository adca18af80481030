"""Decide whether a small graph has a junction tree of a given width.

This is Tamaki's algorithm (2019, Positive-instance driven dynamic programming for treewidth). A set
of nodes is one 64-bit word. A component of the graph less a separator is *full* if it touches all
of the separator; the full component with the lowest node is *outbound*, and the others *inbound*.
An inbound block is *feasible* if it and its separator fit the width. Feasible blocks are combined
into potential maximal cliques, the sets that can be cliques of a minimal triangulation, and each
such clique makes a larger feasible block, until one of them covers the graph.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from gecpgm.common.kernels import kernel
from gecpgm.structure.triangulation.bitsets import Bits, Nodes, as_bitsets
from gecpgm.structure.triangulation.elimination import Adjacency

Word: TypeAlias = Any  # a uint64

MAX_NODES = 64
# Each store is a hash table of 2**_HASH_BITS sets, and the search gives up when one is half full.
_HASH_BITS = 19
_CAPACITY = 2 ** (_HASH_BITS - 1)
# Testing a clique takes about as long as comparing this many pairs of blocks.
_CLIQUE_WORK = 300
# NumPy integers, because numba compiles a kernel again for each Python constant that it is given.
Store: TypeAlias = np.int64
_FEASIBLE, _OUTBOUND, _CLIQUES = np.arange(3, dtype=Store)
_NO, _YES, _UNKNOWN = range(3)
_NONE, _ONE, _GOLDEN = np.uint64(0), np.uint64(1), np.uint64(0x9E3779B97F4A7C15)
_PAIRS, _NIBBLES, _BYTES, _EACH_BYTE = (np.uint64((2**64 - 1) // k) for k in (3, 5, 17, 255))


def exceeds(neighbours: Adjacency, width: int, most_work: int) -> bool | None:
    """Return whether a connected graph's treewidth exceeds `width`, or None if that is unknown.

    It is unknown for over MAX_NODES nodes, or after `most_work` comparisons of two blocks.
    """
    if len(neighbours) > MAX_NODES:
        return None
    graph, everything = as_bitsets(neighbours).ravel(), np.uint64(2 ** len(neighbours) - 1)
    tables, lists = np.zeros((3, 2 * _CAPACITY), np.uint64), np.zeros((4, _CAPACITY), np.uint64)
    sizes, parts = np.zeros(3, np.int64), np.zeros((2, MAX_NODES), np.uint64)
    answer = _exceeds(graph, everything, width, most_work, tables, lists, sizes, parts)
    return None if answer == _UNKNOWN else answer == _YES


@kernel
def _count(word: Word) -> Any:
    word -= (word >> _ONE) & _PAIRS
    word = (word & _NIBBLES) + ((word >> np.uint64(2)) & _NIBBLES)
    word = (word + (word >> np.uint64(4))) & _BYTES
    return np.int64((word * _EACH_BYTE) >> np.uint64(56))


@kernel
def _component(graph: Bits, inside: Word) -> tuple[Word, Word]:
    """Return the component of the lowest node of `inside`, and the nodes that border it."""
    done, reached = _NONE, inside & ~(inside - _ONE)
    while reached & inside & ~done:
        waiting = reached & inside & ~done
        done |= waiting & ~(waiting - _ONE)
        reached |= graph[_count(~waiting & (waiting - _ONE))]
    return done, reached & ~done


@kernel
def _outbound(graph: Bits, everything: Word, separator: Word) -> Word:
    """Return the first full component of a separator, or the empty set."""
    rest = everything & ~separator
    while rest:
        part, border = _component(graph, rest)
        if border == separator:
            return part
        rest &= ~part
    return _NONE


@kernel
def _slot(tables: Bits, store: Store, nodes: Word) -> int:
    """Return where a set is in a store's hash table, or the empty place where it belongs."""
    slot: Any = np.int64((nodes * _GOLDEN) >> np.uint64(64 - _HASH_BITS))
    while tables[store, slot] and tables[store, slot] != nodes:
        slot = (slot + 1) % (2 * _CAPACITY)
    return slot


@kernel
def _add(tables: Bits, lists: Bits, sizes: Nodes, store: Store, nodes: Word) -> None:
    slot = _slot(tables, store, nodes)
    if not tables[store, slot] and sizes[store] < _CAPACITY:
        tables[store, slot] = lists[store, sizes[store]] = nodes
        sizes[store] += 1


@kernel
def _split(graph: Bits, everything: Word, clique: Word, parts: Bits) -> int:
    """Write the components outside `clique`, and their borders, into `parts`; return how many."""
    rest, n_parts = everything & ~clique, 0
    while rest:
        parts[0, n_parts], parts[1, n_parts] = _component(graph, rest)
        rest &= ~parts[0, n_parts]
        n_parts += 1
    return n_parts


@kernel
def _is_potential(graph: Bits, everything: Word, clique: Word, parts: Bits) -> bool:
    """Return whether no component is full, and an edge or a component joins each pair of nodes."""
    n_parts, rest = _split(graph, everything, clique, parts), clique
    while rest:
        v = _count(~rest & (rest - _ONE))
        joined = graph[v]
        for i in range(n_parts):
            if parts[1, i] == clique:
                return False
            if parts[1, i] & rest & ~(rest - _ONE):
                joined |= parts[1, i]
        if clique & ~joined:
            return False
        rest &= rest - _ONE
    return True


@kernel
def _block_of(graph: Bits, everything: Word, clique: Word, tables: Bits, parts: Bits) -> Word:
    """Return the feasible block that a clique makes; empty while one inside it is not feasible."""
    n_parts, outlet = _split(graph, everything, clique, parts), _NONE
    for i in range(n_parts):
        if _outbound(graph, everything, parts[1, i]) == parts[0, i]:
            outlet |= parts[1, i]
    block = clique & ~outlet
    for i in range(n_parts):
        if parts[1, i] & ~outlet:
            if not tables[_FEASIBLE][_slot(tables, _FEASIBLE, parts[0, i])]:
                return _NONE
            block |= parts[0, i]
    return block


@kernel
def _exceeds(
    graph: Bits, everything: Word, width: int, work: int, tables: Bits, lists: Bits, sizes: Nodes,
    parts: Bits,
) -> int:  # fmt: skip
    feasible, outbound, cliques = _FEASIBLE, _OUTBOUND, _CLIQUES
    borders = lists[3]  # of the outbound blocks
    for v in range(len(graph)):
        if _count(graph[v]) <= width + 1 and _is_potential(graph, everything, graph[v], parts):
            _add(tables, lists, sizes, cliques, graph[v])
    n_combined = 0
    while True:
        for i in range(sizes[cliques]):
            if lists[cliques, i]:
                work -= _CLIQUE_WORK
                block = _block_of(graph, everything, lists[cliques, i], tables, parts)
                if block == everything:
                    return _NO
                if block:
                    _add(tables, lists, sizes, feasible, block)
                    lists[cliques, i] = _NONE
        if n_combined == sizes[feasible]:
            return _YES
        while n_combined < sizes[feasible]:
            block, border = _component(graph, lists[feasible, n_combined])
            n_combined += 1
            n_old = sizes[outbound]
            work -= n_old
            for i in range(n_old):
                both = border | borders[i]
                if _count(both) <= width + 1 and not block & ~lists[outbound, i]:
                    work -= _CLIQUE_WORK
                    outside = _outbound(graph, everything, both)
                    if outside and _count(both) <= width:
                        _add(tables, lists, sizes, outbound, outside)
                    elif not outside and _is_potential(graph, everything, both, parts):
                        _add(tables, lists, sizes, cliques, both)
            _add(tables, lists, sizes, outbound, _outbound(graph, everything, border))
            for i in range(n_old, sizes[outbound]):
                outside, borders[i] = _component(graph, lists[outbound, i])
                rest = borders[i]
                while rest:
                    both = borders[i] | graph[_count(~rest & (rest - _ONE))] & outside
                    if _count(both) <= width + 1 and _is_potential(graph, everything, both, parts):
                        _add(tables, lists, sizes, cliques, both)
                    rest &= rest - _ONE
            for store in range(3):
                if work < 0 or sizes[store] == _CAPACITY:
                    return _UNKNOWN
