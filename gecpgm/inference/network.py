"""A discrete network, from pgmpy or from a file."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from gecpgm.common.messages import did_you_mean, listing
from gecpgm.common.types import FilePath
from gecpgm.structure.formats.files import NETWORKS, extension, naming_file, parse_file
from gecpgm.structure.formats.networks import ROUNDING, NetworkFile
from gecpgm.structure.libraries.pgmpy_models import (
    build_bayesian_network,
    build_factored_network,
    is_pgmpy,
    model_factors,
    states_of,
    tables_of,
)
from gecpgm.structure.region import FactorTable, at_states, show

Evidence = Mapping[Any, Hashable]
Likelihoods = Mapping[Any, Mapping[Any, float]]  # of each state of some variables


def read_network(path: FilePath) -> nx.Graph:
    """Read a discrete Bayesian or Markov network, with its tables and the names of its states.

    Parameters
    ----------
    path : path
        BIF, XMLBIF (.xmlbif, .bifxml, .xml), NET or UAI; plain or packed as .gz, .zip, .bz2 or
        .xz; at most 256 MiB unpacked. In a UAI table the last variable of the scope runs
        fastest. pgmpy and pyAgrum write Bayesian networks to UAI in other orders, so export BIF
        or XMLBIF from them.

    Returns
    -------
    pgmpy DiscreteBayesianNetwork or DiscreteMarkovNetwork
        The latter for a UAI MARKOV file. Nodes and states are in the file's order. UAI numbers
        them from 0, and the other formats name them with strings.

    Raises
    ------
    ValueError
        With the line, if the file is malformed: for example a table has the wrong size, lacks a
        row, names an unknown state, or has a row of probabilities that does not sum to 1.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pair.uai")
    ...     _ = path.write_text("MARKOV  2  2 2  1  2 0 1  4  1 2 3 4")
    ...     read_network(path).factors[0].values.tolist()
    [[1.0, 2.0], [3.0, 4.0]]
    """
    with naming_file(path):
        if extension(path) not in NETWORKS:
            raise ValueError(f"a network file's name ends in one of {' '.join(NETWORKS)}.")
        if not isinstance(declared := parse_file(path), NetworkFile):
            raise ValueError("the file holds a graph without tables; read_structure reads it.")
        states, factors = declared.states(), declared.factors()
    if not declared.directed:
        return build_factored_network(_over_every_variable(factors, states), states)
    families = [((scope[-1], *scope[:-1]), np.moveaxis(table, -1, 0)) for scope, table in factors]
    return build_bayesian_network(families, states)


def _over_every_variable(
    factors: list[FactorTable], states: dict[Any, list[Any]]
) -> list[FactorTable]:
    """Return factors of the same product, with a variable in each and a factor on each variable."""
    first, held = next(iter(states)), {v for scope, _ in factors for v in scope}
    given = [
        (scope, values) if scope else ((first,), np.full(len(states[first]), values))
        for scope, values in factors
    ]
    return [*given, *(((v,), np.ones(len(states[v]))) for v in states if v not in held)]


@dataclass(frozen=True)
class Network:
    """A discrete network's log factors, with the evidence applied.

    A factor names its variables by their positions in `variables`, and holds no observed one.
    """

    variables: list[Any]
    states: list[list[Any]]
    log_factors: list[FactorTable]
    observed: dict[int, int]  # the position of each observed variable's state

    @classmethod
    def of(
        cls, model: Any, evidence: Evidence | None = None, likelihoods: Likelihoods | None = None
    ) -> Network:
        """Check a pgmpy model and some evidence, and fix the observed variables in its factors."""
        if not is_pgmpy(model) or not model_factors(model):
            raise TypeError(
                "model must be a pgmpy network, factor graph or junction tree with its factors; "
                f"got a {type(model).__name__} without any. read_network reads one from a file, "
                "and fit_network fits one to data."
            )
        states = states_of(model)
        _require_every_table(model, states)
        network = cls(list(states), list(states.values()), [], {})
        for variable, state in ({} if evidence is None else dict(evidence)).items():
            network.observed[network.position(variable)] = network.state_code(variable, state)
        given = {} if likelihoods is None else dict(likelihoods)
        soft = [network._likelihood(variable, weights) for variable, weights in given.items()]
        with np.errstate(divide="ignore", invalid="ignore"):
            for scope, values in [*tables_of(model, states), *soft]:
                if not (logs := np.log(values)).max() < np.inf:  # NaN fails too
                    raise ValueError(
                        f"The factor over {show(scope)} must hold finite numbers, none negative."
                    )
                factor = tuple(map(network.positions.__getitem__, scope)), logs
                network.log_factors.append(at_states(factor, network.observed))
        return network

    @cached_property
    def positions(self) -> dict[Any, int]:
        return {variable: i for i, variable in enumerate(self.variables)}

    @cached_property
    def n_states(self) -> list[int]:
        return list(map(len, self.states))

    @property
    def hidden(self) -> list[int]:
        """The positions of the variables that are not observed."""
        return [i for i in range(len(self.variables)) if i not in self.observed]

    def position(self, variable: Any) -> int:
        if not isinstance(variable, Hashable) or variable not in self.positions:
            hint = did_you_mean(variable, self.variables)
            raise ValueError(f"The model has no variable {variable!r}.{hint}")
        return self.positions[variable]

    def positions_of(self, variables: Any) -> list[int]:
        """Return the positions of some variables, or of one."""
        is_one = isinstance(variables, str) or not isinstance(variables, Iterable)
        is_one = is_one or (isinstance(variables, tuple) and variables in self.positions)
        return list(dict.fromkeys(map(self.position, [variables] if is_one else variables)))

    def state_code(self, variable: Any, state: Any) -> int:
        states = self.states[self.position(variable)]
        if state is pd.NA or state not in states:
            raise ValueError(
                f"{variable!r} has no state {state!r}; its states are {listing(states, 20)}."
            )
        return states.index(state)

    def _likelihood(self, variable: Any, given: Mapping[Any, float]) -> FactorTable:
        states = self.states[self.position(variable)]
        pairs = given.items() if hasattr(given, "items") else ()
        codes = {self.state_code(variable, state): value for state, value in pairs}
        values = np.array([codes.get(code) for code in range(len(states))], float)
        if not (values.min() >= 0 and 0 < values.sum() < np.inf):
            raise ValueError(
                f"Give {variable!r} a dict with a likelihood for each of {listing(states, 20)}. "
                "None may be negative, and not all 0."
            )
        return (variable,), values

    def impossible(self) -> ValueError:
        """Return the error for factors whose product is 0 in every state that is left."""
        if not self.observed:
            return ValueError("The model is impossible: its factors multiply to 0 in every state.")
        given = (f"{self.variables[v]}={self.states[v][k]}" for v, k in self.observed.items())
        return ValueError(f"The evidence {show(given)} is impossible: its probability is 0.")


def _require_every_table(model: Any, states: Mapping[Any, Any]) -> None:
    if is_pgmpy(model, "ClusterGraph"):
        nodes = [variable for clique in model for variable in clique]
    elif is_pgmpy(model, "FactorGraph"):
        nodes = []  # its nodes include the factors
    else:
        nodes = list(model)
    given = {factor.variable for factor in model.cpds} if hasattr(model, "cpds") else states
    if lacking := [node for node in nodes if node not in given]:
        raise ValueError(f"The model has no table for {listing(lacking)}. Add one for each.")
    for cpd in getattr(model, "cpds", ()):
        child, *parents = cpd.variables
        if isinstance(model, nx.DiGraph) and set(parents) != set(arcs := list(model.pred[child])):
            raise ValueError(
                f"The table of {child!r} has the parents {show(parents)}, but the graph gives it "
                f"{show(arcs)}."
            )
        if np.abs(np.asarray(cpd.values).sum(axis=0) - 1).max() > ROUNDING:
            raise ValueError(
                f"The probabilities of {child!r} do not sum to 1. Is its table transposed? It "
                "needs a row for each of its own states."
            )
