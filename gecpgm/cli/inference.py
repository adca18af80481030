"""The command for networks with tables: `gecpgm infer`."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from gecpgm.cli import options
from gecpgm.common.messages import did_you_mean, listing
from gecpgm.common.writing import atomic_write

if TYPE_CHECKING:
    from gecpgm.inference import Beliefs

States = dict[Any, list[Any]]  # of each variable, both in the order of the network's file
# The library's advice names its arguments, and the command's must name its flags.
_FLAGS = {
    "Try an approximation": "Try --approximation",
    "max_iter or tol": "--max-iter or --tol",
    "The evidence": "The --evidence",
}


@click.command()
@click.argument("network", type=options.FILE)
@click.option(
    "-e",
    "--evidence",
    multiple=True,
    metavar="NAME=STATE|FILE",
    help="An observed variable, or a UAI evidence file; repeatable.",
)
@click.option("--variable", multiple=True, metavar="NAME", help="Print only this one; repeatable.")
@click.option(
    "--approximation",
    type=click.Choice([*options.APPROXIMATION.choices, "auto"]),
    help="The regions; by default it is exact. auto is as exact as time allows.",
)
@click.option("--time-budget", type=click.FloatRange(0, min_open=True), help="In seconds.")
@click.option(
    "--likelihood",
    multiple=True,
    metavar="NAME=L1,L2,...",
    help="Soft evidence: a number for each state, in the file's order; repeatable.",
)
@click.option(
    "--marginal-map",
    is_flag=True,
    help="Find the most probable state of each --variable together, with the rest summed out.",
)
@click.option("--most-probable", is_flag=True, help="Find the most probable joint state.")
@click.option(
    "--damping",
    type=click.FloatRange(0, 1, max_open=True),
    help="The share of each old message that is kept.",
)
@click.option("--tol", type=click.FloatRange(0), help="How far converged regions may differ.")
@click.option("--max-iter", type=click.IntRange(1), help="The most sweeps over the regions.")
@click.option(
    "--uai",
    type=click.Choice(["PR", "MAR", "MAP"]),
    help="Print a UAI result: log10 Z, the marginals or the most probable state.",
)
@click.option("-o", "--output", metavar="FILE", help="Write the --uai result to this file.")
@click.option(
    "--plot",
    "picture",
    metavar="FILE",
    help="Draw the errors of approximations to a .png, .svg or .pdf.",
)
@click.option(
    "--compare",
    type=options.APPROXIMATION,
    multiple=True,
    help="An approximation for --plot; repeatable. By default bethe, kikuchi and tree_reweighted.",
)
@options.json_option
def infer(network: str, picture: str | None, as_json: bool, **settings: Any) -> None:
    """Find a network's marginals, log Z or most probable state.

    NETWORK is a BIF, XMLBIF, NET or UAI file, compressed or not.

    \b
    Examples:
      gecpgm infer alarm.bif --evidence HRBP=HIGH --variable HYPOVOLEMIA
      gecpgm infer grid.uai --approximation bethe --json
      gecpgm infer grid.uai --evidence grid.uai.evid --uai MAR -o grid.uai.MAR
      gecpgm infer grid.uai --plot errors.png
    """
    _check_flags(picture, as_json, settings)
    inputs = [network, *filter(os.path.isfile, settings["evidence"])]
    kind = options.picture_kind(picture, *inputs) if picture else ""
    if settings["output"]:
        options.check_output(settings["output"], *inputs)
    from gecpgm import inference
    from gecpgm.structure.libraries.pgmpy_models import states_of

    model = inference.read_network(network)
    named = states_of(model)
    states = {v: named[v] for v in model}
    evidence = _evidence(settings["evidence"], states)
    shown = [_variable("--variable", name, states) for name in settings["variable"]] or list(states)
    limits = "damping", "tol", "max_iter", "time_budget"
    schedule = {name: settings[name] for name in limits if settings[name] is not None}
    schedule["likelihoods"] = dict(_likelihood(text, states) for text in settings["likelihood"])
    if len(schedule["likelihoods"]) < len(settings["likelihood"]):
        raise ValueError("--likelihood names a variable twice. Multiply the two, and give one.")
    if settings["marginal_map"]:
        schedule["variables"] = shown
    wants_state = settings["most_probable"] or settings["marginal_map"] or settings["uai"] == "MAP"
    query: Any = inference.most_probable if wants_state else inference.infer
    with _naming_flags():
        found = query(model, settings["approximation"], evidence=evidence, **schedule)
    if settings["uai"]:
        _write(_uai_result(settings["uai"], found, states), settings["output"])
    elif wants_state:
        _print_state({v: found[v] for v in shown}, as_json)
    else:
        _print_beliefs(found, shown, as_json)
    if picture:
        _draw(model, settings["compare"], evidence, picture, kind)


def _check_flags(picture: str | None, as_json: bool, settings: dict[str, Any]) -> None:
    if settings["output"] and not settings["uai"]:
        raise ValueError("--output holds a UAI result; give --uai PR, MAR or MAP too.")
    if settings["uai"] and (as_json or settings["variable"]):
        raise ValueError("--uai has a fixed form, so it takes neither --json nor --variable.")
    if settings["most_probable"] and settings["uai"] in ("PR", "MAR"):
        raise ValueError(f"--most-probable is --uai MAP; it cannot give {settings['uai']}.")
    if settings["marginal_map"] and not settings["variable"]:
        raise ValueError(
            "--marginal-map needs --variable, for each variable whose state is wanted."
        )
    if settings["likelihood"] and picture:
        raise ValueError("--plot takes no --likelihood.")
    if settings["compare"] and not picture:
        raise ValueError("--compare chooses what --plot draws; give that too.")


@contextmanager
def _naming_flags() -> Iterator[None]:
    def reworded(message: Any) -> str:
        text = str(message)
        for words, flags in _FLAGS.items():
            text = text.replace(words, flags)
        return text

    try:
        with warnings.catch_warnings(record=True) as caught:
            yield
    except ValueError as error:
        raise ValueError(reworded(error)) from None
    for warning in caught:
        warnings.warn(reworded(warning.message), warning.category, stacklevel=1)


def _variable(flag: str, name: str, states: States) -> Any:
    spelled = {str(v): v for v in states}
    if name not in spelled:
        hint = did_you_mean(name, list(spelled))
        raise ValueError(f"{flag}: the network has no variable {name!r}.{hint}")
    return spelled[name]


def _evidence(texts: tuple[str, ...], states: States) -> dict[Any, Any]:
    evidence: dict[Any, Any] = {}
    for text in texts:
        pairs = _read_evidence(text, states) if os.path.isfile(text) else [_observed(text, states)]
        for v, state in pairs:
            if evidence.setdefault(v, state) != state:
                raise ValueError(f"--evidence gives {v!r} two states, {evidence[v]} and {state}.")
    return evidence


def _likelihood(text: str, states: States) -> tuple[Any, dict[Any, float]]:
    name, _, numbers = text.rpartition("=")
    v = _variable("--likelihood", name.strip() or text, states)
    try:
        return v, dict(zip(states[v], map(float, numbers.split(",")), strict=True))
    except ValueError:
        raise ValueError(
            f"--likelihood: {v!r} needs a number for each of {listing(states[v], 20)}."
        ) from None


def _read_evidence(path: str, states: States) -> list[tuple[Any, Any]]:
    from gecpgm.structure.formats.files import naming_file, read_text
    from gecpgm.structure.formats.uai import parse_evidence

    with naming_file(f"--evidence {path}"):
        observed = parse_evidence(read_text(path), [len(own) for own in states.values()])
    variables = list(states)
    return [(variables[v], states[variables[v]][k]) for v, k in observed.items()]


def _observed(text: str, states: States) -> tuple[Any, Any]:
    """Return the variable and state in "name=state". Either may hold an equals sign too."""
    splits = [(text[:i].strip(), text[i + 1 :].strip()) for i, c in enumerate(text) if c == "="]
    if not splits:
        raise ValueError(f"--evidence takes NAME=STATE or a file that exists; got {text!r}.")
    names = set(map(str, states))
    name, state = next((split for split in splits if split[0] in names), splits[0])
    v = _variable("--evidence", name, states)
    spelled = {str(own): own for own in states[v]}
    if state not in spelled:
        raise ValueError(
            f"--evidence: {v!r} has no state {state!r}; its states are {listing(states[v], 20)}."
        )
    return v, spelled[state]


def _uai_result(task: str, found: Any, states: States) -> str:
    if task == "PR":
        numbers = [found.log_z / math.log(10)]
    elif task == "MAP":
        numbers = [len(states), *(own.index(found[v]) for v, own in states.items())]
    else:
        numbers = [len(states)]
        for v, own in states.items():
            numbers += [len(own), *found.marginal(v).tolist()]
    return f"{task}\n{' '.join(f'{number:.12g}' for number in numbers)}\n"


def _write(text: str, output: str | None) -> None:
    if output is None:
        click.echo(text, nl=False)
        return
    with atomic_write(output) as file:
        file.write(text.encode())
    click.echo(f"Wrote {output}.", err=True)


def _print_state(state: dict[Any, Any], as_json: bool) -> None:
    from gecpgm.cli.printing import print_json

    if as_json:
        print_json({"most_probable": state})
    else:
        _print_by_variable("The most probable state", state)


def _print_beliefs(found: Beliefs, shown: list[Any], as_json: bool) -> None:
    from gecpgm.cli.printing import print_json

    marginals = {v: found.marginal(v).to_dict() for v in shown}
    if as_json:
        facts = {
            name: getattr(found, name)
            for name in ("log_z", "bound", "converged", "n_iter", "method")
        }
        print_json({**facts, "marginals": marginals})
        return
    standing = {"exact": "exact", "upper": "an upper bound", None: "approximate"}[found.bound]
    if found.bound != "exact":
        standing += f", {'not ' * (not found.converged)}converged after {found.n_iter:,} sweeps"
        standing += f" on a {found.method}" * found.method.startswith("join graph")
    click.echo(f"log Z = {found.log_z:z.6f} ({standing})\n")
    lines = {v: "  ".join(f"{k}: {p:.4f}" for k, p in own.items()) for v, own in marginals.items()}
    _print_by_variable("Marginal probabilities", lines)


def _print_by_variable(heading: str, values: dict[Any, Any]) -> None:
    width = max(len(str(v)) for v in values)
    click.echo("\n  ".join([heading, *(f"{v!s:{width}}  {own}" for v, own in values.items())]))


def _draw(model: Any, names: tuple[str, ...], evidence: Any, picture: str, kind: str) -> None:
    from gecpgm import plot
    from gecpgm.plot.style import image_bytes, off_screen

    compared = names or ["bethe", "kikuchi", "tree_reweighted"]
    try:
        with off_screen():
            # The picture labels a row that did not converge, and --max-iter does not reach it.
            warnings.filterwarnings("ignore", "The messages did not converge")
            image = image_bytes(plot.approximations(model, compared, evidence=evidence), kind)
    except ValueError as error:
        raise ValueError(f"--plot runs exact inference and each of --compare. {error}") from None
    with atomic_write(picture) as file:
        file.write(image)
    click.echo(f"Wrote {picture}.", err=True)
