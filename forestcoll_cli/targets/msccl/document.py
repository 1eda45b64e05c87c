"""Flattens the XML into tables of its elements."""

from xml.parsers import expat

from forestcoll_cli.ir.program import BUFFER_LETTERS, place_name
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.flat_tables import Builder, Field, Flattened, Schema, Type, clipped
from forestcoll_cli.targets.msccl.syntax import c_integer, check_syntax, reads_as_written

STEP_TYPES = ("nop", "cpy", "re", "s", "r", "rcs", "rrs", "rrc", "rrcs")
_WORDS = ("type", "srcbuf", "dstbuf")
_ATTRIBUTES = {
    "gpu": "id i_chunks o_chunks s_chunks line",
    "tb": "id send recv chan line",
    "step": "s type srcbuf srcoff dstbuf dstoff cnt depid deps hasdep line",
}
SCHEMA = Schema(
    {
        tag: tuple(Field(key, Type.WORD if key in _WORDS else Type.INTEGER) for key in keys.split())
        for tag, keys in _ATTRIBUTES.items()
    },
    tuple(dict.fromkeys((*BUFFER_LETTERS, *STEP_TYPES))),
)

_NESTING = ("algo", *_ATTRIBUTES)
_DEEPEST = 32
_LONGEST_NUMBER = 40


class Integers(dict[str, int]):
    """Attribute values as the runtimes read them, parsed once for each spelling."""

    def __missing__(self, text: str) -> int:
        if len(text) > _LONGEST_NUMBER:
            raise FaultError(Kind.INVALID, f"'{text[:_LONGEST_NUMBER]}...' is too long a number")
        value = c_integer(text)
        if not reads_as_written(text):
            raise FaultError(Kind.SYNTAX, f"the runtimes read the number '{text}' as {value}")
        return self.setdefault(text, clipped(value))


def parse(text: bytes, name: str, findings: Findings) -> "Document":
    head = text[: text.find(b"<gpu ")]
    body = text[len(head) :]
    if flat := SCHEMA.scan("scan_xml", body, _NESTING, 1 + head.count(b"\n")):
        try:
            document = Document(head + b"</algo>", name)
            if not document.findings and document.flat and not len(document.flat["gpu"]["id"]):
                document.flat = flat
                return document
        except InputError:
            pass  # The first `gpu` was not where it seemed to be.
    document = Document(text, name)
    findings.extend(document.findings)
    return document


class Document:
    """The twin of the native scanner. It also takes any well-formed XML, and explains errors."""

    def __init__(self, text: bytes, name: str) -> None:
        self.findings = Findings()
        self.header: dict[str, str] = {}
        self.line = 0
        """That of the header."""
        self._name, self._builder, self._integers = name, Builder(SCHEMA), Integers()
        self._depth = self._skipped = 0
        """How deep the parser is in known elements, and then in an unknown one."""
        self._is_usable = True
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.StartDoctypeDeclHandler = self._doctype
        try:
            self._parser.Parse(text, True)
        except expat.ExpatError as error:
            message = f"not well-formed XML: {expat.ErrorString(error.code)}"
            raise InputError(message, name, error.lineno) from None
        except (LookupError, ValueError):
            raise self._error("the <?xml?> line names an unusable encoding") from None
        check_syntax(text, self.findings)
        self.flat: Flattened | None = self._builder.finish() if self._is_usable else None
        """None if an attribute is missing or is not a number."""

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        depth = self._depth
        if self._skipped or depth == len(_NESTING) or tag != _NESTING[depth]:
            self._skip(tag)
            return
        self._depth += 1
        if depth == 0:
            self.header, self.line = attributes, self._parser.CurrentLineNumber
            return
        rows, word, integers = self._builder.rows, self._builder.word, self._integers
        row = [len(rows[_NESTING[depth - 1]]) - 1 if depth > 1 else 0]
        try:
            for key, kind, _, _ in SCHEMA.tables[tag][:-1]:
                row.append(word(attributes[key]) if kind else integers[attributes[key]])
        except KeyError as missing:
            self._refuse(tag, attributes, Kind.INVALID, f"attribute {missing} is missing")
        except FaultError as fault:
            self._refuse(tag, attributes, fault.kind, str(fault))
        rows[tag].append([*row, self._parser.CurrentLineNumber])

    def _refuse(self, tag: str, attributes: dict[str, str], kind: Kind, message: str) -> None:
        where, rows = f"line {self._parser.CurrentLineNumber}: <{tag}>", self._builder.rows
        if tag == "step":
            step, name = attributes.get("s", "?")[:20], attributes.get("type", "?")[:20]
            where = place_name(rows["gpu"][-1][1], rows["tb"][-1][1], step, name)
        self.findings.add(kind, f"{where}: {message}")
        self._is_usable = False

    def _end(self, _tag: str) -> None:
        if self._skipped:
            self._skipped -= 1
        else:
            self._depth -= 1

    def _skip(self, tag: str) -> None:
        if not self._depth:
            raise self._error(f"not an MSCCL algorithm: it starts with <{tag[:40]}>, not <algo>")
        self._skipped += 1
        if self._skipped > _DEEPEST:
            raise self._error(f"elements are nested more than {_DEEPEST} deep")
        if self._depth == len(_NESTING):
            line = self._parser.CurrentLineNumber
            message = f"line {line}: an element inside a step crashes the runtimes' parser"
            self.findings.add(Kind.SYNTAX, message)

    def _doctype(self, _name: str, system: str | None, public: str | None, subset: bool) -> None:
        if system or public or subset:
            raise self._error("a DOCTYPE that can declare entities is not allowed")

    def _error(self, message: str) -> InputError:
        return InputError(message, self._name, self._parser.CurrentLineNumber)
