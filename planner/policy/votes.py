"""A plan for two classes as a map over vote counts."""

from typing import Any

import polars as pl

from planner.deciding.decider import Decider
from planner.deciding.item import Label
from planner.model.names import find
from planner.support.errors import PlannerError
from planner.support.forks import require_polars


def vote_map(decider: Decider, up_to: int, source: Any) -> pl.DataFrame:
    """A row for each pair of counts; `reached` marks those that the plan's own orders can lead to."""
    require_polars()
    problem = decider.problem
    stages = decider.stages
    if len(problem.classes) != 2:
        raise PlannerError(f"A map over vote counts needs two classes, not {len(problem.classes)}.")
    room = stages.start.by_source
    number = room.index(max(room)) if source is None else find(source, decider.observations.names, "source")
    name = decider.observations.names[number]
    first, second = problem.classes
    rows = []
    orders = {(0, 0): 0}  # the fewest orders that reach each pair
    for total in range(min(up_to, room[number]) + 1):
        for votes in ((total - n, n) for n in range(total + 1)):
            labels = [Label(first, source=name)] * votes[0] + [Label(second, source=name)] * votes[1]
            rounds = None if problem.max_rounds is None else stages.rounds_after(orders.get(votes, 1))
            try:
                decision = decider.decide(labels, rounds_left=rounds)
            except PlannerError:  # perfect workers never disagree
                continue
            add = sum(decision.order.values())
            for more in range(add + 1) if add and votes in orders else ():
                then = votes[0] + more, votes[1] + add - more
                orders[then] = min(orders.get(then, total + 1), orders[votes] + 1)
            rows.append(
                (*votes, decision.stop, decision.action, add, decision.probabilities[second], votes in orders)
            )
    columns = [f"votes_{first}", f"votes_{second}", "stop", "action", "add", f"p_{second}", "reached"]
    return pl.DataFrame(dict(zip(columns, zip(*rows, strict=True), strict=True)), strict=False)
