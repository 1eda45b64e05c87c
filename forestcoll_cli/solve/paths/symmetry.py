"""Symmetries of a whole cluster, so that a few senders can stand for all."""

import numpy as np

from forestcoll_cli.ir.forest.distances import Arcs
from forestcoll_cli.ir.forest.permutations import Indices, induced_on_pairs
from forestcoll_cli.solve.linear import Positions
from forestcoll_cli.solve.packing.translations import digit_shifts
from forestcoll_cli.topology.exits import Exits
from forestcoll_cli.topology.model import Topology

_MOST_TIERS = 8


def find_symmetries(topology: Topology, exits: Exits | None = None) -> tuple[Indices, ...]:
    """Shifts of a digit of the ranks that the switches can follow, as permutations of all nodes.

    Each keeps boxes together and takes every link to one of the same bandwidth. Given
    `exits`, it also keeps each GPU's choice of NIC.
    """
    arcs, gpus = Arcs.of(topology), topology.gpu_count
    ends = np.array([arcs.tails, arcs.heads])
    kinds = _numbered([link.bandwidth for link in topology.links])
    boxes = _numbered([node.box for node in topology.nodes])
    roles = _numbered([node.role for node in topology.nodes])
    ports = _colours(arcs, kinds, np.zeros(gpus, int), rounds=0)
    in_place = np.argsort(_colours(arcs, kinds, np.arange(gpus))[gpus:], kind="stable")
    found: dict[bytes, Indices] = {}

    def is_symmetry(shift: Indices) -> bool:
        if (ports[shift] != ports[:gpus]).any():
            return False
        # Switches that the ranks do not tell apart, such as spines, are matched in their order.
        moved = np.concatenate([shift, np.zeros(len(in_place), np.int32)])
        moved[gpus + np.argsort(_colours(arcs, kinds, shift)[gpus:], kind="stable")] = (
            gpus + in_place
        )
        try:
            same = (kinds[induced_on_pairs(moved, ends)] == kinds).all()
        except LookupError:
            return False
        found[shift.tobytes()] = moved
        keeps_boxes = len(np.unique(boxes * len(boxes) + boxes[moved])) == boxes.max() + 1
        alike = same and keeps_boxes and (roles[moved] == roles).all()
        return bool(alike) and (exits is None or _keeps_exits(exits, moved.tolist(), gpus))

    return tuple(found[shift.tobytes()] for shift in digit_shifts(gpus, is_symmetry))


def _keeps_exits(exits: Exits, moved: list[int], gpus: int) -> bool:
    return all(
        {tuple(moved[node] for node in path) for path in exits.of(rank, inward).paths}
        == set(exits.of(moved[rank], inward).paths)
        for rank in range(gpus)
        for inward in (False, True)
    )


def _numbered(values: list[object]) -> Positions:
    numbers = {value: number for number, value in enumerate(dict.fromkeys(values))}
    return np.array([numbers[value] for value in values])


def _colours(
    arcs: Arcs, kinds: Positions, ranks: Positions, rounds: int = _MOST_TIERS
) -> Positions:
    """A hash of what each node sees around it, where the GPUs are known as `ranks`."""
    colours = np.zeros(arcs.node_count, np.uint64)
    for _ in range(rounds + 1):
        colours[: len(ranks)] = ranks + 1
        seen, colours = _mixed(colours), np.zeros_like(colours)
        np.add.at(colours, arcs.heads, _mixed(seen[arcs.tails] + kinds.astype(np.uint64)))
        np.add.at(colours, arcs.tails, _mixed(~seen[arcs.heads] + kinds.astype(np.uint64)))
    return colours


def _mixed(values: Positions) -> Positions:
    for _ in range(2):
        values = (values ^ values >> np.uint64(31)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
    return values
