"""A fast reader for the YAML that large generated graphs are written in: one entry to a line.

    links:
      - {between: [a0, ib], bandwidth: 25 GB/s}

It is several times faster than libyaml's events, which make three objects for each word. It
never reports a fault: whatever it is not sure of, it leaves to the real parser.
"""

import re
from typing import Any

_KEY = r"[a-z_]{1,32}+"
_SCALAR = r"\w[\w./-]*+(?: \w[\w./-]*+)*+"
_PAIR = rf"{_KEY}: (?:{_SCALAR}|\[{_SCALAR}, {_SCALAR}\])"
_END = r"(?: +#[ -~]*+| *+)"

_BLANK_LINE = re.compile(r" *+(?:#[ -~]*+)?")
_KEY_LINE = re.compile(rf"({_KEY}):(?: ({_SCALAR}))?{_END}", re.ASCII)
_ENTRY_LINE = re.compile(rf"( *+)- \{{({_PAIR}(?:, {_PAIR})*+)\}}{_END}", re.ASCII)
_PAIR_PARTS = re.compile(r"(\w++): (?:\[([^,]++), ([^\]]++)|([^,]++))")


def parse_flat_yaml(text: str) -> dict[str, Any] | None:
    """What the real parser would give, or None if `text` is not entirely of the flat form."""
    document: dict[str, Any] = {}
    entries: list[dict[str, Any]] | None = None
    indent = ""
    for line in text.split("\n"):
        if match := _ENTRY_LINE.fullmatch(line):
            pairs = _PAIR_PARTS.findall(match[2])
            entry = {key: scalar or [first, second] for key, first, second, scalar in pairs}
            if entries is None or (entries and match[1] != indent) or len(entry) < len(pairs):
                return None
            indent = match[1]
            entries.append(entry)
        elif (match := _KEY_LINE.fullmatch(line)) and match[1] not in document:
            entries = None if match[2] else []
            document[match[1]] = match[2] or entries
        elif not _BLANK_LINE.fullmatch(line):
            return None
    return document if document and all(document.values()) else None
