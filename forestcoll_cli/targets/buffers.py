"""Where a collective's chunks lie in the caller's buffers."""

from typing import NamedTuple

from forestcoll_cli.collectives import Collective
from forestcoll_cli.lower.schedule import Schedule
from forestcoll_cli.targets.program import Shape
from forestcoll_cli.targets.shapes import shape_of

_GATHERED = (Collective.ALLGATHER, Collective.GATHER)
_SCATTERED = (Collective.REDUCESCATTER, Collective.SCATTER)


class Slot(NamedTuple):
    """One chunk of a GPU's input (`i`), output (`o`) or scratch (`s`)."""

    buffer: str
    offset: int


def shape_for(schedule: Schedule) -> Shape:
    name = schedule.collective + "v" * (not schedule.is_regular)
    return shape_of(name, schedule.gpu_count, schedule.chunks, schedule.shards, schedule.sends)


class Buffers:
    """In place, one buffer is part of the other, and slots name only the larger.

    Not so in a gather or scatter, where only the root has the larger.
    """

    def __init__(self, schedule: Schedule, in_place: bool) -> None:
        self._schedule, self._in_place = schedule, in_place
        self._collective, self.shape = schedule.collective, shape_for(schedule)
        self.input_chunks, self.output_chunks = self.shape.input_chunks, self.shape.output_chunks
        self.scratch_chunks = [0] * schedule.gpu_count
        self._aliased = in_place and not schedule.collective.is_personal

    def input(self, chunk: int) -> Slot:
        """Where a GPU that contributes to `chunk` keeps its contribution."""
        if self._collective not in _GATHERED:
            return Slot("i", chunk % self.input_chunks)
        return Slot("o", chunk) if self._aliased else Slot("i", self._schedule.seats[chunk][1])

    def output(self, chunk: int) -> Slot:
        """Where a GPU that ends with `chunk` must leave it."""
        if self._aliased and self._collective not in _GATHERED:
            return Slot("i", chunk)
        if self._collective in (*_SCATTERED, Collective.ALLTOALL):
            return Slot("o", self._schedule.seats[chunk][1])
        return Slot("o", chunk)

    def home(self, rank: int, chunk: int) -> Slot:
        """A place for a chunk or a partial sum that spoils nothing of the caller's."""
        return self.output(chunk) if self._ends_with(rank, chunk) else self.new_scratch(rank)

    def new_scratch(self, rank: int) -> Slot:
        self.scratch_chunks[rank] += 1
        return Slot("s", self.scratch_chunks[rank] - 1)

    def kept(self, rank: int) -> range:
        """The chunks that a GPU must copy from its own input to its output."""
        schedule = self._schedule
        if self._collective is Collective.BARRIER:
            return range(0)
        if schedule.gpu_count == 1:
            return range(schedule.chunks)
        match None if self._in_place else self._collective:
            case Collective.ALLGATHER | Collective.ALLTOALL:
                return schedule.part(rank, rank)
            case Collective.GATHER | Collective.SCATTER if rank == schedule.root:
                return schedule.part(rank, rank)
            case Collective.BROADCAST if rank == schedule.root:
                return range(schedule.chunks)
        return range(0)

    def _ends_with(self, rank: int, chunk: int) -> bool:
        match self._collective:
            case Collective.REDUCE | Collective.GATHER:
                return rank == self._schedule.root
            case Collective.REDUCESCATTER | Collective.SCATTER | Collective.ALLTOALL:
                return rank == self._schedule.seats[chunk][0]
        return True
