"""An additive model, or its scorecard, as SQL: an expression for each term, and their sum."""

from __future__ import annotations

import numbers
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Table
from gecpgm.estimators.decisions import Decision
from gecpgm.export.columns import Column, SoftClip
from gecpgm.export.query import Query, case, comment, indented, number, total
from gecpgm.model.lookups import Lookup
from gecpgm.model.tabulation import regional_offsets
from gecpgm.model.terms import ALONE

_GROUP = 7  # segments
_DIGITS = 14  # of a weight
_LEAST_EXPONENT = 700  # some databases take an underflow for an error
_FLAT_TANH = 20.0  # beyond this, tanh is 1 to double precision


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
