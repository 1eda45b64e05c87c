"""Every baseline through the emitters, and proved by the verifier."""

import subprocess
import sys

import pytest
from baselines.judges import algbw, one_switch, schedule_of, small_boxes
from clusters import torus

from forestcoll_cli import InfeasibleError, InputError, verify_file
from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.lower.pipeline import lower
from forestcoll_cli.lower.settings import Settings
from forestcoll_cli.targets.runtimes import PAYLOAD, RUNTIMES
from forestcoll_cli.targets.target import target_of

CASES = [(name, each) for name, algorithm in ALGORITHMS.items() for each in algorithm.collectives]


@pytest.mark.parametrize(("name", "collective"), CASES)
@pytest.mark.parametrize(
    ("topology", "target", "in_place"),
    [
        (small_boxes(4, 2, "rail-only"), "mscclpp", False),
        (small_boxes(3, 2), "msccl", True),
        (torus(2, 2), "mscclpp", True),
        (torus(2, 2), "rccl", False),
    ],
)
def test_the_file_is_proved(name, collective, target, in_place, topology, tmp_path):
    factors = [2, 2] if name == "hiccl" and topology.gpu_count == 4 else None
    root = 3 if collective in ("broadcast", "reduce") else 0
    schedule = schedule_of(name, topology, collective, root=root, factors=factors, most_chunks=24)
    protocol = "Simple" if target == "mscclpp" else "LL128"
    writer = target_of(RUNTIMES[target])
    lowered = lower(schedule, writer, Settings(in_place, protocol, 108, 10, duplex=True))
    (tmp_path / "file").write_bytes(b"".join(writer.emit(lowered.program)))
    report = verify_file(tmp_path / "file", topology, target=target, root=root)
    assert report.ok, report.findings
    assert report.algbw == pytest.approx(algbw(schedule, topology) * PAYLOAD[protocol])


@pytest.mark.parametrize(("name", "collective"), CASES)
def test_one_gpu_has_nothing_to_send(name, collective):
    assert len(schedule_of(name, one_switch(1), collective).transfers) == 0


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("rings", {}, InputError, "did you mean 'ring'"),
        ("tree", {"collective": "allgather"}, InfeasibleError, "only allreduce"),
        ("ring", {"factors": [2, 2]}, InputError, "takes no factors"),
        ("themis", {"factors": [2, 3]}, InputError, "multiply to the 4 GPUs"),
        ("themis", {"factors": [-2, -2]}, InputError, "positive"),
        ("ring", {"root": 4}, InputError, "from 0 to 3"),
        ("ring", {"most_chunks": 0}, InputError, "at least one chunk"),
    ],
)
def test_wrong_requests(name, arguments, error, message):
    with pytest.raises(error, match=message):
        schedule_of(name, one_switch(4), **arguments)


def test_the_catalogue_imports_nothing_heavy():
    code = "import sys, forestcoll_cli.baselines.catalogue; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
