"""Times as the planner's flags take them. Each parser raises a ValueError fit to print."""

import re
from fractions import Fraction

from forestcoll_cli.support.units import parse_latency

USUAL_LATENCY = "0.1us"
_SHORTEST, _LONGEST = Fraction(1, 10**12), 1000
_ROUND_TIMES = [factor * _SHORTEST * 10**power for power in range(16) for factor in (1, 2, 5)]


def parse_time(text: str) -> float:
    return float(_exact(text))


def parse_times(text: str) -> list[float]:
    """One time, or a range such as `10ns..1ms`, which rises by 1, 2, 5 between its ends."""
    ends = [_exact(end) for end in re.split(r"\.{2,3}", text, maxsplit=1)]
    least, most = ends[0], ends[-1]
    if least > most:
        raise ValueError(f"'{text}' runs backwards; put the shorter time first")
    if least < min(most, _SHORTEST):
        raise ValueError(f"'{text}' rises by factors, so cannot start at zero; try 1ns")
    between = (time for time in _ROUND_TIMES if least < time < most)
    return list(map(float, dict.fromkeys([least, *between, most])))


def _exact(text: str) -> Fraction:
    if (time := parse_latency(text)) > _LONGEST:
        raise ValueError(f"'{text}' is out of range; use up to {_LONGEST:,} s")
    return time
