"""Growing a selection in rounds: scan the residuals, admit the best blocks, settle, and prune.

A clique must bring more evidence than the logarithm of the number of its rivals, which is a
prior of about one true clique among them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from gecpgm._clock import NEVER, Deadline
from gecpgm._types import Ints
from gecpgm.fitting.smooth.blocks import Block, Clique, Detail
from gecpgm.fitting.smooth.evidence import Posterior, Problem, Selection
from gecpgm.fitting.smooth.rules import MAX_ORDER, Rules
from gecpgm.fitting.smooth.scan import Offer, Scan

# In nats. About one idle column in a hundred passes by chance. A curve can imitate a line, so
# it must bring more.
_STRAIGHT_PRICE, _CURVE_PRICE = 2.0, 3.5
_AHEAD = 1.5  # a curve that is not this far ahead of the line waits to see what the line leaves
_LEAST_CLIQUE_PRICE = 3.0
_SHORTLISTED = 0.4  # of its price; a scan understates a block that is like those in the model
_LEAST_NEW_TERMS = 96  # a round adds as many as the model has, or these
_MAX_TERMS = 1200
_MAX_ROUNDS = 12
# Functions, for two classes. More classes get fewer, so that a scan costs about the same.
_PAIRED_FUNCTIONS, _TRIPLED_FUNCTIONS = 256, 40
_STALLED = 0.01  # of the loss: a round that gains less is the last


def grow(
    problem: Problem, rules: Rules, start: Selection | None = None, deadline: Deadline = NEVER
) -> Selection:
    """Without `start`, the main effects are grown first."""
    if start is None:
        nothing = Selection(np.zeros(len(problem.targets.counts)), {})
        start = _Search(problem, rules, 1, deadline).run(nothing)
    if rules.max_order == 1:
        return start
    return _Search(problem, rules, rules.max_order, deadline).run(start)


class _Search:
    def __init__(self, problem: Problem, rules: Rules, order: int, deadline: Deadline) -> None:
        self.problem, self.rules, self.order, self.deadline = problem, rules, order, deadline
        self.basis, self.features = problem.basis, np.arange(problem.basis.n_features)
        self.tried: set[Block] = set()
        self._deferred = False
        self.widths = {
            detail: np.bincount(self.basis.functions.owner, scales > 0).astype(int)
            for detail, scales in self.basis.paired.items()
        }

    def price(self, block: Block) -> float:
        size = len(block.features)
        if size == 1:
            return _CURVE_PRICE if block.detail == Detail.COARSE else _STRAIGHT_PRICE
        if block.features in self.rules.required and block.detail == Detail.STRAIGHT:
            return -math.inf
        return max(math.log(self.rules.n_candidates(size, len(self.features))), _LEAST_CLIQUE_PRICE)

    def run(self, selection: Selection) -> Selection:
        posterior = Posterior(self.problem, selection, {})
        order = min(self.order, 2)  # triples wait until the pairs have settled
        for number in range(_MAX_ROUNDS):
            if self.deadline.passed and (number or self.order > 1):
                break
            point = posterior.point()
            loss = point.objective(0 * posterior.precision)
            new = self._admit(self._offers(Scan(self.problem, point), selection, order), selection)
            gain = 0.0
            if new:
                posterior = Posterior(self.problem, selection, new)
                posterior.settle(self.price, self.deadline)
                selection = posterior.selection()
                if new.keys() & selection.blocks.keys():
                    gain = loss - posterior.point().objective(0 * posterior.precision)
            if gain <= _STALLED * loss and not self._deferred:
                if order == self.order:
                    break
                order += 1
        return selection

    def _offers(self, scan: Scan, selection: Selection, order: int) -> Iterator[Offer]:
        mains = list(scan.mains(self.features))
        yield from mains
        if order == 1:
            return
        cliques = selection.cliques
        if self.rules.only is not None:
            yield from scan.of(self._blocks(self.rules.only, Detail.STRAIGHT, Detail.COARSE))
        else:
            ranked = self._ranked(selection, mains)
            n_outputs = len(scan.residuals)
            paired = _PAIRED_FUNCTIONS / n_outputs**0.5
            tripled = _TRIPLED_FUNCTIONS / n_outputs ** (1 / 3)
            for detail in (Detail.STRAIGHT, Detail.COARSE):
                features = self._first(ranked, detail, paired)
                if detail == Detail.COARSE and not self.basis.is_curved[features].any():
                    continue
                yield from scan.extensions([(j,) for j in features], features, detail)
                if order == 3:
                    pairs = [c for c in cliques if len(c) == 2][: _TRIPLED_FUNCTIONS // 2]
                    if detail == Detail.STRAIGHT:
                        features = self._first(ranked, detail, tripled)
                        pairs = sorted({*pairs, *itertools.combinations(sorted(features), 2)})
                    yield from scan.extensions(pairs, features, detail)
        coarse = [b.features for b in selection.blocks if b.detail == Detail.COARSE]
        yield from scan.of(self._blocks([c for c in coarse if len(c) == 2], Detail.FINE))
        for offer in scan.of(self._blocks(self.rules.required, Detail.STRAIGHT)):
            yield offer._replace(evidence=math.inf)

    def _blocks(self, cliques: Sequence[Clique], *details: Detail) -> list[Block]:
        return [
            Block(clique, detail)
            for clique, detail in itertools.product(cliques, details)
            if self.widths[detail][list(clique)].all()
            and (detail == Detail.STRAIGHT or self.basis.is_curved[list(clique)].any())
            and Block(clique, detail) not in self.tried
            and len(self.basis.terms(Block(clique, detail))[0])
        ]

    def _ranked(self, selection: Selection, mains: list[Offer]) -> Ints:
        """The features, by the evidence of the blocks that hold them or might."""
        strength = np.zeros(self.basis.n_features)
        for block, kept in selection.blocks.items():
            strength[list(block.features)] += 1 + max(kept.evidence, 0)
        for offer in mains:
            strength[offer.block.features[0]] += offer.evidence
        return self.features[np.argsort(-strength[self.features], kind="stable")]

    def _first(self, ranked: Ints, detail: Detail, n_functions: float) -> list[int]:
        widths = self.widths[detail][ranked]
        fits = (np.cumsum(widths) <= n_functions) | (np.arange(len(ranked)) < MAX_ORDER)
        return ranked[fits & (widths > 0)].tolist()

    def _admit(self, offers: Iterator[Offer], selection: Selection) -> dict[Block, float]:
        """The best offers that the rules allow, with the variances that they start from."""
        n_terms = sum(
            kept.weights.shape[1]
            for b, kept in selection.blocks.items()
            if b.detail != Detail.LOOKUP
        )
        spare_terms = min(max(n_terms, _LEAST_NEW_TERMS), _MAX_TERMS - n_terms)
        cliques, new = selection.cliques, {}
        promising = [
            offer
            for offer in offers
            if offer.block not in self.tried
            and offer.block not in selection.blocks
            and offer.evidence > _SHORTLISTED * self.price(offer.block)
        ]
        lines: dict[Clique, float] = {
            block.features: evidence
            for block, evidence, _ in promising
            if block.detail == Detail.STRAIGHT and len(block.features) == 1
        }
        self._deferred = False
        for block, evidence, variance in sorted(promising, key=lambda o: (-o.evidence, o.block)):
            if block in new or (spare_terms <= 0 and evidence < math.inf):
                continue
            if block.detail != Detail.STRAIGHT and evidence < _AHEAD * lines.get(block.features, 0):
                self._deferred = True
                continue
            if len(block.features) > 1 and block.features not in cliques:
                if not self.rules.admit(block.features, cliques):
                    continue
                cliques.append(block.features)
            new[block] = variance
            spare_terms -= 0 if block.detail == Detail.LOOKUP else len(self.basis.terms(block)[0])
        self.tried.update(new)
        return new
