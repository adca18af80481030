"""What each mechanism of AutoGECClassifier earns: its log loss with that one taken out."""

from functools import partial
from unittest.mock import patch

import pandas as pd

from benchmarks import protocol
from benchmarks.measuring import main, show
from gecpgm import AutoGECClassifier
from gecpgm.fitting.smooth import basis, nested, posterior, prior_mean


def returning(owner, name, value):
    return lambda: patch.object(owner, name, lambda *_: value)


def setting(owner, name, value):
    return lambda: patch.object(owner, name, value)


ABLATIONS = {
    "the trusts' share of 0.6": setting(posterior, "_TRUST_SHARE", 1.0),
    "widening": setting(nested, "_MAX_WIDENINGS", 0),
    "the calibrating scale": returning(nested, "temper", 1.0),
    "the repair of held-out scores": returning(posterior, "_influence_through_variances", 0.0),
    "the prior mean": returning(prior_mean.PriorMean, "_candidates", []),
    "all pairs": returning(basis.SmoothBasis, "all_pairs", {}),
    "whitened pairs": returning(basis.SmoothBasis, "whitened_pairs", {}),
    "dropping columns and curves": setting(nested, "selected", lambda fit: fit),
}


class Without(AutoGECClassifier):
    def __init__(self, mechanism):
        super().__init__()
        self.mechanism = mechanism

    def fit(self, X, y):
        with ABLATIONS[self.mechanism]():
            return super().fit(X, y)


def _ratios(arguments, tables):
    models = {name: partial(Without, name) for name in arguments.without or ABLATIONS}
    results = protocol.run({"Auto": AutoGECClassifier} | models, tables, jobs=arguments.jobs)
    return protocol.summary(results, "Auto")["log loss"].loc[list(models)]


def small(arguments):
    found = {name: _ratios(arguments, own) for name, own in protocol.suites(arguments).items()}
    show(
        "Log loss without each, as a ratio to the whole model's", pd.concat(found, axis=1).round(3)
    )


def _arguments(parser):
    protocol.add_arguments(parser)
    parser.add_argument("--without", nargs="*", choices=ABLATIONS, help="only these mechanisms")


if __name__ == "__main__":
    main(__doc__, [small], _arguments)
