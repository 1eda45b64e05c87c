"""The kinds of box in a cluster, and the hosts of each."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from forestcoll_cli.topology.build.box import Box, build_box, load_box
from forestcoll_cli.topology.build.builder import NicPort
from forestcoll_cli.topology.build.nics import bound_nics
from forestcoll_cli.topology.language.caps import check_size
from forestcoll_cli.topology.language.cluster_spec import ClusterSpec, KindSpec
from forestcoll_cli.topology.language.document import Place
from forestcoll_cli.topology.language.graph_spec import BoxSpec
from forestcoll_cli.topology.language.hostlists import expand_hosts

_LONGEST_NAME = 200


class BoxKind(NamedTuple):
    """Hosts that are alike. They fill boxes in order, so the last box may be short."""

    box: Box
    hosts: int
    names: list[str]
    """Empty if the hosts have none."""
    place: Place
    """Where the box is given."""

    @property
    def boxes(self) -> int:
        return -(-self.hosts // self.box.hosts)


class SizeCounter:
    """Adds up a cluster's size, so that one past the limits is refused before it is built."""

    def __init__(self) -> None:
        self.gpus = self.switches = self.links = 0

    def add(self, box: Box, hosts: int) -> None:
        inside, shared = box.graph.builder, [nic for nic in box.nics if nic.is_node]
        nic_links = len(box.nics) + sum(len(nic.nodes) for nic in shared)
        self.gpus += hosts * inside.gpu_count
        self.switches += hosts * (len(inside.nodes) - inside.gpu_count + len(shared))
        self.links += hosts * (len(inside.links) + 2 * nic_links)
        check_size(self.gpus, self.switches, self.links)


def find_kinds(cluster: ClusterSpec, place: Place) -> list[BoxKind]:
    reader = _KindReader(cluster, place)
    if not isinstance(cluster.boxes, list):
        return [reader.kind(cluster, cluster.boxes, place.at("boxes"), place)]
    places = (place.at("boxes", entry) for entry in range(len(cluster.boxes)))
    return [
        reader.kind(group, group.count, at.at("count"), at)
        for group, at in zip(cluster.boxes, places, strict=True)
    ]


class _KindReader:
    """Reads each group of boxes, which inherits from the top of the file what it leaves out."""

    def __init__(self, cluster: ClusterSpec, place: Place) -> None:
        self._cluster, self._place = cluster, place
        self._size = SizeCounter()
        self._names: set[str] = set()
        self._boxes: dict[str | int, Box] = {}

    def kind(self, own: KindSpec, count: int | None, counted_at: Place, place: Place) -> BoxKind:
        def place_of(key: str) -> Place:
            return (self._place if getattr(own, key) is None else place).at(key)

        inherited = {
            key: getattr(self._cluster, key)
            for key, value in own
            if value is None and key in KindSpec.model_fields
        }
        spec = own.model_copy(update=inherited)
        if spec.box is None:
            raise place.error("this item needs a 'box', since the top of the file has none")
        box = self._box(spec.box, place_of("box"))
        with place_of("nic_binding" if spec.nic_binding else "nic_count").reporting():
            box = _with_overrides(box, spec)
        with place.at("hosts").reporting():
            names = [] if spec.hosts is None else self._host_names(spec.hosts)
        kind = BoxKind(box, len(names) or (count or 1) * box.hosts, names, place_of("box"))
        with (place.at("hosts") if names else counted_at).reporting():
            if count and count != kind.boxes:
                raise ValueError(
                    f"these {len(names):,} hosts make {kind.boxes:,} boxes, not {count:,}"
                )
            self._size.add(box, kind.hosts)
        return kind

    def _box(self, box: BoxSpec | str, place: Place) -> Box:
        """Built once, however many groups use it."""
        key = box if isinstance(box, str) else id(box)
        if key not in self._boxes:
            self._boxes[key] = (
                load_box(box, place) if isinstance(box, str) else build_box(box, place)
            )
        return self._boxes[key]

    def _host_names(self, lists: list[str]) -> list[str]:
        names = expand_hosts(",".join(lists))
        if not names:
            raise ValueError("'hosts' names no host; write a list such as node[01-16]")
        for name in names:
            if name in self._names:
                raise ValueError(f"the host '{name}' is listed twice; keep one")
            if name.isdigit():
                raise ValueError(f"'hosts' takes names, not '{name:.80}'; for a count use 'boxes'")
            if "/" in name or len(name) > _LONGEST_NAME:
                raise ValueError(f"'{name:.80}' has a slash, or is too long for a host's name")
            self._names.add(name)
        return names


def _with_overrides(box: Box, spec: KindSpec) -> Box:
    """The box with the hosts and NICs that the cluster gives it."""
    nics = box.nics
    if spec.nic_binding is not None or spec.nic_count not in (None, len(nics)):
        if not nics and not spec.nic_bandwidth:
            raise ValueError("the box has no NIC to take a speed from; add 'nic_bandwidth'")
        binding = "packed" if spec.nic_binding is None else spec.nic_binding
        listed = (
            [nic + 1 for nic in binding if nic is not None] if isinstance(binding, list) else []
        )
        gpus = box.graph.builder.gpu_count
        count = spec.nic_count or max(listed, default=len(nics) or gpus)
        like = nics[0] if nics else NicPort("", 0, (), False, Fraction(1), None, verbs=True)
        nics = bound_nics(like, gpus, count, binding)
    if spec.nic_bandwidth:
        nics = [nic._replace(bandwidth=spec.nic_bandwidth) for nic in nics]
    return replace(box, nics=nics, hosts=spec.hosts_per_box or box.hosts)
