"""The questions that a user asks of a network: marginals, the most probable state, samples."""

from __future__ import annotations

import numbers
import time
import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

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
from gecpgm.inference.propagation import Propagation
from gecpgm.inference.regions import Layers, factorization_of, is_tree_reweighted
from gecpgm.inference.tables import MAX_ENTRIES
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.forms import graph_of
from gecpgm.structure.region import Region
from gecpgm.structure.regions.named import Approximation
from gecpgm.structure.triangulation.junction import exact_tree, junction_tree

_ADVICE = 'Try an approximation, such as "auto", which is as exact as time allows.'


class _Schedule(NamedTuple):
    damping: float
    tol: float
    max_iter: int
    time_budget: float | None

    def checked(self) -> _Schedule:
        if not (isinstance(self.damping, numbers.Real) and 0 <= self.damping < 1):
            raise ValueError(f"damping must be at least 0 and below 1; got {self.damping!r}.")
        check_positive("tol", self.tol, zero=True)
        check_integer("max_iter", self.max_iter)
        if self.time_budget is not None:
            check_positive("time_budget", self.time_budget)
        return self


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
    >>> [round(infer(model, each).log_z, 3) for each in (None, "bethe", "tree_reweighted")]
    [3.332, 3.296, 3.378]
    """
    schedule = _Schedule(damping, tol, max_iter, time_budget).checked()
    network = Network.of(model, evidence, likelihoods)
    found = _solved(model, network, approximation, schedule, maximise=False)
    if isinstance(found, CalibratedTree):
        return Beliefs(network, found.marginal, found.log_z, "exact")
    messages, converged, method, regions = found
    is_upper = converged and regions is not None and is_tree_reweighted(regions, model, network)
    log_z = messages.log_z() + _log_constant(network)
    bound: Any = "upper" if is_upper else None
    return Beliefs(network, messages.marginal, log_z, bound, converged, messages.n_iter, method)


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
    schedule = _Schedule(damping, tol, max_iter, time_budget).checked()
    network = Network.of(model, evidence, likelihoods)
    wanted = network.positions_of(network.variables if variables is None else variables)
    if variables is not None:
        if approximation not in (None, "junction_tree", "auto"):
            raise ValueError("With variables, inference is exact. Leave out the approximation.")
        approximation = None
        network = _summed_out(network, set(network.hidden) - set(wanted))
    found = _solved(model, network, approximation, schedule, maximise=True)
    codes = (
        found.states(1, None)[0] if isinstance(found, CalibratedTree) else found[0].most_probable()
    )
    if any(logs[tuple(codes[list(scope)])] == -np.inf for scope, logs in network.log_factors):
        raise ValueError(
            "Max-product found no state of positive probability. Try exact inference, or larger "
            "regions."
        )
    return {
        network.variables[v]: network.states[v][network.observed.get(v, codes[v])] for v in wanted
    }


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
    codes = calibrated(network, tree_for(network), advice=advice).states(
        n_samples, as_random_state(random_state)
    )
    codes[:, list(network.observed)] = list(network.observed.values())
    columns = [
        pd.Series(own).to_numpy()[at] for own, at in zip(network.states, codes.T, strict=True)
    ]
    names = pd.Index(network.variables, tupleize_cols=False)
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


class _Propagated(NamedTuple):
    messages: Propagation
    converged: bool
    method: str
    regions: Factorization | None


def _solved(
    model: Any, network: Network, approximation: Any, schedule: _Schedule, maximise: bool
) -> CalibratedTree | _Propagated:
    """Return a calibrated junction tree, or else the messages of an approximation."""
    deadline = time.monotonic() + (schedule.time_budget or np.inf)
    name = approximation if isinstance(approximation, str) else ""
    if approximation is None or approximation is junction_tree or name == "junction_tree":
        return calibrated(network, tree_for(network), maximise)
    if name == "auto":
        tree = tree_for(network)
        if (best := best_join_graph(network, tree, schedule[:3], deadline, maximise)) is None:
            return calibrated(network, tree, maximise)
        found = _Propagated(*best[:2], f"join graph of width {best[2]}", None)
    else:
        regions = factorization_of(approximation, model, network)
        if (own := exact_tree(regions)) is not None or not network.hidden:
            return calibrated(network, tree_for(network, own), maximise)
        factors = [(scope, logs) for scope, logs in network.log_factors if scope]
        messages = Propagation(*Layers.of(regions, network), network.n_states, factors, maximise)
        found = _Propagated(
            messages, messages.run(*schedule[:3], deadline), name or "given regions", regions
        )
    messages = found.messages
    if np.isnan(messages.disagreement) or messages.log_z() + _log_constant(network) == -np.inf:
        raise network.impossible()
    if not found.converged:
        warnings.warn(
            f"The messages did not converge in {messages.n_iter:,} sweeps: regions still differ by "
            f"{messages.disagreement:.2g} in a probability. These are the best beliefs so far. "
            "Raise max_iter or tol, or allow more time.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return found


def tree_for(
    network: Network, own: CliqueTree | None = None, held: Collection[int] = ()
) -> CliqueTree:
    """Return a junction tree of the factors' variables, with the cliques of any `own` one."""
    scopes: list[Region] = [*(scope for scope, _ in network.log_factors), tuple(held)]
    left = {v for scope in scopes for v in scope}
    for clique in own.cliques if own else ():
        scopes.append(tuple(v for v in network.positions_of(list(clique)) if v in left))
    return smallest_tree([*zip(sorted(left)), *scopes], network.n_states)


def calibrated(
    network: Network, tree: CliqueTree, maximise: bool = False, advice: str = _ADVICE
) -> CalibratedTree:
    refuse_if_too_wide(tree, network.n_states, advice)
    found = CalibratedTree(tree, network.n_states, network.log_factors, maximise)
    if found.log_z == -np.inf:
        raise network.impossible()
    return found


def _summed_out(network: Network, gone: set[int]) -> Network:
    """Replace each connected set of some variables by one factor over its neighbours."""
    factors = [each for each in network.log_factors if gone.isdisjoint(each[0])]
    graph = graph_of([scope for scope, _ in network.log_factors])
    for part in nx.connected_components(graph.subgraph(gone)):
        own = replace(
            network, log_factors=[f for f in network.log_factors if not part.isdisjoint(f[0])]
        )
        border = tuple(sorted(nx.node_boundary(graph, part)))
        tree = calibrated(own, tree_for(own, held=border), advice="Name fewer variables, or all.")
        factors += [(border, tree.log_marginal(border))] if border else []
    return replace(network, log_factors=factors)


def _log_constant(network: Network) -> float:
    """Return the log of the product of the factors whose variables are all observed."""
    return float(sum(logs for scope, logs in network.log_factors if not scope))
