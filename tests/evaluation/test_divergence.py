import itertools

import networkx as nx
import numpy as np
import pytest
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork
from scipy.linalg import null_space
from scipy.optimize import minimize

from gecpgm import structure as s
from gecpgm.evaluation import best_counts, posterior_kl
from tests.examples import factor_graph


def test_the_divergence_of_naive_bayes_equals_enumeration_by_pgmpy():
    model = DiscreteBayesianNetwork([("a", "b"), ("b", "c"), *(("y", v) for v in "abc")])
    model.get_random_cpds(n_states=2, inplace=True, seed=0)
    query = VariableElimination(model).query
    prior, expected = query(["y"], show_progress=False).values, 0
    for values in itertools.product([0, 1], repeat=3):
        row = dict(zip("abc", values))
        exact = query(["y"], row, show_progress=False).values
        naive = prior * np.prod(
            [query(["y"], {v: row[v]}, show_progress=False).values / prior for v in row], axis=0
        )
        chance = query(list("abc"), show_progress=False).get_value(**row)
        expected += chance * exact @ np.log(exact * naive.sum() / naive)
    kl = posterior_kl(model, "y")["kl"]
    assert kl["independent"] == pytest.approx(expected) and expected > 1e-4
    assert kl.drop("independent").max() < 1e-12


def grid(side, seed):
    return random_factors(nx.convert_node_labels_to_integers(nx.grid_2d_graph(side, side)), seed)


def random_factors(graph, seed):
    rng = np.random.RandomState(seed)
    network = DiscreteMarkovNetwork(list(graph.edges))
    network.add_factors(
        *(DiscreteFactor(edge, [2, 2], rng.lognormal(size=4)) for edge in graph.edges)
    )
    return network


def test_on_a_loopy_grid_only_the_junction_tree_is_exact():
    table = posterior_kl([grid(3, 0), grid(3, 1)], priors=[1, 2])
    assert table["kl"]["junction_tree"] < 1e-12 < table["kl"].drop("junction_tree").min()
    assert table["accuracy"].idxmax() == "junction_tree"
    with pytest.raises(ValueError, match="too large to enumerate"):
        posterior_kl([grid(6, 0), grid(6, 1)])


def with_zeros():
    model = DiscreteBayesianNetwork(["ab", "bc", "cd", "ae", "ed", "ya", "yc", "ye"])
    model.get_random_cpds(n_states=3, inplace=True, seed=0)
    model.get_cpds("a").values[:] = [[0, 0.5, 0.2], [0.3, 0, 0.2], [0.7, 0.5, 0.6]]
    return {"model": model, "class_node": "y"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "known", [{"model": [grid(3, 0), grid(3, 1)], "priors": [1, 3]}, with_zeros()]
)
def test_samples_agree_with_enumeration_and_their_errors_match_their_spread(known):
    names = ["bethe", "tree_reweighted", "independent", "junction_tree", "full"]
    exact = posterior_kl(**known, approximations=names)
    runs = [
        posterior_kl(**known, approximations=names, n_samples=3000, random_state=seed)
        for seed in range(16)
    ]
    assert max(run["kl"].iloc[3:].max() for run in runs) < 1e-12 and not exact["kl_se"].any()
    for column in ("kl", "accuracy"):
        # A tiny divergence has a long tail, so each run's own error is itself unsure.
        error = np.mean([run[f"{column}_se"][:3] ** 2 for run in runs], axis=0) ** 0.5
        z = np.array([(run[column] - exact[column])[:3] / error for run in runs])
        assert np.abs(z.mean(axis=0)).max() < 0.8 and 0.6 < z.std() < 1.4


@pytest.mark.slow
def test_a_grid_too_large_to_enumerate_is_sampled_and_a_seed_gives_one_result():
    classes = [grid(6, 0), grid(6, 1)]
    choices = {"tree": "junction_tree", "bethe": "bethe", "loops": s.kikuchi(s.patches((6, 6), 2))}
    table = posterior_kl(classes, approximations=choices, n_samples=300, random_state=0)
    assert table["kl"]["tree"] < 1e-14 < table["kl"]["loops"] < table["kl"]["bethe"]
    assert table.equals(posterior_kl(classes, None, choices, n_samples=300, random_state=0))


def test_a_tree_that_does_not_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match="junction tree, of width"):
        posterior_kl([grid(24, 0), grid(24, 1)], n_samples=10)


@pytest.mark.slow
def test_a_long_chain_does_not_underflow():
    classes = [random_factors(nx.path_graph(1500), seed) for seed in (0, 1)]
    table = posterior_kl(classes, approximations=["full"], n_samples=20, random_state=0)
    assert table.loc["full", ["kl", "accuracy"]].tolist() == pytest.approx([0, 1])


@pytest.mark.parametrize("name", ["bethe", "convex_bethe"])
def test_bethe_is_exact_on_a_tree_of_factors(name):
    classes = [factor_graph(["abc", "cde"], seed) for seed in (0, 1)]
    pairs = s.bethe(s.as_graph(classes[0]))
    kl = posterior_kl(classes, approximations={"whole": name, "pairs": pairs})["kl"]
    assert kl["whole"] < 1e-12 and kl["pairs"] > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_best_counts_match_a_general_optimiser(n_classes):
    classes = [grid(2, seed) for seed in range(n_classes)]
    start, priors = s.bethe(classes[0]), range(1, n_classes + 1)
    free = null_space(
        [[v in region for region in start.regions] for v in start.features] * np.ones(1)
    )

    def kl(counts):
        return posterior_kl(classes, approximations=[counts], priors=priors)["kl"].item()

    def moved(step):
        return s.Factorization(zip(start.regions, start.counting_numbers + free @ step))

    least = minimize(lambda step: kl(moved(step)), np.zeros(free.shape[1]), tol=1e-7).fun
    best = best_counts(classes, start, priors=priors)
    assert best.is_balanced and set(best.regions) == set(start.regions)
    assert kl(best) == pytest.approx(least, rel=1e-4) and least < 0.9 * kl(start)


def test_counts_fitted_to_samples_are_nearly_the_best():
    classes, squares = [grid(3, 0), grid(3, 1)], s.patches((3, 3), 2)
    choices = {"best": best_counts(classes, "bethe"), "given": "bethe"}
    choices["sampled"] = best_counts(classes, "bethe", n_samples=5000, random_state=0)
    choices["squares"] = best_counts(classes, squares)
    choices["unbalanced"] = best_counts(classes, dict.fromkeys(squares, 1.0))
    kl = posterior_kl(classes, approximations=choices)["kl"]
    assert kl["squares"] < kl["best"] <= kl["sampled"] < min(1.1 * kl["best"], kl["given"])
    assert all(counts.is_balanced for counts in choices.values() if counts != "bethe")


@pytest.mark.parametrize("n_samples", [None, 500])
def test_a_class_that_never_occurs_changes_nothing(n_samples):
    def network(class_weights):
        model, rng = random_factors(nx.complete_graph(5), 0), np.random.RandomState(0)
        for v in range(5):
            model.add_edge("y", v)
            table = rng.lognormal(size=(3, 2))[: len(class_weights)]
            model.add_factors(DiscreteFactor(["y", v], table.shape, table))
        model.add_factors(DiscreteFactor(["y"], [len(class_weights)], class_weights))
        return model

    options = {"class_node": "y", "n_samples": n_samples, "random_state": 0}
    two, three = network([1, 2]), network([1, 2, 0])
    expected = posterior_kl(two, **options).to_numpy()
    assert posterior_kl(three, **options).to_numpy() == pytest.approx(expected, abs=1e-9)
    assert best_counts(three, "bethe", **options).counting_numbers == pytest.approx(
        best_counts(two, "bethe", **options).counting_numbers, abs=1e-4
    )


def test_samples_agree_with_enumeration_where_the_counts_of_impossible_regions_cancel():
    classes = [random_factors(nx.complete_graph(3), seed) for seed in (0, 1)]
    classes[0].add_factors(*(DiscreteFactor([v], [2], [1, 0]) for v in range(3)))
    classes[1].add_factors(*(DiscreteFactor([v], [2], [1, 10]) for v in range(3)))
    exact = posterior_kl(classes, approximations="bethe").iloc[0]
    drawn = posterior_kl(classes, approximations="bethe", n_samples=5000, random_state=0).iloc[0]
    assert drawn["kl"] == pytest.approx(exact["kl"], abs=4 * drawn["kl_se"])


def test_the_order_of_the_classes_changes_nothing():
    choices = {"bethe": "bethe", "strong": lambda graph: s.tree_reweighted(graph, "weight")}
    pairs = random_factors(nx.complete_graph("abc"), 0)
    for classes in ([grid(2, 0), grid(2, 1)], [factor_graph(["abc"]), pairs]):
        forth, back = (posterior_kl(each, None, choices)["kl"] for each in (classes, classes[::-1]))
        assert forth.tolist() == pytest.approx(back.tolist())


def test_functions_of_one_name_each_get_a_row():
    functions = [lambda graph: s.bethe(graph), lambda graph: graph]
    kl = posterior_kl([grid(2, 0), grid(2, 1)], approximations=functions)["kl"]
    assert kl["<lambda> 1"] < 1e-12 < kl["<lambda>"]


def test_what_defines_no_distribution_is_refused_and_so_are_priors_that_cannot_apply():
    classes = [grid(2, 0), grid(2, 1)]
    with pytest.raises(ValueError, match="positive prior"):
        posterior_kl(classes, priors=[1, np.inf])
    with pytest.raises(TypeError, match="in the order of the networks"):
        posterior_kl(dict(enumerate(classes)), priors={0: 1, 1: 2})
    with pytest.raises(ValueError, match="Leave out priors"):
        posterior_kl(classes[0], 0, priors=[1, 2])
    with pytest.raises(ValueError, match="no features"):
        posterior_kl([DiscreteMarkovNetwork()] * 2)
    classes[0].factors[0].values[:] = 0
    with pytest.raises(ValueError, match="not all 0"):
        posterior_kl(classes)


def test_convex_counts_keep_the_evidence_that_a_ferromagnets_spins_share():
    graph = nx.convert_node_labels_to_integers(nx.grid_2d_graph(3, 4))
    classes = [DiscreteMarkovNetwork(list(graph.edges)) for _ in range(2)]
    for network, field in zip(classes, (0.1, -0.1), strict=True):
        network.add_factors(
            *(DiscreteFactor(edge, [2, 2], np.exp([2, -2, -2, 2])) for edge in graph.edges),
            *(DiscreteFactor([v], [2], np.exp([field, -field])) for v in graph),
        )
    kl = posterior_kl(classes, approximations=["convex_bethe", "convex_kikuchi"])["kl"]
    assert kl.max() < 0.001
