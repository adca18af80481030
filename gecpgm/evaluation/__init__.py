"""Comparisons with baselines, learning curves, drift, and the error of an approximation."""

from gecpgm.evaluation.comparison import baselines, compare, learning_curve
from gecpgm.evaluation.divergence import best_counts, posterior_kl
from gecpgm.evaluation.drift import drift
from gecpgm.evaluation.metrics import calibration_scores, metrics, scorecard

__all__ = [
    "baselines",
    "best_counts",
    "calibration_scores",
    "compare",
    "drift",
    "learning_curve",
    "metrics",
    "posterior_kl",
    "scorecard",
]
