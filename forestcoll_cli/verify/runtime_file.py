"""Verifies an MSCCL XML or MSCCL++ JSON file, whichever tool wrote it."""

import codecs
import os
from collections.abc import Sequence
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO, TypeVar

from forestcoll_cli.collector import collector_paused
from forestcoll_cli.errors import InputError
from forestcoll_cli.targets import bounds
from forestcoll_cli.targets.program import Launch, Program, Shape
from forestcoll_cli.targets.runtimes import RUNTIMES, PlanRuntime, Runtime, XmlRuntime
from forestcoll_cli.units import format_size
from forestcoll_cli.verify.execution import Outcome, execute_launch
from forestcoll_cli.verify.layout import TooLargeError
from forestcoll_cli.verify.plan_file import survey_plan
from forestcoll_cli.verify.verdict import (
    IN_PLACE,
    OUT_OF_PLACE,
    Request,
    Support,
    Survey,
    Verdict,
)
from forestcoll_cli.verify.xml_file import survey_xml

R = TypeVar("R", XmlRuntime, PlanRuntime)

_SNIFFED_BYTES = 1 << 16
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
    """Judges a file for one runtime, or for every runtime of its format.

    `name` stands for the path in messages. `size`, in bytes of the full buffer, narrows the proof
    from every size the file claims to that one. `box_of` gives each rank's box. Without `execute`
    only the static checks run. `root` is by default the one that the file names, or else 0.

    Raises InputError if the file cannot be read as either format, or does not suit the arguments.
    """
    request = Request(name or os.fspath(path), size, box_of, max_blocks, root, execute)
    with collector_paused():
        survey = survey_file(Path(path), runtime, request)
        checked: dict[str, tuple[int, ...]] = {}
        outcomes: dict[Launch, Outcome] = {}
        for runtime_name, support in survey.supports.items():
            if execute and survey.program and not support.findings:
                _run_trials(survey.program, support, request, outcomes)
                checked[runtime_name] = tuple(sorted({size for size, _ in support.trials}))
        return _verdict(survey, checked)


def runtime_files(path: str) -> list[str]:
    """Those in a directory, or else the path itself."""
    if not Path(path).is_dir():
        return [path]
    found = [each for each in Path(path).iterdir() if each.suffix.casefold() in (".json", ".xml")]
    if not found:
        raise InputError("this directory has no .json or .xml file", path)
    return sorted(map(str, found), key=lambda name: (len(name), name))


def survey_file(path: Path, runtime: Runtime | None, request: Request) -> Survey:
    """The static checks alone."""
    try:
        status = path.stat()
        if not S_ISREG(status.st_mode):
            raise InputError("not a regular file", request.name)
        if status.st_size > bounds.FILE_BYTES:
            most = format_size(bounds.FILE_BYTES)
            raise InputError(f"files above {most} cannot be verified", request.name)
        with path.open("rb") as stream:
            if _is_xml(stream, request.name):
                return survey_xml(stream.read(), _runtimes(XmlRuntime, runtime, request), request)
            return survey_plan(stream, _runtimes(PlanRuntime, runtime, request), request)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", request.name) from None


def _is_xml(stream: BinaryIO, name: str) -> bool:
    head = stream.read(_SNIFFED_BYTES)
    stream.seek(0)
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if wide else "utf-8-sig", errors="replace").lstrip()
    if not text.startswith(("<", "{")):
        problem = "is neither MSCCL XML nor an MSCCL++ JSON plan" if text else "is empty"
        raise InputError(f"the file {problem}", name)
    return text.startswith("<")


def _runtimes(kind: type[R], wanted: Runtime | None, request: Request) -> list[R]:
    suitable = [runtime for runtime in RUNTIMES.values() if isinstance(runtime, kind)]
    if wanted is None:
        return suitable
    if not isinstance(wanted, kind):
        names = " or ".join(runtime.name for runtime in suitable)
        raise InputError(f"{wanted.name} does not read this format; {names} does", request.name)
    return [wanted]


def _run_trials(
    program: Program, support: Support, request: Request, outcomes: dict[Launch, Outcome]
) -> None:
    """`outcomes` spares runtimes that would run the file alike from executing it again."""
    for size, launch in support.trials:
        if launch not in outcomes:
            try:
                outcomes[launch] = execute_launch(program, launch, request.root_of(program.shape))
            except TooLargeError:
                message = f"at {format_size(size)} it has too many chunks or passes to execute"
                raise InputError(f"{message}; try a smaller size", request.name) from None
    results = [outcomes[launch] for _, launch in support.trials]
    seen = set()
    for (size, launch), outcome in zip(support.trials, results, strict=True):
        when = f"at {format_size(size)}"
        if len(support.placements) > 1:
            when += f", {IN_PLACE if launch.in_place else OUT_OF_PLACE}"
        for finding in outcome.findings:
            if finding not in seen:
                seen.add(finding)
                always = all(finding in other.findings for other in results)
                prefix = "" if always else f"{when}: "
                support.findings.add(finding.kind, prefix + finding.message)
        support.notes += [note for note in outcome.notes if note not in support.notes]


def _verdict(survey: Survey, checked: dict[str, tuple[int, ...]]) -> Verdict:
    supports = survey.supports
    nearest = min(supports, key=lambda name: (name not in checked, len(supports[name].findings)))
    support, shape = supports[nearest], survey.shape or _UNKNOWN_SHAPE
    return Verdict(
        format=survey.format,
        runtime=nearest,
        findings=tuple(support.findings),
        accepted=tuple(name for name, other in supports.items() if not other.findings),
        refused={name: tuple(other.findings) for name, other in supports.items() if other.findings},
        notes=tuple(support.notes),
        collective=shape.collective,
        gpus=shape.gpus,
        chunks=shape.chunks,
        placements=support.placements,
        sizes=support.sizes,
        checked_sizes=checked.get(nearest, ()),
        blocks=survey.blocks,
        traffic=survey.traffic,
        shape=shape,
    )
