"""The tables of integers that a file is flattened into, before anything in it is interpreted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, SupportsInt

import numpy as np

from forestcoll_cli.ir.program import Operands, Role
from forestcoll_cli.support.columns import Column, Mask
from forestcoll_cli.support.native import load_native

ABSENT = -(1 << 63)
LARGEST = 10**18
"""Numbers are clipped to this, so that sums of a few do not overflow."""
_FAR = 1 << 29
"""Beyond any buffer, yet safe to add to and double in 32 bits."""

Rows = dict[str, Column]
"""A column for each field, and `owner`, the row of the enclosing table."""


class Type(IntEnum):
    INTEGER = 0
    STRING = 1
    """Kept as its position in the table of strings."""
    OBJECT = 2
    LIST = 3
    """These two are kept as their number of rows in another table."""


class Field(NamedTuple):
    key: str
    """Empty in the table of a list of bare values."""
    type: Type = Type.INTEGER
    table: str = ""
    required: bool = True


@dataclass(frozen=True)
class Flattened:
    tables: dict[str, Rows]
    strings: Sequence[str]

    def __getitem__(self, table: str) -> Rows:
        return self.tables[table]

    def quote(self, string: SupportsInt) -> str:
        return self.strings[int(string)][:20]


@dataclass(frozen=True)
class Schema:
    tables: Mapping[str, tuple[Field, ...]]
    """The outermost first."""
    strings: tuple[str, ...]

    def scan(self, scanner: str, text: bytes, *arguments: object) -> Flattened | None:
        """None if there is no native scanner, or the text is at all unusual."""
        native = load_native("targets")
        arrays = native and getattr(native, scanner)(text, self._layout, self.strings, *arguments)
        return self._named(arrays, self.strings) if arrays else None

    @cached_property
    def _layout(self) -> list[list[tuple[str, int, int, bool]]]:
        numbers = {table: number for number, table in enumerate(self.tables)}
        return [
            [(key, int(kind), numbers.get(table, 0), must) for key, kind, table, must in fields]
            for fields in self.tables.values()
        ]

    def _named(self, arrays: Sequence[Column], strings: Sequence[str]) -> Flattened:
        tables = {
            name: dict(zip(("owner", *(field.key for field in fields)), array, strict=True))
            for (name, fields), array in zip(self.tables.items(), arrays, strict=True)
        }
        return Flattened(tables, strings)


class Builder:
    """Gathers in Python what a native scanner would."""

    def __init__(self, schema: Schema) -> None:
        self.rows: dict[str, list[list[int]]] = {table: [] for table in schema.tables}
        self._schema = schema
        self._strings = {string: number for number, string in enumerate(schema.strings)}

    def intern(self, text: str) -> int:
        return self._strings.setdefault(text, len(self._strings))

    def finish(self) -> Flattened:
        arrays = [
            np.array(self.rows[table], np.int64).reshape(-1, len(fields) + 1).T.copy()
            for table, fields in self._schema.tables.items()
        ]
        return self._schema._named(arrays, tuple(self._strings))


def clipped(number: int) -> int:
    return number if -LARGEST < number < LARGEST else LARGEST if number > 0 else -LARGEST


class Listed(NamedTuple):
    """Operands of one role, as a reader finds them."""

    op: Column
    role: Role
    rank: Column
    buffer: Column | int = 0
    position: Column | int = 0
    chunks: Column | int = 0


def gather_operands(parts: Sequence[Listed], dropped: Mask) -> tuple[Column, Operands]:
    """How many each operation has, and all of them in order. `parts` go in the order of roles."""
    op = np.concatenate([part.op for part in parts])
    order = np.argsort(op, kind="stable")
    if dropped.any():
        order = order[~dropped[op[order]]]
    columns: list[Column] = []
    for field, kind in enumerate((np.uint8, np.int16, np.uint8, np.int32, np.int32), 1):
        column, start = np.empty(len(op), kind), 0
        for part in parts:
            values = part[field]
            if kind is np.int32 and isinstance(values, np.ndarray):
                values = values.clip(-_FAR, _FAR)
            column[start : start + len(part.op)] = values
            start += len(part.op)
        columns.append(column.take(order))
    counts = np.bincount(op, minlength=len(dropped)) * ~dropped
    return counts.astype(np.int32), Operands(*columns)
