"""Parses the XML into bare elements, one GPU at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.parsers import expat

from forestcoll_cli.errors import InputError
from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.msccl.syntax import c_integer, reads_as_written

_NESTING = ("algo", "gpu", "tb", "step")
_DEEPEST = 32
_FEED_BYTES = 1 << 20
_LONGEST_NUMBER = 40


@dataclass(slots=True)
class Element:
    attributes: dict[str, str]
    line: int
    children: list["Element"]


class Integers(dict[str, int]):
    """Attribute values as the runtimes read them, parsed once for each spelling."""

    def __missing__(self, text: str) -> int:
        if len(text) > _LONGEST_NUMBER:
            raise FaultError(Kind.INVALID, f"'{text[:_LONGEST_NUMBER]}...' is too long a number")
        value = c_integer(text)
        if not reads_as_written(text):
            raise FaultError(Kind.SYNTAX, f"the runtimes read the number '{text}' as {value}")
        self[text] = value
        return value


def elements(text: bytes, name: str, findings: Findings) -> Iterator[Element]:
    """Yields `algo`, without children, and then each `gpu`."""
    builder = _Builder(name, findings)
    for start in range(0, len(text), _FEED_BYTES):
        builder.feed(text[start : start + _FEED_BYTES], last=start + _FEED_BYTES >= len(text))
        yield from builder.finished
        builder.finished.clear()


class _Builder:
    def __init__(self, name: str, findings: Findings) -> None:
        self.finished: list[Element] = []
        self._name = name
        self._findings = findings
        self._open: list[Element] = []
        self._skipped = 0
        """How deep the parser is inside an unknown element."""
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.StartDoctypeDeclHandler = self._doctype

    def feed(self, data: bytes, last: bool) -> None:
        try:
            self._parser.Parse(data, last)
        except expat.ExpatError as error:
            message = f"not well-formed XML: {expat.ErrorString(error.code)}"
            raise InputError(message, self._name, error.lineno) from None
        except (LookupError, ValueError):
            raise self._error("the <?xml?> line names an unusable encoding") from None

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        depth = len(self._open)
        if self._skipped or depth == len(_NESTING) or tag != _NESTING[depth]:
            self._skip(tag)
            return
        element = Element(attributes, self._parser.CurrentLineNumber, [])
        if depth == 0:
            self.finished.append(element)
        elif depth > 1:
            self._open[-1].children.append(element)
        self._open.append(element)

    def _end(self, _tag: str) -> None:
        if self._skipped:
            self._skipped -= 1
            return
        element = self._open.pop()
        if len(self._open) == 1:
            self.finished.append(element)

    def _skip(self, tag: str) -> None:
        if not self._open:
            raise self._error(f"not an MSCCL algorithm: it starts with <{tag[:40]}>, not <algo>")
        self._skipped += 1
        if self._skipped > _DEEPEST:
            raise self._error(f"elements are nested more than {_DEEPEST} deep")
        if len(self._open) == len(_NESTING):
            line = self._parser.CurrentLineNumber
            message = f"line {line}: an element inside a step crashes the runtimes' parser"
            self._findings.add(Kind.SYNTAX, message)

    def _doctype(self, _name: str, system: str | None, public: str | None, subset: bool) -> None:
        if system or public or subset:
            raise self._error("a DOCTYPE that can declare entities is not allowed")

    def _error(self, message: str) -> InputError:
        return InputError(message, self._name, self._parser.CurrentLineNumber)
