"""A graph with whole capacities, and the cut condition that every stage of the solver keeps."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from hashlib import blake2b
from typing import NamedTuple

from forestcoll_cli.solve.kernels.dispatch import kernels_for

_CUTS_PER_CHECK = 64


class Violation(NamedTuple):
    """Nodes that cannot be sent everything they need."""

    deficit: int
    nodes: list[int]


@dataclass(frozen=True)
class Network:
    """Arcs counted in trees. The first `gpu_count` nodes are GPUs."""

    node_count: int
    gpu_count: int
    tails: Sequence[int]
    heads: Sequence[int]
    capacities: Sequence[int]
    trees_per_root: int
    weights: Sequence[int] = ()
    """Where shards are unequal, how many times `trees_per_root` each GPU roots."""
    sink: int | None = None
    """The one GPU that the trees must reach, if they need not reach all."""

    @property
    def supplies(self) -> list[int]:
        """The trees that start at each GPU."""
        return [weight * self.trees_per_root for weight in self.weights or [1] * self.gpu_count]

    def violations(self, supplies: Sequence[int] | None = None) -> list[Violation]:
        """Cuts that keep some GPU from receiving every tree, worst first; none if all can.

        `supplies` gives the trees that start at each node, if not the network's own.
        """
        if supplies is None:
            supplies = self.supplies + [0] * (self.node_count - self.gpu_count)
        demand = sum(supplies)
        sinks = _shuffled(self.gpu_count) if self.sink is None else [self.sink]
        check = kernels_for(sum(self.capacities) + demand).violated_cuts
        cuts = check(
            self.tails, self.heads, self.capacities, supplies, sinks, demand, _CUTS_PER_CHECK
        )
        return [Violation(*cut) for cut in cuts]

    def unbalanced_switches(self) -> dict[int, Fraction]:
        """The switches that can send more than they receive, with the ratio of in to out."""
        inflow, outflow = [0] * self.node_count, [0] * self.node_count
        for tail, head, capacity in zip(self.tails, self.heads, self.capacities, strict=True):
            outflow[tail] += capacity
            inflow[head] += capacity
        return {
            switch: Fraction(inflow[switch], outflow[switch])
            for switch in range(self.gpu_count, self.node_count)
            if outflow[switch] > inflow[switch]
        }

    def arcs_into(self, nodes: Sequence[int]) -> list[int]:
        inside = frozenset(nodes)
        return [
            arc
            for arc, head in enumerate(self.heads)
            if head in inside and self.tails[arc] not in inside
        ]


@cache
def _shuffled(count: int) -> list[int]:
    """The ranks in shuffled runs of 16, so that in any graph a sink has earlier ones nearby."""
    return sorted(range(count), key=lambda rank: blake2b((rank // 16).to_bytes(4)).digest())
