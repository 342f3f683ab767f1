"""Decide for each item whether to stop, and what to order if not."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import planner
from planner import tables
from planner.cli import options
from planner.cli.terminal import say
from planner.support.errors import PlannerError

if TYPE_CHECKING:
    import polars as pl


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("policy", help=options.POLICY_HELP)
    add("labels", help=options.LABELS_HELP)
    add(
        "-o",
        "--output",
        default="-",
        metavar="FILE",
        help=".csv, .tsv, .parquet or .jsonl; standard output by default",
    )
    add("--gold", metavar="TABLE", help=f"{options.GOLD_HELP}, which settles those items")
    add(
        "--items",
        metavar="TABLE",
        help="items, labelled yet or not, with any priors, scores, stakes or pending labels",
    )
    add("--limit", type=int, metavar="N", help="order at most N labels, where they gain most")
    add("--for-worker", metavar="NAME", help="list the open items where this person's label adds most")
    rounds = parser.add_mutually_exclusive_group()
    rounds.add_argument(
        "--rounds-left", type=int, metavar="N", help="orders that can still be placed for an item"
    )
    rounds.add_argument(
        "--orders",
        type=options.file_name,
        metavar="LEDGER",
        help="record orders here, so that none is placed twice",
    )
    add(
        "--release",
        nargs="*",
        metavar="ITEM",
        help="with --orders, give up on these items' open orders, or on all",
    )
    options.add_layout(parser)


def run(arguments: Namespace) -> None:
    inputs = arguments.policy, arguments.labels, arguments.gold, arguments.items
    options.check_paths(inputs, output_tables=(arguments.output, arguments.orders))
    if arguments.release is not None and not arguments.orders:
        raise PlannerError("--release gives up orders in a ledger; name that with --orders.")
    policy = planner.load(arguments.policy)
    shared = {"gold": arguments.gold, "items": arguments.items, "layout": options.layout(arguments)}
    ranking = {"limit": arguments.limit, "worker": arguments.for_worker}
    ranked = any(value is not None for value in ranking.values())

    def deliver(decisions: "pl.DataFrame") -> None:
        options.write_table(decisions, arguments.output)
        say(_outcome(decisions, arguments.for_worker))

    if arguments.orders:
        release = arguments.release or arguments.release is not None
        labels = options.read_labels(arguments)
        planner.place_orders(
            policy, labels, ledger=arguments.orders, release=release, deliver=deliver, **ranking, **shared
        )
        return
    shared["rounds_left"] = arguments.rounds_left
    if ranked:
        deliver(policy.rank(options.read_labels(arguments), **ranking, **shared))
    elif tables.is_large(arguments.labels):
        policy.decide_table(arguments.labels, output=arguments.output, **shared)
        options.wrote(arguments.output)
    else:
        deliver(policy.decide_table(options.read_labels(arguments), **shared))


def _outcome(decisions: "pl.DataFrame", worker: str | None) -> str:
    if worker is not None:
        return f"Items for {worker!r}: {decisions.height:,}."
    stopped, labels = int(decisions["stop"].sum()), int(decisions["add"].sum())
    return (
        f"Items stopped: {stopped:,}. Open: {decisions.height - stopped:,}. Labels to order now: {labels:,}."
    )
