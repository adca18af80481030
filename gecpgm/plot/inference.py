"""The picture that compares approximate inference with exact inference."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.axes import Axes

from gecpgm.inference import Beliefs, infer
from gecpgm.inference.network import Evidence
from gecpgm.plot.style import BLUE, LITERAL, ORANGE, axes, legend, short
from gecpgm.structure import Factorization

_NEGLIGIBLE = 1e-6  # the default tolerance of `infer`; the axis is linear below it
_SPREAD = 0.25  # of a row's dots above and below its line


def approximations(
    model: nx.Graph,
    approximations: Iterable[Any] | Mapping[str, Any],
    *,
    evidence: Evidence | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the error of each approximation's marginals against the exact ones.

    A dot is an unobserved variable, at the largest error in the probability of any of its states.
    Each row's label gives the error in log Z, and says if the messages did not converge.

    Parameters
    ----------
    model : pgmpy network with its factors
        Narrow enough for exact inference.
    approximations : list or dict
        Names, functions or factorizations, as `infer` takes them. A dict's keys label the rows.
    evidence : dict, optional
        The observed state of some variables, by name.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from pgmpy.factors.discrete import DiscreteFactor
    >>> from pgmpy.models import DiscreteMarkovNetwork
    >>> model = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("a", "c")])
    >>> for edge in list(model.edges):
    ...     model.add_factors(DiscreteFactor(list(edge), [2, 2], [3, 1, 1, 2]))
    >>> ax = approximations(model, ["bethe", "tree_reweighted"])
    """
    labelled = _labelled(approximations)
    exact = infer(model, evidence=evidence)
    truth = {v: exact.marginal(v) for v in exact.variables if v not in (evidence or {})}
    if not truth:
        raise ValueError("The evidence observes every variable, so there is no error to draw.")
    results = [(label, infer(model, given, evidence=evidence)) for label, given in labelled]
    ax = axes(ax, 7.5, 1.2 + 0.7 * len(results))
    offsets = np.linspace(-_SPREAD, _SPREAD, len(truth) + 2)[1:-1]
    for row, (_, beliefs) in enumerate(results):
        errors = [(beliefs.marginal(v) - marginal).abs().max() for v, marginal in truth.items()]
        dots = ax.scatter(errors, row + offsets, 12, BLUE, alpha=0.5, linewidths=0, clip_on=False)
        mean = ax.vlines(np.mean(errors), row - 0.35, row + 0.35, ORANGE, lw=2.5, clip_on=False)
    ax.set_xscale("symlog", linthresh=_NEGLIGIBLE, linscale=0.5)
    ax.set(xlim=(0, 1), ylim=(len(results) - 0.5, -0.5))
    ax.set_xlabel("Error in a marginal probability")
    labels = [_row_label(label, beliefs, exact) for label, beliefs in results]
    ax.set_yticks(range(len(results)), labels, fontsize=9, **LITERAL)
    ax.grid(axis="x", alpha=0.3)
    legend(ax, {"a variable": dots, "mean": mean})
    return ax


def _labelled(approximations: Any) -> list[tuple[Any, Any]]:
    if isinstance(approximations, str | Factorization) or not isinstance(approximations, Iterable):
        raise TypeError('approximations must be a list or dict, such as ["bethe", "kikuchi"].')
    if isinstance(approximations, Mapping):
        labelled = list(approximations.items())
    else:
        labelled = [
            (given if isinstance(given, str) else getattr(given, "__name__", f"number {i}"), given)
            for i, given in enumerate(approximations, 1)
        ]
    if not labelled:
        raise ValueError("approximations is empty. Name at least one to draw.")
    return labelled


def _row_label(name: Any, beliefs: Beliefs, exact: Beliefs) -> str:
    error = round(beliefs.log_z - exact.log_z, 6) + 0.0  # adding 0 turns -0.0 into 0.0
    return f"{short(name)}\nlog Z error {error:+.3g}" + "\nnot converged" * (not beliefs.converged)
