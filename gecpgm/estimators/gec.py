"""The graphical ensemble classifier."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from gecpgm.common.messages import check_choice, check_integer, check_positive
from gecpgm.common.types import (
    Categorical,
    ClassWeight,
    Column,
    CrossValidation,
    Floats,
    Seed,
    TableLike,
)
from gecpgm.data import Sample, encode_sample
from gecpgm.data.columns import read_columns
from gecpgm.data.distributions import Distributions
from gecpgm.data.drawing import name_of
from gecpgm.data.repeats import independent
from gecpgm.data.sample import checked_columns, read_groups, read_labels
from gecpgm.discovery.resolution import StructureChoice, resolve
from gecpgm.estimators.base import AdditiveClassifier
from gecpgm.estimators.collapse import warn_of_collapse
from gecpgm.estimators.structured import HasStructure
from gecpgm.estimators.weighing import tuning_folds
from gecpgm.fitting.bands import bands_of
from gecpgm.fitting.ensemble.fitting import (
    Fit,
    Pooling,
    Source,
    check_pooling,
    fit_ensemble,
    refine_smoothly,
    refine_terms,
    score_held_out,
)
from gecpgm.fitting.ensemble.model import Ensemble
from gecpgm.fitting.expansion import Expansion
from gecpgm.fitting.folds import Folds, Given
from gecpgm.fitting.purity import purified
from gecpgm.fitting.refitting import refitting
from gecpgm.fitting.smooth.basis import learn_functions
from gecpgm.fitting.smooth.rules import Rules
from gecpgm.fitting.solvers.newton import temper
from gecpgm.fitting.submodels.fitter import FittedRegions, RegionFitter, Rows, SolverSettings
from gecpgm.fitting.submodels.foreign import (
    ForeignRegions,
    Inputs,
    SubmodelChoice,
    choose_models,
    fit_foreign,
)
from gecpgm.fitting.submodels.smooth import fit_smooth
from gecpgm.inspection.base import HasCoefficients
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.functions import BasisFunctions
from gecpgm.model.outputs import per_class
from gecpgm.model.terms import Basis, BasisName
from gecpgm.structure import Factorization
from gecpgm.structure.region import Region, show
from gecpgm.structure.regions.convexity import shortfall
from gecpgm.structure.regions.named import Approximation
from gecpgm.structure.triangulation.junction import exact_tree

_SPLINE_COSINES = 6  # three humps


class GECClassifier(HasStructure, AdditiveClassifier, HasCoefficients):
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
    approximation : str or callable
        How a graph, given or learned, becomes regions: "junction_tree", "tree_reweighted",
        "convex_bethe", "convex_kikuchi", "bethe" or "kikuchi". The last two can collapse where
        features depend strongly. A callable takes a networkx graph and returns a structure.
        Groups and clique trees are approximated too; a `Factorization` is refused.
    class_node : hashable, optional
        The class's node, if the graph holds it. Falls back to ``y.name``.
    estimator : classifier, callable or dict, optional
        A scikit-learn classifier for every region, or a function or a dict from a region
        to one. One without probabilities is calibrated. By default the built-in logistic
        solver, to which `basis`, `C` and `refine` belong.
    encode : bool
        False hands `estimator` the user's own columns, such as raw text.
    basis : {"linear", "quadratic", "spline", "smooth"}
        "quadratic" adds squares and products inside a region; "spline" adds those and
        smooth main effects. A region whose products need over 2 GiB is refused. "smooth"
        gives each feature of a region a smooth function under a learned penalty, and each
        pair and triple in it one too if it passes a test.  It needs no `C`,
        `standardize`, `tol` or `max_iter`, and a number for `refine` multiplies its penalties.
    C : float or list of float
        As in ``LogisticRegression``. A list is tuned by cross-validating the pooled model.
    pooling : {"exact", "tempered", "stacked", "balanced"}
        The counts as they are; times one scale; a weight a region, shrunk toward the scaled
        counts; or new counts that still count each feature once, which `factorization_` then
        holds. All but the first are learned out of fold.
    refine : float or "cv", optional
        Refit all weights jointly, with this penalty on their distance from the pooled
        weights: a large one changes nothing. "cv" learns the penalty, and the share of the
        pooled weights to keep, from the marginal likelihood of their out-of-fold evidence.
    standardize : bool
        Scale numeric columns to unit variance, so that the penalty treats them alike.
    categorical_features : "from_dtype", list of columns or boolean mask
        Strings, categories and booleans are always categorical; this names more.
    class_weight : dict or "balanced", optional
        Acts once on the pooled model, however many regions there are. If it is None, an
        `estimator`'s own class weights or priors act, once, through the pooled prior.
    tol : float
        Roughly the error that the solver leaves in a standardised weight.
    max_iter : int
        Newton steps.
    cv : int, splitter or list of splits
        An integer is stratified, and keeps together `groups` and the copies of a row.
    scoring : str or callable
        What a list of `C` is tuned for.
    n_jobs : int, optional
        Batches of regions go through joblib: threads, unless a backend is configured.
    random_state : int, RandomState or Generator, optional
        Shuffles the folds, and seeds learners and sub-models that have no seed. None is a
        fixed shuffle.
    verbose : int
        Show a progress bar.

    Attributes
    ----------
    classes_, class_prior_ : ndarray of shape (n_classes,)
        The prior includes the weights.
    class_shares_ : ndarray of shape (n_classes,)
        Each class's share of the training rows: with `sample_weight`, but without `class_weight`.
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
        structure: StructureChoice = None,
        *,
        approximation: Approximation = "junction_tree",
        class_node: Column = None,
        estimator: SubmodelChoice = None,
        encode: bool = True,
        basis: BasisName = "linear",
        C: float | Sequence[float] = 1.0,
        pooling: Pooling = "exact",
        refine: float | Literal["cv"] | None = None,
        standardize: bool = False,
        categorical_features: Categorical = "from_dtype",
        class_weight: ClassWeight = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        cv: CrossValidation = 5,
        scoring: str | Callable[..., float] = "neg_log_loss",
        n_jobs: int | None = None,
        random_state: Seed = None,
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

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Find the regions, fit their sub-models, and pool them.

        It warns if the result does worse than the class prior, or if tempering silences it.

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
            _, folds, inputs = self._fit(X, y, sample_weight, groups)
            self._warn_of_collapse(self.ensemble_, self.scale_, folds, inputs, stacklevel=4)
        return self

    def fit_held_out(self, X: Any, y: Any) -> Floats:
        """Fit, and return each row's out-of-fold evidence (rows, classes), or 0 if it has none.

        :meta private:
        """
        with refitting(self):
            fit, folds, inputs = self._fit(X, y, None, None, hold_out=True)
        held_out = np.zeros((len(folds.sample), folds.sample.n_classes))
        if folds.splits:
            evidence = fit.held_out(folds)
            held_out[folds.rows] = per_class(evidence).T
            if shortfall(self.factorization_):  # the caller tempers, which may not mend this
                scale = temper(evidence, folds.log_prior, folds.targets)
                tempered = replace(fit.ensemble, region_weights=scale * self.region_weights_)
                self._warn_of_collapse(tempered, scale, folds, inputs, stacklevel=6)
        return held_out

    def _warn_of_collapse(
        self, ensemble: Ensemble, scale: float, folds: Folds, inputs: Any, stacklevel: int
    ) -> None:
        warn_of_collapse(
            lambda rows: ensemble.scores(inputs.take(rows)),
            folds.sample,
            self.class_prior_,
            self.factorization_,
            scale,
            'Use pooling="tempered" or "stacked".',
            stacklevel,
        )

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, hold_out: bool = False
    ) -> tuple[Fit, Folds, Any]:
        Cs = self._check_arguments()
        self.schema_, self.classes_, sample = encode_sample(
            self,
            X,
            y,
            sample_weight,
            self.categorical_features,
            self.class_weight,
            keep_text=not self.encode,
        )
        self._keep_classes(name_of(y), sample)
        regions = self._find_regions(sample)
        folds = Folds(sample, [])
        if hold_out or len(Cs) > 1 or self.pooling != "exact" or self.refine == "cv":
            if groups is not None:
                every = read_groups(groups, len(read_labels(y)))
                sample = replace(sample, groups=np.asarray(every)[sample.rows])
            folds = tuning_folds(self.cv, sample, Given(X, y, groups), self.random_state)
        check_pooling(self.pooling, regions, folds)
        counts = np.array(self.factorization_.counting_numbers)
        if self.estimator is not None:
            source = self._foreign_source(X, folds.sample, regions)
        elif self.basis == "smooth":
            source = self._smooth_source(folds.sample, regions, counts)
        else:
            source = self._logistic_source(folds.sample, regions)
        judge = partial(score_held_out, self.scoring, self.classes_)
        fit = fit_ensemble(source, regions, counts, Cs, self.pooling, folds, judge, self.verbose)
        if self.refine is not None and source.refinement is not None:
            penalty = None if self.refine == "cv" else float(self.refine)
            fit = fit.refined_by(source.refinement, penalty, folds)
        if (shift := fit.regions.prior_shift) is not None and self.class_weight is None:
            self.class_prior_ = self.class_prior_ * shift / (self.class_prior_ @ shift)
            fit = fit._replace(ensemble=replace(fit.ensemble, class_prior=self.class_prior_))
        inputs = source.inputs
        del source  # it holds the functions' values, whose memory the bands can use
        self._keep(fit, sample)
        if self.additive_model_ is not None:
            distributions = Distributions.learn(sample, self.schema_, X)
            self.distributions_ = distributions.with_scores(self.additive_model_.scores, sample)
            self.bands_ = bands_of(self.additive_model_, sample, fit.prior_variances())
        return fit, folds, inputs

    def _check_arguments(self) -> list[float]:
        """Raise an error for arguments that are wrong or clash, and return the values of C."""
        given: Any = self.C
        Cs = list(given) if np.ndim(given) == 1 and len(given) else [given]
        for C in Cs:
            check_positive("C", C)
        check_choice("basis", self.basis, get_args(BasisName))
        check_choice("pooling", self.pooling, get_args(Pooling))
        check_positive("tol", self.tol, zero=True)
        check_integer("max_iter", self.max_iter)
        if isinstance(self.refine, numbers.Real):
            check_positive("refine", self.refine)
        else:
            check_choice("refine, if not a number,", self.refine, (None, "cv"))
        if self.estimator is None and not self.encode:
            raise ValueError(
                "encode=False needs an estimator: the built-in solver takes numbers only."
            )
        is_set = {"basis": self.basis != "linear", "C": Cs != [1.0], "refine": self.refine}
        if self.estimator is not None and (name := next(filter(is_set.get, is_set), None)):
            raise ValueError(
                f"{name} belongs to the built-in solver, so it clashes with estimator."
            )
        if self.basis == "smooth" and is_set["C"]:
            raise ValueError('basis="smooth" learns a penalty for each term, so it clashes with C.')
        return [float(C) for C in Cs]

    def _smooth_source(self, sample: Sample, regions: list[Region], counts: Floats) -> Source:
        functions = learn_functions(sample, self.schema_.dates, indicate_missing=False)
        data = Expansion(independent(sample), functions)
        return Source(
            lambda rows, _, verbose: fit_smooth(regions, counts, data, rows, self.n_jobs, verbose),
            sample.table,
            partial(refine_smoothly, data, Rules.within(regions)),
        )

    def _logistic_source(self, sample: Sample, regions: list[Region]) -> Source:
        n_cosines = _SPLINE_COSINES if self.basis == "spline" else 0
        functions = BasisFunctions.learn(
            sample, standardize=self.standardize, n_cosines=n_cosines, dates=self.schema_.dates
        )
        fitter, labelled = RegionFitter(Expansion(sample, functions)), self.factorization_.regions
        basis = Basis.named(self.basis, functions)
        listed = fitter.list_terms(regions, basis, lambda r: show(labelled[r]))

        def fit(rows: Rows, C: float, verbose: int) -> FittedRegions[Any]:
            settings = SolverSettings(1 / C, self.tol, self.max_iter)
            return fitter.fit(listed, settings, rows, self.n_jobs, verbose)

        refinement = partial(refine_terms, fitter.data, listed, self.tol, self.max_iter)
        return Source(fit, sample.table, refinement)

    def _foreign_source(self, X: Any, sample: Sample, regions: list[Region]) -> Source:
        models = choose_models(self.estimator, self.factorization_.regions, self.random_state)
        if self.encode:
            functions = BasisFunctions.learn(sample, standardize=self.standardize)
            inputs = Inputs.encoded(sample.table, functions)
        else:  # the user's own sub-models read the levels themselves
            inputs = Inputs.raw(read_columns(X)).take(sample.rows)
            self.schema_ = replace(self.schema_, levels=(None,) * len(self.schema_.labels))

        def fit(rows: Rows, C: float, verbose: int) -> FittedRegions[Any]:
            chosen = inputs.take(rows), sample.take(rows)
            return fit_foreign(models, regions, *chosen, self.classes_, self.n_jobs, verbose)

        return Source(fit, inputs)

    def _find_regions(self, sample: Sample) -> list[Region]:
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
        return resolved.regions(self.schema_)

    def _keep(self, fit: Fit, sample: Sample) -> None:
        self.ensemble_, self.C_, self.scale_ = fit.ensemble, fit.C, fit.scale
        if self.pooling == "balanced":
            learned = zip(self.factorization_.regions, self.region_weights_, strict=True)
            self.factorization_ = Factorization(learned)
            self.clique_tree_ = exact_tree(self.factorization_)
        if self.basis == "smooth":
            purification = purified(self._additive_model("smooth"), sample).purification
            self.ensemble_ = replace(fit.ensemble, purification=purification)
        self.cv_scores_ = np.array(fit.cv_scores) if fit.cv_scores else None
        self.refine_ = None if fit.refined is None else fit.refined.penalty
        self.n_iter_ = fit.regions.n_steps
        if failed := fit.regions.unconverged:
            example = show(self.factorization_.regions[failed[0]])
            self._warn_unconverged(f"{len(failed)} of the regions, such as {example},")
        if fit.refined is not None and not fit.refined.converged:
            self._warn_unconverged("The refinement")

    def _warn_unconverged(self, what: str) -> None:
        message = f"{what} did not converge in {self.max_iter} steps. Raise max_iter, or lower C."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)

    @property
    def region_weights_(self) -> Floats:
        return self.ensemble_.region_weights

    @property
    def refine_share_(self) -> float | None:
        return None if self.refine_ is None else self.ensemble_.share

    @property
    def additive_model_(self) -> AdditiveModel | None:  # type: ignore[override]
        return self.ensemble_.additive_model

    def _inputs(self, X: Any) -> Any:
        check_is_fitted(self)
        submodels = self.ensemble_.submodels
        if not isinstance(submodels, ForeignRegions):
            return self._table(X)
        if submodels.functions is None:
            return Inputs.raw(checked_columns(self, self.schema_, X))
        return Inputs.encoded(self._table(X), submodels.functions)

    def _scores(self, X: Any) -> Floats:
        inputs = self._inputs(X)
        return self.ensemble_.scores(inputs)

    def region_scores(self, X: TableLike) -> Floats:
        """Return each region's evidence, ``log P(y | x[r]) - log P(y)``, before any refinement.

        Returns
        -------
        ndarray of shape (n_samples, n_regions, n_classes)
            In step with ``factorization_.regions``; 0 where a region observes nothing.
        """
        inputs = self._inputs(X)
        return self.ensemble_.submodels.log_ratios(inputs).transpose(2, 0, 1)

    @cached_property
    def submodels_(self) -> list[Any]:
        """Fitted estimators or `LogisticSubmodel`, one for each of ``factorization_.regions``."""
        check_is_fitted(self)
        submodels = self.ensemble_.submodels
        if isinstance(submodels, ForeignRegions):
            return list(submodels.models)
        return submodels.describe(self.factorization_.regions, self.schema_)
