"""Options that several commands share, and the objects that they stand for."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from gecpgm.common.writing import check_writable

if TYPE_CHECKING:
    from gecpgm.io import ReadOptions

Command = Callable[..., Any]

FILE = click.Path(exists=True, dir_okay=False)
SEED = click.IntRange(0, 2**32 - 1)  # what NumPy's RandomState takes
TABLE = click.Path(exists=True, allow_dash=True)  # "-" is standard input
APPROXIMATION = click.Choice(
    [
        "junction_tree",
        "bethe",
        "kikuchi",
        "tree_reweighted",
        "convex_bethe",
        "convex_kikuchi",
    ]
)
data_argument = click.argument("data", type=TABLE)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
target_option = click.option(
    "-t", "--target", required=True, metavar="COL", help="The column of labels."
)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


file_options = _together(
    click.option(
        "--separator",
        metavar="CHAR",
        help=r"The field separator, if the guess is wrong (\t for a tab).",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help='Whether the first row names the columns; if not, they are "column 1" and so on.',
    ),
    click.option(
        "--decimal",
        type=click.Choice([".", ","]),
        help="The decimal mark, if the file is ambiguous.",
    ),
    click.option("--encoding", metavar="NAME", help="The text encoding, such as cp1250."),
    click.option("--sheet", metavar="NAME", help="The workbook's sheet."),
    click.option(
        "--missing",
        multiple=True,
        metavar="TEXT",
        help="A further spelling of missing, or COL=TEXT for one column; repeatable.",
    ),
    click.option(
        "--keep-case",
        is_flag=True,
        help="Keep categories apart that differ only in case or a final full stop.",
    ),
)
column_options = _together(
    click.option(
        "--ignore", multiple=True, metavar="COL", help="A column to leave out; repeatable."
    ),
    click.option(
        "--categorical",
        multiple=True,
        metavar="COL",
        help="A column to treat as categories; repeatable.",
    ),
    file_options,
)
LEARNERS = (
    "chow-liu",
    "thin",
    "chordal",
    "network",
    "lasso",
    "clustering",
    "random",
    "interactions",
)
learner_options = _together(
    click.option(
        "--interactions",
        multiple=True,
        metavar="auto|all|N|COL,COL[,COL]",
        help="For --model auto: let it choose, keep every pair, keep at most N, or keep exactly "
        "the named pairs and triples (repeatable). --learner interactions takes N.",
    ),
    click.option(
        "--max-clique-size",
        type=click.IntRange(1),
        help="For --model auto, and --learner thin (default 4), chordal and interactions.",
    ),
    click.option(
        "--forbidden-edge",
        multiple=True,
        metavar="COL,COL",
        help="Two columns that no edge may join; repeatable. For --model auto, and --learner "
        "chow-liu, thin, chordal, network, lasso and interactions.",
    ),
    click.option(
        "--n-groups", type=click.IntRange(1), help="For clustering and random (default 2)."
    ),
    click.option(
        "--seed",
        type=SEED,
        default=0,
        help="For folds and random learners.",
    ),
)
decision_options = _together(
    click.option(
        "--positive",
        metavar="LABEL",
        help="The class to detect; by default the model's own, or else the rarer of two. With "
        "neither it nor a threshold, signs, effects and points are of the class that sorts last.",
    ),
    click.option(
        "--threshold",
        type=click.FloatRange(0, 1, min_open=True, max_open=True),
        help="Predict the positive class from this probability on, in place of the likeliest.",
    ),
)
weight_option = click.option(
    "--weight", metavar="COL", help="A column of row weights; not a feature."
)
model_options = _together(
    click.option(
        "--model",
        type=click.Choice(["auto", "gec", "bayes"]),
        default="auto",
        help="AutoGECClassifier, GECClassifier or CliqueBayesClassifier.",
    ),
    click.option(
        "--monotone",
        multiple=True,
        metavar="COL=+1|-1",
        help="For --model auto and two classes: as COL rises, the probability of the positive "
        "class never falls (+1) or never rises (-1); repeatable.",
    ),
    click.option(
        "--offset",
        metavar="COL",
        help="For --model auto and two classes: a column of known log odds of the positive "
        "class, which the model adds to; not a feature. Later tables need it too.",
    ),
    click.option("--structure", type=FILE, help="A structure file. Auto keeps it if it helps."),
    click.option(
        "--learner",
        type=click.Choice([*LEARNERS, "independent", "full"]),
        help="A learner to find the structure from the data.",
    ),
    learner_options,
    click.option(
        "--approximation",
        type=APPROXIMATION,
        help="For gec and bayes: how a loopy graph becomes regions.",
    ),
    click.option(
        "--basis", type=click.Choice(["linear", "quadratic", "spline", "smooth"]), help="For gec."
    ),
    click.option(
        "--time-budget",
        type=click.FloatRange(0, min_open=True),
        metavar="SECONDS",
        help="For auto.",
    ),
    click.option(
        "--group",
        metavar="COL",
        help="A column whose equal values stay in one fold; not a feature.",
    ),
    weight_option,
    click.option(
        "--class-weight",
        multiple=True,
        metavar="balanced|LABEL=WEIGHT",
        help="Give every class the same total weight, or weigh one class's rows (repeatable).",
    ),
    click.option("--jobs", type=int, help="For auto and gec: threads; -1 is one a core."),
    click.option(
        "--scheduler",
        metavar="ADDRESS",
        help="Make auto's passes over a long table, or fit gec's regions, on this Dask cluster.",
    ),
    click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
)


def read_options(settings: dict[str, Any]) -> ReadOptions:
    from gecpgm.io import ReadOptions

    names = ("decimal", "encoding", "sheet", "missing", "keep_case", "header")
    given = {name: settings[name] for name in names}
    separator = "\t" if settings["separator"] == r"\t" else settings["separator"]
    return ReadOptions(separator, **given)


def check_output(output: str, *inputs: str | None) -> None:
    """Raise an error if `output` cannot be written, or is one of the input files."""
    check_writable(output)
    if not os.path.isfile(output):
        return
    for source in inputs:
        if source not in (None, "-") and os.path.samefile(output, str(source)):
            raise ValueError(
                f"{output} is also an input, which writing would destroy. Choose another name."
            )


def picture_kind(picture: str, *inputs: str) -> str:
    """Return the kind of image that --plot names, such as "png", once it can be written."""
    check_output(picture, *inputs)
    if (kind := os.path.splitext(picture)[1].lower()[1:]) not in ("png", "svg", "pdf"):
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf; got {picture}.")
    return kind
