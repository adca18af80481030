"""Reading a table in chunks for prediction, parsed as the model's training data was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.common.reading import Source
from gecpgm.common.types import Bools, Ints
from gecpgm.data import Schema
from gecpgm.data.distributions import CHECKED, Surprises
from gecpgm.data.spelling import Convention
from gecpgm.data.table import Table
from gecpgm.data.text import Text, match_levels, match_numbers
from gecpgm.estimators.base import Classifier
from gecpgm.io.tables.cells import Column, cells_of, spelled
from gecpgm.io.tables.locating import RawTable
from gecpgm.io.tables.options import ReadOptions, locate, match, note
from gecpgm.io.tables.reading import column_names, opened


def iter_table(
    source: Source,
    model: Classifier,
    *,
    target: str | None = None,
    keep: Sequence[str] = (),
    options: ReadOptions | None = None,
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Read a file in chunks of bounded size, with the columns that a model was fitted on.

    After the last chunk, a `ColumnWarning` names each column that held values far outside its
    training range, or gaps where training had none.

    Parameters
    ----------
    source : path, "-" or file
        As in `read_table`. Columns match by name, and others are ignored. A file without a
        header holds just the model's columns in their order, or is laid out as in training.
    model : fitted classifier of this package
        A model fitted on an array takes the columns x0, x1 and so on.
    target : str, optional
        A column to read as the model's classes, if the file has it; None for other labels.
    keep : sequence of str
        Columns to pass along as text.
    options : ReadOptions, optional

    Yields
    ------
    X : pandas.DataFrame
        Ready for ``model.predict``. A column that the model does not use is left empty.
    others : pandas.DataFrame
        The columns in `keep`, and `target`.

    Examples
    --------
    >>> import io
    >>> from gecpgm import GECClassifier
    >>> model = GECClassifier().fit(pd.DataFrame({"size": [1, 2, 8, 9]}), list("ssbb"))
    >>> for X, others in iter_table(io.StringIO("id,SIZE\\n007,9\\n"), model, keep=["id"]):
    ...     print(others["id"].tolist(), model.predict(X))
    ['007'] ['b']
    """
    options, schema = options or ReadOptions(), model.schema_
    with opened(source, options, schema.names, partial(_is_value, schema, options)) as table:
        names = column_names(table)
        targets = [target] if target is not None and match([target], names) != [None] else []
        used = np.flatnonzero(model.needed_).tolist()
        features = dict(zip(used, _positions(table, schema, used), strict=True))
        offsets = [name] if (name := getattr(model, "offset_column_", None)) else []
        passed, of_offsets = locate([*keep, *targets], names), locate(offsets, names)
        parser = _ChunkParser(model, table.separator)
        for chunk in table.chunks:
            cells = {
                at: cells_of(names[at], chunk.columns[at], chunk.lines, options)
                for at in {*features.values(), *passed, *of_offsets}
            }
            others = {name: cells[at].text() for name, at in zip(keep, passed, strict=False)}
            for target in targets:
                classes, rule = model.classes_.tolist(), Convention(keep_case=options.keep_case)
                codes, _ = match_levels(cells[passed[-1]].values(), classes, target, rule)
                others[target] = _decoded(classes, codes)
            X = parser.frame({j: cells[at] for j, at in features.items()}, chunk.lines)
            for name, at in zip(offsets, of_offsets, strict=True):
                X[name] = cells[at].numbers(
                    parser.marks | cells[at].decimal_marks(), table.separator
                )
            yield X, pd.DataFrame(others, index=X.index, dtype=object)
        parser.surprises.warn()


def _positions(table: RawTable, schema: Schema, used: list[int]) -> list[int]:
    """Return where the file holds each of the features that the model uses."""
    names, wanted = column_names(table), [schema.names[j] for j in used]
    if not table.has_header and len(names) == len(schema.names):
        return used
    if not table.has_header and None in match(wanted, names):
        raise ValueError(
            f"A file without a header must hold the model's {len(schema.names)} columns in their "
            f"order ({listing(schema.names, 12)}), but it has {len(names)}."
        )
    return locate(wanted, names)


def _is_value(schema: Schema, options: ReadOptions, name: str, cell: str) -> bool:
    """Return whether column `name` could hold `cell`. Only words among numbers or dates fail."""
    (j,) = match([name], schema.names)
    if j is None or schema.levels[j] is not None:
        return True
    learned = schema.convention(j)
    missing = (*options.missing_in(name), *learned.missing)
    return not Text.of(pd.Series([cell]), name, missing, learned.unit).has_strays(j in schema.dates)


def _decoded(levels: Sequence[Any], codes: np.ndarray) -> pd.Series:
    """Return the level that each integer code stands for, and None for the code -1."""
    choices = pd.Series([*levels, None], dtype=object).to_numpy()
    return pd.Series(choices[codes], dtype=object)


class _ChunkParser:
    """Parses a file's chunks as the training data was parsed, with line numbers in errors.

    A decimal mark or a date order that one chunk reveals also applies to later chunks.
    """

    def __init__(self, model: Classifier, separator: str) -> None:
        schema = self._schema = model.schema_
        self.surprises = Surprises(schema, getattr(model, "distributions_", None), model.needed_)
        self.marks: set[str] = set()
        self._separator = separator
        self._day_first = {j: schema.convention(j).day_first for j in schema.dates}
        self._reported: set[int] = set()  # the columns whose new values have had a note

    def frame(self, columns: dict[int, Column], lines: Ints) -> pd.DataFrame:
        """Parse one chunk's cells, which are keyed by feature, and count their surprises."""
        schema, read, unseen = self._schema, {}, {}
        for j, cells in columns.items():
            if schema.levels[j] is None and j not in schema.dates:
                self.marks |= cells.decimal_marks()
        encoded = np.full((len(lines), len(schema.labels)), np.nan, order="F")
        for j, cells in columns.items():
            label, learned = schema.labels[j], schema.convention(j)
            if levels := schema.levels[j]:
                codes, unseen[j] = self._codes(j, cells, levels)
                read[label] = _decoded(levels, codes)
                encoded[:, j] = np.where(codes < 0, np.nan, codes)
            else:
                values = read[label] = pd.Series(self._numbers_or_dates(j, cells))
                encoded[:, j] = match_numbers(values, label, learned, j in schema.dates, self.marks)
        table = Table(encoded, schema.n_levels, bool(np.isnan(encoded).any()))
        self.surprises.add(table, lines, "on line", unseen)
        X = pd.DataFrame(read, index=range(len(lines))).reindex(columns=list(schema.labels))
        X.attrs[CHECKED] = True
        return X

    def _codes(self, j: int, cells: Column, levels: Sequence[Any]) -> tuple[Ints, Bools]:
        learned, values = self._schema.convention(j), cells.values()
        rule = replace(learned, keep_case=learned.keep_case or cells.given.keep_case)
        codes, unseen = match_levels(values, levels, self._schema.labels[j], rule)
        if unseen.any() and j not in self._reported:
            self._reported.add(j)
            first = f"{values[unseen].tolist()[0]!r} on line {cells.lines[unseen][0]}"
            note(f"Column {cells.name!r}: new values, such as {first}, count as missing.")
        return codes, unseen

    def _numbers_or_dates(self, j: int, cells: Column) -> Any:
        learned = self._schema.convention(j)
        cells = spelled(cells, missing=(*cells.given.missing, *learned.missing), unit=learned.unit)
        if j not in self._day_first:
            return cells.numbers(self.marks, self._separator, learned.decimal)
        dates, self._day_first[j] = cells.dates(self._day_first[j])
        return dates
