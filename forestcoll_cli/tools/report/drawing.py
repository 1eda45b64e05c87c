"""A layout in SVG, with its bottleneck and its link loads."""

from cmath import phase, rect
from collections import defaultdict
from collections.abc import Iterator, Set
from math import ceil, sqrt
from typing import NamedTuple

from forestcoll_cli.tools.report.html import Html, scrolling, tag
from forestcoll_cli.tools.report.layout import WIDTH, Frame, Layout, Spot, box_name
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Loads

LOAD_STEPS = ((0.9, "90% or more"), (0.5, "50 to 90%"), (1e-9, "under 50%"), (0, "idle"))
_MOST_LABELS = 32
_LONGEST_LABEL = 16
_MANY_LINES = 400


class Highlights(NamedTuple):
    links: Set[tuple[int, int]]
    nodes: Set[int]
    utilisation: Loads


def draw(topology: Topology, layout: Layout, highlights: Highlights, description: str) -> Html:
    parts = (
        map(_frame, layout.frames),
        _links(topology, layout, highlights),
        tag("g", class_="tree"),
        tag("g", (_spot(topology, spot, highlights) for spot in layout.spots), class_="spots"),
        _labels(topology, layout, highlights),
    )
    box = f"0 0 {WIDTH} {layout.height:.0f}"
    picture = tag("svg", parts, viewBox=box, role="img", aria_label=description, class_="map")
    return scrolling(description, picture)


def name_of(topology: Topology, spot: Spot) -> str:
    node = topology.nodes[spot.nodes[0]]
    if spot.kind == "box":
        return box_name(node.box)
    return node.id + f" and {len(spot.nodes) - 1} like it" * (len(spot.nodes) > 1)


def _frame(frame: Frame) -> Html:
    corner, size, name = frame.corner, frame.size, frame.label
    outline = tag("rect", x=corner.real, y=corner.imag, width=size.real, height=size.imag, rx=10)
    label = _text(_short(name), corner + complex(12, size.imag - 14), "start")
    return tag("g", tag("title", name), outline, label, class_="frame")


def _links(topology: Topology, layout: Layout, highlights: Highlights) -> Iterator[Html]:
    """Links between two spots are one line, and lines that look alike are one path."""
    bundles = defaultdict(list)
    for link in topology.bandwidths:
        ends = layout.spot_of.get(link[0]), layout.spot_of.get(link[1])
        if ends[0] is not None and ends[1] is not None and ends[0] != ends[1]:
            bundles[min(ends[0], ends[1]), max(ends[0], ends[1])].append(link)
    speeds = {
        ends: sum(map(topology.bandwidths.__getitem__, links)) for ends, links in bundles.items()
    }
    fastest = max(speeds.values(), default=1)
    widest = 3.5 if len(bundles) < _MANY_LINES / 4 else 2 if len(bundles) < _MANY_LINES else 0.8
    paths = defaultdict(list)
    for (a, b), links in bundles.items():
        load = max(highlights.utilisation.get(link, 0) for link in links)
        step = next(place for place, (least, _) in enumerate(LOAD_STEPS) if load >= least)
        width = round(max(widest * sqrt(speeds[a, b] / fastest), 0.6), 1)
        is_marked = not highlights.links.isdisjoint(links)
        if layout.layer_of and layout.layer_of[a] != layout.layer_of[b] and not is_marked:
            continue
        paths[is_marked, -step, width].append(_segment(layout, layout.spots[a], layout.spots[b]))
    for (is_marked, step, width), segments in sorted(paths.items()):
        kind = f"link load-{-step}" + " marked" * is_marked
        yield tag("path", d="".join(segments), class_=kind, style=f"--width:{width}px")


def _segment(layout: Layout, one: Spot, other: Spot) -> str:
    start, span = one.at, other.at - one.at
    changes_layer = layout.layer_of and len({layout.layer_of[s.nodes[0]] for s in (one, other)}) > 1
    if abs(span) > layout.longest_step and not changes_layer:
        # A link that wraps round would hide those along its way, so only its ends are drawn.
        stub = rect(2.4 * one.radius + 2, phase(span))
        return f"M{_point(start)}l{_point(-stub)}M{_point(other.at)}l{_point(stub)}"
    if layout.shape == "row" and one.kind == other.kind == "switch" and not span.imag:
        return f"M{_point(start)}q{_point(span / 2 - 1j * min(abs(span) / 3, 50))} {_point(span)}"
    return f"M{_point(start)}l{_point(span)}"


def _spot(topology: Topology, spot: Spot, highlights: Highlights) -> Html:
    name, size, at = name_of(topology, spot), spot.radius, spot.at
    if spot.kind == "gpu":
        name += f", rank {spot.nodes[0]}"
    elif spot.kind == "box":
        name += f", {sum(node < topology.gpu_count for node in spot.nodes)} GPUs"
    kind = spot.kind + " marked" * (not highlights.nodes.isdisjoint(spot.nodes))
    title = tag("title", name)
    if spot.kind == "gpu":
        return tag("circle", title, cx=at.real, cy=at.imag, r=size, class_=kind)
    if spot.kind == "box":
        corner, side = at - size * (1 + 1j), 2 * size
        return tag(
            "rect",
            title,
            x=corner.real,
            y=corner.imag,
            width=side,
            height=side,
            rx=size / 3,
            class_=kind,
        )
    corners = (at + 1.3 * size * turn for turn in (1, 1j, -1, -1j))
    return tag("path", title, d=f"M{'L'.join(map(_point, corners))}z", class_=kind)


def _labels(topology: Topology, layout: Layout, highlights: Highlights) -> Iterator[Html]:
    """Ranks inside the GPUs that have room, and names round a wheel or over a row's fabric."""
    gpus = [spot for spot in layout.spots if spot.kind == "gpu"]
    if all(spot.radius >= 3.5 + 2.7 * len(str(spot.nodes[0])) for spot in gpus):
        for at, _, _, (rank,) in gpus:
            yield _text(str(rank), at, "middle", "rank" + " marked" * (rank in highlights.nodes))
    switches = [spot for spot in layout.spots if spot.kind == "switch"]
    if len(switches) <= 4:
        for spot in switches:
            name = _short(name_of(topology, spot), 24)
            if topology.nodes[spot.nodes[0]].box is None:
                yield _text(name, spot.at + complex(15, -9), "start")
            elif layout.shape == "row":
                yield _text(name.rpartition("/")[2], spot.at + 20j, "middle")
    if layout.shape != "wheel":
        return
    rim = [spot for spot in layout.spots if spot.kind != "switch"]
    for spot in rim[:: ceil(len(rim) / _MOST_LABELS)]:
        outward = rect(1, phase(spot.at - complex(WIDTH, layout.height) / 2))
        side = "middle" if abs(outward.real) < 0.1 else "start" if outward.real > 0 else "end"
        yield _text(_short(name_of(topology, spot)), spot.at + outward * (spot.radius + 13), side)


def _text(text: str, at: complex, anchor: str, kind: str | None = None) -> Html:
    return tag("text", text, x=at.real, y=at.imag, text_anchor=anchor, class_=kind)


def _short(name: str, most: int = _LONGEST_LABEL) -> str:
    """Names tend to differ at their ends."""
    return name if len(name) <= most else f"\N{HORIZONTAL ELLIPSIS}{name[1 - most :]}"


def _point(at: complex) -> str:
    return f"{round(at.real, 1):g} {round(at.imag, 1):g}"
