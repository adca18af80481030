"""The two public functions. Their libraries are extras, and so are imported on use."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from sklearn.base import BaseEstimator

from gecpgm.common.messages import listing
from gecpgm.export.scoring import Scoring, exportable

if TYPE_CHECKING:
    from onnx import ModelProto


@contextmanager
def _needs(library: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"This needs {library}: pip install 'gecpgm[{extra}]'.") from error


def to_sql(
    model: BaseEstimator,
    table: str | Sequence[str],
    *,
    dialect: str,
    keep: Sequence[str] = (),
    contributions: bool = False,
) -> str:
    """Return a SELECT that gives `predict_proba` for each row of a database table.

    It reads the raw columns, and treats NULL, unseen levels, imputation and constraints as the
    model does. A level is matched in its usual cases and spacings, and as the number or flag that
    it spells. Dates need a date type, and a duration counts days. It needs the extra ``sql``.

    Parameters
    ----------
    model : AutoGECClassifier or GECClassifier
        With built-in sub-models. It may be inside one of scikit-learn's threshold classifiers.
    table : str or sequence of str
        The table's name, taken as it is; or the parts of one, such as ``("loans", "new")``.
    dialect : str
        One of sqlglot's, such as "sqlite", "duckdb" or "postgres". A model that imputes needs
        recursive queries.
    keep : sequence of str
        Columns of the table to copy to the result, such as its key.
    contributions : bool
        Add the columns of ``explain(by="feature")``, as ``baseline`` and
        ``contribution_<feature>``; with more than two classes each name ends in ``_<class>``. An
        imputed column keeps its share here, where `explain` passes it on.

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
    classifier, decision = exportable(model, "to_sql")
    with _needs("sqlglot", "sql"):
        from gecpgm.export.sql import SqlAlgebra
    a = SqlAlgebra(table, dialect)
    scoring, labels = Scoring(a, classifier), classifier.classes_.tolist()
    results = [(name, a.raw(name)) for name in ([keep] if isinstance(keep, str) else keep)]
    results += zip((f"p_{label}" for label in labels), scoring.probabilities, strict=True)
    if decision.threshold is not None:
        results.append(("prediction", a.label(scoring.decided(decision), labels)))
    endings = [""] if len(labels) == 2 else [f"_{label}" for label in labels]
    for output, ending in enumerate(endings if contributions else ()):
        names = ["baseline", *(f"contribution_{name}" for name in classifier.schema_.names)]
        results += zip(
            (name + ending for name in names), scoring.contributions(output), strict=True
        )
    for names in ([name for name, _ in results], classifier.schema_.names):
        _require_distinct(names)
    return a.query(dict(results))


def _require_distinct(names: list[str]) -> None:
    folded = [name.casefold() for name in names]
    if len(set(folded)) < len(folded):
        same = [name for name, own in zip(names, folded, strict=True) if folded.count(own) > 1]
        raise ValueError(f"A database cannot tell the columns {listing(same)} apart. Rename them.")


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
        It has an input of shape (rows,) named after each column in use. Text is a string without
        stray spaces; "" and unseen levels are missing. Everything else is a double, with NaN for
        missing: a flag is 0 or 1, a duration counts days, and a date counts days since 1970 in UTC.
        The output ``probabilities`` has a column for each class, in the order of the metadata
        ``classes``. A model with a threshold also gives each row's ``prediction``, as text.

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
    with _needs("onnx", "onnx"):
        from gecpgm.export.onnx_graph import OnnxAlgebra
    names, labels = classifier.schema_.names, list(map(str, classifier.classes_.tolist()))
    if taken := [name for name in names if name in ("", "probabilities", "prediction")]:
        raise ValueError(f"An ONNX input cannot be named {listing(taken)}. Rename that column.")
    a: Any = OnnxAlgebra(names)
    scoring = Scoring(a, classifier)
    a.output("probabilities", scoring.probabilities, len(labels))
    if decision.threshold is not None:
        a.output("prediction", a.label(scoring.decided(decision), labels), None)
    return a.model({"classes": json.dumps(labels)})
