"""The Topology: GPUs in rank order, switches, boxes and directed links."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from forestcoll_cli.topology.timing import Timing


class Node(NamedTuple):
    """A GPU, which stores and forwards, or a switch, which only forwards."""

    id: str
    box: str | None = None
    """Set on every GPU; None on a switch of the fabric between boxes."""
    multicast: bool = False
    """Whether this switch can multicast and reduce (NVLink SHARP)."""
    multiprocessors: int | None = None
    """This GPU's SMs or CUs, where known: how many thread blocks it can keep resident."""


class Link(NamedTuple):
    """One direction of a connection. The ends index `Topology.nodes`."""

    source: int
    target: int
    bandwidth: Fraction
    """In GB/s of 10^9 bytes; positive."""
    latency: Fraction | None = None
    """In seconds, where known."""


@dataclass(frozen=True)
class Topology:
    """A cluster in which every GPU can reach every other.

    `nodes` lists the GPUs first, so a GPU's index is its rank. No two links have the same ends.
    """

    name: str
    nodes: tuple[Node, ...]
    gpu_count: int
    links: tuple[Link, ...]
    timing: Timing = field(default_factory=Timing)

    @property
    def gpus(self) -> tuple[Node, ...]:
        return self.nodes[: self.gpu_count]

    @cached_property
    def boxes(self) -> dict[str | None, list[int]]:
        """The ranks in each box, in order of first appearance."""
        boxes: dict[str | None, list[int]] = {}
        for rank, gpu in enumerate(self.gpus):
            boxes.setdefault(gpu.box, []).append(rank)
        return boxes

    @cached_property
    def box_numbers(self) -> list[int]:
        """For each rank, the position of its box in `boxes`."""
        numbers = {box: number for number, box in enumerate(self.boxes)}
        return [numbers[gpu.box] for gpu in self.gpus]

    @property
    def multiprocessors(self) -> int | None:
        """The fewest that a GPU is known to have."""
        return min(filter(None, (gpu.multiprocessors for gpu in self.gpus)), default=None)

    @cached_property
    def bandwidths(self) -> dict[tuple[int, int], Fraction]:
        return {(link.source, link.target): link.bandwidth for link in self.links}

    def reversed(self) -> "Topology":
        """The same cluster with every link turned round."""
        links = (link._replace(source=link.target, target=link.source) for link in self.links)
        return replace(self, links=tuple(links))
