"""Turn a classifier's `structure` argument into regions and counts over the table's columns."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import networkx as nx
from sklearn.base import BaseEstimator, clone

from gecpgm.common.messages import check_choice, listing
from gecpgm.common.seeds import plain_seed
from gecpgm.common.types import Seed
from gecpgm.data import Sample, Schema
from gecpgm.discovery.learners.base import StructureLearner
from gecpgm.discovery.learners.causal import learn_with_pgmpy
from gecpgm.discovery.learners.chordal import ChowLiu
from gecpgm.structure import CliqueTree, Factorization, as_graph, junction_tree
from gecpgm.structure.forms import (
    Structure,
    StructureLike,
    plain_form,
    regions_of,
    rewrite,
    without,
)
from gecpgm.structure.libraries.pgmpy_models import factor_graph_scopes, is_pgmpy, with_states
from gecpgm.structure.region import Region, features_of
from gecpgm.structure.regions.named import APPROXIMATIONS, ON_FACTORS, ON_GROUPS
from gecpgm.structure.triangulation.junction import exact_tree

# A classifier's `structure`. An estimator is a structure learner, ours or pgmpy's.
StructureChoice: TypeAlias = 'StructureLike | BaseEstimator | Literal["independent", "full"] | None'


@dataclass(frozen=True)
class Resolved:
    """A classifier's structure once learned or read: regions that cover every column."""

    factorization: Factorization
    tree: CliqueTree | None
    graph: nx.Graph | None  # before approximation, if the structure was a graph
    learner: Any = None

    def regions(self, schema: Schema) -> list[Region]:
        """Return each region as a tuple of column positions."""
        position = schema.positions.__getitem__
        return [tuple(map(position, region)) for region in self.factorization.regions]


def resolve(
    structure: Any,
    sample: Sample,
    schema: Schema,
    *,
    approximation: Any = "junction_tree",
    class_node: Hashable | None = None,
    target_name: Hashable | None = None,
    random_state: Seed = None,
    states: Mapping[Any, int] | None = None,
) -> Resolved:
    """Return the regions for a `structure` argument, running it first if it is a learner."""
    if structure is not None and not is_learner(structure):
        return resolve_given(structure, schema, approximation, class_node, target_name, states)
    learner = ChowLiu() if structure is None else clone(structure)
    class_name = target_name if class_node is None else class_node
    learned = run_learner(learner, sample, schema, class_name, random_state)
    return replace(resolve_given(learned, schema, approximation, states=states), learner=learner)


def resolve_given(
    structure: Any,
    schema: Schema,
    approximation: Any = "junction_tree",
    class_node: Hashable | None = None,
    target_name: Hashable | None = None,
    states: Mapping[Any, int] | None = None,
) -> Resolved:
    """Return the regions for a structure that is given, and needs no learning from data."""
    if not callable(approximation):
        check_choice("approximation", approximation, APPROXIMATIONS)
    if isinstance(structure, str):
        check_choice("A named structure", structure, ("independent", "full"))
        cliques = [schema.labels] if structure == "full" else [(v,) for v in schema.labels]
        form: Structure = CliqueTree(cliques)
    else:
        form = _cover(over_columns(structure, schema, class_node, target_name), schema)
    if on_factors := counts_on_factors(structure, approximation):
        scopes = factor_graph_scopes(structure, {*schema.labels, class_node, target_name})
        groups = _cover(over_columns(scopes, schema, class_node, target_name), schema)
        result: CliqueTree | Factorization = on_factors(regions_of(groups))
    else:
        result = _approximate(form, approximation, schema, states)
    if isinstance(result, CliqueTree):
        factorization, tree = result.to_factorization(), result
    else:
        factorization, tree = result, exact_tree(result)  # type: ignore[assignment]
        if unbalanced := factorization.unbalanced():
            warnings.warn(
                f"The factorization is not balanced: the counts of {listing(unbalanced)} do not "
                "sum to 1, so their evidence is counted too much or too little.",
                stacklevel=3,
            )
    return Resolved(factorization, tree, form if isinstance(form, nx.Graph) else None)


def counts_on_factors(
    structure: Any, approximation: Any
) -> Callable[[list[Region]], Factorization] | None:
    """Return the variant of an approximation that keeps a FactorGraph's factors whole.

    The result is None for any other structure, or if the approximation has no such variant.
    """
    if not is_pgmpy(structure, "FactorGraph"):
        return None
    function = (
        APPROXIMATIONS.get(approximation) if isinstance(approximation, str) else approximation
    )
    return next((variant for plain, variant in ON_FACTORS.items() if plain is function), None)


def is_learner(structure: Any) -> bool:
    return hasattr(structure, "get_params") and not isinstance(structure, nx.Graph | type)


def run_learner(
    learner: Any, sample: Sample, schema: Schema, class_name: Any, random_state: Any
) -> Any:
    """Fit a gecpgm or pgmpy structure learner in place, and return the structure it finds."""
    if is_pgmpy(learner):
        return learn_with_pgmpy(learner, sample, schema, class_name)
    if not isinstance(learner, StructureLearner):
        raise TypeError(
            f"{type(learner).__name__} is not a structure learner: "
            "subclass gecpgm.discovery.StructureLearner."
        )
    if learner.get_params(deep=False).get("random_state", 0) is None:
        learner.set_params(random_state=plain_seed(random_state))
    return learner.fit_sample(sample, schema).structure_


def over_columns(
    structure: Any,
    schema: Schema,
    class_node: Hashable | None = None,
    target_name: Hashable | None = None,
) -> Structure:
    """Return a structure with its nodes renamed to column labels and the class removed.

    The result is a `plain_form`, and the features of each region are in column order.
    """
    advice = " If it is the class, pass it as class_node." if class_node is None else ""
    if class_node is None and target_name not in schema.labels:
        class_node = target_name
    form = without(plain_form(structure, {*schema.labels, class_node}), class_node)
    nodes = features_of(regions_of(form))
    position = {node: schema.position(node, "the structure", advice) for node in nodes}
    if isinstance(form, nx.Graph) and all(v == schema.labels[j] for v, j in position.items()):
        return form
    return rewrite(
        form, lambda region: tuple(schema.labels[j] for j in sorted({position[v] for v in region}))
    )


def _cover(form: Structure, schema: Schema) -> Structure:
    """Give each column that the structure leaves out a region of its own."""
    if isinstance(form, nx.Graph):
        graph = nx.empty_graph(schema.labels)
        graph.add_edges_from(form.edges(data=True))
        return graph
    covered = set(features_of(regions_of(form)))
    alone = [(label,) for label in schema.labels if label not in covered]
    if isinstance(form, Factorization):
        return Factorization([*form, *((region, 1) for region in alone)])
    if isinstance(form, CliqueTree):
        return CliqueTree([*form.cliques, *alone], form.edges)
    return [*form, *alone]


def _approximate(
    form: Structure, approximation: Any, schema: Schema, states: Mapping[Any, int] | None
) -> CliqueTree | Factorization:
    is_exact = approximation in ("junction_tree", junction_tree)
    if isinstance(form, Factorization):
        if not is_exact:
            raise ValueError(
                "approximation chooses counting numbers, but the structure, given or learned, is "
                "a Factorization, which has its own. Leave out approximation to keep them, pass "
                "convexify(structure) to mend them, or pass as_graph(structure) to replace them."
            )
        return form
    if isinstance(form, CliqueTree):
        checked = junction_tree(form)
        if is_exact:
            return checked
        form = list(checked.cliques)
    source: Any = form
    if isinstance(form, list):
        if is_exact and (tree := exact_tree(form)) is not None:
            return tree
        if approximation not in ON_GROUPS:
            source = _cover(as_graph(form), schema)
    if states and isinstance(source, nx.Graph):
        source = with_states(source.copy(), states)
    result = (approximation if callable(approximation) else APPROXIMATIONS[approximation])(source)
    groups = form if is_exact else None
    if callable(approximation):
        result = _cover(over_columns(result, schema), schema)
        groups = result if isinstance(result, list) else groups
        result = result if isinstance(result, Factorization) else junction_tree(result)
    if isinstance(groups, list):
        given = {frozenset(group) for group in groups}
        if merged := [clique for clique in result.cliques if frozenset(clique) not in given]:
            warnings.warn(
                "The groups form no clique tree, so they were merged into cliques of up to "
                f"{max(map(len, merged))} features. As a structure, with "
                'approximation="kikuchi" or the safer "convex_kikuchi", they stay apart.',
                stacklevel=4,
            )
    return result
