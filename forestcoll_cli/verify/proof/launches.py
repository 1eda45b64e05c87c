"""Checks that a launch keeps clear of the caller's work around it, and of the next launch."""

from collections import defaultdict
from functools import cache, reduce
from operator import or_

import numpy as np

from forestcoll_cli.ir.program import Buffer, Role
from forestcoll_cli.support.columns import Column, Mask, run_starts
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Findings, Kind
from forestcoll_cli.verify.proof.event_trace import NEVER, THREADS, Conflicts, Hazard
from forestcoll_cli.verify.proof.execution import Execution
from forestcoll_cli.verify.proof.happens_before import ANY_HOPS

ONE_SIZE = (
    "Scratch is protected from the next launch only chunk by chunk, so launches of different "
    "sizes on the same allocations need a synchronisation of all ranks between them."
)

_EXAMINED = 64
_EVENTS_WORTH_A_SWEEP = 1 << 20


def check_callers_buffers(run: Execution, findings: Findings) -> None:
    """A peer or a port may touch a rank's input and output only while its kernel runs."""
    order, exposures, transfers = run.order, run.trace.exposures, run.trace.transfers
    operands, transfer = run.program.operands, exposures.transfer
    turn, owner = np.divmod(operands.rank[exposures.operand], run.program.period)
    writes = operands.role[exposures.operand] == Role.TARGET

    def report(kind: Kind, row: int, problem: str) -> None:
        operand = exposures.operand[row]
        chunk = f"{Buffer(operands.buffer[operand]).name.lower()} chunk {operands.index[operand]}"
        access = f"{'writes' if writes[row] else 'reads'} {chunk} of rank {operands.rank[operand]}"
        findings.add(kind, f"{run.place(transfer[row])} {access} {problem}")

    entries = order.claims(owner, turn, transfers.since[transfer])
    rows = np.flatnonzero(~order.plainly_hold(entries, False))
    entries = order.claims(owner[rows], turn[rows], transfers.start[transfer[rows]])
    for row in rows[order.broken(entries, False)][:MOST_OF_A_KIND]:
        report(Kind.ENTRY, row, "before hearing that its kernel has started")
    rows = np.flatnonzero(~_plainly_over(run, transfer, operands.rank[exposures.operand], writes))
    exits = order.claims(transfers.end[transfer], -turn, order.exits[owner])
    rows = rows[order.broken(exits[rows], writes[rows])][:_EXAMINED]
    unordered = rows[order.broken(exits[rows], False)]
    for row in rows.tolist():
        if row in unordered or not writes[row]:
            report(Kind.EXIT, row, "and that rank's kernel can end before it is done")
        else:
            problem = "and only a relaxed signal, which publishes no writes, says it is done"
            report(Kind.RELAXED, row, problem)


def check_barrier(run: Execution, findings: Findings) -> None:
    """Counts balance in each launch, so a signal never stands in for a later launch's."""
    started, everyone = run.order.started_before(), (1 << run.program.shape.gpus) - 1
    for rank, end in enumerate(run.order.exits):
        if unheard := everyone & ~started[end]:
            late = (unheard & -unheard).bit_length() - 1
            message = f"rank {rank} can leave the barrier before rank {late} has entered it"
            findings.add(Kind.RESULT, message)


def check_scratch(run: Execution, findings: Findings) -> list[str]:
    """A cell is safe if some kernel both ends after its last use and, in the launch that uses it
    next, starts before its first. Returns notes."""
    carried, transfer = run.trace.carried, run.trace.values.transfer
    alike = transfer[carried.earlier], transfer[carried.later], carried.turn, carried.hazard
    carried = carried[
        run_starts(
            *alike, run.trace.cells.first_turn[carried.cell], run.layout.owners(carried.cell)
        )
    ]
    owners = run.layout.owners(carried.cell)
    unsafe = owners[~_plainly_safe(run, carried, not findings)]
    doubtful = np.bincount(unsafe, minlength=run.program.period)[owners] > 0
    if not doubtful.any() or (findings and len(run.trace.events) > _EVENTS_WORTH_A_SWEEP):
        return []
    return _check_against_every_kernel(run, carried[doubtful], findings)


def _plainly_safe(run: Execution, carried: Conflicts, is_right: bool) -> Mask:
    """Tries the one kernel that is likeliest to protect each cell."""
    order, program = run.order, run.program
    transfers, transfer_of = run.trace.transfers, run.trace.values.transfer
    last, period = transfer_of[carried.earlier], program.period
    user, port = run.program.rank_of_block[transfers.block[last]], transfers.port[last]
    if program.header.double_scratch:
        # Where every output depends on every input, a whole launch lies between any two kernels.
        shape = program.shape
        hears_all = (
            shape.is_regular and shape.collective.moves_data and not shape.collective.has_root
        )
        safe: Mask = np.full(len(carried), is_right and hears_all)
        guard: Column = user.copy()
        guard[port != THREADS] = run.resolved.counters.receiver[port[port != THREADS]]
    else:
        owner, first_turn = (
            run.layout.owners(carried.cell),
            run.trace.cells.first_turn[carried.cell],
        )
        entries = order.claims(owner, -first_turn, transfers.since[transfer_of[carried.later]])
        safe = order.plainly_hold(entries, False, ANY_HOPS)
        guard = (owner - (first_turn + carried.turn) * period) % program.shape.gpus
    return safe & _plainly_over(run, last, guard, carried.hazard & Hazard.EARLIER_WRITES > 0)


def _plainly_over(run: Execution, transfer: Column, rank: Column, writes: Mask) -> Mask:
    """Whether each transfer is over when that rank's kernel ends. False means unknown."""
    order, transfers, period = run.order, run.trace.transfers, run.program.period
    block = transfers.block[transfer]
    is_own = run.program.rank_of_block[block] == rank
    over: Mask = is_own & (transfers.port[transfer] == THREADS)
    rows = np.flatnonzero(~over)
    turn, listed = np.divmod(rank[rows], period)
    # A block usually waits for its own puts, and is less to search than its whole kernel.
    block_ends = run.trace.events.far[-period - len(run.program.blocks) :]
    ends = np.where(is_own[rows], block_ends[block[rows]], order.exits[listed])
    claims = order.claims(transfers.end[transfer[rows]], -turn, ends)
    over[rows] = order.plainly_hold(claims, writes[rows], ANY_HOPS)
    return over


def _check_against_every_kernel(
    run: Execution, carried: Conflicts, findings: Findings
) -> list[str]:
    order, program, transfers = run.order, run.program, run.trace.transfers
    started, ending = order.started_before(), cache(order.ending_after)
    exits = order.exits.tolist()
    heard = [order.turned(started[end], t) for t in range(run.resolved.turns) for end in exits]

    @cache
    def a_launch_earlier(ranks: int) -> int:
        return reduce(or_, (known for rank, known in enumerate(heard) if ranks >> rank & 1), 0)

    firsts, lasts = (run.trace.values.transfer[v] for v in (carried.later, carried.earlier))
    first_turn = run.trace.cells.first_turn[carried.cell]
    columns = (
        run.layout.owners(carried.cell),
        transfers.start[firsts],
        first_turn,
        transfers.end[lasts],
        first_turn + carried.turn,
        carried.hazard & Hazard.EARLIER_WRITES,
    )
    guards: dict[int, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
    for row, (owner, start, turn, end, last_turn, writes) in enumerate(
        np.transpose(columns).tolist()
    ):
        before = order.turned(started[start], turn)
        before = a_launch_earlier(before) if program.header.double_scratch else before
        after = 0 if end == NEVER else order.turned(ending(bool(writes))[end], last_turn)
        if not before & after and findings.has_room_for(Kind.ENTRY):
            cell, last = run.layout.describe(carried.cell[row]), run.place(lasts[row], last_turn)
            message = f"can write {cell} while {last} of an earlier launch still uses it"
            findings.add(Kind.ENTRY, f"{run.place(firsts[row], turn)} {message}")
        guards[owner][0].add(before)
        guards[owner][1].add(after)
    any_size = all(a & b for befores, afters in guards.values() for a in befores for b in afters)
    return [] if any_size else [ONE_SIZE]
