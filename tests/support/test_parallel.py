"""Worker processes: only on request, and none is left behind."""

import multiprocessing
import os
import signal
import sys
import time

import click
import pytest
from processes import assert_children_end_with_their_parent

from forestcoll_cli.cli.main import forestcoll, run
from forestcoll_cli.support import parallel
from forestcoll_cli.support.errors import ForestCollError
from forestcoll_cli.support.parallel import ordered_map, use_all_cores

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 2)


def processes_used(in_parallel=True):
    return set(ordered_map(lambda _: os.getpid(), range(9), in_parallel))


def test_it_forks_only_where_the_caller_allows():
    assert processes_used() == {os.getpid()}
    with use_all_cores():
        assert os.getpid() not in processes_used()
        assert processes_used(in_parallel=False) == {os.getpid()}
    assert processes_used() == {os.getpid()}


def test_a_command_allows_it(monkeypatch):
    used = set()
    command = click.Command("show", callback=lambda: used.update(processes_used()))
    monkeypatch.setattr(forestcoll, "get_command", lambda *_: command)
    assert run(["show"]) == 0
    assert used and os.getpid() not in used


def test_results_come_in_order():
    def square(number):
        time.sleep(0.02 * (number % 3 == 0))
        return number**2

    with use_all_cores():
        assert list(ordered_map(square, range(12), True)) == [n**2 for n in range(12)]


def test_an_interrupt_stops_the_workers_and_no_other_process():
    def items():
        yield 3600
        other.start()
        raise KeyboardInterrupt

    before = set(multiprocessing.active_children())
    other = multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True)
    with use_all_cores(), pytest.raises(KeyboardInterrupt):
        list(ordered_map(time.sleep, items(), True))
    assert set(multiprocessing.active_children()) - before == {other}
    other.kill()
    other.join()


def test_a_worker_that_dies_is_reported():
    with use_all_cores(), pytest.raises(ForestCollError, match="a worker process died"):
        list(ordered_map(signal.raise_signal, [signal.SIGKILL], True))


def test_workers_exit_when_their_parent_is_killed():
    def run_twice(task):
        with use_all_cores():
            list(ordered_map(task, range(2), True))

    assert_children_end_with_their_parent(run_twice)
