"""A reply as a series of yes-or-no questions, each a logistic regression on the look.

    Does the annotator decline?             rate[seeming class] + effect * level
    Without an order: do they name the      skill[seeming class] + slope * level + loadings . traits
      class that the item seems to be?
    On a scale: is the answer in the        place[seeming class] + slope * level + loadings . traits + cut
      upper half of those still open?
    Is the confidence in the upper half     rate[cut, answer] + effects . how far the look bears the answer out
      of the bands still open?

Two classes are a scale. Its level is an ease, so there the place and the slope take the seeming class's sign.
Wider halves lie further apart, so a question's terms in the look are scaled by the share of the scale still open.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from scipy.special import logit

from planner.learning.looks import Grid
from planner.learning.population import Hyperprior
from planner.learning.priors import Priors
from planner.model.checks import Floats, Ints

Flags = NDArray[np.bool_]

KIND_SIGNS = np.array([1.0, 0.0, -1.0])  # cooperators, spammers and contrarians
LEVELS_PER_AGREEMENT = 1.5  # how far an ordinary look is from saying nothing
FIXED = 1e-3  # the variance of a coefficient that is as good as known
DECLINES = -1  # in place of an answer's grade


@dataclass(frozen=True, eq=False)
class Questions:
    """Questions that share their coefficients. A row is a question on a look."""

    yes: Flags  # [question, reply, look]: the replies that say yes to it
    no: Flags  # the same; for the other replies it does not arise
    design: Floats  # [row, coefficient]
    prior: Hyperprior
    traits: int = 0  # the last coefficients, which are for the shared traits

    @cached_property
    def _paths(self) -> Ints:
        """[question, reply and look]: a row of yes, then of no, then the one for not asked."""
        questions, _, looks = self.yes.shape
        rows = np.arange(questions * looks).reshape(questions, 1, looks)
        return np.select([self.yes, self.no], [rows, rows + rows.size], 2 * rows.size).reshape(questions, -1)

    @cached_property
    def _sums(self) -> csr_array:
        questions, cells = self._paths.shape
        places = self._paths.ravel(), np.tile(np.arange(cells), questions)
        shape = 2 * len(self.design) + 1, cells
        return csr_array((np.ones(self._paths.size, np.float32), places), shape)[:-1]

    def tally(self, counts: Floats) -> tuple[Floats, Floats]:
        """Yes, and asked, [row, annotator], from `counts` [reply and look, annotator]."""
        yes, no = np.split(self._sums @ counts, 2)
        return yes, yes + no

    def likelihood(self, chances: Floats) -> Floats:
        """[reply and look, annotator]: these questions' factor of P(reply), from P(yes) [row, annotator]."""
        factors = np.vstack([chances, 1 - chances, np.ones_like(chances[:1])])
        product = factors[self._paths[0]]
        for path in self._paths[1:]:
            product *= factors[path]
        return product


def declining(grid: Grid, priors: Priors, grades: Ints, rate: float) -> Questions:
    """`grades` [answer] has each answer's place on the scale or its class, or `DECLINES`."""
    declines = np.broadcast_to((grades == DECLINES)[:, None], (1, len(grades), grid.size))
    design = np.column_stack([np.eye(grid.classes)[grid.seeming], grid.level])
    rates = np.append(np.ones(grid.classes), 0)
    covariance = priors.rate_spread**2 * np.outer(rates, rates) + priors.effect_spread**2 * np.eye(len(rates))
    return Questions(declines, ~declines, design, _one_kind(priors, logit(rate) * rates, covariance))


def naming(grid: Grid, priors: Priors, grades: Ints) -> Questions:
    """For classes with no order. Which other class a wrong answer names is left to the annotator's habits."""
    agrees = grades[:, None] == grid.seeming
    design = np.column_stack([np.eye(grid.classes)[grid.seeming], _boosts(grid), grid.level, grid.sides])
    chance = np.full(grid.classes, -np.log(grid.classes - 1))
    lift = priors.skill - chance / 2
    leaning = 2 * (np.eye(grid.classes) - 1 / grid.classes)
    prior = _three_kinds(grid, priors, chance, lift, leaning, np.ones(grid.classes))
    return Questions(
        agrees[None], (~agrees & (grades != DECLINES)[:, None])[None], design, prior, grid.traits
    )


def grading(grid: Grid, priors: Priors, grades: Ints) -> Questions:
    """For answers on a scale, which need not have as many grades as there are classes."""
    low, cut, high = _halvings(grades.max() + 1)
    sign = np.ones(grid.size) if grid.ordered else 2.0 * grid.seeming - 1
    places = np.eye(grid.classes)[grid.seeming] * sign[:, None]
    cuts = np.eye(len(cut))[:, 1:]  # the first is the places' origin
    thresholds = (cut - 0.5) * (grid.classes - 1) / grades.max()  # in classes
    toward = np.sign(grid.seeming - thresholds[:, None]).reshape(-1, 1)

    widths = (high - low) / high[0]

    def each(by_look: Floats) -> Floats:
        return np.kron(widths[:, None], by_look)

    hits = toward[:, : int(grid.ordered)]  # lets an annotator be exact, and yet far off when wrong
    slopes = np.column_stack([sign * grid.level, grid.sides])
    design = np.hstack(
        [cuts.repeat(grid.size, axis=0), each(places), hits, toward * each(_boosts(grid)), each(slopes)]
    )

    gap = priors.grade_gap if grid.ordered else 2 * priors.skill
    lines = gap * thresholds
    signs = sign[:: grid.size // grid.classes]
    lift = np.append(widths[1:] * (lines[0] - lines[1:]), signs * (gap * np.arange(grid.classes) - lines[0]))
    evens = np.log((high - cut) / (cut - low))
    chance = np.append(evens[1:] - widths[1:] * evens[0], signs * evens[0])
    leaning = block_diag(
        np.eye(len(cut) - 1) * (priors.cut_spread / priors.leaning_spread[0]) ** 2, np.outer(signs, signs)
    )
    if grid.ordered:
        lift = np.append(lift, priors.hit)
        chance = np.append(chance, 0)
        leaning = block_diag(leaning, (priors.hit_spread / priors.leaning_spread[0]) ** 2)
    prior = _three_kinds(grid, priors, chance, lift, leaning, lift / priors.skill)
    return Questions(*_sides(low, cut, high, grades, grid.size), design, prior, grid.traits)


def confiding(grid: Grid, priors: Priors, grades: Ints, bands: int, groups: Ints) -> Questions:
    """Replies are bands, and each look is taken with each answer. Answers in one of `groups` share their cuts."""
    low, cut, high = _halvings(bands)
    support = _support(grid, grades).reshape(len(grades) * grid.size, -1)
    own_cuts = np.eye(groups.max() + 1)[groups].repeat(grid.size, axis=0)
    widths = (high - low)[:, None] / bands
    design = np.hstack([np.kron(np.eye(len(cut)), own_cuts), np.kron(widths, support)])
    evens = np.log((high - cut) / (cut - low)).repeat(groups.max() + 1)
    effects = np.append(np.full(support.shape[1] - grid.traits, priors.sureness), np.zeros(grid.traits))
    spreads = np.append(np.full(len(evens), priors.rate_spread), np.full(len(effects), priors.effect_spread))
    prior = _one_kind(priors, np.append(evens, effects), np.diag(spreads**2))
    between = np.append(
        np.full(len(evens), priors.band_spread), np.full(len(effects), priors.sureness_spread)
    )
    prior = prior._replace(covariance=np.diag(between**2)[None])
    return Questions(*_sides(low, cut, high, np.arange(bands), len(support)), design, prior, grid.traits)


def _boosts(grid: Grid) -> Floats:
    """[look, 1], or no column where no look has a boost."""
    return grid.boost[:, None][:, : int(grid.gold_apart)]


def _support(grid: Grid, grades: Ints) -> Floats:
    """[answer, look, feature]: how far the seeming class, the level and each trait bear an answer out."""
    answered = (grades != DECLINES)[:, None]
    upward = 2 * grades[:, None] / grades.max() - 1
    if grid.ordered:
        above = (upward + 1) / 2 * (grid.classes - 1) - grid.seeming
        agrees = 1 - abs(above)
        by_level = (np.sign(above) + upward * (agrees > 0)) * grid.level
    elif grid.is_scale:
        agrees = upward * (2 * grid.seeming - 1)
        by_level = agrees * (grid.level + grid.boost)
    else:
        agrees = 2.0 * (grades[:, None] == grid.seeming) - 1
        by_level = agrees * (grid.level + grid.boost)
    by_trait = (upward if grid.is_scale else agrees)[..., None] * grid.sides
    # An answer that the look goes against is unsure, however far against.
    support = np.logaddexp(0, LEVELS_PER_AGREEMENT * agrees + by_level)
    return np.dstack([support, by_trait]) * answered[..., None]


def _halvings(grades: int) -> Ints:
    """[(low, cut, high), question]: each asks whether a grade in range(low, high) is at the cut or above."""
    spans = [(0, grades)]
    questions = []
    for low, high in spans:
        if high - low > 1:
            cut = (low + high) // 2
            questions.append((low, cut, high))
            spans += [(low, cut), (cut, high)]
    return np.array(questions).T


def _sides(low: Ints, cut: Ints, high: Ints, grades: Ints, looks: int) -> tuple[Flags, Flags]:
    def within(start: Ints, stop: Ints) -> Flags:
        return ((start[:, None] <= grades) & (grades < stop[:, None]))[..., None].repeat(looks, axis=2)

    return within(cut, high), within(low, cut)


def _one_kind(priors: Priors, mean: Floats, covariance: Floats) -> Hyperprior:
    return Hyperprior(
        members=np.ones(1),
        mean=mean[None],
        mean_covariance=covariance[None],
        covariance=covariance[None],
        covariance_members=np.array(priors.spread_members[:1]),
        chance=mean,
        ability=np.zeros_like(covariance),
        ceiling=np.full(len(mean), np.inf),
    )


def _three_kinds(
    grid: Grid, priors: Priors, chance: Floats, lift: Floats, leaning: Floats, ability: Floats
) -> Hyperprior:
    """The arrays are for the coefficients before any boost and the slope. They move with skill by `ability`."""
    boosts = np.ones(int(grid.gold_apart))

    def whole(skills: Floats, slope: float, loadings: float, boost: float = 0) -> Floats:
        return block_diag(skills, np.diag([*boost * boosts, slope, *[loadings] * grid.traits]))

    each = np.eye(len(lift))
    together = np.outer(ability, ability)
    skills = priors.mean_class_spread**2 * each + priors.mean_skill_spread**2 * together
    free = whole(skills, priors.mean_slope_spread**2, priors.mean_loading_spread**2, FIXED)
    alone = whole(each, 1, 1, FIXED)
    firm = priors.firm_spread**2 * alone
    leanings = np.square(priors.leaning_spread)[:, None, None] * whole(leaning, 0, 0)
    loadings = abs(KIND_SIGNS)[:, None, None] * whole(0 * each, 0, priors.loading_spread**2)
    origin = np.pad(chance, (0, len(free) - len(chance)))
    return Hyperprior(
        members=np.array(priors.members),
        mean=origin + np.outer(KIND_SIGNS, np.pad([*lift, *boosts, priors.slope], (0, grid.traits))),
        mean_covariance=np.array([free, firm + whole(leaning, 0, 0), firm]),
        covariance=leanings + loadings + priors.own_spread**2 * alone,
        covariance_members=np.array(priors.spread_members),
        chance=origin,
        ability=priors.ability_spread * whole(together / (ability @ ability), 1, 0),
        ceiling=np.where(np.diag(whole(0 * each, 1, 0)), priors.steepest * priors.slope, np.inf),
    )
