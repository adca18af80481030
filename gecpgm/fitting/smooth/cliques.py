"""Testing pairs, triples and bins, and keeping those that pass.

A block's log Bayes factor compares the marginal likelihood with it and without it, given all else
that is fitted. To pass, it must outweigh the number of cliques that could have been tried.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.fitting.deadline import NEVER, Deadline
from gecpgm.fitting.smooth.basis import N_COSINES, Blocks, SmoothBasis
from gecpgm.fitting.smooth.blocks import Block
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.rules import Clique, Rules
from gecpgm.fitting.smooth.screening import ranked_cliques

_VARIANCES = np.geomspace(0.01, 10, 7)  # a block's possible variances, equally likely a priori
_LEAST_CANDIDATES, _MARGIN = 20, 1.0  # the threshold is the log of the candidates, plus this margin
_PATIENCE = 3  # a ranking is followed until this many cliques in a row have failed
_MAX_RANKED = 500  # and no further than this, since the rules may refuse nearly all
_MAX_TERMS = 256  # the most terms in a clique's block, unless the user requires the clique
_SCREENED_COSINES = {2: 3, 3: 2}
_ROWS_A_TERM = 10  # a curved clique gets as many cosines as leave this many rows for each term
# The terms of all tested cliques, for one output. A table that needs more is served by all pairs.
_TERM_BUDGET = 800
_MAX_PASSES, _ROUNDS_A_PASS = 3, 3  # a block arrives with a fair variance, so few rounds will do


class Name(NamedTuple):
    """The key of a clique's block: its features, and whether its products include cosines."""

    clique: Clique
    curved: bool


class Test(NamedTuple):
    """A clique's log Bayes factor, and whether it exceeds its threshold."""

    log_bayes_factor: float
    passed: bool


def threshold(n_candidates: int) -> float:
    """Return the log Bayes factor that a block must exceed, as one of so many candidates."""
    return float(np.log(max(n_candidates, _LEAST_CANDIDATES)) + _MARGIN)


def _bayes_factor(squares: Floats, sizes: Floats, coupling: float) -> tuple[float, float]:
    """Return a block's log Bayes factor, and its likeliest variance.

    In the eigenvectors of the block's residual Gram matrix, `squares` are the squared slopes of
    the log likelihood and `sizes` its curvatures, both without the block in the model.
    """
    variances = _VARIANCES[:, None]
    spread = 1 + variances * sizes.ravel().clip(0)
    logs = (variances * squares.ravel() / spread - np.log(spread) / coupling).sum(axis=1) / 2
    return float(np.logaddexp.reduce(logs) - np.log(len(logs))), float(_VARIANCES[logs.argmax()])


class _CandidateBlocks:
    """Tests blocks that a posterior lacks, by its normal approximation and without refitting.

    After `add`, later tests are conditional on the added block (Tipping and Faul, 2003), so that
    two blocks cannot claim one interaction.
    """

    def __init__(self, posterior: Posterior, blocks: dict[Name, Block]) -> None:
        self._coupling = posterior.laplace.coupling
        ends = np.cumsum([len(block) for block in blocks.values()]).tolist()
        self._spans = dict(zip(blocks, map(slice, [0, *ends], ends), strict=False))
        design = np.vstack([block.design() for block in blocks.values()])
        self._slopes = (posterior.residuals.astype(design.dtype) @ design.T).astype(float)
        self._gram = posterior.laplace.residual_gram(design)

    def test(self, name: Name) -> tuple[float, float]:
        """Return a block's log Bayes factor, and its likeliest variance."""
        own = self._spans[name]
        sizes, vectors = np.linalg.eigh(self._gram[:, own, own])
        squares = (self._slopes[:, None, own] @ vectors)[:, 0] ** 2
        return _bayes_factor(squares, sizes, self._coupling)

    def add(self, name: Name, variance: float) -> None:
        own = self._spans[name]
        inner = self._gram[:, own, own] + np.eye(own.stop - own.start) / variance
        gain = np.linalg.solve(inner, self._gram[:, own])
        self._slopes -= (self._slopes[:, None, own] @ gain)[:, 0]
        self._gram -= self._gram[:, :, own] @ gain


def _test_fitted(posterior: Posterior, name: Name, needed: float) -> tuple[float, Posterior]:
    """Return a fitted block's log Bayes factor and, unless it passes, the posterior without it.

    The normal approximation understates a block that nearly separates the classes (Hauck and
    Donner, 1977). So before one fails, its gain in fit is measured by refitting without it.
    """
    block, laplace = posterior.blocks[name], posterior.laplace
    design, variance = block.design(), posterior.prior.variances.of_block(name, block)
    sizes, vectors = np.linalg.eigh(laplace.residual_gram(design))
    slopes = posterior.weights[name] / (variance * block.scales)
    squares = (slopes[:, None] @ vectors)[:, 0] ** 2
    # The share of its prior variance that each direction keeps. On a long table the difference is
    # lost to rounding, but it cannot be less than if no other block explained anything.
    alone = np.array([(design * own) @ design.T for own in laplace.curvature.astype(design.dtype)])
    least = 1 / (1 + variance * (vectors * (alone @ vectors)).sum(axis=1).clip(0))
    unexplained = np.maximum(1 - variance * sizes, least)
    factor, _ = _bayes_factor(
        squares / unexplained**2, (1 / unexplained - 1) / variance, laplace.coupling
    )
    if factor > needed:
        return factor, posterior
    without = posterior.without(name)
    factor += without.objective - posterior.objective - variance * (squares / unexplained).sum() / 2
    return factor, posterior if factor > needed else without


class CliqueSearch:
    """Grows a posterior by the cliques and bins that pass their tests, under some rules."""

    def __init__(self, basis: SmoothBasis, rules: Rules) -> None:
        self._basis, self._rules = basis, rules
        self._rejected: set[Name] = set()  # those that were fitted, and then failed
        self._factors: dict[Name, float] = {}  # each fitted block's latest log Bayes factor

    def grown(self, posterior: Posterior, deadline: Deadline = NEVER) -> Posterior:
        """Return the posterior with every block that passes added; the same object if none does."""
        grown = posterior
        for _ in range(_MAX_PASSES):
            if deadline.passed or not (blocks := self._blocks_to_add(grown)):
                break
            grown = self._pruned(grown.adding(blocks).fitted(deadline, _ROUNDS_A_PASS))
        return posterior if grown.blocks.keys() == posterior.blocks.keys() else grown

    def tests(self, posterior: Posterior) -> dict[Clique, Test]:
        """Return each fitted clique's log Bayes factor, summed over its blocks, and its verdict."""
        found: dict[Clique, Test] = {}
        for name in cliques_in(posterior):
            factor = self._factors[name] + found.get(name.clique, (0.0,))[0]
            found[name.clique] = Test(factor, factor > self._threshold(name))
        return found

    def _threshold(self, name: Name) -> float:
        return threshold(self._rules.n_candidates(len(name.clique), self._basis.n_features))

    def _is_wanted(self, name: Name, others: Iterable[Name]) -> bool:
        """Return whether the rules demand a block even if it fails its test.

        They do not if the same clique's other block, straight or curved, is among `others`.
        """
        wanted = self._rules.fill or name.clique in self._rules.required
        return wanted and Name(name.clique, not name.curved) not in others

    def _pruned(self, posterior: Posterior) -> Posterior:
        """Test each fitted block given all else, the newest first, and drop those that fail."""
        before = posterior
        for name in reversed(cliques_in(posterior)):
            self._factors[name], verdict = _test_fitted(posterior, name, self._threshold(name))
            if verdict is not posterior and not self._is_wanted(name, cliques_in(posterior)):
                posterior = verdict
                self._rejected.add(name)
        # A block that was tested beside one since dropped must be tested again.
        return posterior if posterior is before else self._pruned(posterior)

    def _blocks_to_add(self, posterior: Posterior) -> Blocks:
        """Return the blocks that pass, the strongest first, each tested given those before it."""
        held, added = list(cliques_in(posterior)), self._passing_bins(posterior)
        used = sum(len(posterior.blocks[name]) for name in held)
        budget = int(_TERM_BUDGET / len(posterior.scores) ** (1 / 3)) - used
        rankings = self._rankings(posterior, held)
        found = [each for names in rankings for each in self._passing(posterior, names, budget)]
        blocks = {}
        for _, name, block in sorted(found, key=lambda each: -each[0]):
            if len(block) <= budget or self._is_wanted(name, ()):
                blocks[name], budget = block, budget - len(block)
        if not blocks:
            return added
        candidates = _CandidateBlocks(posterior, blocks)
        for name, block in blocks.items():
            factor, variance = candidates.test(name)
            is_due = factor > self._threshold(name) or self._is_wanted(name, held)
            if is_due and self._rules.admit(name.clique, {each.clique for each in held}):
                candidates.add(name, variance)
                held.append(name)
                added[name] = _with_variance(block, variance)
        return added

    def _passing(
        self, posterior: Posterior, names: Iterable[Name], budget: int
    ) -> Iterator[tuple[float, Name, Block]]:
        """Test ranked blocks one by one, and yield (margin, name, block) for each that passes.

        The margin is the log Bayes factor less its threshold. Blocks that the rules demand are
        yielded even if they fail, and `budget` limits the terms of the others.
        """
        rules, failures = self._rules, 0
        n_wanted = (rules.max_interactions or 0) if rules.fill else 0
        for name in names:
            posterior.cutoff.check()
            is_required = name.clique in rules.required
            is_wanted = is_required or n_wanted > 0
            if not is_wanted and (failures >= _PATIENCE or budget <= 0):
                return
            block = self._block(name, np.inf if is_required else _MAX_TERMS)
            if block is None:
                continue
            margin = _CandidateBlocks(posterior, {name: block}).test(name)[0] - self._threshold(
                name
            )
            failures = 0 if margin > 0 else failures + 1
            if margin > 0 or is_wanted:
                budget, n_wanted = budget - len(block), n_wanted - 1
                yield margin, name, block

    def _passing_bins(self, posterior: Posterior) -> Blocks:
        found, laplace = Blocks(), posterior.laplace
        for name, block in self._basis.bins.items():
            if name not in posterior.blocks and name not in {
                ("cells", j) for j in self._rules.monotone
            }:
                slopes, sizes = block.adjoint(posterior.residuals), block.adjoint(laplace.curvature)
                factor, variance = _bayes_factor(slopes**2, sizes, laplace.coupling)
                if factor > threshold(len(self._basis.bins)):
                    found[name] = _with_variance(block, variance)
        return found

    def _block(self, name: Name, most_terms: float) -> Block | None:
        size, n_rows = len(name.clique), self._basis.data.sample.weights.sum()
        n_terms = min(n_rows / _ROWS_A_TERM, (N_COSINES + 1) ** 2)
        n_cosines = max(round(n_terms ** (1 / size)) - 1, _SCREENED_COSINES[size])
        return self._basis.clique(name.clique, n_cosines if name.curved else 0, most_terms)

    def _rankings(self, posterior: Posterior, held: list[Name]) -> Iterator[Iterable[Name]]:
        """Yield a ranking of the cliques not yet added, for each size, straight or curved."""
        rules, basis, cliques = self._rules, self._basis, {name.clique for name in held}

        def is_open(name: Name) -> bool:
            can_bend = not name.curved or bool(basis.is_curved[list(name.clique)].any())
            is_new = name not in held and name not in self._rejected
            return can_bend and is_new and rules.admit(name.clique, cliques)

        listed = sorted({*rules.required, *(rules.only or ())})
        for name in itertools.starmap(Name, itertools.product(listed, (False, True))):
            yield [name] if is_open(name) else []
        relevance = posterior.prior.variances.relevance.copy()
        relevance[list(set().union(*cliques))] = np.inf  # a triple is often a pair and one more
        shapes = (False, True) if basis.is_curved.any() else (False,)
        sizes = range(2, rules.max_order + 1) if rules.only is None else ()
        for size, curved in itertools.product(sizes, shapes):
            shape = basis.paired(_SCREENED_COSINES[size] if curved else 0)
            ranked = ranked_cliques(basis, shape, size, posterior.residuals, relevance)
            names = (Name(clique, curved) for clique in ranked if clique not in listed)
            yield filter(is_open, itertools.islice(names, _MAX_RANKED))


def cliques_in(posterior: Posterior) -> dict[Name, Block]:
    return {name: block for name, block in posterior.blocks.items() if isinstance(name, Name)}


def _with_variance(block: Block, variance: float) -> Block:
    return replace(block, hyperprior=block.hyperprior._replace(variance=variance))
