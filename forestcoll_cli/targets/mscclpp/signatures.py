"""The operands that the kernel expects of each operation that moves data."""

import numpy as np

from forestcoll_cli.ir.program import PAIRWISE, Opcode, Via, opcodes
from forestcoll_cli.support.columns import Column, Mask
from forestcoll_cli.targets.faults import Faults
from forestcoll_cli.targets.findings import Kind
from forestcoll_cli.targets.runtimes import PlanRuntime

LOCAL, REMOTE, SWITCH, PACKETS = 0, 1, 2, 4
"""An operand's form is one of the first three, with or without the last."""

# Sources and targets: Local, Packets, Remote, remote packets (Q), sWitch, switch packets (V).
# A last letter in lower case repeats any number of times.
_SIGNATURES = {
    Opcode.COPY: ("L", "L"),
    Opcode.PUT: ("Ll", "Rr"),
    Opcode.PWS: ("Ll", "Rr"),
    Opcode.PWSF: ("Ll", "Rr"),
    Opcode.GET: ("Rr", "Ll"),
    Opcode.RE: ("Ll", "L"),
    Opcode.RES: ("Ll", "Lr"),
    Opcode.RRE: ("Lr", "L"),
    Opcode.RRES: ("Lr", "Lr"),
    Opcode.GLRES: ("W", "W"),
    Opcode.GSTORE: ("L", "W"),
    Opcode.CPKT: ("L", "P"),
    Opcode.UPKT: ("P", "L"),
    Opcode.PPKT: ("Ll", "Qq"),
    Opcode.RPPKT: ("P", "Qq"),
    Opcode.REPKT: ("Lp", "L"),
    Opcode.RECPKT: ("Lp", "LP"),
    Opcode.RESPKT: ("Lp", "Lq"),
    Opcode.RECSPKT: ("Lp", "LPq"),
    Opcode.GSTOREPKT: ("P", "V"),
}
_LETTERS = "LRW.PQV"
_SIDES = [_SIGNATURES.get(code, ("L", "L")) for code in Opcode]
_FORMS = np.array(
    [[[_LETTERS.index(c) for c in (s + s[-1] * 2)[:3].upper()] for s in pair] for pair in _SIDES],
    np.uint8,
)
_FEWEST = np.array([[sum(map(str.isupper, side)) for side in pair] for pair in _SIDES])
_REPEATS = np.array([[side[-1].islower() for side in pair] for pair in _SIDES])


MOVES = opcodes(*_SIGNATURES)
SWITCHED = opcodes(Opcode.GLRES, Opcode.GSTORE, Opcode.GSTOREPKT)
SIGNALS = opcodes(Opcode.SIGNAL, Opcode.WAIT, Opcode.RLXSIGNAL, Opcode.RLXWAIT)
_SIGNALLING = opcodes(Opcode.PWS, Opcode.PWSF)
_QUEUED = _SIGNALLING | opcodes(Opcode.PUT, Opcode.PPKT, Opcode.RPPKT)


def forms(code: Column, via: Column, side: Column | int, position: Column) -> Column:
    """Of operands at some positions among the sources (side 0) or the targets (side 1)."""
    form = _FORMS.take((code.astype(np.intp) * 2 + side) * 3 + np.minimum(position, 2))
    form[(code == Opcode.PPKT.value) & (via == Via.PORT.value)] |= PACKETS
    return form


def check_signatures(
    faults: Faults, code: Column, via: Column, counts: tuple[Column, ...], limits: PlanRuntime
) -> None:
    """`counts` are each operation's sources, targets and channels. A switch group counts once."""
    op = np.flatnonzero(MOVES[code])
    code, via = code[op].astype(np.intp), via[op]
    sources, targets, channels = (each[op] for each in counts)
    port, memory = via == Via.PORT.value, via == Via.MEMORY.value

    def invalid(wrong: Mask, message: str, *values: object) -> None:
        faults.add(wrong, Kind.INVALID, message, *values, of=op)

    invalid((sources == 0) | (targets == 0), "it needs a source and a destination")
    invalid(port & ~_QUEUED[code], "it cannot use a port channel")
    for side, (count, what) in enumerate(((sources, "sources"), (targets, "destinations"))):
        faults.limit(count, limits.operands_per_op, what, of=op)
        used = _FEWEST[:, side][code]
        wrong = (count < used) | ((count > used) & ~_REPEATS[:, side][code])
        invalid(wrong, "it lists {} {}, but the kernel uses {}", count, what, used)
        remote = forms(code, via, side, np.maximum(count - 1, 0)) & ~np.uint8(PACKETS) == REMOTE
        message = "its remote operands need channel_type memory{}"
        invalid(remote & ~port & ~memory, message, lambda row: " or port" * int(_QUEUED[code[row]]))
    invalid(port & (channels != targets), "it needs one port channel for each destination")
    invalid(PAIRWISE[code] & (sources != targets), "it needs as many sources as destinations")
    message = "on a memory channel it sends no signal; use put, signal"
    faults.add(memory & _SIGNALLING[code], Kind.TRAP, message, of=op)
