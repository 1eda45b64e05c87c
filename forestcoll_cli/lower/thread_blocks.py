"""The thread block assignment pass.

Before: Code whose tasks have no blocks.
After: every task has one. No GPU has more blocks than it can keep resident, and no block will have
more operations or channels than the runtime holds, once synchronisation is inserted.
"""

from dataclasses import replace
from itertools import count

import numpy as np

from forestcoll_cli.columns import Column, occurrences, offsets, sort_order
from forestcoll_cli.lower.code import Code, Side, Tasks
from forestcoll_cli.lower.connections import Connections
from forestcoll_cli.lower.schedule import Medium
from forestcoll_cli.lower.scratch import has_too_many_slots
from forestcoll_cli.lower.settings import Settings, require_within
from forestcoll_cli.lower.streams import FEWER_BLOCKS, streams_of
from forestcoll_cli.targets.runtimes import Limits


def assign_thread_blocks(code: Code, limits: Limits, settings: Settings) -> Code:
    """Raises DoesNotFitError."""
    assign = _by_connection if limits.has_fifos else _by_round
    return assign(code, limits, settings)


def _by_round(code: Code, limits: Limits, settings: Settings) -> Code:
    """As many blocks as keep up with the links, narrowed until they and their slots fit."""
    streams, tasks = streams_of(code, limits, settings), code.tasks
    widths = np.array([stream.width for stream in streams])
    while True:
        dealt = [stream.deal(width) for stream, width in zip(streams, widths.tolist(), strict=True)]
        blocks = int(np.sum([each.blocks for each in dealt], axis=0).max())
        is_narrowest = widths.max() == 1
        if blocks > settings.max_blocks and not is_narrowest:
            widths = np.maximum(widths * 9 // 10, 1)
            continue
        require_within(blocks, settings.max_blocks, "thread blocks on a GPU", FEWER_BLOCKS)
        group, first = np.empty(len(tasks), int), 0
        for stream, each in zip(streams, dealt, strict=True):
            group[stream.tasks] = first + each.groups
            first += each.groups.max() + 1
        assigned = replace(
            code,
            tasks=replace(tasks, block=group * len(Side) + tasks.side),
            is_saturated=all(stream.is_saturated for stream in streams),
        )
        if is_narrowest or not has_too_many_slots(assigned, settings):
            return assigned
        widths = np.maximum(widths * 3 // 4, 1)


def _by_connection(code: Code, limits: Limits, settings: Settings) -> Code:
    """A pair's transfers take turns on its connections. Blocks that others wait for come first."""
    connections, tasks, messages = (
        Connections(code.schedule, limits, settings),
        code.tasks,
        code.messages,
    )
    pair = connections.pair[code.schedule.transfers.medium != Medium.LOCAL]
    connection = offsets(connections.widths)[pair] + occurrences(pair) % connections.widths[pair]
    block = np.empty(len(tasks), int)
    block[messages.sender] = block[messages.receiver] = connection
    copies, adds = tasks.side == Side.BOTH, tasks.side == Side.ADDER
    block[copies] = occurrences(rank := tasks.rank[copies]) % connections.copiers[rank]
    block[adds] = _deal_sums(tasks[adds], connections.adders, limits.ops_per_block)
    place = np.argsort([Side.RECEIVER, Side.ADDER, Side.BOTH, Side.SENDER])[tasks.side]
    return replace(
        code,
        tasks=replace(tasks, block=place * (block.max(initial=0) + 1) + block),
        messages=replace(messages, channel=connections.channels[connection]),
    )


def _deal_sums(adds: Tasks, adders: Column, room: int) -> Column:
    """One block does all the additions of a sum, so that each waits for just one other step.

    It is the one that has done fewest so far, of those that have room for the whole sum.
    """
    lengths, blocks = np.bincount(adds.block).tolist(), dict[int, int]()
    done, promised = ([[0] * each for each in adders.tolist()] for _ in range(2))
    in_order = adds[sort_order(adds.round)]
    for rank, number in zip(in_order.rank.tolist(), in_order.block.tolist(), strict=True):
        if number not in blocks:
            is_full = (steps + lengths[number] > room for steps in promised[rank])
            blocks[number] = min(zip(is_full, done[rank], count()))[2]
            promised[rank][blocks[number]] += lengths[number]
        done[rank][blocks[number]] += 1
    return np.array([blocks[number] for number in range(len(lengths))], int)[adds.block]
