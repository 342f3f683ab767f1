"""How far a plan for many types may be from the best.

Along sampled paths, add up what one more step of lookahead, on the full outcomes, would gain over the
plan's own estimate. Stopping where the plan stops, that corrects the estimate to the plan's true regret.
Stopping where hindsight is best, it gives a regret that no policy goes below: the dual bound of optimal
stopping. With several moves a path can follow only one, so the second figure is then an estimate.

Reference: Rogers (2002), Monte Carlo valuation of American options.
"""

import math

import numpy as np

from planner.engine import many
from planner.engine.outcomes import Outcomes, pick
from planner.engine.plan import Plan
from planner.engine.stages import Stage, Stages
from planner.model.checks import Floats, Ints
from planner.support.progress import progress

PATHS = 300
LONGEST = 250
MOST_OUTCOMES = 600


def regret_range(stages: Stages, plan: Plan, belief: Floats) -> tuple[float, float]:
    """The least regret that any policy can have, and the most that this plan has, to two standard errors."""
    random, menu = np.random.default_rng(0), many.menu_for(stages)
    single = 100 if stages.problem.in_rounds else MOST_OUTCOMES
    outcomes = Outcomes(stages, single=single, batch=MOST_OUTCOMES // 3)
    actions, beliefs = len(plan.stopping.choices), np.tile(belief, (PATHS, 1))
    own_gain, best_gain, hindsight = np.zeros(PATHS), np.zeros(PATHS), np.full(PATHS, -np.inf)
    following = np.ones(PATHS, dtype=bool)
    groups: dict[Stage, Ints] = {stages.start: np.arange(PATHS)}
    for depth in progress(range(min(stages.start.labels, LONGEST) + 1), "Bounding the error"):
        arrivals: dict[Stage, list[Ints]] = {}
        for stage, rows in groups.items():
            rule, offers = plan.vectors[stage], menu.offers[menu.numbers[stage]]
            planned, stopped = rule.expected_loss(beliefs[rows]), plan.stopping.expected_loss(beliefs[rows])
            hindsight[rows] = np.maximum(hindsight[rows], best_gain[rows] + planned - stopped)
            # No way on can lose less than nothing, which ends some paths early and bounds those that are cut off.
            utmost = best_gain[rows] + planned
            live = (stopped > menu.prices.min(initial=np.inf)) & (
                following[rows] | (utmost > hindsight[rows])
            )
            if offers and depth == LONGEST:
                hindsight[rows[live]] = np.maximum(hindsight[rows], utmost)[live]
            if not offers or depth == LONGEST or not live.any():
                continue
            rows, planned = rows[live], planned[live]
            options = [
                [
                    (chance * outcomes[menu.fills[fill]], menu.stages[then])
                    for chance, fill, then in offer.branches
                ]
                for offer in offers
            ]
            moves = np.array([offer.move for offer in offers])
            ahead = menu.prices[moves, None] + [
                many.loss_after(beliefs[rows], [(table, plan.vectors[then]) for table, then in option])
                for option in options
            ]
            own = moves[:, None] == rule.choices[rule.best(beliefs[rows])] - actions
            following[rows] &= own.any(axis=0)
            taken = np.where(following[rows], own.argmax(axis=0), ahead.argmin(axis=0))
            own_gain[rows] += following[rows] * (planned - ahead[taken, np.arange(len(rows))])
            best_gain[rows] += planned - ahead.min(axis=0)
            for number in np.unique(taken):
                movers, option = rows[taken == number], options[number]
                table = np.concatenate([table for table, _ in option])
                drawn = pick(table @ beliefs[movers].T, random.random(len(movers)))
                beliefs[movers] *= table[drawn]
                branch = np.cumsum([len(table) for table, _ in option]).searchsorted(drawn, side="right")
                for b in np.unique(branch):
                    arrivals.setdefault(option[b][1], []).append(movers[branch == b])
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        groups = {stage: np.concatenate(rows) for stage, rows in arrivals.items()}
    estimate, margin = float(plan.vectors[stages.start].expected_loss(belief[None])[0]), 2 / math.sqrt(PATHS)
    most = estimate - max(own_gain.mean() - margin * own_gain.std(), 0)
    return float(np.clip(estimate - hindsight.mean() - margin * hindsight.std(), 0, most)), float(most)
