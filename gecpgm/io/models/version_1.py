"""Converts a document of format version 1 to today's records.

Version 1 held each object's attributes under the names that release 0.1.0 gave them, and
only this module knows those. It builds the records of version 2, whose converter takes them on.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gecpgm.common.types import Floats
from gecpgm.io.models.catalogue import from_records
from gecpgm.io.models.columns import as_lists
from gecpgm.io.models.records import Invalid, Record, within
from gecpgm.io.models.structures import tree_or_factorization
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


def _clique_tree(old: Old) -> Record:
    return Record("CliqueTree", cliques=as_lists(old["cliques"]), edges=as_lists(old["edges"]))


def _factorization(old: Old) -> Record:
    counts = list(old["counting_numbers"])
    return Record("Factorization", regions=as_lists(old["regions"]), counting_numbers=counts)


def _schema(old: Old) -> Record:
    labels = list(old["labels"]) if old["from_frame"] else None
    return Record(
        "columns",
        labels=labels,
        levels=as_lists(old["levels"]),
        dates=list(old["dates"]),
        conventions=[],
    )


def _tamer(old: Old) -> Record:
    return Record(
        "preprocessing",
        _same(old, "centre", "for_sparse"),
        width=np.nan_to_num(old["width"]),  # the squares of huge numbers overflowed
        recodings=[Record("recoding", feature=j, codes=codes) for j, codes in old["codes"].items()],
        straight=0.0,
        clip=_CLIP,
        max_ratio=_MAX_RATIO,
    )


def _atoms(old: Old) -> Record:
    return Record(
        "basis functions",
        _same(old, "kind", "index", "centre", "scale", "zero_or_one"),
        mean=np.nan_to_num(old["mean"]),  # a sum of huge numbers overflowed
        feature=old["owner"],
        primitives=[],
        splines=[
            Record("spline", feature=j, knots=spline["knots"], values=spline["waves"], line=None)
            for j, spline in old["splines"].items()
        ],
    )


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


def _foreign_regions(old: Old) -> Record:
    return Record(
        "own sub-models",
        _same(old, "models", "log_priors"),
        probability_floor=old["floor"],
        labels=None,
    )


def _table_family(old: Old) -> Record:
    return Record(
        "conditional table",
        parents=list(old["parents"]),
        child=old["child"],
        log_probabilities=old["log_table"],
    )


def _gaussian_family(old: Old) -> Record:
    return Record(
        "conditional gaussian",
        categories=list(old["categories"]),
        numbers=list(old["numbers"]),
        means=old["means"],
        whitening=np.nan_to_num(old["whiten"]),
    )


def _network(old: Old) -> Record:
    return Record("density", tables=list(old["tables"]), gaussians=list(old["gaussians"]))


def _vocabulary(old: Old) -> Record:
    return Record(
        "vocabulary",
        _same(old, "form", "numbers_are_symbols"),
        templates=old["columns"],
        column_names=None,
        array_width=old["width"] if old["form"] == "array" else None,
    )


_RECORDS: dict[str, Callable[[Old], Any]] = {
    "Atoms": _atoms,
    "CliqueTree": _clique_tree,
    "Factorization": _factorization,
    "ForeignRegions": _foreign_regions,
    "GaussianFamily": _gaussian_family,
    "LogisticRegions": _logistic_regions,
    "Network": _network,
    "Schema": _schema,
    "TableFamily": _table_family,
    "Tamer": _tamer,
    "Terms": lambda old: Record("terms", old, third=None),
    "Vocabulary": _vocabulary,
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
    densities = list(old["_networks"])
    return Record(
        "fitted",
        _data(old) | _structure(old),
        n_states=old["_sizes"],
        densities=densities,
        unskewing=None,
    )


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


def _tagger(old: Old, **fields: Any) -> Record:
    chain = _same(old, "classes_", "vocabulary_", "transitions_", "start_", "end_")
    return Record("fitted", chain, **fields)


def _hmm(old: Old) -> Record:
    vocabulary = old["vocabulary_"].fields
    if vocabulary["form"] == "array":
        return _tagger(old, classifier=old["classifier_"])
    unseen = [old["unseen_"][template] for template in vocabulary["templates"]]
    shape = len(unseen), len(old["classes_"])
    return _tagger(
        old, emissions=old["emissions_"], unseen=np.reshape(unseen, shape), gaussians=None
    )


def _learner(old: Old, *kept: str, **fields: Any) -> Record:
    names = old["feature_names_in_"].tolist() if "feature_names_in_" in old else None
    return Record("fitted", _same(old, *kept), column_names=names, likelihood=None, **fields)


_FITTED: dict[str, Callable[[Old], Any]] = {
    "AutoGECClassifier": _auto,
    "CliqueBayesClassifier": _clique_bayes,
    "GECClassifier": _gec,
    "CRFTagger": lambda old: _tagger(
        old, weights=old["coef_"], **_same(old, "intercept_", "n_iter_")
    ),
    "GECTagger": lambda old: _tagger(old, **_same(old, "classifier_", "scale_", "bias_")),
    "HMMTagger": _hmm,
    "ChordalSearch": lambda old: _learner(old, "structure_"),
    "ChowLiu": lambda old: _learner(old, "structure_", edge_stability=old.get("edge_stability_")),
    "FeatureClustering": lambda old: _learner(
        old, "linkage_", leaves=list(old["leaves_"]), n_groups=len(old["groups_"])
    ),
    "GraphicalLasso": lambda old: _learner(old, "structure_", "alpha_"),
    "RandomPartitions": lambda old: _learner(old, "partitions_"),
    "ThinJunctionTree": lambda old: _learner(old, "structure_"),
}
