"""Checks that conflicting accesses are ordered, and so are the uses of each counter."""

import numpy as np

from forestcoll_cli.support.columns import Column, Mask, distinct_rows
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Findings, Kind
from forestcoll_cli.verify.proof.event_trace import NEVER, THREADS, Conflicts, Hazard
from forestcoll_cli.verify.proof.execution import Execution
from forestcoll_cli.verify.proof.values import Dataflow

_EXAMINED = 64
_CONFLICTS_PER_BATCH = 1 << 22


def check_handovers(run: Execution, findings: Findings) -> None:
    """Counts carry no identity. The k-th take is matched with the k-th post, which holds in every
    execution only if the posts are ordered and so are the takes."""
    uses, place = run.trace.handovers, run.resolved.place
    for row in run.order.broken(run.order.claims(uses.earlier, 0, uses.later), False)[:_EXAMINED]:
        first = place(uses.earlier_op[row], uses.earlier_iteration[row])
        both = f"{first} and {place(uses.later_op[row], uses.later_iteration[row])}"
        if uses.earlier[row] == NEVER:
            findings.add(Kind.PAIRING, f"{both} differ in num_threadblocks")
            continue
        counter = uses.counter[row]
        shared = f"barrier {~counter}" if counter < 0 else run.resolved.counters.describe(counter)
        message = f"{both} use {shared} in either order, and counts carry no identity"
        findings.add(Kind.AMBIGUOUS, message)


def check_races(run: Execution, dataflow: Dataflow, findings: Findings) -> None:
    conflicts, order, transfers = run.trace.conflicts, run.order, run.trace.transfers
    for row in np.flatnonzero(conflicts.hazard == Hazard.SECOND_PACKET)[:MOST_OF_A_KIND]:
        earlier, later = _places(run, conflicts, row)
        findings.add(
            Kind.RACE,
            f"{earlier} and {later} both write {run.layout.describe(conflicts.cell[row])}; "
            "a launch has one flag, so a reader cannot tell their packets apart",
        )
    doubtful = [conflicts[:0]]
    for first in range(0, len(conflicts), _CONFLICTS_PER_BATCH):
        batch = conflicts[first : first + _CONFLICTS_PER_BATCH]
        rows = np.flatnonzero((batch.hazard != Hazard.SECOND_PACKET) & ~dataflow.orders(batch))
        # Most are ordered by the time of their block's last sync, and those share one search.
        claims, strong = _claims(run, batch, transfers.since)
        doubtful.append(batch[rows[~order.plainly_hold(claims[rows], strong[rows])]])
    conflicts = Conflicts.concatenate(doubtful)
    races = conflicts[order.broken(*_claims(run, conflicts, transfers.start))]
    ops = (transfers.op[run.trace.values.transfer[value]] for value in (races.earlier, races.later))
    races = races[np.sort(distinct_rows(*ops))[:_EXAMINED]]
    unordered = order.broken(_claims(run, races, transfers.start)[0], False)
    for row in range(len(races)):
        earlier, later = _places(run, races, row)
        hazard, cell = races.hazard[row], run.layout.describe(races.cell[row])
        did, does = _verb(hazard & Hazard.EARLIER_WRITES), _verb(hazard & Hazard.LATER_WRITES)
        both = f"{earlier} {did} {cell} and {later} {does} it"
        if row in unordered or hazard == Hazard.LATER_WRITES:
            findings.add(Kind.RACE, f"{both}; {_cause(run, races, row)}")
        else:
            cause = "only relaxed signals or packets order them, and those publish no writes"
            findings.add(Kind.RELAXED, f"{both}; {cause}")


def _claims(run: Execution, conflicts: Conflicts, starts: Column) -> tuple[Column, Mask]:
    transfer = run.trace.values.transfer
    ends = run.trace.transfers.end[transfer[conflicts.earlier]]
    claims = run.order.claims(ends, conflicts.turn, starts[transfer[conflicts.later]])
    return claims, conflicts.hazard & Hazard.EARLIER_WRITES > 0


def _places(run: Execution, conflicts: Conflicts, row: int) -> tuple[str, str]:
    return run.maker(conflicts.earlier[row], conflicts.turn[row]), run.maker(conflicts.later[row])


def _cause(run: Execution, races: Conflicts, row: int) -> str:
    pair = run.trace.values.transfer[[races.earlier[row], races.later[row]]]
    both = run.trace.transfers[pair]
    if races.turn[row] or both.block[0] != both.block[1]:
        return "nothing orders them"
    if both.op[0] == both.op[1] and both.iteration[0] == both.iteration[1]:
        return "its operands overlap"
    if both.port[0] != THREADS:
        return "a put is only queued, until a flush or a reply from the receiver"
    return "different threads do so, with no nop between them"


def _verb(writes: int) -> str:
    return "writes" if writes else "reads"
