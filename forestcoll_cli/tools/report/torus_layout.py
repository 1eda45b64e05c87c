"""Lays out a torus or a mesh."""

import re
from collections.abc import Sequence
from math import ceil, prod

from forestcoll_cli.baselines.torus_shape import find_axes
from forestcoll_cli.tools.report.layout import WIDTH, Frame, Layout, Spot, radius_for
from forestcoll_cli.topology.model import Topology

_MOST_GPUS_IN_ONE_VIEW = 128
_TALLEST = 700

Place = tuple[int, ...]


def grid_layout(topology: Topology) -> Layout | None:
    """None unless the cluster is a grid of two or three axes. The longest runs across."""
    gpus = topology.gpu_count
    if len(topology.nodes) > gpus or len(topology.boxes) not in (1, gpus):
        return None
    axes = [axis for axis in zip(*_coordinates(topology), strict=True) if len(set(axis)) > 1]
    axes.sort(key=lambda axis: min(axis) - max(axis))
    lengths = [max(axis) - min(axis) + 1 for axis in axes]
    if len(axes) not in (2, 3) or prod(lengths) > 4 * gpus:
        return None
    from_zero = ([value - least for value in axis] for axis in axes for least in [min(axis)])
    places = [(*place, 0)[:3] for place in zip(*from_zero, strict=True)]
    is_crowded = len(axes) == 3 and gpus > _MOST_GPUS_IN_ONE_VIEW
    return (_layers if is_crowded else _oblique)(places, *(*lengths, 1)[:3])


def _coordinates(topology: Topology) -> list[Place]:
    """From ids such as `chip1-0-3`, which outlast damage, or else from the links."""
    places = [tuple(map(int, re.findall("[0-9]{1,4}", gpu.id))) for gpu in topology.gpus]
    if len(set(places)) == len(places) and set(map(len, places)) in ({2}, {3}):
        return places
    axes = find_axes(topology) or []
    return [tuple(rank // a.stride % a.length for a in axes) for rank in range(len(places))]


def _oblique(places: Sequence[Place], across: int, down: int, deep: int) -> Layout:
    """The third axis slants through each cell."""
    width = min((WIDTH - 60) / across, 200 if deep > 1 else 100)
    height = min(_TALLEST / down, 0.75 * width)
    slant = 0.78 * complex(width, height) / deep
    radius = radius_for(0.65 * abs(slant) if deep > 1 else height)
    offsets = [complex(x * width, y * height) + z * slant for x, y, z in places]
    extent = complex(max(at.real for at in offsets), max(at.imag for at in offsets))
    corner = complex((WIDTH - extent.real) / 2, 40)
    spots = [Spot(corner + at, radius, "gpu", (rank,)) for rank, at in enumerate(offsets)]
    return Layout("grid", extent.imag + 80, spots, longest_step=1.01 * width)


def _layers(places: Sequence[Place], across: int, down: int, deep: int) -> Layout:
    """A frame for each place along the third axis."""

    def step_with(columns: int) -> float:
        rows = ceil(deep / columns)
        return min(WIDTH / columns / (across + 2), _TALLEST / rows / (down + 2))

    step = step_with(columns := max(range(1, deep + 1), key=step_with))
    size = complex(WIDTH / columns, (down + 1) * step + 26)
    corners = [complex(z % columns * size.real, z // columns * size.imag) for z in range(deep)]
    frames = [Frame(f"layer {z}", at + 4 + 4j, size - 8 - 8j) for z, at in enumerate(corners)]
    inset = complex((size.real - (across - 1) * step) / 2, step + 4)
    spots = [
        Spot(corners[z] + inset + step * complex(x, y), radius_for(0.7 * step), "gpu", (rank,))
        for rank, (x, y, z) in enumerate(places)
    ]
    layer_of = [z for *_, z in places]
    return Layout("grid", corners[-1].imag + size.imag, spots, frames, 1.01 * step, layer_of)
