"""What each runtime assumes about the cluster that it runs on."""

from dataclasses import replace

from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.targets.runtimes import PlanRuntime, Runtime
from forestcoll_cli.topology.model import Link, Topology

_HOPPER_MULTIPROCESSORS = 132
_VOLTA_MULTIPROCESSORS = 80


def resident_blocks(topology: Topology) -> int:
    """One block for each multiprocessor. Where that is not given, the fewest that is likely."""
    has_nvls = any(node.multicast for node in topology.nodes)
    unknown = _HOPPER_MULTIPROCESSORS if has_nvls else _VOLTA_MULTIPROCESSORS
    return topology.multiprocessors or unknown


def usable_by(runtime: Runtime, topology: Topology) -> Topology:
    """The topology without the links that the runtime cannot drive.

    MSCCL++ gives each rank one NIC, by its place in the box, and knows of only the first few.
    """
    if not isinstance(runtime, PlanRuntime) or len(topology.boxes) == 1:
        return topology
    per_box = _ranks_per_box(topology)
    nodes, gpus = topology.nodes, topology.gpu_count

    def leaves_box(rank: int, other: int) -> bool:
        return rank < gpus and nodes[rank].box != nodes[other].box

    nics: dict[tuple[int, bool], Link] = {}
    for link in sorted(topology.links, key=lambda link: -link.bandwidth):
        for rank, other in (link[:2], link[1::-1]):
            if leaves_box(rank, other) and other >= gpus:
                nics.setdefault((rank, rank == link.source), link)

    def is_usable(link: Link) -> bool:
        return all(
            rank % per_box < runtime.nics_per_box
            and (other < gpus or nics[rank, rank == link.source] == link)
            for rank, other in (link[:2], link[1::-1])
            if leaves_box(rank, other)
        )

    links = tuple(filter(is_usable, topology.links))
    return topology if len(links) == len(topology.links) else replace(topology, links=links)


def _ranks_per_box(topology: Topology) -> int:
    size = len(next(iter(topology.boxes.values())))
    for number, (box, ranks) in enumerate(topology.boxes.items()):
        if ranks != list(range(number * size, (number + 1) * size)):
            raise InfeasibleError(
                f"MSCCL++ takes boxes to be equal runs of consecutive ranks, and box {box} is not "
                f"ranks {number * size} to {(number + 1) * size - 1}; if the boxes are equal, list "
                "the GPUs box by box; else choose --target msccl, msccl-azure or rccl"
            )
    return size


def ranks_without_a_nic(topology: Topology) -> list[int]:
    """Those with no link of their own out of their box."""
    nodes = topology.nodes
    linked = {a for a, b in topology.bandwidths if nodes[a].box != nodes[b].box}
    return [rank for rank in range(topology.gpu_count) if rank not in linked]
