"""Regenerate every figure of the thesis. Each part also writes its raw results as CSV."""

from benchmarks.measuring import main
from benchmarks.thesis.artificial import figure2, figure3, learned
from benchmarks.thesis.images import figures5and6
from benchmarks.thesis.text import figure4
from benchmarks.thesis.views import figures7and8, submodels


def _arguments(parser):
    parser.add_argument("--quick", action="store_true", help="tiny runs on generated data")
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument(
        "--jobs", type=int, default=1, help="repeats at a time; submodels is timed, and ignores it"
    )


if __name__ == "__main__":
    main(
        __doc__,
        [figure2, figure3, figure4, figures5and6, figures7and8, learned, submodels],
        _arguments,
    )
