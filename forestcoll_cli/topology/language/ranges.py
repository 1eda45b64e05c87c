"""Ranges of ids: `gpu0..7` is gpu0 to gpu7, and `n0..1/gpu0..3` is eight ids, the last fastest."""

import re
from bisect import bisect
from collections.abc import Iterable
from itertools import product
from math import prod

from forestcoll_cli.support.errors import did_you_mean

_NEIGHBOURS_COMPARED = 250
_RANGE = re.compile(r"([0-9]+)\.\.([0-9]+)")
_BRACKETED = re.compile(r"[\[{][0-9]+(?:[-:,]|\.\.)[0-9]")
_RANGE_LIKE = re.compile(rf"\.\.|…|{_BRACKETED.pattern}")


def count_ids(pattern: str) -> int:
    """How many ids `pattern` stands for. Raises ValueError if it is a malformed range."""
    if not _RANGE_LIKE.search(pattern):
        return 1
    if _BRACKETED.search(pattern) or _RANGE_LIKE.search(_RANGE.sub("#", pattern)):
        raise ValueError(f"'{pattern}' is not a range of ids; write one as in gpu0..7")
    return prod(abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(pattern))


def expand_ids(pattern: str) -> list[str]:
    """The ids in order. A range includes both ends, may run down, and keeps leading zeros."""
    if ".." not in pattern:
        return [pattern]
    pieces = _RANGE.split(pattern)
    choices = [[pieces[0]]]
    for first, last, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        step = 1 if int(first) <= int(last) else -1
        width = min(len(first), len(last))
        numbers = range(int(first), int(last) + step, step)
        choices.append([f"{number:0{width}}{text}" for number in numbers])
    return ["".join(parts) for parts in product(*choices)]


def count_pairs(left: str, right: str) -> int:
    """How many pairs two patterns make: one id with each of many, or two ranges in step."""
    left_count, right_count = count_ids(left), count_ids(right)
    if left_count != right_count and 1 not in (left_count, right_count):
        raise ValueError(
            f"'{left}' has {left_count:,} ids and '{right}' has {right_count:,}; "
            "pair a range with one id, or with a range of the same length"
        )
    return max(left_count, right_count)


def expand_pairs(left: str, right: str) -> list[tuple[str, str]]:
    """The pairs that `count_pairs` counted."""
    if ".." not in left and ".." not in right:
        return [(left, right)]
    lefts, rights = expand_ids(left), expand_ids(right)
    if len(lefts) == len(rights):
        return list(zip(lefts, rights, strict=True))
    return list(product(lefts, rights))


def suggest_id(name: str, ids: Iterable[str]) -> str:
    """Comparing ids is slow, so in a large graph only those that sort nearby are tried."""
    ordered = sorted(ids, key=str.casefold)
    start = max(bisect(ordered, name.casefold(), key=str.casefold) - _NEIGHBOURS_COMPARED, 0)
    return did_you_mean(name[:200], ordered[start : start + 2 * _NEIGHBOURS_COMPARED])
