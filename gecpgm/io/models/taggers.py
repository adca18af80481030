"""Saving and loading the fitted state of the sequence taggers."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from gecpgm import CliqueBayesClassifier, GECClassifier
from gecpgm.io.models.columns import read_classes
from gecpgm.io.models.records import Codec, Fields, Record, require
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger
from gecpgm.sequence.tokens import Form, Vocabulary

_FORMS = get_args(Form)


def _write_chain(tagger: Any) -> dict[str, Any]:
    vocabulary = tagger.vocabulary_
    return {
        "classes": tagger.classes_,
        "vocabulary": Record(
            "vocabulary",
            form=vocabulary.form,
            templates=vocabulary.columns,
            array_width=vocabulary.width if vocabulary.form == "array" else None,
            column_names=None if vocabulary.names is None else list(vocabulary.names),
            numbers_are_symbols=vocabulary.numbers_are_symbols,
        ),
        "transitions": tagger.transitions_,
        "start": tagger.start_,
        "end": tagger.end_,
    }


def _read_chain(fields: Fields, tagger: Any) -> tuple[int, int]:
    """Load the fields that all taggers share, and return the numbers of labels and of columns."""
    tagger.classes_ = read_classes(fields)
    tagger.vocabulary_ = fields.record("vocabulary", {"vocabulary": _read_vocabulary})
    n_labels = len(tagger.classes_)
    tagger.transitions_ = fields.floats("transitions", n_labels, n_labels)
    tagger.start_, tagger.end_ = fields.floats("start", n_labels), fields.floats("end", n_labels)
    return n_labels, max(tagger.vocabulary_.width, 1)


def _read_vocabulary(fields: Fields) -> Vocabulary:
    form, templates = fields.value("form", str), fields.value("templates", dict)
    require(form in _FORMS, "form", f"be one of {_FORMS}")
    columns = sorted(column for known in templates.values() for column in known.values())
    numbered = columns == list(range(len(columns))) and {int}.issuperset(map(type, columns))
    require(numbered, "templates", "number their values from 0, each once")
    if form == "array":
        require(not templates, "templates", "be empty for arrays")
        width = fields.integer("array_width")
    else:
        require(fields.is_null("array_width"), "array_width", "be null except for arrays")
        width = len(columns)
    names = None if fields.is_null("column_names") else tuple(fields.value("column_names", list))
    require(
        names is None or len(set(names)) == len(names) == width,
        "column_names",
        "name each column once",
    )
    return Vocabulary(form, width, templates, fields.value("numbers_are_symbols", bool), names)


def _read_classifier(fields: Fields, public: type, n_labels: int, n_columns: int) -> Any:
    classifier = fields.value("classifier", public)
    require(hasattr(classifier, "classes_"), "classifier", "be fitted")
    same_labels = np.array_equal(classifier.classes_, np.arange(n_labels))
    require(same_labels, "classifier", f"have the classes 0 to {n_labels - 1}")
    require(classifier.n_features_in_ == n_columns, "classifier", f"have {n_columns} columns")
    return classifier


def _write_crf(tagger: Any) -> dict[str, Any]:
    return {
        **_write_chain(tagger),
        "weights": tagger.coef_,
        "intercept": tagger.intercept_,
        "n_iter": tagger.n_iter_,
    }


def _read_crf(fields: Fields, tagger: Any) -> None:
    n_labels, n_columns = _read_chain(fields, tagger)
    tagger.coef_ = fields.floats("weights", n_labels, n_columns)
    tagger.intercept_ = fields.floats("intercept", n_labels)
    tagger.n_iter_ = fields.integer("n_iter")


def _write_hmm(tagger: Any) -> dict[str, Any]:
    if tagger.vocabulary_.form == "array":
        return {**_write_chain(tagger), "classifier": tagger.classifier_}
    unseen = [tagger.unseen_[template] for template in tagger.vocabulary_.columns]
    return {
        **_write_chain(tagger),
        "gaussians": np.array(list(tagger.gaussians_.values())) if tagger.gaussians_ else None,
        "emissions": tagger.emissions_,
        "unseen": np.reshape(unseen, (len(unseen), len(tagger.classes_))),
    }


def _read_hmm(fields: Fields, tagger: Any) -> None:
    n_labels, n_columns = _read_chain(fields, tagger)
    if tagger.vocabulary_.form == "array":
        tagger.classifier_ = _read_classifier(fields, CliqueBayesClassifier, n_labels, n_columns)
        return
    templates = tagger.vocabulary_.columns
    tagger.emissions_ = fields.floats("emissions", n_labels, n_columns)
    unseen = fields.floats("unseen", len(templates), n_labels)
    tagger.unseen_ = dict(zip(templates, unseen, strict=True))
    numeric, tagger.gaussians_ = tagger.vocabulary_.numeric, {}
    if numeric or not fields.is_null("gaussians"):
        gaussians = fields.floats("gaussians", len(numeric), 2, n_labels)
        require((gaussians[:, 1] > 0).all(), "gaussians", "have positive deviations")
        tagger.gaussians_ = dict(zip(numeric, gaussians, strict=True))


def _write_hybrid(tagger: Any) -> dict[str, Any]:
    return {
        **_write_chain(tagger),
        "classifier": tagger.classifier_,
        "scale": tagger.scale_,
        "bias": tagger.bias_,
    }


def _read_hybrid(fields: Fields, tagger: Any) -> None:
    n_labels, n_columns = _read_chain(fields, tagger)
    tagger.classifier_ = _read_classifier(fields, GECClassifier, n_labels, n_columns)
    tagger.scale_, tagger.bias_ = fields.number("scale"), fields.floats("bias", n_labels)


TAGGERS: dict[type, Codec] = {
    CRFTagger: Codec(_write_crf, _read_crf),
    GECTagger: Codec(_write_hybrid, _read_hybrid),
    HMMTagger: Codec(_write_hmm, _read_hmm),
}
