"""A plan's top-level keys."""

from dataclasses import dataclass

from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.mscclpp.document import Json, MalformedError, field, items
from forestcoll_cli.targets.program import Sends
from forestcoll_cli.targets.runtimes import PlanRuntime

_NO_MAXIMUM = (1 << 64) - 1
_MOST_THREADS = 1024


@dataclass(frozen=True)
class Header:
    collective: str
    packets: bool
    in_place: bool
    shares_scratch: bool
    double_scratch: bool
    alignment: int
    min_bytes: int
    max_bytes: int | None
    root: int | None
    """This and the next two define the collective. They are ours, and the loader ignores them."""
    shards: tuple[int, ...]
    sends: Sends


def read_header(plan: Json, limits: PlanRuntime, findings: Findings) -> Header:
    field(plan, "name", str)
    alignment = field(plan, "buffer_alignment", int, limits.alignment)
    threads = field(plan, "num_threads_per_block", int, _MOST_THREADS)
    min_bytes = field(plan, "min_message_size", int, 0)
    max_bytes = field(plan, "max_message_size", int, _NO_MAXIMUM)
    if alignment < 1 or alignment % limits.alignment:
        message = f"buffer_alignment is {alignment}, not a multiple of {limits.alignment}"
        findings.add(Kind.INVALID, message)
        alignment = limits.alignment
    # Each entry of an operation needs a thread of its own.
    if not limits.semaphores_per_op <= threads <= _MOST_THREADS:
        allowed = f"{limits.semaphores_per_op} to {_MOST_THREADS}"
        findings.add(Kind.LIMIT, f"num_threads_per_block is {threads}, not from {allowed}")
    if not 0 <= min_bytes <= limits.largest_minimum:
        message = (
            f"min_message_size is {min_bytes:,}; the loader reads 0 to {limits.largest_minimum:,}"
        )
        findings.add(Kind.LIMIT, message)
    return Header(
        collective=field(plan, "collective", str),
        packets=field(plan, "protocol", str) == "LL",
        in_place=field(plan, "inplace", bool),
        shares_scratch=field(plan, "reuse_resources", bool, False),
        double_scratch=field(plan, "use_double_scratch_buffer", bool, False),
        alignment=alignment,
        min_bytes=min_bytes,
        max_bytes=None if max_bytes in (_NO_MAXIMUM, -1) else max_bytes,
        root=field(plan, "root", int) if "root" in plan else None,
        shards=tuple(items(plan, "shards", int, optional=True)),
        sends=tuple(map(_send, items(plan, "sends", list, optional=True))),
    )


def _send(entry: list[object]) -> tuple[int, int, int]:
    match entry:
        case [int(sender), int(receiver), int(chunks)]:
            return sender, receiver, chunks
    raise MalformedError("each entry of 'sends' must be a sender, a receiver and their chunks")
