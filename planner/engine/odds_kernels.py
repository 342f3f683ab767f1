"""Compiled loops for two types. `odds.py` explains the method and owns the arrays.

A row of values holds the grid with `pad` points on each side, where the item has stopped. Inner loops run
over slices from 0, since only those are vectorised.
"""

import math

import numpy as np

from planner.engine.jit import kernel
from planner.model.checks import Floats, Ints

# A stencil has three rows of taps: each type's own, rounded to the nearest point, and one that interpolates.
TAP_ROWS = 3
INTERPOLATED = 2
TAPS_A_PASS = 4  # `_convolve` takes this many at once, so that it is not bound by stores
# Columns of the table of branches. LAST marks a move's last branch, and LOOPS a move that may return to its stage.
COLUMNS = 6
STAGE, MOVE, FILL, THEN, LAST, LOOPS = range(COLUMNS)
ROUNDING = 1e-13  # a relative change that a sum of many taps can make by itself
INSIDE = 9  # an edge keeps a tie over this from each grid point, so that edges stay in strict order
NO_MASS = 1e-30  # no forecast could show it


@kernel
def stencil(outcomes: Floats, step: float, size: int) -> tuple[Ints, Floats, Ints, Floats]:
    """Collapse outcomes [outcome, 2] into taps.

    Returns offsets, weights, each row's number of taps (a multiple of `TAPS_A_PASS`), and the mass [down or
    up, type] of outcomes that leave the grid from anywhere.
    """
    # Shifts run from -size to size. Half steps tell both the point below and the nearest point.
    halves = np.zeros((4 * size + 4, 2))
    beyond = np.zeros((2, 2))
    low = 4 * size
    high = 0
    for outcome in range(len(outcomes)):
        first = outcomes[outcome, 0]
        second = outcomes[outcome, 1]
        shift = math.log(second / first) / step if first > 0 and second > 0 else math.inf
        if abs(shift) < size:
            half = int(2 * shift + 2 * size)
            halves[half, 0] += first
            halves[half, 1] += second
            low = min(low, half // 2)
            high = max(high, half // 2)
        else:
            side = int(second > first)
            beyond[side, 0] += first
            beyond[side, 1] += second
    span = max(high - low + 2, 0)
    taps = np.zeros((TAP_ROWS, span))
    for j in range(span - 1):
        half = 2 * (low + j)
        for kind in range(2):
            taps[kind, j] += halves[half, kind]
            taps[kind, j + 1] += halves[half + 1, kind]
        first = halves[half, 0] + halves[half + 1, 0]
        second = halves[half, 1] + halves[half + 1, 1]
        if first > 0:
            # Share the mass between the two points so that the mean odds stay as they are.
            upper = (second * math.exp((size - low - j) * step) - first) / math.expm1(step)
            upper = min(max(upper, 0.0), first)
            taps[INTERPOLATED, j] += first - upper
            taps[INTERPOLATED, j + 1] += upper
    room = TAP_ROWS * (span + TAPS_A_PASS)
    offsets = np.zeros(room, np.int64)
    weights = np.zeros(room)
    counts = np.zeros(TAP_ROWS, np.int64)
    used = 0
    for row in range(TAP_ROWS):
        for j in range(span):
            if taps[row, j] > 0:
                offsets[used + counts[row]] = low + j - size
                weights[used + counts[row]] = taps[row, j]
                counts[row] += 1
        counts[row] += -counts[row] % TAPS_A_PASS
        used += counts[row]
    return offsets[:used], weights[:used], counts, beyond


@kernel
def _convolve(out: Floats, row: Floats, at: int, offsets: Ints, weights: Floats, chance: float) -> None:
    for k in range(0, len(offsets), TAPS_A_PASS):
        row0 = row[at + offsets[k] :]
        row1 = row[at + offsets[k + 1] :]
        row2 = row[at + offsets[k + 2] :]
        row3 = row[at + offsets[k + 3] :]
        weight0 = chance * weights[k]
        weight1 = chance * weights[k + 1]
        weight2 = chance * weights[k + 2]
        weight3 = chance * weights[k + 3]
        for i in range(len(out)):
            out[i] += (weight0 * row0[i] + weight1 * row1[i]) + (weight2 * row2[i] + weight3 * row3[i])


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

    `terms` [branch, 3] holds each branch's chance and its fixed loss under each type. Moves that may return
    to the stage are iterated from a loss of zero, so every sweep is still a lower bound. Returns the
    number of sweeps.
    """
    starts, offsets, weights = stencils
    size = len(odds)
    pad = (values.shape[1] - size) // 2
    row = values[branches[0, STAGE], pad : pad + size]
    exit_losses = row.copy()  # of the best choice that does not return to the stage
    exits = choices.copy()
    best = row.copy()
    buying = np.zeros(size)
    # The ends stand for all the odds beyond them, so they stop.
    low = 1
    high = size - 1
    for sweep in range(most_sweeps):
        least = best[low:high]
        chosen = choices[low:high]
        loss = buying[low:high]
        at = odds[low:high]
        loops = False
        for b in range(len(branches)):
            loops |= branches[b, LOOPS] > 0
            # The first sweep takes the moves that leave the stage, and the others those that may return to it.
            if branches[b, LOOPS] != (sweep > 0):
                continue
            tap_row = TAP_ROWS * branches[b, FILL] + INTERPOLATED
            taps = slice(starts[tap_row], starts[tap_row + 1])
            _convolve(loss, values[branches[b, THEN]], pad + low, offsets[taps], weights[taps], terms[b, 0])
            level = terms[b, 1]
            slope = terms[b, 2]
            for i in range(len(loss)):
                loss[i] += level + slope * at[i]
            if branches[b, LAST]:
                choice = actions + branches[b, MOVE]
                for i in range(len(loss)):
                    better = loss[i] < least[i] * (1 - tie)
                    least[i] = loss[i] if better else least[i]
                    chosen[i] = choice if better else chosen[i]
                    loss[i] = 0.0
        if sweep == 0:
            for i in range(low, high):
                exit_losses[i] = best[i]
                exits[i] = choices[i]
                row[i] = 0.0 if loops else best[i]
            if not loops:
                return 0
            continue
        now = row[low:high]
        moved = 0
        for i in range(len(now)):
            moved += least[i] - now[i] > tolerance * (1 + at[i]) + ROUNDING * now[i]
            now[i] = least[i]
        # Losses only rise, so a point that has reached its exit's loss stays there.
        while low < high and row[low] == exit_losses[low]:
            low += 1
        while low < high and row[high - 1] == exit_losses[high - 1]:
            high -= 1
        if not moved:
            return sweep
        _copy(best[low:high], exit_losses[low:high])
        _copy(choices[low:high], exits[low:high])
    return most_sweeps


@kernel
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    """Numba's own slice assignment is slower, and far slower to compile."""
    for i in range(len(target)):
        target[i] = source[i]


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
    stage = branches[0, STAGE]
    pad = (values.shape[2] - len(choices)) // 2
    low = 0
    high = len(choices)
    while low < high and choices[low] < actions:
        low += 1
    while low < high and choices[high - 1] < actions:
        high -= 1
    chosen = choices[low:high]
    at = odds[low:high]
    loss = np.zeros(high - low)
    taken = np.zeros(branches[:, MOVE].max() + 1, np.bool_)
    for choice in chosen:
        if choice >= actions:
            taken[choice - actions] = True
    for sweep in range(most_sweeps):
        moved = 0
        for kind in range(2):
            row = values[kind, stage, pad + low : pad + high]
            for b in range(len(branches)):
                if not taken[branches[b, MOVE]] or branches[b, LOOPS] != (sweep > 0):
                    continue
                tap_row = TAP_ROWS * branches[b, FILL] + kind
                taps = slice(starts[tap_row], starts[tap_row + 1])
                following = values[kind, branches[b, THEN]]
                _convolve(loss, following, pad + low, offsets[taps], weights[taps], terms[b, 0])
                fixed = terms[b, 1 + kind]
                if not branches[b, LAST]:
                    for i in range(len(loss)):
                        loss[i] += fixed
                    continue
                choice = actions + branches[b, MOVE]
                for i in range(len(loss)):
                    new = loss[i] + fixed if chosen[i] == choice else row[i]
                    change = (abs(new - row[i]) - ROUNDING * new) * (at[i] if kind else 1.0)
                    moved += change > tolerance * (1 + at[i])
                    row[i] = new
                    loss[i] = 0.0
        if sweep and not moved:
            return


@kernel
def alpha_vectors(
    choices: Ints, losses: Floats, actions: Ints, stops: Floats, odds: Floats, tie: float
) -> tuple[Ints, Floats, Floats]:
    """A stage's choices, losses [vector, 2] and edges, from a controller's losses [2, point].

    `actions` and `stops` [2, point] say what stopping does at each point. An edge is where two
    neighbours' losses cross.
    """
    kept = np.empty_like(choices)
    lines = np.empty((len(odds), 2))
    edges = np.empty(len(odds))
    n = 0
    for i in range(len(odds)):
        stop = losses[0, i] + odds[i] * losses[1, i] >= stops[0, i] + odds[i] * stops[1, i]
        choice = actions[i] if stop else choices[i]
        level = stops[0, i] if stop else losses[0, i]
        slope = stops[1, i] if stop else losses[1, i]
        if n and choice == kept[n - 1] and level == lines[n - 1, 0] and slope == lines[n - 1, 1]:
            continue
        if n:
            # Ties are broken as in `AlphaVectors.ranking`.
            before = 1 + tie * kept[n - 1]
            after = 1 + tie * choice
            fall = before * lines[n - 1, 1] - after * slope
            rise = after * level - before * lines[n - 1, 0]
            cross = rise / fall if fall > 0 else (odds[i - 1] + odds[i]) / 2
            lowest = odds[i - 1] * (1 + tie / INSIDE)
            highest = odds[i] * (1 - tie / INSIDE)
            edges[n - 1] = math.log(min(max(cross, lowest), highest))
        kept[n] = choice
        lines[n, 0] = level
        lines[n, 1] = slope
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
    for atom in range(len(atoms)):
        for step in range(len(steps)):
            first = atoms[atom, 1] * steps[step, 1]
            second = atoms[atom, 2] * steps[step, 2]
            if first + second < NO_MASS:
                continue
            at = atoms[atom, 0] + steps[step, 0]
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
    first = 0.0
    second = 0.0
    for i in range(n):
        b = filled[i]
        moved[i, 0] = bins[b, 0] / (bins[b, 1] + bins[b, 2])
        moved[i, 1] = bins[b, 1]
        moved[i, 2] = bins[b, 2]
        first += bins[b, 1]
        second += bins[b, 2]
        bins[b, 0] = bins[b, 1] = bins[b, 2] = 0.0
    return moved, first, second
