"""Lists of names as Slurm writes them, `n[001-004,007],login`, or with ranges such as `n1..4`.

ClusterShell's NodeSet and python-hostlist do not serve: neither reads `n1..4`, and both sort
the lists that they write, while here the order of hosts is the order of ranks.
"""

import re
from collections.abc import Iterable
from itertools import groupby, product
from math import prod

from forestcoll_cli.topology.language.ranges import (
    count_ids,
    expand_ids,
    split_number,
    step_between,
)

MAX_NAMES = 1_000_000

_ITEM = re.compile(r"(?:[^,\n\[]|\[[^\[\]]*+\]?)++")
_WORD = re.compile(r"(?:[^,\s\[]|\[[^\[\]]*+\]?)++")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RUN = re.compile(r"\s*([0-9]{1,18})\s*(?:(?:-|\.\.)\s*([0-9]{1,18})\s*)?")


def split_items(text: str) -> list[str]:
    """What commas and line ends separate, apart from the commas in brackets."""
    return [item.strip() for item in _ITEM.findall(text) if item.strip()]


def expand_hosts(text: str) -> list[str]:
    """The names in order. Raises ValueError if the list is malformed or too long."""
    patterns = [_choices(word) for word in _WORD.findall(text)]
    count = sum(prod(sum(map(count_ids, runs)) for runs in pattern) for pattern in patterns)
    if count > MAX_NAMES:
        raise ValueError(f"'{text:.80}' stands for more than {MAX_NAMES:,} names")
    return [
        "".join(parts) for pattern in patterns for parts in product(*map(_expand_runs, pattern))
    ]


def compress_hosts(hosts: Iterable[str]) -> str:
    """The host list that expands to `hosts`."""
    items = []
    for (prefix, suffix), alike in groupby(map(split_number, hosts), key=lambda parts: parts[::2]):
        numbers = [number for _, number, _ in alike]
        if len(numbers) == 1 or not all(numbers):
            items += [prefix + number + suffix for number in numbers]
            continue
        spans: list[list[str]] = []
        for number in numbers:
            if spans and step_between(spans[-1][-1], number) == 1:
                spans[-1][1:] = [number]
            else:
                spans.append([number])
        items.append(f"{prefix}[{','.join(map('-'.join, spans))}]{suffix}")
    return ",".join(items)


def _expand_runs(runs: list[str]) -> list[str]:
    return [name for run in runs for name in expand_ids(run)]


def _choices(word: str) -> list[list[str]]:
    """For each piece of a name, the ranges that it runs through."""
    if len(word) > MAX_NAMES:
        raise ValueError(f"'{word:.80}...' is far too long for a name")
    pieces = _BRACKETS.split(word)
    if any("[" in text or "]" in text for text in pieces[::2]):
        raise ValueError(f"'{word:.80}' has an unmatched bracket; write it as in n[01-04,07]")
    return [
        [_as_range(run, word) for run in piece.split(",")] if number % 2 else [piece]
        for number, piece in enumerate(pieces)
    ]


def _as_range(run: str, word: str) -> str:
    match = _RUN.fullmatch(run)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise ValueError(f"'{word:.80}' needs rising numbers in its brackets, as in n[01-04,07]")
    return f"{match[1]}..{match[2]}" if match[2] else match[1]
