"""The questions that a user asks of a network: marginals, the most probable state, samples."""

from __future__ import annotations

import numbers
import time
import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import Seed
from gecpgm.inference.automatic import best_join_graph
from gecpgm.inference.beliefs import Beliefs
from gecpgm.inference.exact import CalibratedTree, refuse_if_too_wide, smallest_tree
from gecpgm.inference.network import Evidence, Likelihoods, Network
from gecpgm.inference.propagation import Propagation, Schedule
from gecpgm.inference.regions import factorization_of, is_tree_reweighted, layers_of
from gecpgm.inference.tables import MAX_ENTRIES
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.region import Region, graph_of
from gecpgm.structure.regions.named import Approximation
from gecpgm.structure.triangulation.junction import exact_tree, junction_tree

_ADVICE = 'Try an approximation, such as "auto", which is as exact as time allows.'


def _schedule(damping: float, tol: float, max_iter: int, time_budget: float | None) -> Schedule:
    if not (isinstance(damping, numbers.Real) and 0 <= damping < 1):
        raise ValueError(f"damping must be at least 0 and below 1; got {damping!r}.")
    check_positive("tol", tol, zero=True)
    check_integer("max_iter", max_iter)
    if time_budget is not None:
        check_positive("time_budget", time_budget)
    return Schedule(damping, tol, max_iter, time.monotonic() + (time_budget or np.inf))


def infer(
    model: nx.Graph,
    approximation: Approximation | Literal["auto"] | Factorization | None = None,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    damping: float = 0.2,
    tol: float = 1e-6,
    max_iter: int = 50_000,
    time_budget: float | None = None,
) -> Beliefs:
    """Return a discrete network's marginal probabilities and log Z, exactly or approximately.

    Parameters
    ----------
    model : pgmpy Markov network, Bayesian network, factor graph or junction tree
        With its factors.
    approximation : str, callable or Factorization, optional
        By default inference is exact, on a junction tree. Otherwise it minimises the free energy of
        some regions and counts, given as to `GECClassifier`. "bethe" is loopy belief propagation
        on the factors, "kikuchi" the generalised form, and "tree_reweighted" bounds log Z from
        above. Each factor must lie within a region. A valid `CliqueTree` is used as it is.
        "auto" is exact if time and memory allow, and else uses the largest join graph that they
        do.
    evidence : dict, optional
        The observed state of some variables, by name.
    likelihoods : dict, optional
        Soft evidence: for some variables, a dict with a likelihood for each state.
    damping : float
        The share of each old message that is kept. If messages still do not settle, a slower
        double loop that always converges takes over.
    tol : float
        Messages have converged when no two regions differ by more than this in a probability.
    max_iter : int
        The most sweeps over the regions. Past it the result has ``converged=False``, and warns.
    time_budget : float, optional
        Seconds, after which messages stop. If "auto" cannot be exact, it is 60 by default.

    Returns
    -------
    Beliefs

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("a", "c")])
    >>> for edge in list(model.edges):
    ...     model.add_factors(DiscreteFactor(list(edge), [2, 2], [2, 1, 1, 2]))
    >>> [round(infer(model, name).log_z, 3) for name in (None, "bethe", "tree_reweighted")]
    [3.332, 3.296, 3.378]
    """
    schedule = _schedule(damping, tol, max_iter, time_budget)
    network = Network.of(model, evidence, likelihoods)
    solved, regions = _solved(model, network, approximation, schedule, maximise=False)
    if isinstance(solved, CalibratedTree):
        return Beliefs(network, solved.marginal, solved.log_z, "exact")
    bound: Any = None
    if regions is None:
        method = f"join graph of width {max(map(len, solved.outer)) - 1}"
    else:
        method = approximation if isinstance(approximation, str) else "given regions"
        if solved.converged and is_tree_reweighted(regions, model, network):
            bound = "upper"
    progress = solved.converged, solved.n_iter
    return Beliefs(network, solved.marginal, solved.log_z, bound, *progress, method)


def most_probable(
    model: nx.Graph,
    approximation: Approximation | Literal["auto"] | Factorization | None = None,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    damping: float = 0.2,
    tol: float = 1e-6,
    max_iter: int = 50_000,
    time_budget: float | None = None,
    variables: Sequence[Hashable] | None = None,
) -> dict[Hashable, Hashable]:
    """Return the joint state of highest probability, given any evidence.

    Parameters
    ----------
    model, approximation, evidence, likelihoods, damping, tol, max_iter, time_budget
        As in `infer`. An approximation passes max-product messages on its regions, so its state
        is a good one, and may not be the best. If it finds no possible state, that is an error.
    variables : list, optional
        Find the best state of these alone, with the others summed out: marginal MAP. It is exact.

    Returns
    -------
    dict
        The state of every variable, the observed ones too; or of `variables`.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [4, 1, 1, 2]))
    >>> most_probable(model), most_probable(model, evidence={"b": 1})
    ({'a': 0, 'b': 0}, {'a': 1, 'b': 1})
    """
    schedule = _schedule(damping, tol, max_iter, time_budget)
    network = Network.of(model, evidence, likelihoods)
    wanted = network.positions_of(network.variables if variables is None else variables)
    if variables is not None:
        if approximation not in (None, "junction_tree", "auto"):
            raise ValueError("With variables, inference is exact. Leave out the approximation.")
        approximation = None
        network = _summed_out(network, set(network.hidden) - set(wanted))
    solved, _ = _solved(model, network, approximation, schedule, maximise=True)
    codes = solved.states(1)[0] if isinstance(solved, CalibratedTree) else solved.most_probable()
    if any(logs[tuple(codes[list(scope)])] == -np.inf for scope, logs in network.log_factors):
        raise ValueError(
            "Max-product found no state of positive probability. Try exact inference, or larger "
            "regions."
        )
    codes[list(network.observed)] = list(network.observed.values())
    return {network.variables[v]: network.states[v][codes[v]] for v in wanted}


def sample(
    model: nx.Graph,
    n_samples: int,
    *,
    evidence: Evidence | None = None,
    likelihoods: Likelihoods | None = None,
    random_state: Seed = None,
) -> pd.DataFrame:
    """Draw independent, exact samples from a discrete network, given any evidence.

    Parameters
    ----------
    model, evidence, likelihoods
        As in `infer`.
    n_samples : int
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    pandas.DataFrame
        A column of state names for every variable, the observed ones too.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [1, 0, 0, 1]))
    >>> sample(model, 3, evidence={"b": 1})["a"].tolist()
    [1, 1, 1]
    """
    check_integer("n_samples", n_samples, least=0)
    network = Network.of(model, evidence, likelihoods)
    if n_samples * len(network.variables) > MAX_ENTRIES:
        raise ValueError(f"{n_samples:,} samples pass the limit of {MAX_ENTRIES:,} values in all.")
    advice = "Observe more variables: samples need exact inference."
    tree = calibrated(network, tree_for(network), advice=advice)
    codes = tree.states(n_samples, as_random_state(random_state))
    codes[:, list(network.observed)] = list(network.observed.values())
    columns = {
        v: pd.Series(states).to_numpy()[codes[:, v]] for v, states in enumerate(network.states)
    }
    return pd.DataFrame(columns).set_axis(pd.Index(network.variables, tupleize_cols=False), axis=1)


def _solved(
    model: Any, network: Network, approximation: Any, schedule: Schedule, maximise: bool
) -> tuple[CalibratedTree | Propagation, Factorization | None]:
    """Return a calibrated junction tree or an approximation's messages, and any given regions."""
    name, regions = approximation if isinstance(approximation, str) else "", None
    if approximation is None or approximation is junction_tree or name == "junction_tree":
        return calibrated(network, tree_for(network), maximise), None
    if name == "auto":
        tree = tree_for(network)
        if (messages := best_join_graph(network, tree, schedule, maximise)) is None:
            return calibrated(network, tree, maximise), None
    else:
        regions = factorization_of(approximation, model, network)
        if (given := exact_tree(regions)) is not None or not network.hidden:
            return calibrated(network, tree_for(network, given), maximise), regions
        messages = Propagation(network, *layers_of(regions, network), maximise)
        messages.run(schedule)
    if np.isnan(messages.disagreement) or messages.log_z == -np.inf:
        raise network.impossible()
    if not messages.converged:
        warnings.warn(
            f"The messages did not converge in {messages.n_iter:,} sweeps: regions still differ by "
            f"{messages.disagreement:.2g} in a probability. These are the best beliefs so far. "
            "Raise max_iter or tol, or allow more time.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return messages, regions


def tree_for(
    network: Network, given: CliqueTree | None = None, held: Collection[int] = ()
) -> CliqueTree:
    """Return a junction tree of the factors' variables, with the cliques of any `given` one."""
    scopes: list[Region] = [*(scope for scope, _ in network.log_factors), tuple(held)]
    left = {v for scope in scopes for v in scope}
    for clique in given.cliques if given else ():
        scopes.append(tuple(v for v in network.positions_of(list(clique)) if v in left))
    return smallest_tree([*zip(sorted(left)), *scopes], network.n_states)


def calibrated(
    network: Network, tree: CliqueTree, maximise: bool = False, advice: str = _ADVICE
) -> CalibratedTree:
    refuse_if_too_wide(tree, network.n_states, advice)
    solved = CalibratedTree(tree, network.n_states, network.log_factors, maximise)
    if solved.log_z == -np.inf:
        raise network.impossible()
    return solved


def _summed_out(network: Network, gone: set[int]) -> Network:
    """Replace each connected set of some variables by one factor over its neighbours."""
    factors = [factor for factor in network.log_factors if gone.isdisjoint(factor[0])]
    graph = graph_of([scope for scope, _ in network.log_factors])
    for part in nx.connected_components(graph.subgraph(gone)):
        touching = [factor for factor in network.log_factors if not part.isdisjoint(factor[0])]
        local = replace(network, log_factors=touching)
        border = tuple(sorted(nx.node_boundary(graph, part)))
        tree = calibrated(
            local, tree_for(local, held=border), advice="Name fewer variables, or all."
        )
        factors += [(border, tree.log_marginal(border))] if border else []
    return replace(network, log_factors=factors)
