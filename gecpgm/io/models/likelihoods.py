"""Saving and loading the density by which a structure learner scores rows."""

from __future__ import annotations

from typing import Any

from gecpgm.discovery.learners.likelihood import Density
from gecpgm.io.models.columns import read_class_prior, read_classes, read_columns, write_columns
from gecpgm.io.models.densities import read_density, read_states, write_density
from gecpgm.io.models.records import Codec, Fields, Record, require


def with_likelihood(codec: Codec) -> Codec:
    """Return a learner's codec, extended to save and load its density (`density_`) too."""

    def write(learner: Any) -> dict[str, Any]:
        density = getattr(learner, "density_", None)
        return {**codec.write(learner), "likelihood": density and _write(density)}

    def read(fields: Fields, learner: Any) -> None:
        codec.read(fields, learner)
        if not fields.is_null("likelihood"):
            learner.density_ = fields.record("likelihood", {"likelihood": _read})
            width = len(learner.density_.n_states)
            require(width == learner.n_features_in_, "likelihood", "be over the learner's columns")

    return Codec(write, read)


def _write(density: Density) -> Record:
    return Record(
        "likelihood",
        columns=write_columns(density.schema),
        classes=density.classes,
        class_prior=density.prior,
        n_states=density.n_states,
        densities=[write_density(network) for network in density.networks],
        counts=density.counts,
    )


def _read(fields: Fields) -> Density:
    schema = fields.record("columns", {"columns": read_columns})
    classes = None if fields.is_null("classes") else read_classes(fields)
    prior = read_class_prior(fields, 1 if classes is None else len(classes))
    n_states = read_states(fields, schema.n_levels)
    found = fields.records("densities", {"density": read_density}, len(prior), n_states)
    networks = tuple(network for network, _ in found)
    return Density(schema, classes, prior, n_states, networks, fields.floats("counts", len(found)))
