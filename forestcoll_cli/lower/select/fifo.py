"""Selects steps for a runtime whose connections are FIFOs. Each step is a task of its own."""

from dataclasses import replace

import numpy as np

from forestcoll_cli.ir.program import Opcode, Role
from forestcoll_cli.ir.schedule import Medium
from forestcoll_cli.lower.code import Code, Dependencies, Phase, Side, Tasks
from forestcoll_cli.lower.select.dataflow import Accesses, Dataflow
from forestcoll_cli.lower.select.selector import Op, Selector
from forestcoll_cli.support.columns import group_numbers, occurrences


class FifoSelector(Selector):
    def select(self, sums_on_receipt: bool) -> Code:
        rows, row = self.rows, np.arange(len(self.rows))
        is_local, reduces = rows.medium == Medium.LOCAL, rows.reduces == 1
        sent, apart = row[~is_local], row[reduces & (not sums_on_receipt)]
        sums = group_numbers(rows.chunk[apart], rows.hub[apart])
        tasks = [
            self.tasks(
                row, rows.receiver, self.round, np.where(is_local, Side.BOTH, Side.RECEIVER)
            ),
            self.tasks(sent, rows.sender[sent], self.round[sent], Side.SENDER),
            replace(self.tasks(apart, rows.hub[apart], self.summed[apart], Side.ADDER), block=sums),
        ]
        receiving = Accesses(row, self.round, rows.receiver, rows.chunk, rows.count)
        sending = replace(receiving[sent], task=len(row) + row[: len(sent)], rank=rows.sender[sent])
        writing = receiving[row]
        writing.task[apart] = len(row) + len(sent) + row[: len(apart)]
        writing.time[apart] = self.summed[apart]
        dataflow = Dataflow(self.buffers, writing, reduces, self.period)

        self.emit(Op(sending, Phase.SEND, Opcode.S), Role.SOURCE, dataflow.read(sending))
        stores = ~reduces & ~is_local
        self.emit(
            Op(receiving[stores], Phase.UNLOAD, Opcode.R), Role.TARGET, dataflow.homes[stores]
        )
        for code, chosen in ((Opcode.COPY, is_local), (Opcode.RRC, reduces & sums_on_receipt)):
            at = receiving[chosen]
            self.move(Op(at, Phase.UNLOAD, code), dataflow.read(at), dataflow.homes[chosen])

        # The first addend can land where the sum will be, unless the GPU's own is there.
        arriving, adding, home = receiving[apart], writing[apart], dataflow.homes[apart]
        own = self.buffers.input(adding.chunk)
        is_staged = (occurrences(sums) > 0) | home.matches(own)
        landing, addend = home[row[: len(apart)]], own
        slots = self.staging(arriving.task[is_staged], adding.task[is_staged])
        for places in (landing, addend):
            places.buffer[is_staged], places.index[is_staged] = slots.buffer, slots.index
        self.emit(Op(arriving, Phase.UNLOAD, Opcode.R), Role.TARGET, landing)
        self.emit(add := Op(adding, Phase.UNLOAD, Opcode.RE), Role.SOURCE, home)
        self.move(add, addend, home)

        rank, chunk = self.kept(dataflow)
        self.keep(sum(map(len, tasks)) + np.arange(len(rank)), rank, chunk)
        return self.code(
            Tasks.concatenate([*tasks, Tasks.of_copies(rank, -1)]),
            self.messages(sending, receiving[sent]),
            Dependencies.concatenate([dataflow.dependencies, Dependencies(apart, adding.task)]),
            dataflow.scratch_chunks,
        )
