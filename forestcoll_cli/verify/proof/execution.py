"""Executes one launch of a Program symbolically."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Opcode, Program
from forestcoll_cli.support.columns import Column
from forestcoll_cli.support.native import load_native
from forestcoll_cli.targets.resolved import Resolved
from forestcoll_cli.targets.runtimes import FIFO_SLOTS, Runtime
from forestcoll_cli.targets.target import target_of
from forestcoll_cli.verify.proof.cells import Launch, Layout
from forestcoll_cli.verify.proof.event_trace import TRAITS, FlatProgram, Trace, Trait
from forestcoll_cli.verify.proof.happens_before import HappensBefore
from forestcoll_cli.verify.proof.interpreter import interpret_in_python

_native = load_native("verify")
interpret: Callable[[FlatProgram], Sequence[Column]] = (
    _native.interpret if _native else interpret_in_python
)


class Semantics(NamedTuple):
    """All that a runtime decides of how a Program runs. Where it is equal, one proof serves."""

    slot_bytes: int
    """The payload of one FIFO slot. Zero if there are no FIFOs."""
    shared_scratch_bytes: int
    put_flushes: bool

    @classmethod
    def of(cls, runtime: Runtime, program: Program) -> "Semantics":
        target = target_of(runtime)
        return cls(
            target.slot_bytes(program.header.protocol),
            runtime.limits.shared_scratch_bytes,
            target.put_flushes or Opcode.PWSF not in program.ops.code,
        )


class Execution:
    def __init__(self, resolved: Resolved, runtime: Semantics, launch: Launch) -> None:
        self.resolved, self.program, self.launch = resolved, resolved.program, launch
        self.runtime, self.layout = runtime, Layout(resolved, launch)
        tables = interpret(self._flatten())
        kinds = zip(Trace.__annotations__.values(), tables, strict=True)
        self.trace = Trace(*(kind(*rows.T) for kind, rows in kinds))
        period = self.program.period
        owners = [np.arange(period), self.program.rank_of_block, resolved.counters.sender]
        self.order = HappensBefore(
            tables[0], np.concatenate(owners, dtype=np.int32), period, resolved.turns
        )

    def _flatten(self) -> FlatProgram:
        program, resolved, layout = self.program, self.resolved, self.layout
        ops, operands, traits = program.ops, program.operands, np.array(TRAITS)
        if not self.runtime.put_flushes:
            traits[Opcode.PWSF] -= Trait.FLUSHES
        return FlatProgram(
            program.first_block,
            program.first_op,
            program.first_operand,
            ops.code,
            ops.via,
            operands.role,
            operands.rank,
            operands.buffer,
            layout.index,
            operands.chunks,
            resolved.reference,
            layout.first_window,
            layout.windows.ravel(),
            layout.bases.ravel(),
            layout.strides,
            resolved.shifts,
            resolved.credits(),
            traits,
            layout.cells,
            layout.first_scratch,
            resolved.turns,
            FIFO_SLOTS[program.header.protocol] if self.runtime.slot_bytes else 0,
            self.launch.chunks_per_slot,
        )

    def place(self, transfer: int, turn: int = 0) -> str:
        transfers = self.trace.transfers
        return self.resolved.place(transfers.op[transfer], transfers.iteration[transfer], turn)

    def maker(self, value: int, turn: int = 0) -> str:
        """The place of the transfer that makes a value."""
        return self.place(self.trace.values.transfer[value], turn)

    def writer(self, cell: int) -> str:
        return self.maker(self.trace.cells.value[cell], self.trace.cells.turn[cell])
