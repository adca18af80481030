"""The classifier that needs no arguments."""

from __future__ import annotations

import numbers
import warnings
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm

from gecpgm.common.messages import check_positive, listing
from gecpgm.common.types import (
    TINY,
    Bools,
    Categorical,
    ClassWeight,
    Column,
    CrossValidation,
    Floats,
    Ints,
    Seed,
    TableLike,
)
from gecpgm.data import Sample
from gecpgm.data.chunks import Chunks
from gecpgm.data.repeats import (
    split_counts,
)
from gecpgm.data.sample import require_y
from gecpgm.discovery.constraints import Edges
from gecpgm.discovery.resolution import (
    Resolved,
    StructureChoice,
    is_learner,
    resolve,
    resolve_given,
)
from gecpgm.estimators.offsets import (
    Adjustable,
    Offset,
)
from gecpgm.estimators.request import Interactions, MonotonicConstraints, Request, checked_signs
from gecpgm.estimators.structured import HasInteractions
from gecpgm.estimators.weighing import Training, Weighed, as_informative, folds_for, is_automatic
from gecpgm.fitting.folds import Given, HeldOut
from gecpgm.fitting.refitting import refitting
from gecpgm.fitting.resources import Deadline, each_task, one_blas_thread
from gecpgm.fitting.sizes import learning_rows, within_memory
from gecpgm.fitting.smooth.all_rows import fitted_to_all_rows
from gecpgm.fitting.smooth.finishing import Finished, finished
from gecpgm.fitting.smooth.nested import ALL_PAIRS, NestedFit, Nesting, without_idle_columns
from gecpgm.fitting.smooth.prior_mean import MAX_ROWS
from gecpgm.inspection.path import Tests, candidates_table, path_table
from gecpgm.model.additive import AdditiveModel
from gecpgm.model.contributions import Contributions
from gecpgm.structure import as_graph
from gecpgm.structure.region import Region

# Shares of the time that is left: for fitting, before purifying and the bands; and for a long
# table's drawn rows, before the pass over all of them.
_FITTING_SHARE, _DRAWN_SHARE = 0.9, 0.65


class AutoGECClassifier(HasInteractions, Adjustable):
    """Learn the few interactions that classification needs, and a smooth function for each.

    It takes a raw frame and needs no argument. The result is one additive model, whose
    graph has an edge exactly where two columns interact, and which `explain` reads out
    exactly. A few cheap GECs are its prior mean, and the marginal likelihood learns how far
    each feature may correct them. A pair or a triple enters only if it passes a test. All
    pairs enter together only if held-out rows show that they clearly pay. A column or a curve
    that the rows speak against is left out, and later tables need not have such a column.

    A number may also have steps and codes, and a date cycles, if they pass the same test. Lines
    level off past 2 sigma, and a missing value is evidence in a column that had some in
    training. In any other column it is imputed from the rest of the row.

    Parameters
    ----------
    structure : optional
        One more GEC for the prior mean, in any form that `GECClassifier` takes. Its
        interactions are kept, untested, if they lower the held-out loss.
    interactions : "auto", "all", int or list of tuples
        "all" keeps every pair (in a very wide table, of its most relevant columns).
        An integer takes up to that many pairs and triples by their log Bayes factors, passed
        or not, so 0 is additive. A list of pairs and triples of columns gives exactly those.
    max_clique_size : int, optional
        The largest clique of `clique_tree_`, fill edges included.
    forbidden_edges : list of pairs, optional
        Columns that must not interact.
    monotonic_cst : dict or array of shape (n_features,), optional
        For two classes. With 1, the probability of ``classes_[1]`` never falls as that column
        rises, in any row; with -1 it never rises; 0 leaves it free. The weights are fitted under
        the constraints, and `fit` warns of one that the rows clearly contradict. A sign that they
        already meet changes nothing.
    class_node, categorical_features, class_weight
        As in `GECClassifier`.
    cv : "auto", int, splitter or list of splits
        The rows that score each fit. "auto" leaves out one row at a time, with its copies.
        With `groups`, or over 2,000 rows, it is as few of five folds as hold out 2,000 rows.
    time_budget : float, optional
        Seconds. When they run out, the best model so far is kept; there is always one. It
        may lack some that `interactions` asks for.
    n_jobs : int, optional
        The folds of the prior mean go through joblib: threads, unless a backend is configured.
        The passes over a long table use threads.
    random_state : int, RandomState or Generator, optional
        Shuffles the folds, and draws a long table's rows. None is a fixed shuffle.
    verbose : int
        Show progress.

    Attributes
    ----------
    classes_, class_prior_, class_shares_ : ndarray of shape (n_classes,)
        As in `GECClassifier`.
    path_ : pandas.DataFrame
        A row for each nested fit, simplest first: ``n_interactions``, ``largest_clique``,
        the held-out log ``loss``, its ``name``, and whether it was ``chosen``.
    candidates_ : pandas.DataFrame
        A row for each GEC of the prior mean: its ``name``, its own out-of-fold log ``loss``
        and ``accuracy``, and the ``weight`` of its evidence in the chosen fit.
    scale_ : float
        What the chosen fit's evidence is multiplied by, to calibrate it.
    cv_loss_, cv_accuracy_ : float
        The chosen fit's, held out, and without class weights. All the rows chose the variances,
        the columns and the interactions, so these flatter it a little. On a long table they are
        measured on drawn rows, before the weights have seen the others, and so understate it.
    feature_importances_ : ndarray of shape (n_features,)
        The deviation of each feature's contribution on the training rows, with an even share
        of each of its interactions, scaled to sum to 1.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.RandomState(0)
    >>> X = rng.normal(size=(600, 6))
    >>> y = X[:, 0] + 2 * X[:, 1] * X[:, 4] + rng.logistic(size=600) > 0
    >>> AutoGECClassifier().fit(X, y).interactions_
    [(1, 4)]
    """

    additive_model_: AdditiveModel

    def __init__(
        self,
        structure: StructureChoice = None,
        *,
        interactions: Interactions = "auto",
        max_clique_size: int | None = None,
        forbidden_edges: Edges | None = None,
        monotonic_cst: MonotonicConstraints = None,
        class_node: Column = None,
        categorical_features: Categorical = "from_dtype",
        class_weight: ClassWeight = None,
        cv: CrossValidation | Literal["auto"] = "auto",
        time_budget: float | None = None,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.structure = structure
        self.interactions = interactions
        self.max_clique_size = max_clique_size
        self.forbidden_edges = forbidden_edges
        self.monotonic_cst = monotonic_cst
        self.class_node = class_node
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.cv = cv
        self.time_budget = time_budget
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        offset: Offset = None,
    ) -> Self:
        """Fit the additive model and then richer ones, and keep the simplest that is good enough.

        Parameters
        ----------
        X : array, pandas, polars or Dask frame, or sparse matrix of shape (n_samples, n_features)
            A Dask frame is read in passes, and never gathered. The other arguments must then be
            Dask series with the same partitions, and `cv` "auto" or a number.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            In a table that lists each cell and class once, they count observations. Otherwise
            they are scaled to the number of independent rows, and so add no confidence.
        groups : array of shape (n_samples,), optional
            Related rows. `cv` keeps them in one fold, and the more their classes agree, the
            fewer independent rows they count as.
        offset : array or column name, optional
            Known log odds of ``classes_[1]`` for each row, such as an existing score, to which
            the model adds its own. With more classes its shape is (n_samples, n_classes). The
            predict methods then take it too, and find a named column by themselves.

        Returns
        -------
        self
        """
        require_y(self, y)
        arguments = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
        self.fit_chunks(Chunks.of(arguments | {"offset": offset}))
        return self

    def fit_chunks(self, chunks: Chunks) -> HeldOut:
        """Fit to chunks of `fit`'s arguments, and return the evidence that `cv_loss_` scores.

        It holds training rows, and so is not stored on the model.

        :meta private:
        """
        if self.time_budget is not None:
            check_positive("time_budget", self.time_budget)
        deadline = Deadline.after(self.time_budget).share(_FITTING_SHARE)
        folds = partial(folds_for, self.cv, given=self._for_splitter(chunks), seed=self._seed)
        with refitting(self), one_blas_thread(), within_memory("AutoGECClassifier"):
            table = Weighed(self, replace(chunks, verbose=self.verbose), self._seed)
            self._keep_columns(table)
            request, drawn = self._request(), self._for_learning(table)
            n_rows = learning_rows(drawn, self.time_budget)
            totals = table.level_totals(self.distributions_)
            rows = Training(drawn, table.repeats, folds, n_rows, totals)
            cutoff = deadline.share(_DRAWN_SHARE if table.is_long or n_rows < len(drawn) else 1)
            chosen = self._choose(self._nesting(rows, request, cutoff))
            posterior, self.scale_, sample = chosen.posterior, chosen.scale, chosen.posterior.sample
            signs, total = chosen.stage.signs, table.total_weight
            if table.is_long or rows.is_drawn(sample):
                posterior = fitted_to_all_rows(
                    posterior, signs, table.all_rows, total, self.n_jobs, deadline
                )
            if posterior is not chosen.posterior:  # so many rows leave nothing to calibrate
                weights = sample.weights * (total / sample.weights.sum())
                self.scale_, sample = 1.0, replace(sample, weights=weights)
            self._keep(chosen, finished(posterior, self.scale_, signs, sample), table.shift)
            self.distributions_ = self.distributions_.with_scores(
                self.additive_model_.scores, drawn
            )
            self._warn_if_short_of(request, chosen)
            self.source_graph_ = None  # what a model file holds in place of a foreign learner
            if is_learner(self.structure):
                resolved = self._resolved(sample.thinned(MAX_ROWS))
                self.source_graph_ = resolved.graph or as_graph(resolved.factorization)
        return chosen.held_out.without_class_weights()

    @property
    def _makes_folds(self) -> bool:
        return is_automatic(self.cv) or isinstance(self.cv, numbers.Integral)

    def _for_splitter(self, chunks: Chunks) -> Given:
        if self._makes_folds:
            return Given()
        if chunks.names:
            raise ValueError(
                'For a table that is not in memory, cv must be "auto" or a number of folds, since '
                "a splitter needs every row. To keep related rows in one fold, give groups."
            )
        return Given(*(chunks.pieces[0].get(name) for name in ("X", "y", "groups")))

    def _keep_columns(self, table: Weighed) -> None:
        self.schema_, self.classes_ = table.schema, table.classes
        self._keep_classes(table.raw.target_name, table.given.as_whole())
        self.offset_sign_ = int(table.raw.offset is not None)
        self.offset_column_ = table.raw.offset_column
        self.distributions_ = table.distributions()

    def _for_learning(self, table: Weighed) -> Sample:
        drawn = as_informative(table.sample)
        if table.repeats.by_nature and table.counts is not None and self._makes_folds:
            return split_counts(drawn, table.counts)
        return drawn

    def _nesting(self, rows: Training, request: Request, cutoff: Deadline) -> Nesting:
        signs = checked_signs(self.monotonic_cst, self.schema_, len(self.classes_))
        return Nesting(
            rows.at_most,
            rows.preprocessor,
            self.schema_.dates,
            signs,
            replace(request.rules, monotone=frozenset(signs)),
            request.every_pair,
            None if self.structure is None else self._regions,
            partial(each_task, n_jobs=self.n_jobs),
            cutoff,
        )

    def _choose(self, nesting: Nesting) -> NestedFit:
        """Make the nested fits, and return the richest that pays, without its idle columns."""
        fits = list(tqdm(nesting, "Fitting", unit=" fits") if self.verbose else nesting)
        best = max(i for i, fit in enumerate(fits) if fit.is_kept)
        chosen = fits[best] = without_idle_columns(fits[best], nesting.cutoff)
        self.path_, self.candidates_ = path_table(fits, chosen), candidates_table(fits, chosen)
        return chosen

    @property
    def _seed(self) -> Seed:
        return 0 if self.random_state is None else self.random_state

    def _request(self) -> Request:
        if self.structure is not None and not is_learner(self.structure):
            # A mistake in it should not wait for its turn.
            resolve_given(
                self.structure, self.schema_, "junction_tree", self.class_node, self.target_name_
            )
        limits = self.interactions, self.max_clique_size, self.forbidden_edges
        return Request.read(*limits, self.schema_)

    def _resolved(self, sample: Sample) -> Resolved:
        return resolve(
            self.structure,
            sample,
            self.schema_,
            class_node=self.class_node,
            target_name=self.target_name_,
            random_state=self._seed,
        )

    def _regions(self, sample: Sample, rows: Ints) -> tuple[list[Region], Floats]:
        """Return the regions and counts of `structure`, learned on some rows if it is a learner."""
        resolved = self._resolved(sample.take(rows))
        return resolved.regions(self.schema_), np.array(resolved.factorization.counting_numbers)

    def _keep(self, chosen: NestedFit, fit: Finished, shift: Floats) -> None:
        self.additive_model_, self.bands_ = fit.model.rescaled(1, shift), fit.bands
        self.interaction_strengths_, shares = fit.strengths
        self.feature_importances_ = shares / max(shares.sum(), TINY)
        self.tests_ = Tests.of(chosen, fit.model.contributions.interactions)
        held_out = chosen.held_out.without_class_weights()
        self.cv_loss_, self.cv_accuracy_ = held_out.loss, held_out.accuracy

    def _warn_if_short_of(self, request: Request, chosen: NestedFit) -> None:
        if not chosen.posterior.solution.converged:
            warnings.warn("The weights did not converge.", ConvergenceWarning, stacklevel=4)
        held = set(
            Contributions(chosen.free.polynomial(), chosen.stage.signs.functions).interactions
        )
        labels = self.schema_.labels
        lacking = [tuple(labels[j] for j in c) for c in request.rules.only or () if c not in held]
        cut_short = request.every_pair and len(labels) > 1 and chosen.name != ALL_PAIRS
        if lacking or (cut_short and self.time_budget is not None):
            warnings.warn(
                f"The model lacks {listing(lacking) if lacking else 'some pairs'}, which "
                "interactions asks for: a column varies in too few rows, or time_budget ran out.",
                stacklevel=4,
            )
        kept = set(self.additive_model_.contributions.interactions)
        asked = held if request.every_pair else held.intersection(request.rules.only or ())
        dropped = [tuple(labels[j] for j in clique) for clique in sorted(asked - kept)]
        if dropped and chosen.posterior is not chosen.free:
            warnings.warn(
                f"The model lacks {listing(dropped)}, which interactions asks for: obeying "
                "monotonic_cst left nothing of it. Free those columns to keep it.",
                stacklevel=4,
            )
        for j, cost in chosen.costly_constraints().items():
            warnings.warn(
                f"The rows contradict the monotone constraint on {labels[j]!r}: it adds about "
                f"{cost:.3f} to the log loss, which is now {self.cv_loss_:.3f}. Check its sign.",
                stacklevel=4,
            )

    @property
    def needed_(self) -> Bools:
        """Which columns a table must have to be scored.

        :meta private:
        """
        return self.additive_model_.uses & (self.schema_.n_levels != 0)
