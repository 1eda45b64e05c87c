"""Reads a block's list of operations."""

from collections.abc import Sequence

from forestcoll_cli.errors import did_you_mean
from forestcoll_cli.targets import bounds
from forestcoll_cli.targets.findings import FaultError, Kind
from forestcoll_cli.targets.mscclpp.document import Json, MalformedError, field, items
from forestcoll_cli.targets.mscclpp.moves import MOVE_NAMES, MoveReader, plain_copy, wrap_fault
from forestcoll_cli.targets.mscclpp.operands import Operands, Usage
from forestcoll_cli.targets.mscclpp.wiring import Channel, Wiring, check_limit, select
from forestcoll_cli.targets.program import (
    Barrier,
    Block,
    Counter,
    Flush,
    Move,
    Op,
    Pipeline,
    Post,
    Sync,
    Take,
    place_name,
)
from forestcoll_cli.targets.runtimes import PlanRuntime

_CHANNEL_TYPES = ("memory", "port", "switch", "none")
_SIGNALS = ("signal", "wait", "rlxsignal", "rlxwait")
_SEMAPHORES = ("sem_release", "sem_acquire")
_NAMES = MOVE_NAMES | {*_SIGNALS, *_SEMAPHORES, "nop", "flush", "barrier", "pipeline"}
_BY_VERSION = frozenset({"gstore", "gstorepkt", "pwsf"})

IDLE_FLUSH = (
    "A flush with fewer dst_buff entries than channels skips the rest, as the kernel counts "
    "its channels there; it has been verified that way."
)
FIRST_CONTEXT = (
    "ppkt on a port reads the executor's first context, so this plan must be the first that "
    "the executor runs, and always on the same allocations."
)


class OpReader:
    def __init__(
        self,
        place: tuple[int, int],
        operands: Operands,
        wiring: Wiring,
        semaphores: list[Counter],
        usage: Usage,
        limits: PlanRuntime,
    ) -> None:
        self._place = place
        self._operands = operands
        self._wiring = wiring
        self._semaphores = semaphores
        self._usage = usage
        self._limits = limits
        self._listed = 0
        self._counters: dict[tuple[object, ...], tuple[Counter, ...]] = {}
        self._pipeline_chunks: int | None = None

    def read(self, block: Json) -> Block:
        ops = self._sequence(block, "")
        check_limit(self._listed, self._limits.ops_per_block, "operations")
        return ops

    def _sequence(self, parent: Json, prefix: str) -> Block:
        ops: list[Op] = []
        listed = items(parent, "ops", dict)
        self._listed += len(listed)
        for position, op in enumerate(listed):
            step, name = f"{prefix}{position}", op.get("name")
            if name == "nop" and len(op) == 1:
                ops.append(Sync(step, "nop"))
                continue
            try:
                ops += self._op(op, step, field(op, "name", str))
            except FaultError as fault:
                self._usage.findings.add(fault.kind, f"{self._where(step, name)}: {fault}")
            except MalformedError as error:
                raise MalformedError(f"step {position}: {error}") from None
        return tuple(ops)

    def _op(self, op: Json, step: str, name: str) -> Sequence[Op]:
        # The loader reads these two whether or not the operation has a use for them.
        if op.get("channel_type", "none") not in _CHANNEL_TYPES:
            raise FaultError(Kind.INVALID, f"channel_type is one of {', '.join(_CHANNEL_TYPES)}")
        if "channel_ids" in op:
            check_limit(
                len(items(op, "channel_ids", int)), self._limits.channels_per_op, "channels"
            )
        if name == "copy" and (move := plain_copy(op, step, self._operands)):
            self._check_passes(move)
            return (move,)
        if name in MOVE_NAMES:
            return self._moves(op, step, name)
        if name in _SEMAPHORES:
            return (self._semaphore_op(op, step, name),)
        if name in _SIGNALS:
            return (self._signal(op, step, name),)
        if name == "nop":
            return (Sync(step, name),)
        if name == "pipeline":
            return (self._pipeline(op, step),)
        if name == "barrier":
            return (self._barrier(op, step),)
        if name == "flush":
            return (self._flush(op, step),)
        hint = "" if name == "glre" else did_you_mean(name[:20], sorted(_NAMES))
        raise FaultError(Kind.INVALID, f"no loader accepts this operation{hint}")

    def _semaphore_op(self, op: Json, step: str, name: str) -> Op:
        ids = items(op, "semaphore_ids", int)
        check_limit(len(ids), self._limits.semaphores_per_op, "semaphores")
        counters = tuple(select(self._semaphores, ids, "semaphore"))
        return (Post if name == "sem_release" else Take)(step, name, counters, False)

    def _signal(self, op: Json, step: str, name: str) -> Op:
        kind, posts = field(op, "channel_type", str, "none"), name.endswith("signal")
        # A block signals the same few sets of channels again and again.
        key = (kind, posts, *(op.get("channel_ids") or ()))
        if not (counters := self._counters.get(key)):
            channels = self._channels(op, kind)
            counters = tuple([each.outgoing if posts else each.incoming for each in channels])
            self._counters[key] = counters
        relaxed = kind == "memory" and name.startswith("rlx")
        return (Post if posts else Take)(step, name, counters, relaxed)

    def _channels(self, op: Json, kind: str) -> list[Channel]:
        if kind not in self._wiring.channels:
            raise FaultError(Kind.INVALID, "it needs channel_type memory or port")
        return select(self._wiring.channels[kind], items(op, "channel_ids", int), f"{kind} channel")

    def _ports(self, op: Json) -> tuple[Counter, ...]:
        return tuple([channel.outgoing for channel in self._channels(op, "port")])

    def _flush(self, op: Json, step: str) -> Flush:
        ports, flushed = self._ports(op), items(op, "dst_buff", dict, optional=True)
        for dummy in flushed:
            field(dummy, "index", int)
            field(dummy, "size", int)
        if len(flushed) > len(ports):
            raise FaultError(Kind.TRAP, "it has more dst_buff entries than channels to flush")
        if len(flushed) < len(ports):
            self._usage.notes[IDLE_FLUSH] = None
        return Flush(step, "flush", ports[: len(flushed)])

    def _barrier(self, op: Json, step: str) -> Barrier:
        number, blocks = field(op, "barrier_id", int), field(op, "num_threadblocks", int)
        if not 0 <= number < self._limits.barriers:
            raise FaultError(Kind.LIMIT, f"barrier ids are below {self._limits.barriers}")
        if blocks < 1:
            raise FaultError(Kind.INVALID, f"a barrier cannot join {blocks} blocks")
        return Barrier(step, "barrier", number, blocks)

    def _pipeline(self, op: Json, step: str) -> Pipeline:
        context = field(op, "iter_context", dict)
        unit, chunks = field(context, "unit_size", int), field(context, "num_chunks", int)
        if self._pipeline_chunks is not None:
            raise FaultError(Kind.INVALID, "pipelines cannot nest")
        if not 0 < unit < self._limits.addressable_bytes or unit % self._limits.alignment:
            message = f"unit_size must be a 32-bit multiple of {self._limits.alignment}, not {unit}"
            raise FaultError(Kind.INVALID, message)
        if not 0 < chunks <= bounds.CHUNKS:
            raise FaultError(Kind.INVALID, f"num_chunks is {chunks}")
        self._pipeline_chunks = chunks
        body = self._sequence(op, f"{step}.")
        self._pipeline_chunks = None
        return Pipeline(step, "pipeline", unit, chunks, body)

    def _moves(self, op: Json, step: str, name: str) -> Sequence[Op]:
        reader = MoveReader(op, step, name, self._operands, self._limits)
        ops: Sequence[Op]
        if op.get("channel_type") == "port":
            ops = reader.by_port(ports := self._ports(op))
            if name == "pwsf":
                ops = [*ops, Flush(step, name, ports)]
            elif name == "ppkt":
                self._usage.notes[FIRST_CONTEXT] = None
        else:
            ops = reader.by_threads()
        if name in _BY_VERSION and name not in self._usage.first_use:
            self._usage.first_use[name] = self._where(step, name)
        for move in ops:
            if type(move) is Move:
                self._check_passes(move)
        return ops

    def _check_passes(self, move: Move) -> None:
        per_slice = self._pipeline_chunks
        if per_slice is not None:
            if move.packets:
                raise FaultError(Kind.TRAP, "packet operations ignore the pipeline's pass")
            if move.chunks != (expected := per_slice * move.share[1]):
                message = f"its operands have {move.chunks} chunks; the pipeline covers {expected}"
                raise FaultError(Kind.TRAP, message)
        if self._usage.header.shares_scratch and (fault := wrap_fault(move, bool(per_slice))):
            self._usage.wrap_faults.add(Kind.TRAP, f"{self._where(move.step, move.name)}: {fault}")

    def _where(self, step: str, name: object) -> str:
        return place_name(*self._place, step, str(name)[:20])
