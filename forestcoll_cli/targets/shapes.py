"""The lengths of each collective's buffers, from what a file says of it."""

from collections import Counter

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.ir.program import Sends, Shape
from forestcoll_cli.targets.findings import FaultError, Kind


def counts_by_shard(collective: Collective) -> bool:
    """Whether XML gives its chunks and sizes for one shard, and not for the full buffer."""
    return collective.has_root and collective.has_shards


def shape_of(
    name: str, gpus: int, chunks: int, shards: tuple[int, ...] = (), sends: Sends = ()
) -> Shape:
    """The buffers of a collective whose full buffer has so many chunks.

    As in MPI, a name that ends in `v` has unequal parts. Then `shards` or `sends` define it, and
    every rank's buffers are as long as the longest.
    """
    known = {collective.value: collective for collective in Collective}
    if name.endswith("v") and (collective := known.get(name[:-1])):
        if collective.exchanges and sends:
            return _with_sends(collective, gpus, sends)
        if collective.has_shards and shards:
            return _with_shards(collective, gpus, shards)
    if not (collective := known.get(name)):
        raise FaultError(
            Kind.INVALID,
            f"collective '{name[:40]}' has no definition to verify against; "
            f"the known ones are {', '.join(sorted(known))}",
        )
    if gpus < 1 or chunks < 1:
        raise FaultError(Kind.INVALID, f"a collective cannot have {gpus} GPUs and {chunks} chunks")
    if not collective.has_like_buffers and chunks % gpus:
        raise FaultError(Kind.INVALID, f"{chunks} chunks do not divide among {gpus} GPUs")
    return Shape(collective, gpus, *_lengths(collective, chunks // gpus, chunks))


def _lengths(collective: Collective, shard: int, full: int) -> tuple[int, int]:
    return shard if collective.gathers else full, shard if collective.scatters else full


def _with_shards(collective: Collective, gpus: int, shards: tuple[int, ...]) -> Shape:
    if len(shards) != gpus or min(shards) < 0 or not any(shards):
        raise FaultError(Kind.INVALID, f"'shards' must give the chunks of each of {gpus} ranks")
    return Shape(collective, gpus, *_lengths(collective, max(shards), sum(shards)), shards)


def _with_sends(collective: Collective, gpus: int, sends: Sends) -> Shape:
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
    return Shape(collective, gpus, *lengths, sends=tuple(sorted(sends)))
