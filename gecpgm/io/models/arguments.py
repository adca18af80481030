"""Preparing an estimator's arguments for saving: code is replaced by the data it produced."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import networkx as nx
import numpy as np
from sklearn.base import clone

from gecpgm.discovery.resolution import counts_on_factors, is_learner
from gecpgm.io.models.learners import LEARNERS
from gecpgm.io.models.records import Form, Record, Scope, require, within
from gecpgm.io.models.values import SPLITTERS
from gecpgm.structure.forms import plain_form, without
from gecpgm.structure.libraries.pgmpy_models import factor_scopes
from gecpgm.structure.regions.named import APPROXIMATIONS


def plain_structure(structure: Any, columns: Any = None) -> Any:
    """Return a structure in a form that can be saved, converting other libraries' objects."""
    if type(structure) in (nx.Graph, nx.DiGraph) or isinstance(
        structure, list | tuple | str | None
    ):
        return structure
    return plain_form(structure, columns)


def arguments_of(estimator: Any) -> dict[str, Any]:
    """Return an estimator's arguments, with functions and foreign objects replaced by data."""
    params: dict[str, Any] = estimator.get_params(deep=False)
    if "structure" in params:
        params.update(_structure_arguments(estimator, params))
    for name in ("required_edges", "forbidden_edges", "interactions"):
        if isinstance(params.get(name), Iterable) and not isinstance(
            params[name], list | tuple | str
        ):
            edges = params[name]
            params[name] = list(edges.edges() if isinstance(edges, nx.Graph) else edges)
    if hasattr(params.get("monotonic_cst"), "items"):
        params["monotonic_cst"] = dict(params["monotonic_cst"].items())
    chooser = params.get("estimator")
    if callable(chooser) and not hasattr(chooser, "fit") and not isinstance(chooser, Mapping):
        regions = _needs_fit(estimator, "estimator").factorization_.regions
        params["estimator"] = {region: clone(chooser(region)) for region in regions}
    cv = params.get("cv")
    foreign_cv = isinstance(cv, Iterator) or (
        hasattr(cv, "split") and not isinstance(cv, str) and type(cv).__name__ not in SPLITTERS
    )
    for name, foreign in (("cv", foreign_cv), ("scoring", callable(params.get("scoring")))):
        if foreign:
            params[name] = inspect.signature(type(estimator)).parameters[name].default
            warnings.warn(
                f"{name} is code, so the file holds the default. That matters only to a new fit.",
                stacklevel=2,
            )
    if isinstance(params.get("C"), range):
        params["C"] = np.array(params["C"])
    return params


def _read_arguments(stored: Any, scope: Scope) -> dict[str, Any]:
    """Return the saved arguments of the class being read. Any that the file lacks get defaults."""
    is_record = isinstance(stored, Record) and stored.kind == "arguments"
    require(is_record, "be a record of kind 'arguments'")
    arguments, known = {}, inspect.signature(scope["public"]).parameters
    for name, value in stored.fields.items():
        with within(name):
            require(name in known, f"be an argument of {scope['public'].__name__}")
            arguments[name] = scope["rebuild"](value)
    return arguments


ARGUMENTS = Form(_read_arguments, lambda arguments: Record("arguments", arguments))


def _structure_arguments(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return savable `structure` and `approximation` arguments that give the same regions."""
    structure, approximation = params["structure"], params.get("approximation")
    on_templates = getattr(getattr(estimator, "vocabulary_", None), "form", "array") != "array"
    if on_factors := counts_on_factors(structure, approximation):  # a graph has no factors
        if on_templates or not hasattr(estimator, "classes_"):
            scopes: Any = without(factor_scopes(structure), params.get("class_node"))
            counts = on_factors(scopes)
        else:
            counts = getattr(estimator, "classifier_", estimator).factorization_
        return {"structure": counts, "approximation": "junction_tree"}
    for name, function in APPROXIMATIONS.items():
        if approximation is function:
            named = {"structure": structure, "approximation": name}
            return named | _structure_arguments(estimator, named)
    if callable(approximation):
        model = _needs_fit(estimator, "approximation")
        return {
            "structure": structure if on_templates else model.factorization_,
            "approximation": "junction_tree",
        }
    if type(structure) in LEARNERS:
        return {}
    if is_learner(structure):
        model = _needs_fit(estimator, "structure")
        given = getattr(model, "source_graph_", None)
        if given is not None:
            return {"structure": given}
        applied = {} if approximation is None else {"approximation": "junction_tree"}
        return {"structure": getattr(model, "factorization_", None), **applied}
    labels = (
        {*estimator.schema_.labels, estimator.target_name_, params.get("class_node")}
        if hasattr(estimator, "schema_")
        else None
    )
    return {"structure": plain_structure(structure, labels)}


def _needs_fit(estimator: Any, argument: str) -> Any:
    if not hasattr(estimator, "classes_"):
        raise TypeError(
            f"{argument} is code, which a file cannot hold. Fit first, to save what it gives."
        )
    return getattr(estimator, "classifier_", estimator)
