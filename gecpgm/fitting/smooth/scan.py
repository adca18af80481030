"""Which blocks are worth fitting: a score test of every candidate against the residuals.

A few matrix products give the gradient and the curvature of all products at once. The test
ignores what the model's other blocks could absorb, so it is only a shortlist.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gecpgm._types import TINY, Floats, Ints
from gecpgm.encoding.table import blocks
from gecpgm.fitting.smooth.blocks import Block, Clique, Detail
from gecpgm.fitting.smooth.evidence import Problem
from gecpgm.fitting.solvers.laplace import Point
from gecpgm.model.matrices import as_dense
from gecpgm.model.terms import Terms

_SHORTLIST = 200  # from one scan
_BLOCK_ENTRIES = 2**21
_LEAST_EVIDENCE = 0.05  # nats, to be listed at all
_LEAST_CURVATURE = 1e-6  # a block with less is constant, up to rounding
_MAX_RATIO = 1e12  # of a squared gradient to what chance gives: it keeps the evidence finite


class Offer(NamedTuple):
    block: Block
    evidence: float
    variance: float


class _Sums(NamedTuple):
    """Over each candidate's terms."""

    squared_gradient: Floats
    curvature: Floats
    squared_curvature: Floats

    def test(self, n_free: int) -> tuple[Floats, Floats]:
        """The evidence and the best variance, were the terms a few of equal curvature."""
        curvature = self.curvature.astype(float).clip(TINY)
        each = (self.squared_curvature / curvature).clip(TINY)
        ratio = (self.squared_gradient / (n_free * curvature)).clip(1, _MAX_RATIO)
        evidence = n_free * curvature / each * (ratio - 1 - np.log(ratio)) / 2
        return np.where(curvature > _LEAST_CURVATURE, evidence, 0), (ratio - 1) / each


class Scan:
    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.basis = problem, problem.basis
        self.residuals, self.curvature = point.residuals, point.curvature
        self.n_free = max(len(self.residuals) - 1, 1)

    def mains(self, features: Ints) -> Iterator[Offer]:
        values, firsts = self.problem.values, self.basis.functions.starts[:-1]
        squares = ((values @ self.residuals.T).astype(float) ** 2).sum(axis=1)
        curvature = ((values * values) @ self.curvature).astype(float)
        for detail, scales in self.basis.mains.items():
            parts = squares * scales**2, curvature * scales**2, (curvature * scales**2) ** 2
            sums = _Sums(*(np.add.reduceat(part, firsts)[features] for part in parts))
            evidence, variance = sums.test(self.n_free)
            for i in _best(evidence):
                yield Offer(Block((int(features[i]),), detail), evidence[i], variance[i])
        for j in self.basis.edges.keys() & set(features.tolist()):
            cells = self.problem.cells[j]
            gradient, curvature = cells @ self.residuals.T, cells @ self.curvature
            # Standardised, so that one heavy cell does not drown the rare ones.
            weight = 1 / (curvature + np.median(curvature[curvature > 0]) + TINY)
            sums = _Sums(
                weight @ (gradient**2).sum(axis=1),
                weight @ curvature,
                ((weight * curvature) ** 2).sum(),
            )
            evidence, variance = sums.test(self.n_free)
            yield Offer(Block((j,), Detail.LOOKUP), float(evidence), variance * weight.mean())

    def extensions(
        self, seeds: Sequence[Clique], features: Sequence[int], detail: Detail
    ) -> Iterator[Offer]:
        """The best cliques that are a seed with one more of `features`."""
        scales = self.basis.paired[detail]
        right = [self.basis.factor(j, scales) for j in features]
        left = [self._terms(seed, detail) for seed in seeds]
        if not left or not right:
            return
        sums = self._sums(left, [(Terms.of(f.functions), f.scales) for f in right])
        evidence, variance = sums.test(self.n_free)
        members = np.array(seeds)
        evidence[(members[:, :, None] == np.asarray(features)).any(axis=1)] = 0
        if detail != Detail.STRAIGHT:
            curved = self.basis.is_curved
            evidence *= curved[members].any(axis=1)[:, None] | curved[list(features)]
        for s, f in zip(*np.unravel_index(_best(evidence.ravel()), evidence.shape), strict=True):
            block = Block(tuple(sorted((*seeds[s], features[f]))), detail)
            yield Offer(block, evidence[s, f], variance[s, f])

    def of(self, candidates: Sequence[Block]) -> Iterator[Offer]:
        """Some given blocks."""
        for block in candidates:
            design = self._design([self.basis.terms(block)], slice(None))
            curvature = design**2 @ self.curvature
            sums = _Sums(
                ((design @ self.residuals.T) ** 2).sum(), curvature.sum(), curvature @ curvature
            )
            yield Offer(block, *map(float, sums.test(self.n_free)))

    def _terms(self, seed: Clique, detail: Detail) -> tuple[Terms, Floats]:
        if len(seed) > 1:
            return self.basis.terms(Block(seed, detail))
        factor = self.basis.factor(seed[0], self.basis.paired[detail])
        return Terms.of(factor.functions), factor.scales

    def _design(self, parts: Sequence[tuple[Terms, Floats]], rows: slice) -> Floats:
        scales = np.concatenate([scales for _, scales in parts]).astype(self.curvature.dtype)
        terms = Terms.join([terms for terms, _ in parts])
        return as_dense(terms.evaluate(self.problem.values[:, rows])) * scales[:, None]

    def _sums(
        self, left: Sequence[tuple[Terms, Floats]], right: Sequence[tuple[Terms, Floats]]
    ) -> _Sums:
        sizes = [np.array([len(terms) for terms, _ in side]) for side in (left, right)]
        shape = (int(sizes[0].sum()), int(sizes[1].sum()))
        gradients = np.zeros((len(self.residuals), *shape), self.curvature.dtype)
        curvature = np.zeros(shape, self.curvature.dtype)
        for rows in blocks(len(self.curvature), sum(shape), _BLOCK_ENTRIES):
            a, b = self._design(left, rows), self._design(right, rows)
            for gradient, residual in zip(gradients, self.residuals[:, rows], strict=True):
                gradient += a @ (b * residual).T
            curvature += (a * a) @ (b * b * self.curvature[rows]).T
        down, across = (np.cumsum(size) - size for size in sizes)
        parts = (gradients**2).sum(axis=0), curvature, curvature**2
        return _Sums(*(np.add.reduceat(np.add.reduceat(p, down), across, 1) for p in parts))


def _best(evidence: Floats) -> Ints:
    some = np.flatnonzero(evidence > _LEAST_EVIDENCE)
    if len(some) > _SHORTLIST:
        some = some[np.argpartition(-evidence[some], _SHORTLIST)[:_SHORTLIST]]
    return np.sort(some)
