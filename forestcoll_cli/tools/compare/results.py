"""The figures of one algorithm in a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.topology.routing import Loads, Routing
from forestcoll_cli.topology.traffic import Traffic

OURS = "ours"
Kind = Literal["ours", "stock", "baseline"]
"""In the order in which they are listed."""


class Point(NamedTuple):
    """The fastest way found at one size."""

    prediction: Prediction
    protocol: str
    blocks: int | None = None
    nvls: bool = False
    factors: tuple[int, ...] | None = None


class LinkUsage(NamedTuple):
    """What a schedule puts on the links. It takes no simulation."""

    loads: Loads
    allowed: float
    """The algbw that the busiest link allows at its nominal speed."""
    delivered: float
    """The same at the simulator's link efficiencies."""
    inter_box: float
    """What the average box sends to the others, in full buffers."""

    @classmethod
    def of(cls, traffic: Traffic, nominal: Routing, delivered: Routing) -> "LinkUsage":
        loads, box = nominal.loads(traffic), nominal.topology.box_numbers
        crossing = sum(share for (a, b), share in traffic.pairs.items() if box[a] != box[b])
        inter_box = crossing / len(nominal.topology.boxes)
        return cls(loads, nominal.algbw(loads), delivered.algbw(loads), inter_box)


@dataclass(frozen=True)
class AlgorithmResult:
    name: str
    kind: Kind
    description: str
    usage: LinkUsage
    """Of its schedule for the largest size."""
    points: Mapping[int, Point]
    """By size. It lacks those that it cannot serve, or at which it is too large to simulate."""
