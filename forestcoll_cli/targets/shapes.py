"""How each collective's buffers relate."""

from collections import Counter

from forestcoll_cli.ir.program import Sends, Shape
from forestcoll_cli.targets.findings import FaultError, Kind

ROOTED = frozenset({"broadcast", "reduce", "gather", "scatter"})
PER_SHARD = frozenset({"gather", "scatter"})
"""XML counts the chunks and sizes of these by the shard."""
_SHORT_INPUT = frozenset({"allgather", "gather"})
_SHORT_OUTPUT = frozenset({"reducescatter", "scatter"})
_SHARDED = _SHORT_INPUT | _SHORT_OUTPUT | {"alltoall"}
_DEFINED = _SHARDED | ROOTED | {"allreduce", "barrier"}


def shape_of(
    name: str, gpus: int, chunks: int, shards: tuple[int, ...] = (), sends: Sends = ()
) -> Shape:
    """The buffers of a collective whose full buffer has so many chunks.

    As in MPI, a name that ends in `v` has unequal parts. Then `shards` or `sends` define it, and
    every rank's buffers are as long as the longest.
    """
    collective = name.removesuffix("v")
    if collective != name and collective in _SHARDED:
        if collective == "alltoall" and sends:
            return _with_sends(gpus, sends)
        if collective != "alltoall" and shards:
            return _with_shards(collective, gpus, shards)
    if name not in _DEFINED:
        raise FaultError(
            Kind.INVALID,
            f"collective '{name[:40]}' has no definition to verify against; "
            f"the known ones are {', '.join(sorted(_DEFINED))}",
        )
    if gpus < 1 or chunks < 1:
        raise FaultError(Kind.INVALID, f"a collective cannot have {gpus} GPUs and {chunks} chunks")
    if name in _SHARDED and chunks % gpus:
        raise FaultError(Kind.INVALID, f"{chunks} chunks do not divide among {gpus} GPUs")
    return Shape(name, gpus, *_lengths(name, chunks // gpus, chunks))


def _lengths(collective: str, shard: int, full: int) -> tuple[int, int]:
    return (
        shard if collective in _SHORT_INPUT else full,
        shard if collective in _SHORT_OUTPUT else full,
    )


def _with_shards(collective: str, gpus: int, shards: tuple[int, ...]) -> Shape:
    if len(shards) != gpus or min(shards) < 0 or not any(shards):
        raise FaultError(Kind.INVALID, f"'shards' must give the chunks of each of {gpus} ranks")
    return Shape(collective, gpus, *_lengths(collective, max(shards), sum(shards)), shards)


def _with_sends(gpus: int, sends: Sends) -> Shape:
    sent, received = Counter[int](), Counter[int]()
    for sender, receiver, chunks in sends:
        if not (0 <= sender < gpus and 0 <= receiver < gpus and chunks > 0):
            message = f"'sends' has {[sender, receiver, chunks]}, not two ranks and their chunks"
            raise FaultError(Kind.INVALID, message)
        sent[sender] += chunks
        received[receiver] += chunks
    if len({send[:2] for send in sends}) < len(sends):
        raise FaultError(Kind.INVALID, "'sends' names a pair of ranks twice")
    lengths = max(sent.values()), max(received.values())
    return Shape("alltoall", gpus, *lengths, sends=tuple(sorted(sends)))
