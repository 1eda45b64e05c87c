"""Checks that a launch of a plan waits for exactly as many signals as it sends."""

from collections.abc import Iterable
from math import lcm

import numpy as np

from forestcoll_cli.ir.program import Program, Sizes
from forestcoll_cli.support.units import format_size
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Finding, Findings, Kind
from forestcoll_cli.targets.resolved import Extent, Resolved

_MOST_LEAD = 64


def check_counts(program: Program, sizes: Sizes) -> list[Finding]:
    resolved = Resolved(program)
    return count_faults(resolved, sizes, sample_sizes(resolved, sizes, 0))


def sample_sizes(resolved: Resolved, sizes: Sizes, slot: int) -> list[int]:
    """Sizes at which slices are cut unevenly, credits run out and shared scratch wraps."""
    program, extents, uses = resolved.program, resolved.extents, resolved.uses
    largest, grain = sizes.largest, program.header.alignment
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
    chunks = {min(max(round_up(chunk, grain), least), most) for chunk in chunks}
    if slot and set(extents) == {Extent(1, 0, 1, unit)}:
        # A full last pass covers a short one, which would cut every slot into slivers.
        chunks = {round_up(chunk, unit) if chunk > slot else chunk for chunk in chunks}
    return sorted(chunk * program.shape.chunks for chunk in chunks)


def count_faults(resolved: Resolved, sizes: Sizes, samples: Iterable[int]) -> list[Finding]:
    """Counters are never reset, so a launch must take exactly what it posts."""
    uses, sections, findings = resolved.uses, resolved.sections, Findings()
    for size in (sizes.min, *samples, sizes.largest):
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


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
