"""Pictures, as Matplotlib figures that pyplot never sees."""

import io
import warnings
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from planner.analysis.comparison import compare, priced
from planner.analysis.frontier import frontier
from planner.analysis.label_values import LabelValues
from planner.deciding.item import Decision
from planner.model.checks import Floats
from planner.model.names import visible
from planner.model.problem import Problem
from planner.policy.policy import Policy
from planner.reports.measured import ranked_rules
from planner.support.files import PathLike, replacing
from planner.support.wording import number, percent, quoted

if TYPE_CHECKING:
    from planner.adaptive.replaying import CampaignReplay
    from planner.analysis.replay import Replay

BLUE = "#2563a8"
AMBER = "#d98a1f"
GREY = "#8a929c"
PALE = "#b9c0c9"
INK = "#1f2933"
WIDEST_LOG_ODDS = 35  # beyond this, a probability rounds to 1
LONGEST_NAME = 24  # characters that fit on an axis


def plot_value(policy: Policy) -> Figure:
    """The value of a new item against the odds of the first class, with where labels are bought.

    Any other classes keep their shares of the rest. A mixed policy shows its first plan that buys labels.
    Under a budget or target, the values are by the implied payoffs.
    """
    problem = policy.problem
    (first, share), *others = problem.prior.items()
    rest = {name: p / (1 - share) if share < 1 else 1 / len(others) for name, p in others}

    def decisions(odds: Floats) -> list[Decision]:
        priors = (np.array([value, *rest.values()]) / (value + 1) for value in odds.tolist())
        return [policy.shown.decide(prior=prior) for prior in priors]

    start = [share / (1 - share)] if 0 < share < 1 else []
    wide = np.exp(np.linspace(-WIDEST_LOG_ODDS, WIDEST_LOG_ODDS, 281))
    changes = np.diff([problem.actions.index(d.action) if d.stop else -1 for d in decisions(wide)]) != 0
    marks = np.log([*wide[1:][changes], *start] or [1])
    margin = max(2.5, np.ptp(marks) / 3)
    odds = np.exp(np.linspace(marks.min() - margin, marks.max() + margin, 600))
    found = decisions(odds)

    against = quoted(others[0][0]) if len(others) == 1 else "the rest"
    height = "Expected payoff, net of spend" + "\n(by the implied payoffs)" * bool(policy.targets)
    figure, axes = _axes(f"Odds of {_short(quoted(first))} to {_short(against)}", height)
    axes.plot(odds, [d.value for d in found], color=BLUE, linewidth=2, label="Following the policy", zorder=3)
    axes.plot(odds, [d.value - d.gain for d in found], color=GREY, linestyle="--", label="Stopping now")
    axes.plot(start, [policy.shown.decide().value] * len(start), "o", color=INK, label="A new item", zorder=4)
    for name, run in groupby(range(len(odds)), lambda i: quoted(found[i].action) if found[i].stop else None):
        span = odds[list(run)]
        if name is None:
            axes.axvspan(span[0], span[-1], color=AMBER, alpha=0.16, linewidth=0)
        if len(span) > len(odds) / 12:
            place: dict[str, Any] = {
                "transform": axes.get_xaxis_transform(),
                "ha": "center",
                "parse_math": False,
            }
            axes.text(np.sqrt(span[0] * span[-1]), 1.03, _short(name or "buy labels"), color=INK, **place)
    axes.set(xscale="log", xlim=odds[[0, -1]])
    _plain_ticks(axes.xaxis, number)
    _legend(figure)
    return figure


def plot_frontier(subject: Policy | Problem, *, points: int = 30) -> Figure:
    """The least that mistakes can cost at each spend. Given a policy, it and the simpler rules are marked."""
    if isinstance(subject, Problem):
        return frontier_picture(subject, None, points)
    return frontier_picture(subject, compare(subject), points)


def frontier_picture(subject: Any, compared: pl.DataFrame | None, points: int) -> Figure:
    problem = subject if compared is None else subject.problem
    if compared is not None and not problem.payoffs and "error_rate" not in compared.columns:
        problem = priced(subject)
    height = "mistakes" if problem.payoffs else "error_rate"
    figure, axes = _axes("Spend per item", "Cost of mistakes per item" if problem.payoffs else "Error rate")
    curve = frontier(problem, points=points)
    # Mixing two policies moves along a straight line, which a logarithmic axis bends.
    spend = np.union1d(curve["spend"], np.linspace(0, curve["spend"][-1], 300))
    axes.plot(
        spend, np.interp(spend, curve["spend"], curve[height]), color=BLUE, linewidth=2, label="Best possible"
    )
    for marker, row in zip("oXv^Ds", [] if compared is None else compared.rows(named=True), strict=False):
        style: dict[str, Any] = (
            {"color": AMBER, "markersize": 9} if marker == "o" else {"color": INK, "markersize": 5}
        )
        axes.plot(row["spend"], row[height], marker, label=row["rule"].capitalize(), **style)
    if (curve[height] > 0).all() and curve[height][0] > 20 * curve[height][-1]:
        axes.set_yscale("log")
    _plain_ticks(axes.yaxis, number if problem.payoffs else percent)
    _legend(figure)
    return figure


def label_values_picture(values: LabelValues) -> Figure:
    figure, axes = _axes("Labels bought at once", "Expected payoff")
    axes.plot(values.payoff, "o--", color=GREY, markersize=4, label="Before their cost")
    axes.plot(values.net, "o-", color=BLUE, markersize=4, linewidth=2, label="Net of it")
    axes.plot(values.best, values.net[values.best], "o", color=AMBER, markersize=9, label="Best")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _legend(figure)
    return figure


def labels_picture(distribution: Sequence[float]) -> Figure:
    figure, axes = _axes("Labels bought for an item", "Share of items", height=3.0)
    shown = distribution[: int(np.searchsorted(np.cumsum(distribution), 0.998)) + 1]
    axes.bar(range(len(shown)), shown, color=BLUE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    _plain_ticks(axes.yaxis, percent)
    return figure


def costs_picture(compared: pl.DataFrame) -> Figure:
    rules = [rule.capitalize() for rule in compared["rule"]]
    spend = compared["spend"]
    mistakes = compared["mistakes"]
    figure, axes = _axes("Cost per item", "", height=max(2.6, 1.1 + 0.3 * len(rules)))
    axes.barh(rules, spend, color=BLUE, label="Spend")
    bars = axes.barh(rules, mistakes, left=spend, color=AMBER, label="Mistakes")
    axes.bar_label(bars, [number(cost, 3) for cost in compared["cost"]], padding=3)
    axes.set_xlim(0, 1.18 * max(compared["cost"]) or 1)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    _legend(figure)
    return figure


def rules_picture(replay: "Replay | CampaignReplay") -> Figure:
    scores = ranked_rules(replay)
    figure, axes = _axes("Total cost per item, with a 90% interval", "", height=1.0 + 0.3 * len(scores))
    low, cost, high = np.array([(s.cost_low, s.cost, s.cost_high) for s in scores.values()]).T
    colours = [BLUE] + [PALE] * (len(scores) - 1)
    axes.barh(list(scores), cost, xerr=[cost - low, high - cost], color=colours, ecolor=INK)
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return figure


def sources_picture(labels: dict[Any, int], pending: dict[Any, int]) -> Figure:
    """From each source's counts."""
    figure, axes = _axes("Labels", "", height=1.2 + 0.3 * len(labels))
    places = range(len(labels))
    axes.barh(places, list(labels.values()), color=BLUE, label="Recorded")
    if any(pending.values()):
        axes.barh(places, list(pending.values()), left=list(labels.values()), color=PALE, label="Pending")
        _legend(figure)
    axes.set_yticks(places, [_short(visible(str(name))) for name in labels], parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set_xlim(0, max(axes.get_xlim()[1], 1))
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    return figure


def splits_picture(splits: Any) -> Figure:
    figure, axes = _axes("Pilot", "Total cost per item", height=3.0)
    pilots = np.asarray(splits["split"]) + 1
    axes.vlines(
        pilots, splits["low"], splits["high"], color=BLUE, alpha=0.35, linewidth=6, label="Forecast interval"
    )
    axes.plot(pilots, splits["cost"], "o", color=INK, markersize=4, label="Actual")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_ylim(bottom=0)
    _legend(figure)
    return figure


def _axes(across: str, up: str, height: float = 3.6) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, height), layout="constrained")
    axes = figure.add_subplot(axisbelow=True)
    axes.set_xlabel(across, color=INK, parse_math=False)
    axes.set_ylabel(up, color=INK, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["bottom", "left"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=INK, labelsize=9)
    axes.grid(color="#e9ecef")
    return figure, axes


def _plain_ticks(axis: Any, show: Any) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    axis.set_minor_formatter(NullFormatter())


def _legend(figure: Figure) -> None:
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize=9, labelcolor=INK)


def _short(name: str) -> str:
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 3]}..."


def save(figure: Figure, path: PathLike) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(render(figure, Path(path).suffix[1:].lower()))


def render(figure: Figure, kind: str) -> bytes:
    """A figure as a file's bytes. An SVG is the same on every run, and keeps its text as text."""
    metadata = dict.fromkeys(("Date", "Creator", "Format", "Type")) if kind == "svg" else None
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "planner"}), warnings.catch_warnings():
        if kind == "svg":  # the viewer's own fonts draw it
            warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(buffer := io.BytesIO(), format=kind, dpi=200, metadata=metadata)
    return buffer.getvalue()
