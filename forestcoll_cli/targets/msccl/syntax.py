"""Where the runtimes' hand-written parser departs from XML."""

import codecs
import re
from collections.abc import Iterator

from forestcoll_cli.targets.findings import Findings, Kind

_KEPT_ATTRIBUTES = 16
_VALUE_BYTES = 255
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_READ_ATTRIBUTES = re.compile(
    rb"name|proto|nchannels|nchunksperloop|ngpus|coll|inplace|outofplace|m(in|ax)Bytes|nthreads"
    rb"|id|[ios]_chunks|send|recv|chan|s|type|(src|dst)(buf|off)|cnt|depid|deps|hasdep"
)

_PLAIN_RUN = re.compile(
    rb'(?:[ \r\n]*+(?:<\w++(?: \w++="[^"&\r\n]{0,%d}+"){0,%d}+ ?/?>|</\w++>))*+[ \r\n]*+'
    % (_VALUE_BYTES, _KEPT_ATTRIBUTES)
)
_TOKEN = re.compile(rb"""<!--.*?-->|<[?!][^>]*+>|<(?:[^>"']|"[^"]*+"|'[^']*+')*+>|[^<]++""", re.S)
_ATTRIBUTE = re.compile(rb"""(?<!\s)(\s++)([^\s=]++)(\s*+=\s*+)("[^"]*+"|'[^']*+')""")
_QUOTED = re.compile(rb""""[^"]*+"|'[^']*+'""")
_DECLARATIONS = re.compile(rb"(?:[^<]|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE\s++[^\s>\[]*+\s*+[^>]", re.S)
_C_INTEGER = re.compile(r"\s*([+-]?)(0[xX][0-9a-fA-F]+|0[0-7]*|[0-9]+)")
_PLAIN_INTEGER = re.compile(r"\s*[+-]?(0[xX][0-9a-fA-F]+|0*[0-7]|[1-9][0-9]*)\s*")


def check_syntax(text: bytes, findings: Findings) -> None:
    """Finds what the runtimes cannot parse in a well-formed document."""
    if text.startswith(_BYTE_ORDER_MARKS):
        message = "line 1: the runtimes cannot read a byte-order mark; save the file as plain ASCII"
        findings.add(Kind.SYNTAX, message)
        return
    line, counted = 1, 0
    for token in _unusual_tokens(text):
        line += text.count(b"\n", counted, token.start())
        counted = token.start()
        if fault := _fault(token[0]):
            findings.add(Kind.SYNTAX, f"line {line}: the runtimes cannot read {fault}")
        if not findings.has_room_for(Kind.SYNTAX):
            return


def declares_entities(text: bytes) -> bool:
    """Whether it opens with a DOCTYPE that has more than a name."""
    return _DECLARATIONS.match(text) is not None


def c_integer(text: str) -> int:
    """The value that C's strtol gives."""
    match = _C_INTEGER.match(text)
    if not match:
        return 0
    sign, digits = match.groups()
    base = 16 if digits[:2] in ("0x", "0X") else 8 if digits[0] == "0" else 10
    return int(sign + digits, base)


def reads_as_written(text: str) -> bool:
    """Whether a person and strtol see the same number."""
    return _PLAIN_INTEGER.fullmatch(text) is not None


def _unusual_tokens(text: bytes) -> Iterator[re.Match[bytes]]:
    position = 0
    while (run := _PLAIN_RUN.match(text, position)) and (token := _TOKEN.match(text, run.end())):
        yield token
        position = token.end()


def _fault(token: bytes) -> str | None:
    if token.startswith(b"<!--"):
        glued = b"=" in re.split(rb"[ >/\r\n]", token, maxsplit=1)[0]
        return "a comment whose first word has '='; start it with a space" if glued else None
    if token.startswith(b"<?"):
        return "an <?xml?> line or other processing instruction; delete it"
    if token.startswith(b"<!"):
        return "a DOCTYPE or CDATA section; delete it"
    if not token.startswith(b"<"):
        return "text between tags" if token.strip() else "tabs; indent with spaces"
    return _tag_fault(token)


def _tag_fault(tag: bytes) -> str | None:
    if b"\t" in _QUOTED.sub(b"", tag):
        return "tabs; separate attributes with one space"
    if b"\n" in tag or b"\r" in tag:
        return "a tag that spans lines"
    if tag.startswith(b"</"):
        return "a space in a closing tag" if b" " in tag else None
    used = 0
    for spaces, key, equals, value in _ATTRIBUTE.findall(tag):
        used += len(spaces)
        if equals != b"=":
            return "spaces around '='"
        if value.startswith(b"'"):
            return "single quotes; use double quotes"
        if len(value) - 2 > _VALUE_BYTES:
            return f"a value longer than {_VALUE_BYTES} bytes"
        if not _READ_ATTRIBUTES.fullmatch(key):
            continue
        if b"&" in value and key != b"name":
            return f"the entity in '{key.decode()}'"
        if used > _KEPT_ATTRIBUTES:
            return (
                f"'{key.decode()}': they keep {_KEPT_ATTRIBUTES} attributes, "
                "and each surplus space counts as one"
            )
    return None
