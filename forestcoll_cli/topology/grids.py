"""Tori and meshes: chips linked to their neighbours, with no switch between."""

from itertools import product
from math import prod

from forestcoll_cli.topology.document import Place
from forestcoll_cli.topology.limits import check_size
from forestcoll_cli.topology.model import Node
from forestcoll_cli.topology.spec import GridSpec
from forestcoll_cli.topology.wiring import ONLY_BOX, Wiring


def wire_grid(grid: GridSpec, place: Place) -> Wiring:
    """A chip at each point, ranked with the last axis fastest, all in one box.

    A wrapped axis of length 2 gives two parallel links, and an axis of length 1 gives none.
    """
    with place.at("shape").blamed():
        check_size(gpus=prod(grid.shape))
    points = list(product(*map(range, grid.shape)))
    wiring = Wiring(Node("chip" + "-".join(map(str, point)), ONLY_BOX) for point in points)
    wraps = grid.wrap or [grid.kind == "torus"]
    for axis, length in enumerate(grid.shape):
        # Each list has one value for all axes, or one for each.
        bandwidth, wrap = grid.bandwidth[axis % len(grid.bandwidth)], wraps[axis % len(wraps)]
        stride = prod(grid.shape[axis + 1 :])
        for rank, point in enumerate(points):
            if point[axis] + 1 < length:
                wiring.connect(rank, rank + stride, bandwidth, grid.latency)
            elif wrap and length > 1:
                wiring.connect(rank, rank - (length - 1) * stride, bandwidth, grid.latency)
    return wiring
