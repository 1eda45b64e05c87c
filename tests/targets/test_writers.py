"""What a writer emits is read back as the same Program, and means the same to other parsers."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from verify.algorithms import algorithm, block, fused_ring, split_ring, step
from verify.plans import NOP, acquire, barrier, meet, move, on, pair, pipeline, plan, port, release
from verify.programs import parse

from forestcoll_cli.ir.program import Role
from forestcoll_cli.targets import batches, templates
from forestcoll_cli.targets.msccl import write as xml
from forestcoll_cli.targets.mscclpp import write as plans
from forestcoll_cli.targets.runtimes import RUNTIMES

MSCCLPP, MSCCL, RCCL = (RUNTIMES[name] for name in ("mscclpp", "msccl", "rccl"))
GPUS = 6


def busy_blocks(rank):
    """Boxes of two in a ring, with every kind of operand. The data goes nowhere in particular."""
    mate, after, before, own = rank ^ 1, (rank + 2) % GPUS, (rank - 2) % GPUS, 2 * rank
    puts = port("pws", "s0+2", f"{after}:o{own}+2", lane=1), on("wait", before, kind="port", lane=1)
    local = move("put", "i0 i1", f"{mate}:o{own} {mate}:s1"), move("re", "s1 i0", f"o{own + 1}")
    return [
        [acquire(1), pipeline(*puts, chunks=2), release(0, 1)],
        [],
        [acquire(0), *meet(mate), pipeline(*local, NOP), pipeline()],
    ]


PLANS = {
    "busy": plan("allgather", busy_blocks, GPUS, 2 * GPUS, 2, [0, 3], min_message_size=4096),
    "switch": pair([move("gstore", "i0", "*:oR")], [move("glres", "*:s0", "*:s0")], scratch=1),
    "root": pair([move("copy", "i0", "o0")], collective="reduce", root=1, inplace=True),
    "packets": pair(
        [move("ppkt", "i0", "P:s0"), move("upkt", "s0", "oP")],
        scratch=8,
        protocol="LL",
        use_double_scratch_buffer=True,
    ),
}
AWAITS = [
    block(step("cpy", "i0", "s0", publish=True), step("cpy", "i1", "s1", publish=True)),
    block(
        step("nop", after=(0, 0)),
        step("re", "s1", "o0", after=(0, 1), publish=True),
        step("re", "s0", "o0", publish=True),
    ),
    block(step("nop", after=(0, 1)), step("cpy", "o0", "o1", after=(1, 2))),
]
ALGORITHMS = {
    "fused": (algorithm("allreduce", fused_ring(4)), MSCCL),
    "split": (
        algorithm("allreduce", split_ring(4, 2, 4), 8, inplace=1, outofplace=0, proto="LL"),
        MSCCL,
    ),
    "awaits": (algorithm("allreduce", [AWAITS] * 2, scratch=2), RCCL),
    "gather": (algorithm("gather", [[block(step("cpy"))]] * 2, 1, root=1, minBytes=64), RCCL),
}


def program_of(document):
    return parse(json.dumps(document).encode(), "plan", MSCCLPP)


@pytest.fixture(autouse=True, params=["as installed", "in Python, a GPU at a time"])
def kernel(request, monkeypatch):
    if request.param != "as installed":
        monkeypatch.setattr(templates, "fill", templates.fill_in_python)
        monkeypatch.setattr(batches, "_BATCH_OPS", 1)


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_is_read_back(name):
    program = program_of(PLANS[name])
    text = b"".join(plans.emit(program, MSCCLPP))
    assert parse(text, "plan", MSCCLPP).expanded() == program.expanded()
    written, given = json.loads(text), PLANS[name]
    assert text.count(b"\n") == len(given["gpus"]) + 2
    assert all(written[key] == given[key] for key in given.keys() - {"gpus"})


@pytest.mark.parametrize("name", ALGORITHMS)
def test_xml_is_read_back(name):
    given, runtime = ALGORITHMS[name]
    program = parse(given.encode(), "file", runtime)
    text = b"".join(xml.emit(program, runtime))
    assert parse(text, "file", runtime).expanded() == program.expanded()
    before, after = ElementTree.fromstring(given), ElementTree.fromstring(text)
    assert {**after.attrib, "nchannels": "32"} == dict(before.attrib)
    for old, new in zip(before.iter("step"), after.iter("step"), strict=True):
        assert all(old.get(key) == new.get(key) for key in ("s", "type", "depid", "deps"))


def test_a_symmetric_program_is_written_as_its_expansion():
    whole = program_of(PLANS["busy"]).expanded()
    text = b"".join(plans.emit(whole, MSCCLPP))
    assert b"".join(plans.emit(whole.first_ranks(2), MSCCLPP)) == text
    whole = parse(ALGORITHMS["split"][0].encode(), "file", MSCCL).expanded()
    assert b"".join(xml.emit(whole.first_ranks(1), MSCCL)) == b"".join(xml.emit(whole, MSCCL))


def used_by(rank, gpu):
    """What MSCCL++'s loader takes from another rank's entry."""
    peers = {each["channel_type"]: each["connected_to"].count(rank) for each in gpu["channels"]}
    buffers = [each for each in gpu["remote_buffers"] if each["rank"] == rank]
    return gpu["id"], {kind: count for kind, count in peers.items() if count}, buffers


@pytest.mark.parametrize("period", [2, GPUS])
def test_a_rank_sees_in_its_own_file_what_it_would_in_the_single_one(period):
    program = program_of(PLANS["busy"]).expanded().first_ranks(period)
    whole = b"".join(plans.emit(program, MSCCLPP))
    for rank in range(GPUS):
        own = b"".join(plans.emit_rank(program, MSCCLPP, rank))
        assert all(own.splitlines()[n] == whole.splitlines()[n] for n in (0, rank + 1))
        for brief, full in zip(json.loads(own)["gpus"], json.loads(whole)["gpus"], strict=True):
            assert used_by(rank, brief) == used_by(rank, full)
            assert ("threadblocks" in brief) == (brief["id"] == rank)


def test_both_ends_list_a_channel_and_all_members_a_group_that_only_one_uses():
    program = program_of(pair([move("gstore", "i0", "*:oR"), *meet("P", lane=1)]))
    # Only rank 0 keeps its operations.
    alone = replace(program.expanded().first_ranks(1), gpus=program.expanded().gpus)
    alone.gpus.blocks[1] = 0
    idle = json.loads(b"".join(plans.emit(alone, MSCCLPP)))["gpus"][1]
    memory, switch = idle["channels"]
    assert (idle["threadblocks"], memory["connected_to"]) == ([], [0, 0])
    assert switch["rank_groups"] == [{"ranks": [0, 1], "size": 2}]


def test_what_lowering_does_not_make_is_refused():
    with pytest.raises(ValueError, match="BARRIER"):
        plans.emit(program_of(pair([barrier(1)])), MSCCLPP)
    sliced = move("copy", "i0", "oR", tbg_info={"tb_id": 0, "tbg_size": 2})
    with pytest.raises(ValueError, match=Role.SLICE.name):
        plans.emit(program_of(pair([sliced])), MSCCLPP)
    with pytest.raises(ValueError, match="GSTORE"):
        plans.emit(program_of(PLANS["switch"]), RUNTIMES["mscclpp-0.9"])
    ring = parse(ALGORITHMS["fused"][0].encode(), "file", MSCCL)
    ring.operands.rank[(ring.operands.role == Role.SEND).argmax()] = 2
    with pytest.raises(ValueError, match="one peer in each direction"):
        b"".join(xml.emit(ring, MSCCL))
    with pytest.raises(ValueError, match="RCS"):
        xml.emit(parse(ALGORITHMS["fused"][0].encode(), "file", MSCCL), RCCL)
