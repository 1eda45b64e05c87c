"""Executes one launch of a Program symbolically."""

from collections.abc import Callable, Sequence

import numpy as np

from forestcoll_cli.ir.program import Opcode
from forestcoll_cli.support.columns import Column
from forestcoll_cli.support.native import load_native
from forestcoll_cli.targets.runtimes import FIFO_SLOTS, PlanRuntime, Runtime
from forestcoll_cli.verify.proof.cells import Launch, Layout
from forestcoll_cli.verify.proof.event_trace import TRAITS, Tape, Trace, Trait
from forestcoll_cli.verify.proof.happens_before import Order
from forestcoll_cli.verify.proof.interpreter import interpret_in_python
from forestcoll_cli.verify.proof.operands import Resolved

_native = load_native("verify")
interpret: Callable[[Tape], Sequence[Column]] = (
    _native.interpret if _native else interpret_in_python
)


class Execution:
    def __init__(self, resolved: Resolved, runtime: Runtime, launch: Launch) -> None:
        self.resolved, self.program, self.launch = resolved, resolved.program, launch
        self.layout = Layout(resolved, launch)
        tables = interpret(self.tape(runtime))
        kinds = zip(Trace.__annotations__.values(), tables, strict=True)
        self.trace = Trace(*(kind(*rows.T) for kind, rows in kinds))
        period = self.program.period
        owners = [np.arange(period), resolved.rank_of_block, resolved.counters.sender]
        self.order = Order(
            tables[0], np.concatenate(owners, dtype=np.int32), period, resolved.turns
        )

    def tape(self, runtime: Runtime) -> Tape:
        program, resolved, layout = self.program, self.resolved, self.layout
        ops, operands, traits = program.ops, program.operands, np.array(TRAITS)
        is_plan = isinstance(runtime, PlanRuntime)
        if isinstance(runtime, PlanRuntime) and not runtime.put_flushes:
            traits[Opcode.PWSF] -= Trait.FLUSHES
        return Tape(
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
            0 if is_plan else FIFO_SLOTS[program.header.protocol],
            self.launch.chunks_per_slot,
        )

    def place(self, transfer: int, turn: int = 0) -> str:
        transfers = self.trace.transfers
        return self.resolved.place(transfers.op[transfer], transfers.lap[transfer], turn)

    def maker(self, value: int, turn: int = 0) -> str:
        """The place of the transfer that makes a value."""
        return self.place(self.trace.values.transfer[value], turn)

    def writer(self, cell: int) -> str:
        return self.maker(self.trace.cells.value[cell], self.trace.cells.turn[cell])
