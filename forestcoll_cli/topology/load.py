"""The front door: a topology file or text in, a Topology or an InputError out."""

import os
from dataclasses import replace
from pathlib import Path

from forestcoll_cli.collector import collector_paused
from forestcoll_cli.text import read_text
from forestcoll_cli.topology.box import build_box, load_box
from forestcoll_cli.topology.document import Place, Value, parse_yaml
from forestcoll_cli.topology.fabrics import wire_cluster
from forestcoll_cli.topology.fields import keys_of, suggest, validate
from forestcoll_cli.topology.graph import Graph
from forestcoll_cli.topology.grids import wire_grid
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.reach import find_stranded_gpu
from forestcoll_cli.topology.spec import BoxSpec, ClusterSpec, GraphSpec, GridSpec
from forestcoll_cli.topology.wiring import Wiring


def load_topology(path: str | os.PathLike[str]) -> Topology:
    """Read a topology file. Raises InputError, with the file and line, if it is not sound."""
    return parse_topology(read_text(path), os.fspath(path))


def parse_topology(text: str, name: str = "<text>") -> Topology:
    """Read a topology from YAML text, as if it were the file `name`.

    Errors cite that file, a box file is looked for beside it, and its stem is the default name.
    """
    place = Place(name, text)
    with collector_paused():
        data = parse_yaml(text, name)
        spec = validate(_form_of(data, place), data, place)
        if isinstance(spec, ClusterSpec):
            wiring = _wire_cluster(spec, place)
            if spec.simulation:
                wiring.timing = spec.simulation.applied_to(wiring.timing)
        else:
            wiring = _wire_graph(spec, place)
        return wiring.finish(spec.name or Path(name).stem)


def _form_of(data: Value, place: Place) -> type[GraphSpec | ClusterSpec]:
    if not isinstance(data, dict):
        raise place.error("this is not a topology, which has keys such as 'box: dgx-h100'")
    graph_keys, cluster_keys = keys_of(BoxSpec), keys_of(ClusterSpec)
    for key in data:
        if key not in graph_keys and key not in cluster_keys:
            remedy = suggest(key, cluster_keys | graph_keys)
            raise place.at(key).error(f"unknown key '{key:.80}'{remedy}")
    of_graph = [key for key in data if key not in cluster_keys]
    of_cluster = [key for key in data if key not in graph_keys]
    if of_graph and of_cluster:
        raise place.at(of_cluster[0]).error(
            f"'{of_cluster[0]}' does not go with '{of_graph[0]}'; "
            "to repeat a box, indent its nodes, links and nics under 'box'"
        )
    if not of_graph:
        return ClusterSpec
    return BoxSpec if "nics" in data else GraphSpec


def _wire_graph(spec: GraphSpec, place: Place) -> Wiring:
    # A box file is a topology too: one box, whose NICs lead nowhere.
    graph = build_box(spec, place).graph if isinstance(spec, BoxSpec) else Graph(spec, place)
    if stranded := find_stranded_gpu(graph.wiring.finish()):
        rank, sentence = stranded
        raise graph.place_of(graph.wiring.nodes[rank]).error(
            f"{sentence}; add the links that join them"
        )
    return graph.wiring


def _wire_cluster(spec: ClusterSpec, place: Place) -> Wiring:
    if isinstance(spec.fabric, GridSpec):
        return wire_grid(spec.fabric, place.at("fabric"))
    if isinstance(spec.box, BoxSpec):
        box = build_box(spec.box, place.at("box"))
    else:
        box = load_box(str(spec.box), place.at("box"))
    if spec.nic_bandwidth:
        box = replace(box, nics=[nic._replace(bandwidth=spec.nic_bandwidth) for nic in box.nics])
    return wire_cluster(box, spec.boxes, spec.fabric, place)
