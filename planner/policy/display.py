"""A policy and its forecast in words and small tables, for the terminal, notebooks and the report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from planner.deciding.item import Decision, Label
from planner.model.names import Name
from planner.model.problem import Problem
from planner.support.errors import PlannerError

if TYPE_CHECKING:
    from planner.evaluate.forecast import Forecast
    from planner.policy.policy import Policy

MOST_LISTED = 6
LONGEST_RUN = 200


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    best: int | None = None  # a row to stand out
    tones: Mapping[str, str] | None = None  # a colour for the cells with each text


Block = str | Table


def number(value: float, digits: int = 4) -> str:
    """A number to `digits` significant digits, with an exponent only when it is tiny or huge.

    >>> number(2969901.2), number(0.055203), number(-0.0)
    ('2,969,901', '0.0552', '0')
    """
    if 999.5 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value + 0.0:.{digits}g}"


def percent(share: float) -> str:
    """A share, with enough digits to tell it from none and from all.

    >>> percent(0.25), percent(0.999167), percent(1), percent(0.0000333)
    ('25%', '99.917%', '100%', '0.00333%')
    """
    nines = int(-math.log10(1 - share)) if 0.99 < share < 1 - 1e-9 else 0
    return f"{number(100 * round(share, 12), max(3, nines + 2))}%"


def counted(count: float, noun: str) -> str:
    return f"{number(count, 3)} {noun}{'' if number(count, 3) == '1' else 's'}"


def quoted(name: Name) -> str:
    return repr(str(name))


def joined(parts: Iterable[str], word: str = "and") -> str:
    *first, last = parts
    return f"{', '.join(first)} {word} {last}" if first else last


def in_words(policy: "Policy") -> list[str]:
    """The policy as sentences."""
    if len(policy.plans) == 1:
        return _plan_in_words(policy) + _limits(policy)
    plans = [_plan_in_words(replace(policy, plans=(plan,), shares=(1.0,))) for plan in policy.plans]
    lines = [f"To meet the targets, items are split by their ids between {len(plans)} plans."]
    if all(words == plans[0] for words in plans):
        return plans[0] + lines + _limits(policy)
    for position, (words, share) in enumerate(zip(plans, policy.shares, strict=True), 1):
        lines.append(f"Plan {position}, for {percent(share)} of the items: {' '.join(words)}")
    return lines + _limits(policy)


def _plan_in_words(policy: "Policy") -> list[str]:
    problem, first = policy.problem, policy.decide()
    if first.stop:
        why = "they would not pay" if first.reason == "would not pay" else first.reason
        return [f"Buy no labels ({why}), and choose {quoted(first.action)} for every item."]
    lines = [f"Start each item with {_order(problem, first)}."]
    if problem.max_rounds == 1 or policy.stages.start.labels == 1:
        return [*lines, "Then take the action with the best expected payoff."]
    if problem.types == 2:
        lines += _stretches(policy)
    else:
        lines.append("Keep buying while more labels are expected to save more than they cost.")
        if problem.levels > 1:
            lines.append(
                "Split votes suggest a hard item, so give up on one that more labels will not settle."
            )
    return lines + _agreement(policy)


def _order(problem: Problem, decision: Decision) -> str:
    if decision.workers and len(decision.workers) == sum(decision.order.values()):
        return f"{counted(len(decision.workers), 'label')}, from {joined(map(quoted, decision.workers))}"
    several = len(problem.sources) > 1
    return joined(counted(n, "label") + f" from {quoted(s)}" * several for s, n in decision.order.items())


def _stretches(policy: "Policy") -> list[str]:
    first, second = map(quoted, policy.problem.classes)
    lines = []
    for position, span in enumerate(policy.thresholds()):
        odds, ratios = (joined(map(number, ends)) for ends in (span.odds, span.certainty_ratio))
        lines += [
            f"{'Also buy' if position else 'Keep buying'} while the odds of {first} to {second} are between "
            f"{odds}: a probability of {joined(map(percent, span.probability), 'to')}, or a certainty ratio "
            f"between {ratios}.",
            f"Below that choose {quoted(span.below)}, and above it {quoted(span.above)}.",
        ]
    if len(policy.plans[0].vectors) > 2 and not policy.plans[0].thresholds:
        lines.append("Those odds are for a new item. They close in as labels, people or rounds run out.")
    return lines


def unanimous(policy: "Policy") -> dict[Name, tuple[int, Name]]:
    """For each class: how many labels are bought if all of them name it, and the action then taken."""
    runs = {}
    for answer in policy.problem.classes:
        labels: list[Label] = []
        for placed in range(LONGEST_RUN):
            rounds = None if policy.problem.max_rounds is None else policy.stages.rounds_after(placed)
            try:
                decision = policy.decide(labels, rounds_left=rounds)
            except PlannerError:  # nobody ever gives this answer
                break
            if decision.stop:
                runs[answer] = len(labels), decision.action
                break
            for source in (s for s in policy.problem.sources if s.name in decision.order):
                named = [w for w in decision.workers if w in source.crowd.workers]
                workers = [*named, *[None] * decision.order[source.name]][: decision.order[source.name]]
                labels += [Label(answer, worker, source.name) for worker in workers]
    return runs


def _agreement(policy: "Policy") -> list[str]:
    runs = unanimous(policy)
    if not runs:
        return []
    pooled = any(s.identified and s.crowd.workers and not s.team for s in policy.problem.sources)
    lead = f"If {'average workers' if pooled else 'the labels'} all agree, an item stops after"
    if len(runs) > MOST_LISTED:
        counts = sorted(count for count, _ in runs.values())
        span = "" if counts[0] == counts[-1] else f"{counts[0]} to "
        return [f"{lead} {span}{counted(counts[-1], 'label')}."]
    parts = (
        f"{count} saying {quoted(answer)}" + f" (choose {quoted(action)})" * (action != answer)
        for answer, (count, action) in runs.items()
    )
    return [f"{lead} {joined(parts, 'or')}."]


def _limits(policy: "Policy") -> list[str]:
    problem, lines = policy.problem, []
    if policy.decide().stop and len(policy.plans) == 1:
        return []
    caps = [] if problem.max_labels is None else [counted(problem.max_labels, "label") + " in all"]
    caps += [
        f"{counted(source.max_labels, 'label')} from {quoted(source.name)}"
        for source in problem.sources
        if source.max_labels is not None
    ]
    caps += [] if problem.max_rounds is None else [counted(problem.max_rounds, "round")]
    if caps:
        lines.append(
            f"An item gets at most {joined(caps)}. If nothing more can be bought, take the best action."
        )
    if problem.round_cost:
        lines.append(f"Each round costs {number(problem.round_cost)}, so labels are ordered in batches.")
    if len(problem.sources) > 1:
        lines.append("Each decision names the source to ask next.")
    for source in (source for source in problem.sources if len(source.team) > 1):
        who = (
            "each decision names whom to ask" if source.crowd.assignable else "whoever is free takes the item"
        )
        lines.append(f"In the team of {len(source.team)} nobody answers twice, and {who}.")
    for source in (s for s in problem.sources if s.headcount and s.identified and not s.team):
        if policy.forecast().labels_by_source[source.name] > (source.headcount or 0) / 4:
            lines.append(
                f"Items take a large part of the {source.headcount} workers, who are planned as if one could "
                "answer twice. If their skills differ widely, expect to do better than the forecast."
            )
    return lines


def forecast_blocks(forecast: "Forecast", *, priced: bool = True) -> list[Block]:
    """The forecast's means, then its rates. Without `priced` mistakes there is no cost or value to show."""
    names = {"labels": "Labels", "spend": "Spend"}
    names |= {"cost": "Spend plus mistakes", "value": "Payoff, net of spend"} if priced else {}
    header, rows, interval = ["", "Per item"], [], forecast.interval
    for field, name in (names | {"accuracy": "Best action taken"}).items():
        show: Any = percent if field == "accuracy" else number
        rows.append([name, show(mean := getattr(forecast, field))])
        if interval:
            total = number(round(mean * interval.items) if field == "accuracy" else mean * interval.items)
            rows[-1] += [joined(map(show, getattr(interval, field)), "to"), total]
    if interval:
        header += ["90% interval", f"On {counted(interval.items, 'item')}"]
    blocks: list[Block] = [Table(header, rows)]
    if len(forecast.labels_by_source) > 1:
        split = (f"{number(n, 3)} from {quoted(name)}" for name, n in forecast.labels_by_source.items())
        blocks.append(f"Labels per item: {joined(split)}.")
    if forecast.labels > forecast.rounds + 1e-6:
        blocks.append(f"They are ordered in {counted(forecast.rounds, 'round')} on average.")
    if forecast.labels:
        half, most = (_quantile(forecast.label_distribution, level) for level in (0.5, 0.99))
        sooner = f", and half of them within {half}" * (half < most)
        blocks.append(f"99% of the items stop within {counted(most, 'label')}{sooner}.")
    if forecast.target_chance is not None:
        where = "on these items" if interval else "in the long run"
        blocks.append(f"The chance of meeting every target {where} is {forecast.target_chance:.0%}.")
    if forecast.error and priced:
        blocks.append(f"This is a simulation; the payoff's standard error is {number(forecast.error, 2)}.")
    return [*blocks, _rates(forecast.rates)]


def _quantile(chances: Sequence[float], level: float) -> int:
    return next((k for k in range(len(chances)) if sum(chances[: k + 1]) >= level), len(chances) - 1)


def _rates(rates: dict[Name, dict[Name, float]]) -> Table:
    actions = list(next(iter(rates.values())))
    if len(actions) <= MOST_LISTED:
        rows = [[str(name), *map(percent, row.values())] for name, row in rates.items()]
        return Table(["True class", *(f"Gets {quoted(action)}" for action in actions)], rows)
    rows = []
    for name, row in rates.items():
        commonest = sorted(row.items(), key=lambda pair: -pair[1])[:2]
        rows.append([str(name), *(f"{action}: {percent(rate)}" for action, rate in commonest)])
    return Table(["True class", "Commonest action", "Next"], rows)


def policy_html(policy: "Policy") -> str:
    return _html(in_words(policy))


def forecast_html(forecast: "Forecast") -> str:
    return _html(forecast_blocks(forecast))


def _html(blocks: Iterable[Block]) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = (
        f"<p>{escape(block)}</p>"
        if isinstance(block, str)
        else f"<table>{row(block.header, 'th')}{''.join(row(cells, 'td') for cells in block.rows)}</table>"
        for block in blocks
    )
    # The classes keep a notebook from reading "$" in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
