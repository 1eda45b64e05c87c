"""The thread block assignment pass.

Before: Code whose tasks have no blocks.
After: every task has one. No GPU has more blocks than it can keep resident, and no block will have
more operations or channels than the runtime holds, once synchronisation is inserted.
"""

from dataclasses import replace

import numpy as np

from forestcoll_cli.ir.schedule import Medium
from forestcoll_cli.lower.code import Code, Side, Tasks
from forestcoll_cli.lower.connections import Connections
from forestcoll_cli.lower.scratch import has_too_many_slots
from forestcoll_cli.lower.settings import Limit, Settings, require_within
from forestcoll_cli.lower.streams import Stream, streams_of
from forestcoll_cli.support.columns import Column, occurrences, offsets, sort_order
from forestcoll_cli.targets.runtimes import Limits


def assign_thread_blocks(code: Code, limits: Limits, settings: Settings) -> Code:
    """Raises DoesNotFitError."""
    assign = _by_connection if limits.has_fifos else _by_round
    return assign(code, limits, settings)


def _by_round(code: Code, limits: Limits, settings: Settings) -> Code:
    """As many blocks as keep up with the links, narrowed until they and their slots fit."""
    streams, tasks = streams_of(code, limits, settings), code.tasks
    widths = [stream.width for stream in streams]
    while True:
        widths = _within(settings.max_blocks, streams, widths)
        group, first = np.empty(len(tasks), int), 0
        for stream, width in zip(streams, widths, strict=True):
            group[stream.tasks] = first + (groups := stream.deal(width).groups)
            first += groups.max() + 1
        assigned = replace(
            code,
            tasks=replace(tasks, block=group * len(Side) + tasks.side),
            is_saturated=all(stream.is_saturated for stream in streams),
        )
        if max(widths) == 1 or not has_too_many_slots(assigned, settings):
            return assigned
        widths = [max(width * 3 // 4, 1) for width in widths]


def _within(most: int, streams: list[Stream], wanted: list[int]) -> list[int]:
    """Widths that take at most so many blocks on a GPU. Raises DoesNotFitError."""

    def blocks(widths: list[int]) -> int:
        dealt = map(Stream.deal, streams, widths)
        return int(np.sum([each.blocks for each in dealt], axis=0).max())

    if blocks(wanted) <= most:
        return wanted
    require_within(blocks([1] * len(wanted)), most, Limit.RESIDENT_BLOCKS)
    tried = [wanted]
    while blocks(tried[-1]) > most:
        tried.append([max(width * 9 // 10, 1) for width in tried[-1]])
    # A stream whose blocks are full of operations saves none by being narrow, so it widens again.
    widths = tried[-1]
    for at in range(len(widths)):
        wider = ([*widths[:at], each[at], *widths[at + 1 :]] for each in tried)
        widths = next(each for each in wider if blocks(each) <= most)
    return widths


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
    block[adds] = _deal_sums(tasks[adds], connections.adders)
    place = np.argsort([Side.RECEIVER, Side.ADDER, Side.BOTH, Side.SENDER])[tasks.side]
    return replace(
        code,
        tasks=replace(tasks, block=place * (block.max(initial=0) + 1) + block),
        messages=replace(messages, channel=connections.channels[connection]),
    )


def _deal_sums(adds: Tasks, adders: Column) -> Column:
    """One block does all the additions of a sum, so that each waits for just one other step.

    It is the one that has done the fewest so far.
    """
    done, blocks = [[0] * count for count in adders.tolist()], dict[int, int]()
    in_order = adds[sort_order(adds.round)]
    for rank, number in zip(in_order.rank.tolist(), in_order.block.tolist(), strict=True):
        if number not in blocks:
            blocks[number] = done[rank].index(min(done[rank]))
        done[rank][blocks[number]] += 1
    return np.array([blocks[number] for number in adds.block.tolist()], int)
