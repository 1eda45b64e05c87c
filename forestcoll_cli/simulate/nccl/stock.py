"""The ring and the tree as stock NCCL runs them. Channels and chunks follow NCCL 2.30."""

from collections import defaultdict
from copy import copy
from dataclasses import replace
from itertools import cycle, islice
from math import ceil, inf

from forestcoll_cli.baselines.catalogue import require_applicable
from forestcoll_cli.baselines.request import Request
from forestcoll_cli.baselines.rings.search import find_rings
from forestcoll_cli.baselines.rings.tours import hops_of
from forestcoll_cli.baselines.tree import chained_trees
from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.simulate.costs import NANOSECONDS, costs_on, delivering
from forestcoll_cli.simulate.nccl.programs import ring_program, tree_program
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.simulate.simulator import Simulator
from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.targets.runtimes import FIFO_SLOTS, KIB, MIB, PAYLOAD
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Loads, Routing
from forestcoll_cli.topology.traffic import Traffic

STOCK_ALGORITHMS = ("ring", "tree")
MOST_GPUS = 1024
_MOST_GPUS_IN_FULL = 40
_FEWEST_HOPS = 8
"""A longer ring is run for at least this many hops and twice as many, and extrapolated."""
_BUDGET = 4_000_000
_MOST_CHANNELS = 64
_BUFFER_BYTES = {"Simple": 4 * MIB, "LL128": 8 * 576000, "LL": 8 * 32 * KIB}
"""The payload of a connection's FIFO."""
_LEAST_PER_CHANNEL = {"Simple": 512 * 64, "LL128": 640 * 8, "LL": 512 * 8}
"""Threads times bytes for each: NCCL leaves channels idle rather than give them less."""


class StockNccl:
    """Predicts any number of sizes, each under the fastest of LL, LL128 and Simple.

    Raises InfeasibleError where the algorithm does not apply, or past MOST_GPUS.
    """

    def __init__(
        self, topology: Topology, collective: Collective | str, algorithm: str, root: int = 0
    ) -> None:
        self.collective, self.algorithm = Collective.parse(collective), algorithm
        if algorithm not in STOCK_ALGORITHMS:
            raise InputError(f"stock NCCL has no '{algorithm}'; choose ring or tree")
        require_applicable(algorithm, self.collective)
        if not 1 < (gpus := topology.gpu_count) <= MOST_GPUS:
            raise InfeasibleError(f"stock NCCL is simulated on 2 to {MOST_GPUS} GPUs, not {gpus}")
        request = Request(topology, self.collective, root, None, 1)
        self._root = root
        if algorithm == "ring":
            self._rings = find_rings(topology).rings
            # A broadcast leaves out the hop into the root, and a reduce the hop out of it.
            idle_receiver = root if self.collective.from_root else None
            idle_sender = root if self.collective.to_root else None
            self._hops = [
                [(a, b) for a, b in hops_of(ring) if a != idle_sender and b != idle_receiver]
                for ring in self._rings
            ]
        else:
            self._trees = chained_trees(request)
            edges = [[edge[1:] for edge in tree] for tree in self._trees]
            self._hops = [each + [(child, parent) for parent, child in each] for each in edges]
        self._loads = [request.routing.loads(Traffic(dict.fromkeys(h, 1.0))) for h in self._hops]
        # How many times a channel's share of the buffer crosses each of its hops.
        self._crossings = float(self.collective.bus_factor(gpus)) if algorithm == "ring" else 1
        bandwidth = len(self._hops) * request.routing.algbw(self._link_loads(len(self._hops)))
        self.ceiling = bandwidth / self._crossings
        """The algbw in GB/s that the links allow at their nominal bandwidths."""
        self.channels = self._count_channels(topology, bandwidth)
        """The most that any size uses."""
        self._set_topology(topology)

    def on(self, topology: Topology) -> "StockNccl":
        """The same channels on a cluster that differs only in its Timing."""
        other = copy(self)
        other._set_topology(topology)
        return other

    def traffic(self) -> Traffic:
        """What each pair of ranks sends, in full buffers, when all channels are used alike."""
        traffic = Traffic(defaultdict(float))
        for hops in self._hops:
            for hop in hops:
                traffic.pairs[hop] += self._crossings / len(self._hops)
        return traffic

    def run(self, size: int) -> Prediction:
        """`size` is in bytes of the full buffer."""
        return self.fastest(size)[1]

    def fastest(self, size: int) -> tuple[str, Prediction]:
        """The protocol that wins, and its prediction."""
        if size < 1:
            raise InputError(f"a size is at least one byte, not {size}")
        bounds = {protocol: self._lower_bounds(size, protocol) for protocol in _BUFFER_BYTES}
        tried: dict[str, Prediction] = {}
        for protocol in sorted(bounds, key=lambda protocol: sum(bounds[protocol])):
            if max(bounds[protocol]) < min((each.seconds for each in tried.values()), default=inf):
                tried[protocol] = self.run_with(size, protocol)
        return min(tried.items(), key=lambda each: each[1].seconds)

    def run_with(self, size: int, protocol: str) -> Prediction:
        channels = self._channels_at(size, protocol)
        if self._built.get(protocol, (0,))[0] != channels:
            self._built[protocol] = channels, self._build(channels, protocol)
        unit = self._tree_slot(size // channels) if protocol == "LL128" else None
        runs = {n: each.run(size, unit, _BUDGET) for n, each in self._built[protocol][1].items()}
        hops = self._topology.gpu_count - 1
        return runs.get(hops) or _extrapolated(runs, hops)

    def _set_topology(self, topology: Topology) -> None:
        self._topology, self._delivered = topology, Routing(delivering(topology))
        self._built: dict[str, tuple[int, dict[int, Simulator]]] = {}
        costs, self._latencies = costs_on(topology), dict.fromkeys(_BUFFER_BYTES, 0.0)
        for protocol in _BUFFER_BYTES if self.algorithm == "ring" else ():
            hops = sorted(costs.latency(*hop, protocol) for hop in self._hops[0])
            self._latencies[protocol] = len(self.collective.flows) * sum(hops[:-1]) / NANOSECONDS

    def _count_channels(self, topology: Topology, bandwidth: float) -> int:
        """NCCL doubles the rings that it finds, and finds several along each fast one in a box."""
        graphs, in_one_box = len(self._hops), len(topology.boxes) == 1
        if self.algorithm == "tree":
            bandwidth *= 2
        wanted = 2 * graphs if in_one_box or self.algorithm == "ring" else graphs
        if in_one_box:
            wanted = max(wanted, min(round(bandwidth / 12.5), 24 if bandwidth <= 450 else 32))
        # Blocks that are slower than NCCL's own figures must not make it look worse than it is.
        needed = bandwidth / topology.timing.block_rate if self.algorithm == "ring" else 0
        each = max(wanted // graphs, ceil(needed / graphs))
        return graphs * max(min(each, _MOST_CHANNELS // graphs), 1)

    def _channels_at(self, size: int, protocol: str) -> int:
        least = _LEAST_PER_CHANNEL[protocol]
        if (self.algorithm, protocol) == ("ring", "LL"):
            least *= self._topology.gpu_count
        return max(min(size // least, self.channels), 1)

    def _tree_slot(self, per_channel: int) -> int | None:
        """With LL128, NCCL halves a tree's chunks until they are enough to fill its depth."""
        if self.algorithm == "ring":
            return None
        boxes = len(self._topology.boxes)
        per_box = self._topology.gpu_count / boxes
        slot, depth = _BUFFER_BYTES["LL128"] // 8, boxes.bit_length() + 0.1 * per_box
        for pieces, smallest in ((64, 128 * KIB), (16, 32 * KIB)):
            while per_channel // slot < depth * pieces / per_box and slot > smallest:
                slot //= 2
        return slot

    def _lower_bounds(self, size: int, protocol: str) -> tuple[float, float]:
        """Two times that it cannot beat: that of its hops, and that of its busiest link."""
        channels = self._channels_at(size, protocol)
        rate = channels * self._delivered.algbw(self._link_loads(channels)) * PAYLOAD[protocol]
        wire = size * self._crossings / rate / NANOSECONDS
        launch = self._topology.timing.launch_latency
        return launch + self._latencies[protocol], launch + wire

    def _link_loads(self, channels: int) -> Loads:
        """What each link carries when each channel carries one."""
        total: Loads = defaultdict(float)
        for first, loads in enumerate(self._loads[:channels]):
            for ends, load in loads.items():
                total[ends] += load * len(range(first, channels, len(self._loads)))
        return total

    def _build(self, channels: int, protocol: str) -> dict[int, Simulator]:
        """By the hops that a chunk makes in each pass: all of them, or two shorter counts."""
        topology, gpus = self._topology, self._topology.gpu_count
        circulates = self.algorithm == "ring" and not self.collective.has_root
        # Simple's FIFO has eight parts. A Program's slot is two slices, here of two parts or one.
        slots = 4 if protocol == "Simple" and not circulates else FIFO_SLOTS[protocol]
        lengths = [gpus - 1]
        if self.algorithm == "tree":
            trees = list(islice(cycle(self._trees), channels))
            programs = [tree_program(trees, protocol)]
            # The two directions are halves of one thread block.
            halved = topology.timing._replace(block_rate=topology.timing.block_rate / 2)
            topology = replace(topology, timing=halved)
        else:
            # Whole boxes, so that the short runs meet the network as often as the full one.
            per_box = gpus // len(topology.boxes) if len(topology.boxes) > 1 else 1
            short = -(-_FEWEST_HOPS // per_box) * per_box
            if circulates and gpus > max(_MOST_GPUS_IN_FULL, 4 * short):
                lengths = [short, 2 * short]
            rings = list(islice(cycle(self._rings), channels))
            programs = [
                ring_program(self.collective, rings, self._root, protocol, n) for n in lengths
            ]
        slot = _BUFFER_BYTES[protocol] // slots
        simulators = (Simulator(program, topology, slot, slots) for program in programs)
        return dict(zip(lengths, simulators, strict=True))


def _extrapolated(runs: dict[int, Prediction], hops: int) -> Prediction:
    """Each further hop of a ring takes as long as those between its two shortened runs."""
    (few, first), (more, second) = runs.items()
    launch = second.critical_path["launch"]
    seconds = second.seconds + (second.seconds - first.seconds) * (hops - more) / (more - few)
    stretch = (seconds - launch) / (second.seconds - launch)
    busier = hops / more * second.seconds / seconds
    return replace(
        second,
        seconds=seconds,
        critical_path={cause: time * stretch for cause, time in second.critical_path.items()}
        | {"launch": launch},
        links=tuple(link._replace(utilisation=link.utilisation * busier) for link in second.links),
        extrapolated=True,
    )
