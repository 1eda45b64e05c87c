"""What a file records of its making, under keys that every runtime ignores."""

import codecs
import mmap
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from forestcoll_cli.targets.mscclpp.ranks import rank_files
from forestcoll_cli.topology.fingerprint import fingerprint
from forestcoll_cli.topology.model import Topology
from forestcoll_cli.version import __version__

_VALUE = rb'(?:"\s*:\s*|=)"([\w .+-]{1,64})"'


class Stamp(NamedTuple):
    compiler_version: str
    topology_fingerprint: str

    @classmethod
    def of(cls, topology: Topology) -> "Stamp":
        return cls(__version__, fingerprint(topology))


def stamped(content: Iterable[bytes], stamp: Stamp) -> Iterator[bytes]:
    """JSON or XML, whose first part holds its whole opening."""
    parts, fields = iter(content), stamp._asdict().items()
    first = next(parts)
    if first.startswith(b"<"):
        # Last, since the runtimes keep only the first sixteen attributes.
        attributes = "".join(f' {key}="{value}"' for key, value in fields)
        yield first.replace(b">", f"{attributes}>".encode(), 1)
    else:
        members = "".join(f'"{key}":"{value}",' for key, value in fields)
        yield b"{" + members.encode() + first[1:]
    yield from parts


def read_stamp(path: str | os.PathLike[str]) -> Stamp | None:
    """None if the file has none, or cannot be read. The first rank's file speaks for all."""
    try:
        path = next(iter(rank_files(Path(path)).values()), path)
        with (
            Path(path).open("rb") as stream,
            mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            is_wide = data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            text = data[:].replace(b"\0", b"") if is_wide else data
            found = [re.search(key.encode() + _VALUE, text) for key in Stamp._fields]
            values = [match[1].decode() for match in found if match]
            return Stamp(*values) if len(values) == len(found) else None
    except (OSError, ValueError):
        return None
