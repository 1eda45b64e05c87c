"""The strategies that are compared, and which of them is fastest."""

from collections.abc import Sequence
from typing import NamedTuple

TIE = 1 + 1e-9
"""Times within this factor are equal, and then whichever does less is taken."""
STRATEGIES = {
    "static": "every step on the base",
    "forest": "ForestColl's forest, on the base",
    "always": "rewire before every step",
    "best": "rewire or stay, step by step",
    "runs": "one wiring for each run of steps",
}
"""The simplest first."""


class Times(NamedTuple):
    size: int
    delay: float
    seconds: dict[str, float]
    """Of each of the `STRATEGIES`, in their order. The forest is left out if it was not found."""

    def winner(self, with_forest: bool = True) -> str:
        compared = {name: t for name, t in self.seconds.items() if with_forest or name != "forest"}
        return next(name for name in compared if compared[name] <= min(compared.values()) * TIE)


def comparisons(cases: Sequence[Times]) -> dict[str, bool]:
    """The heading of each map, and whether it includes the forest."""
    has_forest = "forest" in cases[0].seconds
    return {"the steps alone": False} | ({"beside the forest": True} if has_forest else {})


def axes_of(cases: Sequence[Times]) -> tuple[list[int], list[float]]:
    """The sizes and the delays, rising."""
    return sorted({each.size for each in cases}), sorted({each.delay for each in cases})


def letter(strategy: str) -> str:
    return strategy[0].upper()
