"""Check that the factors of a pgmpy ``JunctionTree`` agree on their states and marginals."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gecpgm.common.types import TINY
from gecpgm.structure.clique_tree import CliqueTree
from gecpgm.structure.libraries.pgmpy_models import tables_of
from gecpgm.structure.region import FactorTable, Region, show, spread, summed_onto
from gecpgm.structure.validation.violations import Finding

_ROUNDING = 1e-6  # a total variation distance that single precision could explain


def state_clashes(factors: Sequence[Any]) -> Iterator[Finding]:
    """Yield a violation wherever two factors give one feature different states.

    Order counts, since pgmpy multiplies tables by position.
    """
    first: dict[Any, tuple[Region, Region]] = {}
    for factor in factors:
        scope = tuple(factor.variables)
        for feature in scope:
            names = tuple(factor.state_names[feature])
            home, expected = first.setdefault(feature, (scope, names))
            if len(names) != len(expected):
                kind, one, other = "cardinality", f"{len(expected)} states", str(len(names))
            elif names != expected:
                kind, one, other = "state_names", f"the states {show(expected)}", show(names)
            else:
                continue
            message = f"{feature!r} has {one} in {show(home)}, but {other} in {show(scope)}."
            yield Finding(kind, message, (feature, home, scope))


def calibration(tree: CliqueTree, factors: Sequence[Any]) -> Iterator[Finding]:
    """Yield a note on whether neighbouring cliques have equal marginals on their separators."""
    beliefs: dict[frozenset[Any], FactorTable] = {}
    for scope, values in tables_of(factors):
        order, product = beliefs.get(frozenset(scope), (scope, np.ones(values.shape)))
        beliefs[frozenset(scope)] = order, product * spread((scope, values), order)
    gaps = []
    for (i, j), separator in zip(tree.edges, tree.separators, strict=True):
        ends = tree.cliques[i], tree.cliques[j]
        if separator and all(frozenset(end) in beliefs for end in ends):
            sums = [summed_onto(beliefs[frozenset(end)], separator) for end in ends]
            one, other = (table / (table.sum() or TINY) for table in sums)
            gaps.append((*ends, separator, float(np.abs(one - other).sum() / 2)))
    if not gaps:
        return
    # NumPy's argmax picks a NaN, so a table that holds one is never called calibrated.
    left, right, separator, gap = worst = gaps[int(np.argmax([gap for *_, gap in gaps]))]
    if gap <= _ROUNDING:
        yield Finding("calibrated", "Neighbouring cliques agree on their separators.", worst)
    else:
        message = (
            f"The tables are not calibrated: {show(left)} and {show(right)} differ most, "
            f"on {show(separator)}, by {gap:.3g} in total variation."
        )
        yield Finding("not_calibrated", message, worst)
