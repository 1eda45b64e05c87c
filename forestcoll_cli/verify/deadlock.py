"""Explains why blocks are stuck: a cycle of waits, or a wait that nothing answers."""

from collections.abc import Iterator

from forestcoll_cli.targets.program import (
    Barrier,
    Block,
    Buffer,
    Counter,
    Move,
    Pipeline,
    Post,
    Program,
    Step,
)
from forestcoll_cli.verify.scheduler import Need
from forestcoll_cli.verify.strand import Strand

_LINKS_SHOWN = 8


def explain_deadlock(program: Program, stuck: dict[Strand, Need]) -> str:
    providers: dict[Need, list[Strand]] = {need: [] for need in stuck.values()}
    strands = sorted(stuck, key=lambda strand: (strand.rank, strand.block))
    for strand in strands:
        for need in _provides(strand, program.gpus[strand.rank].blocks[strand.block]):
            if need in providers and not (need[0] == "barrier" and stuck[strand] == need):
                providers[need].append(strand)
    chain: dict[Strand, int] = {}
    strand = strands[0]
    while strand not in chain:
        chain[strand] = len(chain)
        if not providers[stuck[strand]]:
            return f"{_link(strand, stuck)}, which no running block provides"
        strand = providers[stuck[strand]][0]
    cycle = list(chain)[chain[strand] :]
    links = [_link(member, stuck) for member in cycle[:_LINKS_SHOWN]]
    if len(cycle) > _LINKS_SHOWN:
        links.append(f"{len(cycle) - _LINKS_SHOWN} more blocks")
    return f"a cycle of waits: {' -> '.join(links)} -> back to the first"


def _provides(strand: Strand, ops: Block) -> Iterator[Need]:
    for position, op in enumerate(ops):
        match op:
            case Post():
                yield from op.counters
            case Barrier():
                yield ("barrier", strand.rank, op.number)
            case Pipeline():
                yield from _provides(strand, op.body)
            case Step():
                yield ("step", strand.rank, strand.block, position)
                yield ("data", op.send)
                yield ("room", op.receive)
            case Move():
                for rank, buffer, first in op.targets:
                    if buffer is Buffer.PACKETS:
                        chunks = range(first, first + op.chunks)
                        yield from (("packet", rank, buffer, chunk) for chunk in chunks)


def _link(strand: Strand, stuck: dict[Strand, Need]) -> str:
    return f"{strand.where()} waits for {_describe(stuck[strand])}"


def _describe(need: Need) -> str:
    match need:
        case Counter():
            return str(need)
        case ("data", connection):
            return f"data on {connection}"
        case ("room", connection):
            return f"a free FIFO slot on {connection}"
        case ("step", _, block, _):
            return f"block {block}"
        case ("barrier", _, number):
            return f"barrier {number}"
        case _:
            return f"packets in scratch chunk {need[-1]}"
