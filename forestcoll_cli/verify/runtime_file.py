"""Verifies MSCCL XML or an MSCCL++ plan, whichever tool wrote it: in files, or still in memory."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from forestcoll_cli.ir.program import Header, Program, Sizes
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.findings import Finding
from forestcoll_cli.targets.loading import load, load_unwritten, review_file
from forestcoll_cli.targets.review import Request, Review, best
from forestcoll_cli.targets.runtimes import Runtime
from forestcoll_cli.targets.target import target_of
from forestcoll_cli.targets.traffic import traffic_of
from forestcoll_cli.topology.traffic import Traffic
from forestcoll_cli.verify.proof.execution import Semantics
from forestcoll_cli.verify.proof.prover import Proof, TooLargeError, prove


@dataclass(frozen=True)
class Verdict:
    """The header, sizes and notes are as `runtime` takes the file. Review explains them."""

    format: str
    runtime: str
    """The first runtime that accepts the file, or else the one that comes nearest."""
    findings: tuple[Finding, ...]
    """Why `runtime` does not accept it."""
    accepted: tuple[str, ...]
    refused: Mapping[str, tuple[Finding, ...]]
    notes: tuple[str, ...]
    header: Header | None = field(repr=False, compare=False)
    sizes: Sizes | None
    checked_sizes: tuple[int, ...]
    """Those at which it was executed."""
    complete: bool
    """Whether they stand for all that it serves."""
    program: Program | None = field(repr=False, compare=False)

    @property
    def ok(self) -> bool:
        return bool(self.accepted)

    @property
    def collective(self) -> str:
        return self.header.shape.collective.value if self.header else "unknown"

    @property
    def gpus(self) -> int:
        return self.header.shape.gpus if self.header else 0

    @cached_property
    def traffic(self) -> Traffic:
        return traffic_of(self.program) if self.program else Traffic()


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
    """Checks a file, or a directory of rank files, for one runtime or for all of its format.

    Request explains the options. Without `execute`, only the static checks run. Raises InputError
    if the file cannot be read as either format, or does not suit the options.
    """
    request = Request(name or os.fspath(path), size, box_of, max_blocks, root, execute)
    return _verdict(review_file(load(Path(path), request.name, runtime), runtime, request))


def verify_program(
    program: Program,
    runtime: Runtime,
    *,
    box_of: Sequence[int] | None = None,
    max_blocks: int | None = None,
) -> Verdict:
    """The same checks and proof as its file would get. A symmetric plan is not expanded."""
    request = Request(program.header.name, box_of=box_of, max_blocks=max_blocks, execute=True)
    return _verdict(review_file(load_unwritten(program, runtime), runtime, request))


def _verdict(reviews: Sequence[Review]) -> Verdict:
    known: dict[object, Proof] = {}
    proofs = {review.runtime.name: _prove(review, known) for review in reviews}
    review = best(reviews)
    own = proofs[review.runtime.name]
    return Verdict(
        format=target_of(review.runtime).format,
        runtime=review.runtime.name,
        findings=tuple(review.findings),
        accepted=tuple(each.runtime.name for each in reviews if not each.findings),
        refused={each.runtime.name: tuple(each.findings) for each in reviews if each.findings},
        notes=tuple(dict.fromkeys(review.notes)),
        header=review.header,
        sizes=review.sizes,
        checked_sizes=tuple(sorted({size for proof in own for size in proof.checked_sizes})),
        complete=bool(own) and review.wanted == review.sizes and all(p.complete for p in own),
        program=review.program,
    )


def _prove(review: Review, known: dict[object, Proof]) -> list[Proof]:
    """One for each placement. `known` spares runtimes that run a file alike from repeating it."""
    program, sizes, request = review.program, review.wanted, review.request
    if not program or not sizes or not request.execute:
        return []
    semantics, root = Semantics.of(review.runtime, program), request.root_of(program.shape)
    proofs = {}
    for placement, in_place in program.header.placements.items():
        if (key := (semantics, sizes, in_place)) not in known:
            try:
                known[key] = prove(program, semantics, sizes, in_place=in_place, root=root)
            except TooLargeError as error:
                raise InputError(str(error), request.name) from None
        proofs[placement] = known[key]
    for placement, proof in proofs.items():
        for finding in proof.findings:
            always = all(finding in other.findings for other in proofs.values())
            review.findings.add(finding.kind, f"{placement}: " * (not always) + finding.message)
        review.notes += proof.notes
    return list(proofs.values())
