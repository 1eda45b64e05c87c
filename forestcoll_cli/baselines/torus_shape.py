"""Recognises a torus or a mesh from its links."""

from fractions import Fraction
from typing import NamedTuple

from forestcoll_cli.topology.model import Topology


class Axis(NamedTuple):
    length: int
    stride: int
    """The difference in rank between neighbours."""
    wraps: bool
    """True of every axis of length 2, whose one pair of neighbours is a ring."""
    bandwidth: Fraction
    """Of its slowest link."""

    def after(self, rank: int, places: int = 1) -> int:
        place = rank // self.stride % self.length
        return rank + ((place + places) % self.length - place) * self.stride


def find_axes(topology: Topology) -> list[Axis] | None:
    """Outermost first, if the links are just those of a grid ranked with its last axis fastest."""
    gpus, links = topology.gpu_count, topology.bandwidths
    axes: list[Axis] = []
    stride, explained = 1, 0
    while stride < gpus:
        length = 1
        while length * stride < gpus and ((length - 1) * stride, length * stride) in links:
            length += 1
        if length == 1 or gpus % (length * stride):
            return None
        axis = Axis(length, stride, ((length - 1) * stride, 0) in links, Fraction())
        pairs = [(rank, axis.after(rank)) for rank in range(gpus)]
        arcs = {arc for a, b in pairs if axis.wraps or a < b for arc in ((a, b), (b, a))}
        if not arcs <= links.keys():
            return None
        axes.append(axis._replace(bandwidth=min(links[arc] for arc in arcs)))
        stride, explained = stride * length, explained + len(arcs)
    return axes[::-1] if explained == len(links) else None
