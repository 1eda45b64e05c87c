"""All data from one GPU, or to one: a cut is the exact bound, and a max-flow meets it."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from forestcoll_cli.ir.forest.model import Route
from forestcoll_cli.ir.job import Job
from forestcoll_cli.solve.kernels.reference.cuts import flows_into
from forestcoll_cli.solve.network import Network
from forestcoll_cli.solve.optimality.search import Search
from forestcoll_cli.solve.paths.trees import Path
from forestcoll_cli.topology.model import Topology


class SingleFlow:
    """A gather. A scatter is one on the reversed links, with its paths turned round."""

    def __init__(self, topology: Topology, job: Job, hub: int) -> None:
        self.gathers = job.senders != [hub]
        if self.gathers:
            weights = [int(job.due(rank)[hub]) for rank in range(job.gpus)]
        else:
            topology, weights = topology.reversed(), job.due(hub).tolist()
        self.search = Search(topology, weights, hub)
        self.hub, self._units, self._moved = hub, job.units, sum(weights)

    @classmethod
    def of(cls, topology: Topology, job: Job) -> "SingleFlow | None":
        if len(job.senders) == 1:
            return cls(topology, job, job.senders[0])
        hub = int(job.due(job.senders[0]).argmax())
        dues = map(job.due, job.senders)
        return cls(topology, job, hub) if all(due[hub] == due.sum() for due in dues) else None

    @property
    def algbw(self) -> Fraction:
        return self._units * self.search.optimum.rate

    @property
    def cut(self) -> frozenset[int]:
        """The senders' side."""
        return self.search.source_side if self.gathers else self.search.optimum.sink_side

    def algbw_with(self, chunks_per_unit: int) -> Fraction:
        moved = self.search.algbw(chunks_per_unit, self.search.least_scale(chunks_per_unit))
        return moved * self._units / self._moved

    def paths(self, chunks_per_unit: int) -> Iterator[Path]:
        network = self.search.network(chunks_per_unit, self.search.least_scale(chunks_per_unit))
        for nodes, chunks in _decomposed(network, self.hub).items():
            yield Path(nodes if self.gathers else nodes[::-1], chunks)


def _decomposed(network: Network, sink: int) -> Counter[Route]:
    """The paths of a flow that brings every supply to the sink, sender by sender."""
    tails, heads = network.tails, network.heads
    supplies = network.supplies + [0] * (network.node_count - network.gpu_count)
    flows = flows_into(tails, heads, network.capacities, supplies, sink)
    leaving: list[list[int]] = [[] for _ in supplies]
    for arc, tail in enumerate(tails):
        leaving[tail].append(arc)
    paths: Counter[Route] = Counter()
    for sender, supply in enumerate(supplies):
        while supply:
            nodes, arcs = [sender], list[int]()
            while (node := nodes[-1]) != sink and node not in nodes[:-1]:
                while not flows[leaving[node][-1]]:
                    leaving[node].pop()
                arcs.append(leaving[node][-1])
                nodes.append(heads[arcs[-1]])
            if node == sink:
                amount = min(supply, *(flows[arc] for arc in arcs))
                paths[tuple(nodes)] += amount
                supply -= amount
            else:
                del arcs[: nodes.index(node)]  # What is left is a cycle, which is cancelled.
                amount = min(flows[arc] for arc in arcs)
            for arc in arcs:
                flows[arc] -= amount
    return paths
