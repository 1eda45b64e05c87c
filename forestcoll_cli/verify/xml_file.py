"""The static checks of an MSCCL XML file, for each runtime."""

from collections.abc import Iterator, Sequence

from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.targets.msccl.read import XmlFile, read_xml
from forestcoll_cli.targets.program import Launch, Program, Shape, Sizes, Step, place_name
from forestcoll_cli.targets.runtimes import GIB, MIB, PAYLOAD, XmlRuntime
from forestcoll_cli.topology.traffic import Traffic
from forestcoll_cli.units import format_size
from forestcoll_cli.verify.census import Census
from forestcoll_cli.verify.fit import check_fit, check_request
from forestcoll_cli.verify.verdict import IN_PLACE, OUT_OF_PLACE, Request, Support, Survey

FORMAT = "msccl-xml"

_COMMON_COLLECTIVES = frozenset({"allgather", "allreduce", "alltoall", "broadcast", "reduce"})
_DEFAULT_MAX_BYTES = 128 * MIB
_MORE_THAN_ANY_GPU = 288 * GIB
_WARP = 32


def survey_xml(text: bytes, runtimes: Sequence[XmlRuntime], request: Request) -> Survey:
    file = read_xml(text, request.name, runtimes[0])
    supports = {runtime.name: Support(Findings(file.findings)) for runtime in runtimes}
    program = file.program
    if program is None:
        return Survey(FORMAT, None, None, 0, Traffic(), supports)
    check_request(program.shape, request)
    census = Census()
    for gpu in program.gpus:
        census.add(gpu)
    traffic = census.traffic(program.shape.chunks * PAYLOAD[file.header["proto"]])
    examples = _examples(program)
    for runtime in runtimes:
        support = supports[runtime.name]
        support.findings.extend(_header_faults(file, program.shape, runtime))
        support.findings.extend(_limit_faults(file, census.blocks, runtime))
        support.findings.extend(_step_faults(examples, runtime))
        check_fit(program.shape, census.blocks, request, support)
        _check_proxy(file, traffic, request, support)
        if runtime.original:
            _check_scratch(file, support)
        support.placements = _placements(file, runtime, support)
        if wanted := support.serve(_sizes(file, program.shape, runtime), request.size):
            support.notes.append(_size_note(file.numbers["nchunksperloop"], program.shape))
            slot = runtime.slot_bytes[file.header["proto"]]
            _plan_trials(wanted, slot * program.shape.chunks, census.longest_operand, support)
    protocol = file.header["proto"]
    return Survey(FORMAT, program.shape, program, census.blocks, traffic, supports, protocol)


def _examples(program: Program) -> dict[tuple[str, int], str]:
    """Where each type of step first appears, for each number of sources."""
    examples = {}
    for gpu in program.gpus:
        for number, block in enumerate(gpu.blocks):
            for op in block:
                if type(op) is Step and (key := (op.name, len(op.sources))) not in examples:
                    examples[key] = place_name(gpu.rank, number, op.step, op.name)
    return examples


def _header_faults(file: XmlFile, shape: Shape, runtime: XmlRuntime) -> Iterator[Finding]:
    required = ("name",) if runtime.original else ("outofplace", "minBytes", "maxBytes")
    if missing := [key for key in required if key not in file.header]:
        yield Finding(Kind.INVALID, f"<algo> has no {', '.join(missing)}")
    known = _COMMON_COLLECTIVES | runtime.more_collectives | {runtime.reduce_scatter_spelling}
    if file.header["coll"] not in known:
        message = f"coll '{file.header['coll']}' is not one of {', '.join(sorted(known))}"
        yield Finding(Kind.INVALID, message)
    if min(file.numbers.get("minBytes", 0), file.numbers.get("maxBytes", 0)) < 0:
        yield Finding(Kind.INVALID, "minBytes and maxBytes cannot be negative")
    if not runtime.original:
        return
    if file.numbers.get("nthreads", 0) % _WARP:
        yield Finding(Kind.INVALID, f"nthreads must be a multiple of {_WARP}")
    if shape.collective == "alltoall" and file.numbers["inplace"]:
        yield Finding(Kind.INVALID, "alltoall cannot run in place")
    for rank, (inputs, outputs, _) in file.declared.items():
        if inputs not in (0, shape.input_chunks) or outputs not in (0, shape.output_chunks):
            expected = f"{shape.input_chunks} and {shape.output_chunks}"
            yield Finding(Kind.INVALID, f"rank {rank}: i_chunks and o_chunks are not {expected}")


def _limit_faults(file: XmlFile, blocks: int, runtime: XmlRuntime) -> Iterator[Finding]:
    steps, rank, block = file.longest_block
    for subject, count, most, what in (
        (f"rank {rank} block {block}", steps, runtime.steps_per_block, "steps"),
        ("a GPU", blocks, runtime.blocks, "blocks"),
        ("the file", file.numbers["nchannels"], runtime.channels, "channels"),
    ):
        if count > most:
            yield Finding(Kind.LIMIT, f"{subject} has {count} {what}; the runtime holds {most}")


def _step_faults(examples: dict[tuple[str, int], str], runtime: XmlRuntime) -> Iterator[Finding]:
    safe = runtime.merged_reductions
    for (name, sources), where in examples.items():
        if name not in runtime.step_types:
            types = ", ".join(sorted(runtime.step_types))
            yield Finding(Kind.INVALID, f"{where}: the runtime runs only {types}")
        if safe is not None and (merged := sources - 1) > safe:
            message = f"{where}: {merged} reductions merge into one step; keep runs to {safe}"
            yield Finding(Kind.TRAP, message)


def _check_proxy(file: XmlFile, traffic: Traffic, request: Request, support: Support) -> None:
    if file.header["proto"] != "Simple" or file.header["coll"] not in ("broadcast", "reduce"):
        return
    trap = (
        f"the network proxy and the kernel count FIFO steps differently for {file.header['coll']} "
        "with Simple; use LL or LL128"
    )
    box_of = request.box_of
    if box_of is None:
        support.notes.append(f"Only for one box: {trap}.")
    elif any(box_of[sender] != box_of[receiver] for sender, receiver in traffic.pairs):
        support.findings.add(Kind.TRAP, f"it crosses boxes, where {trap}")


def _check_scratch(file: XmlFile, support: Support) -> None:
    chunks = max((scratch for _, _, scratch in file.declared.values()), default=0)
    largest = file.numbers.get("maxBytes", _DEFAULT_MAX_BYTES)
    needed = largest * chunks // file.numbers["nchunksperloop"]
    cost = f"maxBytes makes msccl reserve {format_size(needed)} of scratch on a GPU at start-up"
    if needed > _MORE_THAN_ANY_GPU:
        support.findings.add(Kind.TRAP, cost)
    elif needed >= GIB:
        support.notes.append(f"{cost}.")


def _placements(file: XmlFile, runtime: XmlRuntime, support: Support) -> tuple[str, ...]:
    in_place = file.numbers["inplace"]
    apart = not in_place if runtime.original else file.numbers.get("outofplace", not in_place)
    if not in_place and not apart:
        support.findings.add(Kind.INVALID, "inplace and outofplace are both 0, so it never runs")
    return (IN_PLACE,) * in_place + (OUT_OF_PLACE,) * apart


def _sizes(file: XmlFile, shape: Shape, runtime: XmlRuntime) -> Sizes:
    # The file's range counts the bytes of nchunksperloop chunks, one shard of a gather or scatter.
    scale = shape.chunks // file.numbers["nchunksperloop"]
    limit = file.numbers.get("maxBytes", _DEFAULT_MAX_BYTES)
    most = (limit - 1) * scale if runtime.original else limit * scale or None
    return Sizes.within(file.numbers.get("minBytes", 0) * scale, most, shape.chunks)


def _size_note(chunks: int, shape: Shape) -> str:
    per_shard = min(shape.input_chunks, shape.output_chunks)
    odd = ", which no power of two is" if per_shard & (per_shard - 1) else ""
    return (
        "The stock algorithm runs silently instead, unless the size is in range and the element "
        f"count is a multiple of {chunks:,}{odd}. So 4-byte elements need {4 * chunks:,} bytes."
    )


def _plan_trials(sizes: Sizes, slot_filling_size: int, longest_step: int, support: Support) -> None:
    """The largest size needs the most FIFO slots; the smallest shows what a deadlock would hide."""
    largest = max(sizes.min, slot_filling_size) if sizes.max is None else sizes.max
    for placement in support.placements:
        launches = {
            Launch(
                in_place=placement == IN_PLACE,
                chunks_per_slot=min(max(slot_filling_size // size, 1), longest_step),
            ): size
            for size in (sizes.min, largest)
        }
        support.trials += [(size, launch) for launch, size in launches.items()]
