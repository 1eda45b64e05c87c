"""Starts the command, with the settings that belong to a process rather than to the library."""

import gc
import os
import signal
import sys


def main() -> None:
    # A run builds millions of objects that stay alive, and tracing them would double its time.
    # A sweep may run for days, and builds those in other processes.
    if sys.argv[1:2] != ["sweep"]:
        gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # As an exception, a CI job's cancellation clears away the draft of a file as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from forestcoll_cli.cli.main import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    main()
