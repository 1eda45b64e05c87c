"""Verifies MSCCL XML or an MSCCL++ plan, whichever tool wrote it: in files, or still in memory."""

import os
from collections.abc import Sequence
from pathlib import Path

from forestcoll_cli.ir.program import Opcode, Program, Shape
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.findings import Finding, Findings
from forestcoll_cli.targets.loading import load, load_rank, runtimes_of
from forestcoll_cli.targets.mscclpp.ranks import differences, rank_files
from forestcoll_cli.targets.mscclpp.rules import Plan, unwritten_plan
from forestcoll_cli.targets.runtimes import PlanRuntime, Runtime, XmlRuntime
from forestcoll_cli.verify.proof.prover import Proof, TooLargeError, check_counts, prove
from forestcoll_cli.verify.static.plan import judge_plan
from forestcoll_cli.verify.static.xml import judge_unwritten_xml, judge_xml
from forestcoll_cli.verify.verdict import IN_PLACE, Request, Support, Verdict

_UNKNOWN_SHAPE = Shape("unknown", 0, 0, 0)


def verify_runtime_file(
    path: str | os.PathLike[str],
    runtime: Runtime | None = None,
    *,
    name: str | None = None,
    size: int | None = None,
    box_of: Sequence[int] | None = None,
    max_blocks: int | None = None,
    root: int | None = None,
    execute: bool = True,
) -> Verdict:
    """Judges a file, or a directory of rank files, for one runtime or for all of its format.

    `name` stands for the path in messages. `size`, in bytes of the full buffer, narrows the proof
    from every size the file claims to that one. `box_of` gives each rank's box. Without `execute`
    only the static checks run. `root` is by default the one that the file names, or else 0.

    Raises InputError if the file cannot be read as either format, or does not suit the arguments.
    """
    request = Request(name or os.fspath(path), size, box_of, max_blocks, root, execute)
    file = load(Path(path), request.name, runtime)
    if isinstance(file, Plan):
        versions = runtimes_of(PlanRuntime, runtime, request.name)
        supports = [judge_plan(file, each, request) for each in versions]
        return _verdict(
            supports, file.program.shape if file.program else None, file.program, request
        )
    runtimes = runtimes_of(XmlRuntime, runtime, request.name)
    supports = [judge_xml(file, each, request) for each in runtimes]
    return _verdict(supports, file.shape, file.program, request)


def verify_program(
    program: Program,
    runtime: Runtime,
    *,
    box_of: Sequence[int] | None = None,
    max_blocks: int | None = None,
) -> Verdict:
    """The same checks and proof as its file would get. A symmetric Program is not expanded."""
    request = Request(program.header.name, box_of=box_of, max_blocks=max_blocks)
    if isinstance(runtime, PlanRuntime):
        support = judge_plan(unwritten_plan(program, runtime), runtime, request)
    else:
        support = judge_unwritten_xml(program, runtime, request)
    return _verdict([support], program.shape, program, request)


def check_rank_file(
    path: str | os.PathLike[str], rank: int, program: Program, runtime: Runtime
) -> list[Finding]:
    """Where a written file, its views of other ranks included, departs from a Program."""
    name = os.fspath(path)
    file = load_rank(Path(path), name, runtimes_of(PlanRuntime, runtime, name)[0])
    return list(Findings(differences(file, rank, program)))


def runtime_files(path: str) -> list[str]:
    """Those in a directory, or else the path itself. A directory of rank files counts as one."""
    directory = Path(path)
    if not directory.is_dir():
        return [path]
    ranks = set(rank_files(directory).values())
    found = [
        str(each)
        for each in directory.iterdir()
        if (each.suffix.casefold() in (".json", ".xml") and each not in ranks) or rank_files(each)
    ]
    if not found and not ranks:
        raise InputError("this directory has no .json or .xml file", path)
    return [path] * bool(ranks) + sorted(found, key=lambda name: (len(name), name))


def _verdict(
    supports: Sequence[Support], shape: Shape | None, program: Program | None, request: Request
) -> Verdict:
    proofs: dict[object, Proof] = {}
    for support in supports:
        if support.findings:
            support.program = None
        try:
            _prove(support, request, proofs)
        except TooLargeError as error:
            raise InputError(str(error), request.name) from None
    nearest = min(supports, key=lambda each: (not each.program, len(each.findings)))
    return Verdict(
        format="mscclpp-json" if isinstance(nearest.runtime, PlanRuntime) else "msccl-xml",
        runtime=nearest.runtime.name,
        findings=tuple(nearest.findings),
        accepted=tuple(each.runtime.name for each in supports if not each.findings),
        refused={each.runtime.name: tuple(each.findings) for each in supports if each.findings},
        notes=tuple(dict.fromkeys(nearest.notes)),
        shape=shape or _UNKNOWN_SHAPE,
        placements=nearest.placements,
        sizes=nearest.sizes,
        checked_sizes=nearest.checked_sizes,
        complete=nearest.complete,
        blocks=int(program.gpus.blocks.max()) if program else 0,
        program=nearest.program,
    )


def _prove(support: Support, request: Request, proofs: dict[object, Proof]) -> None:
    """`proofs` spares runtimes that would run the file alike from executing it again."""
    program, sizes, runtime = support.program, support.wanted, support.runtime
    if not program or not sizes:
        return
    if isinstance(runtime, PlanRuntime):
        manner: object = runtime.put_flushes or not (program.ops.code == Opcode.PWSF).any()
        if not request.execute:
            support.findings.extend(check_counts(program, sizes))
    else:
        manner = runtime.slot_bytes[program.header.protocol]
    if not request.execute:
        return
    results = {}
    for placement in support.placements:
        if (key := (manner, sizes, placement)) not in proofs:
            root = request.root_of(program.shape)
            proofs[key] = prove(program, runtime, sizes, in_place=placement == IN_PLACE, root=root)
        results[placement] = proofs[key]
    for placement, proof in results.items():
        for finding in proof.findings:
            always = all(finding in other.findings for other in results.values())
            support.findings.add(finding.kind, f"{placement}: " * (not always) + finding.message)
        support.notes += proof.notes
    checked = {size for proof in results.values() for size in proof.checked_sizes}
    support.checked_sizes = tuple(sorted(checked))
    support.complete = sizes == support.sizes and all(each.complete for each in results.values())
