"""`compile --groups`: a file for each group, all of them or none."""

import json
import shlex

import pytest

from forestcoll_cli import ForestCollError, load_topology, verify_file
from forestcoll_cli.cli.main import run
from forestcoll_cli.compiler.result import Compilation

BOTH = "--groups allgather:boxes --groups allreduce:rails"


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cluster.yaml").write_text("box: dgx-a100\nboxes: 2\nonly: [0-2, 8-10]\n")
    return tmp_path


def compiled(capsys, flags):
    status = run(["compile", "cluster.yaml", *shlex.split(flags), "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("target", ["forest", "mscclpp", "rccl"])
def test_each_group_gets_a_file_at_the_common_rate(target, cluster, capsys):
    status, result = compiled(capsys, f"{BOTH} --target {target} -o out")
    # A rail's allreduce sends the whole buffer through one NIC.
    assert (status, result["bound"], result["algbw"]) == (0, 25, pytest.approx(25))
    assert [each["ranks"] for each in result["files"]] == [
        [0, 1, 2],
        [3, 4, 5],
        [0, 3],
        [1, 4],
        [2, 5],
    ]
    assert len(list((cluster / "out").iterdir())) == 5
    whole = load_topology("cluster.yaml") if target == "forest" else None
    for each in result["files"]:
        report = verify_file(each["file"], whole)
        assert report.ok and (report.collective, report.gpus) == (
            each["collective"],
            len(each["ranks"]),
        )
    if target != "forest":
        # No rail can use a box's own links, so the box keeps them whole: 300 GB/s x 3 / 2.
        assert result["files"][0]["algbw"] >= 450
    assert any("one plan at a time" in note for note in result["notes"]) == (target == "mscclpp")


def test_groups_on_one_link_halve_it_and_share_the_blocks(cluster, capsys):
    flags = "-c allreduce --groups 0,3 --groups 0,3 --target msccl --max-blocks 8"
    _, result = compiled(capsys, flags)
    assert result["algbw"] == pytest.approx(12.5)
    assert sum(each["blocks"] for each in result["files"]) <= 8
    assert any("cannot tell apart" in note for note in result["notes"])


def test_one_group_that_cannot_be_met_leaves_nothing(cluster, capsys):
    flags = "--groups boxes --groups gather:rails --target msccl -o out"
    assert run(["compile", "cluster.yaml", *flags.split()]) == 1
    assert "in group rails-0: msccl loads no gather" in capsys.readouterr().err
    assert not (cluster / "out").exists()


def test_one_file_that_fails_leaves_nothing(cluster, monkeypatch):
    write = Compilation.write

    def fail_last(self, path):
        if path.name == "rails-2.json":
            raise ForestCollError("it failed")
        return write(self, path)

    monkeypatch.setattr(Compilation, "write", fail_last)
    assert run(["compile", "cluster.yaml", *BOTH.split(), "-o", "out"])
    assert [path.name for path in cluster.iterdir()] == ["cluster.yaml"]
