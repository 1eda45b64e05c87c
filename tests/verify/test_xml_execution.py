import pytest
from verify.algorithms import algorithm, block, fused_ring, split_ring, step, swap_allgather

MIB = 1 << 20


def test_fused_steps_run_in_both_placements_but_not_on_rccl(passes):
    verdict = passes(algorithm("allreduce", fused_ring(4), inplace=1))
    assert verdict.accepted == ("msccl", "msccl-azure")
    assert "rank 0 block 0 step 1 (rrs)" in verdict.refused["rccl"][0].message
    azure = passes(algorithm("allreduce", fused_ring(4), inplace=1), "msccl-azure")
    assert tuple(azure.header.placements) == ("in place", "out of place")


def test_the_verdict_describes_the_file(passes):
    verdict = passes(algorithm("allreduce", split_ring(4, 2), 8, inplace=1, minBytes=100), "msccl")
    assert (verdict.collective, verdict.gpus, verdict.header.shape.chunks) == ("allreduce", 4, 8)
    assert (verdict.program.gpus.blocks.max(), *verdict.header.placements) == (4, "in place")
    assert (verdict.sizes.min, verdict.sizes.max, verdict.sizes.multiple) == (104, (1 << 30) - 8, 8)
    assert verdict.traffic.pairs == {(rank, (rank + 1) % 4): 1.5 for rank in range(4)}


def test_input_must_survive_out_of_place(verify):
    verdict = verify(algorithm("allreduce", split_ring(3), inplace=1))
    assert verdict.accepted == ("msccl",)
    messages = [finding.message for finding in verdict.refused["msccl-azure"]]
    assert any("out of place" in m and "the caller still owns" in m for m in messages)


@pytest.mark.parametrize(
    ("proto", "cnt", "largest"), [("Simple", 3, 6 * MIB), ("LL", 9, 18 * 16384)]
)
def test_deadlock_begins_where_a_step_outgrows_the_fifo(passes, fails, proto, cnt, largest):
    text = swap_allgather(cnt, proto=proto)
    passes(text, "msccl", size=largest)
    message = fails(text, "deadlock", runtime="msccl", size=largest + 2 * cnt)
    assert "rank 0 block 0 step 0 (s) waits for a free FIFO slot" in message
    assert "rank 1 block 0 step 0 (s)" in message
    fails(text, "deadlock", "at 1024 MiB", runtime="msccl")


def test_slots_differ_between_runtimes(verify):
    verdict = verify(swap_allgather(9, proto="LL"), size=18 * 16384)
    assert verdict.accepted == ("msccl", "msccl-azure")


def test_no_maximum_is_checked_at_a_size_that_fills_slots(fails):
    fails(swap_allgather(3, maxBytes=0), "deadlock", runtime="rccl")


def test_receiving_first_on_both_sides_deadlocks(fails):
    blocks = [[block(step("r"), step("s"), send=peer, recv=peer)] for peer in (1, 0)]
    fails(algorithm("allgather", blocks), "deadlock", "waits for data on channel 0")


def test_a_cycle_of_dependencies_deadlocks(fails):
    blocks = [block(step("cpy", after=(other, 0), publish=True)) for other in (1, 0)]
    fails(algorithm("allreduce", [blocks]), "deadlock", "waits for block 1")


def gathering(summing, senders=2, **header):
    """A reduce to rank 0, which receives into scratch and then runs the block `summing`."""
    receivers = [block(step("r", target=f"s{n}", publish=True), recv=n + 1) for n in range(senders)]
    others = [[block(step("s"), send=0)] for _ in range(senders)]
    header = {"proto": "LL", "inplace": 1, "outofplace": 0} | header
    return algorithm("reduce", [[*receivers, block(*summing)], *others], 1, senders, **header)


def merged_run(senders):
    waits = [step("nop", after=(n, 0)) for n in range(1, senders)]
    adds = [step("re", f"s{n}", after=(-1, -1) if n else (0, 0)) for n in range(senders)]
    return waits + adds


def test_nops_chain_dependencies_before_merged_reductions(passes):
    assert len(passes(gathering(merged_run(3), 3)).accepted) == 3


def test_a_nop_inside_a_merged_run_waits_too_late(fails):
    steps = [step("re", "s0", after=(0, 0)), step("nop", after=(1, 0)), step("re", "s1")]
    fails(gathering(steps), "race", "scratch chunk 1 of rank 0")


def test_a_step_after_a_nop_needs_its_own_dependency(fails):
    fails(gathering([step("nop", after=(0, 0)), step("re", "s0")]), "invalid", "of its own")


def test_only_rccl_merges_sixteen_reductions(verify):
    assert len(verify(gathering(merged_run(15), 15)).accepted) == 3
    assert verify(gathering(merged_run(16), 16)).accepted == ("rccl",)


def test_merged_reductions_must_agree_on_cnt(fails):
    steps = [step("re", "s0", cnt=2), step("re", "s2")]
    fails(algorithm("allreduce", [[block(*steps)]], 2, 3), "trap", "merges with step 0")


def relay(*first_block, awaited):
    blocks = [block(*first_block), block(step("cpy", "s0", "o0", after=(0, awaited)))]
    return algorithm("allreduce", [blocks], scratch=2)


def test_a_wait_lasts_until_a_later_step_publishes(passes, fails):
    fill = step("cpy", "i0", "s0")
    passes(relay(fill, step("cpy", "i0", "s1", publish=True), awaited=0))
    fails(relay(fill, step("cpy", "i0", "s1"), awaited=0), "deadlock", "hasdep")


def test_a_nop_without_a_dependency_shifts_step_numbers(passes, fails):
    steps = step("nop"), step("cpy", "i0", "s0", publish=True)
    passes(relay(*steps, awaited=0))
    fails(relay(*steps, awaited=1), "deadlock", "not counted")


def test_a_race_names_both_steps(fails):
    blocks = [block(step("cpy", "i0", "s0")), block(step("cpy", "s0", "o0"))]
    message = fails(algorithm("allreduce", [blocks], scratch=1), "race")
    assert "rank 0 block 0 step 0 (cpy) writes scratch chunk 0" in message
    assert "rank 0 block 1 step 0 (cpy) reads" in message


def test_a_copy_onto_itself_is_harmless(passes):
    def blocks(rank):
        swap = block(step("s"), step("r", target=f"o{1 - rank}"), send=1 - rank, recv=1 - rank)
        return [swap, block(step("cpy", target=f"o{rank}"))]

    assert len(passes(algorithm("allgather", [blocks(0), blocks(1)], inplace=1)).accepted) == 3


def test_overlapping_operands_race(fails):
    steps = step("cpy", "i0", "s0", cnt=2), step("cpy", "s0", "s1", cnt=2)
    fails(algorithm("allreduce", [[block(*steps)]], 2, 3), "race")


def test_scratch_starts_uninitialised(fails):
    text = algorithm("allreduce", [[block(step("cpy", "s0"))]], scratch=1)
    fails(text, "uninitialised", "reads scratch chunk 0 of rank 0")


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([step("cpy"), step("re")], "counts a rank twice"),
        ([step("cpy"), step("re", "i1")], "a sum of different chunks"),
        ([step("cpy", "i1")], "input chunk 1 of rank 0, not input chunk 0 of rank 0"),
        ([step("cpy")], "nothing writes it"),
    ],
)
def test_wrong_results_are_explained(fails, steps, words):
    fails(algorithm("allreduce", [[block(*steps)]], 2), "result", words)


def two_ranks(coll, first, second, chunks=None, **header):
    blocks = [[block(*first, send=1, recv=1)], [block(*second, send=0, recv=0)]]
    return algorithm(coll, blocks, chunks, proto="LL", **header)


ROOTED = {
    "broadcast": ([step("s"), step("cpy")], [step("r")]),
    "reduce": ([step("r"), step("re")], [step("s")]),
    "gather": ([step("cpy"), step("r", target="o1")], [step("s")]),
    "scatter": ([step("cpy"), step("s", "i1")], [step("r")]),
}


@pytest.mark.parametrize("coll", ROOTED)
def test_rooted_collectives_hold_for_their_root_only(passes, verify, coll):
    text = two_ranks(coll, *ROOTED[coll], chunks=1)
    assert any("ignore the root" in note for note in passes(text).notes)
    assert not verify(text, root=1).ok


def test_alltoall(passes):
    steps = [
        [step("s", f"i{1 - r}"), step("r", target=f"o{1 - r}"), step("cpy", f"i{r}", f"o{r}")]
        for r in range(2)
    ]
    # Half the buffer goes each way, and LL's flags double it.
    assert passes(two_ranks("alltoall", *steps)).traffic.pairs == {(0, 1): 1, (1, 0): 1}


def test_reduce_scatter_is_spelled_for_the_runtime(passes):
    steps = [[step("s", f"i{1 - r}"), step("rrc", f"i{r}")] for r in range(2)]
    assert passes(two_ranks("reducescatter", *steps)).accepted == ("msccl-azure",)
    verdict = passes(two_ranks("reduce_scatter", *steps, inplace=1))
    assert (verdict.accepted, verdict.collective) == (("msccl",), "reducescatter")


def test_overwriting_other_shards_in_place_is_noted(passes):
    steps = [
        [step("s", f"i{1 - r}"), step("r", target=f"i{1 - r}"), step("re", f"i{1 - r}")]
        for r in range(2)
    ]
    notes = passes(two_ranks("reduce_scatter", *steps, inplace=1)).notes
    assert any("overwrites parts of the input" in note for note in notes)


def test_simple_broadcast_fails_across_boxes(passes, fails):
    text = two_ranks("broadcast", *ROOTED["broadcast"], chunks=1).replace('"LL"', '"Simple"')
    passes(text, box_of=[0, 0])
    fails(text, "trap", "network proxy", box_of=[0, 1])
