"""Reads an MSCCL++ plan one GPU at a time, with the faults that hold on every version."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from forestcoll_cli.errors import InputError
from forestcoll_cli.targets import bounds
from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.mscclpp.document import Json, MalformedError, field, items
from forestcoll_cli.targets.mscclpp.header import read_header
from forestcoll_cli.targets.mscclpp.operands import Operands, Usage
from forestcoll_cli.targets.mscclpp.ops import OpReader
from forestcoll_cli.targets.mscclpp.wiring import (
    PEER_TYPES,
    SwitchGroup,
    Wiring,
    block_wiring,
    gpu_wiring,
)
from forestcoll_cli.targets.program import Block, Counter, Gpu, Program, Shape
from forestcoll_cli.targets.runtimes import PlanRuntime
from forestcoll_cli.targets.shapes import shape_of

_LONE_GROUP = "A switch group has one member, which is reported to fail on hardware."


class PlanReader:
    """Call `gpus` and then `finish`. Of `limits`, only those that versions share are applied.

    Raises MalformedError, with the place, for a key that is missing or of the wrong type.
    """

    def __init__(self, header: Json, name: str, limits: PlanRuntime, first_rank: int = 0) -> None:
        self.findings = Findings()
        self.header = read_header(header, limits, self.findings)
        self.usage = Usage(self.header, self.findings)
        self.scratch_chunks: list[int] = []
        self.peers: list[dict[str, set[int]]] = []
        """The ranks that each rank is wired to, by channel type."""
        self._name = name
        self._limits = limits
        self._first_rank = first_rank
        self._lengths = (0, 0)
        self._groups: list[list[SwitchGroup]] = []

    def gpus(self, listed: Iterable[Json]) -> Iterator[Gpu]:
        for rank, entry in enumerate(listed, self._first_rank):
            if rank == bounds.GPUS:
                raise InputError(f"at most {bounds.GPUS:,} GPUs can be verified", self._name)
            self.scratch_chunks.append(0)
            self.peers.append({})
            self._groups.append([])
            gpu = Gpu(rank, 0, ())
            with self._reading(f"rank {rank}"):
                gpu = self._gpu(entry, rank)
            yield gpu

    def absorb(self, later: "PlanReader") -> None:
        """Takes over what another reader learnt from the next GPUs."""
        if not self.peers:
            self._lengths = later._lengths
        with self._reading(f"rank {later._first_rank}"):
            self._check_lengths(later._lengths)
        self.findings.extend(later.findings)
        self.usage.absorb(later.usage)
        self.scratch_chunks += later.scratch_chunks
        self.peers += later.peers
        self._groups += later._groups

    def finish(self) -> Shape | None:
        """Checks what spans GPUs. There is no Shape if the buffers do not fit the collective."""
        if not self.findings:
            self._check_peers()
        if not self.findings:
            self._check_groups()
        with self._reading("the plan"):
            header, gpus, chunks = self.header, len(self.peers), max(self._lengths)
            shape = shape_of(header.collective, gpus, chunks, header.shards, header.sends)
            if header.in_place and not shape.is_regular:
                raise FaultError(Kind.INVALID, f"{shape.name} has no definition in place")
            if self._lengths != (expected := (shape.input_chunks, shape.output_chunks)):
                message = f"input and output have {self._lengths} chunks, not {expected}"
                raise FaultError(Kind.INVALID, message)
            return replace(shape, root=header.root)
        return None

    @property
    def scratch_slot(self) -> int | None:
        """The bytes that shared scratch gives each chunk."""
        most = max(self.scratch_chunks)
        if not self.header.shares_scratch or not most:
            return None
        total = self._limits.shared_scratch_bytes // (2 if self.header.double_scratch else 1)
        return -(-total // (most * self.header.alignment)) * self.header.alignment

    def program(self, shape: Shape, gpus: Iterable[Gpu]) -> Program:
        return Program(
            shape,
            tuple(gpus),
            alignment=self.header.alignment,
            scratch_slot=self.scratch_slot,
            double_scratch=self.header.double_scratch,
        )

    @contextmanager
    def _reading(self, where: str) -> Iterator[None]:
        try:
            yield
        except FaultError as fault:
            self.findings.add(fault.kind, f"{where}: {fault}")
        except MalformedError as error:
            raise MalformedError(f"{where}: {error}") from None

    def _gpu(self, entry: Json, rank: int) -> Gpu:
        lengths = self._buffer_lengths(entry, rank)
        _check_id(entry, rank)
        wiring = gpu_wiring(entry, rank, self._limits)
        self._record_wiring(wiring)
        initial = tuple(
            field(semaphore, "init_value", int)
            for semaphore in items(entry, "semaphores", dict, optional=True)
        )
        if min(initial, default=0) < 0:
            raise FaultError(Kind.INVALID, "a semaphore starts below zero")
        semaphores = [Counter("semaphore", rank, rank, number) for number in range(len(initial))]
        blocks = tuple(
            self._block(block, (rank, number), lengths, wiring, semaphores)
            for number, block in enumerate(items(entry, "threadblocks", dict))
        )
        if not blocks:
            raise FaultError(Kind.INVALID, "a kernel cannot be launched without blocks")
        return Gpu(rank, lengths[2], blocks, initial)

    def _buffer_lengths(self, entry: Json, rank: int) -> tuple[int, int, int]:
        i, o, s = (field(entry, f"{key}_chunks", int) for key in ("input", "output", "scratch"))
        if (longest := max(i, o, s)) > bounds.CHUNKS:
            message = f"a buffer has {longest:,} chunks; at most {bounds.CHUNKS:,} can be verified"
            raise MalformedError(message)
        if rank == self._first_rank:
            self._lengths = (i, o)
        if min(i, o) < 1 or s < 0:
            raise FaultError(
                Kind.INVALID, "input and output need chunks; the loader divides by them"
            )
        self._check_lengths((i, o))
        self.scratch_chunks[-1] = s
        return i, o, s

    def _check_lengths(self, lengths: tuple[int, int]) -> None:
        if lengths != self._lengths:
            message = f"input and output have {lengths} chunks, but rank {self._first_rank}'s have"
            raise FaultError(Kind.INVALID, f"{message} {self._lengths}")

    def _record_wiring(self, wiring: Wiring) -> None:
        self._groups[-1] = wiring.groups
        self.peers[-1]["switch"] = {peer for group in wiring.groups for peer in group.ranks}
        for kind in PEER_TYPES:
            peers = {channel.outgoing.receiver for channel in wiring.channels[kind]}
            peers.update(remote.rank for remote in wiring.remotes[kind] if kind in remote.access)
            self.peers[-1][kind] = peers
        if any(len(group.ranks) == 1 for group in wiring.groups):
            self.usage.notes[_LONE_GROUP] = None

    def _block(
        self,
        entry: Json,
        place: tuple[int, int],
        lengths: tuple[int, int, int],
        gpu: Wiring,
        semaphores: list[Counter],
    ) -> Block:
        rank, number = place
        try:
            _check_id(entry, number)
            wiring = block_wiring(entry, gpu, self._limits)
            operands = Operands(rank, lengths, wiring, self.usage)
            reader = OpReader(place, operands, wiring, semaphores, self.usage, self._limits)
            return reader.read(entry)
        except FaultError as fault:
            self.findings.add(fault.kind, f"rank {rank} block {number}: {fault}")
            return ()
        except MalformedError as error:
            raise MalformedError(f"block {number}: {error}") from None

    def _check_peers(self) -> None:
        gpus = len(self.peers)
        for rank, by_kind in enumerate(self.peers):
            for kind, peers in by_kind.items():
                for peer in sorted(peer for peer in peers if not 0 <= peer < gpus):
                    message = f"rank {rank} has {kind} access to rank {peer}, of {gpus} GPUs"
                    self.findings.add(Kind.INVALID, message)
        for rank, available in enumerate(self.scratch_chunks):
            if (needed := self.usage.scratch_reach.get(rank, 0)) > available:
                message = f"peers use {needed} scratch chunks of rank {rank}, which has {available}"
                self.findings.add(Kind.INVALID, message)

    def _check_groups(self) -> None:
        """Opening a group blocks until all its members open it, so play that through."""
        queues = [deque(groups) for groups in self._groups]
        ready = list(range(len(queues)))
        while ready:
            queue = queues[ready.pop()]
            if queue and all(queues[r] and queues[r][0] == queue[0] for r in queue[0].ranks):
                members = queue[0].ranks
                for member in members:
                    queues[member].popleft()
                ready += members
        for rank, queue in enumerate(queues):
            if queue:
                self.findings.add(
                    Kind.PAIRING,
                    f"rank {rank} opens a switch group of ranks {list(queue[0].ranks)} that they "
                    "do not all list, on the same buffer and in the same order",
                )


def _check_id(entry: Json, position: int) -> None:
    if (number := field(entry, "id", int)) != position:
        raise FaultError(Kind.INVALID, f"its id is {number}, but must be its position")
