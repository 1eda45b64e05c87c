"""Flattens the XML into tables of its elements."""

from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from lxml import etree

from forestcoll_cli.ir.program import BUFFER_LETTERS, place_name
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.targets.findings import FaultError, Findings, Kind
from forestcoll_cli.targets.flat_tables import Builder, Field, Flattened, Schema, Type, clipped
from forestcoll_cli.targets.msccl.syntax import (
    c_integer,
    check_syntax,
    declares_entities,
    reads_as_written,
)

STEP_TYPES = ("nop", "cpy", "re", "s", "r", "rcs", "rrs", "rrc", "rrcs")
_STRING_KEYS = ("type", "srcbuf", "dstbuf")
_ATTRIBUTES = {
    "gpu": "id i_chunks o_chunks s_chunks line",
    "tb": "id send recv chan line",
    "step": "s type srcbuf srcoff dstbuf dstoff cnt depid deps hasdep line",
}
SCHEMA = Schema(
    {
        tag: tuple(
            Field(key, Type.STRING if key in _STRING_KEYS else Type.INTEGER) for key in keys.split()
        )
        for tag, keys in _ATTRIBUTES.items()
    },
    tuple(dict.fromkeys((*BUFFER_LETTERS, *STEP_TYPES))),
)

_NESTING = ("algo", *_ATTRIBUTES)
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


class Document(NamedTuple):
    header: dict[str, str]
    line: int
    """That of the header."""
    flat: Flattened | None
    """None if an attribute is missing or is not a number."""


def parse(text: bytes, name: str, findings: Findings) -> Document:
    """lxml reads the header, and whatever the native scanner finds unusual."""
    head = text[: text.find(b"<gpu ")]
    # Measured on 15 MB: 0.06 s with the scanner, and 1.3 s with lxml alone.
    if flat := SCHEMA.scan("scan_xml", text[len(head) :], _NESTING, 1 + head.count(b"\n")):
        with suppress(InputError):  # The first `gpu` was not where it seemed to be.
            document = parse_with_lxml(head + b"</algo>", name, faults := Findings())
            if not faults and document.flat and not len(document.flat["gpu"]["id"]):
                return document._replace(flat=flat)
    return parse_with_lxml(text, name, findings)


def parse_with_lxml(text: bytes, name: str, findings: Findings) -> Document:
    """The reference for the native scanner. It takes any well-formed XML, and explains errors."""
    if declares_entities(text):
        raise InputError("a DOCTYPE that can declare entities is not allowed", name, 1)
    flattener = _Flattener(findings)
    gpus = etree.iterparse(BytesIO(text), tag="{*}gpu", resolve_entities=False, no_network=True)
    try:
        for _, gpu in gpus:
            if len(list(gpu.iterancestors())) == 1:
                flattener.add(gpu, 1, 0)
                gpu.clear()  # The whole tree would take many times the file's size.
    except etree.XMLSyntaxError as error:
        cause = next((entry.message for entry in gpus.error_log), error.msg)
        raise InputError(f"not well-formed XML: {cause:.100}", name, error.lineno) from None
    root = gpus.root
    assert root is not None
    line, tag = _line(root), etree.QName(root).localname
    if tag != "algo":
        raise InputError(
            f"not an MSCCL algorithm: it starts with <{tag:.40}>, not <algo>", name, line
        )
    check_syntax(text, findings)
    return Document(dict(root.items()), line, flattener.finish())


class _Flattener:
    def __init__(self, findings: Findings) -> None:
        self._findings, self._builder, self._integers = findings, Builder(SCHEMA), Integers()
        self._is_usable = True

    def add(self, element: etree._Element, depth: int, owner: int) -> None:
        """With its children. Like the runtimes, it skips those of unknown names."""
        tag, values = _NESTING[depth], dict(element.items())
        rows, row = self._builder.rows[tag], [owner]
        try:
            for key, is_string, _, _ in SCHEMA.tables[tag][:-1]:
                value = values[key]
                row.append(self._builder.intern(value) if is_string else self._integers[value])
        except KeyError as missing:
            self._refuse(element, tag, Kind.INVALID, f"attribute {missing} is missing")
        except FaultError as fault:
            self._refuse(element, tag, fault.kind, str(fault))
        rows.append([*row, _line(element)])
        if tag != "step":
            for child in element.iterchildren("{*}" + _NESTING[depth + 1]):
                self.add(child, depth + 1, len(rows) - 1)
        elif len(element):
            for child in element.iterchildren(etree.Element):
                message = "an element inside a step crashes the runtimes' parser"
                self._findings.add(Kind.SYNTAX, f"line {_line(child)}: {message}")

    def finish(self) -> Flattened | None:
        return self._builder.finish() if self._is_usable else None

    def _refuse(self, element: etree._Element, tag: str, kind: Kind, message: str) -> None:
        where, rows = f"line {_line(element)}: <{tag}>", self._builder.rows
        if tag == "step":
            step, name = element.get("s", "?")[:20], element.get("type", "?")[:20]
            where = place_name(rows["gpu"][-1][1], rows["tb"][-1][1], step, name)
        self._findings.add(kind, f"{where}: {message}")
        self._is_usable = False


def _line(element: etree._Element) -> int:
    """libxml2 keeps 16 bits of it. For a later one, it gives where the text that follows ends."""
    line = element.sourceline or 1
    return line if line < (1 << 16) - 1 else line - (element.text or element.tail or "").count("\n")
