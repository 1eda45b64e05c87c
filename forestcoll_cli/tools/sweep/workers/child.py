"""The process in which cases run, one after another, until one of them ends it."""

import gc
import os
import shutil
import sys
import zlib
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

from forestcoll_cli.support.errors import InfeasibleError, InputError
from forestcoll_cli.support.processes import become_child
from forestcoll_cli.tools.sweep.tasks import NOWHERE, Context, Outcome, Status, Task
from forestcoll_cli.topology.language.values import validate

_IDLE_SECONDS = 60
"""A Dask worker outlives a sweep that was killed, and this process should not."""


def serve(connection: Connection, scratch: Path) -> None:
    while connection.poll(_IDLE_SECONDS):
        task: Task = connection.recv()
        resolve_name(task.function)
        connection.send(None)  # The clock starts now, so that imports do not count.
        gc.disable()  # A case's objects live until it ends, and tracing them would double its time.
        with TemporaryDirectory(dir=scratch) as folder:
            outcome = outcome_of(task, Path(folder))
        gc.enable()
        connection.send(outcome)


def outcome_of(task: Task, folder: Path) -> Outcome:
    try:
        settings = validate(task.model, task.settings, NOWHERE)
        function = resolve_name(task.function)
        figures = function(settings, Context(task.topology, folder, task.keep_as))
        if not figures.get("file"):
            return Outcome(Status.OK, None, figures)
        content = (folder / Path(figures["file"]).name).read_bytes()
        return Outcome(Status.OK, None, figures, zlib.compress(content, level=1))
    except InputError as error:
        # Such as a full disk, which is no fault of the case and must not be stored as one.
        if isinstance(error.__context__, OSError):
            return Outcome(Status.CRASHED, _reason(error, folder))
        return Outcome(Status.INVALID, _reason(error, folder))
    except InfeasibleError as error:
        return Outcome(Status.INFEASIBLE, _reason(error, folder))
    except MemoryError:
        return Outcome(Status.CRASHED, "the machine ran out of memory")
    except Exception as error:
        return Outcome(Status.CRASHED, f"{type(error).__name__}: {_reason(error, folder)}")


def _reason(error: Exception, folder: Path) -> str:
    """The message, without the places that differ from run to run or mean nothing to a user."""
    if isinstance(error, InputError) and error.file == NOWHERE.file:
        return error.message
    return str(error).replace(f"{folder}{os.sep}", "")


def main(descriptor: int, scratch: Path) -> None:
    become_child(scratch)
    gc.freeze()
    with suppress(EOFError, ConnectionError):
        serve(Connection(descriptor), scratch)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
