"""Trying a candidate: everything that it learns, it learns again in every fold."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np

from gecpgm._types import Floats, Ints, Matrix
from gecpgm.bases.functions import Atoms
from gecpgm.bases.terms import Basis, TooLarge
from gecpgm.classifiers.search.candidates import SMOOTH, STRAIGHT, Candidate
from gecpgm.classifiers.search.focus import marginal_relevance, priors_of
from gecpgm.discovery.resolution import resolve
from gecpgm.encoding import Sample, Schema
from gecpgm.ensemble.contributions import Contributions
from gecpgm.ensemble.folds import Folds, log_prior_of, targets_of
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.pooling import temper
from gecpgm.ensemble.refinement import RowRefiner, descend
from gecpgm.structure import as_graph
from gecpgm.structure.regions import Region
from gecpgm.submodels.batches import Settings
from gecpgm.submodels.logistic_regions import RegionFitter

SHARE_OF_POOLED = 0.3  # a GEC fits its own rows too well, so refinement starts from part of it
_SUBMODELS = Settings(penalty=1.0, tol=5e-2, max_iter=30)
_PRODUCT_FACTOR = 0.5
_REFINEMENT_TOL = 3e-3
_LINKED_FEATURES = 200
_SUBMODEL_ROWS = 10_000
_SINGLE_PRECISION_ROWS = 300
_PRICE, _PATIENCE = 0.5, 4.0  # in nats of held-out loss, so they fade as rows grow
_PULL = 10.0  # a refined model is nearly calibrated already


@dataclass(frozen=True)
class Member:
    """Something to average: evidence on the held-out rows, and the same model fitted on all."""

    name: str
    evidence: Floats
    model: Polynomial
    graph: nx.Graph | None  # over column positions
    penalty: float


class _Part:
    """One fold, or all the rows."""

    def __init__(self, search: Search, train: Ints, test: Ints) -> None:
        self.search, self.train, self.test = search, train, test
        self.sample, self.held_out = search.sample.take(train), search.sample.table.take(test)
        self.log_prior = log_prior_of(self.sample)
        self.last: Polynomial | None = None

    @property
    def values(self) -> Matrix:
        return self.search.values[:, self.train]

    @cached_property
    def marginal(self) -> Floats:
        atoms = self.search.atoms
        return marginal_relevance(self.values, self.sample, atoms, SMOOTH.factors(atoms))

    def pool(self, candidate: Candidate) -> tuple[Polynomial, nx.Graph]:
        """The candidate's GEC, with its structure learned on these rows."""
        search, atoms = self.search, self.search.atoms
        rows = self.train[:: -(-len(self.train) // _SUBMODEL_ROWS)]
        if len(np.unique(search.sample.y[rows])) < np.count_nonzero(self.sample.class_totals):
            rows = self.train
        regions, counts, graph = self._regions(candidate, search.sample.take(rows))
        paired = STRAIGHT.paired_factors(atoms, search.sample.weights.sum()) * _PRODUCT_FACTOR**0.5
        basis = Basis(STRAIGHT.factors(atoms), paired * (candidate.products is not None))
        try:
            layout = search.fitter.lay_out(regions, basis, str)
        except TooLarge:  # a wide region of the user's: it can still be linear
            basis = Basis(basis.alone, 0 * paired)
            layout = search.fitter.lay_out(regions, basis, str)
        return search.fitter.fit(layout, basis, _SUBMODELS, rows).pool(counts), graph

    def _regions(
        self, candidate: Candidate, sample: Sample
    ) -> tuple[list[Region], Floats, nx.Graph]:
        n_features, search = sample.table.n_features, self.search
        if candidate.given:
            schema, linked = search.schema, np.arange(n_features)
        else:
            # In a wide table only the features that say most are worth linking.
            linked = np.sort(np.argsort(-self.marginal, kind="stable")[:_LINKED_FEATURES])
            schema = Schema(tuple(linked.tolist()), (None,) * len(linked), True)
            sample = replace(sample, table=sample.table.select(linked))
        resolved = resolve(
            candidate.structure, sample, schema, **(search.naming if candidate.given else {})
        )
        regions = [tuple(linked[list(region)].tolist()) for region in resolved.regions(schema)]
        alone = [(j,) for j in np.setdiff1d(np.arange(n_features), linked).tolist()]
        counts = np.append(resolved.factorization.counting_numbers, np.ones(len(alone)))
        graph = resolved.graph or as_graph(
            [r for r in resolved.factorization.regions if len(r) <= _LINKED_FEATURES]
        )
        return (
            regions + alone,
            counts,
            nx.relabel_nodes(graph, {v: int(linked[schema.find(v)]) for v in graph}),
        )

    def evidence(self, model: Polynomial, held_out: bool) -> Floats:
        rows, table = (self.test, self.held_out) if held_out else (self.train, self.sample.table)
        return model.evaluate(self.search.values[:, rows]) + model.correction(table)

    def refiner(self, candidate: Candidate, pooled: Polynomial | None) -> RowRefiner:
        atoms, relevance = self.search.atoms, self.marginal
        if candidate.focus == "fitted" and self.last is not None:
            step = 1 + len(self.train) // 400
            relevance = Contributions(self.last, atoms).feature_variances(
                self.values[:, ::step], self.sample.weights[::step]
            )
        priors = priors_of(
            candidate, self.values, self.sample, atoms, relevance, pooled.terms if pooled else None
        )
        held_out = self.search.values[:, self.test]
        return RowRefiner(priors, self.values, held_out, targets_of(self.sample), _REFINEMENT_TOL)


class Search:
    """`sample` is tamed. `naming` is what `resolve` needs for a user's structure."""

    def __init__(
        self,
        folds: Folds,
        atoms: Atoms,
        schema: Schema,
        naming: dict[str, Any],
        each: Callable[[Callable[[Any], Any], Iterable[Any]], list[Any]],
    ) -> None:
        self.folds, self.sample, self.atoms = folds, folds.sample, atoms
        self.schema, self.naming, self.each = schema, naming, each
        self.fitter = RegionFitter(self.sample, atoms)
        precise = len(self.sample) <= _SINGLE_PRECISION_ROWS
        self.values = self.fitter.values.astype(float if precise else np.float32, copy=False)
        everyone = np.arange(len(self.sample))
        self.parts = [_Part(self, *split) for split in (*folds.splits, (everyone, everyone[:1]))]

    def attempt(self, candidate: Candidate, keep_last: bool) -> list[Member]:
        """The candidate's tempered GEC, if it has one, and its refinement.

        `keep_last` leaves each part's model for a next candidate to focus by.
        """
        if candidate.structure is None:
            return [self._refine(candidate, None, [None] * len(self.parts), keep_last)]
        pooled, graphs = zip(*self.each(lambda part: part.pool(candidate), self.parts), strict=True)
        evidence = np.hstack(
            [part.evidence(p, True) for part, p in zip(self.parts, pooled[:-1], strict=False)]
        )
        scale = temper(evidence, self.folds.log_prior, self.folds.targets)[0]
        pooled = tuple(Polynomial.combine([model], [scale]) for model in pooled)
        tempered = Member(
            f"{candidate.name}, tempered", scale * evidence, pooled[-1], graphs[-1], np.inf
        )
        return [tempered, self._refine(candidate, tempered, pooled, keep_last)]

    def _refine(
        self, candidate: Candidate, tempered: Member | None, pooled: Any, keep_last: bool
    ) -> Member:
        folds, pairs = self.folds, list(zip(self.parts, pooled, strict=True))

        def prepare(pair: tuple[_Part, Polynomial | None]) -> tuple[RowRefiner, Floats]:
            part, model = pair
            own = SHARE_OF_POOLED * part.evidence(model, False) if model else 0
            return part.refiner(candidate, model), part.log_prior + own

        refiners = self.each(prepare, pairs[:-1])
        anchor = SHARE_OF_POOLED * tempered.evidence if tempered else 0
        history = {}

        def refit(penalty: float) -> Floats:
            changes = self.each(lambda pair: pair[0].fit(pair[1], penalty), refiners)
            history[penalty] = [refiner.coefficients for refiner, _ in refiners]
            return anchor + np.hstack(changes)

        def judge(evidence: Floats) -> float:
            return temper(evidence, folds.log_prior, folds.hedged_targets, _PULL)[1]

        # More classes share each row's evidence among more weights, so they need more room.
        strongest = 4 / max(self.sample.n_classes / 4, 1)
        best = descend(refit, judge, strongest, n_rungs=8, price=_PRICE, patience=_PATIENCE)
        start = np.zeros((len(best.scores), len(self.sample)))
        for (part, _), (refiner, _), coefficients in zip(
            pairs, refiners, history[best.penalty], strict=False
        ):
            refiner.coefficients = coefficients
            start[:, part.train] += coefficients / len(refiners)
            part.last = refiner.change() if keep_last else None
        refiners.clear()  # their Gram matrices, before the largest is built
        final, offset = prepare(pairs[-1])
        final.coefficients = start.astype(final.coefficients.dtype)
        final.fit(offset, best.penalty)
        change = self.parts[-1].last = final.change()
        scale = temper(best.scores, folds.log_prior, folds.hedged_targets, _PULL)[0]
        parts = [
            (change, scale),
            *([(tempered.model, scale * SHARE_OF_POOLED)] if tempered else []),
        ]
        model = Polynomial.combine(*zip(*parts, strict=True))
        name = f"{candidate.name}, refined"
        return Member(
            name, scale * best.scores, model, tempered.graph if tempered else None, best.penalty
        )
