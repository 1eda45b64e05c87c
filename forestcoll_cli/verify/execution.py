"""Executes one launch of a Program symbolically, and checks all that it shows."""

from typing import NamedTuple

from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.targets.program import Launch, Program
from forestcoll_cli.verify.deadlock import explain_deadlock
from forestcoll_cli.verify.launches import Boundaries
from forestcoll_cli.verify.machine import Machine
from forestcoll_cli.verify.results import Results


class Outcome(NamedTuple):
    findings: tuple[Finding, ...]
    notes: list[str]


def execute_launch(program: Program, launch: Launch, root: int) -> Outcome:
    """The Program must have passed the static checks."""
    findings = Findings()
    machine = Machine(program, launch, findings)
    results = Results(program.shape, root, machine.layout, machine.memory)
    results.load_inputs()
    stuck = machine.run()
    machine.counters.report(findings)
    machine.memory.report_races()
    if stuck:
        findings.add(Kind.DEADLOCK, explain_deadlock(program, stuck))
        return Outcome(tuple(findings), [])
    notes = results.check(launch.in_place, findings)
    # Blocks that share nothing but FIFOs touch only their own GPU's memory.
    if not program.fifo_slots:
        boundaries = Boundaries(machine, findings)
        boundaries.check_callers_buffers()
        if program.shape.collective == "barrier":
            boundaries.check_barrier()
        notes += boundaries.check_scratch(program.double_scratch)
    return Outcome(tuple(findings), notes)
