"""Writing a file so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import gettempdir
from typing import TypeVar

from forestcoll_cli.errors import InputError

Approval = TypeVar("Approval")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Fail now, rather than after the work is done."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError("this is a directory; name a file in it", os.fspath(path))
    if not target.parent.is_dir():
        raise InputError("its directory does not exist; create that first", os.fspath(path))


def write_atomically(
    path: str | os.PathLike[str], content: Iterable[bytes], approve: Callable[[Path], Approval]
) -> Approval:
    """Write a draft beside `path`, and put it in place unless `approve` raises.

    A device or a pipe cannot be replaced, so it is sent the approved draft's bytes.
    """
    check_writable(path)
    is_stream = Path(path).exists() and not Path(path).is_file()
    target = Path(path) if is_stream else Path(path).resolve()
    folder = Path(gettempdir()) if is_stream else target.parent
    draft = folder / f".forestcoll-{os.urandom(6).hex()}.tmp"
    try:
        with draft.open("xb") as stream:
            stream.writelines(content)
            stream.flush()
            os.fsync(stream.fileno())
        approval = approve(draft)
        if is_stream:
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
