"""Reads an MSCCL XML file into a Program, with the faults that hold on every runtime."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest

from forestcoll_cli.errors import InputError
from forestcoll_cli.targets import bounds
from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.msccl.document import Element, Integers, elements
from forestcoll_cli.targets.msccl.steps import BlockReader, GpuContext, resolve_waits
from forestcoll_cli.targets.msccl.syntax import check_syntax
from forestcoll_cli.targets.program import Connection, Gpu, Program, Shape, Step, place_name
from forestcoll_cli.targets.runtimes import FIFO_SLOTS, XmlRuntime
from forestcoll_cli.targets.shapes import PER_SHARD, shape_of

_OPTIONAL_NUMBERS = ("outofplace", "minBytes", "maxBytes", "nthreads", "root")
_NUMBERS = ("nchannels", "nchunksperloop", "ngpus", "inplace")


@dataclass
class XmlFile:
    """A Program, and what else decides whether a runtime takes the file."""

    findings: Findings = field(default_factory=Findings)
    program: Program | None = None
    """None if the header is unusable. With findings, it may lack steps."""
    header: dict[str, str] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)
    """The header's numeric attributes."""
    declared: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """Each rank's `i_chunks`, `o_chunks` and `s_chunks`."""
    longest_block: tuple[int, int, int] = (0, 0, 0)
    """Its steps, rank and id."""


def read_xml(text: bytes, name: str, limits: XmlRuntime) -> XmlFile:
    """Of `limits`, only those that all runtimes share are applied."""
    return _Reader(name, limits).read(text)


class _Reader:
    def __init__(self, name: str, limits: XmlRuntime) -> None:
        self._name = name
        self._limits = limits
        self._file = XmlFile()
        self._integers = Integers()
        self._gpus: dict[int, Gpu] = {}
        self._senders: dict[Connection, int] = {}
        self._receivers: dict[Connection, int] = {}

    def read(self, text: bytes) -> XmlFile:
        file = self._file
        stream = elements(text, self._name, file.findings)
        shape = None
        with self._reading("algo", algo := next(stream)):
            shape = self._header(algo)
        for element in stream:
            if shape:
                with self._reading("gpu", element):
                    self._gpu(element, shape)
        if shape:
            self._assemble(shape)
        check_syntax(text, file.findings)
        return file

    @contextmanager
    def _reading(self, tag: str, element: Element) -> Iterator[None]:
        where = f"line {element.line}: <{tag}>"
        try:
            yield
        except KeyError as missing:
            self._file.findings.add(Kind.INVALID, f"{where}: attribute {missing} is missing")
        except FaultError as fault:
            self._file.findings.add(fault.kind, f"{where}: {fault}")

    def _header(self, algo: Element) -> Shape:
        header = self._file.header = algo.attributes
        keys = (*_NUMBERS, *(key for key in _OPTIONAL_NUMBERS if key in header))
        numbers = self._file.numbers = {key: self._integers[header[key]] for key in keys}
        gpus = self._bounded(algo, "ngpus", bounds.GPUS)
        chunks = self._bounded(algo, "nchunksperloop", bounds.CHUNKS)
        if header["proto"] not in FIFO_SLOTS:
            raise FaultError(Kind.INVALID, f"proto is one of {', '.join(FIFO_SLOTS)}")
        if gpus > self._limits.gpus:
            raise FaultError(Kind.LIMIT, f"{gpus} GPUs; the parser holds {self._limits.gpus}")
        if numbers["inplace"] not in (0, 1) or numbers.get("outofplace", 0) not in (0, 1):
            raise FaultError(Kind.INVALID, "inplace and outofplace are 0 or 1")
        collective = header["coll"].replace("reduce_scatter", "reducescatter")
        shape = shape_of(collective, gpus, chunks * gpus if collective in PER_SHARD else chunks)
        return replace(shape, root=numbers.get("root"))

    def _bounded(self, element: Element, key: str, most: int) -> int:
        value = self._integers[element.attributes[key]]
        if value > most:
            message = f"{key} is {value:,}; at most {most:,} can be verified"
            raise InputError(message, self._name, element.line)
        if value < 0:
            raise FaultError(Kind.INVALID, f"{key} is negative")
        return value

    def _gpu(self, element: Element, shape: Shape) -> None:
        rank = self._integers[element.attributes["id"]]
        if not 0 <= rank < shape.gpus or rank in self._gpus:
            raise FaultError(Kind.INVALID, f"id {rank} is repeated, or not below ngpus")
        i, o, s = (self._bounded(element, f"{letter}_chunks", bounds.CHUNKS) for letter in "ios")
        self._file.declared[rank] = (i, o, s)
        self._check_elements(element, rank, shape)
        actual = (shape.input_chunks, shape.output_chunks, s)
        gpu = GpuContext(rank, (i, o, s), actual, self._limits, self._integers, self._file.findings)
        blocks: dict[int, BlockReader] = {}
        peers: dict[tuple[int, str], int] = {}
        for child in element.children:
            with self._reading("tb", child):
                block = self._block(child, gpu, shape)
                if blocks.setdefault(block.number, block) is not block:
                    raise FaultError(Kind.INVALID, f"rank {rank} has two blocks {block.number}")
                self._claim_connections(block, self._integers[child.attributes["chan"]], peers)
        steps = tuple(resolve_waits(blocks[number], blocks) for number in sorted(blocks))
        if sorted(blocks) != list(range(len(element.children))):
            raise FaultError(Kind.INVALID, f"rank {rank} needs usable blocks 0, 1, 2, without gaps")
        self._gpus[rank] = Gpu(rank, s, steps)

    def _check_elements(self, gpu: Element, rank: int, shape: Shape) -> None:
        kept = 1 + shape.gpus + sum(1 + len(block.children) for block in gpu.children)
        if kept > (most := self._limits.elements_per_rank):
            raise FaultError(Kind.LIMIT, f"rank {rank} needs {kept} elements; a rank keeps {most}")

    def _block(self, element: Element, gpu: GpuContext, shape: Shape) -> BlockReader:
        number, send, receive, channel = (
            self._integers[element.attributes[key]] for key in ("id", "send", "recv", "chan")
        )
        where = f"rank {gpu.rank} block {number}"
        for peer in (send, receive):
            if not -1 <= peer < shape.gpus or peer == gpu.rank:
                raise FaultError(Kind.INVALID, f"{where}: peer {peer} is not another rank or -1")
        if not 0 <= channel < self._file.numbers["nchannels"]:
            raise FaultError(Kind.INVALID, f"{where}: chan {channel} is not below nchannels")
        block = BlockReader(
            gpu,
            number,
            Connection(receive, gpu.rank, channel) if receive >= 0 else None,
            Connection(gpu.rank, send, channel) if send >= 0 else None,
        )
        for step in element.children:
            block.read(step)
        length = max(len(element.children), block.largest_label + 1)
        if length > self._file.longest_block[0]:
            self._file.longest_block = (length, gpu.rank, number)
        return block

    def _claim_connections(
        self, block: BlockReader, channel: int, peers: dict[tuple[int, str], int]
    ) -> None:
        where = f"rank {block.gpu.rank} block {block.number}"
        table = self._limits.peers_per_channel + 1
        for connection, ends, role in (
            (block.send, self._senders, "sending"),
            (block.receive, self._receivers, "receiving"),
        ):
            if peers.get((channel, role), 0) >= table:
                message = f"{where} comes after {table} {role} blocks on channel {channel}"
                raise FaultError(Kind.LIMIT, f"{message}, and overruns their table")
            if connection:
                peers[channel, role] = peers.get((channel, role), 0) + 1
                if (other := ends.setdefault(connection, block.number)) != block.number:
                    message = f"{where} and block {other} are both {role} on {connection}"
                    raise FaultError(Kind.PAIRING, message)

    def _assemble(self, shape: Shape) -> None:
        findings = self._file.findings
        ranks = range(shape.gpus)
        gpus = tuple(self._gpus.get(rank) or Gpu(rank, 0, ()) for rank in ranks)
        self._file.program = Program(shape, gpus, FIFO_SLOTS[self._file.header["proto"]])
        if findings:
            return  # Steps have been dropped, so the two ends of a connection would differ.
        if absent := [rank for rank in ranks if rank not in self._gpus]:
            findings.add(Kind.INVALID, f"there is no <gpu> for rank {absent[0]}")
            return
        for connection in self._senders | self._receivers:
            if fault := self._mismatch(connection):
                findings.add(Kind.PAIRING, fault)

    def _mismatch(self, connection: Connection) -> str | None:
        sender, receiver = self._senders.get(connection), self._receivers.get(connection)
        if sender is None:
            return f"rank {connection.receiver} block {receiver}: no block sends on {connection}"
        if receiver is None:
            return f"rank {connection.sender} block {sender}: no block receives on {connection}"
        sending = self._gpus[connection.sender].blocks[sender]
        receiving = self._gpus[connection.receiver].blocks[receiver]
        for send, receive in zip_longest(
            (op for op in sending if isinstance(op, Step) and op.send),
            (op for op in receiving if isinstance(op, Step) and op.receive),
        ):
            if send and receive and send.chunks == receive.chunks:
                continue
            sent = _transfer(connection.sender, sender, send, "sends")
            received = _transfer(connection.receiver, receiver, receive, "receives")
            return f"on {connection}, {sent} but {received}"
        return None


def _transfer(rank: int, block: int, step: Step | None, verb: str) -> str:
    if step is None:
        return f"rank {rank} block {block} {verb} nothing more"
    return f"{place_name(rank, block, step.step, step.name)} {verb} cnt {step.chunks}"
