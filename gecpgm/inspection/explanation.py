"""The methods that explain an additive classifier's scores under the user's column names."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd

from gecpgm.common.messages import check_choice
from gecpgm.common.seeds import draw_rows
from gecpgm.common.types import TableLike
from gecpgm.inspection.base import Inspectable, output_of, position_of
from gecpgm.inspection.grids import shown_labels
from gecpgm.inspection.summary import Summary, summarize
from gecpgm.model.contributions import Contributions

_MAX_CELLS = 2**28  # 2 GiB of contributions
_IMPORTANCE_ROWS = 1000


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
