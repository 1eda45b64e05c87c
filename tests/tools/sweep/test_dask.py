"""A real scheduler and real workers, on loopback."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest
from tools.sweep.driver import ROOT, column, has_ended, results, rows, sweep, wait_for

_ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: dict[int, subprocess.Popen]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The tests below use it up, in order. Its folder has none of their files."""
    pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TMPDIR": str(folder)}
    with ExitStack() as stack:

        def dask(*arguments):
            flags = [*arguments, *_ON_LOOPBACK, "--scheduler-file", "scheduler.json"]
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *flags],
                cwd=folder,
                env=environment,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = dask("scheduler", "--port", "0")
        workers = [dask("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        file = folder / "scheduler.json"
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        address = json.loads(file.read_text())["address"]
        yield Cluster(address, scheduler, {worker.pid: worker for worker in workers})


def test_a_cluster_gives_the_same_files(cluster, request):
    Path("box.yaml").write_text(
        "nodes: [{id: g0..1, kind: gpu}]\nlinks: [{between: [g0, g1], bandwidth: 9 GB/s}]\n"
        "nics: [{at: g0..1, bandwidth: 1 GB/s}]"
    )
    text = "topology: {box: box.yaml}\nvary: {boxes: 0..3}\ntarget: forest\nschedules: true"
    assert sweep(text, "--scheduler", cluster.address)["statuses"] == {"invalid": 1, "ok": 3}
    request.getfixturevalue("in_process")
    sweep(text, output="local")
    assert results("out") == results("local")
    file = rows()[-1]["file"]
    assert Path("out", file).read_bytes() == Path("local", file).read_bytes()


def test_a_worker_with_another_compiler_is_refused(cluster, monkeypatch):
    monkeypatch.setattr("forestcoll_cli.tools.sweep.workers.dask.compiler_identity", lambda: "0.0")
    answer = sweep("kind: probe", "--scheduler", cluster.address)
    assert answer["exit"] == 1
    assert "install the same forestcoll" in answer["error"]
    assert column("status") == ["pending"]


def stuck(pool, cluster, others):
    marker = Path("marker").resolve()
    text = f"kind: probe\nmarker: {marker}\nvariants: [{{act: hang once}}, {others}]"
    answer = pool.submit(sweep, text, "--scheduler", cluster.address)
    wait_for(lambda: marker.exists() or answer.done())
    return answer, *map(int, marker.read_text().split())


def test_a_worker_is_killed_and_a_case_crashes(cluster):
    with ThreadPoolExecutor(1) as pool:
        answer, worker, child = stuck(pool, cluster, "{number: 1..40}, {act: die}")
        cluster.workers[worker].kill()
        assert answer.result()["statuses"] == {"ok": 41, "crashed": 1}
    assert column("square") == [*(number**2 for number in range(41)), None]
    assert [each.poll() for each in cluster.workers.values()].count(None) == 1
    wait_for(lambda: has_ended(child))


def test_a_lost_scheduler_ends_the_sweep_with_a_message(cluster, monkeypatch):
    monkeypatch.setattr("forestcoll_cli.tools.sweep.workers.dask._CONNECT_SECONDS", 1)
    with ThreadPoolExecutor(1) as pool:
        answer, _, _ = stuck(pool, cluster, "")
        cluster.scheduler.kill()
        assert "was lost" in answer.result()["error"]
    assert column("status") == ["pending"]


def test_an_address_where_nothing_listens(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("forestcoll_cli.tools.sweep.workers.dask._CONNECT_SECONDS", 0.1)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        answer = sweep("kind: probe", "--scheduler", f"127.0.0.1:{held.getsockname()[1]}")
    assert (answer["exit"], "no Dask scheduler answers" in answer["error"]) == (1, True)


def test_without_dask_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'forestcoll[dask]'" in sweep("kind: probe", "--scheduler", "x")["error"]
    assert not Path("out").exists()
