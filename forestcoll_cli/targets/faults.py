"""Checks of all the rows of a table at once, which record Findings."""

from collections.abc import Callable

import numpy as np

from forestcoll_cli.ir.program import Program
from forestcoll_cli.support.columns import Column, Mask, spread
from forestcoll_cli.targets.findings import MOST_OF_A_KIND, Findings, Kind


class MalformedError(Exception):
    """A key is missing or has the wrong type. The catcher adds the file's name."""


class Faults:
    """Only a row's first fault is reported."""

    def __init__(self, findings: Findings, rows: int | Mask, place: Callable[[int], str]) -> None:
        """`rows` is their number, or says which are already known to be bad."""
        self.findings, self.place = findings, place
        self.bad = np.zeros(rows, bool) if isinstance(rows, int) else rows

    def add(
        self, wrong: Mask, kind: Kind, message: str, *values: object, of: Column | None = None
    ) -> None:
        """Each of `values` fills a `{}`: a column, a function of the row, or a constant.

        If `wrong` is over another table, `of` gives the row that owns each of its rows.
        """
        rows = wrong.nonzero()[0]
        if not len(rows):
            return
        owners = rows if of is None else of[rows]
        for _ in range(MOST_OF_A_KIND):
            if (fresh := ~self.bad[owners]).any():
                row, owner = int(rows[fresh.argmax()]), int(owners[fresh.argmax()])
                text = message.format(*(_at(value, row) for value in values))
                self.findings.add(kind, f"{self.place(owner)}: {text}")
                self.bad[owner] = True
        self.bad[owners] = True

    def limit(self, counts: Column, most: int, what: object, of: Column | None = None) -> None:
        message = "it has {} {}; the runtime holds {}"
        self.add(counts > most, Kind.LIMIT, message, counts, what, most, of=of)

    def require(self, missing: Mask, key: str, of: Column | None = None) -> None:
        rows = missing.nonzero()[0]
        owners = rows if of is None else of[rows]
        if len(owners := owners[~self.bad[owners]]):
            raise MalformedError(f"{self.place(int(owners[0]))}: '{key}' is missing")


def block_faults(program: Program, findings: Findings) -> Faults:
    """For checks of a Program's thread blocks."""
    rank, number = spread(program.gpus.blocks)
    return Faults(findings, len(rank), lambda block: f"rank {rank[block]} block {number[block]}")


def _at(value: object, row: int) -> object:
    if callable(value):
        return value(row)
    return value[row] if isinstance(value, np.ndarray) else value
