"""Reads a runtime file of either format, or a directory with a plan's file for each rank."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO, TypeVar

from forestcoll_cli.ir.program import Program
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.support.units import format_size
from forestcoll_cli.targets import read_limits as bounds
from forestcoll_cli.targets.msccl.read import Algorithm, read_xml
from forestcoll_cli.targets.mscclpp.ranks import merge, rank_files
from forestcoll_cli.targets.mscclpp.read import PlanFile, plan_of, read_plan_file
from forestcoll_cli.targets.mscclpp.rules import Plan
from forestcoll_cli.targets.runtimes import RUNTIMES, PlanRuntime, Runtime, XmlRuntime

R = TypeVar("R", XmlRuntime, PlanRuntime)

_SNIFFED_BYTES = 1 << 16


def parse(text: bytes, name: str, runtime: Runtime) -> Program:
    """Raises InputError for any fault that all the runtimes of its format would meet."""
    file = _read(BytesIO(text), name, runtime)
    if file.findings or not file.program:
        raise InputError("; ".join(map(str, file.findings)), name)
    return file.program


def load(path: Path, name: str, runtime: Runtime | None) -> Plan | Algorithm:
    """Raises InputError if it is neither, or not of the runtime's format."""
    with _explained(name):
        paths = rank_files(path)
    if not paths:
        with _opened(path, name) as stream:
            return _read(stream, name, runtime)
    limits = runtimes_of(PlanRuntime, runtime, name)[0]
    files = ((r, load_rank(each, str(Path(name, each.name)), limits)) for r, each in paths.items())
    return plan_of(merge(files), limits)


def load_rank(path: Path, name: str, limits: PlanRuntime) -> PlanFile:
    with _opened(path, name) as stream:
        return read_plan_file(stream, name, limits)


def runtimes_of(kind: type[R], wanted: Runtime | None, name: str) -> list[R]:
    """The one that is wanted, or else all that read a format."""
    suitable = [runtime for runtime in RUNTIMES.values() if isinstance(runtime, kind)]
    if wanted is None:
        return suitable
    if not isinstance(wanted, kind):
        names = " or ".join(runtime.name for runtime in suitable)
        raise InputError(f"{wanted.name} does not read this format; {names} does", name)
    return [wanted]


def _read(stream: BinaryIO, name: str, runtime: Runtime | None) -> Plan | Algorithm:
    if _is_xml(stream, name):
        return read_xml(stream.read(), name, runtimes_of(XmlRuntime, runtime, name)[0])
    limits = runtimes_of(PlanRuntime, runtime, name)[0]
    return plan_of(read_plan_file(stream, name, limits), limits)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", name) from None


@contextmanager
def _opened(path: Path, name: str) -> Iterator[BinaryIO]:
    with _explained(name):
        status = path.stat()
        if not S_ISREG(status.st_mode):
            raise InputError("not a regular file", name)
        if status.st_size > bounds.FILE_BYTES:
            most = format_size(bounds.FILE_BYTES)
            raise InputError(f"files above {most} cannot be verified", name)
        with path.open("rb") as stream:
            yield stream


def _is_xml(stream: BinaryIO, name: str) -> bool:
    head = stream.read(_SNIFFED_BYTES)
    stream.seek(0)
    wide = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = head.decode("utf-16" if wide else "utf-8-sig", errors="replace").lstrip()
    if not text.startswith(("<", "{")):
        problem = "is neither MSCCL XML nor an MSCCL++ JSON plan" if text else "is empty"
        raise InputError(f"the file {problem}", name)
    return text.startswith("<")
