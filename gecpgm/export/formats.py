"""The public functions that write SQL and ONNX."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from gecpgm.common.messages import listing
from gecpgm.export import sql
from gecpgm.export.columns import exportable
from gecpgm.export.sql import Query

if TYPE_CHECKING:
    from onnx import ModelProto


def to_sql(
    model: BaseEstimator | pd.DataFrame,
    table: str | Sequence[str],
    *,
    dialect: str,
    keep: Sequence[str] = (),
    contributions: bool = False,
) -> str:
    """Return a SELECT that gives `predict_proba` for each row of a database table.

    It reads the raw columns, and has an expression under the name of each feature and interaction.
    It does not impute: a row gets NULL if it has a gap, or an unseen level, in a column that the
    model would impute. So does a row with infinity, or a word, for a number. Dates need a date
    type, and a duration counts days.

    Parameters
    ----------
    model : AutoGECClassifier or GECClassifier
        With built-in sub-models. It may be inside one of scikit-learn's threshold classifiers. Or
        a scorecard from `points`, for the column ``points`` in place of probabilities.
    table : str or sequence of str
        The table's name, taken as it is; or the parts of one, such as ``("loans", "new")``.
    dialect : str
        "sqlite", "duckdb", "postgres" or "mysql"; or, untested, "tsql", "bigquery" or "snowflake".
    keep : sequence of str
        Columns of the table to copy to the result, such as its key.
    contributions : bool
        Add the columns of ``explain(by="feature")``, as ``baseline`` and
        ``contribution_<feature>``; with more than two classes each name ends in ``_<class>``.

    Returns
    -------
    str
        The result has a column ``p_<class>`` for each class, and ``prediction`` if the model has
        a threshold.

    Examples
    --------
    >>> import sqlite3, pandas as pd
    >>> from gecpgm import GECClassifier
    >>> X = pd.DataFrame({"sky": ["sun", "rain"] * 10})
    >>> model = GECClassifier().fit(X, ["walk", "drive"] * 10)
    >>> database = sqlite3.connect(":memory:")
    >>> _ = X[:1].to_sql("days", database)
    >>> pd.read_sql(to_sql(model, "days", dialect="sqlite"), database).round(2)
       p_drive  p_walk
    0     0.24    0.76
    >>> database.close()
    """
    query = Query(table, dialect, keep)
    if isinstance(model, pd.DataFrame):
        if contributions or "sources" not in model.attrs:
            raise ValueError("to_sql takes a scorecard as points returns it, and no contributions.")
        query.results.append(("points", sql.card_total(query, model)))
        return query.text()
    classifier, decision = exportable(model, "to_sql")
    scoring, labels = sql.Scoring(query, classifier, contributions), classifier.classes_.tolist()
    endings = [""] if len(labels) == 2 else [f"_{label}" for label in labels]
    chances = sql.probabilities(query, [scoring.score(k) for k in range(len(endings))])
    query.results += zip((f"p_{label}" for label in labels), chances, strict=True)
    if decision.threshold is not None:
        query.results.append(("prediction", sql.prediction(query, chances, labels, decision)))
    names = ["baseline", *(f"contribution_{name}" for name in classifier.schema_.names)]
    for k, ending in enumerate(endings if contributions else ()):
        query.results += zip((n + ending for n in names), scoring.contributions(k), strict=True)
    return query.text()


def to_onnx(model: BaseEstimator) -> ModelProto:
    """Return an ONNX graph that gives `predict_proba` from the raw columns.

    It treats missing values, unseen levels, imputation and constraints as the model does. It needs
    the extra ``onnx``.

    Parameters
    ----------
    model : AutoGECClassifier or GECClassifier
        With built-in sub-models. It may be inside one of scikit-learn's threshold classifiers.

    Returns
    -------
    onnx.ModelProto
        It has an input of shape (rows,) named after each column in use. Text is a string,
        where "" and unseen levels are missing. Everything else is a double, with NaN for
        missing: a flag is 0 or 1, a duration counts days, and a date counts days since 1970 in UTC.
        The output ``probabilities`` has a column for each class, in the order of the metadata
        ``classes``. A model with a threshold also gives each row's ``prediction``, as text. A row
        with an infinite number gets NaN, and the prediction "".

    Examples
    --------
    >>> import onnxruntime, numpy as np, pandas as pd
    >>> from gecpgm import GECClassifier
    >>> model = GECClassifier().fit(pd.DataFrame({"sky": ["sun", "rain"] * 10}), [1, 0] * 10)
    >>> session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    >>> session.run(["probabilities"], {"sky": np.array(["sun"])})[0].round(2)
    array([[0.24, 0.76]])
    """
    classifier, decision = exportable(model, "to_onnx")
    try:
        from gecpgm.export.onnx_scoring import Graph, decided, probabilities
    except ImportError as error:
        raise ImportError("This needs onnx: pip install 'gecpgm[onnx]'.") from error
    names, labels = classifier.schema_.names, list(map(str, classifier.classes_.tolist()))
    if taken := [name for name in names if name in ("", "probabilities", "prediction")]:
        raise ValueError(f"An ONNX input cannot be named {listing(taken)}. Rename that column.")
    graph = Graph(names)
    chances = probabilities(graph, classifier)
    graph.output("probabilities", graph.unless_infinite(chances, np.nan), len(labels))
    if decision.threshold is not None:
        position = decided(graph, chances, len(labels), decision)
        position = graph.unless_infinite(position, len(labels))
        graph.output("prediction", graph.row(position, [*labels, ""], object), None)
    return graph.model({"classes": json.dumps(labels)})
