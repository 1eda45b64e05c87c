"""Proves a Program right for a range of sizes, by executing a few launches symbolically."""

from collections.abc import Iterable
from math import lcm
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Program, Sizes
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import format_size
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Finding, Findings, Kind
from forestcoll_cli.targets.runtimes import PlanRuntime, Runtime, XmlRuntime
from forestcoll_cli.verify.proof import launches, races
from forestcoll_cli.verify.proof.cells import Launch, OverBudgetError, wrapping_slot
from forestcoll_cli.verify.proof.deadlock import explain_deadlock
from forestcoll_cli.verify.proof.execution import Execution
from forestcoll_cli.verify.proof.induction import induction_for
from forestcoll_cli.verify.proof.operands import Extent, Resolved
from forestcoll_cli.verify.proof.period import folded
from forestcoll_cli.verify.proof.results import Results, check_initialised
from forestcoll_cli.verify.proof.values import Dataflow

SAMPLED = (
    "How this plan runs depends on the size, so it was executed at a sample of sizes; "
    "name a size to have exactly that one executed."
)

_MOST_LEAD = 64
_MANY_OPS = 20_000


class TooLargeError(InputError):
    """Executing a launch would cost far more than the size of the file warrants."""


class Proof(NamedTuple):
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    checked_sizes: tuple[int, ...]
    complete: bool
    """Whether what was executed stands for every size."""


class _Outcome(NamedTuple):
    size: int
    findings: Findings
    notes: list[str]
    contended: set[int]
    """The counters whose uses are not all in program order."""


def prove(program: Program, runtime: Runtime, sizes: Sizes, *, in_place: bool, root: int) -> Proof:
    """The Program must have passed the static checks. Raises TooLargeError."""
    if len(program.ops) > _MANY_OPS and (listed := folded(program)):
        short_cut = prove(listed, runtime, sizes, in_place=in_place, root=root)
        # Faults are sought again among all ranks, where messages can name each as the file does.
        if not short_cut.findings:
            return short_cut
    resolved = Resolved(program)
    if isinstance(runtime, XmlRuntime):
        fills = _fifo_launches(resolved, runtime, sizes, in_place)
        return _summary(_outcomes(resolved, runtime, fills, root), complete=True)
    slot = wrapping_slot(resolved, runtime, _largest(sizes))
    samples = _sample_sizes(resolved, sizes, slot)
    if faults := _count_faults(resolved, sizes, samples):
        return Proof(tuple(faults), (), (), complete=False)
    if proof := _prove_by_induction(
        resolved, runtime, sizes, Launch(sizes.min, in_place, slot), root
    ):
        return proof
    real = [Launch(size, in_place, wrapping_slot(resolved, runtime, size)) for size in samples]
    is_uniform = all(not extent.unit and extent.members == 1 for extent in resolved.extents)
    return _summary(_outcomes(resolved, runtime, real, root), is_uniform or sizes.min == sizes.max)


def check_counts(program: Program, sizes: Sizes) -> list[Finding]:
    """The part of a plan's proof that needs no execution."""
    resolved = Resolved(program)
    return _count_faults(resolved, sizes, _sample_sizes(resolved, sizes, 0))


def _prove_by_induction(
    resolved: Resolved, runtime: PlanRuntime, sizes: Sizes, launch: Launch, root: int
) -> Proof | None:
    """None if the argument does not apply, or finds faults that may be its own doing."""
    unit, largest = int(resolved.sections.unit.max(initial=0)), _largest(sizes)
    try:
        induction = induction_for(resolved, launch) if unit else None
    except OverBudgetError:
        return None
    if induction is None:
        return None
    one_pass = unit * resolved.program.shape.chunks
    chunk = largest // resolved.program.shape.chunks
    has_second = any(0 < each.unit < chunk * each.chunks for each in resolved.extents)
    abstract = [
        launch._replace(size=min(_round_up(n * one_pass, sizes.multiple), largest), passes=n)
        for n in (induction.passes if has_second else (1,))
    ]
    outcomes = _outcomes(resolved, runtime, abstract, root)
    if any(outcome.findings for outcome in outcomes):
        return _summary(outcomes, complete=True) if induction.is_exact else None
    if any(not outcome.contended.isdisjoint(induction.primed) for outcome in outcomes):
        return None
    return _summary(outcomes, complete=True)


def _fifo_launches(
    resolved: Resolved, runtime: XmlRuntime, sizes: Sizes, in_place: bool
) -> list[Launch]:
    """The largest size needs the most FIFO slots; the smallest shows what a deadlock would hide."""
    header = resolved.program.header
    filling = runtime.slot_bytes[header.protocol] * header.shape.chunks
    longest = max((extent.chunks for extent in resolved.extents), default=1)
    ends = sizes.min, max(sizes.min, filling) if sizes.max is None else sizes.max
    fills = {min(max(filling // size, 1), longest): size for size in ends}
    return [Launch(size, in_place, chunks_per_slot=chunks) for chunks, size in fills.items()]


def _sample_sizes(resolved: Resolved, sizes: Sizes, slot: int) -> list[int]:
    """Sizes at which slices are cut unevenly, credits run out and shared scratch wraps."""
    program, extents, uses = resolved.program, resolved.extents, resolved.uses
    largest, grain = _largest(sizes), program.header.alignment
    slices = lcm(*(extent.members for extent in extents))
    chunks = {grain * (slices + extra) for extra in (0, min(1, slices - 1), slices // 2)}
    if unit := max((extent.unit for extent in extents), default=0):
        sections = resolved.sections
        outside = uses.surplus * ((sections.unit == 0) & (sections.after == 0))[uses.section]
        leads = [np.abs(np.bincount(uses.counter, outside)).max(initial=0)]
        lead = int(max(leads + [value for _, _, value in program.credits]))
        enough = (3 + min(lead, _MOST_LEAD)) * unit
        chunks |= {enough, enough + unit // 2, slot + enough}
        chunks.add(enough // int(sections.chunks.max()))
    least, most = sizes.min // program.shape.chunks, largest // program.shape.chunks
    chunks = {min(max(_round_up(chunk, grain), least), most) for chunk in chunks}
    if slot and set(extents) == {Extent(1, 0, 1, unit)}:
        # A full last pass covers a short one, which would cut every slot into slivers.
        chunks = {_round_up(chunk, unit) if chunk > slot else chunk for chunk in chunks}
    return sorted(chunk * program.shape.chunks for chunk in chunks)


def _count_faults(resolved: Resolved, sizes: Sizes, samples: Iterable[int]) -> list[Finding]:
    """Counters are never reset, so a launch must take exactly what it posts."""
    uses, sections, findings = resolved.uses, resolved.sections, Findings()
    for size in (sizes.min, *samples, _largest(sizes)):
        chunk = size // resolved.program.shape.chunks
        passes = np.maximum(-(-sections.chunks * chunk // np.maximum(sections.unit, 1)), 1)
        totals = np.bincount(uses.counter, uses.surplus * passes[uses.section]).astype(int)
        at = f" at {format_size(size)}" if sections.unit.any() else ""
        for sign, kind, excess in (
            (1, Kind.LEFTOVER, f"posts than takes{at}, which the next launch inherits"),
            (-1, Kind.DEADLOCK, f"takes than posts{at}"),
        ):
            for counter in np.flatnonzero(totals * sign > 0)[:MOST_OF_A_KIND]:
                op = uses.op[(uses.counter == counter) & (uses.surplus * sign > 0)].min()
                gets = f"{resolved.counters.describe(counter)} gets {abs(totals[counter])} more"
                findings.add(kind, f"{resolved.place(op)}: {gets} {excess}")
        if findings:
            break
    return list(findings)


def _outcomes(
    resolved: Resolved, runtime: Runtime, wanted: list[Launch], root: int
) -> list[_Outcome]:
    outcomes = []
    for launch in wanted:
        outcomes.append(outcome := _Outcome(launch.size, Findings(), [], set()))
        try:
            _check(Execution(resolved, runtime, launch), root, outcome, runtime)
        except (OverBudgetError, MemoryError):
            if not outcome.findings:
                raise TooLargeError(
                    f"at {format_size(launch.size)} it has too many chunks or passes to execute; "
                    "try a smaller size"
                ) from None
        if outcome.findings and len(resolved.program.ops) > _MANY_OPS:
            break
    return outcomes


def _check(run: Execution, root: int, outcome: _Outcome, runtime: Runtime) -> None:
    _, findings, notes, contended = outcome
    dataflow = Dataflow(run, root)
    contended.update(run.trace.handovers.counter.tolist())
    check_initialised(run, dataflow, findings)
    if len(run.trace.stalls):
        findings.add(Kind.DEADLOCK, explain_deadlock(run))
    else:
        notes += Results(run, dataflow, root, findings).check()
    run.order.has_faults = bool(findings)
    races.check_handovers(run, findings)
    races.check_races(run, dataflow, findings)
    # Blocks that share nothing but FIFOs touch only their own GPU's memory.
    if isinstance(runtime, PlanRuntime) and not len(run.trace.stalls):
        launches.check_callers_buffers(run, findings)
        if run.program.shape.collective == "barrier":
            launches.check_barrier(run, findings)
        notes += launches.check_scratch(run, findings)


def _summary(outcomes: list[_Outcome], complete: bool) -> Proof:
    findings, seen, notes = Findings(), set(), {} if complete else {SAMPLED: None}
    for outcome in outcomes:
        for finding in outcome.findings:
            if finding not in seen:
                seen.add(finding)
                always = all(finding in other.findings for other in outcomes)
                prefix = "" if always else f"at {format_size(outcome.size)}: "
                findings.add(finding.kind, prefix + finding.message)
        notes |= dict.fromkeys(outcome.notes)
    checked = sorted({outcome.size for outcome in outcomes})
    return Proof(tuple(findings), tuple(notes), tuple(checked), complete)


def _largest(sizes: Sizes) -> int:
    if sizes.max is None:
        raise ValueError("a plan has a largest size, where its offsets would overflow")
    return sizes.max


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
