"""Crediting an imputed column's contribution to the observed columns that it was imputed from."""

from __future__ import annotations

import numpy as np

from gecpgm.common.types import TINY, Floats
from gecpgm.data import Table
from gecpgm.model.contributions import Contributions


def credited(parts: Contributions, table: Table, output: int, *, by_feature: bool) -> Floats:
    """Return the contributions, with those of imputed features moved to the observed ones.

    A filled feature's own effect is linear in the observed basis functions, so it splits exactly
    among their features. Its share of any interaction follows, in proportion to those pieces.
    """
    contributions = parts.of(table, output, by_feature=by_feature)
    filling, functions, n_features = parts.filling, parts.functions, parts.n_features
    if filling is None:
        return contributions
    own_slopes = parts.own_slopes(output)[filling.targets]
    sum_by_feature = np.arange(n_features)[:, None] == functions.owner[filling.regressors]
    for rows, is_missing in filling.patterns(functions, table):
        filled = np.intersect1d(np.flatnonzero(is_missing), functions.owner[filling.targets])
        scores = contributions[:, rows]
        if not by_feature:
            touched = n_features + np.flatnonzero(np.isin(parts.members, filled).any(axis=1))
            scores[:n_features] += parts.by_feature[:, touched] @ scores[touched]
            scores[touched] = 0
        known = parts.centred(functions.transform(table.take(rows)))[filling.regressors]
        by_target = (filled[:, None] == functions.owner[filling.targets]) * own_slopes
        slopes = filling.on_observed(by_target @ filling.slopes, is_missing[functions.owner])
        for j, through in zip(filled, slopes, strict=True):
            pieces = sum_by_feature @ (through[:, None] * known)  # (features, rows)
            shares = np.abs(pieces) / np.abs(pieces).sum(axis=0).clip(TINY)
            moved = pieces + shares * (scores[j] - pieces.sum(axis=0))
            scores[:n_features] += moved
            scores[j] = np.where(shares.any(axis=0), 0, scores[j])
        contributions[:, rows] = scores
    return contributions
