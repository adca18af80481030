"""Compiled searches for narrow trees, local and exact, on graphs held as bitsets.

A set of nodes is a row of 64-bit words, and a graph has one row for each node: the node and its
neighbours. Elimination adds fill edges to the rows in place and clears the node's bit in `alive`,
so that once every node has gone the rows are the triangulated graph.

The exact search is Tamaki's (2019, Positive-instance driven dynamic programming for treewidth), on
sets of one word. A component of the graph less a separator is *full* if it touches all
of the separator; the full component with the lowest node is *outbound*, and the others *inbound*.
An inbound block is *feasible* if it and its separator fit the width. Feasible blocks are combined
into potential maximal cliques, the sets that can be cliques of a minimal triangulation, and each
such clique makes a larger feasible block, until one of them covers the graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gecpgm.common.kernels import kernel
from gecpgm.common.types import Floats
from gecpgm.structure.triangulation.elimination import Adjacency

Bits = NDArray[np.uint64]
Nodes = NDArray[np.int64]

# A step takes up to this many times the nodes of its root clique: more seldom come out better.
REACH = 8.0
# The range of the random noise on a node's fill. Low noise refines a tree; high noise reshapes it.
LEAST_NOISE, MOST_NOISE = 0.3, 3.0
# The chance that maximum cardinality search passes over a tied node: one root gives many subtrees.
JITTER = 0.5
# Tables are counted up to this size, which keeps their sum finite.
LARGEST_TABLE = 1e290
# Park and Miller's generator of random numbers. Its state lies between 1 and MODULUS - 1.
MODULUS, _MULTIPLIER = 2**31 - 1, 48271

_ONE = np.uint64(1)
_PAIRS, _NIBBLES, _BYTES, _EACH_BYTE = (np.uint64((2**64 - 1) // k) for k in (3, 5, 17, 255))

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
_NONE, _GOLDEN = np.uint64(0), np.uint64(0x9E3779B97F4A7C15)


def as_bitsets(neighbours: Sequence[set[int]]) -> Bits:
    """Return a graph as an (n, words) array, whose row v holds v and its neighbours."""
    n_bytes = 8 * -(-len(neighbours) // 64)
    rows = (sum([1 << u for u in around], 1 << v) for v, around in enumerate(neighbours))
    packed = bytearray().join([row.to_bytes(n_bytes, "little") for row in rows])
    return np.frombuffer(packed, "<u8").reshape(len(neighbours), -1)


@kernel
def _count(word: Any) -> int:
    """Return the number of set bits. The compiler turns this into one instruction."""
    word -= (word >> _ONE) & _PAIRS
    word = (word & _NIBBLES) + ((word >> np.uint64(2)) & _NIBBLES)
    word = (word + (word >> np.uint64(4))) & _BYTES
    return np.int64((word * _EACH_BYTE) >> np.uint64(56))  # type: ignore[return-value]


@kernel
def _uniform(state: Nodes) -> float:
    state[0] = state[0] * _MULTIPLIER % MODULUS
    return state[0] / MODULUS


@kernel
def _clique(graph: Bits, alive: Bits, v: int, clique: Nodes) -> int:
    """Write `v` and its living neighbours into `clique`, and return how many they are."""
    size = 0
    for w in range(len(alive)):
        word = graph[v, w] & alive[w]
        while word:
            clique[size] = 64 * w + _count(~word & (word - _ONE))
            word &= word - _ONE
            size += 1
    return size


@kernel
def _reset(filled: Bits, alive: Bits, graph: Bits) -> None:
    for w in range(len(alive)):
        alive[w] = ~np.uint64(0)
        for v in range(len(graph)):
            filled[v, w] = graph[v, w]


@kernel
def _next_cheapest(
    filled: Bits, alive: Bits, rest: Nodes, scores: Floats, scales: Floats, clique: Nodes,
    most: int, power: int,
) -> int:  # fmt: skip
    """Return the position in `rest` of the node with the least score, or -1 if none fits.

    A score is fill * scale / (clique size) ** power, and a negative one is out of date. A node
    fits if its clique has at most `most` nodes.
    """
    best, least = -1, np.inf
    for i in range(len(rest)):
        v = rest[i]
        if scores[v] < 0:
            size, fill = _clique(filled, alive, v, clique), 0
            scores[v] = np.inf
            if size <= most:
                for w in range(len(alive)):
                    around = filled[v, w] & alive[w]
                    if around:
                        for j in range(size):
                            fill += _count(around & ~filled[clique[j], w])
                scores[v] = fill * scales[v]
                for _ in range(power):
                    scores[v] /= size
        if scores[v] < least:
            best, least = i, scores[v]
            if least == 0:
                break
    return best


@kernel
def _order_around(
    filled: Bits, alive: Bits, root: int, n_near: int, order: Nodes, work: Nodes, state: Nodes
) -> None:
    """Reorder a triangulated graph, without fill, so that it ends with the nodes near `root`.

    Maximum cardinality search from `root` picks the last `n_near` nodes. It crosses the largest
    separators first. The search goes on, in buckets by count, until every node has its place.
    """
    n = len(filled)
    clique, seen, first, after, before = work[0], work[1], work[2], work[3], work[4]
    ranks = work[5]  # each node's place in the order that made `filled`
    for w in range(len(alive)):
        alive[w] = ~np.uint64(0)
    for v in range(n):
        seen[v], first[v], after[v] = 0, -1, -1
    first[0], top = root, 0
    for i in range(n - 1, -1, -1):
        while first[top] < 0:
            top -= 1
        v = first[top]
        if top == n - 1 - i:  # still in the first clique, which must be the one that `root` made
            while after[v] >= 0 and ranks[v] < ranks[root]:
                v = after[v]
        elif i >= n - n_near:
            while after[v] >= 0 and _uniform(state) < JITTER:
                v = after[v]
        order[i] = v
        for j in range(_clique(filled, alive, v, clique)):
            u = clique[j]
            if first[seen[u]] == u:
                first[seen[u]] = after[u]
            elif seen[u]:
                after[before[u]] = after[u]
            if after[u] >= 0:
                before[after[u]] = before[u]
            if u != v:
                seen[u] += 1
                after[u], first[seen[u]] = first[seen[u]], u
                if after[u] >= 0:
                    before[after[u]] = u
                if seen[u] > top:
                    top = seen[u]
        alive[v >> 6] ^= _ONE << np.uint64(v & 63)


@kernel
def _eliminate(
    filled: Bits, alive: Bits, order: Nodes, n_fixed: int, most: int, power: int,
    states: Floats, numbers: Floats, work: Nodes,
) -> bool:  # fmt: skip
    """Eliminate the first `n_fixed` nodes of `order`, then sort the rest by scaled min-fill.

    Each node's clique gets its size in work[1], and its table's in numbers[2]. Returns False if
    min-fill finds no node whose clique has at most `most` nodes.
    """
    scores, scales, tables = numbers[0], numbers[1], numbers[2]
    clique, sizes = work[0], work[1]
    for v in range(len(order)):
        scores[v] = -1.0
    for i in range(len(order)):
        if i >= n_fixed:
            j = _next_cheapest(filled, alive, order[i:], scores, scales, clique, most, power)
            if j < 0:
                return False
            order[i], order[i + j] = order[i + j], order[i]
        v = order[i]
        size, table = _clique(filled, alive, v, clique), 1.0
        for w in range(len(alive)):
            around = filled[v, w] & alive[w]
            if around:
                for j in range(size):
                    filled[clique[j], w] |= around
        for j in range(size):
            table *= states[clique[j]]
            # Nodes two steps away keep a fill that may be too high: updating gains too little.
            scores[clique[j]] = -1.0
        sizes[v], tables[v] = size, table if table < LARGEST_TABLE else LARGEST_TABLE
        alive[v >> 6] ^= _ONE << np.uint64(v & 63)
    return True


@kernel
def _drop_enclosed(filled: Bits, alive: Bits, order: Nodes, tables: Floats, work: Nodes) -> None:
    """Set to 0 the table of each node whose clique lies inside another.

    That is so if the node is the first to go from a clique that had one node more.
    """
    clique, sizes, rank = work[0], work[1], work[2]
    for w in range(len(alive)):
        alive[w] = 0
    for i in range(len(order) - 1, -1, -1):
        v, nearest = order[i], len(order)
        for j in range(_clique(filled, alive, v, clique)):
            if rank[clique[j]] < nearest:
                nearest = rank[clique[j]]
        if nearest < len(order) and sizes[order[nearest]] < sizes[v]:
            tables[order[nearest]] = 0.0
        rank[v] = i
        alive[v >> 6] |= _ONE << np.uint64(v & 63)


@kernel
def _walk(
    graph: Bits, states: Floats, by_width: bool, n_fixed: int, n_steps: int, enough: int,
    state: Nodes, orders: Nodes, bits: Bits, numbers: Floats, work: Nodes,
) -> float:  # fmt: skip
    """Run `local_search` in the given arrays. orders[0] is the start, and becomes the result."""
    n = len(graph)
    order, kept, filled, alive = orders[1], bits[0], bits[1], bits[2, 0]
    scales, tables, sizes, ranks = numbers[1], numbers[2], work[1], work[5]
    weights = numbers[3]  # cumulative: the chance that a node's clique is the root of a step
    for v in range(n):
        order[v] = orders[0, v]
    least, widest, most, noise = np.inf, 0, n, LEAST_NOISE
    for step in range(n_steps + 1):
        if step:
            root, draw = n - 1, weights[n - 1] * _uniform(state)
            while root and weights[root - 1] > draw:
                root -= 1
            n_near = 1 + int(widest * REACH ** _uniform(state))
            _order_around(kept, alive, root, n_near, order, work, state)
            n_fixed = n - n_near if n_near < n else 0
            noise = LEAST_NOISE * (MOST_NOISE / LEAST_NOISE) ** _uniform(state)
        # A node of many states should often go early, before more cliques come to hold it.
        lean = _uniform(state)
        for i in range(n_fixed, n):
            scales[order[i]] = (1 + noise * _uniform(state)) / (1 + lean * states[order[i]])
        # Fill is divided by the clique's size to the power 0, 1 or 2; each suits some graphs.
        power = int(3 * _uniform(state) * by_width)
        _reset(filled, alive, graph)
        if not _eliminate(filled, alive, order, n_fixed, most, power, states, numbers, work):
            continue
        if not by_width:
            _drop_enclosed(filled, alive, order, tables, work)
        total, size, n_widest = 0.0, 0, 0
        for v in range(n):
            total += tables[v]
            if sizes[v] > size:
                size, n_widest = sizes[v], 0
            n_widest += sizes[v] == size
        cost = size - 1 + n_widest / (n + 1) if by_width else total
        # Even more cliques of the same width are accepted: drifting escapes local minima.
        if by_width or cost <= least:
            _reset(kept, alive, filled)
            widest, most = size, size if by_width else size + 1
            running = 0.0
            for v in range(n):
                running += sizes[v] == size if by_width else tables[v]
                weights[v], ranks[order[v]] = running, v
        if cost <= least:
            least = cost
            for v in range(n):
                orders[0, v] = order[v]
            if least < enough + 1:
                break
    return least


def local_search(
    graph: Bits,
    start: Sequence[int] | None,
    states: Sequence[int] | None,
    n_steps: int,
    seed: int,
    enough: int = 0,
) -> tuple[float, list[int]]:
    """Improve an elimination order of a connected graph; return its cost and the order.

    A step picks a costly clique, and reorders the nodes so that the triangulation stays the same
    and the nodes around that clique go last. It orders those again by randomised min-fill, and
    keeps the result if it is no worse. Without a `start`, randomised min-fill makes one.

    With `states` the cost is the total table size. Without, it is the width plus a fraction that
    grows with the number of widest cliques. The search stops early at a width of `enough`.
    """
    n = len(graph)
    orders = np.empty((2, n), np.int64)
    orders[0] = np.arange(n) if start is None else start
    counts = (
        np.ones(n) if states is None else np.array([min(k, LARGEST_TABLE) for k in states], float)
    )
    state = np.array([1 + seed * _MULTIPLIER**2 % (MODULUS - 1)], np.int64)
    space = np.empty((3, *graph.shape), np.uint64), np.empty((4, n)), np.empty((6, n), np.int64)
    n_fixed = 0 if start is None else n
    cost = _walk(graph, counts, states is None, n_fixed, n_steps, enough, state, orders, *space)
    return cost, orders[0].tolist()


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
