"""Reads an MSCCL XML file into a Program, with the faults that hold on every runtime."""

from dataclasses import dataclass, field, replace

import numpy as np

from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.ir.program import Gpus, Header, Program, Shape
from forestcoll_cli.support.columns import Column, occurrences, spread
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets import read_limits
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.flat_tables import Flattened, Rows
from forestcoll_cli.targets.msccl.document import Integers, parse
from forestcoll_cli.targets.msccl.rules import Peers, check_algorithm
from forestcoll_cli.targets.msccl.steps import StepReader
from forestcoll_cli.targets.runtimes import FIFO_SLOTS, MIB, XmlRuntime
from forestcoll_cli.targets.shapes import counts_by_shard, shape_of

DEFAULT_MAX_BYTES = 128 * MIB
_OPTIONAL_NUMBERS = ("outofplace", "minBytes", "maxBytes", "nthreads", "root")
_NUMBERS = ("nchannels", "nchunksperloop", "ngpus", "inplace")
_LENGTHS = ("i_chunks", "o_chunks", "s_chunks")


@dataclass
class Algorithm:
    """A Program, and what else decides whether a runtime takes the file."""

    findings: Findings
    attributes: dict[str, str]
    numbers: dict[str, int] = field(default_factory=dict)
    """The header's numeric attributes."""
    shape: Shape | None = None
    """None if the header is unusable."""
    program: Program | None = None
    """None if a GPU or a block is unusable. With findings, it may lack steps."""
    declared: Column = field(default_factory=lambda: np.zeros((0, len(_LENGTHS)), np.int64))
    """Each rank's `i_chunks`, `o_chunks` and `s_chunks`."""
    longest_block: tuple[int, int, int] = (0, 0, 0)
    """Its steps, rank and id."""

    def header(self, runtime: XmlRuntime) -> Header:
        """The runtimes read the placement and the range of sizes differently."""
        numbers, shape = self.numbers, self.shape
        assert shape
        in_place, limit = bool(numbers["inplace"]), numbers.get("maxBytes", DEFAULT_MAX_BYTES)
        apart = not in_place if runtime.original else bool(numbers.get("outofplace", not in_place))
        # The range counts the bytes of nchunksperloop chunks, one shard of a gather or scatter.
        scale = shape.chunks // numbers["nchunksperloop"]
        least = numbers.get("minBytes", 0) * scale
        most = (limit - 1) * scale if runtime.original else limit * scale or None
        name, protocol = self.attributes.get("name", ""), self.attributes["proto"]
        return Header(name, shape, protocol, in_place, apart, least, most)


def read_xml(text: bytes, name: str, limits: XmlRuntime) -> Algorithm:
    """Of `limits`, only those that all runtimes share are applied."""
    findings = Findings()
    document = parse(text, name, findings)
    file, where = Algorithm(findings, document.header), f"line {document.line}: <algo>"
    try:
        file.shape = _read_header(file, name, document.line, limits)
    except KeyError as missing:
        findings.add(Kind.INVALID, f"{where}: attribute {missing} is missing")
    except FaultError as fault:
        findings.add(fault.kind, f"{where}: {fault}")
    flat, shape = document.flat, file.shape
    if shape and flat and _check_gpus(file, flat, shape, name, limits):
        _read_blocks(file, flat, shape, limits)
    return file


def _read_header(file: Algorithm, name: str, line: int, limits: XmlRuntime) -> Shape:
    header, integers = file.attributes, Integers()
    keys = (*_NUMBERS, *(key for key in _OPTIONAL_NUMBERS if key in header))
    numbers = file.numbers = {key: integers[header[key]] for key in keys}
    gpus, chunks = numbers["ngpus"], numbers["nchunksperloop"]
    for key, most in (("ngpus", read_limits.GPUS), ("nchunksperloop", read_limits.CHUNKS)):
        _check_bound(key, numbers[key], most, name, line)
        if numbers[key] < 0:
            raise FaultError(Kind.INVALID, f"{key} is negative")
    if header["proto"] not in FIFO_SLOTS:
        raise FaultError(Kind.INVALID, f"proto is one of {', '.join(FIFO_SLOTS)}")
    if gpus > limits.gpus:
        raise FaultError(Kind.LIMIT, f"{gpus} GPUs; the parser holds {limits.gpus}")
    if numbers["inplace"] not in (0, 1) or numbers.get("outofplace", 0) not in (0, 1):
        raise FaultError(Kind.INVALID, "inplace and outofplace are 0 or 1")
    collective = header["coll"].replace("reduce_scatter", "reducescatter")
    if any(collective == each and counts_by_shard(each) for each in Collective):
        _check_bound("the full buffer", chunks := chunks * gpus, read_limits.CHUNKS, name, line)
    return replace(shape_of(collective, gpus, chunks), root=numbers.get("root"))


def _check_bound(key: str, value: int, most: int, name: str, line: int) -> None:
    if value > most:
        raise InputError(f"{key} is {value:,}; at most {most:,} can be verified", name, line)


def _check_gpus(
    file: Algorithm, flat: Flattened, shape: Shape, name: str, limits: XmlRuntime
) -> bool:
    rows, findings = flat["gpu"], file.findings
    faults, rank = _faults(findings, rows, "gpu"), rows["id"]
    wrong = (rank < 0) | (rank >= shape.gpus) | (occurrences(rank) > 0)
    faults.add(wrong, Kind.INVALID, "id {} is repeated, or not below ngpus", rank)
    for key in _LENGTHS:
        for row in np.flatnonzero(rows[key] > read_limits.CHUNKS):
            _check_bound(key, rows[key][row], read_limits.CHUNKS, name, rows["line"][row])
        faults.add(rows[key] < 0, Kind.INVALID, "{} is negative", key)
    if faults.bad.any():
        return False
    if len(rank) < shape.gpus:
        absent = np.bincount(rank, minlength=shape.gpus).argmin()
        findings.add(Kind.INVALID, f"there is no <gpu> for rank {absent}")
        return False
    gpu = flat["tb"]["owner"]
    kept = 1 + shape.gpus + np.bincount(np.append(gpu, gpu[flat["step"]["owner"]]), None, len(rank))
    most, message = limits.elements_per_rank, "rank {} needs {} elements; a rank keeps {}"
    faults.add(kept > most, Kind.LIMIT, message, rank, kept, most)
    file.declared = np.stack([rows[key] for key in _LENGTHS], 1)[np.argsort(rank)]
    return True


def _read_blocks(file: Algorithm, flat: Flattened, shape: Shape, limits: XmlRuntime) -> None:
    rows, steps = flat["tb"], flat["step"]
    faults = _faults(file.findings, rows, "tb")
    rank, number, channel = flat["gpu"]["id"][rows["owner"]], rows["id"], rows["chan"]
    for peer in (rows["send"], rows["recv"]):
        wrong = (peer < -1) | (peer >= shape.gpus) | (peer == rank)
        message = "rank {} block {}: peer {} is not another rank or -1"
        faults.add(wrong, Kind.INVALID, message, rank, number, peer)
    wrong = (channel < 0) | (channel >= min(file.numbers["nchannels"], read_limits.CHUNKS))
    message = "rank {} block {}: chan {} is not below nchannels"
    faults.add(wrong, Kind.INVALID, message, rank, number, channel)
    blocks = np.bincount(rank, minlength=shape.gpus)
    message = "rank {} needs blocks 0, 1, 2, without gaps, and has a block {}"
    faults.add((number < 0) | (number >= blocks[rank]), Kind.INVALID, message, rank, number)
    repeated = occurrences(rank, number.clip(0, len(rank))) > 0
    faults.add(repeated, Kind.INVALID, "rank {} has two blocks {}", rank, number)
    if faults.bad.any():
        return
    lengths = np.bincount(steps["owner"], minlength=len(rank))
    np.maximum.at(lengths, steps["owner"], steps["s"] + 1)
    if len(rank):
        longest = lengths.argmax()
        file.longest_block = int(lengths[longest]), int(rank[longest]), int(number[longest])

    # Elements may come in any order, and a Program lists them by id.
    order = np.lexsort((number, rank))
    block = np.argsort(order)[steps["owner"]]
    steps = steps | {"owner": block}
    if (np.diff(block) < 0).any():
        by_block = np.argsort(block, kind="stable")
        steps = {key: column[by_block] for key, column in steps.items()}
    peers = Peers(*spread(blocks), rows["send"][order], rows["recv"][order], channel[order], order)
    reader = StepReader(replace(flat, tables={"step": steps}), peers, file.findings, limits)
    reader.check_declared(file.declared, shape)
    thread_blocks, ops, operands, labels = reader.read()
    gpus = Gpus(blocks, file.declared[:, 2], np.zeros_like(blocks))
    file.program = Program(file.header(limits), gpus, thread_blocks, ops, operands, (), labels)
    check_algorithm(file.program, peers, limits, file.findings)


def _faults(findings: Findings, rows: Rows, tag: str) -> Faults:
    lines = rows["line"]
    return Faults(findings, len(lines), lambda row: f"line {lines[row]}: <{tag}>")
