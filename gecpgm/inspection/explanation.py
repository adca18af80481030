"""The methods that explain a classifier's scores and effects."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri

from gecpgm.common.messages import check_choice, check_level, listing
from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import Column, Floats, TableLike
from gecpgm.data import Table
from gecpgm.data.table import blocks
from gecpgm.inspection import grids
from gecpgm.inspection.base import Inspectable, output_of, position_of
from gecpgm.inspection.grids import shown_labels
from gecpgm.inspection.summary import Summary, summarize
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import Contributions
from gecpgm.model.primitives import CYCLES, TREND, WHOLE_CYCLES

_RESULTS = ("effect", "lower", "upper")

_MAX_CELLS = 2**28  # 2 GiB of contributions
_IMPORTANCE_ROWS = 1000


class HasEffects(Inspectable):
    """Gives a classifier the method `effect`."""

    def effect(
        self,
        features: Column | Sequence[Column],
        *,
        grid: ArrayLike | Sequence[ArrayLike] | Mapping[Column, ArrayLike] | None = None,
        label: Hashable = None,
        level: float = 0.95,
        component: str | None = None,
    ) -> pd.DataFrame:
        """Return what a feature or an interaction adds to the score, on a grid, with an interval.

        The interval holds at each point separately. It is read from the normal approximation to
        the posterior, given the terms that were kept, and given that the rows are independent.
        It does not cover the choice of terms, nor the bias of a basis or a structure that cannot
        express the truth.

        Parameters
        ----------
        features : column, or tuple of two or three columns
            A tuple is an interaction of the model, in any order.
        grid : sequence, sequence of sequences, or dict, optional
            The values at which to read the effect, written as in X; None or NaN is missing.
            For an interaction, a sequence for each feature or a dict by feature, and every
            combination is read. A feature that it leaves out gets points across its training range.
        label : optional
            The class whose score is meant. With two it is ``classes_[1]`` by default; with
            more it is required.
        level : float
            The interval's probability, between 0 and 1.
        component : str, optional
            For a date with cycles: "trend" leaves them out, and a cycle's kind, such as "day of
            the week", reads that cycle alone, at each of its cells. By default all are summed.

        Returns
        -------
        pandas.DataFrame
            A row a grid point: the features, then ``effect``, ``lower`` and ``upper``, in log
            odds. ``effect`` is what `explain` gives a row with those values, measured from the
            training average. A feature that training saw missing has a last point, NaN or
            None, unless `grid` gives its points. A feature named like one of the results is put
            in brackets.

        Examples
        --------
        >>> import numpy as np, pandas as pd
        >>> from gecpgm import GECClassifier
        >>> rng = np.random.RandomState(0)
        >>> X = pd.DataFrame({"job": rng.choice(["cook", "vet"], 500)})
        >>> y = 2 * (X.job == "vet") + rng.logistic(size=500) > 1
        >>> effect = GECClassifier().fit(X, y).effect("job")
        >>> effect.job[effect.lower > 0].tolist()
        ['vet']
        """
        model, schema = self._additive_model("effect"), self.schema_
        check_level(level)
        positions, part = self._find_part(model, features)
        output, sign = output_of(self.classes_, label)
        if component not in (None, *(known := components_of(self, positions))):
            raise ValueError(f"component must be one of {listing(known)} here; got {component!r}.")
        cycled = [j for j, primitive, _ in model.functions.cycles if primitive.kind == component]
        cycled = [j for j in positions if j in cycled]
        # Far beyond the training range, only what repeats is left of a date's effect.
        far = {j: CYCLES[str(component)].middles + 10 * WHOLE_CYCLES for j in cycled}
        if far.keys() & (given := grids.given_axes(grid, schema, positions)):
            raise ValueError("A cycle is read at each of its cells, so grid cannot name its date.")
        points = self._grid(positions, given | far)
        if component is not None:
            model = replace(model, functions=model.functions.with_only(component))
        effect, deviation = np.empty((2, len(points)))
        for rows, table in self._tables(model, points, positions):
            effect[rows] = sign * model.contributions.of(table, output)[part]
            deviation[rows] = self.bands_.deviations(model, part, table, output)
        if why := self.distributions_.why_guessed:
            deviation[:] = np.nan
            advice = "The bands are NaN and the grid is a guess. Fit it again."
            warnings.warn(f"{why} {advice}", stacklevel=2)
        labels = grids.shown_labels(schema)
        names = [f"({labels[j]})" if labels[j] in _RESULTS else labels[j] for j in positions]
        columns = [grids.in_user_units(points[:, i], schema, j) for i, j in enumerate(positions)]
        for i in map(positions.index, cycled):
            cycle = CYCLES[str(component)]
            columns[i] = pd.Categorical.from_codes(cycle.cells(points[:, i]), cycle.names, True)
        margin = ndtri((1 + float(level)) / 2) * deviation
        frame = pd.DataFrame(dict(enumerate([*columns, effect, effect - margin, effect + margin])))
        return frame.set_axis(pd.Index([*names, *_RESULTS], tupleize_cols=False), axis=1)

    def _grid(self, positions: list[int], given: dict[int, Floats]) -> Floats:
        axes = [given[j] if j in given else grids.axis(self, j, len(positions)) for j in positions]
        return np.column_stack([points.ravel() for points in np.meshgrid(*axes, indexing="ij")])

    def _tables(
        self, model: AdditiveModel, grid: Floats, positions: list[int]
    ) -> Iterator[tuple[slice, Table]]:
        for rows in blocks(len(grid), model.contributions.n_parts + len(model.functions), 2**23):
            yield rows, model.preprocess(grids.table_at(self.schema_, positions, grid[rows]))

    def _find_part(self, model: AdditiveModel, features: Any) -> tuple[list[int], int]:
        schema, parts = self.schema_, model.contributions
        positions = grids.feature_positions(schema, features)
        if len(positions) == 1:
            if schema.levels[positions[0]] == ():
                raise ValueError(
                    f"The model does not use column {features!r}, so it has no effect. "
                    "To keep it, name it in categorical_features."
                )
            return positions, positions[0]
        if (clique := tuple(sorted(positions))) not in (held := parts.interactions):
            known = [tuple(schema.labels[j] for j in scope) for scope in held]
            raise ValueError(
                f"{features!r} do not interact in this model. Give one column, or one of its "
                f"interactions_: {listing(known) if known else 'it has none'}."
            )
        return positions, parts.n_features + held.index(clique)


def components_of(classifier: HasEffects, positions: list[int]) -> list[str]:
    """Return the names of the trend, and of each cycle that some features have."""
    cycles = model.functions.cycles if (model := classifier.additive_model_) else ()
    kinds = {primitive.kind for j, primitive, _ in cycles if j in positions}
    return [TREND, *(kind for kind in CYCLES if kind in kinds)]


def effects_of_classes(classifier: HasEffects, features: Any) -> Floats:
    """Return `effect`'s values for every class, of shape (classes, points), without intervals."""
    model = classifier.additive_model_
    assert model is not None
    positions, part = classifier._find_part(model, features)
    outputs = [output_of(classifier.classes_, label) for label in classifier.classes_.tolist()]
    chunks = []
    for _, table in classifier._tables(model, classifier._grid(positions, {}), positions):
        chunks.append([sign * model.contributions.of(table, k)[part] for k, sign in outputs])
    return np.hstack(chunks)


class HasExplanations(Inspectable):
    """Gives a classifier the methods `explain`, `importances` and `summary`."""

    def _part_names(self, parts: Contributions) -> list[Any]:
        labels = shown_labels(self.schema_)
        joined = (" \u00d7 ".join(str(labels[j]) for j in clique) for clique in parts.interactions)
        return [*labels, *joined]

    def explain(
        self, X: TableLike, label: Hashable = None, *, by: Literal["term", "feature"] = "term"
    ) -> pd.DataFrame:
        """Split each row's score among a baseline, the features and their interactions.

        Parameters
        ----------
        X : array, frame or sparse matrix
        label : optional
            The class to explain. By default ``classes_[1]`` if there are two, and
            otherwise each row's predicted class.
        by : "term" or "feature"
            With "feature", each interaction is shared evenly among its features, and has no
            column of its own.

        Returns
        -------
        pandas.DataFrame
            A row an input row, which sums to that class's `decision_function` (negated, for
            ``classes_[0]`` of two), less any offset. The columns are ``baseline``, the score of an
            average row; each feature; and each interaction, as ``a \u00d7 b``. With smooth
            terms an interaction holds nothing that its features explain alone. What a filled
            column adds is credited to the columns that it was filled from.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gecpgm import GECClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> list(GECClassifier("full", basis="quadratic").fit(X, y).explain(X, by="feature"))
        ['baseline', 'x0', 'x1', 'x2', 'x3']
        """
        check_choice("by", by, ("term", "feature"))
        model = self._additive_model("explain")
        parts, table = model.contributions, model.preprocess(self._table(X))
        names = shown_labels(self.schema_) if by == "feature" else self._part_names(parts)
        if len(names) * table.n_rows > _MAX_CELLS:
            raise ValueError(
                f"{table.n_rows:,} rows by {len(names):,} contributions is too large for memory. "
                f"Explain at most {_MAX_CELLS // len(names):,} rows at a time."
            )
        if label is None and len(self.classes_) != 2:
            outputs, sign = model.preprocessed_scores(table).argmax(axis=0), 1
        else:
            output, sign = output_of(self.classes_, label)
            outputs = np.full(table.n_rows, output)
        values = np.empty((table.n_rows, 1 + len(names)))
        for k in np.unique(outputs):
            rows = np.flatnonzero(outputs == k)
            values[rows, 0] = parts.baseline[k]
            values[rows, 1:] = model.explained(table.take(rows), k, by_feature=by == "feature").T
        values *= sign
        columns = ["(baseline)" if "baseline" in names else "baseline", *names]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, pd.Index(columns, tupleize_cols=False))

    def summary(self, label: Hashable = None) -> Summary:
        """Summarise the terms kept, the columns dropped, and the held-out score.

        It needs no data, so it works on a loaded model.

        Parameters
        ----------
        label : optional
            Of two classes, the one whose log odds are described; by default ``classes_[1]``.

        Returns
        -------
        Summary
            It prints as text, and shows as tables in a notebook. Both give the strongest
            terms; its frames ``features`` and ``interactions`` hold them all.

        Examples
        --------
        >>> import numpy as np
        >>> from gecpgm import GECClassifier
        >>> X = np.random.RandomState(0).normal(size=(200, 2))
        >>> model = GECClassifier("full").fit(X, 3 * X[:, 0] > X[:, 1])
        >>> model.summary().features["direction"].to_dict()
        {'x0': 'rises', 'x1': 'falls'}
        """
        names = self._part_names(self._additive_model("summary").contributions)
        return summarize(self, names, 1 if label is None else position_of(self.classes_, label))

    def importances(self, X: TableLike) -> pd.DataFrame:
        """Measure how far each feature and each interaction moves the score, over some rows.

        Parameters
        ----------
        X : array, frame or sparse matrix
            At most 1,000 rows are used, drawn at random.

        Returns
        -------
        pandas.DataFrame
            Strongest first, indexed as `explain` names its columns. ``importance`` is the
            standard deviation of the contribution, in log odds (the root mean square over
            classes). ``feature`` and ``partner`` name the columns; a feature has no partner,
            and a triple has a tuple of two.

        Examples
        --------
        >>> import numpy as np
        >>> from gecpgm import GECClassifier
        >>> X = np.random.RandomState(0).normal(size=(200, 2))
        >>> model = GECClassifier("full").fit(X, 3 * X[:, 1] > X[:, 0])
        >>> model.importances(X).index.tolist()
        ['x1', 'x0']
        """
        model = self._additive_model("importances")
        parts, table = model.contributions, model.preprocess(self._table(X))
        table = table.take(draw_rows(np.ones(table.n_rows), _IMPORTANCE_ROWS)[0])
        outputs = range(len(parts.baseline))
        variances = [model.explained(table, k, by_feature=False).var(axis=1) for k in outputs]
        scales = np.sqrt(np.mean(variances, axis=0))
        labels = shown_labels(self.schema_)
        ends: list[tuple[Any, Any]] = [(label, None) for label in labels]
        for first, *others in parts.interactions:
            partners = tuple(labels[j] for j in others)
            ends.append((labels[first], partners if len(partners) > 1 else partners[0]))
        index = pd.Index(self._part_names(parts), tupleize_cols=False)
        frame = pd.DataFrame(ends, index, ["feature", "partner"], object).assign(importance=scales)
        return frame.sort_values("importance", ascending=False, kind="stable")
