"""What each mechanism of AutoGECClassifier earns: its log loss with that one taken out."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pandas as pd

from benchmarks import protocol
from benchmarks.measuring import main, show
from gecpgm import AutoGECClassifier
from gecpgm.fitting.smooth import basis, cliques, nested, posterior, prior_mean


@contextmanager
def dropping(owner, method, *names):
    """Take some names out of the dictionary that a method returns."""
    original = getattr(owner, method)

    def without(*arguments):
        return {name: each for name, each in original(*arguments).items() if name not in names}

    with patch.object(owner, method, without):
        yield


def without_candidates(*names):
    original = prior_mean.PriorMean._candidates

    def without(self, learners):
        return original(self, {n: each for n, each in learners.items() if names and n not in names})

    return patch.object(prior_mean.PriorMean, "_candidates", without)


def without_relevance():
    tied = ("_LINES", "_CURVES", "_PRODUCTS")
    return patch.multiple(basis, **{n: getattr(basis, n)._replace(tie=0, own=0) for n in tied})


ABLATIONS = {
    "the whole prior mean": without_candidates,
    "naive Bayes": partial(without_candidates, "naive Bayes"),
    "the shared Gaussian": partial(without_candidates, "Gaussian, shared covariance"),
    "the Chow-Liu GEC": partial(without_candidates, "Chow-Liu tree"),
    "the class Gaussians": partial(without_candidates, "Gaussian, class covariances"),
    "relevance": without_relevance,
    "curves": lambda: dropping(basis.SmoothBasis, "additive", "curves"),
    "whitened lines": lambda: dropping(basis.SmoothBasis, "additive", "whitened lines"),
    "whitened pairs": lambda: dropping(basis.SmoothBasis, "all_pairs", "whitened pairs"),
    "bins": lambda: patch.object(basis, "_MAX_BINS", 0),
    "tested cliques": lambda: patch.object(cliques, "_ROOM", 0),
    "all pairs": lambda: patch.object(basis.SmoothBasis, "all_pairs", lambda *_: {}),
    "widening": lambda: patch.object(nested, "_MAX_WIDENINGS", 0),
    "flattening": lambda: patch.object(posterior, "_PROBIT", 0),
    "the calibrating scale": lambda: patch.object(nested, "_SCALE_PENALTY", 1e9),
}


class Without(AutoGECClassifier):
    def __init__(self, mechanism):
        super().__init__()
        self.mechanism = mechanism

    def fit(self, X, y):
        with ABLATIONS[self.mechanism]():
            return super().fit(X, y)


def _ratios(arguments, tables, *how):
    models = {name: partial(Without, name) for name in arguments.without or ABLATIONS}
    results = protocol.run({"Auto": AutoGECClassifier} | models, tables, *how, jobs=arguments.jobs)
    return protocol.summary(results, "Auto")["log loss"].loc[list(models)]


def small(arguments):
    found = {name: _ratios(arguments, own) for name, own in protocol.suites(arguments).items()}
    show(
        "Log loss without each, as a ratio to the whole model's", pd.concat(found, axis=1).round(3)
    )


def long(arguments):
    found = _ratios(arguments, protocol.long_tables(arguments.data), [protocol.LONG])
    show("The same on the long tables", found.round(3))


def _arguments(parser):
    protocol.add_arguments(parser)
    parser.add_argument("--without", nargs="*", choices=ABLATIONS, help="only these mechanisms")


if __name__ == "__main__":
    main(__doc__, [small, long], _arguments)
