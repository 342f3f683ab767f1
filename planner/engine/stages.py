"""What can still be bought for an item, and what each purchase leaves.

A stage is the observed part of the POMDP's state, all that is not the belief: labels, people and rounds left.
Caps, teams, several sources and rounds differ only in their stages and moves, so one solver serves them all.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from planner.model.problem import Problem
from planner.support.errors import PlannerError

UNLIMITED = 10**9  # above any cap, and never counted down
# Larger problems would take minutes to solve.
MAX_STAGES = 50_000
MAX_PURCHASES = 200_000
MAX_PEOPLE = 30  # each has a bit, and a mask has to fit any array of integers
# A larger pool is planned as if it never ran out.
LARGEST_COUNTED_POOL = 100


class Stage(NamedTuple):
    labels: int  # left in all
    by_source: tuple[int, ...]
    people: int  # a bit for each team member who has not answered
    rounds: int


class Move(NamedTuple):
    """One order. Where `people` names fewer than `counts` asks for, the rest are whoever turns up."""

    counts: tuple[int, ...]  # by source
    people: int = 0


class Branch(NamedTuple):
    """One way that a move can be filled."""

    chance: float
    filled: Move
    then: Stage


class Stages:
    """The stages of one problem, and the moves between them."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        sources = problem.sources
        self.members = [(s, row) for s, source in enumerate(sources) for row in source.team]
        if len(self.members) > MAX_PEOPLE:
            raise too_many("people in teams", MAX_PEOPLE)
        # For each source, the bits of its members.
        self.teams = [
            sum(1 << bit for bit, (home, _) in enumerate(self.members) if home == s)
            for s in range(len(sources))
        ]
        self.pool_sizes = [UNLIMITED if source.team else source.headcount or UNLIMITED for source in sources]
        self.caps = [_limit(source.max_labels) for source in sources]
        self.start = self.at([0] * len(sources), 0, _limit(problem.max_rounds))

    @cached_property
    def exact(self) -> bool:
        """False where a small pool of unlike people is drawn with replacement, though nobody answers twice."""
        for source, size in zip(self.problem.sources, self.pool_sizes, strict=True):
            if size <= LARGEST_COUNTED_POOL:
                skills = source.crowd.replies[source.crowd.shares > 0]
                if (skills != skills[0]).any():
                    return False
        return True

    def at(self, used: Sequence[int], answered: int, rounds: int) -> Stage:
        """The stage after `used` labels from each source, with a bit in `answered` for each team member."""
        return self._canonical(self._limits(used, answered, rounds))

    def after(self, stage: Stage, move: Move) -> Stage:
        return self._canonical(_without(stage, move, rounds=1))

    def rounds_after(self, placed: int) -> int:
        """The rounds left once that many orders have been placed."""
        return _less(_limit(self.problem.max_rounds), placed)

    def reason(self, used: Sequence[int], answered: int, rounds: int) -> str | None:
        """Why nothing more can be bought, if that is so."""
        if self.at(used, answered, rounds).labels:
            return None
        if sum(used) >= _limit(self.problem.max_labels) or all(map(operator.ge, used, self.caps)):
            return "cap reached"
        return "no rounds left" if self.at(used, answered, 1).labels else "nobody left"

    def _limits(self, used: Sequence[int], answered: int, rounds: int) -> Stage:
        """What each limit leaves, taken alone."""
        by_source = tuple(map(_left_in_source, used, self.caps, self.pool_sizes))
        labels = _less(_limit(self.problem.max_labels), sum(used))
        return Stage(labels, by_source, sum(self.teams) & ~answered, rounds)

    def _canonical(self, limits: Stage) -> Stage:
        """Tighten each limit by the others, so that stages with the same future are equal."""
        labels = limits.labels if limits.rounds else 0
        people = limits.people
        by_source = []
        for left, team in zip(limits.by_source, self.teams, strict=True):
            free = (people & team).bit_count() if team else UNLIMITED
            by_source.append(min(left, labels, free))
            if not by_source[-1]:
                people &= ~team
        labels = min(labels, sum(by_source))
        return Stage(labels, tuple(by_source), people, min(limits.rounds, labels))

    @cached_property
    def all(self) -> list[Stage]:
        """Every stage that labels can lead to, asked for or not, each after those that follow it."""
        sources = range(len(self.teams))
        nothing = Move((0,) * len(sources))
        # An event is a move and the rounds that it takes: a stranger's label, a member's, or a round gone by.
        events = [(self.single(s), 0) for s in sources]
        events += [(self.single(s, 1 << bit), 0) for bit, (s, _) in enumerate(self.members)]
        events.append((nothing, 1))
        # A pool too large to count down is either fresh or spent.
        fresh_or_spent = [{0} if pool == UNLIMITED else {0, pool} for pool in self.pool_sizes]
        rounds = _limit(self.problem.max_rounds)
        found = {
            self._within_reach(self._limits(used, 0, rounds)) for used in itertools.product(*fresh_or_spent)
        }
        waiting = list(found)
        while waiting:
            limits = waiting.pop()
            if limits.labels and limits.rounds:
                following = {_without(limits, move, rounds) for move, rounds in events} - found
                waiting += following
                found |= following
            if len(found) > MAX_STAGES:
                raise too_many("stages", MAX_STAGES)
        stages = {self._canonical(limits) for limits in found}
        return sorted(stages, key=lambda stage: (_size(stage), stage))

    def _within_reach(self, limits: Stage) -> Stage:
        """Lower a far cap to all that the sources can sell. Counting it down to there would find no new stage."""
        for_sale = sum(
            team.bit_count() if team and left == UNLIMITED else left
            for left, team in zip(limits.by_source, self.teams, strict=True)
        )
        labels = limits.labels if limits.labels == UNLIMITED else min(limits.labels, for_sale)
        rounds = limits.rounds if limits.rounds == UNLIMITED else min(limits.rounds, labels, for_sale)
        return limits._replace(labels=labels, rounds=rounds)

    def single(self, source: int, people: int = 0) -> Move:
        """The order for one label."""
        return Move(tuple(int(s == source) for s in range(len(self.teams))), people)

    def moves(self, stage: Stage, most: Sequence[int]) -> Iterator[Move]:
        """The orders open at `stage`, smallest first. `most` is each source's largest useful batch."""
        if not self.problem.in_rounds:
            for s, left in enumerate(stage.by_source):
                if left and most[s]:
                    yield from (self.single(s, people) for people in self.picks(stage, s, 1))
            return
        sizes = [range(min(left, limit) + 1) for left, limit in zip(stage.by_source, most, strict=True)]
        if math.prod(map(len, sizes)) > MAX_PURCHASES:
            raise too_many("possible orders", MAX_PURCHASES)
        for counts in sorted(itertools.product(*sizes), key=sum):
            if 0 < sum(counts) <= stage.labels:
                picks = itertools.product(*(self.picks(stage, s, n) for s, n in enumerate(counts)))
                yield from (Move(counts, sum(people)) for people in picks)

    def picks(self, stage: Stage, source: int, size: int) -> list[int]:
        """The groups of that size that can be asked for by name; just 0 where whoever turns up answers."""
        if not (self.teams[source] and self.problem.sources[source].crowd.assignable):
            return [0]
        return [sum(group) for group in itertools.combinations(bits(stage.people & self.teams[source]), size)]

    def branches(self, stage: Stage, move: Move) -> list[Branch]:
        """Who may fill a move. Team members turn up by their shares of the work, and never twice."""
        chances = {move.people: 1.0}
        for team, wanted in zip(self.teams, move.counts, strict=True):
            unnamed = wanted - (move.people & team).bit_count() if team else 0
            for _ in range(unnamed):
                chances = self._one_more(chances, stage.people & team)
        filled = {Move(move.counts, people): chance for people, chance in chances.items()}
        return [Branch(chance, order, self.after(stage, order)) for order, chance in filled.items()]

    def _one_more(self, chances: dict[int, float], free: int) -> dict[int, float]:
        """From the chance of each group, that of each group with one more of the `free` people."""
        larger: dict[int, float] = {}
        for group, chance in chances.items():
            shares = {bit: self.member_shares[bit.bit_length() - 1] for bit in bits(free & ~group)}
            for bit, share in shares.items():
                larger[group | bit] = larger.get(group | bit, 0) + chance * share / sum(shares.values())
        return larger

    @cached_property
    def member_shares(self) -> list[float]:
        return [float(self.problem.sources[s].crowd.shares[row]) for s, row in self.members]

    def price(self, move: Move) -> float:
        prices = (n * source.cost for n, source in zip(move.counts, self.problem.sources, strict=True))
        return self.problem.round_cost + sum(prices)


def bits(mask: int) -> list[int]:
    """The powers of two that make up a mask."""
    return [1 << position for position in range(mask.bit_length()) if mask >> position & 1]


def too_many(what: str, limit: int) -> PlannerError:
    return PlannerError(
        f"This problem has more than {limit:,} {what}, which is the limit. Lower max_labels or max_rounds, "
        "use fewer sources, or plan a team as a pool with Source(identified=False)."
    )


def _left_in_source(used: int, cap: int, pool: int) -> int:
    if used >= pool:
        return 0
    return _less(min(cap, pool) if pool <= LARGEST_COUNTED_POOL else cap, used)


def _size(stage: Stage) -> int:
    """Falls with every move that leaves a stage."""
    return sum(stage.by_source) + stage.labels + stage.people.bit_count() + stage.rounds


def _without(stage: Stage, move: Move, rounds: int) -> Stage:
    by_source = tuple(_less(left, n) for left, n in zip(stage.by_source, move.counts, strict=True))
    labels = _less(stage.labels, sum(move.counts))
    return Stage(labels, by_source, stage.people & ~move.people, _less(stage.rounds, rounds))


def _limit(cap: int | None) -> int:
    return UNLIMITED if cap is None else cap


def _less(left: int, used: int) -> int:
    return left if left == UNLIMITED else max(left - used, 0)
