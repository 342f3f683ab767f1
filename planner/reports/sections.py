"""What there is to say about a policy, section by section."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from planner.analysis.comparison import priced
from planner.analysis.label_values import LabelValues, value_of_labels
from planner.evaluate.forecast import Forecast, forecast_blocks
from planner.model import checks
from planner.model.crowd import Crowd
from planner.model.names import Name
from planner.model.payoffs import Payoffs
from planner.model.problem import Problem
from planner.policy import display
from planner.policy.policy import Policy
from planner.support.wording import MOST_LISTED, Block, Table, counted, joined, number, percent, quoted

MOST_VOTES = 10  # in the map, unless the first order is larger
LARGEST_MAP = 30  # votes; a wider one would not fit on a page
FEWEST_COUNTS = 8  # in the table of fixed counts
MOST_COUNTS = 20
BUSIEST = 12  # workers listed
YARDSTICKS = {"majority of 3": "majority of 3", "best fixed count": "the best fixed count"}
NOISE_ERRORS = 4  # of the forecast's; about three of a difference between two simulations
NEGLIGIBLE = 1e-4  # of the dearest rule's cost, which is the solver's own precision
SLIGHT_SAVING = 0.005  # it would be printed as 0%
GREATEST_SAVING = 0.99  # so that none is printed as 100%
FEW_NEWCOMERS = 0.001  # a smaller share of the labels is not worth a sentence
ROUNDING = 1e-9  # of the largest payoff
ACTION_TONES = ("first", "second", "third", "fourth")


class Section(NamedTuple):
    title: str
    blocks: list[Block]


def of_policy(
    policy: Policy, expected: Forecast, compared: pl.DataFrame, values: LabelValues
) -> dict[str, Section]:
    """The sections that every plan has, in order, by names that let the page add pictures to them."""
    # With more than two types the bound takes far longer than the plan, so it waits to be asked for.
    words = [*policy.in_words(), *(optimality(policy).blocks if policy.problem.types == 2 else ())]
    found = {
        "recommendation": Section("Recommendation", [recommendation(policy, expected, compared)]),
        "policy": Section("The policy", words),
        "judges": judges(policy) if policy.judges else None,
        "map": stop_map(policy) if compared["labels"][0] else None,
        "targets": targets(policy) if policy.targets else None,
        "values": label_values(policy, values),
        "forecast": Section("Forecast", forecast_blocks(expected, priced=bool(policy.problem.payoffs))),
        "comparison": comparison(policy, compared),
        "assumptions": assumptions(policy.problem),
    }
    sections = {name: section for name, section in found.items() if section}
    if expected.cost != policy.forecast().cost:
        sections["forecast"].blocks.append("Only this section counts the items' own priors and stakes.")
    return sections


def further_labels(policy: Policy, compared: pl.DataFrame) -> LabelValues:
    """The value of each number of labels, as far as the best fixed count if a table can reach it."""
    most = int(min(max(compared["labels"][-1] + 1, FEWEST_COUNTS), MOST_COUNTS))
    problem = policy.problem if policy.problem.payoffs else priced(policy)
    return value_of_labels(problem, up_to=most, source=_main_source(policy))


def _main_source(policy: Policy) -> Name:
    bought = policy.forecast().labels_by_source
    return max(bought, key=lambda name: bought[name])


def recommendation(policy: Policy, expected: Forecast, compared: pl.DataFrame) -> str:
    if not expected.labels:
        return f"Buy no labels: {percent(expected.accuracy)} of the items get the best action without them."
    lead = f"Buy {counted(expected.labels, 'label')} an item on average, for {number(expected.spend, 3)}."
    # Rules that ignore the targets, or the items' own priors and stakes, would be no fair yardstick.
    if policy.targets or expected.cost != policy.forecast().cost:
        return f"{lead} Then {percent(expected.accuracy)} of the items get the best action."
    noise = max(NOISE_ERRORS * expected.error, NEGLIGIBLE * compared["cost"].to_numpy().max())
    savings = []
    for rule, cost, saving in compared.select("rule", "cost", "saving").iter_rows():
        if rule in YARDSTICKS:
            clear = abs(cost - expected.cost) > noise
            savings.append(f"{margin(saving if clear else 0)} {YARDSTICKS[rule]}")
    return f"{lead} Counting mistakes, that costs {joined(savings)}."


def margin(saving: float) -> str:
    if abs(saving) < SLIGHT_SAVING:
        return "about the same as"
    return f"{min(saving, GREATEST_SAVING):.0%} less than" if saving > 0 else f"{-saving:.0%} more than"


def assumptions(problem: Problem) -> Section:
    prices = [f"{number(source.cost)} from {quoted(source.name)}" for source in problem.sources]
    errors = "Some items are hard for everybody." if problem.levels > 1 else "Workers err independently."
    crowds = {source.name: source.crowd for source in problem.sources}
    if judged := {
        judge.source for judge in problem.shortlist.judges
    }:  # too many for columns, and listed already
        crowds = {name: crowd for name, crowd in crowds.items() if name not in judged}
        prices = [f"{number(s.cost)} from {quoted(s.name)}" for s in problem.sources if s.name not in judged]
        prices.append("its own price from each judge")
    blocks: list[Block] = [f"A label costs {joined(prices)}. {errors}", classes_table(problem.prior, crowds)]
    return Section("What the plan assumes", blocks + ([payoffs(problem.payoffs)] if problem.payoffs else []))


def classes_table(prior: Mapping[Name, float], crowds: Mapping[Name, Crowd]) -> Table:
    accuracy = [checks.in_order(crowd.accuracy(), list(prior), "class", "crowd") for crowd in crowds.values()]
    rows = [
        [str(name), *map(percent, row)] for name, *row in zip(prior, prior.values(), *accuracy, strict=True)
    ]
    return Table(["True class", "Share of items", *(f"Accuracy of {quoted(name)}" for name in crowds)], rows)


def payoffs(stated: Payoffs) -> Block:
    worst = stated.matrix.min()
    wrong = 1 - np.eye(len(stated.classes))
    if stated.classes == stated.actions and np.allclose(stated.matrix, worst * wrong, atol=0):
        return f"Every mistake costs {number(-worst)}."
    if len(stated.actions) <= MOST_LISTED:
        rows = [[str(name), *map(number, row.values())] for name, row in stated.table.items()]
        return Table(["True class", *(f"Payoff of {quoted(action)}" for action in stated.actions)], rows)
    rows = [
        [str(name), number(max(row.values())), number(min(row.values()))]
        for name, row in stated.table.items()
    ]
    return Table(["True class", "Best payoff", "Worst payoff"], rows)


def stop_map(policy: Policy) -> Section:
    """The decision at each count of votes or, where counts cannot show it, what settles each class."""
    problem = policy.problem
    source = problem.sources[0]
    if len(problem.classes) > 2 or len(problem.sources) > 1 or source.team:
        runs = [
            [str(name), str(count), str(action)]
            for name, (count, action) in display.unanimous(policy.shown).items()
        ]
        return Section("When to stop", [Table(["If every label says", "Labels bought", "Action"], runs)])
    most = min(max(MOST_VOTES, sum(policy.shown.decide().order.values())), LARGEST_MAP)
    reached = {
        (across, down): str(action) if stop else f"+{add}"
        for across, down, stop, action, add, _, met in policy.vote_map(up_to=most).iter_rows()
        if met
    }
    across, down = (range(max(votes) + 1) for votes in zip(*reached, strict=True))
    first, second = map(quoted, problem.classes)
    rows = [[str(y), *(reached.get((x, y), "") for x in across)] for y in down]
    tones = dict.fromkeys(reached.values(), "buy")
    tones |= {str(name): ACTION_TONES[n % len(ACTION_TONES)] for n, name in enumerate(problem.actions)}
    words = f"Votes for {first} run across, and votes for {second} down. +1 means buy one more label."
    if source.identified and source.crowd.workers:
        words += " The map is for average workers; a known worker's vote counts for more or less."
    if len(policy.plans) > 1:
        words += " It shows the first plan that buys labels."
    if any(policy.forecast().label_distribution[most + 1 :]):
        words += f" It is cut off at {most} votes."
    return Section("When to stop", [words, Table(["", *map(str, across)], rows, tones=tones)])


def label_values(policy: Policy, values: LabelValues) -> Section:
    problem = policy.problem
    origin = f" from {quoted(_main_source(policy))}" * (len(problem.sources) > 1)
    words = f"The expected payoff of buying a fixed number of labels{origin} at once."
    if not problem.payoffs:
        words += " Mistakes are priced by the implied payoffs."
    elif values.fewest_positive:
        words += f" It takes {counted(values.fewest_positive, 'label')} to make it positive."
    rounding = ROUNDING * max(map(abs, values.payoff))
    gains = [after - before for before, after in zip(values.payoff, values.payoff[1:], strict=False)]
    added = ["", *(number(gain if abs(gain) > rounding else 0) for gain in gains)]
    rows = [
        [str(k), number(payoff), added[k], number(net)]
        for k, (payoff, net) in enumerate(zip(values.payoff, values.net, strict=True))
    ]
    table = Table(["Labels", "Payoff", "The last one adds", "Net of their cost"], rows, values.best)
    return Section("What each further label is worth", [words, table])


def judges(policy: Policy) -> Section:
    asked = policy.forecast().labels_by_source
    prices = {source.name: source.cost for source in policy.problem.sources}
    rows = [
        [
            str(judge.source),
            number(prices[judge.source]),
            number(judge.gain, 2),
            f"{asked[judge.source]:.1%}" if judge.picked else "",
            display.why(judge),
        ]
        for judge in policy.judges
    ]
    words = "A gain is an estimate of what a judge adds to an item's value, net of its price, beside the picked ones."
    return Section("The judges", [Table(["Judge", "Price", "Gain", "Items asked", "Choice"], rows), words])


def optimality(policy: Policy) -> Section:
    gap = f"{number(policy.error, 2)} an item{', under the implied payoffs' if policy.targets else ''}"
    if policy.problem.shortlist.left_out:
        words = "This plan is over the picked judges alone, so there is no close bound on what all of them could earn."
    elif policy.quality.certified:
        words = f"No policy can beat this one by more than {gap}."
    else:
        words = f"By an estimate that is not a proof, the best policy is better by at most {gap}."
    return Section("How close to the best", [words])


def targets(policy: Policy) -> Section:
    wanted = policy.targets
    parts = (
        []
        if wanted.budget is None
        else [f"a total of {number(wanted.budget)} for {counted(wanted.items or 0, 'item')}"]
    )
    parts += [] if wanted.max_spend is None else [f"a mean spend of at most {number(wanted.max_spend)}"]
    parts += (
        [] if wanted.min_accuracy is None else [f"an accuracy of at least {percent(wanted.min_accuracy)}"]
    )
    parts += [
        f"at most {percent(rate)} of {quoted(truth)} getting {quoted(action)}"
        for (truth, action), rate in dict(wanted.max_rates or {}).items()
    ]
    words = f"The policy is held to {joined(parts)}."
    if wanted.budget is not None:
        words += " Orders placed with a ledger or a journal never pass that total."
    if wanted.max_spend is not None:
        words += " A campaign can pass a mean, and does so about half of the time if the plan spends right up to it."
    words += " These limits are like planning freely with the payoffs below."
    return Section("Targets, and the payoffs that they imply", [words, payoffs(policy.implied_payoffs)])


def comparison(policy: Policy, compared: pl.DataFrame) -> Section:
    rows: list[list[str]] = []
    several = len(policy.problem.sources) > 1
    for row in compared.iter_rows(named=True):
        name = row["rule"].capitalize() + (f" ({row['source']})" if several and row["source"] else "")
        figures = (number(row[field], 3) for field in ("labels", "spend", "mistakes", "cost"))
        rows.append([name, *figures, f"{row['saving']:z.1%}" if rows else ""])
        rows[-1][3:3] = [percent(1 - row["error_rate"])] if "error_rate" in row else []
    header = ["Per item", "Labels", "Spend", "Mistakes", "Total cost", "Policy saves"]
    header[3:3] = ["Accuracy"] if "error_rate" in compared.columns else []
    words = "One label and the fixed count end in the best action; a majority draws lots on a tie."
    if "majority of 5" not in compared["rule"]:
        words += " Rules that need more labels than an item can get are left out."
    if policy.targets:
        words += " The other rules are not held to the targets."
    if not policy.problem.payoffs:
        words += " Mistakes are priced by the implied payoffs."
    if not compared["exact"].all():
        words += " Some figures are simulated."
    return Section("Beside simpler rules", [Table(header, rows, best=0), words])


def threshold_rule(best: Policy, rule: Policy) -> Section:
    rows = []
    for name, policy in ("This policy", best), ("The threshold rule", rule):
        seen = policy.forecast()
        rows.append([name, *map(number, (seen.labels, seen.spend, seen.cost)), percent(seen.accuracy)])
    table = Table(["Per item", "Labels", "Spend", "Total cost", "Best action taken"], rows)
    rates = forecast_blocks(rule.forecast())[-1]
    return Section("The threshold rule", [*rule.in_words(), table, rates])


def sensitivity(losses: pl.DataFrame) -> Section:
    subjects = {
        "prior": "The odds of {} are",
        "skills": "The odds of a right answer are",
        "payoffs": "The cost of mistakes on {} is",
    }
    header = ["If", "Spend", "Total cost", "If planned again", "Lost"]
    rows = []
    for row in losses.iter_rows(named=True):
        factor = row["factor"]
        change = f"{factor:g} times higher" if factor > 1 else f"{1 / factor:g} times lower"
        subject = subjects.get(row["what"])
        name = f"{subject.format(quoted(row['of']))} {change}" if subject else "All is as planned"
        rows.append(
            [name, *(number(row[f], 3) for f in ("spend", "cost", "replanned")), f"{row['share']:.1%}"]
        )
        rows[-1] += ["yes" if row["meets_targets"] else "no"] if "meets_targets" in row else []
    words = (
        "Each row follows this policy where one assumption is wrong, beside the best policy for that case."
    )
    if "meets_targets" in losses.columns:
        header.append("Targets met")
        words += " Mistakes are priced by the implied payoffs."
    return Section("If the assumptions are wrong", [words, Table(header, rows)])


def workers(problem: Problem) -> list[Section]:
    """For each source with named workers, those who do most of the work."""
    sections = []
    for source in (source for source in problem.sources if source.crowd.workers and source.identified):
        crowd = source.crowd
        listed: Sequence[Name] = crowd.classes if len(crowd.classes) <= MOST_LISTED else ()
        rows = []
        for row in (-crowd.shares[:-1]).argsort(kind="stable")[:BUSIEST]:
            accuracy = crowd.accuracy(name := crowd.workers[row])
            figures = [
                crowd.shares[row],
                *(accuracy[k] for k in listed),
                sum(accuracy.values()) / len(accuracy),
            ]
            rows.append([str(name), *(f"{figure:.1%}" for figure in figures)])
        header = [
            "Worker",
            "Share of labels",
            *(f"Right on {quoted(name)}" for name in listed),
            "Mean accuracy",
        ]
        blocks: list[Block] = [Table(header, rows)]
        if len(rows) < len(crowd.workers):
            blocks.insert(0, f"The {len(rows)} busiest of {counted(len(crowd.workers), 'worker')}.")
        if crowd.shares[-1] >= FEW_NEWCOMERS:
            blocks.append(f"Newcomers are expected to give {percent(crowd.shares[-1])} of the labels.")
        sections.append(
            Section("The workers" + f" of {quoted(source.name)}" * (len(problem.sources) > 1), blocks)
        )
    return sections
