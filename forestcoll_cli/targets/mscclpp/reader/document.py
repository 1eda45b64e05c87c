"""Flattens a plan's JSON into tables, a few GPUs at a time, and checks its types.

Measured on 9 MB: 0.04 s with the native scanner, 0.3 s for orjson alone, 1.7 s with `flatten`.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeVar

import orjson

from forestcoll_cli.ir.program import BUFFER_LETTERS, Opcode, Via
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.faults import MalformedError
from forestcoll_cli.targets.flat_tables import (
    ABSENT,
    Builder,
    Field,
    Flattened,
    Schema,
    Type,
    clipped,
)

Json = dict[str, Any]
T = TypeVar("T")

INTEGER, STRING, OBJECT, LIST = Type
OP_NAMES = tuple(code.name.lower() for code in Opcode if code < Opcode.S)
FIRST_VIA, FIRST_OP = len(BUFFER_LETTERS), len(BUFFER_LETTERS) + len(Via)
"""Where the names of each start among the strings."""


def _optional(key: str, kind: Type = INTEGER, table: str = "") -> Field:
    return Field(key, kind, table, required=False)


_NUMBERS = (Field(""),)
_OPERAND = (
    _optional("type", STRING),
    _optional("buffer_id"),
    _optional("switch_channel_id"),
    Field("index"),
    Field("size"),
)
SCHEMA = Schema(
    {
        "gpus": (
            Field("id"),
            *(_optional(f"{buffer}_chunks") for buffer in ("input", "output", "scratch")),
            Field("channels", LIST, "channels"),
            Field("remote_buffers", LIST, "remotes"),
            _optional("semaphores", LIST, "semaphores"),
            _optional("threadblocks", LIST, "blocks"),
        ),
        "channels": (
            Field("channel_type", STRING),
            _optional("connected_to", LIST, "peers"),
            _optional("buffer_type", STRING),
            _optional("rank_groups", LIST, "groups"),
        ),
        "peers": _NUMBERS,
        "groups": (Field("ranks", LIST, "members"), Field("size")),
        "members": _NUMBERS,
        "remotes": (
            Field("rank"),
            Field("type", STRING),
            Field("access_channel_types", LIST, "access"),
        ),
        "access": (Field("", STRING),),
        "semaphores": (Field("init_value"),),
        "blocks": (
            Field("id"),
            Field("channels", LIST, "block_channels"),
            _optional("remote_buffer_refs", LIST, "block_remotes"),
            Field("ops", LIST, "ops"),
        ),
        "block_channels": (
            Field("channel_type", STRING),
            Field("channel_ids", LIST, "block_channel_ids"),
        ),
        "block_channel_ids": _NUMBERS,
        "block_remotes": (
            Field("access_channel_type", STRING),
            Field("remote_buffer_ids", LIST, "block_remote_ids"),
        ),
        "block_remote_ids": _NUMBERS,
        # A pipeline's body follows it in this table, and is owned by the same block.
        "ops": (
            Field("name", STRING),
            _optional("channel_type", STRING),
            _optional("channel_ids", LIST, "channel_ids"),
            _optional("semaphore_ids", LIST, "semaphore_ids"),
            _optional("src_buff", LIST, "src_buff"),
            _optional("dst_buff", LIST, "dst_buff"),
            _optional("tbg_info", OBJECT, "slices"),
            _optional("barrier_id"),
            _optional("num_threadblocks"),
            _optional("iter_context", OBJECT, "pipelines"),
            _optional("ops", LIST, "ops"),
        ),
        "channel_ids": _NUMBERS,
        "semaphore_ids": _NUMBERS,
        "src_buff": _OPERAND,
        "dst_buff": _OPERAND,
        "slices": (Field("tb_id"), Field("tbg_size")),
        "pipelines": (Field("unit_size"), Field("num_chunks")),
    },
    (*BUFFER_LETTERS, *(via.name.lower() for via in Via), *OP_NAMES),
)

_GPUS_OPEN = b',"gpus":['
_REQUIRED = {"name", "collective", "protocol", "inplace"}
_LONGEST_HEADER = 1 << 26
_BATCH_BYTES = 2 << 20
_CLOSE = re.compile(rb"\]\s*\}\s*\Z")
_PLACES = {"gpus": "rank", "blocks": "block", "ops": "step"}
_KINDS = (int, str, dict, list)
_TYPE_NAMES = {
    int: "an integer",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class OtherLayoutError(Exception):
    """The file must be parsed whole."""


def field(parent: Json, key: str, kind: type[T], default: T | None = None) -> T:
    value = parent.get(key, default)
    if type(value) is not kind:
        problem = f"must be {_TYPE_NAMES[kind]}" if key in parent else "is missing"
        raise MalformedError(f"'{key}' {problem}")
    return value


def items(parent: Json, key: str, kind: type[T]) -> list[T]:
    """A list of one type. A null counts as empty, as it does for the runtime."""
    values = [] if parent.get(key) is None else field(parent, key, list)
    for value in values:
        if type(value) is not kind:
            raise MalformedError(f"each entry of '{key}' must be {_TYPE_NAMES[kind]}")
    return values


def parse_by_line(stream: BinaryIO, name: str) -> tuple[Json, Iterator[Flattened]]:
    """For a file with its header on the first line, and no GPU split between lines."""
    first = stream.readline(_LONGEST_HEADER).rstrip()
    if not first.endswith(_GPUS_OPEN):
        raise OtherLayoutError
    header = _parsed(first + b"]}")
    if not header.keys() >= _REQUIRED:
        raise OtherLayoutError
    return header, _lines(stream, name)


def parse_whole(stream: BinaryIO, name: str) -> tuple[Json, Iterator[Flattened]]:
    text = stream.read().removeprefix(codecs.BOM_UTF8)
    try:
        plan = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", name, error.lineno) from None
    if type(plan) is not dict or "gpus" not in plan:
        raise InputError("not an MSCCL++ plan: it has no 'gpus'", name)
    gpus = items(plan, "gpus", dict)
    return plan | {"gpus": []}, _entries(gpus, 1 + len(gpus) * _BATCH_BYTES // len(text))


def _lines(stream: BinaryIO, name: str) -> Iterator[Flattened]:
    rank, more = 0, True
    while more:
        text = (stream.read(_BATCH_BYTES) + stream.readline()).rstrip()
        if more := text.endswith(b","):
            text = text[:-1]
        else:
            text = (text + stream.read()).rstrip()
            if not text.endswith(b"}"):
                # Parsing a large file whole, only to find the same, would take gigabytes.
                stream.seek(0)
                lines = sum(1 for _ in stream)
                raise InputError("not valid JSON: the file is cut short", name, lines)
            if not (close := _CLOSE.match(text, max(text.rfind(b"]"), 0))):
                raise OtherLayoutError
            text = text[: close.start()]
        if not (flat := SCHEMA.scan("scan_json", text)):
            if not (gpus := items({"gpus": _parsed(b"[" + text + b"]")}, "gpus", dict)):
                raise OtherLayoutError
            flat = flatten(gpus, rank)
        rank += len(flat["gpus"]["id"])
        yield flat


def _entries(gpus: list[Json], step: int) -> Iterator[Flattened]:
    for rank in range(0, max(len(gpus), 1), step):
        some = gpus[rank : rank + step]
        try:
            flat = SCHEMA.scan("scan_json", orjson.dumps(some)[1:-1])
        except orjson.JSONEncodeError:  # It writes less deeply than it reads.
            flat = None
        yield flat or flatten(some, rank)


def _parsed(text: bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        raise OtherLayoutError from None


def flatten(gpus: list[Json], first_rank: int) -> Flattened:
    """The reference for the native scanner. It takes unknown keys too, and explains errors."""
    builder = Builder(SCHEMA)
    _add_rows(builder, "gpus", gpus, 0, first_rank)
    return builder.finish()


def _add_rows(
    builder: Builder, table: str, entries: list[Any], owner: int, first: int = 0, body: bool = False
) -> None:
    rows, fields = builder.rows[table], SCHEMA.tables[table]
    if not fields[0].key:
        rows += ([owner, builder.intern(v) if type(v) is str else clipped(v)] for v in entries)
        return
    for position, entry in enumerate(entries, first):
        number, row = len(rows), [owner, *[ABSENT] * len(fields)]
        rows.append(row)
        try:
            for column, (key, kind, inner, required) in enumerate(fields, 1):
                if key not in entry and not required:
                    continue
                if kind is INTEGER:
                    row[column] = clipped(field(entry, key, int))
                elif kind is STRING:
                    row[column] = builder.intern(field(entry, key, str))
                elif not (body and inner == table):
                    values = _children(entry, key, kind, SCHEMA.tables[inner][0])
                    row[column], is_body = len(values), inner == table
                    _add_rows(builder, inner, values, owner if is_body else number, body=is_body)
        except MalformedError as error:
            if table not in _PLACES:
                raise
            raise MalformedError(f"{_PLACES[table]} {position}: {error}") from None


def _children(entry: Json, key: str, kind: Type, first: Field) -> list[Any]:
    if kind is OBJECT or key not in entry:
        return [field(entry, key, dict)]
    return items(entry, key, dict if first.key else _KINDS[first.type])
