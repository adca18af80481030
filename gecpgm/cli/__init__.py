"""The command line. Commands import the library only when they run, so --help is quick."""

from __future__ import annotations

import sys
import warnings
from typing import Any

import click
from tqdm import tqdm

from gecpgm import __version__
from gecpgm.cli.applying import drift, export, predict, report
from gecpgm.cli.structures import infer, learn, validate
from gecpgm.cli.training import demo, evaluate, fit, recalibrate
from gecpgm.common.messages import CollapseWarning

# The library's messages name its arguments, and a command's must name its flags.
_FLAGS = {
    "max_clique_size": "--max-clique-size",
    "forbidden_edges": "the --forbidden-edge pairs",
    "in categorical_features": "with --categorical",
}
_INFER_FLAGS = {
    "Try an approximation": "Try --approximation",
    "max_iter or tol": "--max-iter or --tol",
    "The evidence": "The --evidence",
}


def _reworded(message: Any, command: str | None) -> str:
    text = str(message)
    for words, flags in (_INFER_FLAGS if command == "infer" else _FLAGS).items():
        text = text.replace(words, flags)
    return text


class _Failure(click.ClickException):
    exit_code = 2  # 1 is for a structure that `validate` finds wrong, and for drift


class _Group(click.Group):
    """The command group, which prints errors as one line and each warning once as a note."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        said: set[object] = set()

        def say(message: Any, category: type[Warning], *_: Any) -> None:
            # Every fold of a cross-validation would repeat a CollapseWarning with new figures.
            topic = category if category is CollapseWarning else str(message)
            if topic not in said:
                said.add(topic)
                with tqdm.external_write_mode(sys.stderr):  # not on a progress bar's line
                    click.echo(f"Note: {_reworded(message, ctx.invoked_subcommand)}", err=True)

        with warnings.catch_warnings():
            warnings.showwarning = say  # type: ignore[assignment]
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click exits quietly
            except OSError as error:
                if error.strerror and error.filename:
                    raise _Failure(f"{error.filename}: {error.strerror}.") from None
                raise _Failure(str(error)) from None
            except (ValueError, ImportError) as error:
                raise _Failure(_reworded(error, ctx.invoked_subcommand)) from None
            except MemoryError:
                raise _Failure("There is not enough memory. Use fewer rows or columns.") from None


_COMMANDS = demo, fit, predict, evaluate, recalibrate, report, drift, export, learn, validate, infer
_HELP = {"help_option_names": ["-h", "--help"], "show_default": True, "max_content_width": 100}


@click.group(cls=_Group, commands=list(_COMMANDS), context_settings=_HELP)
@click.version_option(__version__, prog_name="gecpgm")
def main() -> None:
    """Graphical ensemble classifiers, from a table file to predictions and a report.

    DATA is CSV, TSV, Parquet, Excel or ARFF, compressed or not, or a folder of Parquet files;
    "-" is standard input. The exit status is 2 for a mistake in the input.

    \b
    Examples:
      gecpgm demo
      gecpgm fit train.csv --target outcome -o model.gec
      gecpgm predict model.gec new.csv > predictions.csv
    """
