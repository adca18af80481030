"""A chain whose emissions come from a graphical ensemble classifier."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gecpgm.common.messages import check_integer, did_you_mean
from gecpgm.common.seeds import own_stream
from gecpgm.common.types import Floats, Ints, Seed
from gecpgm.data import Schema
from gecpgm.discovery.resolution import StructureChoice, is_learner, resolve_given
from gecpgm.estimators.gec import GECClassifier
from gecpgm.model.terms import BasisName
from gecpgm.sequence.chain import Transitions
from gecpgm.sequence.likelihood import LABEL_VARIANCE, ChainLikelihood
from gecpgm.sequence.tagger import Decoder, Tagger, Vocabulary
from gecpgm.structure import Factorization
from gecpgm.structure.forms import plain_form, regions_of
from gecpgm.structure.region import features_of
from gecpgm.structure.regions.named import Approximation

_GEC_TOL = 1e-3  # loose, since the chain scales the scores again
# The chain has few parameters, so it is penalised lightly and fitted closely.
_CHAIN_PENALTY, _CHAIN_TOL, _CHAIN_MAX_ITER = 0.3, 1e-5, 500


class GECTagger(Tagger):
    """The hybrid of an HMM and a CRF: emissions from a GEC, joined by a learned chain.

    The GEC is fitted on tokens alone. One scale, a bias for each label and the
    transitions are then fitted by conditional likelihood, on scores that are held out
    by sequence.

    Parameters
    ----------
    structure : optional
        For arrays, anything that `GECClassifier` takes. For dicts, lists and words its
        nodes are templates: a dict's keys, or what a string has before "=" or ":".
        There the default is one region a template.
    basis, C, approximation, n_jobs
        As in `GECClassifier`.
    cv : int
        Folds of whole sequences. With fewer sequences than folds, stretches of tokens.
    decoder : {"viterbi", "marginal"}
        The likeliest path, or each token's likeliest label.
    random_state : int, RandomState or Generator, optional
        Shuffles the folds, and seeds a learner.

    Attributes
    ----------
    classes_ : ndarray of shape (n_labels,)
    classifier_ : GECClassifier
    scale_ : float
    bias_, start_, end_ : ndarray of shape (n_labels,)
    transitions_ : ndarray of shape (n_labels, n_labels)

    Examples
    --------
    >>> sentences = [[{"w": "the", "len": "3"}, {"w": "fish", "len": "4"}]] * 6
    >>> tagger = GECTagger([["w"], ["len"]]).fit(sentences, [["DET", "NOUN"]] * 6)
    >>> tagger.predict([[{"w": "the", "len": "3"}, {"w": "newt", "len": "4"}]])
    [['DET', 'NOUN']]
    """

    def __init__(
        self,
        structure: StructureChoice = None,
        *,
        basis: BasisName = "linear",
        C: float | Sequence[float] = 1.0,
        approximation: Approximation = "junction_tree",
        cv: int = 5,
        decoder: Decoder = "viterbi",
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.structure = structure
        self.basis = basis
        self.C = C
        self.approximation = approximation
        self.cv = cv
        self.decoder = decoder
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit(self, sequences: list[Any], y: Ints, lengths: Ints) -> Transitions:
        check_integer("cv", self.cv, least=2)
        self.vocabulary_, X = Vocabulary.learn(sequences)
        fold = self._folds(lengths)
        folds = [(np.flatnonzero(fold != f), np.flatnonzero(fold == f)) for f in np.unique(fold)]
        structure, approximation = self._over_columns()
        self.classifier_ = GECClassifier(
            structure,
            approximation=approximation,
            basis=self.basis,
            C=self.C,
            cv=folds,
            tol=_GEC_TOL,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
        )
        held_out = self.classifier_.fit_held_out(X, y)
        self.classifier_.set_params(cv=self.cv)
        return self._fit_chain(held_out, y, lengths)

    def _folds(self, lengths: Ints) -> Ints:
        filled = lengths[lengths > 0]
        if len(filled) < self.cv:
            return np.arange(filled.sum()) * self.cv // filled.sum()
        rng = own_stream(0 if self.random_state is None else self.random_state)
        return np.repeat(rng.permutation(len(filled)) % self.cv, filled)

    def _over_columns(self) -> tuple[Any, Approximation]:
        """Return the structure over the token matrix's columns, and the approximation to apply."""
        structure, columns = self.structure, self.vocabulary_.columns
        if self.vocabulary_.form == "array" or is_learner(structure):
            return structure, self.approximation
        if structure is not None and not isinstance(structure, str):
            for node in features_of(regions_of(plain_form(structure))):
                if node not in columns:
                    raise ValueError(
                        f"No token has the template {node!r}.{did_you_mean(node, columns)}"
                    )
        templates = Schema.of(columns)
        structure = [] if structure is None else structure
        resolved = resolve_given(structure, templates, self.approximation)
        expanded = Factorization(
            ([j for template in region for j in columns[template].values()], count)
            for region, count in resolved.factorization
        )
        return expanded, "junction_tree"

    def _fit_chain(self, evidence: Floats, y: Ints, lengths: Ints) -> Transitions:
        """Fit the emissions' scale and bias to held-out evidence, and return the transitions."""
        k = len(self.classes_)
        scores = evidence - evidence.mean(axis=1, keepdims=True)
        spread = max(float(scores.std()), 1.0)
        scores /= spread
        chain = ChainLikelihood(
            emit=lambda weights: weights[0] * scores + weights[1:],
            adjoint=lambda residuals: np.append(np.vdot(residuals, scores), residuals.sum(axis=0)),
            curvature=LABEL_VARIANCE * np.append(len(y), np.bincount(y, minlength=k)),
            labels=y,
            n_labels=k,
            lengths=lengths,
            penalty=_CHAIN_PENALTY,
        )
        weights, transitions, _ = chain.maximise(_CHAIN_TOL, _CHAIN_MAX_ITER)
        if weights[0] < 0:  # worthless scores can run against the truth on held-out rows
            scores *= 0
            weights, transitions, _ = chain.maximise(_CHAIN_TOL, _CHAIN_MAX_ITER)
        self.scale_, self.bias_ = float(weights[0] / spread), weights[1:]
        return transitions

    def _emissions(self, sequences: list[Any]) -> Floats:
        posterior = self.classifier_.predict_log_proba(self.vocabulary_.encode(sequences)[0])
        evidence = posterior - np.log(self.classifier_.class_prior_)
        return self.scale_ * evidence + self.bias_
