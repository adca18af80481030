"""The commands for structures: `gecpgm learn` and `gecpgm validate`."""

from __future__ import annotations

import dataclasses
from typing import Any

import click

from gecpgm.cli import options
from gecpgm.cli.options import Flags, command, option, say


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
    from gecpgm.cli import inputs, printing, rows
    from gecpgm.structure import write_structure
    from gecpgm.structure.formats.graphs import format_json

    X, y, _, weights = rows.read_training(flags).whole()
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
        from gecpgm.cli import inputs, rows
        from gecpgm.data import Schema
        from gecpgm.discovery import check_independence
        from gecpgm.discovery.resolution import over_columns

        X, y, _, _ = rows.read_training(flags).whole()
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
