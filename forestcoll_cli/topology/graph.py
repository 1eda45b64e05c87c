"""Wiring a graph that is spelled out as nodes and links: a whole topology, or one box."""

from bisect import bisect
from collections.abc import Iterable

from forestcoll_cli.errors import did_you_mean
from forestcoll_cli.topology.document import Place
from forestcoll_cli.topology.limits import check_size
from forestcoll_cli.topology.model import Node
from forestcoll_cli.topology.ranges import count_ids, count_pairs, expand_pairs
from forestcoll_cli.topology.spec import GraphSpec
from forestcoll_cli.topology.wiring import ONLY_BOX, Wiring

_NEIGHBOURS_COMPARED = 250


class Graph:
    """The wiring that a GraphSpec describes. Raises InputError where it makes no sense."""

    def __init__(self, spec: GraphSpec, place: Place) -> None:
        self._spec = spec
        self._place = place
        self._entry_of: dict[str, int] = {}
        self._check_node_ranges()
        self._check_link_ranges()
        self.wiring = self._expand_nodes()
        self._index_of = {node.id: index for index, node in enumerate(self.wiring.nodes)}
        self._check_boxes()
        self._add_links()
        if spec.simulation:
            self.wiring.timing = spec.simulation.applied_to(self.wiring.timing)

    def index_of(self, name: str) -> int:
        """Raises ValueError if no node has that id."""
        try:
            return self._index_of[name]
        except KeyError:
            remedy = _suggest_id(name, self._index_of) or "; add it to 'nodes'"
            raise ValueError(f"unknown node '{name}'{remedy}") from None

    def place_of(self, node: Node) -> Place:
        return self._place.at("nodes", self._entry_of[node.id])

    def _check_node_ranges(self) -> None:
        counts = {"gpu": 0, "switch": 0}
        for entry, node in enumerate(self._spec.nodes):
            try:
                count = count_ids(node.id)
                if node.box and count_pairs(node.id, node.box) != count:
                    raise ValueError(f"node '{node.id}' can be in only one box")
                counts[node.kind] += count
                check_size(gpus=counts["gpu"], switches=counts["switch"])
            except ValueError as error:
                raise self._place.at("nodes", entry, "id").error(str(error)) from None
        if not counts["gpu"]:
            raise self._place.at("nodes").error("there is no GPU; add a node with 'kind: gpu'")

    def _check_link_ranges(self) -> None:
        count = 0
        for entry, link in enumerate(self._spec.links):
            try:
                count += count_pairs(*link.ends) * (2 if link.between else 1)
                check_size(links=count)
            except ValueError as error:
                raise self._place.at("links", entry).error(str(error)) from None

    def _expand_nodes(self) -> Wiring:
        names_boxes = any(node.box for node in self._spec.nodes)
        default_box = None if names_boxes else ONLY_BOX
        nodes: dict[str, list[Node]] = {"gpu": [], "switch": []}
        for entry, node in enumerate(self._spec.nodes):
            for name, box in expand_pairs(node.id, node.box or ""):
                if name in self._entry_of:
                    first = self._place.at("nodes", self._entry_of[name], "id").line()
                    raise self._place.at("nodes", entry, "id").error(
                        f"the id '{name}' is already used on line {first}; rename one"
                    )
                self._entry_of[name] = entry
                nodes[node.kind].append(
                    Node(name, box or default_box, node.multicast, node.multiprocessors)
                )
        return Wiring(nodes["gpu"], nodes["switch"])

    def _check_boxes(self) -> None:
        nodes, gpu_count = self.wiring.nodes, self.wiring.gpu_count
        boxes = {gpu.box: None for gpu in nodes[:gpu_count] if gpu.box}
        for index, node in enumerate(nodes):
            if node.box is None and index < gpu_count:
                raise self.place_of(node).error(
                    f"GPU '{node.id}' names no box, though other nodes do; give every GPU a 'box'"
                )
            if node.box is not None and node.box not in boxes:
                remedy = _suggest_id(node.box, boxes) or "; a switch between boxes takes no 'box'"
                raise self.place_of(node).error(
                    f"switch '{node.id}' is in box '{node.box}', which has no GPU{remedy}"
                )

    def _add_links(self) -> None:
        for entry, link in enumerate(self._spec.links):
            connect = self.wiring.connect if link.between else self.wiring.connect_one_way
            try:
                for source, target in expand_pairs(*link.ends):
                    ends = self.index_of(source), self.index_of(target)
                    if source == target:
                        raise ValueError(f"'{source}' is linked to itself; change one end")
                    connect(*ends, link.bandwidth, link.latency)
            except ValueError as error:
                raise self._place.at("links", entry).error(str(error)) from None


def _suggest_id(name: str, ids: Iterable[str]) -> str:
    """Comparing ids is slow, so in a large graph only those that sort nearby are tried."""
    ordered = sorted(ids, key=str.casefold)
    start = max(bisect(ordered, name.casefold(), key=str.casefold) - _NEIGHBOURS_COMPARED, 0)
    return did_you_mean(name, ordered[start : start + 2 * _NEIGHBOURS_COMPARED])
