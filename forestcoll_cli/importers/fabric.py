"""The network between hosts, as a fabric file describes it."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple


class Cable(NamedTuple):
    """From one NIC of a host to a switch."""

    switch: str
    bandwidth: Fraction
    device: tuple[int, int] | None
    """The numbers of the device and its port, if the NIC gives them: mlx5_4 is (4, 1)."""


@dataclass
class Host:
    name: str
    group: str
    """Its leaf or block; in a rail-optimized fabric, the first of its rack's leaves."""
    cables: list[Cable] | None = None
    """None where the file shows no NICs, and all are on the switch that `group` names."""


@dataclass
class Fabric:
    hosts: list[Host]
    switches: list[str]
    trunks: dict[tuple[str, str], Fraction] = field(default_factory=dict)
    """The summed bandwidth between two switches, where the file gives it."""
    parents: dict[str, list[str]] = field(default_factory=dict)
    """Where it does not: the switches above each, which comes after all those below it."""
    groups_are_racks: bool = False
    names_nvlink_domains: bool = False
