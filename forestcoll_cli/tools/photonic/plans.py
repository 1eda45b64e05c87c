"""The two dynamic programmes. They see only times, in seconds."""

from collections.abc import Callable, Sequence
from math import fsum, inf
from typing import NamedTuple

import numpy as np

from forestcoll_cli.solve.linear import Floats
from forestcoll_cli.tools.photonic.strategies import TIE

BASE = 0
"""The number of the base among the wirings."""


class Choice(NamedTuple):
    wiring: int
    rewires: bool
    """Whether the delay is paid before this step."""
    seconds: float
    """Without that delay."""


class Plan(NamedTuple):
    choices: list[Choice]
    delay: float

    @property
    def rewirings(self) -> int:
        return sum(choice.rewires for choice in self.choices)

    @property
    def seconds(self) -> float:
        return fsum(choice.seconds for choice in self.choices) + self.rewirings * self.delay


def rewire_or_stay(
    on_base: Sequence[float], direct: Sequence[float], own: Sequence[int], delay: float
) -> Plan:
    """Each step runs on the base, or on its `own` wiring (Addanki, HotNets 2025).

    The fabric starts as the base, and only a step on the base after another is free of the delay.
    """
    stayed, rewired = 0.0, inf
    came_from_base = []
    for base_time, direct_time in zip(on_base, direct, strict=True):
        came_from_base.append((stayed <= rewired * TIE, stayed <= (rewired + delay) * TIE))
        stayed, rewired = (
            base_time + min(stayed, rewired + delay),
            direct_time + delay + min(stayed, rewired),
        )
    choices, stays = [], stayed <= rewired * TIE
    for step in reversed(range(len(own))):
        stayed_before = came_from_base[step][stays]
        wiring, seconds = (BASE, on_base[step]) if stays else (own[step], direct[step])
        choices.append(Choice(wiring, not (stays and stayed_before), seconds))
        stays = stayed_before
    return Plan(choices[::-1], delay)


def in_runs(times: Callable[[int], Floats], steps: int, delay: float, from_base: bool) -> Plan:
    """Any step on any wiring, paying only to change it (Harvest, arXiv 2602.09188).

    `times` gives a step's time on every wiring. The first wiring is free unless `from_base`. With
    the wiring as the state, this finds the optimum of the paper's recurrence in steps x wirings.
    """
    totals, turns = np.full(len(times(0)), inf if from_base else 0), []
    totals[BASE] = 0
    for step in range(steps):
        best = _first_least(totals)
        changes = totals > (totals[best] + delay) * TIE
        totals = np.where(changes, totals[best] + delay, totals) + times(step)
        turns.append((best, changes))
    choices, wiring = [], _first_least(totals)
    for step, (best, changes) in reversed(list(enumerate(turns))):
        choices.append(Choice(wiring, bool(changes[wiring]), float(times(step)[wiring])))
        wiring = best if changes[wiring] else wiring
    return Plan(choices[::-1], delay)


def _first_least(totals: Floats) -> int:
    return int((totals <= totals.min() * TIE).argmax())
