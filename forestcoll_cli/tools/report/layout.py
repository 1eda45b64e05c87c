"""Where each node of a cluster is drawn."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import Literal, NamedTuple

WIDTH = 880

Kind = Literal["gpu", "box", "switch"]
Group = tuple[int, ...]
"""Nodes that are drawn as one."""


class Spot(NamedTuple):
    """One circle, square or diamond of the picture. Points are complex numbers, x + yj."""

    at: complex
    radius: float
    kind: Kind
    nodes: Group


class Frame(NamedTuple):
    """The outline of a box, or of a layer of a grid."""

    label: str
    corner: complex
    size: complex


@dataclass
class Layout:
    shape: Literal["grid", "row", "wheel"]
    height: float
    spots: list[Spot]
    frames: list[Frame] = field(default_factory=list)
    longest_step: float = inf
    """On a grid, the longest line between neighbours."""
    layer_of: list[int] | None = None
    """For each spot of a grid that is drawn in layers."""

    @cached_property
    def spot_of(self) -> dict[int, int]:
        return {node: number for number, spot in enumerate(self.spots) for node in spot.nodes}

    @property
    def shows_boxes(self) -> bool:
        return self.spots[0].kind == "box"


def radius_for(room: float) -> float:
    return min(max(0.36 * room, 1.2), 12)


def box_name(box: str | None) -> str:
    return f"box {box}" if str(box).isdecimal() else str(box)
