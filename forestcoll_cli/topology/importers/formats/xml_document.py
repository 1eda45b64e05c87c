"""The `<system>` elements in a text, parsed safely and with their lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from forestcoll_cli.topology.importers.source import Source

MAX_DEPTH = 32
MAX_ELEMENTS = 100_000

# A prompt may stand before and after the XML, and so may another document.
_MARKUP = re.compile(r"<!--|<!DOCTYPE|<system\b", re.IGNORECASE)


@dataclass(slots=True)
class Element:
    tag: str
    attributes: dict[str, str]
    line: int
    children: list["Element"] = field(default_factory=list)

    def get(self, key: str) -> str:
        return self.attributes.get(key, "").strip()

    def find(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]


def systems(source: Source) -> Iterator[Element]:
    text, position, line, budget = source.text, 0, 1, MAX_ELEMENTS
    while found := _MARKUP.search(text, position):
        line += text.count("\n", position, found.start())
        if found[0] == "<!--":
            if not (end := text.find("-->", found.end()) + 1):
                raise source.error("the file is cut short, inside this comment", line)
        elif found[0].startswith("<!"):
            raise source.error("a DOCTYPE can declare entities, and is not allowed", line)
        else:
            closing = re.compile(r"</system\s*>", re.IGNORECASE).search(text, found.end())
            end = closing.end() if closing else len(text)
            builder = _Builder(source, line, budget)
            yield builder.parse(text[found.start() : end], is_closed=bool(closing))
            budget = builder.budget
        line += text.count("\n", found.start(), end)
        position = end


class _Builder:
    def __init__(self, source: Source, first_line: int, budget: int) -> None:
        self.budget = budget
        self._source = source
        self._lines_above = first_line - 1
        self._open = [Element("", {}, 0)]
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = lambda _: self._open.pop()

    def parse(self, text: str, is_closed: bool) -> Element:
        try:
            self._parser.Parse(text, True)
        except expat.ExpatError as error:
            message = f"not well-formed XML: {expat.ErrorString(error.code)}"
            if not is_closed:
                message = "the file is cut short: it has no </system>; copy all of it"
            raise self._source.error(message, self._lines_above + error.lineno) from None
        return self._open[0].children[0]

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        line = self._lines_above + self._parser.CurrentLineNumber
        self.budget -= 1
        if len(self._open) > MAX_DEPTH:
            raise self._source.error(f"elements are nested more than {MAX_DEPTH} deep", line)
        if self.budget < 0:
            raise self._source.error(f"there are more than {MAX_ELEMENTS:,} elements", line)
        element = Element(tag.lower(), {k.lower(): v for k, v in attributes.items()}, line)
        self._open[-1].children.append(element)
        self._open.append(element)
