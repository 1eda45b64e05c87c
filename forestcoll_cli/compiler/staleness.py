"""Whether a file on disk is what the compiler would write now."""

import os
from hashlib import sha256
from pathlib import Path

from forestcoll_cli.compiler.compilation import Compilation
from forestcoll_cli.verify.stamp import read_stamp


def staleness(
    path: str | os.PathLike[str], result: Compilation, rank: int | None = None
) -> str | None:
    """Why it is not; None if it is. Line ends, which git may change, do not count."""
    if not Path(path).is_file():
        return "does not exist"
    found, wanted = sha256(), sha256()
    with Path(path).open("rb") as stream:
        for line in stream:
            found.update(line.replace(b"\r\n", b"\n"))
    for part in result.content(rank):
        wanted.update(part)
    if found.digest() == wanted.digest():
        return None
    if not (stamp := read_stamp(path)):
        return "differs, and does not say what it was compiled from"
    if stamp.topology_fingerprint != result.stamp.topology_fingerprint:
        return "was compiled for another topology"
    if stamp.compiler_version != result.stamp.compiler_version:
        return f"was compiled by version {stamp.compiler_version}"
    return "was edited, or compiled with other flags or simulation parameters"
