"""Writes a Schedule as an MSCCL++ execution plan."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from hashlib import blake2b
from itertools import starmap, zip_longest
from math import ceil, inf

import orjson

from forestcoll_cli.collectives import Collective, Flow
from forestcoll_cli.lower.multicast import Team
from forestcoll_cli.lower.schedule import Medium, Schedule
from forestcoll_cli.parallel import ordered_map
from forestcoll_cli.targets.emission import (
    DoesNotFitError,
    Emission,
    Settings,
    SizeRange,
    dividing_lanes,
    lane_counts,
    require_within,
)
from forestcoll_cli.targets.mscclpp.blocks import Gpu, PlanContext
from forestcoll_cli.targets.mscclpp.crews import Stream, assign_crews
from forestcoll_cli.targets.mscclpp.rounds import split_into_rounds
from forestcoll_cli.targets.mscclpp.scratch import PIPELINE_UNIT, Scratch
from forestcoll_cli.targets.mscclpp.tasks import Far, Task, TaskBuilder
from forestcoll_cli.targets.runtimes import PlanRuntime

_log = logging.getLogger(__name__)
_TRANSFERS_WORTH_A_PROBE = 50_000
_TASKS_WORTH_PROCESSES = 20_000
_OVERLAPPING_LANES = 2
"""With two chunks in flight, a link carries one while the other is loaded or unloaded."""


def emit_plan(schedule: Schedule, runtime: PlanRuntime, settings: Settings) -> Emission:
    """The plan with the most parallel blocks that fits. Raises DoesNotFitError if none does."""
    if schedule.collective is Collective.BARRIER:
        return _Plan(schedule, runtime, settings).emit()
    has_passes = (settings.size or inf) > schedule.chunks * PIPELINE_UNIT
    if settings.duplex is None and settings.protocol == "Simple" and has_passes:
        with suppress(DoesNotFitError):
            return emit_plan(schedule, runtime, settings._replace(duplex=True))
    if len(schedule.transfers) > _TRANSFERS_WORTH_A_PROBE:
        # One GPU's part shows in a moment what the whole plan would take a minute to.
        own = tuple(each for each in schedule.transfers if 0 in (each.hub, *each.spokes))
        _Plan(replace(schedule, transfers=own), runtime, settings).assign_crews()
    if settings.lanes:
        return _Plan(schedule.subdivided(settings.lanes), runtime, settings).emit()
    coarse = _Plan(schedule, runtime, settings)
    counts = lane_counts(coarse.wanted_lanes(), schedule.chunks, settings)
    for lanes in dividing_lanes(counts, schedule.chunks * runtime.alignment, settings.size)[:-1]:
        with suppress(DoesNotFitError):
            return _Plan(schedule.subdivided(lanes), runtime, settings).emit()
    return coarse.emit()


class _Plan:
    def __init__(self, schedule: Schedule, runtime: PlanRuntime, settings: Settings) -> None:
        self._schedule, self._runtime, self._settings = schedule, runtime, settings
        self._packets = settings.protocol == "packets"
        self._is_barrier = schedule.collective is Collective.BARRIER
        builder = TaskBuilder(schedule, settings)
        self._buffers = builder.buffers
        self._tasks: list[list[Task]] = [[] for _ in range(schedule.gpu_count)]
        by_stream: dict[tuple[Flow, Medium], list[list[Task]]] = defaultdict(list)
        steps: dict[tuple[Flow, Medium], list[int]] = defaultdict(list)
        for number, transfers in enumerate(split_into_rounds(schedule, runtime.channels_per_op)):
            _log.info("laying out round %d", number)
            tasks = builder.build(number, transfers)
            step, flow, medium = transfers[0][:3]
            by_stream[flow, medium].append(tasks)
            steps[flow, medium].append(step)
            for task in tasks:
                self._tasks[task.rank].append(task)
        further = list(starmap(builder.keep_own_chunks, enumerate(self._tasks)))
        for tasks, own in zip(self._tasks, further, strict=True):
            tasks += own
        self._streams = [
            Stream(rounds, steps[key], schedule.gpu_count, runtime)
            for key, rounds in by_stream.items()
        ]
        if local := [list(filter(None, tasks)) for tasks in zip_longest(*further)]:
            self._streams.append(Stream(local, [0] * len(local), schedule.gpu_count, runtime))
        unit = min(PIPELINE_UNIT, (settings.size or inf) / schedule.chunks)
        self._wanted = [s.wanted_blocks(schedule.chunks, unit, settings) for s in self._streams]
        self._widths = [
            min(ceil(wanted) or 1, stream.most_blocks(settings.staged))
            for stream, wanted in zip(self._streams, self._wanted, strict=True)
        ]

    def wanted_lanes(self) -> float:
        if self._packets:
            return 1
        streams = zip(self._streams, self._wanted, strict=True)
        networked = any(stream.medium is Medium.NETWORK for stream in self._streams)
        lanes = max(width / len(stream.rounds) for stream, width in streams)
        return max(lanes, _OVERLAPPING_LANES * bool(networked or self._settings.duplex))

    def assign_crews(self) -> None:
        assign_crews(self._streams, self._widths, self._settings)

    def emit(self) -> Emission:
        scratch = self._lay_out()
        sizes = scratch.sizes()
        ports = self._count_ports()

        context = PlanContext(
            self._runtime, scratch.unit, scratch.mailboxes.place, self._is_barrier
        )
        lines = list(self._gpu_lines(context, scratch.slots))
        header = self._header(sizes, scratch.is_shared)
        digest = blake2b(orjson.dumps(header), digest_size=6)
        for line in lines:
            digest.update(line)
        # The executor caches by name, so two different plans must never share one.
        name = f"forestcoll-{self._schedule.collective}-{len(lines)}-{digest.hexdigest()}"
        opening = orjson.dumps({"name": name, **header, "gpus": []})[:-2] + b"\n"
        return Emission(
            name,
            lambda: [opening, *lines, b"]}\n"],
            self._schedule.chunks,
            sizes,
            blocks=max(len({task.block for task in tasks}) for tasks in self._tasks),
            scratch=scratch.share,
            fixed_scratch=self._runtime.shared_scratch_bytes * scratch.is_shared,
            port_channels=ports,
            unit=scratch.unit,
            saturated=all(
                wanted > 1.4 * stream.most_blocks(self._settings.staged)
                for stream, wanted in zip(self._streams, self._wanted, strict=True)
            ),
            largest_unit=scratch.largest_unit,
        )

    def _lay_out(self) -> Scratch:
        """Assign crews, with fewer if their mailboxes would not fit."""
        while True:
            self.assign_crews()
            scratch = Scratch(
                self._schedule, self._buffers, self._tasks, self._runtime, self._settings
            )
            if not scratch.has_too_many_mailboxes or max(self._widths) == 1:
                return scratch
            self._widths = [max(width * 3 // 4, 1) for width in self._widths]

    def _count_ports(self) -> int:
        channels = peers = 0
        for tasks in self._tasks:
            networked = [task for task in tasks if task.medium is Medium.NETWORK]
            ends = {(task.block, p) for task in networked for p in (*task.senders, *task.receivers)}
            channels = max(channels, len(ends))
            peers = max(peers, len({peer for _, peer in ends}))
        remedy = "use --cross-box ring or doubling"
        require_within(channels, self._runtime.port_channels, "port channels on a GPU", remedy)
        require_within(3 + 2 * peers, self._runtime.proxy_memories, "proxy memory ids", remedy)
        return channels

    def _header(self, sizes: SizeRange, shares_scratch: bool) -> dict[str, object]:
        schedule, shape = self._schedule, self._buffers.shape
        # The loader ignores these, which tell the verifier and the caller what the plan does.
        definition: dict[str, object] = (
            {"root": schedule.root} if schedule.collective.has_root else {}
        )
        definition |= {key: parts for key in ("shards", "sends") if (parts := getattr(shape, key))}
        return {
            "collective": shape.name,
            **definition,
            "protocol": "LL" if self._packets else "Simple",
            "inplace": self._settings.in_place,
            "reuse_resources": shares_scratch,
            "use_double_scratch_buffer": self._packets,
            "buffer_alignment": self._runtime.alignment,
            "num_threads_per_block": 1024,
            "min_message_size": -(-sizes.least * shape.measured_chunks // shape.chunks),
            "max_message_size": sizes.largest * shape.measured_chunks // shape.chunks,
        }

    def _gpu_lines(self, context: PlanContext, slots: int) -> Iterator[bytes]:
        """One line for each GPU, so that a reader need not hold the whole plan."""
        teams, ranks = self._teams(context), range(len(self._tasks))

        def line_of(rank: int) -> bytes:
            gpu = Gpu(self._tasks[rank], [each for each in teams if rank in each[0]], context)
            fields = {
                "id": rank,
                "input_chunks": self._buffers.input_chunks,
                "output_chunks": self._buffers.output_chunks,
                "scratch_chunks": slots,
                **gpu.tables(),
                "threadblocks": gpu.blocks,
            }
            return orjson.dumps(fields) + (b"\n" if rank == ranks[-1] else b",\n")

        large = sum(map(len, self._tasks)) > _TASKS_WORTH_PROCESSES
        for rank, line in enumerate(ordered_map(line_of, ranks, in_parallel=large)):
            _log.info("spelling out rank %d of %d", rank, len(ranks))
            yield line

    def _teams(self, context: PlanContext) -> list[tuple[Team, str]]:
        """The multicast groups, in the one order in which their members must create them."""
        teams = {
            (operand.owner, context.place(task, task.rank, operand.slot).buffer)
            for tasks in self._tasks
            for task in tasks
            if task.medium is Medium.SWITCH
            for move in task.send
            for operand in (*move.sources, *move.destinations)
            if isinstance(operand, Far) and isinstance(operand.owner, tuple)
        }
        return sorted(teams)
