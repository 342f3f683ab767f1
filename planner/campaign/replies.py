"""What `fetch` returned, as a checked label."""

from typing import Any

from planner.campaign.fetching import Request
from planner.deciding.decider import Decider
from planner.deciding.item import Label, as_label
from planner.deciding.observations import UNSEEN
from planner.deciding.tally import stated_confidence
from planner.model import checks
from planner.model.names import is_missing
from planner.support.errors import PlannerError


def read_reply(decider: Decider, request: Request, reply: Any) -> Label:
    """A label in plain values that JSON can hold. Its answer is None if the source has nothing more."""
    observations = decider.observations
    given = as_label(tuple(reply) if isinstance(reply, list) else reply)
    if given.answer is None:
        return Label(None)
    source = observations.names.index(request.source)
    worker = request.worker if is_missing(given.worker) else checks.plain_name(given.worker, "worker")
    if worker is None and len(decider.problem.sources[source].team) > 1:
        raise PlannerError("Nobody in a team is asked twice, so return (worker, answer).")
    position = observations.answer(source, given.answer)
    if position == UNSEEN:
        answer = checks.plain_name(given.answer, "answer")
    else:
        answer = observations.crowds[source].answers[position]
    label = Label(answer, worker, request.source, stated_confidence(given))
    decider.tally.add_up([label], decider.tally.start)  # refuses a confidence on another scale
    return label


def stated_cost(reply: Any) -> float | None:
    cost = reply.cost if isinstance(reply, Label) else None
    return None if cost is None else checks.number(cost, "cost", low=0)
