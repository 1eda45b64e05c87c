"""Builds a Tape, and remembers what its strands, jobs and counters stand for."""

from array import array
from collections import defaultdict
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

from forestcoll_cli.simulate.costs import Costs, Errand, pools_of
from forestcoll_cli.simulate.tape import Code, Tape, instruction

REPEAT = instruction(Code.REPEAT)


class Strand(NamedTuple):
    rank: int
    block: int
    peer: int | None = None
    """Set if this is not the block itself, but the proxy that sends for it to `peer`."""

    def __str__(self) -> str:
        return f"block {self.block}" + (f", to rank {self.peer}" if self.peer is not None else "")


class Recorder:
    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self.strands: list[Strand] = []
        self.initial: dict[Hashable, int] = {}
        """The counters that do not start at zero."""
        self.errands: dict[Errand, int] = defaultdict(count().__next__)
        self.counters: dict[Hashable, int] = defaultdict(count().__next__)
        self.loops: dict[tuple[int, int], int] = defaultdict(count().__next__)
        """By their length in chunks, and their unit in bytes."""
        self._delays: dict[int, int] = defaultdict(count().__next__)
        self._code = array("q")

    def work(self, errand: Errand) -> int:
        return instruction(Code.WORK, self.errands[errand])

    def post(self, counter: Hashable, delay: int = 0) -> int:
        return instruction(Code.POST, self.counters[counter], self._delays[delay])

    def take(self, counter: Hashable) -> int:
        return instruction(Code.TAKE, self.counters[counter])

    def meet(self, counter: Hashable, strands: int) -> int:
        return instruction(Code.MEET, self.counters[counter], strands)

    def loop(self, chunks: int, unit: int) -> int:
        return instruction(Code.LOOP, self.loops[chunks, unit])

    def add(self, strand: Strand, code: list[int]) -> None:
        self.strands.append(strand)
        self._code.fromlist([*code, Code.STOP])

    def tape(self) -> Tape:
        jobs = list(map(self.costs.job, self.errands))
        initial = [0] * len(self.counters)
        for counter in self.initial.keys() & self.counters.keys():
            initial[self.counters[counter]] = self.initial[counter]
        paths, capacities = self.costs.paths, self.costs.capacities
        return Tape(
            self._code, initial, list(self._delays), jobs, paths, capacities, pools_of(paths)
        )
