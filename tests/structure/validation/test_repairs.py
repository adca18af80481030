import itertools
import random

import networkx as nx
import pytest

from gecpgm.structure import CliqueTree, list_changes, repair, validate


def is_junction_forest(cliques, edges):
    links = nx.empty_graph(len(cliques), nx.MultiGraph)
    links.add_edges_from(edges)
    return nx.is_forest(links) and all(
        nx.is_connected(links.subgraph(i for i, clique in enumerate(cliques) if v in clique))
        for v in set().union(*cliques)
    )


def random_tree(rng, n):
    cliques = [rng.sample(range(7), rng.randint(1, 3)) for _ in range(n)]
    return CliqueTree(cliques, [rng.choices(range(n), k=2) for _ in range(rng.randint(0, n))])


@pytest.mark.slow
def test_a_repair_is_valid_covers_everything_and_is_its_listed_changes():
    for seed in range(300):
        rng = random.Random(seed)
        broken, graph = random_tree(rng, rng.randint(1, 8)), nx.gnm_random_graph(8, seed % 5, seed)
        tree = repair(broken, graph=graph)
        assert is_junction_forest(tree.cliques, tree.edges)
        for group in [*broken.cliques, *graph.edges, *([v] for v in graph)]:
            assert any(set(group) <= set(clique) for clique in tree.cliques)
        assert repair(tree, graph=graph) is tree
        edges, size = [sorted(e) for e in broken.edges], sum(map(len, broken.cliques))
        for change in list_changes(broken, tree):
            if change.kind == "removed_edge":
                edges.remove(sorted(change.witness))
            elif change.kind == "added_edge":
                edges.append(sorted(change.witness))
            else:
                size += len(change.witness[1] if change.kind == "grown_clique" else change.witness)
        assert sorted(edges) == sorted(map(sorted, tree.edges))
        assert size == sum(map(len, tree.cliques))
        order = validate(tree).elimination_order
        assert sorted(order) == sorted(tree.features)
        for i, v in enumerate(order):
            later = {u for c in tree.cliques if v in c for u in c} & set(order[i:])
            assert any(later <= set(clique) for clique in tree.cliques)


def test_no_clique_grows_when_moving_edges_is_enough():
    pairs = list(itertools.combinations(range(4), 2))
    wirings = [edges for k in range(4) for edges in itertools.combinations(pairs, k)]
    for seed in range(60):
        broken = random_tree(random.Random(seed), 4)
        fits = any(is_junction_forest(broken.cliques, edges) for edges in wirings)
        assert (repair(broken).cliques == broken.cliques) == fits


def test_a_graph_is_not_something_to_repair():
    with pytest.raises(ValueError, match="Only a clique tree"):
        repair(nx.cycle_graph(4))
