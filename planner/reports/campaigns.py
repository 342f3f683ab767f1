"""What there is to say about a campaign that runs itself: how it stands, and what it would have cost."""

from typing import TYPE_CHECKING

from planner.model.names import listing
from planner.reports import measured
from planner.reports.sections import Section
from planner.support.wording import Block, Table, counted, joined, number, percent

if TYPE_CHECKING:
    from planner.adaptive.replaying import CampaignReplay
    from planner.adaptive.watching import CampaignStatus
    from planner.analysis.scores import Results

MOST_BARRED_NAMED = 30  # in a sentence
FEW = 10  # expected mistakes


def of_status(status: "CampaignStatus") -> dict[str, Section]:
    return {
        "recommendation": Section("Campaign", [_headline(status)]),
        "progress": Section("Progress", _progress(status)),
        "sources": Section("Sources", _sources(status)),
        "findings": Section("What needs attention", _findings(status)),
    }


def status_cards(status: "CampaignStatus") -> dict[str, str]:
    spent = "spent" if status.budget is None else f"spent, of a budget of {number(status.budget)}"
    cards = {
        f"of {counted(status.items, 'item')} settled": f"{status.settled:,}",
        "labels": f"{sum(status.labels.values()):,}",
        spent: number(status.spend),
    }
    if _can_project(status) and not status.finished:
        cards["spend expected in all"] = number(status.projected_spend, 3)
    if _can_project(status):
        cards["mistakes expected at the finish"] = _about(status.projected_mistakes)
    return cards


def _can_project(status: "CampaignStatus") -> bool:
    return status.learned or status.head_start


def _about(expected: float) -> str:
    """An expected count. Its fraction matters only while it is small."""
    return number(round(expected, 2), 2) if expected < FEW else f"{expected:,.0f}"


def _headline(status: "CampaignStatus") -> str:
    spent = number(status.spend)
    if status.budget is not None:
        spent += f" of a budget of {number(status.budget)}"
    if status.finished:
        return f"Finished: {counted(status.items, 'item')} decided for {spent}."
    words = f"{status.settled:,} of {counted(status.items, 'item')} settled, for {spent}."
    if _can_project(status):
        words += f" It should finish at about {number(status.projected_spend, 3)}."
    if pending := sum(status.pending.values()):
        return f"{words} It is waiting for {counted(pending, 'label')}."
    return f"{words} Nothing is pending, so it is time to order."


def _progress(status: "CampaignStatus") -> list[Block]:
    started = f"Waves of orders: {status.waves:,}. Items with a label or gold: {status.started:,} of {status.items:,}."
    if not _can_project(status):
        return [
            started,
            "It has not learned from any labels yet, so it is too early to project spend or mistakes.",
        ]
    rows = [
        ["Items settled", f"{status.settled:,}", f"{status.items:,}"],
        ["Spend", number(status.spend), number(status.projected_spend, 3)],
        ["Mistakes expected", _about(status.mistakes), _about(status.projected_mistakes)],
    ]
    table = Table(["", "If it stopped now", "At the finish"], rows)
    if status.finished:
        table = Table(["", "In all"], [row[:2] for row in rows])
    shares = joined(f"{percent(share)} {name!r}" for name, share in status.prevalence.items())
    model = "the campaign's own model" if status.learned else "the head start, as nothing has been fitted yet"
    return [started, table, f"These figures are by {model}. It takes the items to be {shares}."]


def _sources(status: "CampaignStatus") -> list[Block]:
    rows = [
        [str(name), f"{labels:,}", f"{status.pending[name]:,}", f"{len(status.barred.get(name, ())):,}"]
        for name, labels in status.labels.items()
    ]
    barred = [
        f"Barred from {name!r}: {listing(workers, MOST_BARRED_NAMED)}."
        for name, workers in status.barred.items()
        if workers
    ]
    return [Table(["Source", "Labels", "Pending", "Workers barred"], rows), *barred]


def _findings(status: "CampaignStatus") -> list[Block]:
    """What was found, and then how far the checks reach: to have found nothing says no more than that."""
    workers = "The workers have not been checked for changes."
    if status.checked_labels:
        labels = sum(status.labels.values())
        workers = f"The workers have been checked for changes on {status.checked_labels:,} of the {labels:,} labels."
    gold = "The labels have not been checked against gold."
    if status.checked_gold:
        gold = f"The labels have been checked against gold on {counted(status.checked_gold, 'item')}."
    reach = f"{workers} {gold}"
    if not status.findings and (status.checked_labels or status.checked_gold):
        return [f"{reach} Nothing was found in what was checked."]
    return [*status.findings, reach]


def of_replay(replay: "CampaignReplay") -> dict[str, Section]:
    rivals = {rule: score for rule, score in replay.scores.items() if score is not replay.ours}
    lead = f"On these labels a whole campaign would have cost {number(replay.ours.cost, 3)} an item, counting mistakes"
    if rivals:
        best = min(rivals, key=lambda rule: rivals[rule].cost)
        lead += f": {measured.beside(rivals[best])} the best rival ({best.lower()})"
    method = (
        f"Each rule started from nothing on {counted(replay.items, 'item')}, and paid for every label and expert "
        f"answer, including those that it learned from. This was done {counted(len(replay.runs), 'time')}, in "
        f"random orders. Our campaign took {counted(replay.waves, 'wave')} on average."
    )
    costs: list[Block] = [method, measured.rules_table(replay), *measured.close_rivals(rivals)]
    return {
        "recommendation": Section("Result", [f"{lead}."]),
        "replay": Section("What each rule would have cost", costs),
    }


def beside_majority(ours: "Results", majority: "Results", spends: tuple[float, float]) -> Section:
    """How a campaign whose truth is known did. `spends` are ours and the majority's."""
    wrong = [int((~results.accuracy.astype(bool)).sum()) for results in (ours, majority)]
    totals = [float(results.cost.sum()) for results in (ours, majority)]
    rows = [
        [rule, number(spend), f"{mistakes:,}", number(total - spend), number(total)]
        for rule, spend, mistakes, total in zip(
            ("The campaign", "Majority of 3"), spends, wrong, totals, strict=True
        )
    ]
    verdict = (
        f"The campaign spent {number(spends[0])} and got {counted(wrong[0], 'item')} wrong. "
        f"Majority of 3 from the crowd would have spent {number(spends[1])} and got {wrong[1]:,} wrong."
    )
    table = Table(
        ["", "Spend", "Items wrong", "Cost of mistakes", "Total cost"], rows, best=int(totals[1] < totals[0])
    )
    return Section("Against the simulated truth", [table, verdict])
