"""The questions that a user asks of a network: marginals, the most probable state, samples."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Hashable
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from gecpgm.common.messages import check_integer, check_positive
from gecpgm.common.seeds import as_random_state
from gecpgm.common.types import Seed
from gecpgm.inference.beliefs import Beliefs
from gecpgm.inference.exact import CalibratedTree, refuse_if_too_wide, smallest_tree
from gecpgm.inference.network import Evidence, Network
from gecpgm.inference.propagation import Propagation
from gecpgm.inference.regions import Layers, factorization_of, is_tree_reweighted
from gecpgm.inference.tables import MAX_ENTRIES
from gecpgm.structure import Factorization
from gecpgm.structure.regions.named import Approximation
from gecpgm.structure.triangulation.junction import exact_tree, junction_tree

_ADVICE = 'Try an approximation, such as "bethe" or "convex_kikuchi".'


class _Schedule(NamedTuple):
    damping: float
    tol: float
    max_iter: int

    def checked(self) -> _Schedule:
        if not (isinstance(self.damping, numbers.Real) and 0 <= self.damping < 1):
            raise ValueError(f"damping must be at least 0 and below 1; got {self.damping!r}.")
        check_positive("tol", self.tol, zero=True)
        check_integer("max_iter", self.max_iter)
        return self


def infer(
    model: nx.Graph,
    approximation: Approximation | Factorization | None = None,
    *,
    evidence: Evidence | None = None,
    damping: float = 0.2,
    tol: float = 1e-6,
    max_iter: int = 50_000,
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
        above. Each factor must lie within a region.
    evidence : dict, optional
        The observed state of some variables, by name.
    damping : float
        The share of each old message that is kept. If messages still do not settle, a slower
        double loop that always converges takes over.
    tol : float
        Messages have converged when no two regions differ by more than this in a probability.
    max_iter : int
        The most sweeps over the regions. Past it the result has ``converged=False``, and warns.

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
    schedule, network = _Schedule(damping, tol, max_iter).checked(), Network.of(model, evidence)
    if (regions := _loopy_regions(approximation, model, network)) is None:
        tree = _calibrated(network)
        return Beliefs(network, tree.marginal, tree.log_z, "exact")
    found, converged = _propagated(network, regions, schedule, maximise=False)
    is_upper = converged and is_tree_reweighted(regions, model, network)
    log_z = found.log_z() + _log_constant(network)
    bound: Any = "upper" if is_upper else None
    return Beliefs(network, found.marginal, log_z, bound, converged, found.n_iter)


def most_probable(
    model: nx.Graph,
    approximation: Approximation | Factorization | None = None,
    *,
    evidence: Evidence | None = None,
    damping: float = 0.2,
    tol: float = 1e-6,
    max_iter: int = 50_000,
) -> dict[Hashable, Hashable]:
    """Return the joint state of highest probability, given any evidence.

    Parameters
    ----------
    model, approximation, evidence, damping, tol, max_iter
        As in `infer`. An approximation passes max-product messages on its regions, so its state
        is a good one, and may not be the best.

    Returns
    -------
    dict
        The state of every variable, the observed ones too.

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b")])
    >>> model.add_factors(DiscreteFactor(["a", "b"], [2, 2], [4, 1, 1, 2]))
    >>> most_probable(model), most_probable(model, evidence={"b": 1})
    ({'a': 0, 'b': 0}, {'a': 1, 'b': 1})
    """
    schedule, network = _Schedule(damping, tol, max_iter).checked(), Network.of(model, evidence)
    if (regions := _loopy_regions(approximation, model, network)) is None:
        codes = _calibrated(network, maximise=True).states(1, None)[0]
    else:
        codes = _propagated(network, regions, schedule, maximise=True)[0].most_probable()
        if any(logs[tuple(codes[list(scope)])] == -np.inf for scope, logs in network.log_factors):
            warnings.warn(
                "Max-product found no state of positive probability. Try exact inference, or "
                "larger regions.",
                ConvergenceWarning,
                stacklevel=2,
            )
    named = enumerate(zip(network.variables, network.states, strict=True))
    return {name: states[network.observed.get(v, codes[v])] for v, (name, states) in named}


def sample(
    model: nx.Graph, n_samples: int, *, evidence: Evidence | None = None, random_state: Seed = None
) -> pd.DataFrame:
    """Draw independent, exact samples from a discrete network, given any evidence.

    Parameters
    ----------
    model, evidence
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
    network = Network.of(model, evidence)
    if n_samples * len(network.variables) > MAX_ENTRIES:
        raise ValueError(f"{n_samples:,} samples pass the limit of {MAX_ENTRIES:,} values in all.")
    advice = "Observe more variables: samples need exact inference."
    codes = _calibrated(network, advice=advice).states(n_samples, as_random_state(random_state))
    codes[:, list(network.observed)] = list(network.observed.values())
    columns = [
        pd.Series(own).to_numpy()[at] for own, at in zip(network.states, codes.T, strict=True)
    ]
    names = pd.Index(network.variables, tupleize_cols=False)
    return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis=1)


def _loopy_regions(approximation: Any, model: Any, network: Network) -> Factorization | None:
    """Return an approximation's regions, or None if they are a junction tree's, and so exact."""
    if (
        approximation is None
        or approximation is junction_tree
        or (isinstance(approximation, str) and approximation == "junction_tree")
    ):
        return None
    regions = factorization_of(approximation, model, network)
    return None if not network.hidden or exact_tree(regions) is not None else regions


def _calibrated(network: Network, maximise: bool = False, advice: str = _ADVICE) -> CalibratedTree:
    scopes = [*zip(network.hidden), *(scope for scope, _ in network.log_factors)]
    tree = smallest_tree(scopes, network.n_states)
    refuse_if_too_wide(tree, network.n_states, advice)
    calibrated = CalibratedTree(tree, network.n_states, network.log_factors, maximise)
    if calibrated.log_z == -np.inf:
        raise network.impossible()
    return calibrated


def _log_constant(network: Network) -> float:
    """Return the log of the product of the factors whose variables are all observed."""
    return float(sum(logs for scope, logs in network.log_factors if not scope))


def _propagated(
    network: Network, regions: Factorization, schedule: _Schedule, maximise: bool
) -> tuple[Propagation, bool]:
    factors = [(scope, logs) for scope, logs in network.log_factors if scope]
    found = Propagation(*Layers.of(regions, network), network.n_states, factors, maximise)
    converged = found.run(*schedule)
    if np.isnan(found.disagreement) or found.log_z() + _log_constant(network) == -np.inf:
        raise network.impossible()
    if not converged:
        warnings.warn(
            f"The messages did not converge in {found.n_iter:,} sweeps: regions still differ by "
            f"{found.disagreement:.2g} in a probability. Raise max_iter or tol, or use convex "
            "counts.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return found, converged
