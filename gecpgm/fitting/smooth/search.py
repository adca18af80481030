"""The search for terms, and the one test that each must pass: its Bayes factor.

The test compares the marginal likelihood with the block and without it, given all else.
Candidates are ranked by a quick statistic, and the best are tested. To pass, a term's Bayes factor
must outweigh the number of terms of its kind that could have been tried.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.data import Sample
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.resources import NEVER, Deadline
from gecpgm.fitting.smooth.basis import BINS, CURVED, STRAIGHT, Name, SmoothBasis
from gecpgm.fitting.smooth.blocks import Block, Cells
from gecpgm.fitting.smooth.posterior import Posterior
from gecpgm.fitting.smooth.rules import Clique, Rules
from gecpgm.fitting.smooth.screening import Numbers, ranked_cliques, ranked_slopes
from gecpgm.model.functions import BasisFunctions, Primitives
from gecpgm.model.primitives import CODE, CYCLES, STEP, Primitive

_VARIANCES = np.geomspace(0.01, 10, 7)  # a block's possible variances, equally likely a priori
_LEAST_CANDIDATES, _MARGIN = 20, 1.0  # the threshold is the log of the candidates, plus this margin

_PATIENCE = 2  # a ranking is followed until this many in a row have failed
_MAX_RANKED = 500  # and no further than this, since the rules may refuse nearly all
_MAX_TERMS = 256  # the most terms in a clique's block, unless the user requires the clique
_TERM_BUDGET = 800  # of all tested blocks, for one output; past it, all pairs serve better
_VALUES_A_PASS = 2**24  # of the terms that one pass adds, which bounds memory on many rows
_MAX_PASSES, _ROUNDS_A_PASS = 3, 3  # a block arrives with a fair variance, so few rounds will do

Relearn = Callable[[Primitives], BasisFunctions]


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


def of_absent(posterior: Posterior, block: Block) -> tuple[float, float]:
    """Return the log Bayes factor of a block that a posterior lacks, and its likeliest variance.

    A row is in one cell, so the Gram matrix of cells is a histogram, and is taken for the residual
    one. That understates their factor.
    """
    if not isinstance(block, Cells):
        return Absent(posterior, {"": block}).test("")
    slopes, sizes = (
        block.adjoint(posterior.residuals),
        block.mean_squares(posterior.laplace.curvature.T),
    )
    return _bayes_factor(slopes**2, sizes.T, posterior.laplace.coupling)


class Absent:
    """Tests blocks that a posterior lacks, by its normal approximation and without refitting.

    After `add`, later tests are conditional on the added block (Tipping and Faul, 2003), so that
    two blocks cannot claim one interaction.
    """

    def __init__(self, posterior: Posterior, blocks: Mapping[Any, Block]) -> None:
        self._coupling = posterior.laplace.coupling
        ends = np.cumsum([len(block) for block in blocks.values()]).tolist()
        self._spans = dict(zip(blocks, map(slice, [0, *ends], ends), strict=False))
        nothing = np.empty((0, len(posterior.sample)), np.float32)
        designs = [block.design() for block in blocks.values()]
        design = designs[0] if len(designs) == 1 else np.vstack([nothing, *designs])
        del designs
        self._slopes = (posterior.residuals.astype(design.dtype) @ design.T).astype(float)
        self._gram = posterior.laplace.absent_gram(design) if blocks else design

    def test(self, name: Hashable) -> tuple[float, float]:
        """Return a block's log Bayes factor, and its likeliest variance."""
        span = self._spans[name]
        sizes, vectors = np.linalg.eigh(self._gram[:, span, span])
        squares = (self._slopes[:, None, span] @ vectors)[:, 0] ** 2
        return _bayes_factor(squares, sizes, self._coupling)

    def add(self, name: Hashable, variance: float) -> None:
        span = self._spans[name]
        inner = self._gram[:, span, span] + np.eye(span.stop - span.start) / variance
        gain = np.linalg.solve(inner, self._gram[:, span])
        self._slopes -= (self._slopes[:, None, span] @ gain)[:, 0]
        self._gram -= self._gram[:, :, span] @ gain


def of_fitted(posterior: Posterior, name: Hashable, needed: float) -> tuple[float, Posterior]:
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
    alone = np.array(
        [(design * curvature) @ design.T for curvature in laplace.curvature.astype(design.dtype)]
    )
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


class Test(NamedTuple):
    """A clique's log Bayes factor, and whether it exceeds its threshold."""

    log_bayes_factor: float
    passed: bool


class _Passed(NamedTuple):
    margin: float  # the log Bayes factor less its threshold
    name: Name
    block: Block


def tested_in(posterior: Posterior) -> list[Name]:
    return [name for name in posterior.blocks if isinstance(name, Name)]


class TermSearch:
    """Grows a posterior by the terms that pass their tests, under some rules.

    A step, a code or a cycle changes its column's basis functions, and so `basis`. They and
    `Slopes` are sought only if there is a way to `relearn` the functions.
    """

    def __init__(self, basis: SmoothBasis, rules: Rules, relearn: Relearn | None = None) -> None:
        self.basis, self._rules, self._relearn = basis, rules, relearn
        self._rejected: set[Name] = set()  # those that were fitted, and then failed
        self._factors: dict[Name, float] = {}  # each fitted block's latest log Bayes factor

    def grown(self, posterior: Posterior, deadline: Deadline = NEVER) -> Posterior:
        """Return the posterior with every block that passes added; the same object if none does."""
        grown, basis = posterior, self.basis
        for _ in range(_MAX_PASSES):
            if deadline.passed or not (blocks := self._blocks_to_add(grown)):
                break
            grown = grown.adding(blocks)
            if new := [name for name in blocks if isinstance(name.form, Primitive)]:
                grown = self.moved(grown, grown.sample, self._functions_with(new))
            grown = self._pruned(grown.fitted(deadline, _ROUNDS_A_PASS))
        if grown.blocks.keys() != posterior.blocks.keys():
            return grown
        self.basis = basis
        return posterior

    def moved(self, posterior: Posterior, sample: Sample, functions: BasisFunctions) -> Posterior:
        """Return a posterior's blocks and variances on other rows or functions, not yet fitted."""
        self.basis = SmoothBasis(Expansion(sample, functions))
        blocks = self.basis.additive()
        for name in tested_in(posterior):
            if (block := self._block(name, np.inf)) is not None:
                blocks[name] = replace(block, hyperprior=posterior.blocks[name].hyperprior)
        return posterior.moved(sample, blocks)

    def tests(self, posterior: Posterior) -> dict[Clique, Test]:
        """Return each fitted clique's log Bayes factor, summed over its blocks, and its verdict."""
        verdicts: dict[Clique, Test] = {}
        for name in (name for name in tested_in(posterior) if len(name.clique) > 1):
            factor = self._factors[name] + verdicts.get(name.clique, (0.0,))[0]
            verdicts[name.clique] = Test(factor, factor > self._threshold(name))
        return verdicts

    @property
    def functions(self) -> BasisFunctions:
        """The basis functions, with each primitive's latest log Bayes factor."""
        functions = self.basis.data.functions
        primitives = {
            j: tuple(replace(p, log_bayes_factor=self._factors[Name((j,), p)]) for p in each)
            for j, each in functions.primitives.items()
        }
        return replace(functions, primitives=primitives)

    def _functions_with(self, names: list[Name]) -> BasisFunctions:
        assert self._relearn is not None
        primitives = dict(self.basis.data.functions.primitives)
        for (j,), form in names:
            assert isinstance(form, Primitive)
            primitives[j] = (*primitives.get(j, ()), form)
            if form.kind == CODE:  # its column's order changes
                self.__dict__.pop("_numbers", None)
        return self._relearn(primitives)

    @cached_property
    def _numbers(self) -> Numbers:
        return Numbers(self.basis)

    def _threshold(self, name: Name) -> float:
        if isinstance(name.form, Primitive) and name.form.kind == STEP:
            return threshold(self._numbers.n_thresholds)
        if len(name.clique) == 1:  # a column has up to three codes or cycles to try
            return threshold(3 * int(self.basis.is_curved.sum()))
        return threshold(self._rules.n_candidates(len(name.clique), self.basis.n_features))

    def _block(self, name: Name, most_terms: float) -> Block | None:
        return self.basis.block(name, most_terms, self._rules.monotone.isdisjoint(name.clique))

    def _is_wanted(self, name: Name, others: Iterable[Name]) -> bool:
        """Return whether the rules demand a block even if it fails its test.

        They do not if another block of the same clique is among `others`.
        """
        wanted = self._rules.fill or name.clique in self._rules.required
        is_alone = all(other == name or other.clique != name.clique for other in others)
        return wanted and is_alone and name.form in (STRAIGHT, CURVED)

    def _pruned(self, posterior: Posterior) -> Posterior:
        """Test each fitted block given all else, the newest first, and drop those that fail.

        Cells and codes keep the verdict that they came with.
        """
        before = posterior
        for name in reversed(tested_in(posterior)):
            if isinstance(posterior.blocks[name], Cells) or getattr(name.form, "kind", "") == CODE:
                continue
            self._factors[name], verdict = of_fitted(posterior, name, self._threshold(name))
            if verdict is not posterior and not self._is_wanted(name, tested_in(posterior)):
                posterior = verdict
                self._rejected.add(name)
        # A block that was tested beside one since dropped must be tested again.
        return posterior if posterior is before else self._pruned(posterior)

    def _blocks_to_add(self, posterior: Posterior) -> dict[Name, Block]:
        """Return the blocks that pass, the strongest first, each tested given those before it."""
        held = tested_in(posterior)
        budget = int(_TERM_BUDGET / len(posterior.scores) ** (1 / 3))
        budget -= sum(_n_terms(posterior.blocks[name]) for name in held)
        budget = min(budget, max(_VALUES_A_PASS // len(posterior.sample), _MAX_TERMS))
        passed = self._passing_codes(posterior)
        recoded = {each.name.clique for each in passed}  # their other terms wait for the next pass
        for ranking in (*self._of_columns(posterior), *self._of_cliques(posterior)):
            names = (
                name for name in ranking if name.clique not in recoded and self._is_open(name, held)
            )
            passed += self._passing(posterior, names, budget)
        chosen = []
        for each in sorted(passed, key=lambda each: -each.margin):
            if _n_terms(each.block) <= budget or self._is_wanted(each.name, ()):
                chosen.append(each)
                budget -= _n_terms(each.block)
        added: dict[Name, Block] = {}
        absent = Absent(posterior, {name: b for _, name, b in chosen if not isinstance(b, Cells)})
        for margin, name, block in chosen:
            factor, variance = margin + self._threshold(name), block.hyperprior.variance
            # Cells cannot be tested given other new blocks, so two of one clique take turns.
            rivals = [b for other, b in added.items() if other.clique == name.clique]
            if rivals and any(isinstance(each, Cells) for each in (block, *rivals)):
                continue
            if is_tested := not isinstance(block, Cells) and name.clique not in recoded:
                factor, variance = absent.test(name)
            is_due = factor > self._threshold(name) or self._is_wanted(name, [*held, *added])
            if is_due and self._is_open(name, [*held, *added]):
                if is_tested:
                    absent.add(name, variance)
                self._factors[name], added[name] = factor, _with_variance(block, variance)
        return added

    def _is_open(self, name: Name, held: list[Name]) -> bool:
        """Return whether a block is new, and the rules admit it beside those `held`."""
        is_bound = not self._rules.monotone.isdisjoint(name.clique)
        can_obey = name.form in (STRAIGHT, CURVED) or getattr(name.form, "is_in_curve", False)
        if name in held or name in self._rejected or (is_bound and not can_obey):
            return False
        if name.form == CURVED and not self.basis.is_curved[list(name.clique)].any():
            return False
        cliques = {each.clique for each in held if len(each.clique) > 1}
        return len(name.clique) == 1 or self._rules.admit(name.clique, cliques)

    def _passing(self, posterior: Posterior, names: Iterable[Name], budget: int) -> list[_Passed]:
        """Test ranked blocks one by one, and return those that pass.

        So are those that the rules demand, and `budget` limits the terms of the others.
        """
        rules, failures, passed = self._rules, 0, []
        n_wanted = (rules.max_interactions or 0) if rules.fill else 0
        for name in names:
            posterior.cutoff.check()
            is_required = name.clique in rules.required
            is_wanted = (is_required or n_wanted > 0) and self._is_wanted(name, ())
            if not is_wanted and (failures >= _PATIENCE or budget <= 0):
                break
            if (block := self._block(name, np.inf if is_required else _MAX_TERMS)) is None:
                continue
            factor, variance = of_absent(posterior, block)
            margin = factor - self._threshold(name)
            failures = 0 if margin > 0 else failures + 1
            if margin > 0 or is_wanted:
                budget, n_wanted = budget - _n_terms(block), n_wanted - 1
                passed.append(_Passed(margin, name, _with_variance(block, variance)))
        return passed

    def _passing_codes(self, posterior: Posterior) -> list[_Passed]:
        passed = []
        for factor, name in self._numbers.codes(posterior) if self._relearn else ():
            if (margin := factor - self._threshold(name)) > 0 and self._is_open(name, []):
                passed.append(_Passed(margin, name, self._block(name, 1)))  # type: ignore[arg-type]
        return passed

    def _of_columns(self, posterior: Posterior) -> Iterator[Iterable[Name]]:
        """Yield rankings of the terms of single columns: their bins, steps and cycles."""
        functions, table = self.basis.data.functions, self.basis.data.sample.table
        curved = np.flatnonzero(self.basis.is_curved).tolist()
        yield from ([Name((j,), BINS)] for j in curved)
        if self._relearn is None:
            return
        yield self._numbers.ranked_steps(posterior, threshold(self._numbers.n_thresholds))
        for j in (j for j in curved if functions.splines[j].fades):
            days, span = table.column(j), np.ptp(functions.splines[j].knots[1:-1])
            for kind, cycle in CYCLES.items():
                if span >= 2 * cycle.days and np.ptp(cycle.cells(days[~np.isnan(days)])):
                    yield [Name((j,), Primitive(kind))]

    def _of_cliques(self, posterior: Posterior) -> Iterator[Iterable[Name]]:
        """Yield a ranking of the pairs and of the triples, for each form."""
        rules, basis = self._rules, self.basis
        listed = sorted({*rules.required, *(rules.only or ())})
        yield from ([Name(clique, form)] for clique in listed for form in (STRAIGHT, CURVED))
        relevance = posterior.prior.variances.relevance.copy()
        for name in tested_in(posterior):  # a triple is often a pair and one more
            relevance[list(name.clique) * (len(name.clique) > 1)] = np.inf
        forms = (STRAIGHT, CURVED) if basis.is_curved.any() else (STRAIGHT,)
        for size, form in itertools.product(range(2, rules.max_order + 1), forms):
            if rules.only is None:
                shape = basis.paired((5 - size) * (form == CURVED))
                ranked = ranked_cliques(basis, shape, size, posterior.residuals, relevance)
                names = (Name(clique, form) for clique in ranked if clique not in listed)
                yield itertools.islice(names, _MAX_RANKED)
        if self._relearn is not None and rules.max_order > 1:
            yield itertools.islice(ranked_slopes(basis, posterior.residuals), _MAX_RANKED)


def _n_terms(block: Block) -> int:
    """Return what a block adds to the Hessian's side. Cells stay out of it."""
    return 0 if isinstance(block, Cells) else len(block)


def _with_variance(block: Block, variance: float) -> Block:
    return replace(block, hyperprior=block.hyperprior._replace(variance=variance))
