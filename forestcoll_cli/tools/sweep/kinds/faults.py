"""Seeded random damage.

Each part's priority is a hash of the seed and its name, and the lowest fail. So a seed means the
same in every release and on every machine, and a larger count keeps a smaller one's faults.
"""

from hashlib import sha256
from heapq import nsmallest

from forestcoll_cli.support.errors import InputError
from forestcoll_cli.tools.sweep.kinds.collective_spec import FaultSpec
from forestcoll_cli.topology.build.changes import ChangeError, Changes, apply_changes
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.summary import link_kind, link_name


def draw_faults(topology: Topology, faults: FaultSpec, seed: int) -> list[str]:
    """The names of the parts that fail, as `--dead` takes them."""
    drawn = []
    for kind, count in faults:
        if kind == "speed" or not count:
            continue
        parts = _parts(topology, kind)
        if count > len(parts):
            raise InputError(f"faults.{kind} is {count}, and this topology has {len(parts)}")
        drawn += nsmallest(count, parts, key=lambda name: _priority(seed, name))
    return drawn


def damaged(topology: Topology, names: list[str], speed: str | None) -> Topology:
    if not names:
        return topology
    changes = Changes(slow=[f"{name}={speed}" for name in names]) if speed else Changes(dead=names)
    try:
        return apply_changes(topology, changes)
    except ChangeError as error:
        raise InputError(f"faults: {error}") from None


def _priority(seed: int, name: str) -> bytes:
    return sha256(f"{seed} {name}".encode()).digest()


def _parts(topology: Topology, kind: str) -> list[str]:
    if kind == "gpus":
        return [gpu.id for gpu in topology.gpus]
    if kind == "boxes":
        return [f"box{name}" if name.isdigit() else name for name in topology.boxes if name]
    if kind == "switches":
        return [node.id for node in topology.nodes if node.box is None]
    if kind == "nics" and topology.nics:
        return [nic.id for nic in topology.nics]
    # In a graph that is spelled out, a NIC is a link too.
    kinds = {"NIC": "nics", "fabric link": "fabric_links"}
    pairs = {(min(ends), max(ends)) for ends in topology.bandwidths}
    return [
        link_name(topology, *ends)
        for ends in pairs
        if kinds.get(link_kind(topology, *ends), "links") == kind
    ]
