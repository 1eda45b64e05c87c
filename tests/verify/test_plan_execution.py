import pytest
from verify.plans import (
    MIB,
    NOP,
    acquire,
    barrier,
    box_ring_allreduce,
    exchange,
    meet,
    move,
    on,
    pair,
    pipeline,
    plan,
    port,
    release,
)

KEEP = move("copy", "i0", "oR")
PUT = move("put", "i0", "P:oR")
SIGNAL, WAIT = on("signal", "P"), on("wait", "P")
PORT_SIGNAL, PORT_WAIT = (on(name, "P", kind="port") for name in ("signal", "wait"))
MEET, RELAXED = meet("P"), meet("P", prefix="rlx")

OPERATIONS = {
    "put": ("allgather", [KEEP, PUT]),
    "get": ("allgather", [KEEP, *MEET, move("get", "P:oP", "oP")]),
    "gstore": ("allgather", [move("gstore", "i0", "*:oR")]),
    "rre": ("reducescatter", [move("rre", "iR P:iR", "o0")]),
    "rres": ("allreduce", [move("rres", "iR P:iR", "oR P:oR")]),
    "glres": ("allreduce", [move("glres", "*:iR", "*:oR")]),
    "re": ("reducescatter", [move("put", "iP", "P:s0"), *MEET, move("re", "iR s0", "o0")]),
    "res": ("allreduce", [move("put", "iP", "P:s0"), *MEET, move("res", "iR s0", "oR P:oR")]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_operation_on_memory(passes, name):
    collective, ops = OPERATIONS[name]
    verdict = passes(exchange(*ops, collective=collective, scratch=1))
    assert verdict.accepted == ("mscclpp", "mscclpp-0.9")[: 1 if name == "gstore" else 2]


def test_the_verdict_describes_the_plan(passes):
    verdict = passes(box_ring_allreduce(3, 2), box_of=[0, 0, 1, 1, 2, 2])
    assert (verdict.collective, verdict.gpus, verdict.header.shape.chunks) == ("allreduce", 6, 6)
    assert (verdict.program.gpus.blocks.max(), *verdict.header.placements) == (4, "in place")
    assert (verdict.sizes.min, verdict.sizes.multiple) == (96, 96)
    assert verdict.checked_sizes == (6 * 1024,)
    assert verdict.traffic.pairs[0, 1] == 1
    assert verdict.traffic.pairs[0, 2] == pytest.approx(2 / 3)


def test_switch_traffic_counts_the_echo(passes):
    def blocks_of(rank):
        others = meet(*(peer for peer in range(8) if peer != rank))
        return [[*others, move("glres", f"*:i{rank}", f"*:i{rank}"), *others]]

    traffic = passes(plan("allreduce", blocks_of, 8, inplace=True)).traffic
    assert traffic.to_switch == traffic.from_switch == dict.fromkeys(range(8), 9 / 8)
    assert traffic.pairs == {}


def test_entry_needs_a_word_from_the_peer(passes, fails):
    passes(pair([*RELAXED, KEEP, PUT, *MEET]))
    fails(pair([KEEP, PUT, *MEET]), "entry", "step 1 (put) writes output chunk")
    fails(pair([SIGNAL, WAIT, KEEP, PUT, *MEET]), "entry")


def test_exit_needs_writes_published_and_reads_finished(passes, fails):
    fails(pair([*MEET, KEEP, PUT]), "exit", "kernel can end")
    fails(pair([*MEET, KEEP, PUT, SIGNAL, WAIT]), "exit")
    fails(pair([*MEET, KEEP, PUT, *RELAXED]), "relaxed")
    read = move("rre", "iR P:iR", "o0")
    passes(pair([*RELAXED, read, *RELAXED], collective="reducescatter"))
    fails(pair([*RELAXED, read], collective="reducescatter"), "exit", "reads input")


STAGE, UNSTAGE = move("put", "i0", "P:s0"), move("copy", "s0", "oP")


def test_scratch_is_protected_by_entry_or_by_exit(passes, fails):
    body = [KEEP, STAGE, *MEET, UNSTAGE]
    passes(pair([*RELAXED, *body], scratch=1))
    passes(pair([*body, *RELAXED], scratch=1))
    fails(pair(body, scratch=1), "entry", "of an earlier launch still uses it")


def test_protection_chunk_by_chunk_holds_for_one_size(passes):
    def blocks_of(rank):
        if rank == 2:
            copies = [move("copy", "i0", "o0"), move("re", "o0 s0", "o0"), NOP, on("signal", 0)]
            rest = [move("re", "o0 s1", "o0"), NOP, on("signal", 1)]
            return [[on("wait", 0, 1), NOP, *copies, *rest]]
        return [[move("put", "i0", f"2:s{rank}"), *meet(2)]]

    notes = passes(plan("reduce", blocks_of, 3, 1, scratch=2), root=2).notes
    assert any("different sizes" in note for note in notes)


def test_relaxed_signals_publish_no_writes(fails):
    for handshake in (
        [NOP, on("rlxsignal", "P"), WAIT, NOP],
        [NOP, SIGNAL, on("rlxwait", "P"), NOP],
    ):
        fails(exchange(KEEP, STAGE, *handshake, UNSTAGE, scratch=1), "relaxed", "scratch chunk 0")


def test_reading_its_own_write_does_not_publish_it(fails):
    own = [move("copy", "i0", "s0"), move("copy", "s0", "oR")]
    fails(exchange(*own, *RELAXED, STAGE, *MEET, UNSTAGE, scratch=1), "relaxed", "(put) writes it")


def test_signals_need_a_nop_on_each_side(fails):
    for handshake in ([SIGNAL, WAIT, NOP], [NOP, SIGNAL, WAIT]):
        message = fails(exchange(KEEP, STAGE, *handshake, UNSTAGE, scratch=1), "race")
        assert "(put) writes" in message and "(copy) reads" in message


def alone(*blocks, chunks=2, scratch=4, **options):
    return plan("allreduce", lambda _: blocks, 1, chunks, scratch, **options)


def test_one_thread_follows_its_own_elements(passes, fails):
    fill, halves = move("copy", "i0+2", "s0+2"), [move("copy", f"s{n}", f"o{n}") for n in (0, 1)]
    passes(alone([fill, move("copy", "s0+2", "o0+2")]))
    passes(alone([fill, NOP, *halves]))
    fails(alone([fill, *halves]), "race", "no nop between them")
    fails(alone([fill, NOP, move("copy", "s0+2", "s1+2")]), "race", "operands overlap")


FILL, DRAIN = move("copy", "i0+2", "s0+2"), move("copy", "s0+2", "o0+2")


def test_only_thread_zero_chains_without_a_nop(passes, fails):
    def relayed(*ids):
        middle = [acquire(*ids), release(2)]
        blocks = [release(1), FILL, NOP, release(0)], middle, [acquire(2), NOP, DRAIN]
        return alone(*blocks, semaphores=[0, 0, 0])

    passes(relayed(0, 1))
    fails(relayed(1, 0), "race")


def test_barriers(passes, fails):
    passes(alone([FILL, barrier(2), barrier(2)], [barrier(2), DRAIN, barrier(2)]))
    fails(alone([FILL, barrier(1)], [barrier(1), DRAIN]), "race")
    fails(alone([FILL, barrier(3)], [barrier(3), DRAIN]), "deadlock", "no running block")
    fails(alone([FILL, barrier(3)], [barrier(2), DRAIN]), "pairing", "num_threadblocks")
    fails(alone([barrier(2), barrier(2, 1)], [barrier(2, 1), barrier(2)]), "deadlock", "cycle")
    fails(alone(*[[barrier(2)]] * 4), "ambiguous", "barrier 0")


def test_counts_carry_no_identity(passes, fails):
    taker = [acquire(0), NOP, DRAIN, acquire(0)]
    fails(alone([FILL, NOP, release(0)], [release(0)], taker, semaphores=[0]), "ambiguous")
    in_turn = [FILL, NOP, release(0, 1)], [acquire(1), release(0)]
    passes(alone(*in_turn, taker, semaphores=[0, 0]))
    giver = [release(0), FILL, NOP, release(0)]
    fails(alone(giver, [acquire(0)], [acquire(0), NOP, DRAIN], semaphores=[0]), "ambiguous")


def test_a_deadlock_shows_its_cycle(fails):
    message = fails(pair([WAIT, SIGNAL]), "deadlock", "a cycle of waits")
    assert "rank 0 block 0 step 0 (wait) waits for memory channel 0 from rank 1" in message
    assert "-> rank 1 block 0 step 0 (wait)" in message


def by_port(name, *after):
    return pair([*MEET, KEEP, port(name, "i0", "P:oR"), *after])


def test_a_port_reads_its_source_until_a_flush_or_a_reply(passes, fails):
    fails(by_port("pws", PORT_WAIT), "exit", "reads input")
    passes(by_port("pws", PORT_WAIT, SIGNAL, WAIT))
    assert passes(by_port("pwsf", PORT_WAIT)).accepted == ("mscclpp",)
    flush = on("flush", "P", kind="port")
    fails(by_port("put", PORT_SIGNAL, flush, PORT_WAIT), "exit")
    passes(by_port("put", PORT_SIGNAL, flush | {"dst_buff": ["i0"]}, PORT_WAIT))


def test_a_port_source_cannot_be_reused_early(fails):
    send = [move("copy", "i0", "s0"), NOP, port("pws", "s0", "P:oR")]
    ops = [KEEP, *send, NOP, move("copy", "oR", "s0"), PORT_WAIT]
    fails(exchange(*ops, scratch=1), "race", "only queued")


def test_a_port_signal_follows_puts_on_its_own_channel_only(passes, fails):
    put = port("put", "i0", "P:oR")
    passes(exchange(KEEP, put, PORT_SIGNAL, PORT_WAIT))
    fails(exchange(KEEP, put | {"lane": 1}, PORT_SIGNAL, PORT_WAIT), "exit")
    fails(exchange(KEEP, put), "exit")


def test_two_blocks_cannot_share_a_port_unordered(fails):
    blocks = [*MEET, KEEP, port("put", "i0", "P:oR")], [NOP] * 3 + [*meet("P", lane=1), PORT_SIGNAL]
    fails(pair(*blocks, [PORT_WAIT]), "ambiguous", "port channel")


def sliced(writer, reader, slices=2):
    def share(number):
        return {"tbg_info": {"tb_id": number, "tbg_size": slices}}

    return [FILL | share(writer), NOP, DRAIN | share(reader)]


def test_blocks_share_an_operand_by_slices(passes, fails):
    passes(alone(*(sliced(n, n, 3) for n in range(3))))
    fails(alone(sliced(0, 1), sliced(1, 0)), "race")
    fails(alone(sliced(0, 0)), "result")


def test_slices_that_match_only_at_even_sizes(passes, fails):
    def blocks(half):
        quarters = ({"tbg_info": {"tb_id": 2 * half + n, "tbg_size": 4}} for n in (0, 1))
        fill = move("copy", "i0", "s0", tbg_info={"tb_id": half, "tbg_size": 2})
        return [fill, NOP, *(move("copy", "s0", "o0") | quarter for quarter in quarters)]

    passes(alone(blocks(0), blocks(1), chunks=1), size=64)
    fails(alone(blocks(0), blocks(1), chunks=1), "race", "at 96 B")


def shared_scratch(credits):
    """Two slots' worth of passes fit scratch; `credits` limits how far the first block leads."""
    produce = [move("copy", "i0", "s0"), NOP, release(0)]
    consume = [acquire(0), NOP, move("copy", "s0", "o0")]
    if credits:
        produce, consume = [acquire(1), NOP, *produce], [*consume, NOP, release(1)]
    blocks = ([pipeline(*body, unit=16 * MIB)] for body in (produce, consume))
    header = {"reuse_resources": True, "max_message_size": 1024 * MIB}
    return alone(*blocks, chunks=1, scratch=2, semaphores=[0, credits], **header)


def test_shared_scratch_needs_credits_once_it_wraps(passes, fails):
    passes(shared_scratch(credits=0), size=32 * MIB)
    message = fails(shared_scratch(credits=0), "race", "at 80 MiB")
    assert "(copy, pass 4) writes" in message and "(copy, pass 0) reads" in message
    passes(shared_scratch(credits=2))
    passes(shared_scratch(credits=2), size=1_000_000_016)
    fails(shared_scratch(credits=3), "race")


def test_a_pipeline_may_span_chunks(passes):
    passes(alone([pipeline(FILL, NOP, DRAIN, unit=528, chunks=2)]))


def test_a_pipeline_is_checked_against_what_surrounds_it(passes, fails):
    fill = pipeline(move("copy", "i0", "s0"), NOP, release(0))
    early = [acquire(0), NOP, move("copy", "s0", "o0"), pipeline(acquire(0))]
    fails(alone([fill, release(0)], early, chunks=1, semaphores=[0]), "race")
    passes(alone([fill, release(0)], early, chunks=1, semaphores=[0]), size=1024)


def test_faults_that_need_a_second_pass(passes, fails):
    fill, drain = move("copy", "i0", "s0"), move("copy", "s0", "o0")
    other_threads = alone([pipeline(fill), drain], chunks=1)
    passes(other_threads, size=1024)
    fails(other_threads, "race", "at 2 KiB")
    taker = pipeline(acquire(0, 1), NOP, drain, acquire(2), NOP, acquire(1, 0))
    giver = pipeline(fill, NOP, release(0, 1, 2), release(0, 1))
    changing_hands = alone([giver], [taker], chunks=1, semaphores=[0] * 3)
    passes(changing_hands, size=1024)
    fails(changing_hands, "ambiguous", "at 2 KiB")


def test_pipelines_in_stages_can_deadlock_only_with_more_passes(passes, fails):
    blocks = (
        [pipeline(acquire(0), move("copy", "i0", "o0")), barrier(2)],
        [pipeline(release(0), acquire(1))],
        [pipeline(release(1), acquire(2))],
        [barrier(2), pipeline(release(2))],
    )
    passes(alone(*blocks, chunks=1, semaphores=[0] * 3), size=2048)
    fails(alone(*blocks, chunks=1, semaphores=[0] * 3), "deadlock", "at 3 KiB")
