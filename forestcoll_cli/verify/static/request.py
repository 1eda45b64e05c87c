"""Checks of a file against the cluster and the call, which both formats share."""

from forestcoll_cli.ir.program import Header, Program, Shape
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.findings import Kind
from forestcoll_cli.targets.shapes import ROOTED
from forestcoll_cli.targets.target import target_of
from forestcoll_cli.verify.verdict import IN_PLACE, OUT_OF_PLACE, Request, Support

_RESIDENT_ON_A100 = 108


def _check_request(shape: Shape, request: Request) -> None:
    if request.box_of is not None and len(request.box_of) != shape.gpus:
        message = f"the file is for {shape.gpus} GPUs, but the topology has {len(request.box_of)}"
        message += "; for a part of it, add --only" * (shape.gpus < len(request.box_of))
        raise InputError(message, request.name)
    if not 0 <= (root := request.root_of(shape)) < shape.gpus:
        raise InputError(f"root {root} is not one of its {shape.gpus} ranks", request.name)


def check_fit(header: Header, blocks: int, request: Request, support: Support) -> None:
    _check_request(shape := header.shape, request)
    support.placements = (IN_PLACE,) * header.in_place + (OUT_OF_PLACE,) * header.out_of_place
    if request.max_blocks is not None and blocks > request.max_blocks:
        message = f"a GPU runs {blocks} blocks, but only {request.max_blocks} can be resident"
        support.findings.add(Kind.LIMIT, message)
    elif request.max_blocks is None and blocks > _RESIDENT_ON_A100:
        support.notes.append(
            f"A GPU runs {blocks} blocks, which hang unless all are resident together; "
            "budget one for each SM (108 on A100, 132 on H100 SXM)."
        )
    root = request.root_of(shape)
    if shape.collective in ROOTED and shape.root not in (None, root):
        support.notes.append(
            f"Judged for root {root}, but the file says that it is for --root {shape.root}."
        )
    elif shape.collective in ROOTED:
        support.notes.append(
            f"Verified for root {root}. Runtimes ignore the root when they select a file, "
            "so a call with another root would give wrong data."
        )


def check_resources(program: Program, request: Request, support: Support) -> None:
    """Only after the other checks have passed, which place each limit that they share."""
    if not support.findings:
        findings, notes = target_of(support.runtime).review(program, request.box_of)
        support.findings.extend(findings)
        support.notes += notes
