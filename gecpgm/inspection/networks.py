"""Exporting an additive classifier as a pgmpy Markov network."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from gecpgm.common.types import Column, TableLike
from gecpgm.inspection.base import Inspectable
from gecpgm.inspection.states import Bins, state_labels, states_of
from gecpgm.model.tabulation import Tabulation
from gecpgm.structure.libraries.pgmpy_models import build_factored_network
from gecpgm.structure.libraries.scaling import state_weights

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork

_MAX_INTERACTIONS = 500  # pgmpy multiplies in a factor for each, on every query
_MAX_ENTRIES = 2**21  # in all factors; measuring a triple's error takes 27 times its own


def class_node_name(class_node: Column, target_name: Any, labels: tuple[Any, ...]) -> Column:
    """Return a name for the class in an exported network, which no column has."""
    choices = (class_node, target_name, "class", "<class>")
    return next(name for name in choices if name is not None and name not in labels)


class ExportsToPgmpy(Inspectable):
    """Gives a classifier the methods `to_pgmpy` and `pgmpy_evidence`."""

    class_node: Column

    def to_pgmpy(self, bins: Bins = None) -> DiscreteMarkovNetwork:
        """Return a Markov network whose posterior, given a complete row, is `predict_proba`.

        It has a factor over the class, and one over the class and each term. It models the
        class given the features, and says nothing of how the features are distributed.

        Parameters
        ----------
        bins : int or dict, optional
            How many bins a number gets, 32 by default; or by column, a count or the edges
            from lowest to highest. The outer bins also take the values beyond them. A step
            adds an edge to a count of bins, a code is a state, and a date's cycle is a node.

        Returns
        -------
        pgmpy.models.DiscreteMarkovNetwork
            The class's node is `class_node`, or else ``y.name``, or else "class". Columns
            that the model does not use are left out. ``graph["score_error"]`` is the error
            of binning in log odds, for rows within the edges: each factor's largest, measured
            at the ends of its bins, and summed. It is 0 for categories.

        Examples
        --------
        >>> import pandas as pd
        >>> from gecpgm import GECClassifier
        >>> X = pd.DataFrame({"sky": ["sun", "rain"] * 10})
        >>> network = GECClassifier().fit(X, pd.Series([1, 0] * 10, name="walk")).to_pgmpy()
        >>> list(network.edges), network.graph["score_error"]
        ([('walk', 'sky')], 0.0)
        """
        model = self._additive_model("to_pgmpy")
        if getattr(self, "offset_sign_", 0):
            raise ValueError("to_pgmpy cannot export a model that was fitted with an offset.")
        n_interactions = len(model.contributions.members)
        remedy = "Fit AutoGECClassifier with a small interactions=, or a sparser structure"
        if n_interactions > _MAX_INTERACTIONS:
            raise ValueError(
                f"The model is too dense for pgmpy: it has {n_interactions:,} interactions, "
                f"and the limit is {_MAX_INTERACTIONS}. {remedy}."
            )
        states = states_of(self, bins)
        probes = {j: states[j].probes for j in states}
        tabulation = Tabulation(model, self.schema_.n_levels, probes)
        n_entries = len(self.classes_) * tabulation.n_entries
        if n_entries > _MAX_ENTRIES:
            raise ValueError(
                f"The model is too dense for pgmpy: its factors need {n_entries:,} entries, "
                f"and the limit is {_MAX_ENTRIES:,}. {remedy}, or ask for fewer bins."
            )
        labels = state_labels(self)
        target = class_node_name(self.class_node, self.target_name_, labels)
        names = {target: self.classes_.tolist()} | {labels[j]: s.names for j, s in states.items()}
        tables = list(tabulation.tables())
        unspent = state_weights({(j,): len(states[j].names) for j in states})
        factors = []
        for features, scores, _ in tables:
            # A factor that all classes share leaves the posterior as it is.
            values = np.exp(scores - scores.max(axis=0))
            values *= unspent.pop(features, 1.0) / values.mean()
            factors.append(((target, *(labels[j] for j in features)), values))
        network = build_factored_network(factors, names)
        network.graph["score_error"] = sum(table.error for table in tables)
        return network

    def pgmpy_evidence(self, X: TableLike, bins: Bins = None) -> list[dict[Column, Hashable]]:
        """Return each row as states of ``to_pgmpy(bins)``, to give as a query's ``evidence``.

        Parameters
        ----------
        X : array, frame or sparse matrix
        bins : int or dict, optional
            As given to `to_pgmpy`.

        Returns
        -------
        list of dict

        Examples
        --------
        >>> import pandas as pd
        >>> from gecpgm import GECClassifier
        >>> X = pd.DataFrame({"sky": ["sun", "rain"] * 10})
        >>> GECClassifier().fit(X, [1, 0] * 10).pgmpy_evidence(X[:1])
        [{'sky': 'sun'}]
        """
        self._additive_model("pgmpy_evidence")
        table, labels = self._table(X), state_labels(self)
        rows: list[dict[Column, Hashable]] = [{} for _ in range(table.n_rows)]
        for j, states in states_of(self, bins).items():
            label, positions = labels[j], states.of(table)
            if (positions < 0).any():
                raise ValueError(
                    f"Row {positions.argmin()} of column {label!r} is missing or unseen, and the "
                    "network has no state for that. Use predict_proba for such rows."
                )
            for row, state in zip(rows, positions, strict=True):
                row[label] = states.names[state]
        return rows
