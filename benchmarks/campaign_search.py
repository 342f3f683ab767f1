"""A simulated search like Stardust@home's: a campaign, and the threshold rule with as many labels.

Real tracks vary in how faint they are, and blanks in how like a track they look. Injected tracks are easier
than real ones, so they flatter the volunteers. Both sides know how many tracks to expect.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import logit
from scipy.stats import betabinom
from volunteers import Volunteers

import planner

ITEMS = 200_000
REAL = 20
VOLUNTEERS = 3_000
SHORTLIST = 30
TESTS = 2_000  # injected items, half of them tracks
CLASSES = "blank", "track"
CAP = 30  # labels on an item
LABELS_AN_ITEM = 3  # the budget, tests included
PAYOFFS = planner.example("stardust").payoffs

ACCURACY = (0.95, 0.8)  # of the median volunteer on the median blank and track, as in the Stardust abstract
SKILL_SPREAD = 0.8  # standard deviations in log-odds, as are the next two
EASE_SPREAD = 1.0
TEST_EASE = 1.5  # of an injected track, over a real one
CLICKERS = 0.05  # of the volunteers, who answer at random
ACTIVITY_SPREAD = 2.0  # of its logarithm, so that the busiest 1% give about a third of the labels

# The threshold rule's settings, of which the benchmark shows the best in hindsight.
TEST_SHARES = (0.01, 0.05, 0.2, 0.35)  # of the labels
UPPER_FACTORS = (1, 1e4, np.inf)  # on the certainty ratio for a posterior of 0.99
POOL_WEIGHTS = 2.0 ** np.arange(8)  # in tests, tried for the prior on a volunteer's skill
BISECTIONS = 20
WIDEST_LOG_RATIO = 40

THRESHOLD_RULE = "Real items found by the threshold rule"


def world(items: int, seed: int) -> Volunteers:
    """The items, then the tests."""
    random = np.random.default_rng(seed)
    injected = np.arange(TESTS) % 2
    truth = np.append(random.permutation(items) < REAL, injected)
    ease = random.normal(0, EASE_SPREAD, len(truth))
    ease[items:] += TEST_EASE * injected
    skill = random.normal(logit(ACCURACY), SKILL_SPREAD, (VOLUNTEERS, len(CLASSES)))
    skill[random.random(VOLUNTEERS) < CLICKERS] = np.nan
    activity = random.lognormal(0, ACTIVITY_SPREAD, VOLUNTEERS)
    return Volunteers(CLASSES, truth, ease, skill, activity, CAP, random)


def campaign(items: int, seed: int) -> dict[str, int]:
    volunteers = world(items, seed)
    tests = np.arange(items, len(volunteers.truth))
    with TemporaryDirectory() as folder:
        search = planner.Campaign.start(
            Path(folder, "search.db"),
            items=range(items),
            sources=[planner.Source(cost=1, max_labels=CAP)],
            payoffs=PAYOFFS,
            prior={"track": REAL, "blank": items - REAL},
            gold=pl.DataFrame({"item": tests, "label": pl.Series(CLASSES).gather(volunteers.truth[tests])}),
            budget=LABELS_AN_ITEM * items,
            max_actions={"verify": SHORTLIST},
        )
        while (orders := search.order()).height:
            search.record(volunteers.fill(orders, search.barred))
        shortlist = search.decisions().filter(action="verify")["item"].cast(pl.Int64).to_numpy()
    shortlist = shortlist[shortlist < items]
    return {
        "Labels": int(volunteers.given.sum()),
        "Of those, the campaign's on tests": int(volunteers.given[tests].sum()),
        "The campaign's shortlist": len(shortlist),
        "Real items found by the campaign": int(volunteers.truth[shortlist].sum()),
    }


def tested_weights(volunteers: Volunteers, items: int, labels: int) -> np.ndarray:
    """[worker, answer]: the log of its factor on the certainty ratio, from all the tests before any item."""
    tests = volunteers.random.integers(items, len(volunteers.truth), labels)
    workers = volunteers.random.choice(VOLUNTEERS, labels, p=volunteers.activity / volunteers.activity.sum())
    truth = volunteers.truth[tests]
    cells = workers * len(CLASSES) + truth
    asked = np.bincount(cells, minlength=volunteers.skill.size).reshape(VOLUNTEERS, -1)
    right = np.bincount(cells, volunteers.answer(tests, workers) == truth, asked.size).reshape(asked.shape)
    # The abstract's density of skills, as the Beta distribution that fits the tests best.
    pool = (right.sum(axis=0) + 1) / (asked.sum(axis=0) + 2)
    fits = [betabinom.logpmf(right, asked, w * pool, w * (1 - pool)).sum(axis=0) for w in POOL_WEIGHTS]
    weight = POOL_WEIGHTS[np.argmax(fits, axis=0)]
    on_blanks, on_tracks = ((right + weight * pool) / (asked + weight)).T
    return np.log([(1 - on_tracks) / on_blanks, on_tracks / (1 - on_blanks)]).T.astype(np.float32)


def threshold_shortlist(log_ratios: np.ndarray, upper: float, labels: int) -> np.ndarray:
    """The items with the highest final ratios, under the lowest threshold that these `labels` can pay for."""
    until_high = 1 + (np.maximum.accumulate(log_ratios, axis=0)[:-1] < upper).sum(axis=0)
    lowest = np.minimum.accumulate(log_ratios, axis=0)[:-1]  # [turn, item]

    def bought(lower: float) -> np.ndarray:
        return np.minimum(until_high, 1 + (lowest > lower).sum(axis=0))

    too_dear = -WIDEST_LOG_RATIO
    affordable = WIDEST_LOG_RATIO
    for _ in range(BISECTIONS):
        middle = (too_dear + affordable) / 2
        if bought(middle).sum() > labels:
            too_dear = middle
        else:
            affordable = middle
    # A busy volunteer's answers tie, so the labels left over go to some of the items on the threshold.
    counts = bought(affordable)
    more = bought(too_dear) - counts
    counts += more * (more.cumsum() <= labels - counts.sum())
    return np.argsort(log_ratios[counts - 1, np.arange(len(counts))])[-SHORTLIST:]


def threshold_rule(items: int, seed: int, labels: int) -> dict[str, int]:
    volunteers = world(items, seed)
    everything = np.arange(items)
    workers = np.array([volunteers.next_workers(everything, []) for _ in range(CAP)])  # [turn, item]
    answers = np.array([volunteers.answer(everything, turn) for turn in workers], dtype=np.int8)
    usual = planner.certainty_ratio(0.99, prior=REAL / items)
    found = {}
    for share in TEST_SHARES:
        tests = round(share * labels)
        log_ratios = tested_weights(volunteers, items, tests)[workers, answers].cumsum(axis=0)
        for factor in UPPER_FACTORS:
            shortlist = threshold_shortlist(log_ratios, np.log(usual * factor), labels - tests)
            setting = f"{share:.0%} tests, upper ratio {usual * factor:.0e}"
            found[f"{THRESHOLD_RULE}, with {setting}"] = int(volunteers.truth[shortlist].sum())
    return found


def measure(seed: int, items: int) -> dict[str, int]:
    ours = campaign(items, seed)
    return ours | threshold_rule(items, seed, ours["Labels"])


def show(runs: list[dict[str, int]], items: int) -> None:
    by_seed = pl.DataFrame(runs)
    settings = [name for name in by_seed.columns if name.startswith(THRESHOLD_RULE)]
    best = max(settings, key=lambda name: by_seed[name].sum())
    print(f"\nA search for {REAL} real items in {items:,}: the mean of {len(runs)} seeds, and the range")
    for column in by_seed.drop(name for name in settings if name != best):
        print(f"{column.mean():12,.1f}  {column.name} ({column.min():,} to {column.max():,})")
