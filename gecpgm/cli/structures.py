"""The commands for structures and networks."""

from __future__ import annotations

import dataclasses
import math
import os
import warnings
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say
from gecpgm.common.messages import did_you_mean, listing

States = dict[Any, list[Any]]  # of each variable, both in the order of the network's file


@command(
    click.Argument(["network"], type=options.FILE),
    option(
        "-e --evidence NAME=STATE|FILE...",
        "An observed variable, or a file with one sample of UAI evidence. UAI numbers variables "
        "and states from 0, in the order of the network's file.",
    ),
    option("--variable NAME...", "Print only this variable."),
    option(
        "--approximation",
        "Pass messages on these regions, in place of exact inference. auto is as exact as "
        "--time-budget allows.",
        [*options.APPROXIMATIONS, "auto"],
    ),
    option("--time-budget", "Seconds, after which messages stop (60 for auto).", options.SECONDS),
    option("--likelihood NAME=L1,L2,... ...", "Soft evidence: a number for each state, in order."),
    option(
        "--marginal-map",
        "Find the most probable joint state of each --variable, with the rest summed out.",
        bool,
    ),
    option("--most-probable", "Find the most probable joint state of all the variables.", bool),
    option(
        "--damping",
        "The share of each old message that is kept (default 0.2).",
        click.FloatRange(0, 1, max_open=True),
    ),
    option("--tol", "How far converged regions may differ (default 1e-6).", click.FloatRange(0)),
    option("--max-iter", "The most sweeps over the regions (default 50,000).", options.COUNT),
    option(
        "--uai",
        "Print a UAI result: log10 Z, the marginals or the most probable state.",
        ["PR", "MAR", "MAP"],
    ),
    option("-o --output FILE", "Write the --uai result to this file."),
    option(
        "--plot FILE",
        "Draw the errors of approximate marginals, at the default message settings, to a .png, "
        ".svg or .pdf. The exact ones must fit in memory.",
    ),
    option(
        "--compare ...",
        "An approximation for --plot; by default bethe, kikuchi and tree_reweighted.",
        options.APPROXIMATIONS,
    ),
    options.JSON,
)
def infer(flags: Flags) -> None:
    """Find a network's marginals, log Z or most probable state.

    NETWORK is a BIF, XMLBIF, NET or UAI file, compressed or not. For a Bayesian network,
    log Z is the natural log of the probability of the evidence.

    \b
    Examples:
      gecpgm infer alarm.bif --evidence HRBP=HIGH --variable HYPOVOLEMIA
      gecpgm infer grid.uai --approximation bethe --json
      gecpgm infer grid.uai --evidence grid.uai.evid --uai MAR -o grid.uai.MAR
      gecpgm infer grid.uai --plot errors.png
    """
    _check_infer_flags(flags)
    from gecpgm import inference
    from gecpgm.cli.printing import print_json
    from gecpgm.structure.libraries.pgmpy_models import states_of

    model = inference.read_network(flags.network)
    named = states_of(model)
    states = {v: named[v] for v in model}
    evidence = _evidence(flags.evidence, states)
    shown = [_variable("--variable", name, states) for name in flags.variable] or list(states)
    schedule = flags.given("damping", "tol", "max_iter", "time_budget")
    schedule["likelihoods"] = dict(_likelihood(text, states) for text in flags.likelihood)
    if len(schedule["likelihoods"]) < len(flags.likelihood):
        raise ValueError("--likelihood names a variable twice. Multiply the two, and give one.")
    if flags.marginal_map:
        schedule["variables"] = shown
    wants_state = flags.most_probable or flags.marginal_map or flags.uai == "MAP"
    query: Any = inference.most_probable if wants_state else inference.infer
    answer = query(model, flags.approximation, evidence=evidence, **schedule)
    if flags.uai:
        options.write(_uai_result(flags.uai, answer, states).encode(), flags.output)
    elif not wants_state:
        _print_beliefs(answer, shown, flags.json)
    elif flags.json:
        print_json(most_probable={v: answer[v] for v in shown})
    else:
        _print_by_variable("The most probable state", {v: answer[v] for v in shown})
    if flags.plot:
        options.write_picture(lambda: _draw(model, flags.compare, evidence), flags.plot)


def _check_infer_flags(flags: Flags) -> None:
    if flags.output and not flags.uai:
        raise ValueError("--output holds a UAI result; give --uai PR, MAR or MAP too.")
    if flags.uai and (flags.json or flags.variable):
        raise ValueError("--uai has a fixed form, so it takes neither --json nor --variable.")
    if flags.most_probable and flags.uai in ("PR", "MAR"):
        raise ValueError(f"--most-probable is --uai MAP; it cannot give {flags.uai}.")
    if flags.marginal_map and not flags.variable:
        raise ValueError(
            "--marginal-map needs --variable, for each variable whose state is wanted."
        )
    if flags.likelihood and flags.plot:
        raise ValueError("--plot takes no --likelihood.")
    if flags.compare and not flags.plot:
        raise ValueError("--compare chooses what --plot draws; give that too.")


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
    from gecpgm.structure.formats.networks import parse_evidence

    with naming_file(f"--evidence {path}"):
        observed = parse_evidence(read_text(path), list(map(len, states.values())))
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
    spelled = {str(known): known for known in states[v]}
    if state not in spelled:
        raise ValueError(
            f"--evidence: {v!r} has no state {state!r}; its states are {listing(states[v], 20)}."
        )
    return v, spelled[state]


def _uai_result(task: str, answer: Any, states: States) -> str:
    if task == "PR":
        numbers = [answer.log_z / math.log(10)]
    elif task == "MAP":
        numbers = [len(states), *(states[v].index(answer[v]) for v in states)]
    else:
        numbers = [len(states)]
        for v in states:
            numbers += [len(states[v]), *answer.marginal(v).tolist()]
    return f"{task}\n{' '.join(f'{number:.12g}' for number in numbers)}\n"


def _print_beliefs(beliefs: Any, shown: list[Any], as_json: bool) -> None:
    from gecpgm.cli.printing import print_json

    marginals = {v: beliefs.marginal(v).to_dict() for v in shown}
    if as_json:
        facts = "log_z", "bound", "converged", "n_iter", "method"
        print_json(**{name: getattr(beliefs, name) for name in facts}, marginals=marginals)
        return
    standing = {"exact": "exact", "upper": "an upper bound", None: "approximate"}[beliefs.bound]
    if beliefs.bound != "exact":
        standing += f", {'not ' * (not beliefs.converged)}converged after {beliefs.n_iter:,} sweeps"
        standing += f" on a {beliefs.method}" * beliefs.method.startswith("join graph")
    click.echo(f"log Z = {beliefs.log_z:z.6f} ({standing})\n")
    lines = {v: "  ".join(f"{k}: {p:.4f}" for k, p in marginals[v].items()) for v in marginals}
    _print_by_variable("Marginal probabilities", lines)


def _print_by_variable(heading: str, values: dict[Any, Any]) -> None:
    width = max(len(str(v)) for v in values)
    click.echo("\n  ".join([heading, *(f"{v!s:{width}}  {values[v]}" for v in values)]))


def _draw(model: Any, names: tuple[str, ...], evidence: Any) -> Any:
    from gecpgm import plot

    # The picture labels a row that did not converge, and --max-iter does not reach it.
    warnings.filterwarnings("ignore", "The messages did not converge")
    compared = names or ["bethe", "kikuchi", "tree_reweighted"]
    try:
        return plot.approximations(model, compared, evidence=evidence)
    except ValueError as error:
        raise ValueError(f"--plot runs exact inference and each of --compare. {error}") from None


@command(
    options.DATA,
    option("-t --target COL", "The column of labels, if there is one."),
    option("-o --output FILE", "A .graphml, .json, .edgelist, .csv or .tsv; else JSON is printed."),
    option("--learner", options.LEARNER_HELP, list(options.LEARNERS), default="chow-liu"),
    *options.LEARNER_FLAGS,
    options.WEIGHT,
    *options.COLUMN_FLAGS,
    options.JSON,
)
def learn(flags: Flags) -> None:
    """Learn a structure over the features, given the class if there is one.

    `gecpgm fit --structure` reads the result, and networkx reads its GraphML.

    \b
    Examples:
      gecpgm learn train.csv --target outcome -o graph.graphml
      gecpgm learn train.csv -t outcome --learner thin --max-clique-size 3 -o graph.json
      gecpgm learn train.csv -t outcome --learner interactions --interactions 5 -o graph.json
    """
    output = flags.output
    if flags.target is None and flags.learner == "interactions":
        raise ValueError("--learner interactions finds what helps to classify; give --target.")
    from gecpgm.cli import inputs, printing
    from gecpgm.structure import write_structure
    from gecpgm.structure.formats.graphs import format_json

    X, y, _, weights = inputs.read_training(flags).whole()
    learner = inputs.make_learner(flags, X).fit(X, y, sample_weight=weights)
    if output:
        write_structure(learner.structure_, output)
        say(f"Wrote {output}.")
    if flags.json or not output:
        click.echo(format_json(learner.structure_), nl=False)
    else:
        printing.print_regions("Cliques", printing.cliques_of(learner))


@command(
    click.Argument(["structure"], type=options.FILE),
    option("--graph", "A graph that it must cover, which also bounds its width.", options.FILE),
    option("--data", "A table to check it against.", options.TABLE),
    option("-t --target COL", "That table's column of labels, if any."),
    option("--alpha", "The chance of any false alarm from --data.", options.SHARE, default=0.05),
    option("--repair", "Mend a broken tree, list the changes, and check the result.", bool),
    option(
        "--order",
        "Build a junction tree in this elimination order, and check that.",
        ["auto", "search", "min_fill", "min_degree", "mcs", "bandwidth"],
    ),
    option("--effort", "How long --order search runs, in tens of steps.", options.COUNT),
    option("--seed", "The seed of --order search.", options.SEED, default=0),
    option("-o --output FILE", "Write the tree if it is valid, as .json or .td."),
    *options.COLUMN_FLAGS,
    options.JSON,
)
def validate(flags: Flags) -> None:
    """Check a structure; exit with 1 on a violation.

    With a table, a column that it leaves out is a violation, and so is a pair that it
    calls independent when the data says otherwise.

    \b
    Examples:
      gecpgm validate cliques.json
      gecpgm validate graph.graphml --data train.csv --target outcome
      gecpgm validate broken.json --repair -o tree.json
      gecpgm validate graph.gr --order search -o tree.td
    """
    output, order, graph, target = flags.output, flags.order, flags.graph, flags.target
    if flags.data is None and target is not None:
        raise ValueError("--target names a column of --data; give that too.")
    if flags.effort and order != "search":
        raise ValueError("--effort sets how long --order search runs; give that too.")
    if flags.repair and order:
        raise ValueError("--repair mends a tree and --order builds one; give one of them.")
    if output:
        from gecpgm.structure.formats.files import extension

        if extension(output) not in (".json", ".td"):
            raise ValueError("--output holds a tree; end its name in .json or .td.")
    from gecpgm import structure as structures
    from gecpgm.cli import printing

    required = structures.as_graph(structures.read_structure(graph)) if graph else None
    form, features, tests = structures.read_structure(flags.structure, nodes=required), None, None
    if flags.data:
        from gecpgm.cli import inputs
        from gecpgm.data import Schema
        from gecpgm.discovery import check_independence
        from gecpgm.discovery.resolution import over_columns

        X, y, _, _ = inputs.read_training(flags).whole()
        features = tuple(X.columns)
        form = over_columns(inputs.spelled_as(form, X, target), Schema.of(features), target)
        tests = check_independence(form, X, y, flags.alpha)
    changes = []
    if flags.repair:
        cover = structures.as_graph([[feature] for feature in features or ()])
        if required is not None:
            cover.update(required)
        broken, form = form, structures.repair(form, graph=cover)
        changes = structures.list_changes(broken, form)
    elif order:
        edges = structures.as_graph(form)
        effort = flags.given("effort")
        form = structures.junction_tree(edges, order=order, random_state=flags.seed, **effort)
        required = edges if required is None else required
    verdict = structures.validate(form, features=features, graph=required)
    if output and verdict.ok:
        structures.write_structure(structures.junction_tree(form), output)
        say(f"Wrote {output}.")
    elif output:
        say(f"Did not write {output}: the structure is invalid.")
    rejected = None if tests is None else tests[tests["rejected"]]
    ok = verdict.ok and (rejected is None or rejected.empty)
    if flags.json:
        content = {"ok": ok, **dataclasses.asdict(verdict), "optimal": verdict.optimal}
        if flags.repair:
            content["changes"] = [dataclasses.asdict(change) for change in changes]
        printing.print_json(**content, dependent_pairs=rejected)
    else:
        for change in changes:
            click.echo(change.message)
        click.echo(verdict)
        if tests is not None and rejected is not None:
            _print_tests(len(tests), rejected)
    raise SystemExit(0 if ok else 1)


def _print_tests(n_tests: int, rejected: Any) -> None:
    from gecpgm.cli.printing import print_table
    from gecpgm.structure.region import show

    if rejected.empty:
        click.echo(f"The data contradicts none of its {n_tests:,} independences.")
        return
    table = rejected[["u", "v", "given", "effect_size", "p_adjusted"]]
    table = table.assign(given=table["given"].map(show))
    table["p_adjusted"] = table["p_adjusted"].map("{:.1e}".format)
    heading = f"\nThe data contradicts {len(rejected):,} of its {n_tests:,} independences:"
    print_table(heading, table, most=15)
