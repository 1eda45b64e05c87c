"""Follows ids: a block's select among its GPU's, and an operation's among its block's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forestcoll_cli.ir.program import Via
from forestcoll_cli.support.columns import Column, Mask, occurrences, offsets, spread
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import Kind
from forestcoll_cli.targets.flat_tables import ABSENT, Flattened
from forestcoll_cli.targets.mscclpp.reader.document import FIRST_VIA
from forestcoll_cli.targets.mscclpp.wiring import Channels, Remotes, SwitchGroup, Wiring, via_name
from forestcoll_cli.targets.runtimes import PlanRuntime

_TYPES = len(Via)
_MEMORY, _PORT, _SWITCH = Via.MEMORY.value, Via.PORT.value, Via.SWITCH.value


class Lists:
    """For each owner and channel type, a list of rows of some table."""

    def __init__(self, owners: int, owner: Column, via: Column, rows: Column, what: str) -> None:
        key = owner * _TYPES + via
        self.counts = np.bincount(key, minlength=owners * _TYPES)
        self._first, self._what = offsets(self.counts), what
        self._rows = padded(rows[np.argsort(key, kind="stable")], -1)

    def select(self, faults: Faults, of: Column, owner: Column, via: Column, ids: Column) -> Column:
        """Row -1 stands for what is not there."""
        key = owner * _TYPES + via
        counts = self.counts[key]
        absent = (ids < 0) | (ids >= counts)
        values = (lambda row: self._what.format(via_name(via[row])), ids, counts)
        faults.add(absent, Kind.INVALID, "there is no {} {}; {} are listed", *values, of=of)
        return self._rows[np.where(absent, -1, self._first[key] + ids)]

    def limit(self, faults: Faults, most: int) -> None:
        def what(key: int) -> str:
            return self._what.format(via_name(key % _TYPES)) + "s"

        faults.limit(self.counts, most, what, of=np.arange(len(self.counts)) // _TYPES)


@dataclass(frozen=True)
class Ends:
    """What ids come to. Each column has a last row to spare, for an id that is wrong."""

    ranks: Column
    """A peer, or for a switch group the first row of its members."""
    detail: Column
    """A channel's number among those to its peer, or a buffer."""


class References:
    """The tables of some GPUs, and then of their blocks."""

    def __init__(self, flat: Flattened, ranks: Column, faults: Faults) -> None:
        self._flat, self._ranks = flat, ranks
        channels, groups = self._read_channels(faults)
        self.wiring = Wiring(channels, self._read_remotes(faults), groups)

    def read_blocks(self, faults: Faults, limits: PlanRuntime) -> None:
        gpu, blocks = self._flat["blocks"]["owner"], len(faults.bad)
        block, via, ids = self._chosen(faults, "block_channel", "channel_type", _SWITCH)
        rows = self._gpu_channels.select(faults, block, gpu[block], via, ids)
        self.block_channels = Lists(blocks, block, via, rows, "{} channel")
        self.block_channels.limit(faults, limits.channels_per_block)

        block, via, ids = self._chosen(faults, "block_remote", "access_channel_type", _PORT)
        rows = self._gpu_remotes.select(faults, block, gpu[block], 0 * via, ids)
        message = "it names a remote buffer that has no {} access"
        closed = self._access[rows] & via == 0
        faults.add(closed, Kind.INVALID, message, lambda row: via_name(via[row]), of=block)
        self.block_remotes = Lists(blocks, block, via, rows, "{} remote buffer")
        self.block_remotes.limit(faults, limits.channels_per_block)

    def members(self, groups: Column) -> tuple[Column, Column]:
        """For each member of some switch groups: which of the groups it is in, and its rank."""
        which, position = spread(self._group_sizes[groups])
        return which, self._members[self.channels.ranks[groups[which]] + position]

    def buffers(
        self, faults: Faults, strings: Column, of: Column, used: Mask | bool = True
    ) -> Column:
        wrong = used & (strings >= FIRST_VIA)
        message = "a buffer is 'i', 'o' or 's', not '{}'"
        faults.add(wrong, Kind.INVALID, message, self._quoting(strings), of=of)
        return strings.clip(0, FIRST_VIA - 1)

    def _read_channels(self, faults: Faults) -> tuple[Channels, list[SwitchGroup]]:
        entries, peers, groups = (self._flat[name] for name in ("channels", "peers", "groups"))
        gpu = entries["owner"]
        via = self._types(faults, entries["channel_type"], gpu, "channel_type", _SWITCH)
        switch = via == _SWITCH
        for key, needed in (
            ("connected_to", ~switch),
            ("buffer_type", switch),
            ("rank_groups", switch),
        ):
            faults.require(needed & (entries[key] == ABSENT), key, of=gpu)
        buffer = self.buffers(faults, entries["buffer_type"], gpu, switch)

        entry, peer = (peers[key][~switch[peers["owner"]]] for key in ("owner", ""))
        # The k-th channel to a peer pairs with that peer's k-th channel back.
        number = occurrences(gpu[entry], via[entry], _near(peer))
        group, member = self._flat["members"]["owner"], self._flat["members"][""]
        of, first = groups["owner"], offsets(groups["ranks"])
        used, ranks = np.flatnonzero(switch[of]), self._ranks[gpu[of]]
        listed = [
            SwitchGroup(
                int(ranks[g]), int(buffer[of[g]]), tuple(member[first[g] : first[g + 1]].tolist())
            )
            for g in used
        ]
        wrong = [own not in each or len(set(each)) < len(each) for own, _, each in listed]
        message = "a switch group lists its own rank, and none twice"
        faults.add(np.array(wrong, bool), Kind.INVALID, message, of=gpu[of[used]])

        # Switch groups are the last rows of the table of channels.
        every = np.concatenate([entry, of[used]])
        rows = np.arange(len(every))
        self._gpu_channels = Lists(len(self._ranks), gpu[every], via[every], rows, "{} channel")
        self.channels = Ends(padded(peer, first[used], 0), padded(number, buffer[of[used]], 0))
        self._group_sizes = padded(0 * peer, groups["ranks"][used], 0)
        self._members = member[np.lexsort((member, group))]
        plain = Channels(self._ranks[gpu[entry]], _near(peer), via[entry], number + 1)
        grouped = Channels(ranks[group], _near(member), via[of[group]], np.ones_like(group))
        return Channels.concatenate([plain, grouped[switch[of[group]]]]).merged(), listed

    def _read_remotes(self, faults: Faults) -> Remotes:
        remotes, access = self._flat["remotes"], self._flat["access"]
        gpu, peer, row = remotes["owner"], remotes["rank"], access["owner"]
        via = self._types(faults, access[""], gpu[row], "access_channel_types", _PORT)
        buffer = self.buffers(faults, remotes["type"], gpu)
        self._access = np.zeros(len(gpu) + 1, np.int64)
        np.bitwise_or.at(self._access, row, via)
        rows = np.arange(len(gpu))
        self._gpu_remotes = Lists(len(self._ranks), gpu, 0 * gpu, rows, "remote buffer")
        self.remotes = Ends(padded(peer, 0), padded(buffer, 0))
        return Remotes(self._ranks[gpu], peer, self._access[:-1], buffer)

    def _chosen(self, faults: Faults, table: str, key: str, last: int) -> tuple[Column, ...]:
        entries, ids = self._flat[f"{table}s"], self._flat[f"{table}_ids"]
        via = self._types(faults, entries[key], entries["owner"], key, last)
        return entries["owner"][ids["owner"]], via[ids["owner"]], ids[""]

    def _types(self, faults: Faults, strings: Column, of: Column, key: str, last: int) -> Column:
        via, allowed = strings - FIRST_VIA, " or ".join(map(via_name, range(_MEMORY, last + 1)))
        values = (key, allowed, self._quoting(strings))
        faults.add(
            (via < _MEMORY) | (via > last), Kind.INVALID, "{} is {}, not '{}'", *values, of=of
        )
        return via.clip(_MEMORY, last)

    def _quoting(self, strings: Column) -> Callable[[int], str]:
        return lambda row: self._flat.quote(strings[row])


def padded(*parts: Column | int) -> Column:
    return np.hstack(parts)


def _near(ranks: Column) -> Column:
    """Narrow enough to sort by, and still out of range if they were."""
    return ranks.clip(-(1 << 31), 1 << 31)
