"""The GEC that a candidate's refinement starts from."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import networkx as nx
import numpy as np

from gecpgm._random import draw_rows
from gecpgm._types import Floats, Seed
from gecpgm.classifiers.search.candidates import STRAIGHT, Candidate
from gecpgm.classifiers.search.relevance import marginal_relevance
from gecpgm.discovery import ChowLiu
from gecpgm.discovery.resolution import resolve
from gecpgm.encoding import Sample, Schema, Table
from gecpgm.encoding.table import NUMERIC
from gecpgm.fitting.ensemble.sources import LogisticSource, Submodels
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.submodels.fitter import RegionFitter, Rows
from gecpgm.model.terms import Basis, TooLarge
from gecpgm.structure import as_graph
from gecpgm.structure.regions import Region

_TOL, _MAX_STEPS = 5e-2, 30  # refinement makes up for what they leave
_PRODUCT_VARIANCE = 0.5  # of a sub-model's prior on a product, beside 1 on a main effect
_LINKED_FEATURES = 200  # in a wider table, the less relevant get regions of their own
_MAX_ROWS = 10_000  # the sub-models see no more


class Naming(NamedTuple):
    """What `resolve` needs for a user's structure."""

    schema: Schema
    class_node: Hashable
    target_name: Hashable
    random_state: Seed


class Anchor:
    """A source of sub-models, with its structure learned on the rows that it is fitted to."""

    def __init__(self, data: Expansion, candidate: Candidate, naming: Naming) -> None:
        self._fitter, self._candidate, self._naming = RegionFitter(data), candidate, naming
        self.graph = nx.Graph()  # of the fit on all the rows

    def inputs(self, rows: Rows) -> Table:
        return self._fitter.data.sample.table.take(rows)

    def fit(self, rows: Rows, C: float, verbose: int = 0) -> Submodels:
        fitter = self._fitter
        sample, functions = fitter.data.sample, fitter.data.functions
        train = np.arange(len(sample))[rows]
        thinned = train[draw_rows(np.ones(len(train)), _MAX_ROWS)[0]]
        if len(np.unique(sample.y[thinned])) < len(np.unique(sample.y[train])):
            thinned = train
        regions, counts, graph = self._regions(thinned)
        if isinstance(rows, slice):
            self.graph = graph
        paired = STRAIGHT.paired_scales(functions, sample.weights.sum()) * _PRODUCT_VARIANCE**0.5
        multiplies = self._candidate.products is not None
        basis = Basis(STRAIGHT.scales(functions), paired * multiplies)
        try:
            terms = fitter.list_terms(regions, basis, str)
        except TooLarge:  # a wide region of the user's: it can still be linear
            terms = fitter.list_terms(regions, Basis(basis.alone, 0 * paired), str)
        return LogisticSource(fitter, terms, counts, _TOL, _MAX_STEPS).fit(thinned, C)

    def _regions(self, rows: Rows) -> tuple[list[Region], Floats, nx.Graph]:
        data, candidate = self._fitter.data, self._candidate
        sample: Sample = data.sample.take(rows)
        linked = np.arange(n_features := sample.table.n_features)
        naming = self._naming
        if not candidate.given:
            if n_features > _LINKED_FEATURES:  # only those that say most are worth linking
                relevance = marginal_relevance(data.values[:, rows], sample, data.functions)
                linked = np.sort(np.argsort(-relevance, kind="stable")[:_LINKED_FEATURES])
            schema = Schema(tuple(linked.tolist()), (None,) * len(linked), True)
            naming = Naming(schema, None, None, None)
            sample = replace(sample, table=sample.table.select(linked))
        structure = candidate.structure
        if not candidate.given and isinstance(structure, ChowLiu):
            # Learned in every fold, for straight sub-models, so the plain measures serve.
            counted = (sample.table.n_levels != NUMERIC).all()
            structure = ChowLiu("mutual_information" if counted else "correlation")
        schema, class_node, target_name, seed = naming
        resolved = resolve(
            structure,
            sample,
            schema,
            class_node=class_node,
            target_name=target_name,
            random_state=seed,
        )
        regions = [tuple(linked[list(region)].tolist()) for region in resolved.regions(schema)]
        alone = [(j,) for j in np.setdiff1d(np.arange(n_features), linked).tolist()]
        counts = np.append(resolved.factorization.counting_numbers, np.ones(len(alone)))
        graph = resolved.graph or as_graph(
            [r for r in resolved.factorization.regions if len(r) <= _LINKED_FEATURES]
        )
        positions = {v: int(linked[schema.find(v)]) for v in graph}
        return regions + alone, counts, nx.relabel_nodes(graph, positions)
