"""Names and figures as they appear in notes and in the YAML."""

import re
from collections.abc import Iterable
from fractions import Fraction

_SHOWN = 8
_LONGEST_ID = 80
_DIGITS = re.compile(r"([0-9]{1,18})")


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts n2 before n10."""
    return [int(piece) if odd % 2 else piece for odd, piece in enumerate(_DIGITS.split(name))]


def listed(items: Iterable[object]) -> str:
    words = [str(item)[:_LONGEST_ID] for item in items]
    more = f" and {len(words) - _SHOWN:,} more" * (len(words) > _SHOWN)
    return ", ".join(words[:_SHOWN]) + more


def exact(number: Fraction) -> str:
    """A decimal if a short one is exact, or else a fraction."""
    decimal = f"{float(number):.6f}".rstrip("0").rstrip(".")
    return decimal if Fraction(decimal) == number else str(number)


def speed(bandwidth: Fraction) -> str:
    return f"{exact(bandwidth)} GB/s"


def identifier(name: str) -> str:
    """The name in characters that mean nothing to YAML or to a range of ids."""
    return re.sub(r"[^\w.-]+|\.{2,}|^[.-]", "_", name[:_LONGEST_ID], flags=re.ASCII) or "_"
