"""Each column's discrete states, and the pgmpy network over them."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Mapping
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gecpgm.common.messages import listing
from gecpgm.common.types import Column, Floats, Ints, TableLike
from gecpgm.data import Table
from gecpgm.inspection.base import Inspectable
from gecpgm.inspection.grids import usual_quantiles
from gecpgm.model.functions import BasisFunctions, Kind
from gecpgm.model.primitives import CYCLES, Cycle
from gecpgm.model.tabulation import Tabulation
from gecpgm.structure.libraries.pgmpy_models import build_factored_network, state_weights

Bins = int | Mapping[Any, int | ArrayLike] | None

_N_BINS = 32  # eight to a half period of the fourth cosine; a triple has 32,768 cells
_PROBES = np.array([1e-9, 0.5, 1.0])  # a bin's ends and middle; it is open on the left

if TYPE_CHECKING:
    from gecpgm.structure.libraries.pgmpy_models import DiscreteMarkovNetwork

_MAX_INTERACTIONS = 500  # pgmpy multiplies in a factor for each, on every query
_MAX_ENTRIES = 2**21  # in all factors; measuring a triple's error takes 27 times its own


class States(NamedTuple):
    """The discrete states of one column: its levels, its bins and codes, or a cycle's cells."""

    names: list[Any]
    probes: Floats  # (states, probes a state): raw values, of which the middle one stands for it
    cuts: Floats | None = None  # between a number's bins
    column: int = 0
    cycle: Cycle | None = None

    def of(self, table: Table) -> Ints:
        """Return the position of each row's state, or -1 if it has none."""
        middles, values = self.probes[:, self.probes.shape[1] // 2], table.column(self.column)
        if self.cycle is not None:
            values = np.where(np.isnan(values), np.nan, middles[self.cycle.cells(values)])
        if self.cuts is None:
            return pd.Index(middles).get_indexer(values)
        n_bins = len(self.cuts) + 1
        aside = pd.Index(middles[n_bins:]).get_indexer(values)  # a code, or missing
        binned = np.where(np.isnan(values), -1, np.searchsorted(self.cuts, values))
        return np.where(aside < 0, binned, n_bins + aside)

    def adding(self, value: float) -> States:
        """Return the states with one more, for a code or for NaN, which comes last and once."""
        if np.isnan(self.probes[-1, 0]):
            return self
        name: Any = "missing" if np.isnan(value) else value
        while name in self.names:
            name = f"<{name}>"
        probes = np.vstack([self.probes, np.full(self.probes.shape[1], value)])
        return self._replace(names=[*self.names, name], probes=probes)


def states_of(classifier: Any, bins: Bins) -> dict[int, States]:
    """Return the discrete states of each feature that the score depends on, by position.

    Those of the cycles come after the last column's, as in `Tabulation`.
    """
    model, schema = classifier.additive_model_, classifier.schema_
    if isinstance(bins, Mapping):
        numeric = {schema.labels[j] for j, levels in enumerate(schema.levels) if levels is None}
        if others := [label for label in bins if label not in numeric]:
            raise ValueError(f"bins names {listing(others)}. Name numeric columns only.")
    by_position = {}
    for j in model.polynomial.features(model.functions):
        if schema.levels[j] != ():
            states = _states(classifier, j, bins_of(bins, schema.labels[j]))
            by_position[j] = states._replace(column=j)
    for place, (j, primitive, _) in enumerate(model.functions.cycles, len(schema.labels)):
        cycle = CYCLES[primitive.kind]
        states = States(cycle.names, cycle.middles[:, None], None, j, cycle)
        has_gaps = np.isnan(by_position[j].probes).any()
        by_position[place] = states.adding(np.nan) if has_gaps else states
    return by_position


def bins_of(bins: Bins, label: Any) -> Any:
    return bins.get(label) if isinstance(bins, Mapping) else bins


def state_labels(classifier: Any) -> tuple[Any, ...]:
    """Return the columns' labels, and then one for each cycle."""
    functions, schema = classifier.additive_model_.functions, classifier.schema_
    cycles = (primitive.describe(schema.names[j], True) for j, primitive, _ in functions.cycles)
    return (*schema.labels, *cycles)


def _states(classifier: Any, j: int, bins: Any) -> States:
    model, levels = classifier.additive_model_, classifier.schema_.levels[j]
    functions, preprocessor = model.functions, model.preprocessor
    codes = None if preprocessor is None else preprocessor.codes.get(j)
    is_bit = functions.zero_or_one[j] and (preprocessor is None or preprocessor.for_sparse)
    # Preprocessing also turns a sparse column of 0 and any one number into 0 and 1.
    is_bit = is_bit and np.isin(classifier.distributions_.quantiles[j], (0, 1)).all()
    if levels is not None:
        kept = np.arange(len(levels)) if codes is None else np.flatnonzero(~np.isnan(codes[:-1]))
        states = States([levels[code] for code in kept], kept[:, None] * 1.0)
    elif preprocessor is not None and codes is not None:  # two values, split at their middle
        cut = preprocessor.centre[j : j + 1]
        states = States(_intervals(cut), np.array([cut, np.nextafter(cut, np.inf)]), cut)
    elif is_bit and np.ndim(bins) == 0:
        states = States([0, 1], np.array([[0.0], [1.0]]))
    else:
        edges = _edges(classifier, j, _N_BINS if bins is None else bins)
        probes = edges[:-1, None] + np.diff(edges)[:, None] * _PROBES
        states = States(_intervals(edges[1:-1]), probes, edges[1:-1])
        states = reduce(States.adding, functions.codes_of(j), states)
    is_indicated = (functions.kind[functions.owner == j] == Kind.MISSING).any()
    if not is_indicated and (codes is None or np.isnan(codes[-1])):
        return states
    return states.adding(np.nan)


def jumps_of(functions: BasisFunctions, j: int) -> Floats:
    """Return the cuts that any bins of a number need: its steps, and where a date has faded."""
    spline = functions.splines.get(j)
    ends: Any = spline.knots[[0, -1]] if spline and spline.fades else []
    return np.append(functions.steps_of(j), ends)


def _intervals(cuts: Floats) -> list[pd.Interval]:
    return list(pd.IntervalIndex.from_breaks([-np.inf, *cuts, np.inf]))


def _edges(classifier: Any, j: int, bins: Any) -> Floats:
    label = classifier.schema_.labels[j]
    if not (isinstance(bins, numbers.Integral) and int(bins) > 0):
        edges = np.atleast_1d(np.asarray(bins, float))
        rising = edges.ndim == 1 and np.isfinite(edges).all() and (np.diff(edges) > 0).all()
        if len(edges) < 2 or not rising:
            raise ValueError(
                f"bins for {label!r} must be a positive integer, or two or more finite edges "
                f"that rise; got {bins!r}."
            )
        return edges
    if why := classifier.distributions_.why_guessed:
        raise ValueError(
            f"{why} So it cannot bin {label!r}. "
            f"Fit it again, or give each number's edges, as bins={{{label!r}: [low, ..., high]}}."
        )
    quantiles = usual_quantiles(classifier, j)
    if quantiles[0] == quantiles[-1]:
        return quantiles[:2]
    # Half by rank and half by value, so that both a skewed bulk and a long tail get bins.
    by_value = (quantiles - quantiles[0]) / (quantiles[-1] - quantiles[0])
    places = (np.linspace(0, 1, len(quantiles)) + by_value) / 2
    edges = np.interp(np.linspace(0, 1, int(bins) + 1), places, quantiles)
    jumps = jumps_of(classifier.additive_model_.functions, j)
    # A jump at an end needs a bin beyond it.
    below, above = jumps[jumps <= edges[0]] - 1, jumps[jumps >= edges[-1]] + 1
    return np.unique([*edges, *jumps, *below, *above])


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
