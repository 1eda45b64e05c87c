"""Lays a cluster out: on a grid, in a row of open boxes, or round a wheel.

networkx finds the tiers of switches, but does not place them. Here each tier is ordered by the
barycentres of its neighbours. On six fabrics, `shell_layout` always crossed more lines (36 against
none at 1,024 GPUs). `spring_layout` crossed fewer on two and more on two, and it keeps neither the
tiers nor the order of the boxes.
"""

from cmath import phase, rect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import pi, tau

import networkx as nx

from forestcoll_cli.tools.report.layout import (
    WIDTH,
    Frame,
    Group,
    Kind,
    Layout,
    Spot,
    box_name,
    radius_for,
)
from forestcoll_cli.tools.report.torus_layout import grid_layout
from forestcoll_cli.topology.model import Topology

_MOST_OPEN_BOXES = 4
_MOST_GPUS_IN_AN_OPEN_BOX = 16
_MOST_ON_A_PLAIN_RIM = 16
"""On a larger wheel, switches with the same neighbours are drawn as one."""
_TIER_HEIGHT = 84


class Placer:
    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._graph: nx.Graph[int] = nx.empty_graph(len(topology.nodes))
        self._graph.add_edges_from(topology.bandwidths)
        self._switches: dict[str | None, list[int]] = defaultdict(list)
        for number, node in list(enumerate(topology.nodes))[topology.gpu_count :]:
            self._switches[node.box if node.box in topology.boxes else None].append(number)

    def layout(self) -> Layout:
        topology, boxes = self._topology, self._topology.boxes
        if grid := grid_layout(topology):
            return grid
        if len(boxes) in (1, topology.gpu_count):
            switches = range(topology.gpu_count, len(topology.nodes))
            return self._large_wheel([(r,) for r in range(topology.gpu_count)], "gpu", switches)
        is_small = max(map(len, boxes.values())) <= _MOST_GPUS_IN_AN_OPEN_BOX
        if len(boxes) <= _MOST_OPEN_BOXES and is_small:
            return self._row()
        rim = [(*ranks, *self._switches[box]) for box, ranks in boxes.items()]
        return self._large_wheel(rim, "box", self._switches[None])

    def inside(self, box: str | None) -> Layout:
        rim = [(rank,) for rank in self._topology.boxes[box]]
        return self._large_wheel(rim, "gpu", self._switches[box])

    def _large_wheel(self, rim: Sequence[Group], kind: Kind, switches: Iterable[int]) -> Layout:
        radius = min((130 if kind == "box" else 70) + 7 * len(rim), 290)
        height = 2 * radius + 100
        centre = complex(WIDTH, height) / 2
        return Layout("wheel", height, self._wheel(rim, kind, switches, centre, radius))

    def _wheel(
        self,
        rim: Sequence[Group],
        kind: Kind,
        switches: Iterable[int],
        centre: complex,
        radius: float,
    ) -> list[Spot]:
        """Each tier of switches is a smaller circle, turned to face what it joins."""
        start = pi if len(rim) == 2 else -pi / 2
        size = radius_for(tau * radius / len(rim))
        spots = [
            Spot(centre + rect(radius, start + tau * place / len(rim)), size, kind, nodes)
            for place, nodes in enumerate(rim)
        ]
        tiers = self._tiers(rim, switches, merge=len(rim) > _MOST_ON_A_PLAIN_RIM)
        has_hub = bool(tiers) and len(tiers[-1]) == 1
        for depth, tier in enumerate(tiers, start=1):
            reach = radius * (1 - depth / (len(tiers) + 0.7 * (not has_hub)))
            barycentres = self._barycentres(tier, spots, centre)
            tier.sort(key=lambda nodes: round((phase(barycentres[nodes]) - start) % tau, 3))
            turns = [rect(1, tau * place / len(tier)) for place in range(len(tier))]
            facing = sum(barycentres[nodes] / turn for nodes, turn in zip(tier, turns, strict=True))
            first = rect(reach, phase(facing) if abs(facing) > 1 else start + pi / len(tier))
            small = min(radius_for(tau * reach / len(tier)) if reach else size + 4, 8)
            spots += [
                Spot(centre + first * turn, small, "switch", nodes)
                for nodes, turn in zip(tier, turns, strict=True)
            ]
        return spots

    def _row(self) -> Layout:
        boxes = self._topology.boxes
        groups = [(*ranks, *self._switches[box]) for box, ranks in boxes.items()]
        tiers = self._tiers(groups, self._switches[None], merge=False)
        width, top = WIDTH / len(boxes), 28 + _TIER_HEIGHT * len(tiers)
        wired = [box for box, ranks in boxes.items() if self._is_wired(ranks)]
        depth = min(width - 16, 300) + 16 if wired else 190
        layout = Layout("row", top + depth + 6, [])
        for place, (box, ranks) in enumerate(boxes.items()):
            frame = Frame(
                box_name(box), complex(place * width + 6, top), complex(width - 12, depth)
            )
            layout.frames.append(frame)
            if box in wired:
                centre, rim = frame.corner + frame.size / 2 - 10j, [(rank,) for rank in ranks]
                radius = min(depth / 2 - 32, 24 + 9 * len(ranks))
                layout.spots += self._wheel(rim, "gpu", self._switches[box], centre, radius)
            else:
                layout.spots += self._switched_box(frame, box)
        for height, tier in enumerate(tiers, start=1):
            barycentres = self._barycentres(tier, layout.spots, 0)
            tier.sort(key=lambda nodes: barycentres[nodes].real)
            layout.spots += _line(tier, "switch", complex(0, top - height * _TIER_HEIGHT), WIDTH)
        return layout

    def _switched_box(self, frame: Frame, box: str | None) -> Iterable[Spot]:
        """NICs and PCIe lie above the GPUs, on the way out, and the GPUs' own switches below."""
        nodes, switches = self._topology.nodes, self._switches[box]
        lines: list[tuple[Kind, float, Sequence[int]]] = [
            ("gpu", -30, self._topology.boxes[box]),
            ("switch", -75, [switch for switch in switches if nodes[switch].role]),
            ("switch", 40, [switch for switch in switches if not nodes[switch].role]),
        ]
        for kind, drop, members in lines:
            start = frame.corner + complex(4, frame.size.imag / 2 + drop)
            yield from _line([(node,) for node in members], kind, start, frame.size.real - 8)

    def _is_wired(self, ranks: Sequence[int]) -> bool:
        """Whether these GPUs have links to each other, which a straight row would hide."""
        return len(ranks) > 2 and not nx.is_empty(self._graph.subgraph(ranks))

    def _tiers(
        self, rim: Sequence[Group], switches: Iterable[int], merge: bool
    ) -> list[list[Group]]:
        """By their distance from the rim. Those that join all of it go last, to be its hub."""
        outer, inner = {node for nodes in rim for node in nodes}, set(switches)
        _, *layers = nx.bfs_layers(self._graph.subgraph(outer | inner), outer)
        tiers, below = [], rim
        hubs: list[Group] = []
        for layer in layers:
            place_of = {node: place for place, nodes in enumerate(below) for node in nodes}
            alike = defaultdict(list)
            for switch in sorted(layer):
                joined = frozenset(place_of[n] for n in self._graph[switch] if n in place_of)
                alike[joined, None if merge else switch].append(switch)
            tier = {tuple(nodes): len(joined) for (joined, _), nodes in alike.items()}
            if below is rim and any(2 * count <= len(rim) for count in tier.values()):
                hubs = [nodes for nodes, count in tier.items() if count == len(rim)]
            below = list(tier)
            tiers.append([nodes for nodes in tier if nodes not in hubs])
        unreached: list[Group] = [(switch,) for switch in sorted(inner.difference(*layers))]
        return list(filter(None, [*tiers, hubs, unreached]))

    def _barycentres(
        self, tier: list[Group], spots: list[Spot], origin: complex
    ) -> dict[Group, complex]:
        """The mean place of each group's neighbours, among those already placed."""
        at = {node: spot.at - origin for spot in spots for node in spot.nodes}
        barycentres = {}
        for nodes in tier:
            near = [at[other] for other in sorted(self._graph[nodes[0]]) if other in at]
            mean = sum(near, 0j) / max(len(near), 1)
            barycentres[nodes] = mean if abs(mean) > 1 else 0j
        return barycentres


def _line(groups: Sequence[Group], kind: Kind, start: complex, width: float) -> list[Spot]:
    step = width / max(len(groups), 1)
    size = min(radius_for(step), 12 if kind == "gpu" else 8)
    return [Spot(start + step * (n + 0.5), size, kind, nodes) for n, nodes in enumerate(groups)]
