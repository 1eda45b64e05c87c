"""Where a collective's chunks lie in the caller's buffers."""

from typing import NamedTuple

from forestcoll_cli.collectives import Collective
from forestcoll_cli.lower.schedule import Schedule
from forestcoll_cli.targets.shapes import shape_of


class Slot(NamedTuple):
    """One chunk of a GPU's input (`i`), output (`o`) or scratch (`s`)."""

    buffer: str
    offset: int


class Buffers:
    """In place, one buffer is part of the other, and slots name only the larger."""

    def __init__(self, schedule: Schedule, in_place: bool) -> None:
        self._schedule, self._in_place = schedule, in_place
        self._shard = schedule.chunks // schedule.gpu_count
        shape = shape_of(schedule.collective, schedule.gpu_count, schedule.chunks)
        self.input_chunks, self.output_chunks = shape.input_chunks, shape.output_chunks
        self._output_is_larger = self.output_chunks > self.input_chunks
        self.scratch_chunks = [0] * schedule.gpu_count

    def input(self, chunk: int) -> Slot:
        """Where a GPU that contributes to `chunk` keeps its contribution."""
        if self._in_place and self._output_is_larger:
            return Slot("o", chunk)
        return Slot("i", chunk % self.input_chunks)

    def output(self, chunk: int) -> Slot:
        """Where a GPU that ends with `chunk` must leave it."""
        if self._schedule.collective is Collective.ALLTOALL:
            return Slot("o", chunk // self.input_chunks * self._shard + chunk % self._shard)
        if self._in_place and not self._output_is_larger:
            return Slot("i", chunk)
        return Slot("o", chunk % self.output_chunks)

    def home(self, rank: int, chunk: int) -> Slot:
        """A place for a chunk or a partial sum that spoils nothing of the caller's."""
        return self.output(chunk) if self._ends_with(rank, chunk) else self.new_scratch(rank)

    def new_scratch(self, rank: int) -> Slot:
        self.scratch_chunks[rank] += 1
        return Slot("s", self.scratch_chunks[rank] - 1)

    def kept(self, rank: int) -> range:
        """The chunks that a GPU must copy from its own input to its output."""
        schedule, own = self._schedule, range(rank * self._shard, (rank + 1) * self._shard)
        if schedule.gpu_count == 1:
            return own
        match None if self._in_place else schedule.collective:
            case Collective.ALLGATHER:
                return own
            case Collective.GATHER | Collective.SCATTER if rank == schedule.root:
                return own
            case Collective.BROADCAST if rank == schedule.root:
                return range(schedule.chunks)
            case Collective.ALLTOALL:
                return range(own.start + rank * schedule.chunks, own.stop + rank * schedule.chunks)
        return range(0)

    def _ends_with(self, rank: int, chunk: int) -> bool:
        match self._schedule.collective:
            case Collective.REDUCE | Collective.GATHER:
                return rank == self._schedule.root
            case Collective.REDUCESCATTER | Collective.SCATTER | Collective.ALLTOALL:
                return rank == chunk % self.input_chunks // self._shard
        return True
