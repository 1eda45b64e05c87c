"""Covers a range of sizes with a few files, each for a band of them."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf, log
from typing import NamedTuple

_PRICE_OF_A_FILE = 0.02
"""Another file has to save this share of the time at one size."""


class Band(NamedTuple):
    first: int
    end: int
    """Positions among the sizes that were tuned."""
    file: int


def edges_of(sizes: Sequence[int]) -> list[int]:
    """Size i stands for the bytes from edge i to just below edge i + 1."""
    return [
        sizes[0],
        *((below + above + 1) // 2 for below, above in pairwise(sizes)),
        sizes[-1] + 1,
    ]


def choose_bands(
    seconds: Sequence[Sequence[float]], most: int, can_serve: Callable[[Band], bool]
) -> list[Band] | None:
    """At most so many bands that lose least; `seconds` has a row for each file, by size."""
    count = len(seconds[0])
    # The cheapest way to cover the first sizes with the bands allowed so far.
    covers: list[tuple[float, list[Band]]] = [(0, [])] + [(inf, [])] * count
    for _ in range(min(most, count)):
        for end in range(count, 0, -1):
            for band in (Band(first, end, f) for first in range(end) for f in range(len(seconds))):
                cost, earlier = covers[band.first]
                cost += _PRICE_OF_A_FILE + sum(map(log, seconds[band.file][band.first : end]))
                if cost < covers[end][0] and can_serve(band):
                    covers[end] = cost, [*earlier, band]
    return covers[-1][1] or None
