"""Declaring a command, the flags that several share, and writing a command's output."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING, Any

import click

from gecpgm.common.writing import atomic_write, check_writable

if TYPE_CHECKING:
    from gecpgm.io import ReadOptions


class Flags(SimpleNamespace):
    """A command's arguments and flags, by name. Those below are None if it does not take them."""

    by: Any = None
    group: Any = None
    offset: Any = None
    output: Any = None
    plot: Any = None
    weight: Any = None

    def given(self, *names: str) -> dict[str, Any]:
        """Return those of the named flags that have a value."""
        return {name: vars(self)[name] for name in names if vars(self).get(name) not in (None, ())}

    def read_options(self) -> ReadOptions:
        from gecpgm.io import ReadOptions

        names = ("decimal", "encoding", "sheet", "missing", "keep_case", "header")
        return ReadOptions(
            "\t" if self.separator == r"\t" else self.separator, **self.given(*names)
        )


def command(*parameters: click.Parameter) -> Callable[[Callable[[Flags], None]], click.Command]:
    """Make a command of a function of `Flags`. Its outputs are checked before any work starts."""

    def decorate(function: Callable[[Flags], None]) -> click.Command:
        def run(**values: Any) -> None:
            flags = Flags(**values)
            inputs = [values[p.name or ""] for p in parameters if isinstance(p.type, click.Path)]
            for output in {flags.output, flags.plot} - {None}:
                _check_output(output, [*inputs, *values.get("evidence", ())])
            if flags.plot and _picture_kind(flags.plot) not in ("png", "svg", "pdf"):
                raise ValueError(
                    f"--plot needs a name that ends in .png, .svg or .pdf; got {flags.plot}."
                )
            function(flags)

        return click.command(function.__name__, params=[*parameters], help=function.__doc__)(run)

    return decorate


def option(usage: str, text: str, kind: Any = None, **settings: Any) -> click.Option:
    """Declare a flag by its usage, such as "-o --output FILE". A final "..." lets it repeat.

    `kind` is a type of click's, a list of choices, or bool for a switch.
    """
    words = usage.removesuffix("...").split()
    spellings = [word for word in words if word.startswith("-")]
    if usage.endswith("..."):
        text, settings["multiple"] = f"{text} Repeatable.", True
    if kind is bool:
        settings["is_flag"] = True
    else:
        settings["type"] = click.Choice(kind) if isinstance(kind, list) else kind
    metavar = " ".join(words[len(spellings) :]) or None
    return click.Option(spellings, help=text, metavar=metavar, **settings)


FILE = click.Path(exists=True, dir_okay=False)
TABLE = click.Path(exists=True, allow_dash=True)  # "-" is standard input
SEED = click.IntRange(0, 2**32 - 1)  # what NumPy's RandomState takes
COUNT = click.IntRange(1)
SHARE = click.FloatRange(0, 1, min_open=True, max_open=True)
SECONDS = click.FloatRange(0, min_open=True)
APPROXIMATIONS = [
    "junction_tree",
    "bethe",
    "kikuchi",
    "tree_reweighted",
    "convex_bethe",
    "convex_kikuchi",
]
# The name of each learner's class in `gecpgm.discovery`.
LEARNERS = {
    "chow-liu": "ChowLiu",
    "thin": "ThinJunctionTree",
    "chordal": "ChordalSearch",
    "network": "NetworkSearch",
    "lasso": "GraphicalLasso",
    "clustering": "FeatureClustering",
    "random": "RandomPartitions",
    "interactions": "InteractionSearch",
}
LEARNER_HELP = f"How to learn the structure: in order, {', '.join(LEARNERS.values())}."

DATA = click.Argument(["data"], type=TABLE)
MODEL = click.Argument(["model"], type=FILE)
JSON = option("--json", "Print the results in full as JSON, in place of text.", bool)
TARGET = option("-t --target COL", "The column of labels.", required=True)
OTHER_TARGET = option("-t --target COL", "The column of labels, if not named as in training.")
MODEL_OUTPUT = option("-o --output MODEL", "The model file to write.", required=True)
OUTPUT = option("-o --output FILE", "Write here, in place of standard output.")
WEIGHT = option("--weight COL", "A column of row weights of 0 or more; not a feature.")
FILE_FLAGS = [
    option("--separator CHAR", r"The field separator, if the guess is wrong (\t for a tab)."),
    option(
        "--header/--no-header",
        'Whether the first row names the columns; if not, they are "column 1" and so on.',
        default=None,
    ),
    option("--decimal", "The decimal mark, if the file is ambiguous.", [".", ","]),
    option("--encoding NAME", "The text encoding, such as cp1250, if it is not detected."),
    option("--sheet NAME", "The workbook's sheet, if several hold tables."),
    option("--missing TEXT...", "A further spelling of missing, or COL=TEXT for one column."),
    option("--keep-case", "Keep categories apart that differ in case or a final full stop.", bool),
]
COLUMN_FLAGS = [
    option("--ignore COL...", "A column to leave out."),
    option("--categorical COL...", "A column to treat as categories, such as one of digit codes."),
    *FILE_FLAGS,
]
LEARNER_FLAGS = [
    option(
        "--interactions auto|all|N|COL,COL[,COL]...",
        "For --model auto. The default, auto, keeps those that pass a test, or all pairs if they "
        "clearly help; all keeps every pair; N keeps up to N, and 0 is additive. Or name exactly "
        "the pairs and triples, quoting names as in CSV. --learner interactions takes N.",
    ),
    option(
        "--max-clique-size",
        "The most columns in a clique of the junction tree. For --model auto, and --learner thin "
        "(default 4), chordal and interactions.",
        COUNT,
    ),
    option(
        "--forbidden-edge COL,COL...",
        "Two columns that never interact. For --model auto, and --learner chow-liu, thin, chordal, "
        "network, lasso and interactions.",
    ),
    option(
        "--n-groups", "How many groups --learner clustering or random makes (default 2).", COUNT
    ),
    option("--seed", "The seed of the folds and of random learners.", SEED, default=0),
]
DECISION_FLAGS = [
    option(
        "--positive LABEL",
        "The class to detect; by default the model's own, or else the rarer of two. With neither "
        "it nor a threshold, signs, offsets, effects and points are of the class that sorts last.",
    ),
    option(
        "--threshold",
        "Predict the positive class from this probability on, and otherwise the likeliest other. "
        "It overrides the model's own.",
        SHARE,
    ),
]
MODEL_FLAGS = [
    option(
        "--model",
        "AutoGECClassifier, GECClassifier or CliqueBayesClassifier.",
        ["auto", "gec", "bayes"],
        default="auto",
    ),
    option(
        "--monotone COL=+1|-1...",
        "For --model auto and two classes: as COL rises, the probability of the positive class "
        "never falls (+1) or never rises (-1).",
    ),
    option(
        "--offset COL",
        "For --model auto and two classes: a column of known log odds of the positive class, which "
        "the model adds to; not a feature. Later tables need it too.",
    ),
    option("--structure", "A structure file, as `learn` writes. Auto keeps it if it helps.", FILE),
    option(
        "--learner",
        f"{LEARNER_HELP} independent joins no columns, and full joins them all.",
        [*LEARNERS, "independent", "full"],
    ),
    *LEARNER_FLAGS,
    option("--approximation", "For gec and bayes: how a graph becomes regions.", APPROXIMATIONS),
    option(
        "--basis",
        "For gec: the terms of each region's sub-model.",
        ["linear", "quadratic", "spline", "smooth"],
    ),
    option("--time-budget SECONDS", "For auto: roughly how long a fit may take.", SECONDS),
    option("--group COL", "A column whose equal values stay in one fold; not a feature."),
    WEIGHT,
    option(
        "--class-weight balanced|LABEL=WEIGHT...",
        "Give every class the same total weight, or weigh one class's rows. It multiplies the row "
        "weights in fitting, but not in the printed scores.",
    ),
    option("--jobs", "For auto and gec: the number of threads; -1 is one a core.", int),
    option(
        "--scheduler ADDRESS",
        "Make auto's passes over a long table, or fit gec's regions, on this Dask cluster.",
    ),
    option("-q --quiet", "Show no progress.", bool),
]


def _check_output(output: str, inputs: Sequence[str | None]) -> None:
    check_writable(output)
    files = [path for path in inputs if path and path != "-" and os.path.exists(path)]
    if os.path.isfile(output) and any(os.path.samefile(output, path) for path in files):
        raise ValueError(
            f"{output} is also an input, which writing would destroy. Choose another name."
        )


def _picture_kind(path: str) -> str:
    return os.path.splitext(path)[1].lower()[1:]


def say(message: str) -> None:
    """Print to standard error, which takes everything but the data."""
    click.echo(message, err=True)


@contextmanager
def writing(output: str | None) -> Iterator[IO[bytes]]:
    """Yield the named file, which appears once it is whole, or standard output for None or "-"."""
    is_file = output not in (None, "-")
    with atomic_write(str(output)) if is_file else nullcontext(sys.stdout.buffer) as file:
        yield file
        file.flush()


def write(content: bytes, output: str | None) -> None:
    with writing(output) as file:
        file.write(content)
    if output not in (None, "-"):
        say(f"Wrote {output}.")


def write_picture(draw: Callable[[], Any], path: str) -> None:
    from gecpgm.plot.style import image_bytes, off_screen

    with off_screen():
        write(image_bytes(draw(), _picture_kind(path)), path)
