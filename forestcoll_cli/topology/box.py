"""One machine with its NICs: a preset, a box file, or a box written inline."""

from dataclasses import dataclass
from fractions import Fraction
from os.path import isfile
from pathlib import Path
from typing import NamedTuple

from forestcoll_cli.text import read_text
from forestcoll_cli.topology.document import Place, parse_yaml
from forestcoll_cli.topology.fields import match_keyword, suggest, validate
from forestcoll_cli.topology.graph import Graph
from forestcoll_cli.topology.limits import check_size
from forestcoll_cli.topology.ranges import count_ids, expand_ids
from forestcoll_cli.topology.spec import BoxSpec

PRESETS = Path(__file__).with_name("presets")


class Nic(NamedTuple):
    """A link between the fabric and the node that `node` indexes."""

    node: int
    bandwidth: Fraction
    latency: Fraction | None


@dataclass(frozen=True)
class Box:
    graph: Graph
    nics: list[Nic]
    """In rail order."""


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_box(name: str, place: Place) -> Box:
    """The preset or box file that is named at `place`."""
    path = _find_box_file(name, place)
    root = Place(str(path), read_text(path))
    return build_box(validate(BoxSpec, parse_yaml(root.text, root.file), root), root)


def build_box(box: BoxSpec, place: Place) -> Box:
    for entry, node in enumerate(box.nodes):
        if node.box is not None:
            raise place.at("nodes", entry, "box").error(
                "these nodes make up one box, so none names a box; remove 'box'"
            )
    graph = Graph(box, place)
    nics: list[Nic] = []
    for entry, nic in enumerate(box.nics):
        with place.at("nics", entry, "at").blamed():
            check_size(links=2 * (len(nics) + count_ids(nic.at)))
            nodes = map(graph.index_of, expand_ids(nic.at))
            nics.extend(Nic(node, nic.bandwidth, nic.latency) for node in nodes)
    return Box(graph, nics)


def _find_box_file(name: str, place: Place) -> Path:
    presets = preset_names()
    if "." not in name and "/" not in name:
        if preset := match_keyword(name, presets):
            return PRESETS / f"{preset}.yaml"
        raise place.error(f"unknown preset '{name:.80}'{suggest(name, presets)}")
    path = Path(place.file).parent / name
    if not isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise place.error(f"there is no box file '{path}'; its path is relative to this file")
    return path
