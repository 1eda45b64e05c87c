"""A cluster of network namespaces: one for each rank, and one that holds the switches."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from forestcoll_cli import Topology

_MTU = 9000
_BURST = 2 * (_MTU + 14)
_QUEUE = 64 << 20
"""So long that nothing is dropped, as on the lossless fabrics that GPUs use."""
_CLONE_NEWNET = 0x40000000


class Miniature:
    """Each GPU must have one link to its box's switch, and one to the fabric's only switch."""

    def __init__(self, prefix: str, gpus: int) -> None:
        self._switches = f"{prefix}-switches"
        self._ranks = [f"{prefix}-rank{rank}" for rank in range(gpus)]
        self.namespaces = [self._switches, *self._ranks]

    def wire(self, topology: Topology) -> None:
        """A rank has one address, on its NIC, and reaches those of its box over the other link."""
        for switch in range(topology.gpu_count, len(topology.nodes)):
            _ip(self._switches, f"link add switch{switch} mtu {_MTU} up type bridge")
        for rank, namespace in enumerate(self._ranks):
            subnet, ports = f"10.9.{topology.box_numbers[rank]}", self._ports(topology, rank)
            for name, switch in ports.items():
                peer = f"peer name {name} mtu {_MTU} netns {namespace}"
                _ip(self._switches, f"link add {name}{rank} mtu {_MTU} type veth {peer}")
                _ip(self._switches, f"link set {name}{rank} master switch{switch} up")
                _ip(namespace, f"link set {name} up")
            _ip(namespace, f"address add {subnet}.{rank + 1}/32 dev nic")
            # Every kernel has Reno, and where nothing is dropped it just fills the link.
            _ip(namespace, "route add 10.9.0.0/16 dev nic congctl reno")
            _ip(namespace, f"route add {subnet}.0/24 dev box congctl reno")

    def shape(self, topology: Topology) -> None:
        """A token bucket at the sending end of every link."""
        for rank, namespace in enumerate(self._ranks):
            for name, switch in self._ports(topology, rank).items():
                ends = (
                    (namespace, name, (rank, switch)),
                    (self._switches, f"{name}{rank}", (switch, rank)),
                )
                for place, device, link in ends:
                    bits = round(topology.bandwidths[link] * 8 * 10**9)
                    bucket = f"tbf rate {bits}bit burst {_BURST} limit {_QUEUE}"
                    _call(f"tc -n {place} qdisc replace dev {device} root {bucket}")

    def enter(self, rank: int) -> None:
        """Moves the calling process into a rank's namespace."""
        with Path("/run/netns", self._ranks[rank]).open("rb") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"cannot enter {namespace.name}")
        os.environ["GLOO_SOCKET_IFNAME"] = "nic"

    @staticmethod
    def _ports(topology: Topology, rank: int) -> dict[str, int]:
        switches = (target for source, target in topology.bandwidths if source == rank)
        return {"nic" if topology.nodes[each].box is None else "box": each for each in switches}


@contextmanager
def miniature(topology: Topology) -> Iterator[Miniature]:
    """Deleting the namespaces takes their links and queues with them."""
    if not (shutil.which("ip") and shutil.which("tc")):
        sys.exit("This benchmark needs Linux, with `ip` and `tc` from iproute2.")
    cluster = Miniature(f"forestcoll-{os.getpid()}", topology.gpu_count)
    endings = signal.SIGTERM, signal.SIGHUP
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in endings}
    try:
        for namespace in cluster.namespaces:
            _call(f"ip netns add {namespace}")
        cluster.wire(topology)
        cluster.shape(topology)
        yield cluster
    finally:
        for namespace in cluster.namespaces:
            subprocess.run(["ip", "netns", "delete", namespace], capture_output=True)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _ip(namespace: str, command: str) -> None:
    _call(f"ip -n {namespace} {command}")


def _call(command: str) -> None:
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if "not permitted" in done.stderr or "Permission denied" in done.stderr:
        sys.exit(
            "This benchmark lacks the rights to make network namespaces: "
            "it needs root, with CAP_SYS_ADMIN and CAP_NET_ADMIN."
        )
    if done.returncode:
        sys.exit(f"`{command}` failed: {done.stderr.strip()}")
