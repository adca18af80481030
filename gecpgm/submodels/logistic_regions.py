"""The built-in sub-models: a ridge-logistic fit for each region, in batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import log_softmax

from gecpgm._parallel import run_tasks
from gecpgm._types import Bools, Floats, Ints, Matrix
from gecpgm.bases.functions import Atoms
from gecpgm.bases.terms import ALONE, Basis, Group, Layout, Terms, lay_out
from gecpgm.encoding import Sample, Table
from gecpgm.encoding.table import blocks
from gecpgm.ensemble.polynomial import Polynomial, Votes
from gecpgm.solvers.loss import per_class
from gecpgm.structure.regions import Region
from gecpgm.submodels.batches import Batch, Fits, PatternBatch, RowBatch, Settings, is_small
from gecpgm.submodels.patterns import Codes


@dataclass(frozen=True)
class LogisticRegions:
    """Fitted sub-models. Arrays in tuples are in step with the layout's groups."""

    atoms: Atoms
    layout: Layout
    weights: tuple[Floats, ...]  # (members, outputs, terms a region)
    intercepts: Floats  # (regions, outputs), less the log prior
    log_priors: Floats  # (regions, outputs)
    converged: Bools
    n_steps: int

    def _matrix(self, output: int) -> sparse.csr_array:
        """(regions, terms)."""
        groups = self.layout.groups
        rows = np.concatenate([np.repeat(g.members, g.terms.shape[1]) for g in groups])
        columns = np.concatenate([g.terms.ravel() for g in groups])
        data = np.concatenate([weights[:, output].ravel() for weights in self.weights])
        return sparse.csr_array(
            (data, (rows, columns)), (len(self.intercepts), len(self.layout.terms))
        )

    @cached_property
    def _votes(self) -> Votes:
        """In the order of the groups."""
        groups, at_means = (
            self.layout.groups,
            self.layout.terms.evaluate(self.atoms.mean[:, None])[:, 0],
        )
        scores = [
            self.intercepts[group.members] + np.vecdot(weights, at_means[group.terms][:, None])
            for group, weights in zip(groups, self.weights, strict=True)
        ]
        sizes = np.concatenate([np.full(len(g.members), g.features.shape[1]) for g in groups])
        return Votes(
            sizes, np.concatenate([g.features.ravel() for g in groups]), np.vstack(scores).T
        )

    @cached_property
    def _members(self) -> Ints:
        return np.concatenate([group.members for group in self.layout.groups])

    def pool(self, counts: Floats) -> Polynomial:
        """The sum of each region's evidence times its count."""
        pooled = np.zeros((self.intercepts.shape[1], len(self.layout.terms)))
        for group, weights in zip(self.layout.groups, self.weights, strict=True):
            for row, own in zip(pooled, weights.transpose(1, 0, 2), strict=True):
                np.add.at(row, group.terms.ravel(), (own * counts[group.members, None]).ravel())
        votes = Votes(
            self._votes.sizes, self._votes.features, self._votes.scores * counts[self._members]
        )
        return Polynomial(self.layout.terms, pooled, counts @ self.intercepts, (votes,))

    def pooled_evidence(self, table: Table, counts: Floats) -> Floats:
        return self.pool(counts).scores(self.atoms, table)

    def evidence(self, table: Table) -> Floats:
        """(regions, outputs, rows), each up to a constant for the row."""
        n_regions, n_outputs = self.intercepts.shape
        found = np.empty((n_regions, n_outputs, table.n_rows))
        matrices = [self._matrix(output) for output in range(n_outputs)]
        for rows in blocks(table.n_rows, 1 if table.is_sparse else len(self.layout.terms), 2**22):
            values = self.layout.terms.evaluate(self.atoms.transform(table.take(rows)))
            for output, matrix in enumerate(matrices):
                scores = matrix @ values
                found[:, output, rows] = scores.toarray() if sparse.issparse(scores) else scores
        found += self.intercepts[:, :, None]
        return np.where(self.silent(table)[:, None], 0, found) if table.has_missing else found

    def log_ratios(self, table: Table) -> Floats:
        """(regions, classes, rows): log P(y | x[r]) - log P(y)."""
        priors = self.log_priors[:, :, None]
        return log_softmax(per_class(priors + self.evidence(table)), axis=1) - log_softmax(
            per_class(priors), axis=1
        )

    def silent(self, table: Table) -> Bools:
        return self._votes.silent(table)[np.argsort(self._members)].toarray() > 0


class RegionFitter:
    """Everything about fitting some regions that does not change with the rows or with C."""

    def __init__(self, sample: Sample, atoms: Atoms) -> None:
        self.sample, self.atoms = sample, atoms
        self._codes = Codes.of(sample.table, atoms)

    @cached_property
    def values(self) -> Matrix:
        return self.atoms.transform(self.sample.table)

    def lay_out(
        self, regions: Sequence[Region], basis: Basis, describe: Callable[[int], str]
    ) -> Layout:
        shapes = 2 * self._codes.radix + self._codes.gappy
        # Only products of sparse atoms depend on the values, so others need not compute them.
        stays_sparse = basis.paired.any() and self.atoms.stays_sparse(self.sample.table)
        values = self.values if stays_sparse else np.empty((0, len(self.sample)))
        return lay_out(regions, self.atoms, basis, values, shapes, describe)

    def fit(
        self,
        layout: Layout,
        basis: Basis,
        settings: Settings,
        rows: Any = slice(None),
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> LogisticRegions:
        """Fit on some rows. A class with no row among them gets no evidence."""
        present, y = np.unique(self.sample.y[rows], return_inverse=True)
        n_outputs = 1 if len(present) == 2 else len(present)
        parts = [
            (g, part)
            for g, group in enumerate(layout.groups)
            for part in self._split(group, len(y), n_outputs)
        ]
        tasks = (
            self._batch(layout, basis, layout.groups[g], part, rows, y, settings)
            for g, part in parts
        )
        sizes = [part.stop - part.start for _, part in parts]
        fits = run_tasks(Batch.fit, tasks, sizes, n_jobs, verbose)
        return self._assemble(layout, [g for g, _ in parts], fits, present)

    def _n_patterns(self, group: Group, n_rows: int) -> int:
        """How many patterns the group's regions have, or 0 if rows are the better unit."""
        radix = self._codes.radix[group.features[0]]
        count = math.prod(radix.tolist()) if len(radix) <= 16 else 0
        return count if count <= n_rows // 2 else 0

    def _split(self, group: Group, n_rows: int, n_outputs: int) -> Iterator[slice]:
        n_members, n_terms = group.terms.shape
        size, n_patterns = (n_terms + 1) * n_outputs, self._n_patterns(group, n_rows)
        entries = (n_terms + n_outputs) * (n_patterns or n_rows) + n_rows // 8
        hessian = size**2 if is_small(n_terms, n_outputs) else entries
        # Eight batches keep workers busy, unless that makes them too small to be worth sending.
        each = entries + hessian
        least = 2**17 if n_patterns == 0 else 2**19
        return blocks(n_members, each, min(max(n_members * each // 8, least), 2**21))

    def _batch(
        self,
        layout: Layout,
        basis: Basis,
        group: Group,
        part: slice,
        rows: Any,
        y: Ints,
        settings: Settings,
    ) -> Batch:
        features, terms = group.features[part], layout.terms[group.terms[part]]
        factors, alone = basis.factors(terms[0]), terms.second == ALONE
        shared = y, self.sample.weights[rows], int(y.max()) + 1, settings
        codes, n_atoms = self._codes, len(self.atoms)
        by_pattern = self._n_patterns(group, len(y)) > 0
        # An atom's value by pattern depends on its region, so there each region gets a copy.
        shift = np.arange(len(features))[:, None] * n_atoms * by_pattern
        used, at = np.unique(
            np.array([terms.first, np.where(alone, terms.first, terms.second)]) + shift,
            return_inverse=True,
        )
        first, second = at.reshape(2, *alone.shape)
        local = Terms(first, np.where(alone, ALONE, second))
        if by_pattern:
            region, atom = np.divmod(used, n_atoms)
            slots = (features[region] == self.atoms.owner[atom, None]).argmax(axis=1)
            own, at = np.unique(features, return_inverse=True)
            return PatternBatch(
                local, factors, codes.atoms[atom], *shared,
                _columns(codes.codes, own, rows), at.reshape(features.shape),
                codes.radix[features[0]], slots, bool(codes.gappy[features[0]].all()),
            )  # fmt: skip
        silent = None
        if codes.gappy[features[0]].all():
            votes = Votes(np.full(len(features), features.shape[1]), features.ravel(), np.empty(0))
            silent = votes.silent(self.sample.table).toarray()[:, rows] > 0
        return RowBatch(local, factors, _columns(self.values, used, rows), *shared, silent)

    def _assemble(
        self, layout: Layout, owners: list[int], fits: list[Fits], present: Ints
    ) -> LogisticRegions:
        k = self.sample.n_classes
        order = np.argsort(np.concatenate([group.members for group in layout.groups]))
        by_group: list[list[Floats]] = [[] for _ in layout.groups]
        for g, fit in zip(owners, fits, strict=True):
            by_group[g].append(fit.weights)
        return LogisticRegions(
            self.atoms,
            layout,
            tuple(_for_all_classes(np.concatenate(own), present, k) for own in by_group),
            _for_all_classes(np.concatenate([fit.intercepts for fit in fits])[order], present, k),
            _for_all_classes(
                np.concatenate([fit.log_priors for fit in fits])[order], present, k, -700
            ),
            np.concatenate([fit.converged for fit in fits])[order],
            max(fit.n_steps for fit in fits),
        )


def _columns(matrix: Matrix, used: Ints, rows: Any) -> Matrix:
    """Some atoms at some rows, without a copy if they are a stretch of a dense matrix."""
    is_stretch = used[-1] - used[0] + 1 == len(used)
    if len(used) < matrix.shape[0]:
        matrix = matrix[used[0] : used[-1] + 1] if is_stretch else matrix[used]
    if isinstance(rows, slice):
        return matrix
    return matrix[:, rows] if sparse.issparse(matrix) else matrix.take(rows, axis=1)


def _for_all_classes(array: Floats, present: Ints, n_classes: int, fill: float = 0) -> Floats:
    """Spread axis 1, the outputs, from the classes that were present to all of them."""
    if len(present) == n_classes:
        return array
    out = np.full((len(array), n_classes, *array.shape[2:]), float(fill))
    out[:, present] = (
        np.concatenate([-array / 2, array / 2], axis=1) if len(present) == 2 else array
    )
    return out
