"""The arguments of a pgmpy search, translated from column names to integer nodes.

pgmpy iterates over sets of nodes, so only integers give one result under every
PYTHONHASHSEED. But its scores and tests put names into formulas, so they need plain
strings, and the user's own need the user's names. Importing this module loads pgmpy.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pandas as pd

from gecpgm.common.messages import listing
from gecpgm.structure.libraries.pgmpy_models import search_parts

_PGMPY = search_parts()


class Nodes:
    """The integer node that stands for each column name in a pgmpy structure search.

    `names` are those searched over. `known` adds the ones left out, such as constant columns.
    """

    def __init__(self, names: dict[int, Hashable], known: frozenset[Hashable], target: Any) -> None:
        self.names, self.known, self.target = names, known, target
        self.of = {name: node for node, name in names.items()}

    def among(self, names: Iterable[Hashable]) -> list[int]:
        names = list(names)
        if unknown := sorted((name for name in names if name not in self.known), key=str):
            raise ValueError(
                f"The search's arguments name {listing(unknown)}, which is not a column of X. "
                "If it is the class, name y so, or pass it as class_node."
            )
        return sorted(self.of[name] for name in names if name in self.of)

    def edges(self, edges: Iterable[Any]) -> list[tuple[int, int]]:
        return sorted((self.of[u], self.of[v]) for u, v in edges if len(self.among((u, v))) == 2)


class RenamedScore(_PGMPY.BaseStructureScore):  # type: ignore[name-defined]
    """A pgmpy structure score that takes integer nodes, and passes on their names."""

    def __init__(self, inner: Any, names: Mapping[int, Hashable]) -> None:
        self.inner, self.names = inner, names

    def local_score(self, variable: int, parents: Iterable[int]) -> Any:
        named = tuple(self.names[parent] for parent in parents)
        return self.inner.local_score(self.names[variable], named)

    def structure_prior(self, model: Any) -> Any:
        return self.inner.structure_prior(model)

    def structure_prior_ratio(self, operation: str) -> Any:
        return self.inner.structure_prior_ratio(operation)


class RenamedTest:
    """A pgmpy independence test that takes integer nodes, and passes on their names."""

    def __init__(self, inner: Any, names: Mapping[int, Hashable]) -> None:
        self.inner, self.names = inner, names

    def __call__(self, X: int, Y: int, Z: Iterable[int] = (), **options: Any) -> Any:
        return self.inner(self.names[X], self.names[Y], [self.names[z] for z in Z], **options)

    def run_test(self, X: int, Y: int, Z: Iterable[int]) -> Any:
        return self.inner.run_test(self.names[X], self.names[Y], [self.names[z] for z in Z])

    def __getattr__(self, name: str) -> Any:
        """Return a result of the wrapped test's last run, such as ``p_value_``."""
        if name.startswith("_") or not name.endswith("_"):
            raise AttributeError(name)
        return getattr(self.inner, name)


def translate(arguments: dict[str, Any], frame: pd.DataFrame, nodes: Nodes) -> dict[str, Any]:
    """Return the arguments of a pgmpy search that name columns, rewritten to integer nodes."""
    plain = {node: f"v{node}" for node in frame}
    data = frame.rename(columns=plain)
    result: dict[str, Any] = {}
    for name, build, renamed in (
        ("scoring_method", _PGMPY.get_scoring_method, RenamedScore),
        ("ci_test", _PGMPY.get_ci_test, RenamedTest),
    ):
        if name in arguments:
            names = plain if isinstance(arguments[name], str | None) else nodes.names
            result[name] = renamed(build(arguments[name], data), names)
    if (start := arguments.get("start_dag")) is not None:
        result["start_dag"] = _PGMPY.DAG()
        result["start_dag"].add_nodes_from(list(nodes.names))
        result["start_dag"].add_edges_from(nodes.edges(start.edges()))
    if (knowledge := arguments.get("expert_knowledge")) is not None:
        result["expert_knowledge"] = _knowledge(knowledge, nodes)
    if arguments.get("orientations"):
        result["orientations"] = set(nodes.edges(arguments["orientations"]))
    if orient := arguments.get("orientation_fn"):

        def orient_nodes(u: int, v: int, **options: Any) -> Any:
            edge = orient(nodes.names[u], nodes.names[v], **options)
            return edge and tuple(nodes.of[name] for name in edge)

        result["orientation_fn"] = orient_nodes
    return result


def _knowledge(knowledge: Any, nodes: Nodes) -> Any:
    tiers = [tier for names in knowledge.temporal_order if (tier := nodes.among(names))]
    ordered = {name for names in knowledge.temporal_order for name in names}
    if tiers and nodes.target in nodes.of and nodes.target not in ordered:
        tiers.insert(0, [nodes.of[nodes.target]])
    return _PGMPY.ExpertKnowledge(
        forbidden_edges=nodes.edges(knowledge.forbidden_edges),
        required_edges=nodes.edges(knowledge.required_edges),
        search_space=nodes.edges(knowledge.search_space),
        temporal_order=tiers or None,
    )
