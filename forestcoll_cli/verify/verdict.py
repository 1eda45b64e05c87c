"""What is asked of a runtime file, and the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from forestcoll_cli.ir.program import Program, Shape, Sizes
from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.targets.runtimes import Runtime
from forestcoll_cli.topology.traffic import Traffic
from forestcoll_cli.verify.traffic import traffic_of

IN_PLACE, OUT_OF_PLACE = "in place", "out of place"


@dataclass(frozen=True)
class Verdict:
    """Placements, sizes and notes are those of `runtime`. Sizes are bytes of the full buffer."""

    format: str
    """`msccl-xml` or `mscclpp-json`."""
    runtime: str
    """The first runtime that accepts the file, or else the one that comes nearest."""
    findings: tuple[Finding, ...]
    """Why `runtime` does not accept it."""
    accepted: tuple[str, ...]
    refused: Mapping[str, tuple[Finding, ...]]
    notes: tuple[str, ...]
    """Conditions of use that are not faults."""
    shape: Shape
    placements: tuple[str, ...]
    sizes: Sizes | None
    """None if the file serves no size."""
    checked_sizes: tuple[int, ...]
    complete: bool
    """Whether it was executed, at sizes that stand for all that it serves."""
    blocks: int
    """The most on one GPU."""
    program: Program | None = field(repr=False, compare=False)
    """As `runtime` reads it. None if it fails the static checks, or some ranks are absent."""

    @property
    def ok(self) -> bool:
        return bool(self.accepted)

    @property
    def executed(self) -> bool:
        return bool(self.checked_sizes)

    @property
    def collective(self) -> str:
        return self.shape.collective

    @property
    def gpus(self) -> int:
        return self.shape.gpus

    @property
    def chunks(self) -> int:
        return self.shape.chunks

    @cached_property
    def traffic(self) -> Traffic:
        return traffic_of(self.program) if self.program else Traffic()


@dataclass(frozen=True)
class Request:
    name: str
    size: int | None = None
    box_of: Sequence[int] | None = None
    max_blocks: int | None = None
    root: int | None = None
    execute: bool = True

    def root_of(self, shape: Shape) -> int:
        return (shape.root or 0) if self.root is None else self.root


@dataclass
class Support:
    """How one runtime would take a file."""

    runtime: Runtime
    findings: Findings
    notes: list[str] = field(default_factory=list)
    program: Program | None = None
    """None if it cannot be executed."""
    placements: tuple[str, ...] = ()
    sizes: Sizes | None = None
    wanted: Sizes | None = None
    """Those of `sizes` to verify."""
    checked_sizes: tuple[int, ...] = ()
    complete: bool = False

    def serve(self, sizes: Sizes, size: int | None) -> None:
        if sizes.min not in sizes:
            message = f"its size range holds no multiple of {sizes.multiple:,} bytes"
            self.findings.add(Kind.SIZE, message)
            return
        self.sizes = sizes
        if size is None:
            self.wanted = sizes
        elif size in sizes:
            self.wanted = Sizes(size, size, sizes.multiple)
        else:
            self.findings.add(Kind.SIZE, f"it does not serve {size:,} bytes, only {sizes}")
