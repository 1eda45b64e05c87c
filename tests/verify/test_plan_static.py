import json

import pytest
from verify.plans import (
    MIB,
    NOP,
    acquire,
    barrier,
    box_ring_allreduce,
    exchange,
    move,
    on,
    pair,
    pipeline,
    plan,
    port,
    release,
)

KEEP, PUT = move("copy", "i0", "oR"), move("put", "i0", "P:oR")
SHARED = {"reuse_resources": True, "max_message_size": 1024 * MIB, "scratch": 2}


@pytest.mark.parametrize(
    ("ops", "options", "kind", "words"),
    [
        ([move("glre", "*:i0", "o0")], {}, "invalid", "step 0 (glre): no loader accepts"),
        ([move("cpy", "i0", "o0")], {}, "invalid", "did you mean 'copy'"),
        ([move("copy", "i1", "o0")], {}, "invalid", "input has 1"),
        ([move("copy", "i0", "o-1")], {}, "invalid", "chunks -1 to -1"),
        ([move("copy", "i0", "o0+2")], {}, "invalid", "1 and 2 chunks"),
        ([move("copy", "i0+0", "o0+0")], {}, "invalid", "0 chunks"),
        ([move("copy", "i0", "o0 o1")], {}, "invalid", "the kernel uses 1"),
        ([move("copy", "i0", "P:o0")], {}, "invalid", "local operand"),
        ([move("rre", "i0 o0", "o0", channel_type="memory")], {}, "invalid", "remote operand"),
        ([move("put", "i0", "P:s0")], {}, "invalid", "peers use 1 scratch chunks"),
        ([move("put", "i0", "5:o0")], {}, "invalid", "rank 5, of 2 GPUs"),
        ([port("re", "i0", "P:o0")], {}, "invalid", "cannot use a port"),
        ([port("put", "i0", "P:o0") | {"peers": [0]}], {}, "invalid", "over port channel"),
        ([NOP | {"channel_type": "Memory"}], {}, "invalid", "channel_type is one of"),
        ([PUT | {"channel_ids": [0] * 9}], {}, "limit", "9 channels"),
        ([release(0)], {}, "invalid", "no semaphore 0"),
        ([KEEP | {"tbg_info": {"tb_id": 2, "tbg_size": 2}}], {}, "invalid", "slice 2 of 2"),
        ([pipeline(pipeline())], {}, "invalid", "step 0.0 (pipeline): pipelines cannot nest"),
        ([pipeline(unit=0)], {}, "invalid", "unit_size"),
        ([pipeline(unit=24)], {}, "invalid", "unit_size"),
        ([NOP], {"buffer_alignment": 4}, "invalid", "buffer_alignment"),
        ([NOP], {"collective": "sendrecv"}, "invalid", "no definition"),
        ([pipeline(*[NOP] * 64)], {}, "limit", "65 operations"),
        ([on("signal", *["P"] * 9)], {}, "limit", "9 channels"),
        ([on("wait", "P", lane=n) for n in range(17)], {}, "limit", "17 memory channels"),
        ([on("wait", "P", kind="port", lane=1024)], {}, "limit", "1025 port channels"),
        ([move("re", "i0 " * 11, "o0")], {}, "limit", "11 sources"),
        ([acquire(*[0] * 17)], {"semaphores": [0]}, "limit", "17 semaphores"),
        ([barrier(1, 16)], {}, "limit", "below 16"),
        ([NOP], {"num_threads_per_block": 2048}, "limit", "num_threads_per_block"),
        ([NOP], {"min_message_size": 1 << 31}, "limit", "min_message_size"),
        ([NOP], {"max_message_size": 8192 * MIB}, "limit", "32-bit offsets"),
        ([NOP], {"max_message_size": 4096 * MIB, "scratch": 3}, "limit", "32-bit offsets"),
        ([pipeline(unit=16)], {}, "limit", "16-bit count of passes"),
        ([NOP], {"max_message_size": 31}, "size", "no multiple of 32"),
        ([move("get", "P:o0", "o1")], {}, "trap", "swaps"),
        ([move("put", "i0 o0", "P:o0 P:o1")], {}, "trap", "first one's buffer"),
        ([move("pws", "i0", "P:o0")], {}, "trap", "sends no signal"),
        ([move("get", "P:i0", "o0")], {"inplace": True}, "trap", "larger buffer"),
        ([port("put", "i0", "P:o0")], {"inplace": True}, "trap", "larger buffer"),
        ([pipeline(move("copy", "o0+2", "o0+2"))], {}, "trap", "the pipeline covers 1"),
        ([pipeline(KEEP, chunks=2)], {}, "trap", "the pipeline covers 2"),
        ([move("copy", "i0", "s0")], SHARED, "trap", "above 64 MiB"),
        ([pipeline(move("re", "i0 s0", "o0"), unit=MIB)], SHARED, "trap", "put scratch first"),
        ([pipeline(move("get", "P:s0", "o0"), unit=MIB)], SHARED, "trap", "wrong one"),
        ([pipeline(unit=3 * MIB)], SHARED, "trap", "does not divide the slot"),
        ([on("signal", "P")], {}, "leftover", "step 0 (signal): memory channel 0 from rank 0"),
        ([on("wait", "P")], {}, "deadlock", "1 more takes than posts"),
        ([acquire(0)], {"semaphores": [1]}, "deadlock", "semaphore 0"),
        ([pipeline(on("signal", "P")), on("wait", "P")], {}, "leftover", "2 more posts"),
    ],
)
def test_static_faults(fails, ops, options, kind, words):
    fails(pair(ops, **options), kind, words, execute=False)


def edited(change):
    document = exchange(KEEP, PUT)
    change(document["gpus"][1], document["gpus"][1]["threadblocks"][0])
    return document


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda gpu, _: gpu.update(id=0), "rank 1: its id is 0"),
        (lambda _, block: block.update(id=1), "rank 1 block 0: its id is 1"),
        (lambda gpu, _: gpu.update(input_chunks=0), "divides by them"),
        (lambda gpu, _: gpu.update(output_chunks=4), "rank 0's have"),
        (lambda gpu, _: gpu.update(threadblocks=[]), "without blocks"),
        (lambda gpu, _: gpu.update(channels=[]), "no memory channel 0"),
        (lambda _, block: block.update(remote_buffer_refs=[]), "no memory remote buffer 0"),
        (lambda _, block: block["ops"][1].update(channel_ids=[-1]), "no memory channel -1"),
        (lambda _, block: block["ops"][5].pop("channel_type"), "need channel_type"),
        (lambda gpu, _: gpu["remote_buffers"][0].update(access_channel_types=[]), "no memory"),
    ],
)
def test_broken_references(fails, change, words):
    fails(edited(change), "invalid", words)


def test_members_open_switch_groups_in_one_order(fails):
    stores = [move("gstore", "i0", f"*:{buffer}0") for buffer in "os"]
    document = plan("allgather", lambda rank: [stores[:: 1 - 2 * rank]], scratch=1)
    fails(document, "pairing", "same order")


@pytest.mark.parametrize(
    ("box_of", "words"),
    [
        ([0, 1, 2, 3], "memory access to rank 1"),
        ([0, 1, 0, 1], "equal runs"),
        ([0, 0, 0, 1], "equal runs"),
    ],
)
def test_boxes(fails, box_of, words):
    fails(box_ring_allreduce(2, 2), "route", words, box_of=box_of)


def test_a_box_has_eight_nics(fails):
    document = box_ring_allreduce(2, 9)
    fails(document, "route", "NIC 8", box_of=[0] * 9 + [1] * 9, execute=False)


def test_conditions_of_use_are_notes(passes):
    ops = [KEEP, port("pws", "i0", "P:oR"), on("wait", "P", kind="port")]
    notes = " ".join(passes(exchange(*ops, reuse_resources=True, max_message_size=2**64 - 1)).notes)
    for words in ("start their allocations", "same offset", "same allocations", "no largest size"):
        assert words in notes
    assert passes(exchange(KEEP, PUT), size=1024).checked_sizes == (1024,)


def test_sizes_outside_the_range_are_refused(fails):
    fails(exchange(KEEP, PUT), "size", size=32 * MIB)
    fails(exchange(KEEP, PUT), "size", "multiples of 32 bytes", size=48)


def by_line(document, ending="]}\n"):
    header = json.dumps({**document, "gpus": []}, separators=(",", ":")).removesuffix("]}")
    return "\n".join([header, ",\n".join(map(json.dumps, document["gpus"])), ending])


@pytest.mark.parametrize("execute", [True, False])
def test_layout_and_unknown_keys_change_nothing(verify, execute):
    document = {"made_by": {"gpus": 1}} | box_ring_allreduce(2, 2)
    expected = verify(document, execute=execute)
    assert expected.ok and expected.traffic.pairs
    for text in (
        by_line(document),
        by_line(document).replace("\n", "\r\n"),
        by_line(document, '], "note": 1}'),
        by_line(document, '], "name": "late"}').replace('"name":"test",', ""),
        json.dumps(document, indent="\t", sort_keys=True),
        "\ufeff" + by_line(document),
    ):
        verdict = verify(text, execute=execute)
        assert verdict == expected and verdict.traffic == expected.traffic


def test_a_key_after_the_gpus_counts(verify):
    assert verify(by_line(box_ring_allreduce(2, 2), '], "inplace": false}')).ok is False
