"""Converts a document of format version 1 to version 2.

Version 1 held each object's attributes under the names that release 0.1.0 gave them, and
only this module knows those.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.io.models.catalogue import from_records
from gecpgm.io.models.columns import as_lists, tree_or_factorization
from gecpgm.io.models.records import Invalid, Record, within
from gecpgm.io.models.values import Decoder

Old = dict[str, Any]  # an object's attributes, each already converted

# Version 1 left these constants of the preprocessing to the code.
_CLIP = 3.0
_MAX_RATIO = 1e3


class Converter(Decoder):
    """Decodes a file of format version 1 into records of the current version."""

    def decode(self, node: Any) -> Any:
        match node:
            case {"estimator": [str() as name, dict() as arguments, dict() as attributes]}:
                with within(name):
                    fitted = self._convert(_FITTED, name, attributes) if attributes else None
                    given = Record("arguments", self.named(arguments))
                return self.convert(Record(name, arguments=given, fitted=fitted))
            case {"record": [str() as name, dict() as attributes]}:
                return self._convert(_RECORDS, name, attributes)
        return super().decode(node)

    def _convert(self, table: dict[str, Callable[[Old], Any]], name: str, attributes: Old) -> Any:
        if name not in table:
            raise Invalid(f"holds an unknown kind of record, {name!r}")
        try:
            return table[name](self.named(attributes))
        except KeyError as error:
            raise Invalid("is missing", str(error.args[0])) from None


def _same(old: Old, *names: str) -> Old:
    """Return the named attributes as fields of the same names, less any trailing underscore."""
    return {name.removesuffix("_"): old[name] for name in names}


def _record(kind: str, *same: str, **changed: Any) -> Callable[[Old], Record]:
    """Return a converter to a record, which keeps the `same` attributes, with lists for tuples.

    A `changed` field is given as its attribute's name, as a function of them all, or as a constant.
    """
    sources = {name.removesuffix("_"): name for name in same} | changed

    def value(source: Any, old: Old) -> Any:
        if isinstance(source, str):
            return list(old[source]) if isinstance(old[source], tuple) else old[source]
        return source(old) if callable(source) else source

    return lambda old: Record(kind, {name: value(source, old) for name, source in sources.items()})


def _recodings(old: Old) -> list[Record]:
    return [Record("recoding", feature=j, codes=codes) for j, codes in old["codes"].items()]


def _splines(old: Old) -> list[Record]:
    return [
        Record("spline", feature=j, knots=spline["knots"], values=spline["waves"], line=None)
        for j, spline in old["splines"].items()
    ]


def _finite(name: str) -> Callable[[Old], Any]:
    """Read an array in which the sums or the squares of huge numbers may have overflowed."""
    return lambda old: np.nan_to_num(old[name])


def _logistic_regions(old: Old) -> Record:
    """Convert logistic sub-models, whose weights version 1 grouped by the regions' shape.

    Each group's weights had the shape (regions, outputs, terms of a region).
    """
    groups = old["layout"]["groups"]
    regions = np.concatenate([np.repeat(g["members"], g["terms"].shape[1]) for g in groups])
    positions = np.concatenate([g["terms"].ravel() for g in groups])
    weights = np.hstack([w.transpose(1, 0, 2).reshape(w.shape[1], -1) for w in old["weights"]])
    order = np.lexsort((positions, regions))
    return Record(
        "logistic sub-models",
        _same(old, "intercepts", "log_priors"),
        functions=old["atoms"],
        terms=old["layout"]["terms"],
        starts=np.searchsorted(regions[order], np.arange(len(old["intercepts"]) + 1)),
        positions=positions[order],
        weights=weights.take(order, axis=1),
        lookups=[],
    )


_RECORDS: dict[str, Callable[[Old], Any]] = {
    "Atoms": _record(
        "basis functions",
        *("kind", "index", "centre", "scale", "zero_or_one"),
        mean=_finite("mean"),
        feature="owner",
        primitives=[],
        splines=_splines,
    ),
    "CliqueTree": _record("CliqueTree", "cliques", "edges"),
    "Factorization": _record("Factorization", "regions", "counting_numbers"),
    "ForeignRegions": _record(
        "own sub-models",
        "log_priors",
        models=lambda old: old["models"],
        probability_floor="floor",
        labels=None,
    ),
    "GaussianFamily": _record(
        "conditional gaussian", "categories", "numbers", "means", whitening=_finite("whiten")
    ),
    "LogisticRegions": _logistic_regions,
    "Network": _record("density", "tables", "gaussians"),
    "Schema": _record(
        "columns",
        "dates",
        labels=lambda old: list(old["labels"]) if old["from_frame"] else None,
        levels=lambda old: as_lists(old["levels"]),
        conventions=[],
    ),
    "TableFamily": _record("conditional table", "parents", "child", log_probabilities="log_table"),
    "Tamer": _record(
        "preprocessing",
        "centre",
        "for_sparse",
        width=_finite("width"),
        recodings=_recodings,
        straight=0.0,
        clip=_CLIP,
        max_ratio=_MAX_RATIO,
    ),
    "Terms": lambda old: Record("terms", old, third=None),
    "Vocabulary": _record(
        "vocabulary",
        "form",
        "numbers_are_symbols",
        templates="columns",
        column_names=None,
        array_width=lambda old: old["width"] if old["form"] == "array" else None,
    ),
    "Votes": lambda old: Record("offsets for missing regions", old),
    # These are taken apart by the record that holds them.
    **dict.fromkeys(("Group", "Layout", "Polynomial", "Spline"), dict),
}


def _data(old: Old) -> Old:
    return {"columns": old["schema_"], **_same(old, "classes_", "class_prior_", "target_name_")}


def _structure(old: Old) -> Old:
    tree, factorization = from_records(old["clique_tree_"]), from_records(old["factorization_"])
    is_tree = tree_or_factorization(tree, factorization) is tree
    return {
        "regions": old["clique_tree_" if is_tree else "factorization_"],
        "learner": old["learner_"],
        "graph": old["_graph"] if old["learner_"] is None else None,
    }


def _gec(old: Old) -> Record:
    submodels = Record(old["_regions"].kind, old["_regions"].fields, functions=old["_atoms"])
    ensemble = Record(
        "ensemble",
        submodels=submodels,
        region_weights=old["region_weights_"],
        refinement=None if old["refine_"] is None else _refinement(old, submodels.fields),
        purification=None,
    )
    return Record(
        "fitted",
        _data(old) | _structure(old) | _same(old, "C_", "scale_", "cv_scores_", "n_iter_"),
        ensemble=ensemble,
        effects=None,
        refinement_penalty=old["refine_"],
    )


def _refinement(old: Old, submodels: Old) -> Record:
    """Return the record of what joint refinement added to the pooled sub-models' score.

    Version 1 held the total score, so the log prior and the sub-models' share are subtracted.
    """
    total, share = old["_model"], old["refine_share_"]
    factors: Floats = share * old["region_weights_"]
    entries = submodels["weights"] * np.repeat(factors, np.diff(submodels["starts"]))
    n_terms = total["weights"].shape[1]
    pooled = np.array([np.bincount(submodels["positions"], row, n_terms) for row in entries])
    intercept = total["intercept"] - old["_log_prior"][:, 0] - factors @ submodels["intercepts"]
    change = {"weights": total["weights"] - pooled, "intercept": intercept, "lookups": []}
    return Record("refinement", change, terms=None, share=share)


def _clique_bayes(old: Old) -> Record:
    fields = {"n_states": old["_sizes"], "densities": list(old["_networks"]), "unskewing": None}
    return Record("fitted", _data(old) | _structure(old) | fields)


def _auto(old: Old) -> Record:
    model = Record(
        "additive model",
        _same(old["_model"], "terms", "weights", "intercept"),
        preprocessing=old["_tamer"],
        filling=None,
        horizons=[],
        slopes=[],
        functions=old["_atoms"],
        offsets=list(old["_model"]["votes"]),
        lookups=[],
        purification=None,
    )
    kept = "candidates_", "scale_", "cv_loss_", "cv_accuracy_", "feature_importances_"
    return Record(
        "fitted",
        _data(old) | _same(old, *kept),
        model=model,
        path=None,
        interaction_strengths=None,
        effects=None,
        dependences=old["graph_"],
        learned_graph=old.get("_graph"),
    )


_CHAIN = "classes_", "vocabulary_", "transitions_", "start_", "end_"


def _hmm(old: Old) -> Record:
    vocabulary = old["vocabulary_"].fields
    if vocabulary["form"] == "array":
        return Record("fitted", _same(old, *_CHAIN, "classifier_"))
    rows = [old["unseen_"][template] for template in vocabulary["templates"]]
    unseen = np.reshape(rows, (len(rows), len(old["classes_"])))
    return Record("fitted", _same(old, *_CHAIN, "emissions_"), unseen=unseen, gaussians=None)


def _column_names(old: Old) -> Any:
    return old["feature_names_in_"].tolist() if "feature_names_in_" in old else None


_learner = partial(_record, "fitted", column_names=_column_names, likelihood=None)
_FITTED: dict[str, Callable[[Old], Any]] = {
    "AutoGECClassifier": _auto,
    "CliqueBayesClassifier": _clique_bayes,
    "GECClassifier": _gec,
    "CRFTagger": _record("fitted", *_CHAIN, "intercept_", "n_iter_", weights="coef_"),
    "GECTagger": _record("fitted", *_CHAIN, "classifier_", "scale_", "bias_"),
    "HMMTagger": _hmm,
    "ChordalSearch": _learner("structure_"),
    "ChowLiu": _learner("structure_", edge_stability=lambda old: old.get("edge_stability_")),
    "FeatureClustering": _learner("linkage_", "leaves_", n_groups=lambda old: len(old["groups_"])),
    "GraphicalLasso": _learner("structure_", "alpha_"),
    "RandomPartitions": _learner("partitions_"),
    "ThinJunctionTree": _learner("structure_"),
}
