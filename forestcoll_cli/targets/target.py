"""The one interface to a runtime's file format."""

from collections.abc import Iterable
from typing import Protocol

from forestcoll_cli.targets.program import Program
from forestcoll_cli.targets.runtimes import Runtime


class Writer(Protocol):
    """Spells a Program, and decides nothing."""

    def __call__(self, program: Program, runtime: Runtime) -> Iterable[bytes]: ...
