"""Symmetries of a whole cluster, so that a few senders can stand for all."""

from forestcoll_cli.ir.forest.permutations import Indices, digit_shifts
from forestcoll_cli.solve.refinement import Refinement
from forestcoll_cli.topology.exits import Exits
from forestcoll_cli.topology.model import Topology


def find_symmetries(topology: Topology, exits: Exits | None = None) -> tuple[Indices, ...]:
    """Shifts of a digit of the ranks that the switches can follow, as permutations of all nodes.

    Each keeps boxes together and takes every link to one of the same bandwidth. Given
    `exits`, it also keeps each GPU's choice of NIC.
    """
    nodes, gpus = topology.nodes, topology.gpu_count
    refinement = Refinement(topology, ((at < gpus, node.role) for at, node in enumerate(nodes)))
    colours, boxes = refinement.colours, [node.box for node in nodes]
    in_place = refinement.individualised(colours, range(gpus))
    found: dict[bytes, Indices] = {}

    def is_symmetry(shift: Indices) -> bool:
        if (colours[shift] != colours[:gpus]).any():
            return False
        # Switches that the ranks do not tell apart, such as spines, are matched in their order.
        image = refinement.matching(in_place, refinement.individualised(colours, shift.tolist()))
        if image is None or refinement.broken_link(image):
            return False
        found[shift.tobytes()], moved = image, image.tolist()
        box_moves = {(box, boxes[node]) for box, node in zip(boxes, moved, strict=True)}
        keeps_boxes = len(box_moves) == len(set(boxes))
        return keeps_boxes and (exits is None or _keeps_exits(exits, moved, gpus))

    return tuple(found[shift.tobytes()] for shift in digit_shifts(gpus, is_symmetry))


def _keeps_exits(exits: Exits, moved: list[int], gpus: int) -> bool:
    return all(
        {tuple(moved[node] for node in path) for path in exits.of(rank, inward).paths}
        == set(exits.of(moved[rank], inward).paths)
        for rank in range(gpus)
        for inward in (False, True)
    )
