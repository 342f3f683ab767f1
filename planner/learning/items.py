"""What the items are like: how common each class is, and how its items look.

An item's look is the class that it seems to be and a level of ease. Workers answer the look. Most items seem
to be what they are; the rest are lookalikes, which pass for an ordinary item of another class, so that no
number of labels exposes them.
"""

import numpy as np
from scipy.special import expit, gammaln

from planner.model.checks import MAX_TYPES, Floats, Ints

# Levels of ease. With two classes the hard side is long, since the dear mistakes come from there.
TWO_CLASS_LEVELS, MORE_CLASS_LEVELS = np.linspace(-4, 2, 7), np.linspace(-1.5, 1.5, 3)
TAIL = 4  # degrees of freedom of the Student's t that the levels usually follow
PRIOR_ITEMS = 20.0  # how many gold items of a class that shape counts as
USUAL_LOOKALIKES = 0.03  # the share of items that look like one drawn at random
PRIOR_LOOKALIKE_ITEMS = 5.0  # how many gold items of a class that share counts as
MOST_DISGUISES = 3  # other classes that one class's items can pass for, in a plan
DRAWS = 250


class Items:
    """The items' side of the model.

    Attributes
    ----------
    ease : array [level]
    prevalence : array [class]
    ceiling : array [class]
        The most that the prevalence may be. Ceilings that sum to 1 hold it.
    looks : array [class, seeming class, level]
        P(look | class).
    """

    def __init__(self, classes: int, *, difficulty: bool, prevalence: Floats | None = None) -> None:
        ease = np.zeros(1) if not difficulty else TWO_CLASS_LEVELS if classes == 2 else MORE_CLASS_LEVELS
        usual = (1 + ease**2 / TAIL) ** (-(TAIL + 1) / 2)
        self._usual = usual / usual.sum()
        self.ease, self._ordinary = ease - self._usual @ ease, usual.argmax()
        self._disguises = (
            min(classes - 1, MOST_DISGUISES, MAX_TYPES // classes - len(ease)) if difficulty else 0
        )
        self.ceiling = np.ones(classes) if prevalence is None else prevalence
        self.prevalence = np.full(classes, 1 / classes) if prevalence is None else prevalence
        self._gold, self._others = np.zeros(classes), np.zeros(classes)
        self.looks = self._looks(np.zeros((classes, classes, len(ease))))

    def priors(self) -> Floats:
        """[truth, look]: for gold of each class, then for an item without."""
        looks = self.looks.reshape(len(self.looks), -1)
        return np.vstack([looks, self.prevalence @ looks])

    def classes_given_look(self) -> Floats:
        """[look, class]"""
        priors = self.priors()
        return (self.prevalence[:, None] * priors[:-1] / priors[-1]).T

    def update(self, counts: Floats) -> None:
        """From expected `counts` [truth, look] of items."""
        self._gold, self._others = counts[:-1].sum(axis=1), counts[-1] @ self.classes_given_look()
        counted = self._others + self._sampled_gold() + 0.5
        allowed = np.minimum(counted / counted.sum(), self.ceiling)
        room = self.ceiling - allowed
        self.prevalence = allowed + room * max(1 - allowed.sum(), 0) / (room.sum() or 1)
        self.looks = self._looks(counts[:-1].reshape(self.looks.shape))

    def _looks(self, gold: Floats) -> Floats:
        """Only gold teaches how a class looks: without it, an item that fools everyone seems easy."""
        lookalikes = USUAL_LOOKALIKES * self.prevalence if self._disguises else 0
        seeming = gold.sum(axis=2) + PRIOR_LOOKALIKE_ITEMS * (np.eye(len(gold)) + lookalikes)
        seeming /= seeming.sum(axis=1, keepdims=True)
        own, looks = np.arange(len(gold)), np.zeros_like(gold)
        looks[..., self._ordinary] = seeming
        looks[own, own] = seeming[own, own, None] * self._centred(gold[own, own] + PRIOR_ITEMS * self._usual)
        return looks

    def _centred(self, counts: Floats) -> Floats:
        """Tilt [class, level] to a mean ease of 0, since skills already say how hard a class is as a whole."""
        tilted = counts.copy()
        for _ in range(12 if len(self.ease) > 1 else 0):  # Newton's method
            tilted *= np.exp(-np.outer(tilted @ self.ease / (tilted @ self.ease**2), self.ease))
        return tilted / tilted.sum(axis=1, keepdims=True)

    def _sampled_gold(self) -> Floats:
        """Gold by class, times the chance that it was drawn as the other items were and not chosen."""
        gold, others = self._gold, self._others

        def evidence(counts: Floats) -> float:
            return gammaln(counts + 0.5).sum() - gammaln((counts + 0.5).sum())

        # Beside a mere handful of other items, gold is all there is to go on.
        prior_log_odds = np.log(gold.sum() + 1) - np.log(others.sum() + 1e-300)
        log_odds = evidence(gold + others) + evidence(0 * gold) - evidence(gold) - evidence(others)
        return gold * expit(log_odds + prior_log_odds)

    def types(self) -> tuple[Ints, Floats]:
        """Each class's levels in a plan, as their looks and their shares [class, level].

        They are its own looks and then its commonest disguises, which stand in for the rarer ones.
        """
        classes, _, levels = self.looks.shape
        own, looks = np.arange(classes)[:, None], self.looks.reshape(classes, -1)
        disguised = self.looks.sum(axis=2) * (1 - np.eye(classes))
        disguises = np.argsort(np.eye(classes) - disguised, axis=1, kind="stable")[:, : self._disguises]
        kept = np.hstack([own * levels + np.arange(levels), disguises * levels + self._ordinary])
        shares = looks[own, kept]
        shares[:, levels:] *= (disguised.sum(axis=1) / (shares[:, levels:].sum(axis=1) + 1e-300))[:, None]
        return kept, shares

    def type_draws(self, difficulty: Floats, unsure: Floats, doubt: Floats) -> Floats:
        """[draw, class, level]: posterior draws of each type's share of the items.

        `unsure` [class] sums p (1 - p) over the items, and so says how far their labels fall short of gold.
        `doubt` [class] is the error in log prevalence that more labels would not remove, and sampled gold does.
        """
        random = np.random.default_rng(0)
        clarity = (1 - unsure / (self._others * (1 - self.prevalence) + 1e-300)).clip(0, 1)
        counted = self._others * clarity + self._sampled_gold() + 0.5
        classes = self.prevalence * random.gamma(counted, size=(DRAWS, len(counted))) / counted
        levels = random.gamma(
            (self._gold[:, None] + PRIOR_ITEMS) * difficulty, size=(DRAWS, *difficulty.shape)
        )
        classes *= np.exp(
            random.normal(size=classes.shape) * doubt.clip(max=1) / np.sqrt(1 + self._sampled_gold())
        )
        classes /= classes.sum(axis=1, keepdims=True)
        return classes[..., None] * levels / levels.sum(axis=2, keepdims=True)
