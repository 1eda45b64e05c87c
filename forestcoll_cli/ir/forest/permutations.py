"""Groups of commuting permutations, which let a few trees stand for a whole forest."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int32]


def order(permutation: Indices) -> int:
    """The length of the cycle through 0, which in a free group is that of every cycle."""
    length, position = 1, permutation[0]
    while position:
        length, position = length + 1, permutation[position]
    return length


def orbits(size: int, permutations: Sequence[Indices]) -> Indices:
    """For each of 0..size-1, the least number that the group can take it to."""
    least = np.arange(size, dtype=np.int32)
    for power in permutations:
        for _ in range(size.bit_length()):
            least = np.minimum(least, least[power])
            power = power[power]
    return least


def images(values: Indices, permutations: Sequence[Indices]) -> Indices:
    """`values` under every element of the group, stacked along the first axis."""
    for permutation in permutations:
        copies = [values]
        for _ in range(order(permutation) - 1):
            copies.append(permutation[copies[-1]])
        values = np.concatenate(copies)
    return values


def induced_on_pairs(permutation: Indices, ends: Indices) -> Indices:
    """How a permutation of nodes moves the distinct pairs in the two rows of `ends`.

    Raises LookupError if it takes a pair to one that is not listed.
    """
    size = np.int64(len(permutation))
    keys = ends[0] * size + ends[1]
    moved = permutation[ends[0]] * size + permutation[ends[1]]
    by_key = np.argsort(keys)
    found = by_key[np.searchsorted(keys, moved, sorter=by_key) % len(keys)]
    if (keys[found] != moved).any():
        raise LookupError("the permutation is not a symmetry")
    return np.asarray(found, np.int32)


def digit_shifts(gpus: int, is_symmetry: Callable[[Indices], bool]) -> tuple[Indices, ...]:
    """Permutations that add one, cyclically, to a digit of the ranks, and pass a test.

    Ranks are read as numbers of mixed radix, like (box, rail) or a torus's (x, y, z).
    """
    ranks = np.arange(gpus, dtype=np.int32)
    divisors = [size for size in range(1, gpus + 1) if gpus % size == 0]
    translations, covered = [], 1
    for stride in divisors:
        for span in reversed(divisors):
            if covered <= stride < span and span % stride == 0:
                shift = ranks - ranks % span + (ranks + stride) % span
                if is_symmetry(shift):
                    translations.append(shift)
                    covered = span
    return tuple(translations)
