"""`solve` beside QuantEcon's DiscreteDP, at equal accuracy: python benchmarks/solve.py

The peer gets the same grid idea with the pool collapsed into one stencil, sparse matrices,
and the coarsest grid at which its value stays within 1e-4 of the regret. Both times include building the
matrices or the stencil from the workers' skills.
"""

import statistics
import warnings

import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from timing import best_time, machine

import planner

ACCURACY = 1e-4
METHODS = "policy_iteration", "value_iteration"  # its default, and its fastest here
DISCOUNT = 1 - 1e-13  # the peer needs one below 1
SETTLED = 1e-5  # labels by which a converged sweep may still move a value, as in ours
# Grids for the reference value. One worker's outcomes need a finer one, and a pool's cost more.
EXACT_POINTS = 12_000
EXACT_POOL_POINTS = 2_500
EXACT_ACCURACY = 1e-5
SIZES = np.unique(np.geomspace(20, 12_000, 45).astype(int))
MODERATION = np.array([[1.0, -1.0], [-100.0, 0.0]])  # [class, action]


def cases():
    random = np.random.default_rng(0)
    yield "strong worker", MODERATION, 1 / 21, 0.05, np.array([[0.9, 0.8]])
    yield "weak worker", MODERATION, 1 / 21, 0.001, np.array([[0.6, 0.58]])
    yield "rare class", np.array([[0.0, -100.0], [-1e6, 0.0]]), 50 / 1.5e6, 1.0, np.array([[0.95, 0.8]])
    for size in 1_000, 20_000:
        yield f"{size:,} workers", MODERATION, 1 / 21, 0.05, random.beta([8, 7], [2, 3], (size, 2))


def our_problem(payoffs, rare, cost, skills):
    stated = [{"no": no, "yes": yes} for no, yes in skills.tolist()]
    if len(stated) > 1:
        crowd = planner.Crowd.from_workers(dict(enumerate(stated)))
    else:
        crowd = planner.Crowd.from_accuracy(stated[0])
    table = planner.Payoffs.from_matrix(payoffs, classes=["no", "yes"], actions=["pass", "flag"])
    return planner.Problem(
        table, prior={"no": 1 - rare, "yes": rare}, sources=[planner.Source(crowd, cost=cost)]
    )


def peer_value(payoffs, rare, cost, skills, size, method):
    """States are grid points and "done"; the two actions are to stop and to buy."""
    losses = payoffs.max(axis=1, keepdims=True) - payoffs
    low = np.log(cost / losses[1, 0])
    high = np.log(losses[0, 1] / cost)
    start = np.log(rare / (1 - rare))
    step = (high - low) / (size - 1)
    origin = int(np.ceil((start - low) / step))
    size += 1
    no = np.concatenate([skills[:, 0], 1 - skills[:, 0]]) / len(skills)
    yes = np.concatenate([1 - skills[:, 1], skills[:, 1]]) / len(skills)
    below = np.floor(np.log(yes / no) / step).astype(int)
    upper = (yes * np.exp(-below * step) - no) / np.expm1(step)
    taps = np.bincount(np.concatenate([below, below + 1]) - below.min(), np.concatenate([no - upper, upper]))
    shifts = np.flatnonzero(taps) + below.min()
    pad = abs(shifts).max()
    odds = np.exp(start + step * (np.arange(-pad, size + pad) - origin))
    stopping = ((payoffs[0, :, None] + payoffs[1, :, None] * odds) / (1 + odds)).max(axis=0)
    here = np.arange(size)
    there = here[:, None] + shifts
    chances = taps[taps > 0] * (1 + odds[there + pad]) / (1 + odds[here + pad, None])
    inside = (there >= 0) & (there < size)
    rewards = np.zeros(2 * size + 1)
    rewards[:-1:2] = stopping[here + pad]
    rewards[1::2] = (chances * ~inside * stopping[there + pad]).sum(axis=1) - cost
    done = np.ones(2 * size + 1)
    done[1::2] = (chances * ~inside).sum(axis=1)
    rows = np.concatenate([2 * np.nonzero(inside)[0] + 1, np.arange(2 * size + 1)])
    columns = np.concatenate([there[inside], np.full(2 * size + 1, size)])
    moves = sparse.csr_matrix((np.concatenate([chances[inside], done]), (rows, columns)))
    pairs = np.arange(2 * size + 1)
    process = DiscreteDP(rewards, moves, DISCOUNT, pairs // 2, pairs % 2)
    start_values = np.append(rewards[:-1:2], 0)
    if method == "policy_iteration":
        return process.solve(method, start_values).v[origin]
    # Its stopping rule is meant for discounting, so the tolerance is scaled to undo that.
    epsilon = SETTLED * cost * 2 / (1 - DISCOUNT)
    return process.solve(method, start_values, epsilon=epsilon, max_iter=10**6).v[origin]


def main():
    warnings.simplefilter("ignore")
    print(machine())
    print(f"{'':16}{'ours':>17}{'':8}" + "".join(f"{method:>24}" for method in METHODS))
    print(
        f"{'case':<16}{'ms':>9}{'error':>8}{'points':>8}"
        + f"{'ms':>9}{'error':>8}{'ratio':>7}" * len(METHODS)
    )
    ratios = {method: [] for method in METHODS}
    for name, *case in cases():
        problem = our_problem(*case)
        policy = planner.solve(problem)
        perfect = float(problem.prevalence @ problem.payoffs.matrix.max(axis=1))
        exact = peer_value(
            *case, EXACT_POINTS if len(case[-1]) == 1 else EXACT_POOL_POINTS, "value_iteration"
        )
        slack = EXACT_ACCURACY * (perfect - exact)
        assert policy.bounds[0] - slack <= exact <= policy.bounds[1] + slack

        def error(value, exact=exact, perfect=perfect):
            return abs(value - exact) / (perfect - exact)

        size = next(n for n in SIZES if error(peer_value(*case, n, "policy_iteration")) <= ACCURACY)
        ours = best_time(lambda p=problem: planner.solve(p))
        line = f"{name:<16}{ours * 1e3:9.2f}{error(policy.value):8.0e}{size:8}"
        for method in METHODS:
            peer = best_time(lambda c=case, n=size, m=method: peer_value(*c, n, m))
            missed = error(peer_value(*case, size, method))
            assert missed <= ACCURACY, f"{method} is not accurate enough to compare on {name}"
            ratios[method].append(peer / ours)
            line += f"{peer * 1e3:9.2f}{missed:8.0e}{peer / ours:7.1f}"
        print(line)
    for method, each in ratios.items():
        print(f"{method}: geometric mean {statistics.geometric_mean(each):.1f}, lowest {min(each):.1f}")


if __name__ == "__main__":
    main()
