"""What a baseline is asked for, and what all of them need to turn hops into a Schedule."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import prod
from operator import attrgetter

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.errors import InfeasibleError, InputError
from forestcoll_cli.lower.schedule import Medium, Schedule, Transfer
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.topology.routing import Routing


@dataclass(frozen=True)
class Job:
    topology: Topology
    collective: Collective
    root: int
    factors: tuple[int, ...] | None
    most_chunks: int

    def __post_init__(self) -> None:
        gpus = self.topology.gpu_count
        if not 0 <= self.root < gpus:
            raise InputError(f"the root must be a rank from 0 to {gpus - 1}, not {self.root}")
        if self.most_chunks < 1:
            raise InputError(f"a buffer is at least one chunk, not {self.most_chunks}")
        if self.factors is not None and (
            prod(self.factors) != gpus or min(self.factors, default=0) < 1
        ):
            raise InputError(
                f"the factors must be positive and multiply to the {gpus} GPUs, "
                f"and {' x '.join(map(str, self.factors)) or 'none'} do not"
            )

    @cached_property
    def routing(self) -> Routing:
        return Routing(self.topology)

    def send(self, step: int, flow: Flow, chunk: int, sender: int, receiver: int) -> Transfer:
        """The receiver stores the chunk, or in a reduction adds it to its own."""
        boxes = self.topology.box_numbers
        medium = Medium.BOX if boxes[sender] == boxes[receiver] else Medium.NETWORK
        if flow is Flow.BROADCAST:
            return Transfer(step, flow, medium, chunk, sender, (receiver,))
        return Transfer(step, flow, medium, chunk, receiver, (sender,))

    def require_chunks(self, least: int) -> None:
        if least > self.most_chunks:
            raise InfeasibleError(
                f"{self.topology.gpu_count} GPUs need at least {least} chunks, "
                f"and there is room for {self.most_chunks}"
            )

    def schedule(self, chunks: int, transfers: Iterable[Transfer]) -> Schedule:
        in_order = tuple(sorted(transfers, key=attrgetter("step")))
        return Schedule(self.collective, self.topology.gpu_count, chunks, in_order, self.root)


def doublings(first: int, most: int) -> list[int]:
    """`first`, twice that, and so on up to `most`."""
    return [first << power for power in range((most // first).bit_length())]
