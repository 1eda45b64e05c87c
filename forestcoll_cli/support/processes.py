"""What the supervisors of child processes share: those of a pool, a sweep and local ranks."""

import multiprocessing
import os
import shutil
import signal
import sys
import threading
from pathlib import Path


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def become_child(scratch: Path | None = None) -> None:
    """Call first in a child process: it leaves Ctrl-C to its parent, and exits when that does.

    A parent that is killed cannot remove the `scratch` directory, so the child then does.
    A child that `multiprocessing` did not start needs an unused pipe as its standard input.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, args=[scratch], daemon=True).start()


def describe_exit(status: int) -> str:
    """Such as "died of signal 9 (Killed)". A negative status is a signal, as in `subprocess`."""
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"


def _exit_with_parent(scratch: Path | None) -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
    else:
        os.read(sys.stdin.fileno(), 1)  # Returns when the parent's end closes.
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)
