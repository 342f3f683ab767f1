"""The solver for more than two types: point-based value iteration.

Each stage keeps the courses that are best at some sampled belief. A course's loss under every type is
exact, so the plan's regret is one that a real policy reaches; where the sample holds every belief that
labels can lead to, it is the least there is. `duality.py` says how much lower it could be.

Reference: Pineau, Gordon and Thrun (2003), Point-based value iteration.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planner.engine.many_kernels import back_up, cover
from planner.engine.menu import Menu, Offer
from planner.engine.outcomes import Outcomes, pick
from planner.engine.plan import SMALL_PRODUCT, TIE, AlphaVectors, Plan, stopping_vectors
from planner.engine.stages import UNLIMITED, Stages
from planner.model.checks import Floats
from planner.support.parallel import in_chunks
from planner.support.progress import progress

LARGEST_BATCH = 25
MOST_COURSES = 1_200
WORK = 4e9  # multiplications that the size of the sample aims at
PRODUCT_ROWS = 32  # with fewer, calling BLAS takes longer than the product
FEW_OUTCOMES, LONG_RUN = 8, 8


class Effort(NamedTuple):
    deepest: int  # labels along a sampled path
    sweeps: int
    settled: float  # the share of the loss, for each rival action, by which a converged sweep still lowers it
    breadth: int  # a factor on the beliefs and the courses


USUAL, THOROUGH = Effort(60, 150, 1e-4, 1), Effort(300, 600, 1e-5, 4)


def solve(stages: Stages, payoffs: Floats, prevalence: Floats) -> Plan:
    """The best plan found for `payoffs` [class, action], sampling beliefs from `prevalence`."""
    menu, outcomes = menu_for(stages), _outcomes(stages)
    plan = _solve(stages, menu, outcomes, payoffs, prevalence, USUAL)
    # Long runs of labels need more beliefs and courses, which few outcomes make affordable.
    rule, belief = plan.vectors[stages.start], stages.problem.belief(prevalence)
    assert rule.spend is not None
    long = belief @ rule.spend[rule.best(belief[None])[0]] > LONG_RUN * menu.prices.min(initial=np.inf)
    if (
        long
        and stages.start.labels > 3 * LONG_RUN
        and sum(len(outcomes[fill]) for fill in menu.fills) <= FEW_OUTCOMES
    ):
        return _solve(stages, menu, outcomes, payoffs, prevalence, THOROUGH)
    return plan


def _solve(
    stages: Stages, menu: Menu, outcomes: Outcomes, payoffs: Floats, prevalence: Floats, effort: Effort
) -> Plan:
    losses = stages.problem.losses(payoffs)
    stopping, fills = stopping_vectors(losses), [outcomes[fill] for fill in menu.fills]
    size = effort.breadth * _sample_size(menu, fills, len(prevalence), _most_courses(stopping))
    beliefs, visits = _sample(stages, outcomes, losses, prevalence, size, effort.deepest)
    backups = _Backups(beliefs, fills, menu.prices, stopping, effort)
    rules: list[AlphaVectors] = []
    repeats, least = False, np.full(len(beliefs), np.inf)
    for stage, offers in enumerate(progress(menu.offers, "Solving")):
        further = stage > 0 and _one_further(offers, menu.offers[stage - 1])
        if not offers or not len(beliefs):
            rules.append(stopping)
        elif repeats and further:
            rules.append(rules[-1])  # a cap so far off no longer matters
        else:
            need = _need(visits, stages.start.labels - menu.stages[stage].labels)
            before, (rule, least) = least, backups.stage(offers, rules, need)
            rules.append(rule)
            repeats = further and backups.settled(before, least, need)
    return Plan(payoffs, menu.moves, dict(zip(menu.stages, rules, strict=True)), stopping)


def menu_for(stages: Stages) -> Menu:
    return Menu(stages, [left if left < UNLIMITED else LARGEST_BATCH for left in stages.start.by_source])


def _outcomes(stages: Stages) -> Outcomes:
    answers = max(source.crowd.replies.shape[-1] for source in stages.problem.sources)
    single = max(32, 3 * answers)
    return Outcomes(stages, single=single, batch=max(2 * single, 24 * answers))


def _one_further(offers: Sequence[Offer], before: Sequence[Offer]) -> bool:
    """Whether a stage is the one before it with one more label left."""
    shifted = [
        (move, [(chance, fill, then + 1) for chance, fill, then in branches]) for move, branches in before
    ]
    return offers == shifted and len({then for _, branches in offers for _, _, then in branches}) == 1


class _Backups(NamedTuple):
    """Bellman backups at a fixed sample of beliefs."""

    beliefs: Floats
    fills: Sequence[Floats]
    prices: Floats
    stop: AlphaVectors
    effort: Effort

    def stage(
        self, offers: Sequence[Offer], later: list[AlphaVectors], need: Floats
    ) -> tuple[AlphaVectors, Floats]:
        """The rule of the stage that comes before those of `later`, and the least loss found at each belief."""
        beliefs, stop, stage = self.beliefs, self.stop, len(later)
        choices, most = stop.best(beliefs), self.effort.breadth * _most_courses(stop)
        parts = _parts(stop)[choices]
        stopping = _expected(beliefs, parts)
        least = stopping.copy()

        def improve(offers: Sequence[Offer], rules: Sequence[AlphaVectors]) -> AlphaVectors:
            for move, branches in offers:
                buying = _buying(
                    beliefs, [(chance * self.fills[f], rules[then]) for chance, f, then in branches]
                )
                buying += self.prices[move]
                loss = _expected(beliefs, buying)
                better = loss < least * (1 - TIE)
                parts[better], choices[better], least[better] = (
                    buying[better],
                    len(stop.choices) + move,
                    loss[better],
                )
            needed = cover(beliefs.T.copy(), parts[:, 0].copy(), need, least, stopping.copy(), most)
            kept = np.concatenate([_parts(stop), parts[needed]])
            return AlphaVectors(
                np.concatenate([stop.choices, choices[needed]]), kept[:, 0].copy(), spend=kept[:, 1]
            )

        loops = [offer for offer in offers if offer.branches[0][2] == stage]
        rule = improve([offer for offer in offers if offer.branches[0][2] != stage], later)
        for _ in progress(range(self.effort.sweeps if loops else 0), "Solving"):
            before = least.copy()
            rule = improve(loops, [*later, rule])
            if self.settled(before, least, need):
                break
        return rule, least

    def settled(self, before: Floats, after: Floats, need: Floats) -> bool:
        return bool(need @ after > need @ before * (1 - self.effort.settled * (len(self.stop.choices) - 1)))


def _parts(rule: AlphaVectors) -> Floats:
    """[course, (loss, spend), type]"""
    assert rule.spend is not None
    return np.stack([rule.losses, rule.spend], axis=1)


def _expected(beliefs: Floats, parts: Floats) -> Floats:
    return np.einsum("bt,bt->b", beliefs, parts[:, 0])


def _buying(beliefs: Floats, branches: Sequence[tuple[Floats, AlphaVectors]]) -> Floats:
    """[belief, (loss, spend), type] after buying, from each branch's outcomes and the rule that follows."""
    out = np.zeros((len(beliefs), 2, beliefs.shape[1]))
    work = []
    for outcomes, rule in branches:
        block = max(PRODUCT_ROWS // len(outcomes), 1)
        work.append((outcomes, _tiles(rule.ranking, block * len(outcomes)), _parts(rule), block))

    def fill(rows: slice) -> None:
        for arrays in work:
            back_up(out[rows], beliefs[rows], *arrays)

    per_belief = sum(outcomes.size * len(rule.choices) for outcomes, rule in branches)
    in_chunks(fill, len(beliefs), max(4_000_000 // per_belief, 32))
    return out


def _tiles(ranking: Floats, rows: int) -> Floats:
    """[tile, type, course], narrow enough for a `SMALL_PRODUCT` with that many rows. The padding is never best."""
    types, courses = ranking.shape
    count = -(-courses // max(SMALL_PRODUCT // (rows * types), 8))
    padded = np.full((types, courses + -courses % count), 1e300)
    padded[:, :courses] = ranking
    return padded.reshape(types, count, -1).swapaxes(0, 1).copy()


def _need(visits: Floats, bought: int) -> Floats:
    """How much each belief matters at a stage. Under a near cap, those of the stage's own depth matter most."""
    own = visits[:, bought] if 0 < bought < min(visits.shape[1], 12) else 0
    return np.sqrt(own + visits.sum(axis=1) / 20)


def _most_courses(stop: AlphaVectors) -> int:
    """Each pair of actions has its own doubts to settle."""
    actions, types = stop.losses.shape
    return min(8 * types + 30 * actions * (actions - 1), MOST_COURSES)


def _sample_size(menu: Menu, fills: Sequence[Floats], classes: int, courses: int) -> int:
    """As many beliefs as the classes call for, or as `WORK` allows."""
    sweeps = [
        fills[fill].size * (15 if then == stage else 1)
        for stage, offers in enumerate(menu.offers)
        for offer in offers
        for _, fill, then in offer.branches
        if menu.offers[then]
    ]
    affordable = WORK * (classes - 1) / max(sum(sweeps), 1) / courses
    return int(np.clip(affordable, 250, 600 + 200 * classes))


def _sample(
    stages: Stages, outcomes: Outcomes, losses: Floats, prevalence: Floats, size: int, deepest: int
) -> tuple[Floats, Floats]:
    """Beliefs that labels lead to and that leave more than a label's cost to lose, and their visits [belief, depth]."""
    problem, random = stages.problem, np.random.default_rng(0)
    paths = 4 * size
    # A fifth of the paths start elsewhere, for items with priors of their own.
    priors = np.tile(prevalence, (paths, 1))
    priors[::5] = (prevalence + 1e-6) * np.exp(3 * random.standard_normal(priors[::5].shape))
    beliefs = problem.belief(priors / priors.sum(axis=1, keepdims=True))
    # A rare type matters as much as its mistakes cost.
    stakes = beliefs * losses.max(axis=0) + 1e-300
    types = pick((beliefs + stakes / stakes.sum(axis=1, keepdims=True)).T, random.random(paths))
    singles = [stages.single(s, 1 << bit) for bit, (s, _) in enumerate(stages.members)]
    singles += [stages.single(s) for s, team in enumerate(stages.teams) if not team]
    left = np.tile(
        [1 if move.people else stages.start.by_source[move.counts.index(1)] for move in singles], (paths, 1)
    )
    cheapest = min(source.cost for source in problem.sources)
    found = []
    for _ in range(min(stages.start.labels, deepest)):
        live = ((beliefs @ losses.T).min(axis=1) > cheapest) & left.any(axis=1)
        beliefs, types, left = beliefs[live], types[live], left[live]
        found.append(beliefs.copy())
        asked = pick(left.T > 0, random.random(len(left)))
        for number, move in enumerate(singles):
            rows = asked == number
            beliefs[rows] *= outcomes[move][pick(outcomes[move][:, types[rows]], random.random(rows.sum()))]
            left[rows, number] -= 1
        beliefs /= beliefs.sum(axis=1, keepdims=True)
    beliefs = np.concatenate([beliefs[:0], *found])
    signature = np.round(np.log(beliefs + 1e-300) @ np.sqrt(2 + np.arange(problem.types)), 7)
    _, first, same = np.unique(signature, return_index=True, return_inverse=True)
    depths = np.repeat(np.arange(len(found)), [len(part) for part in found])
    visits = np.zeros((len(first), len(found)))
    # These paths never stop, so the deeper a belief lies, the less a policy comes there.
    np.add.at(visits, (same, depths), 1 / (1 + depths / 4) ** 2)
    kept = (random.exponential(size=len(first)) / visits.sum(axis=1)).argsort()[:size]
    return beliefs[first[kept]], visits[kept]


def loss_after(beliefs: Floats, branches: Sequence[tuple[Floats, AlphaVectors]]) -> Floats:
    """Each belief's expected loss after a purchase, its price aside."""
    return _expected(beliefs, _buying(beliefs, branches))
