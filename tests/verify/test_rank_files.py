import json

import pytest
from click.testing import CliRunner
from verify.plans import box_ring_allreduce, exchange, move
from verify.programs import parse

from forestcoll_cli import InputError, verify_file
from forestcoll_cli.cli.commands.verify import verify as command
from forestcoll_cli.targets.loading import check_rank_file
from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.verify.runtime_file import verify_runtime_file

PLAN = box_ring_allreduce(2, 2)
RUNTIME = RUNTIMES["mscclpp"]


def view(gpu, rank):
    channels = [
        entry | {"connected_to": [peer for peer in entry["connected_to"] if peer == rank]}
        for entry in gpu["channels"]
        if "connected_to" in entry
    ]
    remotes = [entry for entry in gpu["remote_buffers"] if entry["rank"] == rank]
    return {"id": gpu["id"], "channels": channels, "remote_buffers": remotes}


def write(directory, ranks=range(4), change=None, plan=PLAN):
    """`change` edits rank 2's file."""
    for rank in ranks:
        gpus = [gpu if gpu["id"] == rank else view(gpu, rank) for gpu in plan["gpus"]]
        document = json.loads(json.dumps(plan | {"gpus": gpus}))
        if change and rank == 2:
            change(document)
        (directory / f"rank{rank}.json").write_text(json.dumps(document))
    return directory


def first_sum(document):
    return document["gpus"][2]["threadblocks"][0]["ops"][4]["ops"][0]


def test_all_ranks_are_judged_as_the_one_file_is(tmp_path, verify):
    whole = verify(PLAN)
    assert whole.ok and whole.checked_sizes
    verdict = verify_runtime_file(write(tmp_path))
    assert verdict == whole and verdict.program == whole.program


def test_the_command_gives_one_report(tmp_path):
    result = CliRunner().invoke(command, [str(write(tmp_path)), "--json"])
    report = json.loads(result.stdout)
    assert report["ok"] and report["gpus"] == 4 and report["checked_sizes"]


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda d: d.update(name="other"), "invalid", "rank2.json is of another plan"),
        (lambda d: d["gpus"].pop(), "invalid", "'gpus' is 3 against 4"),
        (lambda d: d.update(gpus=PLAN["gpus"]), "invalid", "should hold rank 2 alone"),
        (lambda d: d["gpus"][0]["remote_buffers"].reverse(), "pairing", "rank 0's remote buffers"),
        (lambda d: d["gpus"][3]["remote_buffers"].clear(), "pairing", "to be none, but they are i"),
        (
            lambda d: d["gpus"][3]["channels"][0]["connected_to"].append(2),
            "pairing",
            "rank 3's memory channels",
        ),
        (lambda d: first_sum(d)["src_buff"].pop(), "result", ""),
    ],
)
def test_a_fault_in_one_file_fails_the_directory(tmp_path, change, kind, words):
    findings = verify_file(write(tmp_path, change=change)).findings
    assert any(each.kind == kind and words in each.message for each in findings), findings


def test_a_view_may_omit_channels_that_the_rank_matches(tmp_path):
    assert verify_file(write(tmp_path, change=lambda d: d["gpus"][3]["channels"].clear())).ok


def test_some_ranks_get_only_static_checks(tmp_path):
    write(tmp_path, (0, 2))
    for path in (tmp_path, tmp_path / "rank2.json"):
        report = verify_file(path)
        assert report.ok and not report.checked_sizes and not report.complete
        assert "The proof needs a directory with every rank's file" in report.notes[0]
    write(tmp_path, (2,), lambda d: first_sum(d)["dst_buff"][0].update(index=9))
    for path in (tmp_path, tmp_path / "rank2.json"):
        assert "rank 2 block 0 step 4.0 (rre)" in verify_file(path).findings[0].message


def test_an_unreadable_file_is_named(tmp_path):
    (write(tmp_path) / "rank3.json").write_text("{")
    with pytest.raises(InputError, match=r"rank3\.json:1: not valid JSON"):
        verify_file(tmp_path)


def ordered(plan):
    """With each peer's remote buffers in the order that a Program implies."""
    plan = json.loads(json.dumps(plan))
    for gpu in plan["gpus"]:
        before = gpu["remote_buffers"]
        gpu["remote_buffers"] = after = sorted(before, key=lambda entry: entry["type"])
        for refs in (refs for block in gpu["threadblocks"] for refs in block["remote_buffer_refs"]):
            refs["remote_buffer_ids"] = [after.index(before[i]) for i in refs["remote_buffer_ids"]]
    return plan


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (None, None),
        (lambda d: d.update(max_message_size=1 << 20), "as its max_bytes"),
        (lambda d: d["gpus"][2].update(scratch_chunks=5), "scratch chunks"),
        (lambda d: d["gpus"][2]["semaphores"][1].update(init_value=1), "starts its semaphores"),
        (lambda d: d["gpus"][2]["threadblocks"][0]["ops"].pop(0), "other lengths"),
        (lambda d: first_sum(d).update(name="rres"), "rank 2 block 0 step 4.0 (rres)"),
        (lambda d: first_sum(d)["dst_buff"][0].update(index=1), "rank 2 block 0 step 4.0 (rre)"),
        (lambda d: d["gpus"][0]["remote_buffers"].reverse(), "rank 0's remote buffers"),
        (lambda d: d["gpus"][2]["channels"][0]["connected_to"].append(3), "channels to rank 3"),
    ],
)
def test_a_rank_file_is_held_to_its_program(tmp_path, change, words):
    plan = ordered(PLAN)
    program = parse(json.dumps(plan).encode(), "plan", RUNTIME)
    path = write(tmp_path, (2,), change, plan) / "rank2.json"
    findings = check_rank_file(path, 2, program, RUNTIME)
    assert words in findings[0].message if words else not findings


@pytest.mark.parametrize(("buffers", "faults"), [("os", 0), ("so", 1)])
def test_rank_files_open_switch_groups_in_an_order_that_all_know(tmp_path, buffers, faults):
    plan = exchange(*(move("gstore", "i0", f"*:{each}R") for each in buffers), scratch=2)
    program = parse(json.dumps(plan).encode(), "plan", RUNTIME)
    path = write(tmp_path, (1,), plan=plan) / "rank1.json"
    assert len(check_rank_file(path, 1, program, RUNTIME)) == faults
