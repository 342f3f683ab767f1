"""Compiled loops for two types. `odds.py` explains the method and owns the arrays.

A row of values holds the grid with `pad` points on each side, where the item has stopped.
"""

import math

import numpy as np

from planner.engine.jit import kernel
from planner.model.checks import Floats, Ints

# A stencil has three rows of taps: each type's own, rounded to the nearest point, and one that interpolates.
INTERPOLATED = 2
# Columns of the table of branches.
STAGE, MOVE, FILL, THEN, LAST = range(5)


@kernel
def stencil(outcomes: Floats, step: float, size: int) -> tuple[Ints, Floats, Ints, Floats]:
    """Collapse outcomes [outcome, 2] into taps.

    Returns offsets, weights, each row's number of taps (a multiple of four), and the mass [down or up,
    type] of outcomes that leave the grid from anywhere.
    """
    halves = np.zeros((4 * size + 4, 2))
    beyond = np.zeros((2, 2))
    low, high = 4 * size, 0
    for o in range(len(outcomes)):
        first, second = outcomes[o, 0], outcomes[o, 1]
        shift = math.log(second / first) / step if first > 0 and second > 0 else math.inf
        if abs(shift) < size:
            half = int(2 * shift + 2 * size)
            halves[half, 0] += first
            halves[half, 1] += second
            low, high = min(low, half // 2), max(high, half // 2)
        else:
            beyond[int(second > first), 0] += first
            beyond[int(second > first), 1] += second
    span = max(high - low + 2, 0)
    taps = np.zeros((3, span))
    for j in range(span - 1):
        half = 2 * (low + j)
        for t in range(2):
            taps[t, j] += halves[half, t]
            taps[t, j + 1] += halves[half + 1, t]
        first, second = halves[half, 0] + halves[half + 1, 0], halves[half, 1] + halves[half + 1, 1]
        if first > 0:
            upper = (second * math.exp((size - low - j) * step) - first) / math.expm1(step)
            upper = min(max(upper, 0.0), first)
            taps[INTERPOLATED, j] += first - upper
            taps[INTERPOLATED, j + 1] += upper
    offsets, weights = np.zeros(3 * span + 12, np.int64), np.zeros(3 * span + 12)
    counts = np.zeros(3, np.int64)
    used = 0
    for row in range(3):
        for j in range(span):
            if taps[row, j] > 0:
                offsets[used + counts[row]], weights[used + counts[row]] = low + j - size, taps[row, j]
                counts[row] += 1
        counts[row] += -counts[row] % 4
        used += counts[row]
    return offsets[:used], weights[:used], counts, beyond


@kernel
def _convolve(out: Floats, row: Floats, at: int, offsets: Ints, weights: Floats, chance: float) -> None:
    # Four taps a pass, on slices, so that the loop is vectorised and not bound by stores.
    for k in range(0, len(offsets), 4):
        a, b = row[at + offsets[k] :], row[at + offsets[k + 1] :]
        c, d = row[at + offsets[k + 2] :], row[at + offsets[k + 3] :]
        p, q = chance * weights[k], chance * weights[k + 1]
        r, s = chance * weights[k + 2], chance * weights[k + 3]
        for i in range(len(out)):
            out[i] += (p * a[i] + q * b[i]) + (r * c[i] + s * d[i])


@kernel
def solve_stage(
    values: Floats,
    choices: Ints,
    odds: Floats,
    branches: Ints,
    terms: Floats,
    stencils: tuple[Ints, Ints, Floats],
    actions: int,
    tolerance: float,
    most_sweeps: int,
    tie: float,
) -> int:
    """Lower one stage's row of `values` [stage, point] from the stopping loss to the least loss.

    `terms` [branch, 3] holds each branch's chance and its fixed loss under each type. Moves that return
    to the stage are iterated from a loss of zero, so every sweep is still a lower bound. Returns the
    number of sweeps.
    """
    starts, offsets, weights = stencils
    stage, size = branches[0, STAGE], len(odds)
    pad = (values.shape[1] - size) // 2
    row = values[stage, pad : pad + size]
    floor, exits, best, buying = row.copy(), choices.copy(), row.copy(), np.zeros(size)
    low, high = 1, size - 1  # the ends stand for all the odds beyond them, so they stop
    for sweep in range(most_sweeps):
        # The first sweep takes the moves that leave the stage, and the others those that return to it.
        least, chosen, loss, at = best[low:high], choices[low:high], buying[low:high], odds[low:high]
        loops = False
        for b in range(len(branches)):
            loops |= branches[b, THEN] == stage
            if (branches[b, THEN] == stage) != (sweep > 0):
                continue
            tap = 3 * branches[b, FILL] + INTERPOLATED
            taps = slice(starts[tap], starts[tap + 1])
            _convolve(loss, values[branches[b, THEN]], pad + low, offsets[taps], weights[taps], terms[b, 0])
            level, slope, choice = terms[b, 1], terms[b, 2], actions + branches[b, MOVE]
            for i in range(len(loss)):
                loss[i] += level + slope * at[i]
            if branches[b, LAST]:
                for i in range(len(loss)):
                    better = loss[i] < least[i] * (1 - tie)
                    least[i] = loss[i] if better else least[i]
                    chosen[i] = choice if better else chosen[i]
                    loss[i] = 0.0
        if sweep == 0:
            for i in range(low, high):
                floor[i], exits[i], row[i] = best[i], choices[i], 0.0 if loops else best[i]
            if not loops:
                return 0
            continue
        now, moved = row[low:high], 0
        for i in range(len(now)):
            moved += least[i] - now[i] > tolerance * (1 + at[i]) + 1e-13 * now[i]
            now[i] = least[i]
        # Losses only rise, so a point that has reached its floor stays there.
        while low < high and row[low] == floor[low]:
            low += 1
        while low < high and row[high - 1] == floor[high - 1]:
            high -= 1
        if not moved:
            return sweep
        least, chosen, limit, way_out = best[low:high], choices[low:high], floor[low:high], exits[low:high]
        for i in range(len(least)):
            least[i], chosen[i] = limit[i], way_out[i]
    return most_sweeps


@kernel
def follow_stage(
    values: Floats,
    choices: Ints,
    odds: Floats,
    branches: Ints,
    terms: Floats,
    stencils: tuple[Ints, Ints, Floats],
    actions: int,
    tolerance: float,
    most_sweeps: int,
) -> None:
    """Replace one stage's stopping losses in `values` [type, stage, point] by a controller's that follows `choices`.

    After any sweep they are the losses of one real policy: follow the choices that often, then stop.
    """
    starts, offsets, weights = stencils
    stage, size = branches[0, STAGE], len(choices)
    pad = (values.shape[2] - size) // 2
    low, high = 0, size
    while low < high and choices[low] < actions:
        low += 1
    while low < high and choices[high - 1] < actions:
        high -= 1
    chosen, at, loss = choices[low:high], odds[low:high], np.zeros(high - low)
    taken = np.zeros(branches[:, MOVE].max() + 1, np.bool_)
    for choice in chosen:
        if choice >= actions:
            taken[choice - actions] = True
    for sweep in range(most_sweeps):
        moved = 0
        for kind in range(2):
            row = values[kind, stage, pad + low : pad + high]
            for b in range(len(branches)):
                if not taken[branches[b, MOVE]] or (branches[b, THEN] == stage) != (sweep > 0):
                    continue
                tap = 3 * branches[b, FILL] + kind
                taps = slice(starts[tap], starts[tap + 1])
                _convolve(
                    loss,
                    values[kind, branches[b, THEN]],
                    pad + low,
                    offsets[taps],
                    weights[taps],
                    terms[b, 0],
                )
                fixed, choice = terms[b, 1 + kind], actions + branches[b, MOVE]
                if not branches[b, LAST]:
                    for i in range(len(loss)):
                        loss[i] += fixed
                    continue
                for i in range(len(loss)):
                    new = loss[i] + fixed if chosen[i] == choice else row[i]
                    change = (abs(new - row[i]) - 1e-13 * new) * (at[i] if kind else 1.0)
                    moved += change > tolerance * (1 + at[i])
                    row[i], loss[i] = new, 0.0
        if sweep and not moved:
            return


@kernel
def courses(
    choices: Ints, losses: Floats, actions: Ints, stops: Floats, odds: Floats, tie: float
) -> tuple[Ints, Floats, Floats]:
    """A rule's choices, losses [course, 2] and edges, from a controller's losses [2, point].

    `actions` and `stops` [2, point] say what stopping does at each point. An edge is where two
    neighbours' losses cross.
    """
    kept, lines, edges = np.empty_like(choices), np.empty((len(odds), 2)), np.empty(len(odds))
    n = 0
    for i in range(len(odds)):
        choice, level, slope = choices[i], losses[0, i], losses[1, i]
        if level + odds[i] * slope >= stops[0, i] + odds[i] * stops[1, i]:
            choice, level, slope = actions[i], stops[0, i], stops[1, i]
        if n and choice == kept[n - 1] and level == lines[n - 1, 0] and slope == lines[n - 1, 1]:
            continue
        if n:
            before, after = 1 + tie * kept[n - 1], 1 + tie * choice
            fall = before * lines[n - 1, 1] - after * slope
            cross = (
                (after * level - before * lines[n - 1, 0]) / fall if fall > 0 else (odds[i - 1] + odds[i]) / 2
            )
            edges[n - 1] = math.log(min(max(cross, odds[i - 1] * (1 + tie / 9)), odds[i] * (1 - tie / 9)))
        kept[n], lines[n, 0], lines[n, 1] = choice, level, slope
        n += 1
    return kept[:n], lines[:n], edges[: n - 1]


@kernel
def spread(
    atoms: Floats,
    steps: Floats,
    edges: Floats,
    choices: Ints,
    stopped: Floats,
    bins: Floats,
    low: float,
    span: float,
) -> tuple[Floats, float, float]:
    """Move atoms [atom, (log-odds, mass under each type)] by steps of the same form.

    Mass that the regions stop is added to `stopped` [action, 2]. The rest is returned, and its mass under
    each type. Atoms that share one of the `bins` (scratch, left as zeros) are joined at their centre of mass.
    """
    scale = (len(bins) - 1) / span
    filled = np.empty(len(bins), np.int64)
    n = 0
    for a in range(len(atoms)):
        for s in range(len(steps)):
            first, second = atoms[a, 1] * steps[s, 1], atoms[a, 2] * steps[s, 2]
            if first + second < 1e-30:
                continue
            at = atoms[a, 0] + steps[s, 0]
            region = 0
            for edge in edges:
                region += at > edge
            choice = choices[region]
            if choice < len(stopped):
                stopped[choice, 0] += first
                stopped[choice, 1] += second
                continue
            b = int(min(max((at - low) * scale, 0), len(bins) - 1))
            if bins[b, 1] + bins[b, 2] == 0:
                filled[n] = b
                n += 1
            bins[b, 0] += at * (first + second)
            bins[b, 1] += first
            bins[b, 2] += second
    moved = np.empty((n, 3))
    first = second = 0.0
    for i in range(n):
        b = filled[i]
        moved[i, 0], moved[i, 1], moved[i, 2] = bins[b, 0] / (bins[b, 1] + bins[b, 2]), bins[b, 1], bins[b, 2]
        first, second = first + bins[b, 1], second + bins[b, 2]
        bins[b, 0] = bins[b, 1] = bins[b, 2] = 0.0
    return moved, first, second
