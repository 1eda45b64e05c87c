"""Boxes repeated over a switched fabric."""

from fractions import Fraction

from forestcoll_cli.topology.box import Box, Nic
from forestcoll_cli.topology.document import Place
from forestcoll_cli.topology.limits import check_size
from forestcoll_cli.topology.model import Node
from forestcoll_cli.topology.reach import find_stranded_gpu
from forestcoll_cli.topology.spec import FlatSpec, TreeSpec
from forestcoll_cli.topology.wiring import Wiring

DOWN_PORTS = 32
"""Half of a 64-port switch: the default size of a leaf, in NICs, and of a pod, in leaves."""


def wire_cluster(box: Box, boxes: int, fabric: FlatSpec | TreeSpec, place: Place) -> Wiring:
    """`boxes` copies of `box`, ranked box by box, joined by `fabric` if there are several."""
    if boxes > 1 and not box.nics:
        raise place.at("box").error(
            "the box has no NICs to join it to the fabric; "
            "add them, as in 'nics: [{at: gpu0..7, bandwidth: 400 Gb/s}]'"
        )
    tree = _Tree(fabric, box.nics, boxes, place) if isinstance(fabric, TreeSpec) else None
    inside = box.graph.wiring
    gpus = boxes * inside.gpu_count
    switches = boxes * len(inside.nodes) - gpus
    links = boxes * (len(inside.links) + 2 * len(box.nics))
    with place.at("boxes").blamed():
        check_size(gpus, switches, links)
    if tree:
        with place.at("fabric").blamed():
            check_size(gpus, switches + tree.switch_count, links + tree.link_count)

    wiring, nics = _repeat(box, boxes)
    with place.at("box").blamed():
        if boxes > 1 and tree:
            tree.wire(wiring, nics)
        elif boxes > 1:
            _wire_flat(wiring, nics, by_rail=fabric.kind == "rail-only")
    if stranded := find_stranded_gpu(wiring.finish()):
        rank, sentence = stranded
        raise box.graph.place_of(inside.nodes[rank % inside.gpu_count]).error(
            f"{sentence}; add the links or NICs that join them"
        )
    return wiring


def _repeat(box: Box, boxes: int) -> tuple[Wiring, list[list[Nic]]]:
    """The copies, not yet joined, and the NICs of each."""
    inside = box.graph.wiring
    gpus, switches = inside.nodes[: inside.gpu_count], inside.nodes[inside.gpu_count :]

    def copies(nodes: list[Node]) -> list[Node]:
        return [
            node._replace(id=f"box{number}/{node.id}", box=str(number))
            for number in range(boxes)
            for node in nodes
        ]

    wiring = Wiring(copies(gpus), copies(switches))
    wiring.timing = inside.timing
    nics = []
    for number in range(boxes):
        first_gpu = number * len(gpus)
        first_switch = wiring.gpu_count + number * len(switches)
        index = [
            *range(first_gpu, first_gpu + len(gpus)),
            *range(first_switch, first_switch + len(switches)),
        ]
        for source, target, bandwidth, latency in inside.links.values():
            wiring.connect_one_way(index[source], index[target], bandwidth, latency)
        nics.append([Nic(index[nic.node], nic.bandwidth, nic.latency) for nic in box.nics])
    return wiring, nics


def _wire_flat(wiring: Wiring, nics: list[list[Nic]], by_rail: bool) -> None:
    rails = range(len(nics[0]))
    if by_rail:
        switches = [wiring.add_switch(f"rail{rail}") for rail in rails]
    else:
        switches = [wiring.add_switch("fabric")] * len(rails)
    _plug_in(wiring, nics, switches)


def _plug_in(wiring: Wiring, nics: list[list[Nic]], switch_of_rail: list[int]) -> None:
    for box_nics in nics:
        for nic, switch in zip(box_nics, switch_of_rail, strict=True):
            wiring.connect(nic.node, switch, nic.bandwidth, nic.latency)


class _Tree:
    """Leaves, spines and core. A row is the boxes that share a leaf, or a leaf for each rail.

    A row or pod that is not full keeps the uplinks of a full one, as the same switches would.
    A tier with only one switch below it would carry nothing, and is left out.
    """

    def __init__(self, spec: TreeSpec, nics: list[Nic], boxes: int, place: Place) -> None:
        self._spec = spec
        self._by_rail = spec.kind == "rail-optimized"
        rails = max(len(nics), 1)
        leaves_per_row = rails if self._by_rail else 1
        self._row_size = spec.boxes_per_leaf or max(DOWN_PORTS * leaves_per_row // rails, 1)
        default_pod_size = max(DOWN_PORTS // leaves_per_row, 1) * self._row_size
        self._pod_size = boxes if spec.tiers == 2 else spec.boxes_per_pod or default_pod_size
        if spec.boxes_per_pod and spec.boxes_per_pod % self._row_size:
            raise place.at("fabric", "boxes_per_pod").error(
                f"'boxes_per_pod' must be a multiple of 'boxes_per_leaf', {self._row_size}"
            )
        self._leaves = -(-boxes // self._row_size) * leaves_per_row
        self._pods = -(-boxes // self._pod_size)

        leaf_ratio, spine_ratio, *_ = [*(spec.oversubscription or []), Fraction(1), Fraction(1)]
        rail_bandwidths = [nic.bandwidth for nic in nics]
        box_bandwidth = sum(rail_bandwidths, Fraction(0))
        self._leaf_uplinks = [
            self._row_size * bandwidth / leaf_ratio / spec.spines
            for bandwidth in (rail_bandwidths if self._by_rail else [box_bandwidth])
        ]
        self._spine_uplink = self._pod_size * box_bandwidth / leaf_ratio / spine_ratio / spec.spines

    @property
    def switch_count(self) -> int:
        return self._leaves + self._pods * self._spec.spines + 1

    @property
    def link_count(self) -> int:
        return 2 * (self._leaves + self._pods) * self._spec.spines

    def wire(self, wiring: Wiring, nics: list[list[Nic]]) -> None:
        spines = []
        for pod, pod_nics in enumerate(_batches(nics, self._pod_size)):
            spines += self._wire_pod(wiring, pod_nics, f"pod{pod}/" if self._pods > 1 else "")
        if self._pods > 1:
            core = wiring.add_switch("core")
            for spine in spines:
                wiring.connect(spine, core, self._spine_uplink, self._spec.latency)

    def _wire_pod(self, wiring: Wiring, nics: list[list[Nic]], prefix: str) -> list[int]:
        """Give the pod's spines."""
        rails = range(len(nics[0]))
        uplinks: list[tuple[int, Fraction]] = []
        for row, row_nics in enumerate(_batches(nics, self._row_size)):
            suffixes = [f"-rail{rail}" for rail in rails] if self._by_rail else [""]
            leaves = [wiring.add_switch(f"{prefix}leaf{row}{suffix}") for suffix in suffixes]
            _plug_in(wiring, row_nics, leaves if self._by_rail else leaves * len(rails))
            uplinks += zip(leaves, self._leaf_uplinks, strict=True)
        if self._leaves == 1:
            return []
        numbers = map(str, range(self._spec.spines)) if self._spec.spines > 1 else [""]
        spines = [wiring.add_switch(f"{prefix}spine{number}") for number in numbers]
        for leaf, bandwidth in uplinks:
            for spine in spines:
                wiring.connect(leaf, spine, bandwidth, self._spec.latency)
        return spines


def _batches(nics: list[list[Nic]], size: int) -> list[list[list[Nic]]]:
    return [nics[start : start + size] for start in range(0, len(nics), size)]
