"""The result of inference."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats
from gecpgm.inference.network import Network
from gecpgm.structure.region import Region, count_entries, show

_MAX_JOINT_STATES = 2**22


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
