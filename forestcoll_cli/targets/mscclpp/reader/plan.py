"""Reads an MSCCL++ plan into a Program, with the faults that only its text can show."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from forestcoll_cli.ir.program import Blocks, Gpus, Header, Operands, Ops, Program
from forestcoll_cli.support.columns import Column, Mask, Table, spread
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets import read_limits
from forestcoll_cli.targets.faults import Faults, MalformedError
from forestcoll_cli.targets.findings import Findings, Kind
from forestcoll_cli.targets.flat_tables import ABSENT, Flattened
from forestcoll_cli.targets.mscclpp.reader import document
from forestcoll_cli.targets.mscclpp.reader.header import read_header
from forestcoll_cli.targets.mscclpp.reader.ops import OpReader
from forestcoll_cli.targets.mscclpp.reader.references import References
from forestcoll_cli.targets.mscclpp.rules import Plan, check_plan
from forestcoll_cli.targets.mscclpp.wiring import Wiring, check_groups, check_peers
from forestcoll_cli.targets.runtimes import PlanRuntime

_log = logging.getLogger(__name__)
_LENGTHS = ("input_chunks", "output_chunks", "scratch_chunks")
_LONE_GROUP = "A switch group has one member, which is reported to fail on hardware."


@dataclass(frozen=True, eq=False)
class Entries(Table):
    """Of `gpus`. In a rank's file, those of the others have only zeros."""

    blocks: Column
    scratch_chunks: Column
    semaphores: Column
    input_chunks: Column
    output_chunks: Column
    lists_blocks: Column

    @property
    def is_whole(self) -> Mask:
        return self.lists_blocks.astype(bool)

    def lengths(self) -> tuple[int, int]:
        """The input and output chunks of the first whole entry."""
        if not len(self):
            return 0, 0
        first = self.is_whole.argmax()
        return int(self.input_chunks[first]), int(self.output_chunks[first])


@dataclass(frozen=True)
class Contents:
    """What is listed under `gpus`, or a part of it."""

    entries: Entries
    blocks: Blocks
    ops: Ops
    operands: Operands
    credits: list[tuple[int, int, int]]
    wiring: Wiring
    notes: list[str]

    @staticmethod
    def concatenate(parts: Sequence["Contents"]) -> "Contents":
        return Contents(
            Entries.concatenate([part.entries for part in parts]),
            Blocks.concatenate([part.blocks for part in parts]),
            Ops.concatenate([part.ops for part in parts]),
            Operands.concatenate([part.operands for part in parts]),
            [credit for part in parts for credit in part.credits],
            Wiring.concatenate([part.wiring for part in parts]),
            [note for part in parts for note in part.notes],
        )


@dataclass(frozen=True)
class PlanFile:
    keys: document.Json
    """Those at the top level."""
    header: Header | None
    """None if the buffers do not suit the collective."""
    contents: Contents
    findings: Findings


def read_plan_file(stream: BinaryIO, name: str, limits: PlanRuntime) -> PlanFile:
    """Of `limits`, only those that all versions share are applied."""
    try:
        try:
            return _read(*document.parse_by_line(stream, name), limits)
        except document.OtherLayoutError:
            stream.seek(0)
        return _read(*document.parse_whole(stream, name), limits)
    except MalformedError as error:
        raise InputError(str(error), name) from None


def program_of(file: PlanFile) -> Program | None:
    contents, entries = file.contents, file.contents.entries
    inputs, outputs, lengths = entries.input_chunks, entries.output_chunks, entries.lengths()
    faults = Faults(file.findings, np.minimum(inputs, outputs) < 1, "rank {}".format)
    message = "input and output have ({}, {}) chunks, but rank {}'s have {}"
    wrong = (inputs != lengths[0]) | (outputs != lengths[1])
    faults.add(
        wrong, Kind.INVALID, message, inputs, outputs, lambda _: entries.is_whole.argmax(), lengths
    )
    if not file.header:
        return None
    gpus = Gpus(entries.blocks, entries.scratch_chunks, entries.semaphores)
    credits = tuple(contents.credits)
    return Program(file.header, gpus, contents.blocks, contents.ops, contents.operands, credits)


def plan_of(file: PlanFile, limits: PlanRuntime) -> Plan:
    """Adds the checks that span GPUs, and those of the Program itself."""
    findings, wiring, whole = file.findings, file.contents.wiring, file.contents.entries.is_whole
    program, absent = program_of(file), np.flatnonzero(~whole).tolist()
    plan = Plan(program, findings, wiring, absent, dict.fromkeys(file.contents.notes))
    if any(len(group.ranks) == 1 for group in wiring.groups):
        plan.notes[_LONE_GROUP] = None
    peers_exist = check_peers(wiring, len(whole), findings)
    if not findings and not absent:
        check_groups(wiring.groups, len(whole), findings)
    if program and peers_exist:
        plan.wiring = wiring.with_both_ends(len(whole), len(whole))
        check_plan(plan, program, limits)
    return plan


def _read(keys: document.Json, batches: Iterable[Flattened], limits: PlanRuntime) -> PlanFile:
    findings = Findings()
    parts, gpus = [], 0
    for flat in batches:
        ranks = gpus + np.arange(len(flat["gpus"]["id"]))
        if (gpus := gpus + len(ranks)) > read_limits.GPUS:
            raise MalformedError(f"at most {read_limits.GPUS:,} GPUs can be verified")
        parts.append(_read_gpus(flat, ranks, limits, findings))
        _log.info("reading rank %d", gpus)
    contents = Contents.concatenate(parts)
    whole = contents.entries.is_whole
    if whole.sum() not in (1, gpus):
        raise MalformedError(f"rank {whole.argmin()}: 'input_chunks' is missing")
    header = read_header(keys, gpus, contents.entries.lengths(), limits, findings)
    return PlanFile(keys, header, contents, findings)


def _read_gpus(flat: Flattened, ranks: Column, limits: PlanRuntime, findings: Findings) -> Contents:
    faults = Faults(findings, len(ranks), lambda gpu: f"rank {ranks[gpu]}")
    entries = _entries(flat, ranks, faults)
    references = References(flat, ranks, faults)
    gpu, number = spread(entries.semaphores)
    initial = flat["semaphores"]["init_value"]
    faults.add(initial < 0, Kind.INVALID, "a semaphore starts below zero", of=gpu)
    credits = np.stack([ranks[gpu], number, initial], 1)[initial > 0].tolist()

    gpu, number = spread(entries.blocks)
    faults = Faults(findings, faults.bad[gpu], lambda b: f"rank {ranks[gpu[b]]} block {number[b]}")
    _check_ids(faults, flat["blocks"]["id"], number)
    references.read_blocks(faults, limits)
    reader = OpReader(flat, references, ranks[gpu], faults, limits)
    return Contents(
        entries, *reader.read(), list(map(tuple, credits)), references.wiring, reader.notes
    )


def _entries(flat: Flattened, ranks: Column, faults: Faults) -> Entries:
    rows = flat["gpus"]
    given = {key: rows[key] != ABSENT for key in (*_LENGTHS, "threadblocks")}
    whole = np.any(list(given.values()), axis=0)
    for key, is_given in given.items():
        faults.require(whole & ~is_given, key)
    inputs, outputs, scratch = lengths = np.array([rows[key] * whole for key in _LENGTHS])
    if (longest := lengths.max(initial=0)) > read_limits.CHUNKS:
        where = faults.place(int(lengths.max(axis=0).argmax()))
        message = f"a buffer has {longest:,} chunks; at most {read_limits.CHUNKS:,} can be verified"
        raise MalformedError(f"{where}: {message}")
    message = "input and output need chunks; the loader divides by them"
    faults.add(whole & ((np.minimum(inputs, outputs) < 1) | (scratch < 0)), Kind.INVALID, message)
    _check_ids(faults, rows["id"], ranks)
    message = "a kernel cannot be launched without blocks"
    faults.add(rows["threadblocks"] == 0, Kind.INVALID, message)
    columns = (rows["threadblocks"], scratch, rows["semaphores"], inputs, outputs, whole)
    return Entries(*(np.maximum(column, 0).astype(np.int32) for column in columns))


def _check_ids(faults: Faults, ids: Column, positions: Column) -> None:
    faults.add(ids != positions, Kind.INVALID, "its id is {}, but must be its position", ids)
