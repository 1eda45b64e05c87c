"""Where a collective's chunks lie in the caller's buffers."""

from typing import NamedTuple

from forestcoll_cli.collectives import Collective
from forestcoll_cli.lower.schedule import Schedule


class Slot(NamedTuple):
    """One chunk of a GPU's input (`i`), output (`o`) or scratch (`s`)."""

    buffer: str
    offset: int


class Buffers:
    """In place, one buffer is part of the other, and slots name only the larger."""

    def __init__(self, schedule: Schedule, in_place: bool) -> None:
        self._collective, self._in_place = schedule.collective, in_place
        self._shard = schedule.chunks // schedule.gpu_count
        gathers, scatters = Collective.ALLGATHER, Collective.REDUCESCATTER
        self.input_chunks = self._shard if self._collective is gathers else schedule.chunks
        self.output_chunks = self._shard if self._collective is scatters else schedule.chunks
        self.scratch_chunks = [0] * schedule.gpu_count

    def input(self, chunk: int) -> Slot:
        """Where a GPU that contributes to `chunk` keeps its contribution."""
        if self._in_place and self._collective is Collective.ALLGATHER:
            return Slot("o", chunk)
        return Slot("i", chunk % self.input_chunks)

    def output(self, chunk: int) -> Slot:
        """Where a GPU that ends with `chunk` must leave it."""
        if self._in_place and self._collective is not Collective.ALLGATHER:
            return Slot("i", chunk)
        return Slot("o", chunk % self.output_chunks)

    def accumulator(self, rank: int, chunk: int) -> Slot:
        """A place for a partial sum that spoils none of the caller's input."""
        if self._collective is Collective.REDUCESCATTER and chunk // self._shard != rank:
            return self.new_scratch(rank)
        return self.output(chunk)

    def new_scratch(self, rank: int) -> Slot:
        self.scratch_chunks[rank] += 1
        return Slot("s", self.scratch_chunks[rank] - 1)
