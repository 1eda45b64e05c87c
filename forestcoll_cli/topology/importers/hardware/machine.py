"""One machine as a box file describes it: a PCIe tree, and the links between its GPUs."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from fractions import Fraction
from typing import TypeVar

from forestcoll_cli.topology.importers.hardware.gpus import Model

MAX_DEVICES = 256
"""GPUs in a box file, and likewise NICs."""
PCIE_X16 = {
    generation: Fraction(bandwidth)
    for generation, bandwidth in enumerate(("4", "8", "15.75", "31.5", "63", "121"), start=1)
}

Pair = tuple[int, int]
"""Two ranks, the lower first."""
Item = TypeVar("Item")


def pcie_bandwidth(generation: int, width: int = 16) -> Fraction:
    return PCIE_X16[generation] * width / 16


class Kind(Enum):
    HOST = auto()
    """The root, where CPUs meet."""
    CPU = auto()
    """A NUMA node, or a host bridge within one."""
    BRIDGE = auto()
    GPU = auto()
    NIC = auto()


@dataclass(eq=False)
class Part:
    kind: Kind
    parent: "Part | None" = None
    uplink: Fraction | None = None
    """The bandwidth to its parent, if the file gives it."""

    def lineage(self) -> list["Part"]:
        """Itself, and then each part above it."""
        return [self, *(self.parent.lineage() if self.parent else [])]


@dataclass(eq=False)
class Port:
    """A NIC, or one port of a card that has several."""

    name: str
    part: Part
    bandwidth: Fraction | None = None
    gpudirect: bool = True
    verbs: bool = True
    """Whether it is driven through InfiniBand verbs, as MSCCL++ needs."""
    alias: str = ""
    """Its column in nvidia-smi's matrix."""


@dataclass
class Machine:
    model: Model
    gpus: list[Part]
    """In rank order."""
    nics: list[Port] = field(default_factory=list)
    direct: dict[Pair, int] = field(default_factory=dict)
    """Counts of links between GPUs."""
    switched: dict[int, int] = field(default_factory=dict)
    """Counts of links from a rank to the NVSwitches."""
    shows_links: bool = True
    shows_nics: bool = True
    shows_cards: bool = True
    """Whether the ports of one card can be told from separate NICs."""
    fingerprint: str | None = None
    """Equal only in two files of the same host."""


def components(items: Iterable[Item], joins: Iterable[tuple[Item, Item]]) -> list[list[Item]]:
    """The groups that `joins` connect, in the order of `items`."""
    leaders = {item: item for item in items}

    def leader(item: Item) -> Item:
        while leaders[item] != item:
            leaders[item] = leaders[leaders[item]]
            item = leaders[item]
        return item

    for one, other in joins:
        leaders[leader(one)] = leader(other)
    groups: dict[Item, list[Item]] = {}
    for item in leaders:
        groups.setdefault(leader(item), []).append(item)
    return list(groups.values())
