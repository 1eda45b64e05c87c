"""What the compiler had to assume about a file's use. docs/runtimes.md gives the sources."""

from collections.abc import Iterator

from forestcoll_cli.ir.program import Program
from forestcoll_cli.targets.runtimes import Runtime
from forestcoll_cli.targets.shapes import ROOTED
from forestcoll_cli.targets.target import target_of
from forestcoll_cli.topology.model import Topology

_LARGEST_KNOWN_BOX = 72


def cautions(program: Program, topology: Topology, runtime: Runtime) -> Iterator[str]:
    shape = program.shape
    if len(topology.boxes) == 1 and shape.gpus > _LARGEST_KNOWN_BOX:
        yield (
            f"All {shape.gpus} GPUs are in one box, so the file assumes that linked GPUs "
            "can address each other's memory. If they cannot, give each node its 'box'."
        )
    yield from target_of(runtime).cautions(program, topology)
    if shape.collective in ROOTED and shape.gpus > 1:
        yield (
            f"{runtime.name} ignores the root when it selects a file: a {shape.collective} "
            f"with any root but {shape.root} would run this one too, and give wrong data."
        )
