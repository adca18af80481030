import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from gecpgm import structure as s
from tests.examples import factor_graph, graphs


@st.composite
def any_counts(draw):
    regions = st.frozensets(st.integers(0, 4), min_size=1)
    quarters = st.integers(-8, 8).filter(bool).map(lambda n: n / 4)
    return s.Factorization(draw(st.dictionaries(regions, quarters, min_size=1, max_size=9)))


def entropies(regions):
    """Heskes (2006): convex counts mix entropies H(r) and conditional entropies H(r) - H(s)."""
    eye = np.eye(len(regions))
    pairs = itertools.permutations(enumerate(regions), 2)
    return np.array([*eye, *(eye[i] - eye[j] for (i, a), (j, b) in pairs if set(b) < set(a))]).T


def distance_to_convex(counts, regions, balanced):
    """The least sum of absolute changes, by the simplex method on that definition."""
    mix, eye = entropies(regions), np.eye(len(regions))
    given = np.array([counts[region] for region in regions])
    holds = np.array([[v in region for region in regions] for v in counts.features])
    parts = np.array([[set(region) <= part for region in regions] for part in parts_of(counts)])
    least = (
        [linprog(part @ mix, A_eq=holds @ mix, b_eq=np.ones(len(holds))).fun for part in parts]
        if balanced
        else np.zeros(len(parts))
    )
    totals = np.vstack([holds, parts]) * balanced
    return linprog(
        np.r_[np.zeros(mix.shape[1]), np.ones(len(regions))],
        A_ub=np.block([[mix, -eye], [-mix, -eye]]),
        b_ub=np.r_[given, -given],
        A_eq=np.hstack([totals @ mix, 0 * totals]),
        b_eq=np.r_[np.ones(len(holds)), np.maximum(least, 1)] * balanced,
        method="highs-ds",
    ).fun


def parts_of(counts):
    return list(nx.connected_components(s.as_graph(counts)))


def notes(*arguments, **options):
    return {note.kind: note.witness for note in s.validate(*arguments, **options).notes}


@pytest.mark.slow
@given(any_counts() | graphs().map(s.bethe) | graphs().map(s.kikuchi))
def test_the_note_on_convexity_agrees_with_a_linear_program_and_its_witness_proves_it(counts):
    unpaid = notes(counts).get("not_convex")
    assert (unpaid is None) == (distance_to_convex(counts, counts.regions, False) < 1e-7)
    if unpaid:
        payers = [c for r, c in counts if c > 0 and any(set(u) < set(r) for u in unpaid)]
        assert all(counts[region] < 0 for region in unpaid)
        assert sum(payers) + sum(counts[region] for region in unpaid) < 0


@pytest.mark.slow
@given(any_counts() | graphs().map(s.bethe) | graphs().map(s.kikuchi))
def test_convexify_gives_the_nearest_balanced_convex_counts(counts):
    mended = s.convexify(counts)
    regions = list({frozenset(r) for r in [*counts.regions, *zip(counts.features)]})
    assert mended.is_balanced and set(mended.features) == set(counts.features)
    assert distance_to_convex(mended, mended.regions, False) < 1e-6
    change = sum(abs(mended[region] - counts[region]) for region in regions)
    assert change == pytest.approx(distance_to_convex(counts, regions, True), abs=1e-6)
    if len(parts_of(mended)) == len(parts_of(counts)):
        assert s.convexify(mended) is mended


GRID = nx.grid_2d_graph(4, 4)


@pytest.mark.parametrize(
    "counts",
    [
        s.bethe(nx.complete_graph(5)),
        s.bethe(nx.cycle_graph(4)),  # convex as it is, but its sum is 0
        s.bethe(GRID),
        s.kikuchi(s.loop_regions(GRID)),
        s.kikuchi(s.patches((6, 6), 3, 1)),
        s.join_graph(nx.complete_graph(7), 3),
        s.bethe(nx.disjoint_union_all([nx.complete_graph(5), nx.path_graph(3), GRID])),
        s.average([[["a", "b"], ["c"]], [["a"], ["b", "c"]]]),  # convex too, with a sum of 2
    ],
)
def test_convex_counts_sum_to_one_in_each_connected_part(counts):
    mended = s.convexify(counts)
    for part in parts_of(counts):
        assert sum(c for region, c in mended if set(region) <= part) == pytest.approx(1)


def test_regions_that_cannot_sum_to_one_get_the_least_sum_that_they_can():
    # Each region can be given only one of the four features that all share, so they count 4/3
    # together, and x, y and z need 5/3 more.
    mended = s.convexify({tuple("abcd" + own): 1 for own in "xyz"})
    assert mended.is_balanced and sum(mended.counting_numbers) == pytest.approx(5 / 3)
    assert s.convexify(mended) is mended


@given(graphs())
def test_trees_and_their_averages_are_convex_already(graph):
    for counts in (s.as_factorization(graph), s.tree_reweighted(graph)):
        assert s.convexify(counts) is counts


def test_convex_bethe_keeps_every_edge_of_a_grid():
    grid = nx.grid_2d_graph(8, 8)
    counts = s.convexify(s.bethe(grid))
    assert min(counts[edge] for edge in grid.edges) > 0.1


def test_a_small_shortfall_is_found_beside_large_counts():
    star = s.bethe(nx.star_graph(2000))
    short = s.Factorization([*star, (("a", "b"), 0.5), (("a",), -0.5001)])
    assert notes(short)["not_convex"] == (("a",),)


@pytest.mark.slow
def test_convexify_refuses_past_its_limit():
    with pytest.raises(ValueError, match="up to 100,000 regions, and this has 100,001"):
        s.convexify(s.Factorization({(v,): 1 for v in range(100_001)}))


@pytest.mark.slow
@given(any_counts())
def test_pairs_counted_other_than_once_are_listed_with_their_totals(counts):
    totals = {
        frozenset(pair): sum(c for r, c in counts if set(pair) <= set(r))
        for pair in s.as_graph(counts).edges
    }
    expected = {pair: total for pair, total in totals.items() if total != 1}
    for graph in (None, s.as_graph(counts)):
        found = notes(counts, graph=graph).get("edge_count", ())
        assert {frozenset(edge): total for edge, total in found} == expected


def test_counts_that_collapse_are_noted_but_valid():
    grid = nx.grid_2d_graph(4, 4)
    report = s.validate(s.bethe(grid), graph=grid)
    assert report.ok and "convexify" in repr(report) and "counted -8 times" in repr(report)
    assert notes(s.bethe(grid))["count_sum"] == 16 - 24
    assert {"not_convex", "edge_count"} & set(notes(s.tree_reweighted(grid))) == {"edge_count"}
    assert "one for each connected part" in repr(s.validate(s.bethe(nx.Graph(["ab", "cd"]))))


def test_a_factor_that_was_split_into_pairs_is_counted_no_times():
    graph = factor_graph(["abc", "cd"])
    ((scope, total),) = notes(s.bethe(s.as_graph(graph)), graph=graph)["factor_count"]
    assert (set(scope), total) == (set("abc"), 0)
    assert "factor_count" not in notes(s.bethe(graph), graph=graph)


@pytest.mark.parametrize("scale", [1e13, 1e19, 1e300])
def test_counts_too_large_to_balance_within_rounding_are_refused(scale):
    given = enumerate(s.bethe(nx.complete_graph(5)))
    huge = {region: count * scale * (1 + np.sin(i) / 10) for i, (region, count) in given}
    with pytest.raises(ValueError, match="counts as large as"):
        s.convexify(huge)
