"""Parses a plan's JSON, one GPU at a time where the layout allows, and checks its types."""

import codecs
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, BinaryIO, TypeVar

import orjson

from forestcoll_cli.errors import InputError

Json = dict[str, Any]
T = TypeVar("T")

_GPUS_OPEN = b'"gpus":['
_REQUIRED = {"name", "collective", "protocol", "inplace"}
_LONGEST_HEADER = 1 << 26
_CLOSE = re.compile(rb"\s*\]\s*\}\s*")
_TYPE_NAMES = {
    int: "an integer",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class MalformedError(Exception):
    """A key is missing or has the wrong type. The catcher adds the place."""


class OtherLayoutError(Exception):
    """The file starts like one with a GPU per line, but must be parsed whole."""


def field(parent: Json, key: str, kind: type[T], default: T | None = None) -> T:
    value = parent.get(key, default)
    if type(value) is not kind:
        raise _wrong(parent, key, kind)
    return value


def items(parent: Json, key: str, kind: type[T], optional: bool = False) -> list[T]:
    """A list of one type. A null counts as empty, as it does for the runtime."""
    values = parent.get(key)
    if type(values) is not list:
        if values is None and (optional or key in parent):
            return []
        raise _wrong(parent, key, list)
    for value in values:
        if type(value) is not kind:
            raise MalformedError(f"each entry of '{key}' must be {_TYPE_NAMES[kind]}")
    return values


def parse_by_line(stream: BinaryIO, name: str) -> tuple[Json, Iterator[bytes]]:
    """The header, and each GPU's text, of a file that may be larger than memory."""
    first = stream.readline(_LONGEST_HEADER).rstrip()
    if not first.endswith(_GPUS_OPEN):
        raise OtherLayoutError
    header = parse_line(first + b"]}")
    if header.get("gpus") != [] or not header.keys() >= _REQUIRED:
        raise OtherLayoutError
    return header, _lines(stream, name)


def parse_whole(stream: BinaryIO, name: str) -> tuple[Json, Iterator[Json]]:
    text = stream.read().removeprefix(codecs.BOM_UTF8)
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError("the file is UTF-16; MSCCL++ reads only UTF-8", name)
    try:
        plan = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", name, error.lineno) from None
    if type(plan) is not dict or "gpus" not in plan:
        raise InputError("not an MSCCL++ plan: it has no 'gpus'", name)
    return plan, iter(items(plan, "gpus", dict))


def _wrong(parent: Json, key: str, kind: type) -> MalformedError:
    problem = f"must be {_TYPE_NAMES[kind]}" if key in parent else "is missing"
    return MalformedError(f"'{key}' {problem}")


def _lines(stream: BinaryIO, name: str) -> Iterator[bytes]:
    for number in count(2):
        raw = stream.readline()
        line = raw.rstrip()
        if not raw.endswith(b"\n") and not line.endswith(b"}"):
            # Parsing a large file whole, only to find the same, would take gigabytes.
            raise InputError("not valid JSON: the file is cut short", name, number)
        yield line.removesuffix(b",")
        if not line.endswith(b","):
            break
    if not _CLOSE.fullmatch(stream.read()):
        raise OtherLayoutError


def parse_line(line: bytes) -> Json:
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        raise OtherLayoutError from None
    if type(value) is not dict:
        raise OtherLayoutError
    return value
