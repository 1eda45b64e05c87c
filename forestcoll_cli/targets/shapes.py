"""How each collective's buffers relate."""

from forestcoll_cli.targets.findings import FaultError, Kind
from forestcoll_cli.targets.program import Shape

ROOTED = frozenset({"broadcast", "reduce", "gather", "scatter"})
_SHORT_INPUT = frozenset({"allgather", "gather"})
_SHORT_OUTPUT = frozenset({"reducescatter", "scatter"})
_SHARDED = _SHORT_INPUT | _SHORT_OUTPUT | {"alltoall"}
_DEFINED = _SHARDED | ROOTED | {"allreduce"}


def shape_of(collective: str, gpus: int, chunks: int) -> Shape:
    """The buffers of a collective whose full buffer has so many chunks."""
    if collective not in _DEFINED:
        raise FaultError(
            Kind.INVALID,
            f"collective '{collective[:40]}' has no definition to verify against; "
            f"the known ones are {', '.join(sorted(_DEFINED))}",
        )
    if gpus < 1 or chunks < 1:
        raise FaultError(Kind.INVALID, f"a collective cannot have {gpus} GPUs and {chunks} chunks")
    if collective in _SHARDED and chunks % gpus:
        raise FaultError(Kind.INVALID, f"{chunks} chunks do not divide among {gpus} GPUs")
    return Shape(
        collective,
        gpus,
        input_chunks=chunks // gpus if collective in _SHORT_INPUT else chunks,
        output_chunks=chunks // gpus if collective in _SHORT_OUTPUT else chunks,
    )
