"""Whom a plan follows one by one, where there are too many to follow them all.

A plan has a stage for each set of judges or people who have answered, so each one doubles its size.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from planner.model.names import Name

FEWEST_PICKED = 3  # judges that there is room for, however large the rest of the problem is

Reason = Literal["adds value", "in reserve", "no room", "repeats another", "costs too much", "adds nothing"]


@dataclass(frozen=True)
class JudgeChoice:
    """Whether a plan may ask a judge, and why. A judge is a source that is asked at most once.

    Attributes
    ----------
    source : str
    reason : str
        A judge is picked if it "adds value", or is held "in reserve" for items that are more doubtful or matter
        more than most. It is left out if there is "no room" for it, or if it "repeats another", "costs too much"
        or "adds nothing".
    gain : float
        An estimate of what it adds to an item's value, net of its price, beside the other judges that were picked.
    like : str or None
        The picked judge that it repeats.
    """

    source: Name
    reason: Reason
    gain: float
    like: Name | None = None

    @property
    def picked(self) -> bool:
        return self.reason in ("adds value", "in reserve")


class Standout(NamedTuple):
    """Someone in a small pool who is so unlike the others that the plan minds whether they have answered."""

    source: Name
    worker: Name


@dataclass(frozen=True)
class Shortlist:
    """What `solve` chose. When it is empty, the plan may ask every judge, and draws each pool as a whole."""

    judges: tuple[JudgeChoice, ...] = ()  # those picked come first, and each kind by falling gain
    standouts: tuple[Standout, ...] = ()

    @property
    def left_out(self) -> set[Name]:
        return {judge.source for judge in self.judges if not judge.picked}
