"""Each rival, played through the episode loop, beside its rule written out one item at a time."""

import itertools
from functools import cache

import numpy as np
import pytest
from learning.pilots import pilot, pool
from scipy import stats

import planner
from planner.analysis.recorded import RecordedWorld
from planner.analysis.rivals import THRESHOLDS, Rivals
from planner.evaluate.episodes import play
from planner.learning.reading import read_label_data
from planner.learning.textbook import Textbook

CAP = 7
COST = 0.02
MISS = 5
PRIOR = np.array([0.8, 0.2])
WORKERS = 12


@pytest.fixture(scope="module")
def rivals():
    textbook = Textbook(read_label_data(*pilot(pool(WORKERS, 0.6, 0.95), 200, CAP), None, None))
    payoffs = planner.Payoffs({0: {0: 0, 1: -1}, 1: {0: -MISS, 1: 0}})
    sources = [planner.Source(textbook.crowd(), cost=COST)]
    problem = planner.Problem(payoffs, prior=dict(enumerate(PRIOR)), sources=sources, max_labels=CAP)
    return Rivals(problem, textbook, matched=True)


def posterior(rivals, labels):
    confusion = rivals.problem.sources[0].crowd.confusion
    joint = PRIOR * np.prod(
        [np.ones(2)] + [confusion[worker, :, 0, answer] for worker, answer in labels], axis=0
    )
    return joint / joint.sum()


def best(belief):
    return int(belief[0] < MISS * belief[1])


def majority(labels):
    ones = sum(answer for _, answer in labels)
    return best(PRIOR) if 2 * ones == len(labels) else int(2 * ones > len(labels))


def consistent(_, labels):
    ones = sum(answer for _, answer in labels)
    next_, top = sorted([ones, len(labels) - ones])
    return stats.beta(top + 1, next_ + 1).sf(0.5) >= 0.95, majority(labels)


def toloka(rivals, labels):
    skill = (rivals.textbook.right.sum(axis=1) + 0.5) / (rivals.textbook.asked.sum(axis=1) + 1)
    answer = int(np.argmax([sum(skill[w] for w, a in labels if a == k) for k in (0, 1)]))
    chances = [np.prod([skill[w] if a == k else 1 - skill[w] for w, a in labels]) for k in (0, 1)]
    return len(labels) >= 2 and chances[answer] / sum(chances) >= 0.9, answer


def lookahead(rivals, labels):
    belief = posterior(rivals, labels)
    crowd = rivals.problem.sources[0].crowd
    after = sum(
        share * min(belief * [1, MISS] * row[:, 0, answer])
        for share, row in zip(crowd.shares, crowd.confusion, strict=True)
        for answer in (0, 1)
    )
    return min(belief * [1, MISS]) - after <= COST, best(belief)


@cache
def solved(rivals):
    return planner.solve(rivals.problem)


def textbook_plan(rivals, labels):
    names = rivals.problem.sources[0].crowd.workers
    decision = solved(rivals).decide([(names[worker], answer) for worker, answer in labels])
    return decision.stop, decision.action


RULES = {
    "No labels": lambda r, labels: (True, best(PRIOR)),
    "Majority of 3": lambda r, labels: (len(labels) == 3, majority(labels)),
    "Adaptive-Consistency": consistent,
    "Toloka dynamic overlap": toloka,
    "Lean Crowdsourcing": lambda r, labels: (
        posterior(r, labels).min() <= 0.005,
        posterior(r, labels).argmax(),
    ),
    "Toloka, best action": lambda r, labels: (toloka(r, labels)[0], best(posterior(r, labels))),
    "Lean Crowdsourcing, best action": lambda r, labels: (
        posterior(r, labels).min() <= 0.005,
        best(posterior(r, labels)),
    ),
    "Three labels, best action": lambda r, labels: (len(labels) == 3, best(posterior(r, labels))),
    "Textbook plan": textbook_plan,
    "One-step lookahead": lookahead,
}


@pytest.mark.parametrize("name", RULES)
def test_a_rival_follows_its_rule(rivals, name):
    random = np.random.default_rng(0)
    workers = random.random((60, WORKERS)).argsort(axis=1)[:, :CAP]
    answers = (random.random((60, CAP)) < random.choice([0.15, 0.5, 0.85], (60, 1))).astype(int)
    entrant = rivals.all(random, 1, choosing=False)[name]
    ended = play(
        entrant.player,
        RecordedWorld((2 * workers + answers)[:, None]),
        np.tile(entrant.start, (60, 1)),
        rivals.observations,
    )
    for item in range(60):
        labels = list(zip(workers[item], answers[item], strict=True))
        bought = next((n for n in range(CAP) if RULES[name](rivals, labels[:n])[0]), CAP)
        assert (ended.states.used[item, 0], ended.action[item]) == (
            bought,
            RULES[name](rivals, labels[:bought])[1],
        )


def test_tuned_thresholds_are_the_best_pair_on_the_pilot(rivals):
    trial = rivals._trial(np.random.default_rng(0), 1, choosing=False)
    odds = np.log(trial.beliefs[..., 1] / trial.beliefs[..., 0])

    def cost(low, high):
        outside = (odds <= low) | (odds >= high) | (np.arange(CAP + 1) == CAP)
        return trial.costs[np.arange(len(odds)), outside.argmax(axis=1)].sum()

    pairs = itertools.product(-np.log(MISS) - THRESHOLDS, -np.log(MISS) + THRESHOLDS)
    assert cost(*rivals._thresholds(trial)) == pytest.approx(min(cost(*pair) for pair in pairs))
    assert trial.costs[:, 0].sum() == pytest.approx(PRIOR[0])  # with no labels, everything is rejected


def test_given_a_choice_a_rival_asks_the_most_skilled_first(rivals):
    crowd = rivals.problem.sources[0].crowd
    world = RecordedWorld(np.array([[[*range(0, 2 * WORKERS, 2), -1]]]), rivals.merit)
    skills = [
        sum(crowd.accuracy(crowd.workers[outcome // 2]).values()) for outcome in world.queues[0, 0, :-1]
    ]
    assert skills == sorted(skills, reverse=True) and world.queues[0, 0, -1] == -1
