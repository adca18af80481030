"""Trying a candidate: everything that it learns, it learns again in every fold."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gecpgm._types import Floats, Ints
from gecpgm.bases.expansion import Expansion
from gecpgm.bases.terms import Basis, TooLarge
from gecpgm.classifiers.search.candidates import SMOOTH, STRAIGHT, Candidate
from gecpgm.classifiers.search.relevance import marginal_relevance, priors_of
from gecpgm.discovery.resolution import resolve
from gecpgm.encoding import Sample, Schema, Table
from gecpgm.ensemble.contributions import Contributions
from gecpgm.ensemble.fitting import Mapper, Specification, fit_ensemble
from gecpgm.ensemble.folds import Folds
from gecpgm.ensemble.path import Path
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.priors import Prior
from gecpgm.ensemble.refinement import Refinement
from gecpgm.ensemble.sources import LogisticSource, Submodels
from gecpgm.structure import as_graph
from gecpgm.structure.regions import Region
from gecpgm.submodels.fitter import RegionFitter, Rows

SHARE_OF_POOLED = 0.3  # a GEC fits its own rows too well, so refinement starts from part of it
_SUBMODEL_TOL, _SUBMODEL_STEPS = 5e-2, 30  # refinement makes up for what they leave
_PRODUCT_VARIANCE = 0.5  # of a sub-model's prior on a product, beside 1 on a main effect
_REFINEMENT_TOL, _REFINEMENT_STEPS = 3e-3, 50
_LINKED_FEATURES = 200
_SUBMODEL_ROWS = 10_000
_SINGLE_PRECISION_ROWS = 300
_PATH = Path(n_penalties=8, price=0.5, patience=4.0)


@dataclass(frozen=True)
class Member:
    """Something to average: evidence on the held-out rows, and the same model fitted on all."""

    name: str
    evidence: Floats
    model: Polynomial
    graph: nx.Graph | None  # over column positions
    penalty: float


class _LearnedSource:
    """A candidate's GEC, with its structure learned on the rows that it is fitted to."""

    def __init__(self, search: Search, candidate: Candidate) -> None:
        self.search, self.candidate = search, candidate
        self.graph: nx.Graph | None = None  # of the fit on all the rows

    def inputs(self, rows: Rows) -> Table:
        return self.search.sample.table.take(rows)

    def fit(self, rows: Rows, C: float, verbose: int = 0) -> Submodels:
        sample, functions, fitter = (
            self.search.sample,
            self.search.data.functions,
            self.search.fitter,
        )
        train = np.arange(len(sample))[rows]
        thinned = train[:: -(-len(train) // _SUBMODEL_ROWS)]
        if len(np.unique(sample.y[thinned])) < len(np.unique(sample.y[train])):
            thinned = train
        regions, counts, graph = self._regions(sample.take(thinned), self.search.marginal(train))
        if isinstance(rows, slice):
            self.graph = graph
        paired = STRAIGHT.paired_scales(functions, sample.weights.sum()) * _PRODUCT_VARIANCE**0.5
        basis = Basis(STRAIGHT.scales(functions), paired * (self.candidate.products is not None))
        try:
            terms = fitter.list_terms(regions, basis, str)
        except TooLarge:  # a wide region of the user's: it can still be linear
            terms = fitter.list_terms(regions, Basis(basis.alone, 0 * paired), str)
        return LogisticSource(fitter, terms, counts, _SUBMODEL_TOL, _SUBMODEL_STEPS).fit(thinned, C)

    def _regions(self, sample: Sample, marginal: Floats) -> tuple[list[Region], Floats, nx.Graph]:
        n_features, search, candidate = sample.table.n_features, self.search, self.candidate
        if candidate.given:
            schema, linked = search.schema, np.arange(n_features)
        else:
            # In a wide table only the features that say most are worth linking.
            linked = np.sort(np.argsort(-marginal, kind="stable")[:_LINKED_FEATURES])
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
        positions = {v: int(linked[schema.find(v)]) for v in graph}
        return regions + alone, counts, nx.relabel_nodes(graph, positions)


class Search:
    """`data` is preprocessed. `naming` is what `resolve` needs for a user's structure."""

    def __init__(
        self, folds: Folds, data: Expansion, schema: Schema, naming: dict[str, Any], each: Mapper
    ) -> None:
        self.folds, self.sample, self.data = folds, folds.sample, data
        self.schema, self.naming, self.each = schema, naming, each
        self.fitter = RegionFitter(data)
        precise = len(self.sample) <= _SINGLE_PRECISION_ROWS
        self.values = data.values.astype(float if precise else np.float32, copy=False)
        self._marginals: dict[bytes, Floats] = {}

    def marginal(self, rows: Ints) -> Floats:
        functions = self.data.functions
        if (key := rows.tobytes()) not in self._marginals:
            self._marginals[key] = marginal_relevance(
                self.values[:, rows], self.sample.take(rows), functions, SMOOTH.scales(functions)
            )
        return self._marginals[key]

    def attempt(
        self, candidate: Candidate, earlier: list[Polynomial], is_pilot: bool
    ) -> tuple[list[Member], list[Polynomial]]:
        """The candidate's tempered GEC, if it has one, and its refinement.

        A pilot also returns its model on each fold and on all rows: the next one's `earlier`.
        """
        functions = self.data.functions

        def priors(fold: int, rows: Ints, pooled: Polynomial | None) -> list[Prior]:
            values, sample = self.values[:, rows], self.sample.take(rows)
            relevance = self.marginal(rows)
            if candidate.relevance == "fitted" and earlier:
                step = 1 + len(rows) // 400
                relevance = Contributions(earlier[fold], functions).feature_variances(
                    values[:, ::step], sample.weights[::step]
                )
            return priors_of(
                candidate, values, sample, functions, relevance, pooled.terms if pooled else None
            )

        # More classes share each row's evidence among more weights, so they need a wider prior.
        strongest = 4 / max(self.sample.n_classes / 4, 1)
        refinement = Refinement(
            self.values,
            priors,
            _PATH,
            _REFINEMENT_TOL,
            _REFINEMENT_STEPS,
            (SHARE_OF_POOLED,),
            strongest,
            dual=True,
        )
        source = None if candidate.structure is None else _LearnedSource(self, candidate)
        specification = Specification(source, pooling="tempered", refinement=refinement)
        ensemble, evidence, pooled, refined = fit_ensemble(
            self.sample, specification, self.folds, self.each
        )
        assert refined is not None
        if not refined.converged:
            message = (
                f"The candidate {candidate.name!r} did not converge in {_REFINEMENT_STEPS} steps."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
        graph, members = source.graph if source else None, []
        if pooled is not None:
            name = f"{candidate.name}, tempered"
            members.append(Member(name, pooled.evidence, pooled.ensemble.polynomial, graph, np.inf))
        model = Polynomial.combine([ensemble.polynomial], [refined.scale])
        name = f"{candidate.name}, refined"
        members.append(Member(name, refined.scale * evidence, model, graph, refined.penalty))
        return members, [*refined.fold_changes(), refined.change] if is_pilot else []
