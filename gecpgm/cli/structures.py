"""The commands for structures: `gecpgm learn` and `gecpgm validate`."""

from __future__ import annotations

import dataclasses
from typing import Any

import click

from gecpgm.cli import options


@click.command()
@options.data_argument
@click.option("-t", "--target", metavar="COL", help="The column of labels, if there is one.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="A .graphml, .json, .edgelist, .csv or .tsv; else JSON is printed.",
)
@click.option(
    "--learner",
    type=click.Choice(options.LEARNERS),
    default="chow-liu",
    help="How to learn it.",
)
@options.learner_options
@options.weight_option
@options.column_options
@options.json_option
def learn(
    data: str, target: str | None, output: str | None, as_json: bool, **settings: Any
) -> None:
    """Learn a structure over the features, given the class if there is one.

    `gecpgm fit --structure` reads the result, and networkx reads its GraphML.

    \b
    Examples:
      gecpgm learn train.csv --target outcome -o graph.graphml
      gecpgm learn train.csv -t outcome --learner thin --max-clique-size 3 -o graph.json
      gecpgm learn train.csv -t outcome --learner interactions --interactions 5 -o graph.json
    """
    if target is None and settings["learner"] == "interactions":
        raise ValueError("--learner interactions finds what helps to classify; give --target.")
    if output:
        options.check_output(output, data)
    from gecpgm.cli import inputs, printing, rows
    from gecpgm.structure import write_structure
    from gecpgm.structure.formats.graphs import format_json

    X, y, _, weights = rows.read_training(data, target, settings).whole()
    learner = inputs.make_learner(settings, X).fit(X, y, sample_weight=weights)
    if output:
        write_structure(learner.structure_, output)
        click.echo(f"Wrote {output}.", err=True)
    if as_json or not output:
        click.echo(format_json(learner.structure_), nl=False)
    else:
        printing.print_regions("Cliques", printing.cliques_of(learner))


@click.command()
@click.argument("structure", type=options.FILE)
@click.option("--graph", type=options.FILE, help="A graph whose edges it must cover.")
@click.option("--data", type=options.TABLE, help="A table to check it against.")
@click.option("-t", "--target", metavar="COL", help="That table's column of labels, if any.")
@click.option(
    "--alpha",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.05,
    help="The chance of any false alarm.",
)
@click.option("--repair", is_flag=True, help="Mend a broken tree, and list the changes.")
@click.option(
    "--order",
    type=click.Choice(["auto", "search", "min_fill", "min_degree", "mcs", "bandwidth"]),
    help="Build a junction tree in this elimination order, and check that.",
)
@click.option(
    "--effort", type=click.IntRange(1), help="How long --order search runs, in tens of steps."
)
@click.option("--seed", type=options.SEED, default=0, help="For --order search.")
@click.option("-o", "--output", metavar="FILE", help="Write the tree, as .json or .td.")
@options.column_options
@options.json_option
def validate(
    structure: str,
    graph: str | None,
    data: str | None,
    target: str | None,
    repair: bool,
    order: Any,
    effort: int | None,
    seed: int,
    output: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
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
    if data is None and target is not None:
        raise ValueError("--target names a column of --data; give that too.")
    if effort is not None and order != "search":
        raise ValueError("--effort sets how long --order search runs; give that too.")
    if repair and order:
        raise ValueError("--repair mends a tree and --order builds one; give one of them.")
    if output:
        from gecpgm.structure.formats.files import extension

        if extension(output) not in (".json", ".td"):
            raise ValueError("--output holds a tree; end its name in .json or .td.")
        options.check_output(output, structure, graph, data)
    from gecpgm import structure as structures
    from gecpgm.cli import printing

    required = structures.as_graph(structures.read_structure(graph)) if graph else None
    form, features, tests = structures.read_structure(structure, nodes=required), None, None
    if data:
        from gecpgm.cli import inputs, rows
        from gecpgm.data import Schema
        from gecpgm.discovery import check_independence
        from gecpgm.discovery.resolution import over_columns

        X, y, _, _ = rows.read_training(data, target, settings).whole()
        features = tuple(X.columns)
        form = over_columns(inputs.spelled_as(form, X, target), Schema.of(features), target)
        tests = check_independence(form, X, y, settings["alpha"])
    changes = []
    if repair:
        cover = structures.as_graph([[feature] for feature in features or ()])
        if required is not None:
            cover.update(required)
        broken, form = form, structures.repair(form, graph=cover)
        changes = structures.list_changes(broken, form)
    elif order:
        own = structures.as_graph(form)
        steps: dict[str, Any] = {} if effort is None else {"effort": effort}
        form = structures.junction_tree(own, order=order, random_state=seed, **steps)
        required = own if required is None else required
    found = structures.validate(form, features=features, graph=required)
    if output and found.ok:
        structures.write_structure(structures.junction_tree(form), output)
        click.echo(f"Wrote {output}.", err=True)
    elif output:
        click.echo(f"Did not write {output}: the structure is invalid.", err=True)
    rejected = None if tests is None else tests[tests["rejected"]]
    ok = found.ok and (rejected is None or rejected.empty)
    if as_json:
        pairs = None if rejected is None else printing.records(rejected)
        content = {"ok": ok, **dataclasses.asdict(found), "optimal": found.optimal}
        if repair:
            content["changes"] = [dataclasses.asdict(change) for change in changes]
        printing.print_json({**content, "dependent_pairs": pairs})
    else:
        for change in changes:
            click.echo(change.message)
        click.echo(found)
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
    table = table.assign(
        given=table["given"].map(show), p_adjusted=table["p_adjusted"].map("{:.1e}".format)
    )
    print_table(
        f"\nThe data contradicts {len(rejected):,} of its {n_tests:,} independences:",
        table,
        most=15,
    )
