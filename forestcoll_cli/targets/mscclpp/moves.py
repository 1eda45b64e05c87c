"""Reads the operations that move data, as the kernel runs them."""

from forestcoll_cli.targets.findings import FaultError, Kind
from forestcoll_cli.targets.mscclpp.document import Json, field, items
from forestcoll_cli.targets.mscclpp.operands import SCRATCH, Operands
from forestcoll_cli.targets.mscclpp.wiring import PEER_TYPES, check_limit
from forestcoll_cli.targets.program import Counter, Move, Op, Place, Post, Sync, Via
from forestcoll_cli.targets.runtimes import PlanRuntime

WHOLE = (0, 1)
_LARGEST_GROUP = 1024
THREADS, PORT, MULTICAST, SWITCH_SUM = Via

# Operands by position: Local, Packets, Remote, remote packets (Q), sWitch, switch packets (V).
# A last letter in lower case repeats any number of times.
_SUMS = {
    "copy": ("L", "L"),
    "re": ("Ll", "L"),
    "res": ("Ll", "Lr"),
    "rre": ("Lr", "L"),
    "rres": ("Lr", "Lr"),
    "glres": ("W", "W"),
    "gstore": ("L", "W"),
    "cpkt": ("L", "P"),
    "upkt": ("P", "L"),
    "repkt": ("Lp", "L"),
    "recpkt": ("Lp", "LP"),
    "respkt": ("Lp", "Lq"),
    "recspkt": ("Lp", "LPq"),
    "rppkt": ("P", "Qq"),
    "gstorepkt": ("P", "V"),
}
_PAIRWISE = ("put", "pws", "pwsf", "ppkt", "get")
_SWITCHED = {"glres": SWITCH_SUM, "gstore": MULTICAST, "gstorepkt": MULTICAST}
MOVE_NAMES = frozenset((*_SUMS, *_PAIRWISE))


class MoveReader:
    """Reads one operation. One with several pairs of operands becomes several Moves."""

    __slots__ = ("_name", "_op", "_operands", "_packets", "_share", "_sources", "_step", "_targets")

    def __init__(self, op: Json, step: str, name: str, operands: Operands, limits: PlanRuntime):
        self._op, self._step, self._name, self._operands = op, step, name, operands
        self._packets = name.endswith("pkt")
        self._share = _share(op) if "tbg_info" in op else WHOLE
        self._sources: list[Json] = items(op, "src_buff", dict)
        self._targets: list[Json] = items(op, "dst_buff", dict)
        if not self._sources or not self._targets:
            raise FaultError(Kind.INVALID, "it needs a source and a destination")
        if len(self._sources) + len(self._targets) > limits.operands_per_op:
            check_limit(len(self._sources), limits.operands_per_op, "sources")
            check_limit(len(self._targets), limits.operands_per_op, "destinations")

    def by_threads(self) -> list[Move]:
        if self._name in _SUMS:
            return [self._sum()]
        self._require_memory()
        if self._name in ("pws", "pwsf"):
            raise FaultError(Kind.TRAP, "on a memory channel it sends no signal; use put, signal")
        return self._gets() if self._name == "get" else self._puts()

    def by_port(self, ports: tuple[Counter, ...]) -> list[Op]:
        if self._name not in ("put", "pws", "pwsf", "ppkt", "rppkt"):
            raise FaultError(Kind.INVALID, "it cannot use a port channel")
        if len(ports) != len(self._targets):
            raise FaultError(Kind.INVALID, "it needs one port channel for each destination")
        ops: list[Op] = []
        if self._name == "rppkt":
            ops += self._poll()
        for thread, (source, target, chunks) in enumerate(self._pairs()):
            ops.append(self._queued(source, target, chunks, ports[thread], thread))
        if self._name in ("pws", "pwsf"):
            ops.append(Post(self._step, self._name, ports, False))
        return ops

    def _sum(self) -> Move:
        chunks = _chunks(self._sources[0])
        source_roles, target_roles = _SUMS[self._name]
        sources = self._places(self._sources, source_roles, chunks, "sources")
        targets = self._places(self._targets, target_roles, chunks, "destinations")
        return self._move(sources, targets, chunks, _SWITCHED.get(self._name, THREADS))

    def _places(self, listed: list[Json], roles: str, chunks: int, what: str) -> tuple[Place, ...]:
        if roles[-1].islower():
            roles = roles[:-1] + roles[-1].upper() * (len(listed) - len(roles) + 1)
        if len(listed) != len(roles):
            message = f"it lists {len(listed)} {what}, but the kernel uses {len(roles)}"
            raise FaultError(Kind.INVALID, message)
        if roles[-1] in "RQ":
            self._require_memory()
        operands = self._operands
        places: list[Place] = []
        for operand, role in zip(listed, roles, strict=False):
            if role == "L":
                places.append(operands.local(operand, chunks))
            elif role in "RQ":
                places.append(operands.remote(operand, chunks, "memory", role == "Q"))
            elif role == "P":
                places.append(operands.local_packets(operand, chunks))
            else:
                places += operands.group(operand, chunks, role == "V")
        return tuple(places)

    def _pairs(self) -> list[tuple[Json, Json, int]]:
        if len(self._sources) != len(self._targets):
            raise FaultError(Kind.INVALID, "it needs as many sources as destinations")
        return list(zip(self._sources, self._targets, map(_chunks, self._sources), strict=True))

    def _puts(self) -> list[Move]:
        fans: dict[tuple[Place, int], list[Place]] = {}
        for source, target, chunks in self._pairs():
            fan = fans.setdefault((self._operands.local(source, chunks), chunks), [])
            fan.append(self._operands.remote(target, chunks, "memory", self._packets))
        if len(fans) > 1 and len({buffer for (_, buffer, _), _ in fans}) > 1:
            raise FaultError(Kind.TRAP, "it would read every source from the first one's buffer")
        return [
            self._move((source,), tuple(targets), chunks, THREADS)
            for (source, chunks), targets in fans.items()
        ]

    def _gets(self) -> list[Move]:
        moves = []
        for remote, local, chunks in self._pairs():
            source = self._operands.remote(remote, chunks, "memory", False)
            target = self._operands.local(local, chunks)
            if source[2] != target[2]:
                raise FaultError(Kind.TRAP, "get swaps its two offsets; keep them equal, or put")
            moves.append(self._move((source,), (target,), chunks, THREADS))
        return moves

    def _poll(self) -> list[Op]:
        """The block waits for all the packets, and then every port sends them."""
        chunks = _chunks(self._sources[0])
        source = self._places(self._sources, "P", chunks, "sources")
        self._sources = self._sources * len(self._targets)
        return [self._move(source, (), chunks, THREADS), Sync(self._step, self._name)]

    def _queued(self, local: Json, remote: Json, chunks: int, port: Counter, thread: int) -> Move:
        read = self._operands.local_packets if self._packets else self._operands.port_source
        source = read(local, chunks)
        target = self._operands.remote(remote, chunks, "port", self._packets)
        if target[0] != port.receiver:
            raise FaultError(Kind.INVALID, f"it writes to rank {target[0]} over {port}")
        return Move(
            self._step,
            self._name,
            (source,),
            (target,),
            chunks,
            self._share,
            PORT,
            self._packets,
            port,
            thread,
        )

    def _move(
        self, sources: tuple[Place, ...], targets: tuple[Place, ...], chunks: int, via: Via
    ) -> Move:
        return Move(
            self._step, self._name, sources, targets, chunks, self._share, via, self._packets
        )

    def _require_memory(self) -> None:
        if self._op.get("channel_type") != "memory":
            kinds = PEER_TYPES if self._name in ("put", "ppkt", "rppkt") else ("memory",)
            message = f"its remote operands need channel_type {' or '.join(kinds)}"
            raise FaultError(Kind.INVALID, message)


def plain_copy(op: Json, step: str, operands: Operands) -> Move | None:
    """A short cut for the commonest operation of all, a copy of one chunk."""
    match op:
        case {"src_buff": [dict() as source], "dst_buff": [dict() as target]} if len(op) == 3:
            if source.get("size") == 1:
                places = (operands.local(source, 1),), (operands.local(target, 1),)
                return Move(step, "copy", *places, 1, WHOLE, THREADS, False)
    return None


def wrap_fault(move: Move, pipelined: bool) -> str | None:
    """Why the Move goes wrong once a chunk outgrows a slot of shared scratch, if it does."""
    if pipelined and move.share is WHOLE and move.name not in ("re", "res", "get"):
        return None
    in_scratch = [buffer >= SCRATCH for _, buffer, _ in move.sources + move.targets]
    if not any(in_scratch):
        return None
    if not pipelined or move.share != WHOLE:
        return "it overruns the slot; only operations in a pipeline, without tbg_info, wrap around"
    if move.name in ("re", "res") and any(in_scratch[1 : len(move.sources)]):
        return "only its first source wraps around; put scratch first"
    if move.name == "get" and not all(in_scratch):
        return "get wraps the wrong one of its two offsets"
    return None


def _chunks(operand: Json) -> int:
    chunks = field(operand, "size", int)
    if chunks < 1:
        raise FaultError(Kind.INVALID, f"an operand has {chunks} chunks")
    return chunks


def _share(op: Json) -> tuple[int, int]:
    group = field(op, "tbg_info", dict)
    member, members = field(group, "tb_id", int), field(group, "tbg_size", int)
    if not 0 <= member < members <= _LARGEST_GROUP:
        raise FaultError(Kind.INVALID, f"tbg_info asks for slice {member} of {members}")
    return member, members
