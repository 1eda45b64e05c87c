"""Runs one Program on one Topology, at any number of sizes."""

from collections import defaultdict
from collections.abc import Sequence
from heapq import nsmallest
from math import inf

from forestcoll_cli.ir.job import make_job
from forestcoll_cli.ir.program import Program, Role
from forestcoll_cli.simulate.costs import NANOSECONDS, costs_on
from forestcoll_cli.simulate.engine.assembler import ABSENT, Recorder, Recording
from forestcoll_cli.simulate.engine.bytecode import Loop, Outcome, Tape
from forestcoll_cli.simulate.engine.plans import record_plan
from forestcoll_cli.simulate.engine.reference import engine
from forestcoll_cli.simulate.engine.steps import record_steps
from forestcoll_cli.simulate.prediction import CAUSES, BusyLink, Prediction
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.support.native import load_native
from forestcoll_cli.targets.runtimes import FIFO_SLOTS
from forestcoll_cli.topology.model import Topology

NATIVE = load_native("simulate")
MOST_INSTRUCTIONS = 60_000_000
"""A run that would take more is extrapolated from two shorter ones."""
_FEWEST_PASSES = 4
_WIDEST_RATIO = 128
"""Of the passes that two loops make, for both to make whole passes in a shortened run."""
_BUSIEST_LINKS = 8


class DeadlockError(InfeasibleError):
    """Some blocks would wait for ever."""


class Simulator:
    """XML has FIFOs of `slots` times `slot_bytes`. A plan has none, but has `put_flushes`."""

    def __init__(
        self,
        program: Program,
        topology: Topology,
        slot_bytes: int = 0,
        slots: int | None = None,
        put_flushes: bool = True,
    ) -> None:
        self._program, self._topology, self.shape = program, topology, program.shape
        self._slot_bytes, self._slots, self._put_flushes = slot_bytes, slots, put_flushes
        operands = program.operands
        self._longest_step = int(operands.chunks[operands.role <= Role.TARGET.value].max(initial=1))
        job = make_job(program.shape.gpus, program.shape.collective, sends=self.shape.sends or None)
        self._bus_factor = float(job.bus_factor)
        self._recordings: dict[int, Recording] = {}

    def run(
        self, size: int, unit: int | None = None, budget: int = MOST_INSTRUCTIONS
    ) -> Prediction:
        """`unit` replaces that of every pipeline, or the FIFO's slot.

        Raises InfeasibleError if a transfer has no route, and DeadlockError.
        """
        chunk, recording = size / self.shape.chunks, self.recording(size)
        stride, instructions = self.stride(recording, unit)
        passes = max(int(budget // instructions), _FEWEST_PASSES)
        if chunk <= passes * stride:
            return self._prediction(size, recording, self.execute(recording, chunk, unit))
        early, late = passes // 3 * stride, (passes - passes // 3) * stride
        first, second = (self.execute(recording, each, unit) for each in (early, late))
        slope = (sum(second.causes) - sum(first.causes)) / (late - early)
        stretch = 1 + slope * (chunk - late) / (sum(second.causes) or 1)
        longer = second._replace(
            causes=[time * stretch for time in second.causes],
            moved=[moved * chunk / late for moved in second.moved],
        )
        return self._prediction(size, recording, longer, extrapolated=True)

    def recording(self, size: int) -> Recording:
        """Only steps of several chunks, which share FIFO slots while small, depend on the size."""
        fitting = self._slot_bytes * self.shape.chunks // size
        per_slot = min(max(fitting, 1), self._longest_step)
        if per_slot not in self._recordings:
            recorder, program = Recorder(costs_on(self._topology)), self._program.expanded()
            if self._slot_bytes:
                slots = self._slots or FIFO_SLOTS[program.header.protocol]
                record_steps(recorder, program, self._slot_bytes, slots, per_slot)
            else:
                record_plan(recorder, program, self._put_flushes)
            self._recordings = {per_slot: recorder.finish()}
        return self._recordings[per_slot]

    @staticmethod
    def stride(recording: Recording, unit: int | None = None) -> tuple[float, float]:
        """The bytes of a chunk in a pass of the slowest loop, and the instructions that they take.

        A loop over m chunks makes m passes in that time. Shorter runs would show the slow loops
        only a part of one pass, and so nothing of how their passes overlap.
        """
        strides = [(unit or own) / length for length, own in recording.loops]
        widest = _WIDEST_RATIO * min(strides, default=0)
        stride = max((each for each in strides if each <= widest), default=inf)
        loops = zip(strides, recording.loop_lengths, strict=True)
        again = sum(max(stride / each - 1, 0) * length for each, length in loops)
        return stride, max(len(recording.tape.code), 1) + again

    def execute(
        self, recording: Recording, chunk: float, unit: int | None = None, traced: int = 0
    ) -> Outcome:
        loops = [Loop(length * chunk, unit or own) for length, own in recording.loops]
        outcome = Outcome(*(NATIVE or engine).run_tape(recording.tape, chunk, loops, traced))
        strands = (recording.strand(number) for number, _ in outcome.stuck)
        if stuck := [strand for strand in strands if strand.peer == ABSENT]:
            raise DeadlockError(
                f"deadlock: {len(stuck)} thread blocks never finish, "
                f"the first being {stuck[0]} of rank {stuck[0].rank}"
            )
        return outcome

    def _prediction(
        self, size: int, recording: Recording, outcome: Outcome, extrapolated: bool = False
    ) -> Prediction:
        launch = self._topology.timing.launch_latency
        parts = [launch, *(time / NANOSECONDS for time in outcome.causes)]
        return Prediction(
            size,
            sum(parts),
            self._bus_factor,
            dict(zip(CAUSES, parts, strict=True)),
            self._busiest(recording.tape, outcome.moved, sum(parts) * NANOSECONDS),
            extrapolated,
        )

    def _busiest(self, tape: Tape, moved: Sequence[float], time: float) -> tuple[BusyLink, ...]:
        busy: dict[int, float] = defaultdict(float)
        for job, amount in zip(tape.jobs, moved, strict=True):
            links, weights, _, _ = tape.paths[job.path]
            for link, weight in zip(links, weights, strict=True):
                busy[link] += amount * weight / tape.capacities[link] / time
        nodes, wires = self._topology.nodes, self._topology.links
        return tuple(
            BusyLink(nodes[wires[link].source].id, nodes[wires[link].target].id, busy[link])
            for link in nsmallest(_BUSIEST_LINKS, busy, lambda link: (-round(busy[link], 6), link))
        )
