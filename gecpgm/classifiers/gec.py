"""The graphical ensemble classifier."""

from __future__ import annotations

import numbers
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gecpgm._fitting import refitting
from gecpgm._messages import check_choice, check_integer, check_positive
from gecpgm._types import Floats
from gecpgm.bases.functions import Atoms
from gecpgm.classifiers.base import name_of
from gecpgm.classifiers.explanation import ExplainedClassifier
from gecpgm.classifiers.structured import HasStructure
from gecpgm.discovery.resolution import resolve
from gecpgm.encoding import Sample, encode_sample
from gecpgm.encoding.columns import read_columns
from gecpgm.encoding.sample import checked_columns
from gecpgm.ensemble.contributions import Contributions
from gecpgm.ensemble.families import ForeignFamily, LogisticFamily, LogisticSubmodel
from gecpgm.ensemble.folds import Folds, log_prior_of
from gecpgm.ensemble.polynomial import Polynomial
from gecpgm.ensemble.tuning import Pooled, choose_pooling, refine_pooled
from gecpgm.solvers.loss import per_class
from gecpgm.structure.regions import show
from gecpgm.submodels.batches import Settings
from gecpgm.submodels.foreign_regions import ForeignRegions, Inputs, choose_models
from gecpgm.submodels.logistic_regions import LogisticRegions

_WAVES = 6


class GECClassifier(HasStructure, ExplainedClassifier):
    """A small discriminative model for each region of a structure, pooled by counting numbers.

    ``score(y | x) = log P(y) + sum of c[r] * (log P(y | x[r]) - log P(y))``. One region is
    logistic regression; a region a feature is naive Bayes. The defaults are the exact
    model of Kelly (2019) on a Chow-Liu tree. For accuracy use `AutoGECClassifier`.

    A region with no observed feature contributes nothing, and a partly observed one
    imputes training means. A category that training never saw counts as missing.

    Parameters
    ----------
    structure : optional
        A pgmpy or networkx graph, a clique tree, a list of groups, a `Factorization`, a
        learner, "independent" or "full". By default `ChowLiu`. Nodes are column labels or
        positions, and columns that it leaves out become singleton regions.
    approximation : {"junction_tree", "bethe", "kikuchi", "tree_reweighted"} or callable
        How a graph, given or learned, becomes regions. A callable takes a networkx graph
        and returns a structure.
    class_node : hashable, optional
        The class's node, if the graph holds it. Falls back to ``y.name``.
    estimator : classifier, callable or dict, optional
        A scikit-learn classifier for every region, or a function or a dict from a region
        to one. One without probabilities is calibrated. By default the built-in logistic
        solver, to which `basis`, `C` and `refine` belong.
    encode : bool
        False hands `estimator` the user's own columns, such as raw text.
    basis : {"linear", "quadratic", "spline"}
        "quadratic" adds squares and products inside a region; "spline" adds those and
        smooth main effects. A region whose products need over 2 GiB is refused.
    C : float or list of float
        As in ``LogisticRegression``. A list is tuned by cross-validating the pooled model.
    pooling : {"exact", "tempered", "stacked"}
        The counts as they are; times one scale; or a weight a region, shrunk toward the
        scaled counts. Both are learned out of fold.
    refine : float or "cv", optional
        Refit all weights jointly, with this penalty on their distance from the pooled
        weights: a large one changes nothing. "cv" chooses the penalty, and a share of the
        pooled weights to shrink toward, out of fold.
    standardize : bool
        Scale numeric columns to unit variance, so that the penalty treats them alike.
    categorical_features : "from_dtype", list of columns or boolean mask
        Strings, categories and booleans are always categorical; this names more.
    class_weight : dict or "balanced", optional
        Acts once on the pooled model, however many regions there are.
    tol : float
        Roughly the error that the solver leaves in a standardised weight.
    max_iter : int
        Newton steps.
    cv : int, splitter or list of splits
        An integer is stratified, and keeps `groups` together.
    scoring : str or callable
        What a list of `C` is tuned for.
    n_jobs : int, optional
        Batches of regions go through joblib: threads, unless a backend is configured.
    random_state : int or RandomState, optional
        Shuffles the folds, and seeds learners and sub-models that have no seed.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    classes_, class_prior_ : ndarray of shape (n_classes,)
        The prior includes the weights.
    factorization_ : Factorization
    clique_tree_ : CliqueTree or None
    learner_ : the fitted structure learner, or None
    region_weights_ : ndarray of shape (n_regions,)
        What each region's evidence is multiplied by: with exact pooling, its count.
    scale_ : float
        The tempering scale.
    C_ : float
    cv_scores_ : ndarray or None
        The held-out score of each `C`, if folds were used.
    refine_, refine_share_ : float or None
        The refinement's penalty, and the share of the pooled weights that it shrank toward.
    n_iter_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GECClassifier([[0, 2], [2, 3]]).fit(X, y)
    >>> model.factorization_
    Factorization({(0, 2): 1, (2, 3): 1, (1,): 1, (2,): -1})
    >>> model.coef_.shape
    (3, 4)
    """

    def __init__(
        self,
        structure: Any = None,
        *,
        approximation: Any = "junction_tree",
        class_node: Any = None,
        estimator: Any = None,
        encode: bool = True,
        basis: str = "linear",
        C: Any = 1.0,
        pooling: str = "exact",
        refine: float | str | None = None,
        standardize: bool = False,
        categorical_features: Any = "from_dtype",
        class_weight: Any = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        cv: Any = 5,
        scoring: Any = "neg_log_loss",
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self.structure = structure
        self.approximation = approximation
        self.class_node = class_node
        self.estimator = estimator
        self.encode = encode
        self.basis = basis
        self.C = C
        self.pooling = pooling
        self.refine = refine
        self.standardize = standardize
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Find the regions, fit their sub-models, and pool them.

        Parameters
        ----------
        X : array, pandas or polars frame, or sparse matrix of shape (n_samples, n_features)
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
        groups : array of shape (n_samples,), optional
            Rows that `cv` must keep in one fold.

        Returns
        -------
        self
        """
        with refitting(self):
            self._fit(X, y, sample_weight, groups)
        return self

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, hold_out: bool = False
    ) -> Floats:
        """Return the held-out evidence (rows, classes), which is 0 unless folds were used."""
        Cs = self._check_parameters()
        self.schema_, self.classes_, sample = encode_sample(
            self, X, y, sample_weight, self.categorical_features, self.class_weight
        )
        self.target_name_, self.class_prior_ = name_of(y), sample.class_shares
        family = self._family(X, sample)
        counts = np.array(self.factorization_.counting_numbers)
        folds = Folds(sample, [])
        if hold_out or len(Cs) > 1 or self.pooling != "exact" or self.refine == "cv":
            folds = Folds.make(
                self.cv, sample, len(np.asarray(y, object)), groups, self.random_state
            )
        pooled = choose_pooling(
            family, folds, counts, Cs, self.pooling, self.scoring, self.classes_
        )
        self._regions = family.fit(slice(None), pooled.C, self.verbose)
        self._keep(pooled, family, folds)
        held_out = np.zeros((len(sample) * hold_out, sample.n_classes))
        if hold_out and folds.splits:
            held_out[folds.rows] = per_class(pooled.evidence).T
        return held_out

    def _check_parameters(self) -> list[float]:
        check_choice("basis", self.basis, ("linear", "quadratic", "spline"))
        check_choice("pooling", self.pooling, ("exact", "tempered", "stacked"))
        check_positive("tol", self.tol, zero=True)
        check_integer("max_iter", self.max_iter)
        Cs = list(self.C) if np.ndim(self.C) == 1 and len(self.C) else [self.C]
        for C in Cs:
            check_positive("C", C)
        if isinstance(self.refine, numbers.Real):
            check_positive("refine", self.refine)
        else:
            check_choice("refine, if not a number,", self.refine, (None, "cv"))
        if self.estimator is None and not self.encode:
            raise ValueError(
                "encode=False needs an estimator: the built-in solver takes numbers only."
            )
        for name, default in (("basis", "linear"), ("C", [1.0]), ("refine", None)):
            if (
                self.estimator is not None
                and (Cs if name == "C" else getattr(self, name)) != default
            ):
                raise ValueError(
                    f"{name} belongs to the built-in solver, so it clashes with estimator."
                )
        return [float(C) for C in Cs]

    def _family(self, X: Any, sample: Sample) -> LogisticFamily | ForeignFamily:
        resolved = resolve(
            self.structure,
            sample,
            self.schema_,
            approximation=self.approximation,
            class_node=self.class_node,
            target_name=self.target_name_,
            random_state=self.random_state,
        )
        self._keep_structure(resolved)
        regions, named = resolved.regions(self.schema_), self.factorization_.regions
        self._atoms = None
        if self.encode:
            waves = _WAVES * (self.basis == "spline")
            self._atoms = Atoms.learn(sample, standardize=self.standardize, n_waves=waves)
        if self.estimator is None:
            assert self._atoms is not None
            settings = Settings(1.0, self.tol, self.max_iter)
            return LogisticFamily.of(
                sample,
                self._atoms,
                regions,
                self.basis,
                settings,
                self.n_jobs,
                lambda r: show(named[r]),
            )
        if self._atoms is None:
            inputs = Inputs.raw(read_columns(X)).take(sample.rows)
            self.schema_ = replace(self.schema_, levels=(None,) * len(self.schema_.labels))
        else:
            inputs = Inputs.encoded(sample.table, self._atoms)
        models = choose_models(self.estimator, named, self.random_state)
        return ForeignFamily(sample, models, regions, inputs, self.n_jobs)

    def _keep(self, pooled: Pooled, family: LogisticFamily | ForeignFamily, folds: Folds) -> None:
        self.C_, self.scale_, self.region_weights_ = pooled.C, pooled.scale, pooled.weights
        self.cv_scores_ = np.array(pooled.scores) if pooled.scores else None
        self._log_prior = log_prior_of(family.sample)
        self._model: Polynomial | None = None
        self.refine_: float | None = None
        self.refine_share_: float | None = None
        self.n_iter_ = 1
        if isinstance(family, LogisticFamily) and isinstance(self._regions, LogisticRegions):
            self._pool_weights(self._regions, pooled, family, folds)

    def _pool_weights(
        self, regions: LogisticRegions, pooled: Pooled, family: LogisticFamily, folds: Folds
    ) -> None:
        model = regions.pool(pooled.weights)
        if len(failed := np.flatnonzero(~regions.converged)):
            example = show(self.factorization_.regions[failed[0]])
            self._warn_unconverged(f"{len(failed)} of the regions, such as {example},")
        if self.refine is not None:
            model, self.refine_share_, self.refine_, converged = refine_pooled(
                family, folds, pooled, model, self.refine
            )
            if not converged:
                self._warn_unconverged("The refinement")
        self._model = replace(model, intercept=model.intercept + self._log_prior[:, 0])
        self.n_iter_ = regions.n_steps

    def _warn_unconverged(self, what: str) -> None:
        message = f"{what} did not converge in {self.max_iter} steps. Raise max_iter, or lower C."
        warnings.warn(message, ConvergenceWarning, stacklevel=6)

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        if self._atoms is None:
            return Inputs.raw(checked_columns(self, self.schema_, X))
        return self._table(X) if self._model else Inputs.encoded(self._table(X), self._atoms)

    def _scores(self, X: Any) -> Floats:
        inputs = self._inputs(X)
        if self._model and self._atoms:
            return self._model.scores(self._atoms, inputs)
        return self._log_prior + self._regions.pooled_evidence(inputs, self.region_weights_)

    def region_scores(self, X: Any) -> Floats:
        """Each region's evidence, ``log P(y | x[r]) - log P(y)``, before any refinement.

        Returns
        -------
        ndarray of shape (n_samples, n_regions, n_classes)
            In step with ``factorization_.regions``; 0 where a region observes nothing.
        """
        inputs = self._inputs(X)
        return self._regions.log_ratios(inputs).transpose(2, 0, 1)

    def _contributions(self) -> Contributions:
        if not (self._model and self._atoms):
            raise ValueError(
                "Contributions need the built-in solver; with estimator, use region_scores."
            )
        return Contributions(self._model, self._atoms)

    def _linear_part(self, name: str) -> tuple[Floats, Floats]:
        check_is_fitted(self)
        if not (self._model and self._atoms):
            raise AttributeError(
                f"{name} needs the built-in solver; with estimator, see submodels_."
            )
        return self._model.coefficients(self._atoms)

    @property
    def coef_(self) -> Floats:
        """The pooled weights, of shape (1 or n_classes, n_terms), in step with `term_names_`.

        For the linear basis they are in the units of X. They are exact for complete rows.
        """
        return self._linear_part("coef_")[0]

    @property
    def intercept_(self) -> Floats:
        """The pooled intercept, of shape (1 or n_classes,), with the log prior in it."""
        return self._linear_part("intercept_")[1]

    @cached_property
    def term_names_(self) -> list[str]:
        """Names such as ``age``, ``job=clerk``, ``age^2``, ``age * job=clerk`` and ``s1(age)``."""
        self._linear_part("term_names_")
        parts = self._contributions()
        return parts.model.terms.names(parts.atoms.names(self.schema_))

    @cached_property
    def submodels_(self) -> list[Any]:
        """In step with ``factorization_.regions``: fitted estimators, or `LogisticSubmodel`."""
        check_is_fitted(self)
        if isinstance(self._regions, ForeignRegions):
            return list(self._regions.models)
        return LogisticSubmodel.all_of(self._regions, self.factorization_.regions, self.term_names_)
