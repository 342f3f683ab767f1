"""The items' side of the model: how common each look is, and which class it is.

A look is all that annotators can see of an item: the class that it seems to be, a level, and a side of each
shared trait. The level is the item's ease or, among ordered classes, its place within the grade.

    P(look) = P(seeming class) P(level | seeming class) prod_trait P(side | seeming class)
    P(class | look) is proportional to usual[seeming class, class] * factors * exp(slopes . features)

All items teach P(look), and gold teaches P(class | look). So gold that was chosen by its labels does no harm.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from planner.learning.priors import Priors
from planner.model.checks import TINY, Floats, Ints

# With two classes the hard side is long, since the dear mistakes come from there.
TWO_CLASS_LEVELS = np.linspace(-4, 2, 7)
MORE_CLASS_LEVELS = np.linspace(-1.5, 1.5, 3)
# Gold that stands apart may be easier than any real item. It gets further levels, which add these log-odds.
BOOSTS = np.array([1.5, 3.0, 5.0])
TRACE = 1e-12  # their share of the real items
TOO_RARE = 0.05  # real items of a class for each of its gold items
TAIL = 4  # degrees of freedom of the Student's t that the levels usually follow
SCALING_STEPS = 40  # of Sinkhorn's
LONGEST_STEP = 1.0  # of Newton's method, in log-odds


@dataclass(frozen=True)
class Grid:
    """The looks that there are. They run through seeming classes, then levels, then the traits' sides."""

    classes: int
    difficulty: bool = True
    ordered: bool = False
    traits: int = 0
    gold_apart: bool = False

    @cached_property
    def levels(self) -> Floats:
        """Those of real items."""
        if not self.difficulty:
            return np.zeros(1)
        return TWO_CLASS_LEVELS if self.classes == 2 else MORE_CLASS_LEVELS

    @property
    def boosts(self) -> Floats:
        return BOOSTS if self.gold_apart else BOOSTS[:0]

    @property
    def is_scale(self) -> bool:
        """Whether the classes lie on a line, as any two do."""
        return self.ordered or self.classes == 2

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.classes, len(self.levels) + len(self.boosts), 2**self.traits

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def seeming(self) -> Ints:
        """[look]"""
        return np.indices(self.shape)[0].ravel()

    @cached_property
    def level(self) -> Floats:
        """[look], with a mean of 0 under the usual shape."""
        centred = self.levels - self.usual_shape[: len(self.levels)] @ self.levels
        return np.append(centred, 0 * self.boosts)[np.indices(self.shape)[1].ravel()]

    @cached_property
    def boost(self) -> Floats:
        """[look]"""
        return np.append(0 * self.levels, self.boosts)[np.indices(self.shape)[1].ravel()]

    @cached_property
    def sides(self) -> Floats:
        """[look, trait]: -1 or 1. The newest trait alternates fastest."""
        bits = np.indices(self.shape)[2].reshape(-1, 1) >> np.arange(self.traits)[::-1]
        return 2.0 * (bits & 1) - 1

    @cached_property
    def gaps(self) -> Ints:
        """[seeming class, class]: how many grades apart they are, or 1 for any two without an order."""
        grades = np.arange(self.classes)
        apart = abs(grades - grades[:, None])
        return apart if self.ordered else apart.clip(max=1)

    @cached_property
    def usual_shape(self) -> Floats:
        """[level]"""
        density = (1 + self.levels**2 / TAIL) ** (-(TAIL + 1) / 2)
        return np.append(density / density.sum(), TRACE * self.boosts)


class Looks(NamedTuple):
    """The parameters of the items' side."""

    seeming: Floats  # [seeming class]: shares
    levels: Floats  # [seeming class, level]: shares
    upper: Floats  # [seeming class, trait]: the share on the upper side
    gap_factors: Floats  # [gap]
    pair_factors: Floats  # [seeming class, class]
    slopes: Floats  # [level, then each trait]
    gold_mix: Floats  # [class, boost]: the shares of gold that stands apart. The first is like real items


def usual_looks(grid: Grid, priors: Priors) -> Looks:
    return Looks(
        seeming=np.full(grid.classes, 1 / grid.classes),
        levels=np.tile(grid.usual_shape, (grid.classes, 1)),
        upper=np.full((grid.classes, grid.traits), 0.5),
        gap_factors=np.ones(grid.gaps.max() + 1),
        pair_factors=np.ones(grid.gaps.shape),
        slopes=_slope_prior(grid, priors)[0],
        gold_mix=np.full((grid.classes, 1 + len(grid.boosts)), 1 / (1 + len(grid.boosts))),
    )


def with_new_trait(looks: Looks) -> Looks:
    upper = np.pad(looks.upper, ((0, 0), (0, 1)), constant_values=0.5)
    return looks._replace(upper=upper, slopes=np.append(looks.slopes, 0))


def joint(grid: Grid, priors: Priors, looks: Looks) -> Floats:
    """[class, look]: each pair's share of the items."""
    upper = looks.upper[grid.seeming]
    sides = np.where(grid.sides > 0, upper, 1 - upper).prod(axis=1)
    shares = (looks.seeming[:, None] * looks.levels).repeat(grid.shape[2]) * sides
    return (shares[:, None] * _classes_given_look(grid, priors, looks)).T


def softened(shares: Floats, power: float) -> Floats:
    """`shares` [class, look] with P(class | look) raised to a `power`. Each class and each look keeps its total."""
    if power == 1:
        return shares
    moved = (shares / shares.sum(axis=0)) ** power
    for _ in range(SCALING_STEPS):
        moved *= (shares.sum(axis=1) / moved.sum(axis=1))[:, None]
        moved *= shares.sum(axis=0) / moved.sum(axis=0)
    return moved


def _classes_given_look(grid: Grid, priors: Priors, looks: Looks, tilt: Floats | float = 1.0) -> Floats:
    """[look, class], among items that are picked in proportion to `tilt` [class]."""
    usual = priors.neighbours * priors.grade_decay ** (grid.gaps - 1.0) if grid.ordered else priors.lookalikes
    odds = grid.difficulty * usual * looks.seeming * looks.gap_factors[grid.gaps] * looks.pair_factors
    np.fill_diagonal(odds, 1)
    weights = odds[grid.seeming] * np.exp(_features(grid) @ looks.slopes) * tilt
    return weights / (weights.sum(axis=1, keepdims=True) + TINY)


def _features(grid: Grid) -> Floats:
    """[look, class, feature]: the level and each trait, signed by how they favour that class."""
    above = np.arange(grid.classes) - grid.seeming[:, None]
    same = -1.0 * (above != 0)
    level = (above if grid.ordered else same) * grid.level[:, None]
    traits = (above if grid.is_scale else same)[..., None] * grid.sides[:, None]
    return np.dstack([level, traits])


def _slope_prior(grid: Grid, priors: Priors) -> tuple[Floats, Floats]:
    """The slopes' means and precisions."""
    means = np.append(priors.truth_slope, np.zeros(grid.traits))
    spreads = np.append(priors.truth_slope_spread, np.full(grid.traits, priors.truth_trait_spread))
    return means, spreads**-2.0


def gold_looks(grid: Grid, looks: Looks, shares: Floats) -> Floats:
    """[class, look]: P(look | class) for gold that stands apart, from the real items' `shares` [class, look]."""
    own = grid.seeming == np.arange(grid.classes)[:, None]
    members = shares * _by_boost(grid)[:, None] * (own | (grid.boost == 0))
    return np.einsum("kb,bkt->kt", looks.gold_mix, members / members.sum(axis=2, keepdims=True))


def with_gold_mix(grid: Grid, priors: Priors, looks: Looks, gold: Floats, items: float) -> Looks:
    """From the expected `gold` [class, look], beside so many real `items`."""
    counts = gold @ _by_boost(grid).T + priors.gold_items
    # Only real items can show that gold is far easier than they are. Without them, boosts would explain all skill.
    too_rare = items * looks.seeming < TOO_RARE * gold.sum(axis=1)
    counts[np.ix_(too_rare, np.append(0, grid.boosts) > BOOSTS[0])] = TRACE
    return looks._replace(gold_mix=counts / counts.sum(axis=1, keepdims=True))


def _by_boost(grid: Grid) -> np.ndarray:
    """[boost, look], starting with none."""
    return np.append(0, grid.boosts)[:, None] == grid.boost


def with_shares(
    grid: Grid, priors: Priors, looks: Looks, items: Floats, unchecked: float, usual: Floats
) -> Looks:
    """Update P(look), from the expected number of `items` [look]."""
    by_level = items.reshape(grid.shape).sum(axis=2)
    by_class = by_level.sum(axis=1)
    seeming = by_class + usual
    upper = (
        (items[:, None] * (grid.sides > 0)).reshape(grid.classes, items.size // grid.classes, -1).sum(axis=1)
    )
    firmness = priors.shape_items + priors.shape_hold * unchecked * by_class[:, None]
    levels = by_level + firmness * grid.usual_shape
    return looks._replace(
        seeming=seeming / seeming.sum(),
        levels=levels / levels.sum(axis=1, keepdims=True),
        upper=(upper + priors.trait_items) / (by_class[:, None] + 2 * priors.trait_items),
    )


def with_classes(grid: Grid, priors: Priors, looks: Looks, gold: Floats, tilt: Floats | float) -> Looks:
    """Update P(class | look), from the expected `gold` [class, look], picked in proportion to `tilt`."""
    seen = _by_pair(grid, gold.T)
    gaps = grid.gaps.ravel()

    def expected() -> Floats:
        return gold.sum(axis=0)[:, None] * _classes_given_look(grid, priors, looks, tilt)

    def factor(count: Floats, exposure: Floats, firmness: float) -> Floats:
        """The mean of a gamma posterior."""
        return (count + firmness) / (exposure + firmness)

    exposure = np.bincount(gaps, _by_pair(grid, expected()).ravel()) / looks.gap_factors
    looks = looks._replace(
        gap_factors=factor(np.bincount(gaps, seen.ravel()).astype(float), exposure, priors.lookalike_firmness)
    )
    exposure = _by_pair(grid, expected()) / looks.pair_factors
    looks = looks._replace(pair_factors=factor(seen, exposure, priors.pair_firmness))

    counts = expected()
    features = _features(grid)
    means, precisions = _slope_prior(grid, priors)
    gradient = np.einsum("tk,tkf->f", gold.T - counts, features) - precisions * (looks.slopes - means)
    # The features' second moment bounds their variance, so this step is on the short side.
    curvature = np.einsum("tk,tkf,tkg->fg", counts, features, features) + np.diag(precisions)
    step = np.linalg.solve(curvature, gradient).clip(-LONGEST_STEP, LONGEST_STEP)
    return looks._replace(slopes=looks.slopes + step)


def _by_pair(grid: Grid, counts: Floats) -> Floats:
    """[seeming class, class], from [look, class]."""
    return counts.reshape(grid.classes, -1, grid.classes).sum(axis=1)


def complexity(grid: Grid, priors: Priors, looks: Looks, gold: Floats, items: float) -> float:
    """What the evidence loses by having learned these parameters, in Laplace's approximation."""
    other = grid.gaps > 0
    seen = _by_pair(grid, gold.T)[other]
    factors = looks.pair_factors[other]
    pairs = priors.pair_firmness * (factors - 1 - np.log(factors)) + np.log1p(seen / priors.pair_firmness) / 2
    means, precisions = _slope_prior(grid, priors)
    slopes = precisions * (looks.slopes - means) ** 2 + np.log1p(seen.sum() / precisions)
    traits = grid.traits * np.log1p(items * looks.seeming / (2 * priors.trait_items))
    return float(pairs.sum() + (slopes.sum() + traits.sum()) / 2)


def drawn(
    grid: Grid, priors: Priors, looks: Looks, items: Floats, gold: Floats, random: np.random.Generator
) -> Looks:
    """One draw from the posterior, given what the `items` [seeming class] are worth and the `gold` [class, look]."""

    def noise(counts: Floats) -> Floats:
        return random.gamma(counts) / counts + TINY

    seen = _by_pair(grid, gold.T)
    seeming = looks.seeming * noise(items + priors.class_items)
    levels = looks.levels * noise((seen.sum(axis=1, keepdims=True) + priors.shape_items) * looks.levels)
    sides = items[:, None] + 2 * priors.trait_items
    return looks._replace(
        seeming=seeming / seeming.sum(),
        levels=levels / levels.sum(axis=1, keepdims=True),
        upper=random.beta(sides * looks.upper, sides * (1 - looks.upper)),
        pair_factors=looks.pair_factors * noise(seen + priors.pair_firmness),
    )
