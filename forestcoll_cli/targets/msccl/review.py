"""The static checks of MSCCL XML that depend on the runtime, the sizes or the cluster."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from forestcoll_cli.ir.program import Opcode, Program, Role, Shape, Sizes
from forestcoll_cli.support.columns import distinct_rows
from forestcoll_cli.support.units import format_size
from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.targets.interface import MORE_THAN_ANY_GPU
from forestcoll_cli.targets.msccl import resources
from forestcoll_cli.targets.msccl.read import Algorithm
from forestcoll_cli.targets.review import Request, Review
from forestcoll_cli.targets.runtimes import XmlRuntime
from forestcoll_cli.targets.shapes import counts_by_shard

_COMMON_COLLECTIVES = frozenset({"allgather", "allreduce", "alltoall", "broadcast", "reduce"})
_WARP = 32


def review_xml(file: Algorithm, runtime: XmlRuntime, request: Request) -> Review:
    review = Review(runtime, request, findings := Findings(file.findings))
    if not (shape := file.shape):
        return review
    header = file.header(runtime)
    program = file.program and replace(file.program, header=header)
    findings.extend(_header_faults(file, shape, runtime))
    findings.extend(_limit_faults(file, runtime))
    review.check_request(header, int(program.gpus.blocks.max()) if program else 0)
    if runtime.original and shape.collective.exchanges and header.in_place:
        findings.add(Kind.INVALID, "alltoall cannot run in place")
    if (
        header.protocol == "Simple"
        and shape.collective in resources.MISCOUNTED
        and request.box_of is None
    ):
        review.notes.append(
            "Only for one box: the network proxy and the kernel count FIFO steps differently for "
            f"{shape.collective} with Simple; use LL or LL128."
        )
    if not (header.in_place or header.out_of_place):
        findings.add(Kind.INVALID, "inplace and outofplace are both 0, so it never runs")
    review.serve(Sizes.within(header.min_bytes, header.max_bytes, shape.chunks))
    if review.wanted:
        review.notes.append(_size_note(shape))
    if program:
        findings.extend(_step_faults(program, runtime))
        if runtime.original:
            _check_scratch(program, review)
    if program and not findings:
        findings.extend(resources.traps(program, runtime, request.box_of))
        review.accept(program, resources.conditions(program, runtime))
    return review


def _header_faults(file: Algorithm, shape: Shape, runtime: XmlRuntime) -> Iterator[Finding]:
    required = ("name",) if runtime.original else ("outofplace", "minBytes", "maxBytes")
    if missing := [key for key in required if key not in file.attributes]:
        yield Finding(Kind.INVALID, f"<algo> has no {', '.join(missing)}")
    known = _COMMON_COLLECTIVES | runtime.more_collectives | {runtime.reduce_scatter_spelling}
    if file.attributes["coll"] not in known:
        message = f"coll '{file.attributes['coll']}' is not one of {', '.join(sorted(known))}"
        yield Finding(Kind.INVALID, message)
    if min(file.numbers.get("minBytes", 0), file.numbers.get("maxBytes", 0)) < 0:
        yield Finding(Kind.INVALID, "minBytes and maxBytes cannot be negative")
    if not runtime.original:
        return
    if file.numbers.get("nthreads", 0) % _WARP:
        yield Finding(Kind.INVALID, f"nthreads must be a multiple of {_WARP}")
    for rank, (inputs, outputs, _) in enumerate(file.declared.tolist()):
        if inputs not in (0, shape.input_chunks) or outputs not in (0, shape.output_chunks):
            expected = f"{shape.input_chunks} and {shape.output_chunks}"
            yield Finding(Kind.INVALID, f"rank {rank}: i_chunks and o_chunks are not {expected}")


def _limit_faults(file: Algorithm, runtime: XmlRuntime) -> Iterator[Finding]:
    steps, rank, block = file.longest_block
    for subject, count, most, what in (
        (f"rank {rank} block {block}", steps, runtime.steps_per_block, "steps"),
        ("a GPU", file.program.gpus.blocks.max() if file.program else 0, runtime.blocks, "blocks"),
        ("the file", file.numbers["nchannels"], runtime.channels, "channels"),
    ):
        if count > most:
            yield Finding(Kind.LIMIT, f"{subject} has {count} {what}; the runtime holds {most}")


def _step_faults(program: Program, runtime: XmlRuntime) -> Iterator[Finding]:
    code, safe = program.ops.code, runtime.merged_reductions
    types = ", ".join(sorted(runtime.step_types))
    for op in sorted(np.unique(code, return_index=True)[1].tolist()):
        if Opcode(code[op]).step_type not in runtime.step_types:
            yield Finding(Kind.INVALID, f"{program.place(op)}: the runtime runs only {types}")
    if safe is not None and program.ops.operands.max(initial=0) > safe:
        sources = np.append(0, np.cumsum(program.operands.role == Role.SOURCE))
        merged = np.diff(sources[program.first_operand]) - 1
        for op in distinct_rows(merged):
            if merged[op] > safe:
                message = f"{merged[op]} reductions merge into one step; keep runs to {safe}"
                yield Finding(Kind.TRAP, f"{program.place(op)}: {message}")


def _check_scratch(program: Program, review: Review) -> None:
    largest = (program.header.max_bytes or 0) + 1
    needed = largest * int(program.gpus.scratch_chunks.max()) // program.shape.chunks
    cost = f"maxBytes makes msccl reserve {format_size(needed)} of scratch on a GPU at start-up"
    if needed > MORE_THAN_ANY_GPU:
        review.findings.add(Kind.TRAP, cost)


def _size_note(shape: Shape) -> str:
    per_shard = min(shape.input_chunks, shape.output_chunks)
    chunks = per_shard if counts_by_shard(shape.collective) else shape.chunks
    odd = ", which no power of two is" if per_shard & (per_shard - 1) else ""
    return (
        "The stock algorithm runs silently instead, unless the size is in range and the element "
        f"count is a multiple of {chunks:,}{odd}. So 4-byte elements need {4 * chunks:,} bytes."
    )
