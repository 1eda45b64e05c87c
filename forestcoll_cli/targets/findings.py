"""Faults in a well-formed runtime file."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from forestcoll_cli.support.columns import Column, Mask

MOST_OF_A_KIND = 5


class Kind(StrEnum):
    """docs/verify.md explains each."""

    SYNTAX = "syntax"
    INVALID = "invalid"
    LIMIT = "limit"
    TRAP = "trap"
    SIZE = "size"
    ROUTE = "route"
    PAIRING = "pairing"
    LEFTOVER = "leftover"
    DEADLOCK = "deadlock"
    AMBIGUOUS = "ambiguous"
    RACE = "race"
    RELAXED = "relaxed"
    ENTRY = "entry"
    EXIT = "exit"
    UNINITIALISED = "uninitialised"
    RESULT = "result"
    STALE = "stale"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class FaultError(Exception):
    """Abandons the element being read. Its catcher knows the place, and records a Finding."""

    def __init__(self, kind: Kind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Findings:
    """The first few distinct findings of each kind; one fault tends to repeat on every rank."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._kept: dict[Finding, None] = {}
        self._counts: Counter[Kind] = Counter()
        self.extend(findings)

    def has_room_for(self, kind: Kind) -> bool:
        return self._counts[kind] < MOST_OF_A_KIND

    def add(self, kind: Kind, message: str) -> None:
        if self.has_room_for(kind) and (finding := Finding(kind, message)) not in self._kept:
            self._kept[finding] = None
            self._counts[kind] += 1

    def extend(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.add(finding.kind, finding.message)

    def __iter__(self) -> Iterator[Finding]:
        """In the order of Kind, which puts causes before their effects."""
        return (finding for kind in Kind for finding in self._kept if finding.kind is kind)

    def __len__(self) -> int:
        return len(self._kept)


class MalformedError(Exception):
    """A key is missing or has the wrong type. The catcher adds the file's name."""


@dataclass
class Faults:
    """Checks all the rows of a table at once. Only a row's first fault is reported."""

    findings: Findings
    bad: "Mask"
    place: Callable[[int], str]

    def add(
        self, wrong: "Mask", kind: Kind, message: str, *values: object, of: "Column | None" = None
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

    def limit(self, counts: "Column", most: int, what: object, of: "Column | None" = None) -> None:
        message = "it has {} {}; the runtime holds {}"
        self.add(counts > most, Kind.LIMIT, message, counts, what, most, of=of)

    def require(self, missing: "Mask", key: str, of: "Column | None" = None) -> None:
        rows = missing.nonzero()[0]
        owners = rows if of is None else of[rows]
        if len(owners := owners[~self.bad[owners]]):
            raise MalformedError(f"{self.place(int(owners[0]))}: '{key}' is missing")


def _at(value: object, row: int) -> object:
    if callable(value):
        return value(row)
    return value[row] if getattr(value, "ndim", 0) else value  # type: ignore[index]
