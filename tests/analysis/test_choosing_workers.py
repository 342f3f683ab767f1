"""A fitted pool's workers are ranked by how well their answers tell the item's classes apart, not by loss."""

import itertools

import numpy as np
import pytest
from learning.pilots import pilot, pool

import planner
from planner.analysis.recorded import ChoosingPlayer, RecordedWorld
from planner.deciding.beliefs import logarithm
from planner.deciding.states import ItemStates

MISSES = {0: {"accept": 0, "reject": -1}, 1: {"accept": -10, "reject": 0}}


@pytest.fixture(scope="module")
def policy():
    fitted = planner.fit(*pilot(pool(30, 0.6, 0.98), 600, 5, spread=1))
    return planner.solve(fitted.problem(MISSES, cost=0.01, max_labels=3))


@pytest.fixture(scope="module")
def contested(policy):
    """Pairs of workers' rows for a new item: the first tells its classes apart better, the second leaves less loss."""
    crowd = policy.problem.sources[0].crowd
    prevalence = policy.problem.prevalence
    dependence = []
    value = []
    for worker in crowd.workers:
        confusion = np.array([list(row.values()) for row in crowd.confusion_matrix(worker).values()])
        joint = prevalence[:, None] * confusion
        chances = joint.sum(axis=0)
        dependence.append(abs(joint - np.outer(prevalence, chances)).sum())
        value.append(chances @ [policy.decide([(worker, answer)]).value for answer in crowd.answers])
    pairs = itertools.permutations(range(len(crowd.workers)), 2)
    found = [(a, b) for a, b in pairs if dependence[a] > dependence[b] and value[a] < value[b] - 1e-4]
    assert len(found) >= 10
    return found


def test_decide_picks_the_worker_who_tells_the_classes_apart(policy, contested):
    workers = policy.problem.sources[0].crowd.workers
    for telling, tempting in contested:
        assert policy.decide([], available=[workers[tempting], workers[telling]]).worker == workers[telling]


def test_replay_picks_the_same_worker(policy, contested):
    observations = policy.observations
    telling_first = observations.answers[0].first(np.array(contested))[:, None]
    world = RecordedWorld(telling_first[:, :, ::-1])
    start = np.tile(logarithm(policy.problem.belief()), (len(contested), 1))
    player = ChoosingPlayer(observations, policy.plans[0], world)
    player.choose(ItemStates.start(start, 1), np.arange(len(contested)))
    assert world.queues.tolist() == telling_first.tolist()
