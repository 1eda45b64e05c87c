"""Writing a file so that it appears whole or not at all."""

import os
import shutil
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import gettempdir
from typing import TypeVar

from forestcoll_cli.errors import InputError
from forestcoll_cli.text import STANDARD_STREAM

Approval = TypeVar("Approval")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now, rather than after the work is done."""
    target = Path(path).resolve()
    if path == STANDARD_STREAM:
        return
    if target.is_dir():
        raise InputError("this is a directory; name a file in it", os.fspath(path))
    if not target.parent.is_dir():
        raise InputError("its directory does not exist; create that first", os.fspath(path))


def check_output(path: str, inputs: Iterable[str | None], flag: str = "-o") -> None:
    """For a file that a command writes besides what it prints."""
    if path == STANDARD_STREAM:
        raise InputError(f"{flag} needs a file, since standard output is for the summary")
    check_writable(path)
    if Path(path).resolve() in [Path(each).resolve() for each in inputs if each]:
        raise InputError(f"this command already uses it; choose another name for {flag}", path)


def write_atomically(
    path: str | os.PathLike[str], content: Iterable[bytes], approve: Callable[[Path], Approval]
) -> Approval:
    """Write a draft beside `path`, and put it in place unless `approve` raises.

    Standard output (`-`), a device or a pipe cannot be replaced, so it is sent the approved bytes.
    """
    check_writable(path)
    is_standard = path == STANDARD_STREAM
    is_stream = is_standard or (Path(path).exists() and not Path(path).is_file())
    target = Path(path) if is_stream else Path(path).resolve()
    folder = Path(gettempdir()) if is_stream else target.parent
    draft = folder / f".forestcoll-{os.urandom(6).hex()}.tmp"
    try:
        with draft.open("xb") as stream:
            stream.writelines(content)
            stream.flush()
            os.fsync(stream.fileno())
        approval = approve(draft)
        if is_standard:
            with draft.open("rb") as source:
                shutil.copyfileobj(source, sys.stdout.buffer)
            sys.stdout.buffer.flush()
        elif is_stream:
            with draft.open("rb") as source, target.open("wb") as sink:
                shutil.copyfileobj(source, sink)
        else:
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write it: {error.strerror}", os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    return approval
