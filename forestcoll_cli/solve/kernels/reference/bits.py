"""Sets of small integers, kept as the bits of an int."""

from collections.abc import Iterator


def members(bits: int) -> Iterator[int]:
    """The set bits, in rising order."""
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest
