"""A plan's top-level keys."""

from dataclasses import replace

from forestcoll_cli.ir.program import Header, Shape
from forestcoll_cli.targets.findings import FaultError, Findings, Kind, MalformedError
from forestcoll_cli.targets.mscclpp.document import Json, field, items
from forestcoll_cli.targets.runtimes import PlanRuntime
from forestcoll_cli.targets.shapes import shape_of

_NO_MAXIMUM = (1 << 64) - 1
_MOST_THREADS = 1024


def read_header(plan: Json, limits: PlanRuntime, findings: Findings) -> Header:
    """As the file states it, until `fit_header` has the lengths of the buffers."""
    name = field(plan, "name", str)
    alignment = field(plan, "buffer_alignment", int, limits.alignment)
    threads = field(plan, "num_threads_per_block", int, _MOST_THREADS)
    max_bytes = field(plan, "max_message_size", int, _NO_MAXIMUM)
    if alignment < 1 or alignment % limits.alignment:
        message = f"buffer_alignment is {alignment}, not a multiple of {limits.alignment}"
        findings.add(Kind.INVALID, message)
        alignment = limits.alignment
    # Each entry of an operation needs a thread of its own.
    if not limits.semaphores_per_op <= threads <= _MOST_THREADS:
        allowed = f"{limits.semaphores_per_op} to {_MOST_THREADS}"
        findings.add(Kind.LIMIT, f"num_threads_per_block is {threads}, not from {allowed}")
    # These three define the collective. They are ours, and the loader ignores them.
    root = field(plan, "root", int) if "root" in plan else None
    shards, sends = items(plan, "shards", int), map(_send, items(plan, "sends", list))
    return Header(
        name,
        Shape(field(plan, "collective", str), 0, 0, 0, tuple(shards), tuple(sends), root),
        protocol="packets" if field(plan, "protocol", str) == "LL" else "Simple",
        in_place=field(plan, "inplace", bool),
        out_of_place=not plan["inplace"],
        min_bytes=field(plan, "min_message_size", int, 0),
        max_bytes=None if max_bytes in (_NO_MAXIMUM, -1) else max_bytes,
        alignment=alignment,
        shares_scratch=field(plan, "reuse_resources", bool, False),
        double_scratch=field(plan, "use_double_scratch_buffer", bool, False),
    )


def fit_header(header: Header, gpus: int, lengths: tuple[int, int]) -> Header:
    """Raises FaultError if input and output of these lengths do not suit the collective."""
    stated = header.shape
    shape = shape_of(stated.collective, gpus, max(lengths), stated.shards, stated.sends)
    if header.in_place and not shape.is_regular:
        raise FaultError(Kind.INVALID, f"{shape.name} has no definition in place")
    if lengths != (expected := (shape.input_chunks, shape.output_chunks)):
        raise FaultError(Kind.INVALID, f"input and output have {lengths} chunks, not {expected}")
    full, measured, most = shape.chunks, shape.measured_chunks, header.max_bytes
    return replace(
        header,
        shape=replace(shape, root=stated.root),
        min_bytes=-(-header.min_bytes * full // measured),
        max_bytes=None if most is None else most * full // measured,
    )


def _send(entry: list[object]) -> tuple[int, int, int]:
    match entry:
        case [int(sender), int(receiver), int(chunks)]:
            return sender, receiver, chunks
    raise MalformedError("each entry of 'sends' must be a sender, a receiver and their chunks")
