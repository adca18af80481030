"""A model or its scorecard as a SELECT, in each database's dialect.

It is plain text. Names and levels enter it only through `name`, `string` and `comment`.
"""

from __future__ import annotations

import numbers
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.messages import check_choice, listing
from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.estimators.decisions import Decision
from gecpgm.export.columns import Column, SoftClip, Source, are_numbers, number_codes, text_codes
from gecpgm.model.polynomial import Lookup
from gecpgm.model.primitives import NUDGE, Cycle
from gecpgm.model.tabulation import regional_offsets
from gecpgm.model.terms import ALONE

_STEPS = "inputs", "cells", "functions", "scores", "largest", "odds", "probabilities"
_BLANKS = "'', '?', '.', 'na', 'n/a', 'nan', 'nat', 'null', 'none'"
_LINE_BREAK = "\0"  # stands for one of the user's, which must not be indented
_RUN = 64  # terms are summed in runs of so many, since databases limit an expression's depth
_MAX_COLUMNS = 1600  # in one step: PostgreSQL's limit

_GROUP = 7  # segments
_DIGITS = 14  # of a weight
_LEAST_EXPONENT = 700  # some databases take an underflow for an error
_FLAT_TANH = 20.0  # beyond this, tanh is 1 to double precision


def _doubling(quote: str, opening: str = "") -> Callable[[str], str]:
    return lambda text: (opening or quote) + text.replace(quote, 2 * quote) + quote


def _escaping(quote: str) -> Callable[[str], str]:
    escapes = str.maketrans({"\\": "\\\\", quote: "\\" + quote, "\n": "\\n", "\r": "\\r"})
    return lambda text: quote + text.translate(escapes) + quote


def _mysql_string(text: str) -> str:
    is_plain = text.isprintable() and "\\" not in text  # a setting decides what a backslash means
    return "_utf8mb4" + (_doubling("'")(text) if is_plain else f" X'{text.encode().hex()}'")


class Dialect(NamedTuple):
    """In each template, {0} stands for a column."""

    days: str  # since 1970, in UTC
    text: str
    double: str = "DOUBLE"
    is_number: str = "ABS(TRY_CAST({0} AS DOUBLE)) < 1e300"  # so not NaN, nor infinite
    is_date: str = "{0} IS NOT NULL"
    exact: str = "{0}"  # text that is compared letter by letter
    character: str = "CHR({0})"  # of a code point
    greatest: str = "GREATEST"
    fence: str = ""  # ends a step, so that its expressions are not pasted into all that use them
    name: Callable[[str], str] = _doubling('"')
    string: Callable[[str], str] = _doubling("'")


DIALECTS = {
    "sqlite": Dialect(
        days="ROUND((JULIANDAY({0}) - 2440587.5) * 864e5) / 864e5",
        text="({0} || '')",  # which also sheds the column's collation
        double="REAL",
        is_number="CAST({0} AS NUMERIC) = {0} AND ABS(CAST({0} AS REAL)) < 1e300",
        is_date="{0} GLOB '????-??-??*' AND JULIANDAY({0}) IS NOT NULL",
        character="CHAR({0})",
        greatest="MAX",
        fence="LIMIT -1 OFFSET 0",
    ),
    "duckdb": Dialect("EPOCH({0}) / 86400", "CAST({0} AS TEXT)", is_date="ISFINITE({0})"),
    "postgres": Dialect(
        days="DATE_PART('epoch', {0}) / 86400",
        text="CAST({0} AS TEXT)",
        double="DOUBLE PRECISION",
        is_number="ABS(CAST({0} AS DOUBLE PRECISION)) < 1e300",
        is_date="ISFINITE({0})",
        fence="OFFSET 0",
    ),
    "mysql": Dialect(
        days="TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) / 864e8",
        text="CONVERT({0} USING utf8mb4)",
        is_number="CONVERT({0} USING utf8mb4) REGEXP "
        "'^ *[-+]?([0-9]+[.]?|[.][0-9])[0-9]*([eE][-+]?[0-9]+)? *$'",
        is_date="TO_DAYS({0}) IS NOT NULL",
        exact="CAST({0} AS BINARY)",
        character="CONVERT(CHAR({0} USING utf16) USING utf8mb4)",
        fence="LIMIT 18446744073709551615",
        name=_doubling("`"),
        string=_mysql_string,
    ),
    "tsql": Dialect(
        days="DATEDIFF_BIG(millisecond, '19700101', {0}) / 864e5",
        text="CAST({0} AS NVARCHAR(4000))",
        double="FLOAT",
        is_number="TRY_CAST(NULLIF(TRIM(CAST({0} AS NVARCHAR(99))), N'') AS FLOAT) IS NOT NULL",
        exact="CAST({0} AS VARBINARY(8000))",
        character="NCHAR({0})",
        name=_doubling("]", "["),
        string=_doubling("'", "N'"),
    ),
    "bigquery": Dialect(
        days="UNIX_MICROS(CAST({0} AS TIMESTAMP)) / 864e8",
        text="CAST({0} AS STRING)",
        double="FLOAT64",
        is_number="ABS(SAFE_CAST({0} AS FLOAT64)) < 1e300",
        exact="CAST({0} AS BYTES)",
        name=_escaping("`"),
        string=_escaping("'"),
    ),
    "snowflake": Dialect(
        days="DATEDIFF(millisecond, '1970-01-01'::TIMESTAMP_NTZ, {0}) / 864e5::DOUBLE",
        text="CAST({0} AS VARCHAR)",
        is_number="ABS(CAST({0} AS DOUBLE)) < 1e300",
        string=_escaping("'"),
    ),
}


def number(value: float, digits: int | None = None) -> str:
    """Return a number with an exponent, without which some databases take it for a decimal."""
    text = repr(float(value) + 0.0) if digits is None else f"{value + 0.0:.{digits}g}"
    return text if "e" in text else text.removesuffix(".0") + "e0"


def comment(text: Any) -> str:
    return f"-- {text}" if str(text).isprintable() else f"-- {text!r}"


def indented(lines: Iterable[str]) -> str:
    return "".join("\n" + line for line in lines).replace("\n", "\n  ")


def case(branches: Iterable[tuple[str, str]], otherwise: str = "", subject: str = "") -> str:
    lines = [f"WHEN {condition} THEN {value}" for condition, value in branches]
    if not lines:
        return otherwise or "NULL"
    if otherwise:
        lines.append(f"ELSE {otherwise}")
    return f"CASE {subject}".rstrip() + indented(lines) + "\nEND"


def total(terms: Sequence[str]) -> str:
    """Return a sum with a term on each line. A term may start with a comment."""
    if len(terms) > _RUN:
        runs = (total(terms[i : i + _RUN]) for i in range(0, len(terms), _RUN))
        return total([f"({indented([run])}\n)" for run in runs])
    signed = (re.sub(r"^(-- .*\n)?", r"\g<0>+ ", term, count=1) for term in terms[1:])
    return "\n".join([*(terms[:1] or ["0e0"]), *signed])


class Query:
    """A query that is being written. Each computed column has a short name, such as x3."""

    def __init__(self, table: str | Sequence[str], dialect: str, keep: Sequence[str]) -> None:
        check_choice("dialect", dialect, tuple(DIALECTS))
        parts = [table] if isinstance(table, str) else list(table)
        if not 1 <= len(parts) <= 3:
            raise ValueError(f"table is a name, or up to three parts of one; got {table!r}.")
        self.dialect = DIALECTS[dialect]
        self._table = ".".join(map(self.name, parts))
        self._steps: dict[str, dict[str, str]] = {step: {} for step in _STEPS}
        self._aliases: dict[tuple[str, str], str] = {}
        self._sources: set[str] = set()
        self.faults: list[str] = []  # conditions under which a row gets no score
        self.results = [
            (name, self.add("inputs", f"t.{self.name(name)}"))
            for name in ([keep] if isinstance(keep, str) else keep)
        ]

    def name(self, text: str) -> str:
        return self.dialect.name(text).replace("\n", _LINE_BREAK)

    def string(self, text: str) -> str:
        return self.dialect.string(text).replace("\n", _LINE_BREAK)

    def double(self, expression: str) -> str:
        return f"CAST({expression} AS {self.dialect.double})"

    def add(self, step: str, expression: str, about: str = "") -> str:
        """Compute an expression in a step, once, and return the name that later steps use."""
        if (step, expression) not in self._aliases:
            alias = f"{'x' if step == 'inputs' else step[0]}{len(self._steps[step]) + 1}"
            self._aliases[step, expression] = alias
            self._steps[step][alias] = (comment(about) + "\n") * bool(about) + expression
        return self._aliases[step, expression]

    def read(self, source: Source, may_be_missing: bool = True) -> str:
        """Read a column as a number, as days or as a level's code. Missing is NULL."""
        alias, is_readable = self._read(source)
        if not may_be_missing:
            self.faults.append(f"{alias} IS NULL")
        elif is_readable:
            self.faults.append(f"{self.add('inputs', is_readable)} = 0")
        return alias

    def _read(self, source: Source) -> tuple[str, str]:
        self._sources.add(source.name)
        # With the table's name, SQLite cannot take a column that is absent for a string.
        dialect, column = self.dialect, f"t.{self.name(source.name)}"
        text = dialect.text.format(column)
        if source.levels and not are_numbers(source.levels):
            return self.add("inputs", self._level(source, text)), ""
        raw = text if source.is_flag else column
        is_valid = (dialect.is_date if source.is_date else dialect.is_number).format(raw)
        value = dialect.days.format(raw) if source.is_date else self.double(raw)
        for sentinel in source.sentinels:
            value = f"NULLIF({value}, {number(sentinel)})"
        words = [("'true'", "1e0"), ("'false'", "0e0")] * source.is_flag
        branches = [*((f"LOWER({text}) = {word}", v) for word, v in words), (is_valid, value)]
        alias = self.add("inputs", case(branches))
        if source.levels:
            codes = ((number(key), str(code)) for key, code in number_codes(source).items())
            return self.add("cells", case(codes, subject=alias), source.name), ""
        blanks = ", ".join([_BLANKS, *(self.string(t.lower()) for t in source.convention.missing)])
        readable = [*(test for test, _ in branches), f"{column} IS NULL"]
        readable.append(f"LOWER(TRIM({text})) IN ({blanks})")
        return alias, case(((test, "1") for test in readable), "0")

    def _level(self, source: Source, text: str) -> str:
        tidied, exact, expression = text, self.dialect.exact.format, ""
        characters = [self.dialect.character.format(ord(c)) for c in "\t\n\r\xa0"]
        for spaces in characters + ["'  '"] * 3:
            tidied = f"REPLACE({tidied}, {spaces}, ' ')"
        subjects = [f"LOWER(TRIM({tidied}))", f"TRIM({tidied})", text]  # the last try comes first
        for subject, codes in zip(subjects, reversed(text_codes(source)), strict=True):
            keys = ((exact(self.string(key)), str(code)) for key, code in codes.items())
            expression = case(keys, expression, exact(subject))
        return expression

    def cell(self, cycle: Cycle, days: str) -> str:
        """Return the name of a date's cell in a cycle, which is as `Cycle.cells` finds it."""
        shifted = f"({days} - {number(cycle.origin)}) / {number(cycle.cell_days)}"
        count, n_cells = f"FLOOR({shifted} + {number(NUDGE)})", len(cycle.names)
        return self.add("cells", f"{count} - {n_cells} * FLOOR(({count} + 5e-1) / {n_cells})")

    def unless_faulty(self) -> str:
        """Return the name of a column that is 0, or NULL for a row that can have no score."""
        about = "NULL where a value cannot be read, or is missing where training had no gap"
        return self.add("functions", case(((f, "NULL") for f in self.faults), "0"), about)

    def text(self) -> str:
        """Return the query. Each step passes on only what a later one reads."""
        for names in ([name for name, _ in self.results], sorted(self._sources)):
            folded = [name.casefold() for name in names]
            if same := [name for name in names if folded.count(name.casefold()) > 1]:
                raise ValueError(
                    f"A database cannot tell the columns {listing(same)} apart. Rename them."
                )
        columns = [f"{value} AS {self.name(name)}" for name, value in self.results]
        known = [alias for step in self._steps.values() for alias in step]
        names, selects = [], []  # from the last step to the first
        for step, expressions in reversed(self._steps.items()):
            words = set(re.findall(r"\b[a-z]\d+\b", "\n".join(columns)))
            if not words.isdisjoint(expressions):
                names.append(f"gecpgm_{step}")
                selects.append(_select(columns, names[-1]))
                read = [alias for alias in known if alias in words]
                columns = [f"{expressions[a]} AS {a}" if a in expressions else a for a in read]
            known = [alias for alias in known if alias not in expressions]
        selects.append(_select(columns, f"{self._table} AS t"))
        named = zip(names, selects[1:], strict=True)
        steps = [f"{name} AS (\n{select} {self.dialect.fence}\n)" for name, select in named]
        return ("WITH " + ",\n".join(steps[::-1]) + "\n" + selects[0]).replace(_LINE_BREAK, "\n")


def _select(columns: list[str], table: str) -> str:
    if len(columns) > _MAX_COLUMNS:
        raise ValueError(
            f"The model is too wide for SQL: a step needs {len(columns):,} columns, and the "
            f"limit is {_MAX_COLUMNS:,}. Use to_onnx, or fewer features."
        )
    return "SELECT" + indented([",\n".join(columns)]) + f"\nFROM {table}"


def _weight(value: float) -> str:
    return number(value, _DIGITS)


class Scoring:
    """Writes a classifier's terms into a query."""

    def __init__(self, query: Query, classifier: Any, contributions: bool) -> None:
        model, self._names = classifier.additive_model_, classifier.schema_.names
        # Purification only moves parts of the score between terms, at a cost in length.
        self._model = model if contributions else replace(model, purification=None)
        self._query, self._parts = query, self._model.contributions
        self._function = cache(self._centred)
        seen, tamer, imputed = classifier.distributions_, model.preprocessor, set()
        if tamer is not None and not seen.why_guessed:
            filled = model.filling.features.tolist() if model.filling else []
            imputed = {j for j in filled if np.isnan(tamer.codes.get(j, [np.nan])[-1])}
            imputed.update(np.flatnonzero(seen.missing == 0).tolist())
        in_regions = (j for region, _ in regional_offsets(model.polynomial) for j in region)
        held = {*model.polynomial.features(model.functions), *in_regions}
        used = [j for j in sorted(held) if classifier.needed_[j]]
        self._columns = {j: Column(classifier, j) for j in used}
        self._inputs = {j: query.read(c.source, j not in imputed) for j, c in self._columns.items()}
        for j, column in self._columns.items():
            if column.clipping:
                self._inputs[j] = query.add("cells", _clipped(self._inputs[j], column.clipping))

    def _by_code(self, subject: str, values: Floats, names: Sequence[Any]) -> str:
        """Return the value of each code, of which the last is for missing."""
        texts = list(map(_weight, values))
        usual, count = Counter(texts[:-1]).most_common(1)[0]
        usual = usual if count > 1 else ""
        branches = [(f"{subject} IS NULL", self._query.double(texts[-1]))]
        for code, name in enumerate(names):
            if texts[code] != usual:
                branches.append((f"{subject} = {code}", f"{texts[code]} {comment(name)}"))
        return case(branches, usual)

    def _of(self, j: int, function: Callable[[Table], Floats], lookups: Sequence[Lookup]) -> str:
        """Return a function of one feature as a CASE, over its levels or its segments."""
        column, x = self._columns[j], self._inputs[j]
        if levels := column.source.levels:
            return self._by_code(x, function(column.at(np.arange(len(levels)))), levels)
        knots, starts, heights, slopes = column.segments(function, lookups)
        lines = []
        for i, (start, slope) in enumerate(zip(starts[:-1], slopes, strict=False)):
            origin = start  # a round number near it reads better
            if 0 < i < len(knots):
                origin = round(float(start), 1 - int(np.floor(np.log10(knots[i] - start))))
            line = _weight(heights[i] + slope * (origin - start))
            distance = f"({x} {'+' if origin < 0 else '-'} {number(abs(origin))})"
            lines.append(line + f" + {_weight(slope)} * {distance}" * bool(slope))
        ends = zip(knots, lines, lines[1:], strict=False)
        ranges = [(f"{x} <= {number(end)}", line) for end, line, after in ends if line != after]
        branches = [(f"{x} IS NULL", self._query.double(_weight(heights[-1])))]
        for i in range(0, len(ranges), _GROUP):  # in groups, so that a row needs few comparisons
            *inner, (condition, line) = ranges[i : i + _GROUP]
            branches.append((condition, case(inner, line)))
        return case(branches, lines[-1])

    def _weighted(
        self, j: int, weights: Floats, lookups: Sequence[Lookup] = (), k: int = 0
    ) -> list[str]:
        """Return terms that sum to some weights on a feature's centred functions, and lookups."""
        column, terms = self._columns[j], []

        def trend(table: Table) -> Floats:
            centred = column.values(table) - column.functions.mean[:, None]
            return weights * column.is_trend @ centred + sum(e.scores(table)[k] for e in lookups)

        if lookups or weights[column.is_trend].any():
            terms.append(self._of(j, trend, lookups))
        for cycle, span in column.cycles:
            if weights[span].any():
                centred = column.values(column.at(cycle.middles)) - column.functions.mean[:, None]
                cell = self._query.cell(cycle, self._inputs[j])
                terms.append(self._by_code(cell, weights[span] @ centred[span], cycle.names))
        return terms

    def _centred(self, position: int) -> str:
        """Return the name of a basis function less its mean, for use in products."""
        functions = self._model.functions
        if (j := functions.owner[position]) not in self._columns:
            return "0e0"
        weights = np.eye(1, len(self._columns[j].functions), position - functions.starts[j])[0]
        about = f"{self._names[j]}, basis function {weights.argmax() + 1}"
        return self._query.add("functions", total(self._weighted(j, weights)), about)

    def _products(self, chosen: Ints, k: int) -> list[str]:
        """Return some products, each less its value at the means, grouped by their last factors."""
        polynomial, mean = self._model.polynomial, self._model.functions.mean
        groups: dict[str, list[str]] = defaultdict(list)
        constant = 0.0
        products = polynomial.terms[chosen]
        for factors, weight in zip(products.factors.T, polynomial.weights[k, chosen], strict=True):
            names = [self._function(factor) for factor in factors[factors != ALONE]]
            if len(names) == 3:
                constant -= weight * mean[factors].prod()
                names = [f"({n} + {number(m)})" for n, m in zip(names, mean[factors], strict=True)]
            groups[" * ".join(names[1:])].append(f"{_weight(weight)} * {names[0]}")
        terms = [f"{outer} * ({' + '.join(inner)})" for outer, inner in groups.items()]
        return terms + [_weight(constant)] * bool(constant)

    def terms(self, k: int) -> dict[tuple[int, ...], str]:
        """Return what each feature, and each set of features, adds to the baseline of output k."""
        parts, polynomial = self._parts, self._model.polynomial
        sets = [*((j,) for j in range(parts.n_features)), *parts.interactions]
        addends: dict[tuple[int, ...], list[str]] = defaultdict(list)
        slopes, starts = parts.own_slopes(k), self._model.functions.starts
        for j, column in self._columns.items():
            plain = [lookup for lookup in column.lookups if lookup.times is None]
            addends[j,] += self._weighted(j, slopes[starts[j] : starts[j + 1]], plain, k)
        products = np.flatnonzero(polynomial.is_product & (polynomial.weights[k] != 0))
        for part, chosen in pd.Series(products).groupby(parts.term_parts[products]):
            addends[sets[part]] += self._products(chosen.to_numpy(), k)
        for lookup in polynomial.lookups:
            if lookup.times is not None:
                nothing = np.zeros(len(self._columns[lookup.feature].functions))
                (slope,) = self._weighted(lookup.feature, nothing, [lookup], k)
                term = f"{self._function(lookup.times)} * {slope}"
                addends[sets[parts.part_of(lookup)]].append(term)
        if parts.purification is not None:
            weights = parts.purification.weights[k]
            for part, position, weight in zip(*parts.entries, weights, strict=True):
                term = f"{_weight(-weight)} * {self._function(position)}"
                addends[sets[parts.n_features + part]].append(term)
            for features, mean in zip(sets, parts.purification.means[k], strict=True):
                addends[features] += [_weight(-mean)] * bool(mean)
        for region, scores in regional_offsets(polynomial):
            if scores[k]:  # a region with no observed feature gives no evidence
                gaps = [f"{self._inputs[j]} IS NULL" for j in region if j in self._inputs]
                branch = " AND ".join(gaps) or "1 = 1", self._query.double(_weight(-scores[k]))
                addends[tuple(sorted(region))].append(case([branch], "0e0"))
        return {features: total(terms) for features, terms in addends.items() if terms}

    def _beyond(self, expression: str, k: int, feature: int | None = None) -> str:
        """Flatten a score, or a feature's contribution, on dates beyond those of training."""
        for horizon in self._model.horizons:
            j, change = horizon.feature, horizon.scale - 1
            share = self._query.add("functions", self._of(j, horizon.shares, ()), "later dates")
            shift = horizon.shift[k] + (feature is not None) * change * self._parts.baseline[k]
            expression = f"({indented([expression])}\n) * (1 + {_weight(change)} * {share})"
            expression += f" + {_weight(shift)} * {share}" * (feature in (None, j))
        return expression

    def _named(self, features: tuple[int, ...], term: str) -> str:
        return comment(" \u00d7 ".join(self._names[j] for j in features)) + "\n" + term

    def score(self, k: int) -> str:
        terms = [self._named(features, term) for features, term in self.terms(k).items()]
        query = self._query
        baseline = f"{query.unless_faulty()} + {query.double(_weight(self._parts.baseline[k]))}"
        return self._query.add("scores", self._beyond(total([baseline, *terms]), k))

    def contributions(self, k: int) -> list[str]:
        """Return the baseline, and each feature's term with an even share of its interactions."""
        query, start = self._query, f"{self._query.unless_faulty()} + {self._query.double('0')}"
        shares = [[start] for _ in self._names]
        for features, term in self.terms(k).items():
            for j in features:
                shares[j].append(self._named(features, f"({term}) / {len(features)}"))
        baseline = f"{start} + {_weight(self._parts.baseline[k])}"
        by_feature = [self._beyond(total(terms), k, j) for j, terms in enumerate(shares)]
        return [query.add("scores", expression) for expression in (baseline, *by_feature)]


def _clipped(x: str, clip: SoftClip) -> str:
    """Return a number softly clipped. Not every database has tanh."""
    z, end = f"({x} - {number(clip.centre)}) / {number(clip.width)}", clip.end
    tanh = f"1 - 2 / (EXP(2 * (ABS({z}) - {number(end)})) + 1)"
    far = f"ABS({z}) > {number(end + _FLAT_TANH)}", f"SIGN({z}) * {number(end + 1)}"
    return case([(f"ABS({z}) <= {number(end)}", z), far], f"SIGN({z}) * ({number(end)} + {tanh})")


def probabilities(query: Query, scores: list[str]) -> list[str]:
    """Return the names of the softmax of some scores. One score is the log odds of two classes."""
    scores = ["0e0", *scores] if len(scores) == 1 else scores
    top = query.add("largest", f"{query.dialect.greatest}({', '.join(scores)})")
    exponents = (f"{score} - {top}" for score in scores)
    powers = (case([(f"{e} < -{_LEAST_EXPONENT}", "0e0")], f"EXP({e})") for e in exponents)
    odds = [query.add("odds", power) for power in powers]
    return [query.add("probabilities", f"{name} / ({' + '.join(odds)})") for name in odds]


def prediction(query: Query, chances: list[str], labels: list[Any], decision: Decision) -> str:
    """Return the positive class from its threshold on, and else the likeliest other."""
    assert decision.position is not None and decision.threshold is not None
    are_numbers = all(isinstance(label, numbers.Real) for label in labels)
    texts = [str(label + 0) if are_numbers else query.string(str(label)) for label in labels]
    branches = list(zip(chances, texts, strict=True))
    chance, label = branches.pop(decision.position)
    top = f"{query.dialect.greatest}(0e0, {', '.join(other for other, _ in branches)})"
    others = ((f"{other} = {top}", text) for other, text in branches)
    return case([(f"{chance} >= {number(decision.threshold)}", label), *others])


def card_total(query: Query, card: pd.DataFrame) -> str:
    """Return the name of a row's total on a scorecard, from the points as the card lists them."""
    is_base = ((card["term"] == "base points") & (card["bin"] == "")).to_numpy()
    sources, rows = card.attrs["sources"], card[["term", "bin", "points"]].to_numpy()[~is_base]
    cells = [
        {term: cell} if term in sources else dict(zip(term, cell, strict=True))
        for term, cell, _ in rows
    ]
    codes: dict[Any, dict[float, None]] = {label: {} for bins in cells for label in bins}
    for bins in cells:
        for label, cell in bins.items():
            if isinstance(cell, float):
                codes[label][cell] = None
    inputs = {label: query.read(sources[label][0]) for label in codes}

    def holds(label: Any, cell: Any) -> str:
        (source, cycle), x = sources[label], inputs[label]
        if cell in (names := cycle.names if cycle else source.levels or ()):
            return f"{query.cell(cycle, x) if cycle else x} = {names.index(cell)}"
        if not isinstance(cell, pd.Interval):
            return f"{x} IS NULL" if isinstance(cell, str) else f"{x} = {number(cell)}"
        tests = []
        for sign, end in ((">", cell.left), ("<=", cell.right)):
            if source.is_date:
                end = end.to_datetime64().astype("M8[s]").astype(float) / 86_400
            if np.isfinite(end):
                tests.append(f"{x} {sign} {number(end)}")
        return " AND ".join(tests + [f"{x} <> {number(c)}" for c in codes[label]]) or f"{x} = {x}"

    terms: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for bins, (*_, points) in zip(cells, rows, strict=True):
        condition = " AND ".join(holds(label, cell) for label, cell in bins.items())
        terms[" \u00d7 ".join(map(str, bins))].append((condition, str(points)))
    named = [f"{comment(name)}\n{case(branches, '0')}" for name, branches in terms.items()]
    base = f"{query.unless_faulty()} + {card['points'][is_base].sum()}"
    return query.add("scores", total([base, *named]))
