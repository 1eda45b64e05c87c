"""The static checks of an MSCCL++ plan, for each version."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import count, islice
from math import ceil
from typing import BinaryIO, NamedTuple

from forestcoll_cli.errors import InputError
from forestcoll_cli.parallel import ordered_map
from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.targets.hardware import NVLINK_BETWEEN_HOSTS, first_misplaced_rank, nic_numbers
from forestcoll_cli.targets.mscclpp import document
from forestcoll_cli.targets.mscclpp.read import PlanReader
from forestcoll_cli.targets.program import Buffer, Gpu, Launch, Shape, Sizes
from forestcoll_cli.targets.runtimes import PlanRuntime
from forestcoll_cli.topology.model import Seating
from forestcoll_cli.topology.traffic import Traffic
from forestcoll_cli.units import format_size
from forestcoll_cli.verify.census import Census
from forestcoll_cli.verify.fit import check_fit, check_request
from forestcoll_cli.verify.trials import SAMPLED, passes_touch, trial_chunk_sizes
from forestcoll_cli.verify.verdict import IN_PLACE, OUT_OF_PLACE, Request, Support, Survey

FORMAT = "mscclpp-json"
_log = logging.getLogger(__name__)
_STALE_DATA = (
    "At one size it may leave plain data where at another it polls for packets, and take that for "
    "a flag; keep to one size for each context."
)
_BATCH = 8
_WORTH_PROCESSES = 16 << 20


class _Reading(NamedTuple):
    plan: PlanReader
    census: Census
    kept: list[Gpu]
    """Empty unless the plan is to be executed."""


def survey_plan(stream: BinaryIO, runtimes: Sequence[PlanRuntime], request: Request) -> Survey:
    try:
        try:
            return _survey(_read_by_line(stream, runtimes[0], request), runtimes, request)
        except document.OtherLayoutError:
            stream.seek(0)
        header, listed = document.parse_whole(stream, request.name)
        return _survey(_read(header, listed, runtimes[0], request), runtimes, request)
    except document.MalformedError as error:
        raise InputError(str(error), request.name) from None


def _read(
    header: document.Json,
    listed: Iterable[document.Json],
    limits: PlanRuntime,
    request: Request,
    first_rank: int = 0,
) -> _Reading:
    reading = _Reading(PlanReader(header, request.name, limits, first_rank), Census(), [])
    for gpu in reading.plan.gpus(listed):
        reading.census.add(gpu)
        if request.execute:
            reading.kept.append(gpu)
    return reading


def _read_by_line(stream: BinaryIO, limits: PlanRuntime, request: Request) -> _Reading:
    """For the static checks alone, batches of GPUs are read apart and their totals merged."""
    header, lines = document.parse_by_line(stream, request.name)
    if request.execute:
        return _read(header, map(document.parse_line, lines), limits, request)

    def read_batch(batch: tuple[int, list[bytes]]) -> _Reading:
        return _read(header, map(document.parse_line, batch[1]), limits, request, batch[0])

    whole = _read(header, (), limits, request)
    batches = zip(count(0, _BATCH), iter(lambda: list(islice(lines, _BATCH)), []))
    large = os.fstat(stream.fileno()).st_size > _WORTH_PROCESSES
    for part in ordered_map(read_batch, batches, in_parallel=large):
        whole.plan.absorb(part.plan)
        whole.census.absorb(part.census)
        _log.info("checking rank %d", len(whole.plan.peers))
    return whole


def _survey(reading: _Reading, runtimes: Sequence[PlanRuntime], request: Request) -> Survey:
    plan, census, kept = reading
    shape = plan.finish()
    supports = {runtime.name: Support(Findings(plan.findings)) for runtime in runtimes}
    if shape is None:
        return Survey(FORMAT, None, None, census.blocks, Traffic(), supports)
    check_request(shape, request)
    touching = any(map(passes_touch, kept))
    for runtime in runtimes:
        _judge(plan, shape, census, touching, runtime, request, supports[runtime.name])
    program = plan.program(shape, kept) if request.execute else None
    traffic = Traffic() if plan.findings else census.traffic(shape.chunks)
    return Survey(FORMAT, shape, program, census.blocks, traffic, supports)


def _judge(
    plan: PlanReader,
    shape: Shape,
    census: Census,
    touching: bool,
    runtime: PlanRuntime,
    request: Request,
    support: Support,
) -> None:
    support.placements = (IN_PLACE if plan.header.in_place else OUT_OF_PLACE,)
    support.notes += plan.usage.notes
    check_fit(shape, census.blocks, request, support)
    for name, where in plan.usage.first_use.items():
        if name != "pwsf" and not runtime.multicast_store:
            support.findings.add(Kind.INVALID, f"{where}: this version's loader refuses it")
    wanted = support.serve(_sizes(plan, shape, census, runtime, support), request.size)
    if plan.findings or wanted is None or wanted.max is None:
        return
    if request.box_of is not None:
        support.findings.extend(_route_faults(plan, request.box_of, runtime))
    least, most = wanted.min // shape.chunks, wanted.max // shape.chunks
    if least < most and _plain_data_meets_packets(census, least, most):
        support.notes.append(_STALE_DATA)
    slot = _wrapping_slot(plan, census, most)
    if slot:
        support.findings.extend(_wrap_faults(plan, shape, census, slot))
    trials, complete = trial_chunk_sizes(census, touching, plan.header.alignment, slot, least, most)
    if request.execute and not complete:
        support.notes.append(SAMPLED)
    support.findings.extend(_count_faults(census, shape, [least, *trials, most]))
    flushes = runtime.put_flushes or "pwsf" not in plan.usage.first_use
    if not flushes:
        support.notes.append("pwsf does not flush on this version; it has been verified as pws.")
    support.trials = [
        (chunk * shape.chunks, Launch(plan.header.in_place, chunk, put_flushes=flushes))
        for chunk in trials
    ]


def _sizes(
    plan: PlanReader, shape: Shape, census: Census, runtime: PlanRuntime, support: Support
) -> Sizes:
    header = plan.header
    scale = Fraction(shape.chunks, shape.measured_chunks)
    multiple = shape.chunks * header.alignment
    chunk, cause = _largest_chunk(plan, shape, census, runtime)
    safe = chunk * shape.chunks // multiple * multiple
    claimed = None if header.max_bytes is None else header.max_bytes * scale // multiple * multiple
    if claimed is None:
        support.notes.append(f"The plan sets no largest size, but above {safe:,} bytes {cause}.")
    elif claimed > safe:
        message = f"max_message_size allows {claimed:,} bytes, but above {safe:,} {cause}"
        support.findings.add(Kind.LIMIT, message)
    most = safe if claimed is None else min(claimed, safe)
    return Sizes.within(ceil(header.min_bytes * scale), most, multiple)


def _largest_chunk(
    plan: PlanReader, shape: Shape, census: Census, runtime: PlanRuntime
) -> tuple[int, str]:
    """The most bytes a chunk can have before something overflows, and what does."""
    header = plan.header
    copies = (1 + header.packets) * (1 + header.double_scratch)
    scratch = 0 if header.shares_scratch else max(plan.scratch_chunks) * copies
    addressable = runtime.addressable_bytes
    return min(
        (addressable // max(shape.longest, scratch), "its 32-bit offsets overflow"),
        ((addressable - 1) // census.longest_operand, "its 32-bit sizes overflow"),
        *(
            (runtime.pipeline_passes * unit // chunks, "its 16-bit count of passes overflows")
            for unit, chunks in census.pipelines
        ),
    )


def _route_faults(
    plan: PlanReader, box_of: Sequence[int], runtime: PlanRuntime
) -> Iterator[Finding]:
    host_of = box_of.hosts if isinstance(box_of, Seating) else box_of
    if runtime.name not in NVLINK_BETWEEN_HOSTS:
        box_of = host_of
    if first_misplaced_rank(box_of) is not None:
        yield Finding(Kind.ROUTE, "MSCCL++ needs boxes to be equal runs of consecutive ranks")
        return
    nics = nic_numbers(host_of)
    for rank, by_kind in enumerate(plan.peers):
        for kind, peers in by_kind.items():
            peer = min((peer for peer in peers if box_of[peer] != box_of[rank]), default=None)
            if peer is not None and kind != "port":
                message = f"rank {rank} has {kind} access to rank {peer}; only ports leave a box"
                yield Finding(Kind.ROUTE, message)
            elif peer is not None and nics[rank] >= runtime.nics_per_box:
                message = f"rank {rank} would reach rank {peer} through NIC {nics[rank]}"
                yield Finding(Kind.ROUTE, f"{message}; MSCCL++ knows {runtime.nics_per_box} a host")


def _plain_data_meets_packets(census: Census, least: int, most: int) -> bool:
    """Both move with the size of a chunk, and packets lie at twice their offset."""
    if len(census.scratch) < 2:
        return False
    plain, packets = census.scratch[Buffer.SCRATCH], census.scratch[Buffer.PACKETS]
    return plain[0] * least < 2 * packets[1] * most and 2 * packets[0] * least < plain[1] * most


def _wrapping_slot(plan: PlanReader, census: Census, chunk_bytes: int) -> int | None:
    slot = plan.scratch_slot
    return slot if slot and chunk_bytes * census.longest_pipeline > slot else None


def _wrap_faults(plan: PlanReader, shape: Shape, census: Census, slot: int) -> Iterator[Finding]:
    faults = [finding.message for finding in plan.usage.wrap_faults]
    faults += [
        f"unit_size {unit:,} does not divide the slot of {slot:,} bytes"
        for unit, _ in sorted(census.pipelines)
        if slot % unit
    ]
    if len(set(plan.scratch_chunks)) > 1:
        faults.append("ranks with different scratch_chunks disagree on where the slots are")
    threshold = format_size(slot // census.longest_pipeline * shape.chunks)
    when = f"above {threshold}, where shared scratch wraps around"
    for fault in faults:
        yield Finding(Kind.TRAP, f"{when}: {fault}")


def _count_faults(census: Census, shape: Shape, chunk_sizes: list[int]) -> Iterator[Finding]:
    """Counters are never reset, so a launch must take exactly what it posts."""
    for chunk in chunk_sizes:
        unbalanced = census.unbalanced(chunk)
        at = f" at {format_size(chunk * shape.chunks)}" if census.pipelines else ""
        for counter, surplus, where in unbalanced:
            if surplus > 0:
                message = f"{counter} gets {surplus} more posts than takes{at}"
                yield Finding(Kind.LEFTOVER, f"{where}: {message}, which the next launch inherits")
            else:
                message = f"{counter} gets {-surplus} more takes than posts{at}"
                yield Finding(Kind.DEADLOCK, f"{where}: {message}")
        if unbalanced:
            return
