"""Many names as a few ranges: ids as `gpu0..7`, and hosts as `n[01-04,07]`."""

import re
from collections.abc import Hashable, Iterable, Iterator
from itertools import groupby
from typing import TypeVar

Rest = TypeVar("Rest", bound=Hashable)
Names = tuple[str, ...]

_LAST_NUMBER = re.compile(r"(.*?)(?<![0-9])([0-9]{1,18})([^0-9]*)")


def in_runs(
    rows: Iterable[tuple[Names, Rest]], in_step: bool = False
) -> Iterator[tuple[Names, Rest]]:
    """Merge neighbouring rows whose rest is equal and whose names count up, down or not at all.

    With `in_step`, every name must count.
    """
    for rest, alike in groupby(rows, key=lambda row: row[1]):
        run: list[Names] = []
        steps: list[int | None] = []
        for names, _ in alike:
            found = list(map(_step, run[-1], names)) if run else []
            counts = all(found) if in_step else any(found)
            if run and not (counts and None not in found and (len(run) == 1 or found == steps)):
                yield tuple(map(_range, run[0], run[-1])), rest
                run = []
            run.append(names)
            steps = found
        yield tuple(map(_range, run[0], run[-1])), rest


def id_ranges(ids: Iterable[str]) -> list[str]:
    return [names[0] for names, _ in in_runs(((name,), None) for name in ids)]


def host_list(hosts: Iterable[str]) -> str:
    """In Slurm's syntax, and in the order given."""
    items = []
    for (prefix, suffix), alike in groupby(hosts, key=lambda host: _split(host)[::2]):
        names = list(alike)
        if len(names) == 1 or not all(_split(name)[1] for name in names):
            items += names
            continue
        spans: list[list[str]] = []
        for number in (_split(name)[1] for name in names):
            if spans and _step(spans[-1][-1], number) == 1:
                spans[-1][1:] = [number]
            else:
                spans.append([number])
        items.append(f"{prefix}[{','.join(map('-'.join, spans))}]{suffix}")
    return ",".join(items)


def _split(name: str) -> tuple[str, str, str]:
    match = _LAST_NUMBER.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, "", "")


def _step(name: str, following: str) -> int | None:
    """0, 1 or -1, if one range could hold the two."""
    if name == following:
        return 0
    before, after = _split(name), _split(following)
    if before[::2] != after[::2] or not before[1] or not after[1]:
        return None
    low, high = sorted((before[1], after[1]), key=int)
    if f"{int(low) + 1:0{len(low)}}" != high:
        return None
    return int(after[1]) - int(before[1])


def _range(first: str, last: str) -> str:
    if first == last:
        return first
    prefix, number, suffix = _split(first)
    return f"{prefix}{number}..{_split(last)[1]}{suffix}"
