"""The static checks of an MSCCL++ plan that depend on the version, the sizes or the cluster."""

from collections.abc import Iterator, Sequence

import numpy as np

from forestcoll_cli.ir.program import Buffer, Opcode, Program, Sizes, Via
from forestcoll_cli.support.units import format_size
from forestcoll_cli.targets.findings import Faults, Findings, Kind
from forestcoll_cli.targets.hardware import NVLINK_BETWEEN_HOSTS, first_misplaced_rank, nic_numbers
from forestcoll_cli.targets.mscclpp.rules import Plan
from forestcoll_cli.targets.mscclpp.wiring import via_name
from forestcoll_cli.targets.runtimes import PlanRuntime
from forestcoll_cli.targets.target import target_of
from forestcoll_cli.topology.model import BoxNumbers
from forestcoll_cli.verify.static.request import check_fit, check_resources
from forestcoll_cli.verify.verdict import Request, Support

_STALE_DATA = (
    "At one size it may leave plain data where at another it polls for packets, and take that for "
    "a flag; keep to one size for each context."
)


def judge_plan(plan: Plan, runtime: PlanRuntime, request: Request) -> Support:
    support, program = Support(runtime, Findings(plan.findings)), plan.program
    if program is None:
        return support
    if plan.absent:
        support.notes.append(
            f"With {program.shape.gpus - len(plan.absent):,} of its {program.shape.gpus:,} ranks, "
            "only static checks are possible. The proof needs a directory with every "
            f"rank's file of this plan; the first that is missing is rank{plan.absent[0]}.json."
        )
    support.notes += plan.notes
    check_fit(program.header, int(program.gpus.blocks.max()), request, support)
    for code, where in plan.first_use.items():
        if code is not Opcode.PWSF and not runtime.multicast_store:
            support.findings.add(Kind.INVALID, f"{where}: this version's loader refuses it")
    support.serve(_sizes(program, runtime, support), request.size)
    if plan.findings or support.wanted is None or support.wanted.max is None:
        return support
    if request.box_of is not None:
        _check_routes(plan, program.period, request.box_of, runtime, support.findings)
    chunks = program.shape.chunks
    least, most = support.wanted.min // chunks, support.wanted.max // chunks
    if least < most and _plain_data_meets_packets(plan, least, most):
        support.notes.append(_STALE_DATA)
    for fault in _wrap_faults(plan, program, runtime, most):
        support.findings.add(Kind.TRAP, fault)
    if Opcode.PWSF in plan.first_use and not runtime.put_flushes:
        support.notes.append("pwsf does not flush on this version; it has been verified as pws.")
    if not plan.absent:
        support.program = program
        check_resources(program, request, support)
    return support


def _sizes(program: Program, runtime: PlanRuntime, support: Support) -> Sizes:
    header = program.header
    multiple = header.shape.chunks * header.alignment
    safe, cause = target_of(runtime).largest_size(program)
    claimed = None if header.max_bytes is None else header.max_bytes // multiple * multiple
    if claimed is None:
        support.notes.append(f"The plan sets no largest size, but above {safe:,} bytes {cause}.")
    elif claimed > safe:
        message = f"max_message_size allows {claimed:,} bytes, but above {safe:,} {cause}"
        support.findings.add(Kind.LIMIT, message)
    return Sizes.within(header.min_bytes, safe if claimed is None else min(claimed, safe), multiple)


def _check_routes(
    plan: Plan, period: int, box_of: Sequence[int], runtime: PlanRuntime, findings: Findings
) -> None:
    host_of = box_of.hosts if isinstance(box_of, BoxNumbers) else box_of
    if runtime.name not in NVLINK_BETWEEN_HOSTS:
        box_of = host_of
    if first_misplaced_rank(box_of) is not None:
        findings.add(Kind.ROUTE, "MSCCL++ needs boxes to be equal runs of consecutive ranks")
        return
    gpus, (listed, peers, via) = len(box_of), plan.wiring.access()
    boxes, nics = np.array(box_of), np.array(nic_numbers(host_of))
    faults = Faults(findings, np.zeros(gpus, bool), "rank {}".format)
    for shift in range(0, gpus, period):
        rank, peer = listed + shift, (peers + shift) % gpus
        leaves = boxes[rank] != boxes[peer]
        message = "it has {} access to rank {}; only ports leave a box"
        wrong = leaves & (via != Via.PORT.value)
        faults.add(wrong, Kind.ROUTE, message, lambda row: via_name(via[row]), peer, of=rank)
        message = "it would reach rank {} through NIC {}; MSCCL++ knows {} a host"
        nic, most = nics[rank], runtime.nics_per_box
        faults.add(leaves & (nic >= most), Kind.ROUTE, message, peer, nic, most, of=rank)


def _plain_data_meets_packets(plan: Plan, least: int, most: int) -> bool:
    """Both move with the size of a chunk, and packets lie at twice their offset."""
    if len(plan.scratch) < 2:
        return False
    plain, packets = plan.scratch[Buffer.SCRATCH], plan.scratch[Buffer.PACKETS]
    return plain[0] * least < 2 * packets[1] * most and 2 * packets[0] * least < plain[1] * most


def _wrap_faults(plan: Plan, program: Program, runtime: PlanRuntime, chunk: int) -> Iterator[str]:
    """With chunks of up to so many bytes."""
    header, scratch = program.header, np.delete(program.gpus.scratch_chunks, plan.absent)
    if not header.shares_scratch or not scratch.any():
        return
    total = runtime.shared_scratch_bytes // (1 + header.double_scratch)
    slot = -(-total // (int(scratch.max()) * header.alignment)) * header.alignment
    longest = max((chunks for _, chunks in plan.pipelines), default=1)
    if chunk * longest <= slot:
        return
    threshold = format_size(slot // longest * header.shape.chunks)
    when = f"above {threshold}, where shared scratch wraps around"
    yield from (f"{when}: {finding.message}" for finding in plan.wrap_faults)
    for unit, _ in sorted(plan.pipelines):
        if slot % unit:
            yield f"{when}: unit_size {unit:,} does not divide the slot of {slot:,} bytes"
    if scratch.min() < scratch.max():
        yield f"{when}: ranks with different scratch_chunks disagree on where the slots are"
