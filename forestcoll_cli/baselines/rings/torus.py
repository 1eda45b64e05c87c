"""Splits the links of a torus into rings through all its chips.

The links of one axis give every chip two neighbours, but form many short cycles. Where two such
sets hold opposite sides of a square, they can trade them, which joins the cycles on either side.
Trading goes on until each set is one cycle. Each then carries a ring in both directions.
"""

import random
from math import prod

from forestcoll_cli.baselines.rings.tours import Ring
from forestcoll_cli.baselines.torus_shape import Axis

_MOST_TRIES_PER_CHIP = 400

Cover = list[list[int]]
"""Each chip's two neighbours."""


def torus_rings(axes: list[Axis], most: int) -> list[Ring] | None:
    """None for a mesh, or if the trading does not get there."""
    chips = prod(axis.length for axis in axes)
    if chips == 2 or not all(axis.wraps for axis in axes):
        return None
    covers = [
        [[axis.after(chip), axis.after(chip, -1)] for chip in range(chips)]
        for axis, copies in zip(axes, _copies(axes, most // 2), strict=True)
        for _ in range(copies)
    ]
    counts, rng = [len(_cycles(cover)) for cover in covers], random.Random(0)
    for _ in range(_MOST_TRIES_PER_CHIP * chips):
        if max(counts) == 1:
            cycles = [tuple(_cycles(cover)[0]) for cover in covers]
            return cycles + [(cycle[0], *cycle[:0:-1]) for cycle in cycles]
        first, second = rng.sample(range(len(covers)), 2)
        one, other, a = covers[first], covers[second], rng.randrange(chips)
        b, d = rng.choice(one[a]), rng.choice(other[a])
        c = next((c for c in other[b] if c in one[d]), a)
        if len({a, b, c, d}) < 4 or (counts[first] == counts[second] == 1 and rng.random() < 0.9):
            continue
        _trade(one, other, a, b, c, d)
        after = len(_cycles(one)), len(_cycles(other))
        if sum(after) <= counts[first] + counts[second]:
            counts[first], counts[second] = after
        else:
            _trade(other, one, a, b, c, d)
    return None


def _copies(axes: list[Axis], most: int) -> list[int]:
    """How many covers each axis holds, so that equal rings fill unequal axes."""
    widths = [float(axis.bandwidth) / (2 if axis.length == 2 else 1) for axis in axes]
    copies = [1] * len(axes)
    best, best_rate = copies.copy(), 0.0
    while sum(copies) <= most:
        rate = sum(copies) * min(width / n for width, n in zip(widths, copies, strict=True))
        if rate > 1.02 * best_rate:
            best, best_rate = copies.copy(), rate
        copies[max(range(len(axes)), key=lambda axis: widths[axis] / (copies[axis] + 1))] += 1
    return best


def _trade(one: Cover, other: Cover, a: int, b: int, c: int, d: int) -> None:
    """`one` gives a-b and c-d for a-d and b-c."""
    for chip, given, taken in ((a, b, d), (b, a, c), (c, d, b), (d, c, a)):
        one[chip][one[chip].index(given)] = taken
        other[chip][other[chip].index(taken)] = given


def _cycles(cover: Cover) -> list[list[int]]:
    seen, cycles = [False] * len(cover), []
    for start in range(len(cover)):
        chip, cycle = start, []
        while not seen[chip]:
            seen[chip] = True
            cycle.append(chip)
            left, right = cover[chip]
            chip = right if seen[left] else left
        if cycle:
            cycles.append(cycle)
    return cycles
