"""The report: one HTML file that needs nothing else."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from planner.campaign.comparison import compare
from planner.campaign.sensitivity import sensitivity
from planner.model.errors import PlannerError
from planner.model.files import PathLike, replacing
from planner.policy.display import number, percent
from planner.policy.policy import Policy
from planner.reports import pictures, sections
from planner.reports.sections import Section

# Each point of the frontier is a solve, which takes far longer with more than two types.
FRONTIER_POINTS, FEW_FRONTIER_POINTS = 30, 8


def report(
    subject: Any, path: PathLike, *, items: Any = None, title: str | None = None, **factors: float
) -> None:
    """Write a page about a policy, or about a replay and the plan that it tested.

    Parameters
    ----------
    subject : Policy or Replay
    items : int or table, optional
        As in `Policy.forecast`. Adds totals and intervals.
    title : str, optional
    **factors
        By how much the prior, skills and payoffs may be wrong, as in `sensitivity`.
    """
    if not isinstance(subject, Policy):
        raise PlannerError(f"Cannot report on {subject!r:.80}; give a Policy or a Replay.")
    with replacing(path) as scratch:
        found, figures, cards = _plan(subject, items, factors)
        lead = found.pop("recommendation").blocks[0]
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        page = templates.get_template("page.html").render(
            title=title or "Labelling plan",
            lead=lead,
            cards=cards,
            sections=found,
            pictures={name: _inline(figure) for name, figure in figures.items()},
        )
        scratch.write_text(page, encoding="utf-8", errors="backslashreplace")


def _plan(
    policy: Policy, items: Any, factors: dict[str, float]
) -> tuple[dict[str, Section], dict[str, Figure], dict[str, str]]:
    problem, expected, compared = policy.problem, policy.forecast(items=items), compare(policy)
    values = sections.further_labels(policy)
    found = sections.of_policy(policy, expected, compared, values)
    assumptions = found.pop("assumptions")
    found["frontier"] = Section(
        "What more or less spend would buy",
        [
            "Each point on the line is the best policy for one level of spend. No rule gets below it, "
            "and one above it pays for labels that do not help."
        ],
    )
    found["sensitivity"] = sections.sensitivity(sensitivity(policy, **factors))
    found |= {f"workers-{n}": section for n, section in enumerate(sections.workers(problem))}
    found["assumptions"] = assumptions
    points = FRONTIER_POINTS if problem.types == 2 else FEW_FRONTIER_POINTS
    figures = {
        "policy": pictures.plot_value(policy),
        "values": pictures.label_values_picture(values),
        "forecast": pictures.labels_picture(expected.label_distribution),
        "comparison": pictures.costs_picture(
            [rule.capitalize() for rule in compared["rule"]],
            list(compared["spend"]),
            list(compared["mistakes"]),
        ),
        "frontier": pictures.frontier_picture(policy, compared, points),
    }
    cards = {"labels an item": number(expected.labels, 3), "spend an item": number(expected.spend, 3)}
    if interval := expected.interval:
        cards[f"spend on {interval.items:,} items"] = number(expected.spend * interval.items)
    cards["get the best action"] = percent(expected.accuracy)
    cards["saved on the best fixed count"] = f"{round(100 * compared['saving'][-1])}%"
    return found, figures, cards


def _inline(figure: Figure) -> Markup:
    """Matplotlib has escaped the figure's text already."""
    svg = pictures.render(figure, "svg").decode()
    return Markup(svg[svg.index("<svg") :])
