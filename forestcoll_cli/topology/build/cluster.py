"""Boxes copied from their kinds, ranked one after another, and joined by a fabric."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

from forestcoll_cli.support.errors import InputError
from forestcoll_cli.topology.build.box import Box
from forestcoll_cli.topology.build.box_kinds import Census, Kind, find_kinds
from forestcoll_cli.topology.build.builder import Port, Wiring
from forestcoll_cli.topology.build.cabling import wire_custom
from forestcoll_cli.topology.fabrics.dragonfly import wire_dragonfly
from forestcoll_cli.topology.fabrics.torus import wire_chips
from forestcoll_cli.topology.fabrics.trees import wire_flat, wire_tree
from forestcoll_cli.topology.language.cluster_spec import ClusterSpec
from forestcoll_cli.topology.language.document import Place
from forestcoll_cli.topology.language.fabric_spec import (
    ChipsSpec,
    CustomSpec,
    DragonflySpec,
    FlatSpec,
    SwitchedSpec,
    TreeSpec,
)
from forestcoll_cli.topology.model import Node
from forestcoll_cli.topology.timing import Timing

Blame = Callable[[int, str], InputError]
"""Makes the error for a rank that is cut off, from the sentence that says so."""


class _Copy(NamedTuple):
    """One box of the cluster."""

    kind: Kind
    name: str
    prefix: str
    """Of the ids of the switches that its hosts share."""
    hosts: list[str]


def wire_cluster(spec: ClusterSpec, place: Place) -> tuple[Wiring, Blame]:
    if isinstance(spec.fabric, ChipsSpec):
        wiring = wire_chips(spec.fabric, place.at("fabric"))
        return wiring, lambda _, sentence: place.at("fabric").error(sentence)
    return _wire(find_kinds(spec, place), spec.fabric, place)


def wire_lone_box(box: Box, place: Place) -> tuple[Wiring, Blame]:
    with place.at("hosts_per_box").blamed():
        Census().add(box, box.hosts)
    return _wire([Kind(box, box.hosts, [], place)], FlatSpec.model_construct(kind="switch"), place)


def _wire(kinds: list[Kind], fabric: SwitchedSpec, place: Place) -> tuple[Wiring, Blame]:
    copies = list(_copies(kinds))
    for kind in kinds:
        if len(copies) > 1 and not kind.box.nics:
            raise kind.place.error(
                "the box has no NICs to join it to the fabric; "
                "add them, as in 'nics: [{at: gpu0..7, bandwidth: 400 Gb/s}]'"
            )
    wiring, nics = _build(copies)
    wiring.timing = _slowest([kind.box.graph.wiring.timing for kind in kinds])
    wiring.notes += (note for kind in kinds for note in kind.box.graph.wiring.notes)
    with place.at("fabric").blamed():
        _join(wiring, nics, fabric, place.at("fabric"))
    _check_ids(wiring, place)

    def blame(rank: int, sentence: str) -> InputError:
        if isinstance(fabric, CustomSpec) and len(copies) > 1:
            return place.at("fabric", "attach").error(
                f"{sentence}; attach its NICs and link their switches, or leave it out with 'dead'"
            )
        gpu = wiring.nodes[rank]
        graph = next(copy for copy in copies if copy.name == gpu.box).kind.box.graph
        return graph.place_of(graph.wiring.nodes[gpu.device]).error(
            f"{sentence}; add the links or NICs that join them"
        )

    return wiring, blame


def _join(wiring: Wiring, nics: list[list[Port]], fabric: SwitchedSpec, place: Place) -> None:
    if isinstance(fabric, CustomSpec):
        wire_custom(wiring, nics, fabric, place)
    elif isinstance(fabric, TreeSpec):
        wire_tree(wiring, nics, fabric, place)
    elif len(nics) == 1:
        return
    elif isinstance(fabric, DragonflySpec):
        wire_dragonfly(wiring, nics, fabric)
    else:
        wire_flat(wiring, nics, by_rail=fabric.kind == "rail-only")


def _copies(kinds: list[Kind]) -> Iterator[_Copy]:
    numbers = count()
    for kind in kinds:
        size = kind.box.hosts
        for first in range(0, kind.hosts, size):
            name, hosts = str(next(numbers)), kind.names[first : first + size]
            prefix = f"box{name}"
            if size > 1:
                hosts = hosts or [f"{prefix}/host{number}" for number in range(size)]
            elif hosts:
                name = prefix = hosts[0]
            yield _Copy(kind, name, prefix, hosts or [prefix])


def _build(copies: list[_Copy]) -> tuple[Wiring, list[list[Port]]]:
    """The boxes, not yet joined, and the NICs of each."""
    wiring = Wiring(
        _placed(gpu, copy, host)._replace(device=device)
        for copy in copies
        for host in copy.hosts
        for device, gpu in enumerate(copy.kind.box.graph.wiring.gpus)
    )
    ranks = count()
    return wiring, [_build_box(wiring, copy, ranks) for copy in copies]


def _build_box(wiring: Wiring, copy: _Copy, ranks: Iterator[int]) -> list[Port]:
    inside = copy.kind.box.graph.wiring
    shared: dict[int, int] = {}
    nics = []
    for host in copy.hosts:
        wired = set(shared)
        index = [next(ranks) for _ in range(inside.gpu_count)]
        for node, switch in enumerate(inside.nodes[inside.gpu_count :], inside.gpu_count):
            index.append(shared.get(node, len(wiring.nodes)))
            if switch.role:
                wiring.nodes.append(_placed(switch, copy, host))
            elif node not in shared:
                shared[node] = index[-1]
                wiring.nodes.append(switch._replace(id=f"{copy.prefix}/{switch.id}", box=copy.name))
        for (source, target), link in inside.links.items():
            if source not in wired or target not in wired:
                cable = inside.cables.get((source, target))
                wiring.connect_one_way(index[source], index[target], *link[2:], cable)
        nics += [
            nic._replace(host=host, nodes=tuple(index[node] for node in nic.nodes))
            for nic in copy.kind.box.nics
        ]
    return nics


def _placed(node: Node, copy: _Copy, host: str) -> Node:
    spans_hosts = copy.kind.box.hosts > 1
    return node._replace(id=f"{host}/{node.id}", box=copy.name, host=host if spans_hosts else None)


def _slowest(timings: list[Timing]) -> Timing:
    """Unlike boxes run in step, so at the pace of the slowest."""
    figures = zip(Timing._fields, zip(*timings, strict=True), strict=True)
    return Timing(*((max if key.endswith("latency") else min)(each) for key, each in figures))


def _check_ids(wiring: Wiring, place: Place) -> None:
    seen: set[str] = set()
    for node in wiring.nodes:
        if node.id in seen:
            raise place.error(f"two nodes get the id '{node.id}'; rename a host, NIC or switch")
        seen.add(node.id)
