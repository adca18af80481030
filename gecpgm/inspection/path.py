"""The tables in which `AutoGECClassifier` reports its nested fits, its GECs and its tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gecpgm.common.types import Bools, Floats
from gecpgm.fitting.folds import Folds, HeldOut
from gecpgm.fitting.smooth.nested import ALL_PAIRS, NestedFit
from gecpgm.fitting.smooth.rules import Clique, largest_clique
from gecpgm.fitting.solvers.newton import temper
from gecpgm.model.contributions import Contributions

PATH_COLUMNS = ["n_interactions", "largest_clique", "loss", "name", "chosen"]


class Tests(NamedTuple):
    """The test of each interaction, in the order of the model's contributions."""

    log_bayes_factors: Floats  # NaN for one that was not tested by itself
    passed: Bools

    @classmethod
    def of(cls, fit: NestedFit, cliques: Sequence[Clique]) -> Tests:
        tests = [fit.tests.get(clique, (np.nan, False)) for clique in cliques]
        factors, passed = np.array(tests, float).reshape(-1, 2).T.copy()
        return cls(factors, passed > 0)


def path_table(fits: Sequence[NestedFit], chosen: NestedFit) -> pd.DataFrame:
    rows = []
    for fit in fits:
        cliques = Contributions(fit.polynomial, fit.stage.signs.functions).interactions
        size, loss = largest_clique(cliques), fit.held_out.without_class_weights().loss
        rows.append((len(cliques), size, loss, fit.name, fit is chosen))
    return pd.DataFrame(rows, columns=PATH_COLUMNS)


def uses_all_pairs(model: Any) -> bool:
    """Return whether a fitted classifier took all pairs together, without testing each."""
    return hasattr(model, "path_") and ALL_PAIRS in model.path_.query("chosen")["name"].tolist()


def candidates_table(fits: Sequence[NestedFit], chosen: NestedFit) -> pd.DataFrame:
    """List every GEC that was fitted, with its trust in the chosen fit."""
    prior, rows = chosen.posterior.prior, []
    trusts = {gec.name: trust for gec, trust in zip(prior.candidates, prior.trusts, strict=True)}
    fitted = {gec.name: (gec, fit) for fit in fits for gec in fit.posterior.prior.candidates}
    for name, (candidate, fit) in fitted.items():
        folds = Folds.leave_one_out(fit.posterior.sample, None)
        scale = temper(candidate.evidence, folds.log_prior, folds.targets)
        alone = HeldOut(folds, scale * candidate.evidence)
        rows.append((name, alone.loss, alone.accuracy, trusts.get(name, 0.0)))
    table = pd.DataFrame(rows, columns=["name", "loss", "accuracy", "weight"])
    return table.astype(dict.fromkeys(table.columns[1:], float))
