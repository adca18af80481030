"""An additive model as operations of an `Algebra`, from raw columns to probabilities."""

from __future__ import annotations

import itertools
import numbers
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.types import Floats
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.estimators.decisions import Decision, with_decision
from gecpgm.export.algebra import Algebra, Operation
from gecpgm.export.columns import read_column
from gecpgm.export.filling import impute
from gecpgm.model.outputs import per_class
from gecpgm.model.terms import ALONE, Terms

_LEAST_EXPONENT = -700.0  # some databases take an underflow for an error
_MAX_ENTRIES = 2**25  # of a matrix over the basis functions


def exportable(model: Any, caller: str) -> tuple[Any, Decision]:
    """Return a classifier and its decision rule, or refuse by name what cannot be exported."""
    model, decision = with_decision(model)
    if not isinstance(model, AdditiveClassifier):
        raise TypeError(
            f"{caller} takes an AutoGECClassifier or a GECClassifier, not a {type(model).__name__}."
        )
    check_is_fitted(model)
    if (found := model.additive_model_) is None:
        raise ValueError(f"{caller} cannot export your own estimator. Fit without estimator.")
    if getattr(model, "offset_sign_", 0):
        raise ValueError(
            f"{caller} cannot export a model that was fitted with an offset: its score is only "
            "what it adds to that. Give the existing score as a feature instead."
        )
    if found.preprocessor is not None and found.preprocessor.for_sparse:
        raise ValueError(f"{caller} cannot export an AutoGECClassifier fitted on a sparse matrix.")
    if len(found.functions) * len(found.functions.zero_or_one) > _MAX_ENTRIES:
        raise ValueError(
            f"{caller} cannot export {len(found.functions):,} basis functions: times the number "
            f"of columns, the limit is {_MAX_ENTRIES:,}."
        )
    for name, levels in zip(model.schema_.names, model.schema_.levels, strict=True):
        kinds = (str, numbers.Real)
        if not any(all(isinstance(level, kind) for level in levels or ()) for kind in kinds):
            raise ValueError(
                f"{caller} cannot export column {name!r}, whose levels are not all text or all "
                "numbers. Convert it to text, and fit again."
            )
    return model, decision


class Scoring:
    """Builds a model's results in an algebra, each on first use."""

    def __init__(self, a: Algebra[Any], classifier: Any) -> None:
        model, schema = classifier.additive_model_, classifier.schema_
        self._a, self._model, self._n_classes = a, model, len(classifier.classes_)
        columns = [
            read_column(a, model, schema, j, needed) for j, needed in enumerate(classifier.needed_)
        ]
        values, is_missing, lookups, beyond = zip(*columns, strict=True)
        self._values, self._is_missing = a.join(values), a.join(is_missing)
        self._horizons = [(horizon, beyond[horizon.feature]) for horizon in model.horizons]
        if model.filling is not None:
            self._values = impute(a, model.filling, model.functions, self._values, self._is_missing)
        self._n_features, self._n_outputs = len(columns), len(model.polynomial.intercept)
        added = [a.constant(np.zeros(self._n_outputs))] * self._n_features
        for lookup, weights in itertools.chain(*lookups):
            features = [lookup.feature]
            if lookup.times is not None:  # slopes, which their two features share
                features.append(model.functions.owner[lookup.times])
                half = a.affine(a.take(self._values, np.array([lookup.times])), 0.5, 0)
                weights = a.times(weights, half)
            for j in features:
                added[j] = a.add(added[j], weights)
        self._lookups = a.kept(a.join(added))

    @cached_property
    def probabilities(self) -> Any:
        a, polynomial = self._a, self._model.polynomial
        parts = [
            a.constant(polynomial.intercept),
            self._sum(self._values, polynomial.terms, polynomial.weights),
            a.linear(self._lookups, np.tile(np.eye(self._n_outputs), self._n_features)),
            *(a.linear(is_empty, -own.scores) for own, is_empty in self._empty_regions),
        ]
        to_classes = per_class(np.eye(self._n_outputs))
        total = a.kept(reduce(a.add, parts))
        for horizon, share in self._horizons:
            total = a.kept(
                a.add(total, a.times(share, a.affine(total, horizon.scale - 1, horizon.shift)))
            )
        scores = a.kept(a.linear(total, to_classes))
        top = self._extreme("greatest", self._entries(scores))
        odds = a.kept(a.exp(a.clip(a.minus(scores, top), _LEAST_EXPONENT)))
        return a.kept(a.over(odds, a.kept(a.linear(odds, np.ones((1, len(to_classes)))))))

    def _entries(self, by_class: Any) -> list[Any]:
        return [self._a.take(by_class, np.array([k])) for k in range(self._n_classes)]

    def _extreme(self, operation: Operation, entries: list[Any]) -> Any:
        return self._a.kept(reduce(partial(self._a.combine, operation), entries))

    def decided(self, decision: Decision) -> Any:
        """Return the predicted class's position: the positive one, or else the likeliest other."""
        a, entries, zero = self._a, self._entries(self.probabilities), np.zeros(1)
        assert decision.position is not None and decision.threshold is not None
        is_below = a.cell(a.minus(a.constant(decision.threshold), entries[decision.position]), zero)
        entries[decision.position] = a.kept(a.affine(is_below, -3, 2))  # beyond every probability
        top = self._extreme("greatest", entries)
        are_behind = (a.cell(a.minus(top, own), zero) for own in entries)
        return self._extreme(
            "least", [a.affine(own, len(entries), k) for k, own in enumerate(are_behind)]
        )

    def contributions(self, output: int) -> Any:
        """Return an output's baseline, and each feature's share with interactions shared evenly."""
        a, parts, polynomial = self._a, self._model.contributions, self._model.polynomial
        mean, terms = self._model.functions.mean, polynomial.terms
        shared = (parts.by_feature[:, parts.term_parts] * polynomial.weights[output]).toarray()
        pairs, triples = terms.is_pair, terms.third != ALONE
        # What the products leave is linear in the centred functions, so a few points give it.
        points = np.column_stack([np.zeros(len(mean)), np.eye(len(mean))])
        rest = parts.by_feature @ parts.of_values(points, output)
        rest -= shared[:, pairs] @ terms[pairs].evaluate(points)
        rest -= shared[:, triples] @ terms[triples].evaluate(points + mean[:, None])
        centred = a.kept(a.minus(self._values, a.constant(mean)))
        found = [
            a.constant(rest[:, 0]),
            a.linear(centred, (rest[:, 1:] - rest[:, :1]) * self._reaches()),
            self._sum(centred, terms[pairs], shared[:, pairs]),
            self._sum(self._values, terms[triples], shared[:, triples]),
            a.take(self._lookups, output + self._n_outputs * np.arange(self._n_features)),
        ]
        for own, is_empty in self._empty_regions:
            shares = own.regions.membership(self._n_features).T * (
                own.scores[output] / own.regions.sizes
            )
            found.append(a.linear(is_empty, -shares.toarray()))
        total = a.kept(reduce(a.add, found))
        for horizon, share in self._horizons:
            own = (horizon.scale - 1) * parts.baseline[output] + horizon.shift[output]
            change = a.affine(
                total, horizon.scale - 1, own * np.eye(self._n_features)[horizon.feature]
            )
            total = a.kept(a.add(total, a.times(share, change)))
        return a.join([a.constant(parts.baseline[output]), total])

    def _reaches(self) -> Floats:
        """Return 1 where a function can move a feature's share, so that rounding adds no term."""
        parts = self._model.contributions
        related = (parts.by_feature @ parts.by_feature.T).toarray() > 0
        return np.asarray(related[:, self._model.functions.owner] * 1.0)

    @cached_property
    def _empty_regions(self) -> list[tuple[Any, Any]]:
        """Each set of offsets, with a 1 for each of its regions that has no observed feature."""
        a, found = self._a, []
        for own in self._model.polynomial.offsets:
            n_missing = a.linear(
                self._is_missing, own.regions.membership(self._n_features).toarray()
            )
            found.append((own, a.clip(a.add(n_missing, a.constant(1 - own.regions.sizes)), 0)))
        return found

    def _sum(self, values: Any, terms: Terms, weights: Floats) -> Any:
        """Return weighted sums of terms, multiplying once for those that share later factors."""
        a, (sums, kept) = self._a, weights.nonzero()
        if not len(sums):
            return a.constant(np.zeros(len(weights)))
        keys = np.column_stack([sums, terms.second[kept], terms.third[kept]])
        groups, group_of = np.unique(keys, axis=0, return_inverse=True)
        n_functions = len(self._model.functions)
        inner = np.zeros((len(groups), n_functions))
        np.add.at(inner, (group_of.ravel(), terms.first[kept]), weights[sums, kept])
        with_one = a.join([values, a.constant(1)])  # ALONE is the last position
        products = a.linear(values, inner)
        for factor in groups.T[1:]:
            products = a.times(products, a.take(with_one, factor % (n_functions + 1)))
        return a.linear(products, (groups[:, 0] == np.arange(len(weights))[:, None]) * 1.0)
