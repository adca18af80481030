"""The built-in sub-models, once fitted: a logistic regression on each region's terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from gecpgm.common.types import Floats, Ints
from gecpgm.data import Schema, Table
from gecpgm.data.table import blocks
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.outputs import per_class
from gecpgm.model.polynomial import Lookup, MissingOffsets, Polynomial, RegionIndex, summed
from gecpgm.model.terms import Terms, as_dense
from gecpgm.structure.region import Region


@dataclass(frozen=True, eq=False)
class LogisticSubmodel:
    """One region's logistic regression, in the same units as the classifier's `coef_`."""

    region: Region
    term_names_: list[str]
    coef_: Floats
    intercept_: Floats


@dataclass(frozen=True)
class LogisticRegions:
    """The fitted logistic regressions of all regions, stored as a sparse matrix over shared terms.

    Region r weighs ``terms[positions[span]]`` by ``weights[:, span]``, where ``span`` is the slice
    from ``starts[r]`` to ``starts[r + 1]``.
    """

    functions: BasisFunctions
    regions: RegionIndex
    terms: Terms
    starts: Ints  # (regions + 1,)
    positions: Ints  # (entries,), ascending within a region
    weights: Floats  # (outputs, entries)
    intercepts: Floats  # (regions, outputs), less the log prior
    log_priors: Floats  # (regions, outputs), of the rows that each region saw
    lookups: tuple[tuple[int, Lookup], ...] = ()  # each with its region

    def _matrices(self) -> list[sparse.csr_array]:
        """Return the weights as a sparse (regions, terms) matrix for each output."""
        shape = (len(self.regions), len(self.terms))
        return [sparse.csr_array((row, self.positions, self.starts), shape) for row in self.weights]

    def pooled(self, counts: Floats) -> Polynomial:
        """Return the sum of each region's evidence times its count."""
        matrices = self._matrices()
        weights = np.array([counts @ matrix for matrix in matrices])
        at_means = self.terms.evaluate(self.functions.mean[:, None])[:, 0]
        when_imputed = self.intercepts.T + [matrix @ at_means for matrix in matrices]
        offsets = MissingOffsets(self.regions, when_imputed * counts)
        lookups = summed(lookup.scaled(counts[r]) for r, lookup in self.lookups)
        intercept = counts @ self.intercepts
        return Polynomial(self.terms, weights, intercept, (offsets,), lookups)

    def pooled_evidence(self, table: Table, counts: Floats) -> Floats:
        return self.pooled(counts).scores(self.functions, table)

    def evidence(self, table: Table) -> Floats:
        """Return each region's evidence (regions, outputs, rows), up to a constant for each row."""
        evidence, matrices = np.empty((*self.intercepts.shape, table.n_rows)), self._matrices()
        for rows in blocks(table.n_rows, 1 if table.is_sparse else len(self.terms), 2**22):
            design = self.terms.evaluate(self.functions.transform(table.take(rows)))
            for output, matrix in enumerate(matrices):
                evidence[:, output, rows] = as_dense(matrix @ design)
        evidence += self.intercepts[:, :, None]
        for region, lookup in self.lookups:
            evidence[region] += lookup.scores(table)
        if not table.has_missing:
            return evidence
        unobserved = self.regions.unobserved(table).toarray() > 0
        return np.where(unobserved[:, None], 0, evidence)

    def log_ratios(self, table: Table) -> Floats:
        """Return log P(y | x[r]) - log P(y) for each region r: (regions, classes, rows)."""
        priors = self.log_priors[:, :, None]
        log_posteriors = log_softmax(per_class(priors + self.evidence(table)), axis=1)
        return log_posteriors - log_softmax(per_class(priors), axis=1)

    def describe(self, labels: Sequence[Region], schema: Schema) -> list[LogisticSubmodel]:
        """Return a `LogisticSubmodel` for each region; `labels` are the regions by column label."""
        names = self.terms.names(self.functions.names(schema))
        linear, submodels = not self.terms.is_product.any(), []
        for r, region in enumerate(labels):
            span = slice(self.starts[r], self.starts[r + 1])
            coef, positions = self.weights[:, span].copy(), self.positions[span]
            intercept = self.intercepts[r] + self.log_priors[r]
            if linear:
                used = self.terms.first[positions]
                coef /= self.functions.scale[used]
                intercept -= coef @ self.functions.centre[used]
            if len(coef) > 1:
                intercept -= intercept.mean()
            term_names = [names[t] for t in positions]
            for lookup in (lookup for holder, lookup in self.lookups if holder == r):
                term_names += lookup.names(schema)
                coef = np.hstack([coef, lookup.weights])
            submodels.append(LogisticSubmodel(region, term_names, coef, intercept))
        return submodels
