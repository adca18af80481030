"""The fields of the fitted sequence taggers."""

from __future__ import annotations

from typing import Any, get_args

import numpy as np

from gecpgm import CliqueBayesClassifier, GECClassifier
from gecpgm.common.types import Floats
from gecpgm.io.models import records as form
from gecpgm.io.models.columns import CLASSES
from gecpgm.io.models.records import Declaration, Derived, Either, Field, nullable, require
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger
from gecpgm.sequence.tokens import Form, Vocabulary

_FORMS = get_args(Form)


def _numbered(templates: dict[str, dict[Any, int]], form: str) -> dict[str, dict[Any, int]]:
    columns = sorted(column for known in templates.values() for column in known.values())
    numbered = columns == list(range(len(columns))) and {int}.issuperset(map(type, columns))
    require(numbered, "number their values from 0, each once")
    require(form != "array" or not templates, "be empty for arrays")
    return templates


def _width(templates: dict[str, dict[Any, int]], array_width: int | None) -> tuple[int, int]:
    width = sum(map(len, templates.values())) if array_width is None else array_width
    return width, width


_VOCABULARY = Declaration(
    "vocabulary",
    Vocabulary,
    Field("form", form.typed(str).must(f"be one of {_FORMS}", lambda name: name in _FORMS)),
    Field("templates", form.typed(dict).then(_numbered), "columns"),  # {template: {value: column}}
    Field(
        "array_width",
        form.only_if(lambda form: form == "array", form.integer(), "except for arrays"),
        get=lambda vocabulary: vocabulary.width if vocabulary.form == "array" else None,
    ),
    Derived(("width", "n_features"), _width),
    Field("column_names", nullable(form.NAMES), "names"),  # of frames
    Field("numbers_are_symbols", form.typed(bool)),
)
_CHAIN: list[form.Step] = [
    Field("classes", CLASSES, "classes_"),
    Field("vocabulary", form.record(_VOCABULARY), "vocabulary_"),
    Derived("n_columns", lambda vocabulary: max(vocabulary.width, 1)),
    Field("transitions", form.floats("classes", "classes"), "transitions_"),
    Field("start", form.floats("classes"), "start_"),
    Field("end", form.floats("classes"), "end_"),
]


def _fitted(classifier: Any, classes: np.ndarray, n_columns: int) -> Any:
    require(hasattr(classifier, "classes_"), "be fitted")
    same_labels = np.array_equal(classifier.classes_, np.arange(len(classes)))
    require(same_labels, f"have the classes 0 to {len(classes) - 1}")
    require(classifier.n_features_in_ == n_columns, f"have {n_columns} columns")
    return classifier


def _unseen(tagger: Any) -> Floats:
    rows = [tagger.unseen_[template] for template in tagger.vocabulary_.columns]
    return np.reshape(rows, (len(rows), len(tagger.classes_)))


def _by_template(gaussians: Floats | None, numeric: Any) -> dict[str, Floats]:
    require(gaussians is not None or not numeric, "be given for numeric templates")
    if gaussians is None:
        return {}
    require((gaussians[:, 1] > 0).all(), "have positive deviations")
    return dict(zip(numeric, gaussians, strict=True))


_EMISSIONS: list[form.Step] = [
    Derived(("templates", "numeric"), lambda vocabulary: (vocabulary.columns, vocabulary.numeric)),
    Field("emissions", form.floats("classes", "n_columns"), "emissions_"),
    Field("unseen", form.floats("templates", "classes"), get=_unseen),
    Derived("unseen_", lambda templates, unseen: dict(zip(templates, unseen, strict=True))),
    Field(  # the means, and then the deviations
        "gaussians",
        nullable(form.floats("numeric", 2, "classes")).then(_by_template),
        "gaussians_",
        lambda tagger: np.array(list(tagger.gaussians_.values())) if tagger.gaussians_ else None,
    ),
]
TAGGERS: dict[type, list[form.Step]] = {
    CRFTagger: [
        *_CHAIN,
        Field("weights", form.floats("classes", "n_columns"), "coef_"),
        Field("intercept", form.floats("classes"), "intercept_"),
        Field("n_iter", form.integer(), "n_iter_"),
    ],
    GECTagger: [
        *_CHAIN,
        Field("classifier", form.typed(GECClassifier).then(_fitted), "classifier_"),
        Field("scale", form.NUMBER, "scale_"),
        Field("bias", form.floats("classes"), "bias_"),
    ],
    HMMTagger: [
        *_CHAIN,
        Either(
            lambda vocabulary_: vocabulary_.form == "array",
            [Field("classifier", form.typed(CliqueBayesClassifier).then(_fitted), "classifier_")],
            _EMISSIONS,
        ),
    ],
}
