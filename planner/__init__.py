"""Is another label, or several, worth its cost?

Names load on first use, so that importing the package is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

_PUBLIC = {
    "campaign.comparison": "compare",
    "campaign.frontier": "frontier",
    "campaign.label_studio": "drive_label_studio",
    "campaign.orders": "place_orders",
    "campaign.running": "Request Run run",
    "campaign.simulation": "simulate",
    "campaign.status": "Status status",
    "campaign.replay": "Replay replay",
    "campaign.sensitivity": "sensitivity",
    "campaign.solving": "solve",
    "learning.fitted": "Fit load_fit",
    "learning.fitting": "fit",
    "learning.textbook": "crowd_from_gold",
    "model.crowd": "Crowd",
    "model.errors": "PlannerError",
    "model.payoffs": "Payoffs",
    "model.problem": "Problem Source",
    "model.problem_file": "example load_problem",
    "policy.forecast": "Forecast Interval",
    "policy.item": "Decision Label",
    "policy.label_values": "LabelValues value_of_labels",
    "policy.policy": "Policy",
    "policy.saved": "load",
    "policy.stardust": "certainty_ratio skill_table threshold_policy",
    "policy.thresholds": "Thresholds",
    "reports.page": "report",
    "reports.pictures": "plot_frontier plot_value",
    "tables.layout": "Layout",
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names.split()}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'planner' has no attribute {name!r}")
    globals()[name] = found = getattr(import_module(f"planner.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
