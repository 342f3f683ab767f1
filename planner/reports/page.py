"""The report: one HTML file that needs nothing else."""

from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from planner.adaptive.replaying import CampaignReplay
from planner.adaptive.watching import CampaignStatus
from planner.analysis.comparison import compare
from planner.analysis.replay import Replay
from planner.analysis.sensitivity import sensitivity
from planner.evaluate.forecast import Forecast
from planner.policy.policy import Policy
from planner.reports import campaigns, measured, pictures, sections
from planner.reports.sections import Section
from planner.support.errors import PlannerError
from planner.support.files import PathLike, replacing
from planner.support.wording import number, percent
from planner.tables import Layout

# Each point of the frontier is a solve, which takes far longer with more than two types.
FRONTIER_POINTS = 30
FEW_FRONTIER_POINTS = 6


class _Page(NamedTuple):
    title: str
    sections: dict[str, Section]  # the one named "recommendation" heads the page
    figures: dict[str, Figure]  # by section
    cards: dict[str, str]  # caption -> figure


def report(
    subject: Policy | Replay | CampaignReplay | CampaignStatus,
    path: PathLike,
    *,
    policy: Policy | None = None,
    items: Any = None,
    title: str | None = None,
    wrong_by: dict[str, float] | None = None,
    layout: Layout | None = None,
) -> None:
    """Write one HTML page about a policy, a replay or a campaign's status.

    Parameters
    ----------
    policy : Policy, optional
        With a replay, a plan to describe after it.
    items : int or table, optional
        As in `Policy.forecast`. Adds totals and intervals.
    title : str, optional
    wrong_by : dict, optional
        Factors for "prior", "skills" and "payoffs", as in `sensitivity`.
    """
    if not isinstance(subject, Policy | Replay | CampaignReplay | CampaignStatus):
        raise PlannerError(
            f"Cannot report on {subject!r:.80}; give a Policy or a Replay, or a campaign's status()."
        )

    def plan(planned: Policy) -> _Page:
        return _plan(planned, planned.forecast(items=items, layout=layout), wrong_by or {})

    with replacing(path) as scratch:
        following = plan(policy) if policy else None
        if isinstance(subject, Policy):
            page = plan(subject)
        elif isinstance(subject, Replay):
            page = _replay(subject, following)
        elif isinstance(subject, CampaignReplay):
            page = _campaign_replay(subject)
        else:
            page = _campaign(subject)
        scratch.write_bytes(_render(page, title))


def report_demo(status: CampaignStatus, story: str, outcome: Section, path: PathLike) -> None:
    """A simulated campaign's page, which starts with how it did."""
    page = _campaign(status)
    table, verdict = outcome.blocks
    first = {
        "recommendation": Section("Result", [verdict]),
        "outcome": Section(outcome.title, [story, table]),
    }
    del page.sections["recommendation"]
    with replacing(path) as scratch:
        scratch.write_bytes(_render(page._replace(sections=first | page.sections), "A simulated campaign"))


def _plan(policy: Policy, expected: Forecast, wrong_by: dict[str, float]) -> _Page:
    problem = policy.problem
    compared = compare(policy)
    values = sections.further_labels(policy, compared)
    found = sections.of_policy(policy, expected, compared, values)
    assumptions = found.pop("assumptions")
    found["frontier"] = Section(
        "What more or less spend would buy",
        [
            "Each point on the line is the best policy for one level of spend. "
            "A rule above the line makes more mistakes than its spend requires."
        ],
    )
    found["sensitivity"] = sections.sensitivity(sensitivity(policy, **wrong_by))
    found |= {f"workers-{n}": section for n, section in enumerate(sections.workers(problem))}
    found["assumptions"] = assumptions
    points = FRONTIER_POINTS if problem.types == 2 else FEW_FRONTIER_POINTS
    figures = {
        "policy": pictures.plot_value(policy),
        "values": pictures.label_values_picture(values),
        "forecast": pictures.labels_picture(expected.label_distribution),
        "comparison": pictures.costs_picture(compared),
        "frontier": pictures.frontier_picture(policy, compared, points),
    }
    cards = {"labels an item": number(expected.labels, 3), "spend an item": number(expected.spend, 3)}
    if interval := expected.interval:
        cards[f"spend on {interval.items:,} items"] = number(expected.spend * interval.items)
    cards["get the best action"] = percent(expected.accuracy)
    if expected.target_chance is not None:
        cards["chance of meeting the targets"] = f"{expected.target_chance:.0%}"
    elif not policy.targets:
        cards["saved on the best fixed count"] = f"{compared['saving'][-1]:z.0%}"
    return _Page("Labelling plan", found, figures, cards)


def _replay(replay: Replay, plan: _Page | None) -> _Page:
    found = measured.of_replay(replay)
    figures = {"replay": pictures.rules_picture(replay), "held": pictures.splits_picture(replay.splits)}
    if plan:
        found["plan"] = Section("The plan from here on", plan.sections.pop("recommendation").blocks)
        found |= plan.sections
        figures |= plan.figures
    cards = _replay_cards(replay) | {"was the forecast": number(replay.ours.forecast or 0, 3)}
    return _Page("Replay on real labels", found, figures, cards)


def _campaign(status: CampaignStatus) -> _Page:
    figures = {"sources": pictures.sources_picture(status.labels, status.pending)}
    return _Page("Labelling campaign", campaigns.of_status(status), figures, campaigns.status_cards(status))


def _campaign_replay(replay: CampaignReplay) -> _Page:
    figures = {"replay": pictures.rules_picture(replay)}
    return _Page(
        "Whole campaigns on real labels", campaigns.of_replay(replay), figures, _replay_cards(replay)
    )


def _replay_cards(replay: Replay | CampaignReplay) -> dict[str, str]:
    return {
        "items replayed": f"{replay.items:,}",
        "labels an item": number(replay.ours.labels, 3),
        "got the best action": percent(replay.ours.accuracy),
        "total cost an item": number(replay.ours.cost, 3),
    }


def _render(page: _Page, title: str | None) -> bytes:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawn = {name: pictures.render(figure, "svg").decode() for name, figure in page.figures.items()}
    text = templates.get_template("page.html").render(
        title=title or page.title,
        lead=page.sections.pop("recommendation").blocks[0],
        cards=page.cards,
        sections=page.sections,
        # Matplotlib has escaped the text in them.
        pictures={name: Markup(svg[svg.index("<svg") :]) for name, svg in drawn.items()},
    )
    return text.encode(errors="backslashreplace")
