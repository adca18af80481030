"""The questions asked of a network, and their answers."""

from __future__ import annotations

import numbers
import time
import warnings
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import Floats, Seed
from gecpgm.inference.exact import MAX_ENTRIES, CalibratedTree, refuse_if_too_wide, smallest_tree
from gecpgm.inference.network import Evidence, Likelihoods, Network
from gecpgm.inference.propagation import (
    Propagation,
    Schedule,
    best_join_graph,
    factorization_of,
    is_tree_reweighted,
    layers_of,
)
from gecpgm.structure import CliqueTree, Factorization
from gecpgm.structure.region import Region, count_entries, graph_of, show
from gecpgm.structure.regions.named import Approximation
from gecpgm.structure.triangulation.junction import exact_tree, junction_tree

_MAX_JOINT_STATES = 2**22

_ADVICE = 'Try an approximation, such as "auto", which is as exact as time allows.'


class Beliefs:
    """Marginal probabilities and log Z, as `infer` returns them.

    Attributes
    ----------
    log_z : float
        The natural logarithm of the sum, over the unobserved variables, of the product of the
        factors. For a Bayesian network it is the log probability of the evidence.
    bound : {"exact", "upper", None}
        How `log_z` stands to the true one. Tree-reweighted counts give "upper" once converged.
    converged : bool
    n_iter : int
        The sweeps over the regions; exact inference takes one.
    method : str
        Such as "junction tree" or "join graph of width 12", which says what "auto" chose.
    variables : tuple
        The model's variables, the observed ones too.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> from gecpgm.inference import infer
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [4, 1, 1, 2]))
    >>> infer(model)
    Beliefs(log_z=2.07944, bound='exact', converged=True, n_iter=1)
    """

    def __init__(
        self,
        network: Network,
        marginal_of: Callable[[Region], Floats | None],
        log_z: float,
        bound: Literal["exact", "upper"] | None,
        converged: bool = True,
        n_iter: int = 1,
        method: str = "junction tree",
    ) -> None:
        self._network, self._marginal_of = network, marginal_of
        self._indexes: dict[str, pd.Index] = {}  # pandas is slow to build one
        self.log_z, self.bound, self.converged, self.n_iter = log_z, bound, converged, n_iter
        self.variables, self.method = tuple(network.variables), method

    def marginal(self, *variables: Hashable) -> pd.Series:
        """Return the probability of each state of a variable, or of several together.

        Parameters
        ----------
        *variables
            After an approximation, several must lie in one of its regions.

        Returns
        -------
        pandas.Series
            By state name, with a level of the index for each variable. An observed variable has
            probability 1 in its state.

        Examples
        --------
        >>> from pgmpy.factors.discrete import DiscreteFactor
        >>> from pgmpy.models import DiscreteMarkovNetwork
        >>> from gecpgm.inference import infer
        >>> model = DiscreteMarkovNetwork([("a", "b")])
        >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [4, 1, 1, 2]))
        >>> infer(model, evidence={"b": 0}).marginal("a").round(2).to_dict()
        {0: 0.8, 1: 0.2}
        """
        network = self._network
        positions = tuple(map(network.position, variables))
        if not positions or len(set(positions)) < len(positions):
            raise ValueError(f"Name one or more variables, each once; got {variables!r}.")
        if count_entries(positions, network.n_states) > _MAX_JOINT_STATES:
            raise ValueError(
                f"{show(variables)} have over {_MAX_JOINT_STATES:,} joint states. Name fewer."
            )
        hidden = tuple(v for v in positions if v not in network.observed)
        if (belief := self._marginal_of(hidden) if hidden else 1.0) is None:
            raise ValueError(
                f"No region of this approximation holds {show(variables)} together. Ask for each "
                "alone, or use larger regions."
            )
        table = np.zeros([network.n_states[v] for v in positions])
        table[tuple(network.observed.get(v, slice(None)) for v in positions)] = belief
        levels = [self._index(v) for v in positions]
        index: Any = levels[0] if len(levels) == 1 else pd.MultiIndex.from_product(levels)
        return pd.Series(table.ravel(), index, name="probability", copy=False)

    def _index(self, v: int) -> pd.Index:
        states = self._network.states[v]
        if (key := repr(states)) not in self._indexes:
            self._indexes[key] = pd.Index(states, tupleize_cols=False)
        index = self._indexes[key].view()
        index.name = self._network.variables[v]
        return index

    def __repr__(self) -> str:
        return (
            f"Beliefs(log_z={self.log_z:.6g}, bound={self.bound!r}, converged={self.converged}, "
            f"n_iter={self.n_iter})"
        )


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


def infer_rows(
    model: nx.Graph,
    evidence: pd.DataFrame,
    variables: Sequence[Hashable],
    *,
    tree: CliqueTree | None = None,
) -> pd.DataFrame:
    """Return the exact probabilities of some variables, given each row of evidence.

    Parameters
    ----------
    model
        As in `infer`. Of a Bayesian network, only the ancestors of the query are used.
    evidence : pandas.DataFrame
        A column of states for each observed variable. A gap is unobserved.
    variables : list
    tree : CliqueTree, optional
        A junction tree of the model, to use in place of one that is found.

    Returns
    -------
    pandas.DataFrame
        The index of `evidence`, and a column for each (variable, state). A row whose evidence is
        impossible is NaN, with a warning.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [4, 1, 1, 4]))
    >>> infer_rows(model, pd.DataFrame({"b": [0, None]}), ["a"])["a", 0].round(2).tolist()
    [0.8, 0.5]
    """
    network, frame = Network.of(model), pd.DataFrame(evidence)
    wanted, observed = network.positions_of(variables), network.positions_of(list(frame))
    if not wanted or len(observed) < frame.shape[1]:
        raise ValueError("Name one or more variables, and give each observed one a single column.")
    rows = np.empty(frame.shape, np.intp)
    for j, (name, column) in enumerate(frame.items()):
        codes, states = pd.factorize(column)
        rows[:, j] = np.array([*(network.state_code(name, state) for state in states), -1])[codes]
    if tree is not None and (tree := exact_tree(factorization_of(tree, model, network))) is None:
        raise ValueError("tree is no junction tree. validate says why.")
    if isinstance(model, nx.DiGraph):  # any other variable's table sums to 1
        asked = [network.variables[v] for v in (*wanted, *observed)]
        ancestors = set(asked).union(*(nx.ancestors(model, v) for v in asked))
        above = set(network.positions_of(ancestors))
        network = replace(network, log_factors=[f for f in network.log_factors if f[0][0] in above])
    solved = calibrated(network, tree_for(network, tree), advice="Give infer one row at a time.")
    pairs = [(network.variables[v], state) for v in wanted for state in network.states[v]]
    joints = [solved.log_probabilities(tuple(observed), rows, (v,)) for v in wanted]
    with np.errstate(invalid="ignore"):
        posteriors = np.hstack([softmax(joint, axis=1) for joint in joints])
    if (is_impossible := np.isnan(posteriors).any(axis=1)).any():
        warnings.warn(
            f"The evidence is impossible in {is_impossible.sum():,} of {len(rows):,} rows, first "
            f"in row {frame.index[is_impossible.argmax()]!r}. Their probabilities are NaN.",
            stacklevel=2,
        )
    columns = pd.MultiIndex.from_tuples(pairs, names=["variable", "state"])
    return pd.DataFrame(posteriors, frame.index, columns)
