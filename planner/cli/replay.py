"""Show what the policy and simpler rules would have cost on your own labels."""

from argparse import ArgumentParser, Namespace
from typing import Any

import planner
from planner import tables
from planner.cli import options
from planner.cli.terminal import say, show
from planner.support.errors import PlannerError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("labels", help=options.LABELS_HELP)
    parser.add_argument("--gold", metavar="TABLE", help=f"{options.GOLD_HELP}; other items are left out")

    terms = parser.add_argument_group("what is at stake (without payoffs, any mistake costs 1)")
    add = terms.add_mutually_exclusive_group().add_argument
    add("--problem", metavar="FILE", help="take the payoffs, prior, cost and limits from a problem file")
    add("--example", metavar="NAME", help="or from the example moderation or stardust")
    terms.add_argument("--cost", type=float, metavar="X", help="the price of a label")
    options.add_overrides(terms)

    add = parser.add_argument_group("how to replay").add_argument
    add("--splits", type=int, default=20, metavar="N", help="how many pilots to draw (20)")
    add("--pilot-gold", type=int, metavar="N", help="reveal the truth of only N items of a pilot")
    add("--choose-workers", action="store_true", help="let each rule pick among an item's real labellers")

    add = parser.add_argument_group("files to write").add_argument
    add("-o", "--output", metavar="FILE", help="each rule's figures, as a table; - prints it alone")
    add(
        "--report",
        type=options.file_name,
        metavar="FILE",
        help="one HTML page, with a plan from all the labels",
    )
    options.add_layout(parser)


def run(arguments: Namespace) -> None:
    from planner.reports import measured

    options.check_paths(
        (arguments.labels, arguments.gold, arguments.problem), [arguments.report], [arguments.output]
    )
    terms, layout = _terms(arguments), options.layout(arguments)
    labels = options.read_labels(arguments, repeats="first")
    if terms["prior"]:
        classes = terms["payoffs"].classes if terms["payoffs"] else labels.answers
        terms["prior"] = options.completed(terms["prior"], classes)
    gold = tables.read_gold(arguments.gold, layout) if arguments.gold else None
    if terms["max_labels"] is not None and arguments.max_labels is None:
        terms["max_labels"] = _cap_within_reach(terms, labels, gold)
    how = {name: getattr(arguments, name) for name in ("splits", "pilot_gold", "choose_workers")}
    replayed = planner.replay(labels, gold, layout=layout, **terms, **how)
    if arguments.output:
        options.write_table(replayed.table, arguments.output)
    if arguments.report:
        payoffs = terms["payoffs"]
        fitted = planner.fit(labels, gold, classes=payoffs and payoffs.classes, layout=layout)
        terms |= {
            "payoffs": payoffs or planner.Payoffs.for_errors(list(fitted.prior)),
            "max_labels": replayed.max_labels,
        }
        planner.report(replayed, arguments.report, policy=planner.solve(fitted.problem(**terms)))
        options.wrote(arguments.report)
    if arguments.output != "-":
        show(measured.of_replay(replayed).values())


def _cap_within_reach(terms: dict[str, Any], labels: "tables.Labels", gold: Any) -> int:
    """A problem file's cap is for the campaign, and may be more than its pilot bought."""
    from planner.analysis.replay import median_labels
    from planner.learning.reading import read_label_data
    from planner.model import checks

    cap, payoffs = checks.count(terms["max_labels"], "max_labels", low=1), terms["payoffs"]
    usual = median_labels(read_label_data(labels, gold, payoffs and payoffs.classes, None))
    if usual < cap:
        say(f"The problem's cap of {cap} labels is lowered to {usual}, which the median item with gold has.")
    return min(cap, usual)


def _terms(arguments: Namespace) -> dict[str, Any]:
    from planner.model.problem_file import ProblemFile, example_path

    terms: dict[str, Any] = dict.fromkeys(("payoffs", "prior", "cost", "max_labels", "max_rounds"))
    if path := example_path(arguments.example) if arguments.example else arguments.problem:
        stated = ProblemFile.read(path)
        source, limits = stated.sources[0], dict(stated.limits)
        if len(stated.sources) > 1 or limits.pop("round_cost", 0):
            raise PlannerError(f"{path}: replay takes one source, and no round_cost.")
        terms |= {"payoffs": stated.payoffs, "prior": stated.prior, "cost": source["cost"]}
        terms |= {"max_labels": source.get("max_labels"), **limits}
    given = {name: getattr(arguments, name) for name in ("cost", "max_labels", "max_rounds")}
    given["prior"] = options.by_name(arguments.prior, "--prior", "porn=0.05")
    terms |= {name: value for name, value in given.items() if value is not None}
    if terms["cost"] is None:
        raise PlannerError(
            "Give the --cost of a label, where a mistake costs 1; or a --problem file with payoffs."
        )
    return terms
