"""What each runtime assumes about the cluster that it runs on."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction

from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.targets.runtimes import RUNTIMES, Runtime
from forestcoll_cli.topology.edit import change_bandwidths
from forestcoll_cli.topology.exits import without_idle_nics
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.reach import nvlink_components

IDLE_PCIE = "a runtime does not use PCIe between GPUs that their own links join"
_HOPPER_MULTIPROCESSORS = 132
_VOLTA_MULTIPROCESSORS = 80


def resident_blocks(topology: Topology) -> int:
    """One block for each multiprocessor. Where that is not given, the fewest that is likely."""
    has_nvls = any(node.multicast for node in topology.nodes)
    unknown = _HOPPER_MULTIPROCESSORS if has_nvls else _VOLTA_MULTIPROCESSORS
    return topology.multiprocessors or unknown


def without_idle_links(topology: Topology) -> Topology:
    """Less the links that no runtime drives."""
    return _without_idle_pcie(topology) if len(topology.boxes) == 1 else without_idle_nics(topology)


def require_reachable_memory(runtime: Runtime, topology: Topology) -> None:
    boxes = topology.box_numbers
    if boxes != boxes.hosts and not runtime.nvlink_between_hosts:
        others = (name for name, other in RUNTIMES.items() if other.nvlink_between_hosts)
        raise InfeasibleError(
            f"{runtime.name} does not use NVLink between hosts, and here a box spans several; "
            f"choose --target {' or '.join(others)}, or set 'hosts_per_box: 1'"
        )


def first_misplaced_rank(box_of: Sequence[int]) -> int | None:
    """MSCCL++ takes boxes to be equal runs of consecutive ranks. This rank shows them not to be."""
    size, sizes = box_of.count(box_of[0]), Counter(box_of)
    for rank, box in enumerate(box_of):
        if sizes[box] != size or box != box_of[rank - rank % size]:
            return rank
    return None


def _without_idle_pcie(topology: Topology) -> Topology:
    nodes = topology.nodes
    pcie = [ends for ends in topology.bandwidths if any(nodes[node].role for node in ends)]
    if not pcie or any(nvlink_components(topology)[: topology.gpu_count]):
        return topology
    return change_bandwidths(topology, dict.fromkeys(pcie, Fraction()))
