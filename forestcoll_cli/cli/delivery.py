"""What `compile` does with its results: writes them, or checks those on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.files import check_folder, check_writable
from forestcoll_cli.support.text import STANDARD_STREAM

if TYPE_CHECKING:
    from forestcoll_cli.compiler.compilation import Compilation


class Written(NamedTuple):
    result: "Compilation"
    path: str | None
    proved: bool | None = None
    """Whether in full; None if the file was not written."""
    ranks: Sequence[int] | None = None
    """If the path is a directory of their files."""


class Delivery(NamedTuple):
    output: str | None
    check: bool

    def prepare(self, topology_path: str, target: str | None, as_json: bool, several: bool) -> None:
        """Fail now, rather than after the work is done."""
        output = self.output
        if self.check and output in (None, STANDARD_STREAM):
            raise InputError("--check needs -o, to name what is on disk")
        if output is None or self.check:
            return
        if several:
            check_folder(output)
            if Path(output).suffix.casefold() in (".json", ".xml") and not Path(output).is_dir():
                raise InputError("several files are to be written, so name a directory", output)
        elif output == STANDARD_STREAM:
            if as_json:
                raise InputError("-o - and --json both need standard output; name a file")
        elif Path(output).resolve() == Path(topology_path).resolve():
            raise InputError("this is the topology itself; choose another name for -o", output)
        elif target is None and Path(output).suffix.casefold() == ".xml":
            remedy = "for XML, add --target msccl, msccl-azure or rccl"
            raise InputError(f"the default target, mscclpp, writes JSON; {remedy}", output)
        else:
            check_writable(output)

    def file(self, result: "Compilation") -> Written:
        if self.output is None:
            return Written(result, None)
        if self.check:
            return _checked(result, self.output)
        return Written(result, self.output, result.write(self.output))


def _checked(result: "Compilation", path: str, rank: int | None = None) -> Written:
    return Written(result, path)


def _out_of_date(path: str, fault: str) -> InfeasibleError:
    return InfeasibleError(f"{path} {fault}; run this again without --check")
