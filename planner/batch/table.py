"""Deciding all the items of a table, and the frame that users get."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from planner.batch.labelled import LabelledItems
from planner.deciding.beliefs import Impossible
from planner.deciding.decide import REASONS, Decisions, decide
from planner.deciding.observations import ObservationModel
from planner.engine.stages import bits
from planner.model.checks import Ints
from planner.support.parallel import in_chunks

CHUNK = 2**15  # items; their states then stay in the processor's cache


def decide_all(labelled: LabelledItems, *, spend: bool = False) -> Decisions:
    """With `spend`, the decisions have their `spend_left`."""
    decisions = Decisions.blank(labelled.decider.problem, len(labelled), spend=spend)

    def fill(rows: slice) -> None:
        try:
            decide(labelled.decider.cache, labelled.states(rows), decisions[rows])
        except Impossible as error:
            raise Impossible(f"The labels of item {labelled.items[rows.start + error.row]!r}") from None

    in_chunks(fill, len(labelled), CHUNK)
    return decisions


def as_frame(labelled: LabelledItems, decisions: Decisions) -> pl.DataFrame:
    problem = labelled.decider.problem
    observations = labelled.decider.observations
    add = decisions.order.sum(axis=1)
    columns: dict[str, Any] = {
        "item": labelled.items,
        "stop": decisions.stop,
        "action": _names(problem.actions, decisions.action),
        "reason": _names(REASONS, decisions.reason),
        "add": add,
        "total": labelled.places_filled() + labelled.pending() + add,
    }
    if len(problem.sources) > 1:
        columns |= {
            f"add_{name}": counts for name, counts in zip(observations.names, decisions.order.T, strict=True)
        }
    if any(source.team and source.crowd.assignable for source in problem.sources):
        columns["worker"] = _people(observations, decisions.people)
    columns["labels"] = np.diff(labelled.bounds)
    columns |= {f"p_{name}": p for name, p in zip(problem.classes, decisions.probabilities.T, strict=True)}
    frame = pl.DataFrame(columns | {"value": decisions.value, "gain": decisions.gain})
    ids = labelled.labels.platform_ids
    if ids is None:
        return frame
    ids = ids.drop("item").rename(lambda name: f"{name}_" if name in frame.columns else name)
    return frame.hstack(pl.concat([ids, ids.clear(frame.height - ids.height)]))


def _names(names: Sequence[Any], codes: Ints) -> pl.Series:
    return pl.Series(list(names), strict=False).gather(codes)


def _people(observations: ObservationModel, people: Ints) -> pl.Series:
    masks, codes = np.unique(people, return_inverse=True)
    teams = [", ".join(str(observations.member_name(bit)) for bit in bits(mask)) for mask in masks.tolist()]
    return pl.Series([team or None for team in teams], dtype=pl.String).gather(codes)
