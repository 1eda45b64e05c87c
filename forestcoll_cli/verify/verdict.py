"""What is asked of a runtime file, and the answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from forestcoll_cli.targets.findings import Finding, Findings, Kind
from forestcoll_cli.targets.program import Launch, Program, Shape, Sizes
from forestcoll_cli.topology.traffic import Traffic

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
    collective: str
    gpus: int
    chunks: int
    placements: tuple[str, ...]
    sizes: Sizes | None
    """None if the file serves no size."""
    checked_sizes: tuple[int, ...]
    blocks: int
    """The most on one GPU."""
    traffic: Traffic
    shape: Shape

    @property
    def ok(self) -> bool:
        return bool(self.accepted)

    @property
    def executed(self) -> bool:
        return bool(self.checked_sizes)


@dataclass(frozen=True)
class Request:
    name: str
    size: int | None
    box_of: Sequence[int] | None
    max_blocks: int | None
    root: int | None
    execute: bool

    def root_of(self, shape: Shape) -> int:
        return (shape.root or 0) if self.root is None else self.root


@dataclass
class Support:
    """How one runtime would take a file, as far as can be told without executing it."""

    findings: Findings
    notes: list[str] = field(default_factory=list)
    placements: tuple[str, ...] = ()
    sizes: Sizes | None = None
    trials: list[tuple[int, Launch]] = field(default_factory=list)
    """The launches that stand for all, each with its size."""

    def serve(self, sizes: Sizes, wanted: int | None) -> Sizes | None:
        """Records the sizes served, and returns those to verify."""
        if sizes.min not in sizes:
            message = f"its size range holds no multiple of {sizes.multiple:,} bytes"
            self.findings.add(Kind.SIZE, message)
            return None
        self.sizes = sizes
        if wanted is None:
            return sizes
        if wanted not in sizes:
            self.findings.add(Kind.SIZE, f"it does not serve {wanted:,} bytes, only {sizes}")
            return None
        return Sizes(wanted, wanted, sizes.multiple)


@dataclass(frozen=True)
class Survey:
    """The outcome of the static checks."""

    format: str
    shape: Shape | None
    program: Program | None
    """None if it was not kept, or could not be read."""
    blocks: int
    traffic: Traffic
    supports: dict[str, Support]
    protocol: str = "Simple"
    """Of an XML file."""
