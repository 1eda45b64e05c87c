"""What is asked of a runtime file, and how one runtime would take it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from forestcoll_cli.ir.program import Header, Program, Shape, Sizes
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.runtimes import Runtime

_RESIDENT_ON_A100 = 108


@dataclass(frozen=True)
class Request:
    name: str
    """Stands for the file in messages."""
    size: int | None = None
    """One size to check, in bytes of the full buffer, instead of all that the file claims."""
    box_of: Sequence[int] | None = None
    """Each rank's box."""
    max_blocks: int | None = None
    root: int | None = None
    """By default the one that the file names, or else 0."""
    execute: bool = False
    """Whether the proof follows. It counts signals itself, and faster where ranks repeat."""

    def root_of(self, shape: Shape) -> int:
        return (shape.root or 0) if self.root is None else self.root


@dataclass
class Review:
    """The static checks fill it in, and the proof adds to its findings and notes."""

    runtime: Runtime
    request: Request
    findings: Findings
    notes: list[str] = field(default_factory=list)
    """Conditions of use that are not faults."""
    header: Header | None = None
    """None if it is unusable."""
    program: Program | None = None
    """None if it cannot be executed: it has faults, or some ranks are absent."""
    sizes: Sizes | None = None
    """None if the file serves no size."""
    wanted: Sizes | None = None
    """Those of `sizes` that the request asks about."""

    def check_request(self, header: Header, blocks: int) -> None:
        """Raises InputError if it is for another number of GPUs, or lacks the root."""
        self.header, shape, request = header, header.shape, self.request
        if request.box_of is not None and (gpus := len(request.box_of)) != shape.gpus:
            message = f"the file is for {shape.gpus} GPUs, but the topology has {gpus}"
            message += "; for a part of it, add --only" * (shape.gpus < gpus)
            raise InputError(message, request.name)
        if not 0 <= (root := request.root_of(shape)) < shape.gpus:
            raise InputError(f"root {root} is not one of its {shape.gpus} ranks", request.name)
        if request.max_blocks is not None and blocks > request.max_blocks:
            message = f"a GPU runs {blocks} blocks, but only {request.max_blocks} can be resident"
            self.findings.add(Kind.LIMIT, message)
        elif request.max_blocks is None and blocks > _RESIDENT_ON_A100:
            self.notes.append(
                f"A GPU runs {blocks} blocks, which hang unless all are resident together; "
                "budget one for each SM (108 on A100, 132 on H100 SXM)."
            )
        if shape.collective.has_root and shape.root not in (None, root):
            self.notes.append(
                f"Judged for root {root}, but the file says that it is for --root {shape.root}."
            )
        elif shape.collective.has_root:
            self.notes.append(
                f"Verified for root {root}. Runtimes ignore the root when they select a file, "
                "so a call with another root would give wrong data."
            )

    def serve(self, sizes: Sizes) -> None:
        size = self.request.size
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

    def accept(self, program: Program, conditions: Iterable[str]) -> None:
        """Ends the static checks. Unless they found a fault, the program can be executed."""
        self.notes += [f"Condition: {clause}." for clause in conditions]
        self.program = None if self.findings else program


def best(reviews: Iterable[Review]) -> Review:
    """The first without faults, or else the one that comes nearest."""
    return min(reviews, key=lambda review: (not review.program, len(review.findings)))
