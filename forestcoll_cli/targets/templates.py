"""What both writers share: text made from templates and columns, a batch of GPUs at a time.

Measured on a plan of 9 MB: 0.015 s with the native `fill`, and 0.18 s with the one in Python.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forestcoll_cli.ir.program import Program
from forestcoll_cli.support.columns import Column, Mask, spread
from forestcoll_cli.support.native import load_native
from forestcoll_cli.targets.batches import Batch, batches

LETTERS = np.frombuffer(b"ioss", np.uint8)
"""Of each Buffer, for `%c`."""
END_OF_BLOCK, END_OF_GPU = (1 << 32) - 1, (1 << 48) - 1
"""Added to the place of a block or a GPU, these come after all that it holds."""


def fill_in_python(
    templates: list[bytes], choices: Column, firsts: Column, values: Column
) -> bytes:
    """Each chosen template in turn, with the values from its first onwards for `%d` and `%c`.

    A template may begin with a comma, which is dropped at the start of a JSON list.
    """
    counts, numbers = [each.count(b"%") for each in templates], tuple(values.tolist())
    pieces = zip(choices.tolist(), firsts.tolist(), strict=True)
    text = b"".join([templates[c] % numbers[first : first + counts[c]] for c, first in pieces])
    return text.replace(b"[,", b"[")


_native = load_native("targets")
fill: Callable[[list[bytes], Column, Column, Column], bytes] = (
    _native.fill if _native else fill_in_python
)


class Cyclic(NamedTuple):
    """Values of which those that are `moving` advance by `step` from one period to the next."""

    values: Column
    step: int
    modulus: int
    moving: Mask | slice = slice(None)


class Text:
    """The text of a batch, as pieces that come out in order of place, and then of adding."""

    def __init__(self, batch: Batch) -> None:
        self._program = batch.program
        self.gpu_places = self.place_of(batch.ranks)
        self.block_places = self.place_of(batch.rank_of_block) + (
            batch.block_ids + np.int64(1) << 32
        )
        self.op_places = self.block_places[batch.block_of_op] + spread(batch.blocks.ops)[1] + 1
        self._templates: list[bytes] = []
        self._pieces: list[tuple[Column, Column, Column]] = []
        self._values: list[Column] = []
        self._cycles: list[tuple[Column, int, int]] = []

    @staticmethod
    def place_of(ranks: Column) -> Column:
        return ranks.astype(np.int64) << 48

    def as_ranks(self, ranks: Column) -> Cyclic:
        """A negative one stands for none, and stays."""
        return Cyclic(ranks, self._program.period, self._program.shape.gpus, ranks >= 0)

    def as_indices(self, buffers: Column, indices: Column) -> Cyclic:
        shape = self._program.shape
        return Cyclic(indices, self._program.chunk_shift, shape.chunks, shape.is_full[buffers])

    def add(
        self,
        places: Column,
        templates: bytes | Sequence[bytes],
        *columns: Column | Cyclic,
        choices: Column | int = 0,
    ) -> None:
        """A piece at each place, with that row of the columns as its values."""
        if not len(places):
            return
        firsts = np.arange(len(places), dtype=np.int32) * len(columns) + sum(map(len, self._values))
        values = np.empty((len(places), len(columns)), np.int32)
        for number, column in enumerate(columns):
            values[:, number] = column.values if isinstance(column, Cyclic) else column
            if isinstance(column, Cyclic):
                self._cycles.append((firsts[column.moving] + number, column.step, column.modulus))
        chosen = np.full(len(places), len(self._templates), np.int32)
        chosen += choices
        self._pieces.append((places, chosen, firsts))
        self._values.append(values.ravel())
        self._templates += [templates] if isinstance(templates, bytes) else templates

    def add_lists(
        self,
        places: Column,
        starts: Mask,
        forms: Sequence[tuple[bytes, bytes, bytes]],
        choices: Column | Mask,
        *columns: Column | Cyclic,
    ) -> None:
        """Each run of rows makes a list. A row chooses a form: an opening, item and closing."""
        ends = np.append(starts[1:], starts[:1])
        templates = [
            before + item + after
            for opening, item, closing in forms
            for before in (b",", opening)
            for after in (b"", closing)
        ]
        self.add(places, templates, *columns, choices=4 * choices + 2 * starts + ends)

    def finish(self) -> Callable[[int], bytes]:
        """What emits the text, as it is so many periods later."""
        places, choices, firsts = map(np.concatenate, zip(*self._pieces, strict=True))
        order = np.argsort(places, kind="stable")
        choices, firsts, listed = choices[order], firsts[order], np.concatenate(self._values)
        templates, cycles = self._templates, self._cycles

        def emit(turns: int) -> bytes:
            values = listed.copy()
            for moving, step, modulus in cycles if turns else ():
                values[moving] = (listed[moving] + turns * step) % modulus
            return fill(templates, choices, firsts, values)

        return emit


def emit_gpus(program: Program, lay_out: Callable[[Batch], Text]) -> Iterator[bytes]:
    """Every rank's text. Only the listed ranks are laid out."""
    periods = program.shape.gpus // program.period
    emitters: Iterable[Callable[[int], bytes]] = (lay_out(b).finish() for b in batches(program))
    if periods > 1:
        emitters = list(emitters)
    return (emit(turns) for turns in range(periods) for emit in emitters)


def require_only(column: Column, allowed: Collection[IntEnum], names: type[IntEnum]) -> None:
    """Writers emit what lowering makes, and not all that a file can hold."""
    for member in names:
        if member not in allowed and (column == member.value).any():
            raise ValueError(f"this runtime's writer cannot emit {member!r}")
