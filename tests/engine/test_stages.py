import numpy as np
import pytest
from problems import crowd, moderation, pool

import planner
from planner.engine.stages import Stages


def random_problem(random):
    def cap(most):
        return int(random.integers(most + 1)) if random.random() < 0.6 else None

    crowds = [pool(1), pool(3), pool(12), pool(150), crowd()]
    sources = [
        planner.Source(crowds[kind], cost=0.1, name=f"source {number}", max_labels=cap(5))
        for number, kind in enumerate(random.integers(len(crowds), size=random.integers(1, 4)))
    ]
    return moderation(sources, max_labels=cap(25), max_rounds=cap(12))


@pytest.mark.parametrize("seed", range(60))
def test_any_labels_asked_for_or_not_lead_to_a_planned_stage(seed):
    random = np.random.default_rng(seed)
    stages = Stages(random_problem(random))
    planned = set(stages.all)
    for _ in range(60):
        used = [0] * len(stages.teams)
        answered = 0
        for _ in range(20):
            source = int(random.integers(len(used)))
            used[source] += 1
            people = stages.teams[source] & ~answered & int(random.integers(2**30))
            answered |= people & -people
            assert stages.at(used, answered, stages.rounds_after(int(random.integers(12)))) in planned
