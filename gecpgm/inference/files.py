"""Read a network with its tables from a file."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np

from gecpgm.common.types import FilePath
from gecpgm.structure.formats.files import NETWORKS, extension, naming_file, parse_file
from gecpgm.structure.formats.networks import NetworkFile
from gecpgm.structure.libraries.pgmpy_models import build_bayesian_network, build_factored_network
from gecpgm.structure.region import FactorTable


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
