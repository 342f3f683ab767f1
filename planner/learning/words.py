"""What an answer's name says of it."""

import math
import re

from planner.model.names import Name, name_key

# Counts cannot tell a rare class from a way of declining to answer, so the name has to.
_ABSTENTION = re.compile(
    r"\?+|n/a|idk|dunno|maybe|ignore|unknown|un(sure|certain|clear|decided)|not sure|skip(ped)?|abstain(ed)?"
    r"|\(no vote\)|(i )?(do ?n.?t|do not) know|(i )?(can.?t|can ?not) (tell|say|decide|judge)"
)


def declines(answer: Name) -> bool:
    return bool(_ABSTENTION.fullmatch(name_key(answer).replace("_", " ")))


def as_number(answer: Name) -> float:
    """NaN for a word."""
    try:
        number = float(answer)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
