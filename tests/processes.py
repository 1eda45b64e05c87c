"""A check that children do not outlive their parent."""

import multiprocessing
import time
from multiprocessing.connection import wait

import pytest


def assert_children_end_with_their_parent(run_twice):
    """`run_twice(task)` runs a task of one argument in two child processes."""

    def linger(_):
        writer.send("started")
        time.sleep(60)

    # Every child inherits the pipe, which therefore ends only when the last has gone.
    reader, writer = multiprocessing.Pipe(duplex=False)
    parent = multiprocessing.get_context("fork").Process(target=run_twice, args=(linger,))
    parent.start()
    writer.close()
    reader.recv(), reader.recv()
    parent.kill()
    parent.join()
    assert wait([reader], 20)
    with pytest.raises(EOFError):
        reader.recv()
