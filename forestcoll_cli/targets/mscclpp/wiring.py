"""A GPU's channels and remote buffers, and the selection of them that each block sees."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from forestcoll_cli.targets.findings import FaultError, Kind
from forestcoll_cli.targets.mscclpp import document
from forestcoll_cli.targets.mscclpp.document import Json, items
from forestcoll_cli.targets.program import BUFFER_LETTERS, Buffer, Counter
from forestcoll_cli.targets.runtimes import PlanRuntime

T = TypeVar("T")

PEER_TYPES = ("memory", "port")


@dataclass(slots=True)
class Channel:
    outgoing: Counter
    incoming: Counter


class SwitchGroup(NamedTuple):
    buffer: Buffer
    ranks: tuple[int, ...]


class RemoteBuffer(NamedTuple):
    rank: int
    buffer: Buffer
    access: tuple[str, ...]


@dataclass
class Wiring:
    """What ids refer to. Channels and remote buffers are numbered for each channel type."""

    channels: dict[str, list[Channel]] = field(default_factory=lambda: {"memory": [], "port": []})
    groups: list[SwitchGroup] = field(default_factory=list)
    remotes: dict[str, list[RemoteBuffer]] = field(
        default_factory=lambda: {"memory": [], "port": []}
    )


def gpu_wiring(gpu: Json, rank: int, limits: PlanRuntime) -> Wiring:
    """A GPU numbers its remote buffers once, so both types share one list."""
    remotes = [_remote_buffer(entry) for entry in items(gpu, "remote_buffers", dict)]
    wiring = Wiring(remotes=dict.fromkeys(PEER_TYPES, remotes))
    opened: dict[tuple[str, int], int] = {}
    for entry in items(gpu, "channels", dict):
        kind = _channel_type(entry, "channel_type", (*PEER_TYPES, "switch"))
        if kind == "switch":
            wiring.groups += _switch_groups(entry, rank)
            continue
        for peer in items(entry, "connected_to", int):
            # The k-th channel to a peer pairs with that peer's k-th channel back.
            number = opened[kind, peer] = opened.get((kind, peer), -1) + 1
            wiring.channels[kind].append(
                Channel(Counter(kind, rank, peer, number), Counter(kind, peer, rank, number))
            )
    check_limit(len(wiring.channels["port"]), limits.port_channels, "port channels")
    memories = len(BUFFER_LETTERS) + sum("port" in remote.access for remote in remotes)
    check_limit(memories, limits.proxy_memories, "buffers registered with the proxy")
    return wiring


def block_wiring(block: Json, gpu: Wiring, limits: PlanRuntime) -> Wiring:
    wiring = Wiring()
    most = limits.channels_per_block
    for entry in items(block, "channels", dict):
        kind = _channel_type(entry, "channel_type", (*PEER_TYPES, "switch"))
        ids = items(entry, "channel_ids", int)
        if kind == "switch":
            wiring.groups += select(gpu.groups, ids, "switch channel")
            check_limit(len(wiring.groups), most, "switch channels")
        else:
            wiring.channels[kind] += select(gpu.channels[kind], ids, f"{kind} channel")
            check_limit(len(wiring.channels[kind]), most, f"{kind} channels")
    for entry in items(block, "remote_buffer_refs", dict, optional=True):
        kind = _channel_type(entry, "access_channel_type", PEER_TYPES)
        chosen = select(gpu.remotes[kind], items(entry, "remote_buffer_ids", int), "remote buffer")
        if any(kind not in remote.access for remote in chosen):
            raise FaultError(Kind.INVALID, f"it names a remote buffer that has no {kind} access")
        wiring.remotes[kind] += chosen
        check_limit(len(wiring.remotes[kind]), most, f"{kind} remote buffers")
    return wiring


def select(table: Sequence[T], ids: list[int], what: str) -> list[T]:
    chosen = []
    for number in ids:
        if not 0 <= number < len(table):
            raise no_such(what, number, table)
        chosen.append(table[number])
    return chosen


def no_such(what: str, number: int, table: Sequence[object]) -> FaultError:
    return FaultError(Kind.INVALID, f"there is no {what} {number}; {len(table)} are listed")


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise FaultError(Kind.LIMIT, f"it has {count} {what}; the runtime holds {most}")


def buffer_type(parent: Json, key: str) -> Buffer:
    letter = document.field(parent, key, str)
    if letter not in BUFFER_LETTERS:
        raise FaultError(Kind.INVALID, f"a buffer is 'i', 'o' or 's', not '{letter[:20]}'")
    return BUFFER_LETTERS[letter]


def _channel_type(parent: Json, key: str, allowed: tuple[str, ...]) -> str:
    return _one_of(document.field(parent, key, str), key, allowed)


def _one_of(kind: str, key: str, allowed: tuple[str, ...]) -> str:
    if kind not in allowed:
        raise FaultError(Kind.INVALID, f"{key} is {' or '.join(allowed)}, not '{kind[:20]}'")
    return kind


def _remote_buffer(entry: Json) -> RemoteBuffer:
    key = "access_channel_types"
    access = tuple(_one_of(kind, key, PEER_TYPES) for kind in items(entry, key, str))
    return RemoteBuffer(document.field(entry, "rank", int), buffer_type(entry, "type"), access)


def _switch_groups(entry: Json, rank: int) -> list[SwitchGroup]:
    buffer = buffer_type(entry, "buffer_type")
    groups = []
    for group in items(entry, "rank_groups", dict):
        document.field(group, "size", int)  # The loader demands it, and never uses it.
        ranks = tuple(items(group, "ranks", int))
        if rank not in ranks or len(set(ranks)) < len(ranks):
            raise FaultError(Kind.INVALID, "a switch group lists its own rank, and none twice")
        groups.append(SwitchGroup(buffer, ranks))
    return groups
