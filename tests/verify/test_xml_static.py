import pytest
from verify.algorithms import algorithm, block, step, swap_allgather

GOOD = swap_allgather()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"\xef\xbb\xbf" + GOOD.encode(), "byte-order mark"),
        (GOOD.encode("utf-16"), "byte-order mark"),
        ('<?xml version="1.0"?>\n' + GOOD, "line 1: the runtimes cannot read an <?xml?> line"),
        ("<!DOCTYPE algo>\n" + GOOD, "DOCTYPE"),
        (GOOD.replace("  <tb", "\t<tb"), "tabs"),
        (GOOD.replace(" cnt", "\tcnt"), "line 4: the runtimes cannot read tabs"),
        (GOOD.replace('"', "'"), "single quotes"),
        (GOOD.replace("cnt=", "cnt ="), "spaces around"),
        (GOOD.replace(" cnt", "\n cnt"), "spans lines"),
        (GOOD.replace(" cnt", " " * 8 + "cnt"), "'hasdep': they keep 16"),
        (GOOD.replace('"test"', f'"{"x" * 256}"'), "255 bytes"),
        (GOOD.replace('cnt="1"', 'cnt="&#49;"'), "entity"),
        (GOOD.replace("</tb>", "</tb >"), "closing tag"),
        (GOOD.replace("</tb>", "hello</tb>"), "text between tags"),
        ("<!--k=1 -->\n" + GOOD, "comment"),
        (GOOD.replace("/>", "><why/></step>"), "inside a step"),
        (swap_allgather(maxBytes="1e9"), "'1e9' as 1"),
        (swap_allgather(nchannels="010"), "'010' as 8"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_what_the_runtimes_cannot_parse(fails, text, words):
    fails(text, "syntax", words)


@pytest.mark.parametrize(
    "text",
    [
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", ""),
        "<!-- k=1,\ttabs and <tags> -->\n" + GOOD,
        GOOD.replace("/>", ' note="a &amp; b" />'),
        GOOD.replace(" cnt", "   cnt"),
        GOOD.replace("</gpu>", '<extra><tb id="9"/></extra></gpu>'),
        swap_allgather(maxBytes="0x1000"),
    ],
    ids=range(7),
)
def test_what_they_can(passes, text):
    assert len(passes(text).accepted) == 3


@pytest.mark.parametrize(
    ("old", "new", "kind", "words"),
    [
        (' hasdep="0"', "", "invalid", "step 0 (s): attribute 'hasdep' is missing"),
        (' chan="0"', "", "invalid", "line 3: <tb>: attribute 'chan' is missing"),
        (' proto="Simple"', "", "invalid", "'proto' is missing"),
        ("Simple", "simple", "invalid", "proto is one of"),
        ("allgather", "custom", "invalid", "no definition"),
        ('nchunksperloop="2"', 'nchunksperloop="3"', "invalid", "do not divide"),
        ('ngpus="2"', 'ngpus="0"', "invalid", "0 GPUs"),
        ('ngpus="2"', 'ngpus="1025"', "limit", "1025 GPUs"),
        ('inplace="0"', 'inplace="2"', "invalid", "0 or 1"),
        ('<gpu id="1"', '<gpu id="0"', "invalid", "repeated"),
        ('<tb id="0"', '<tb id="1"', "invalid", "without gaps"),
        ('send="1"', 'send="0"', "invalid", "not another rank"),
        ('send="1"', 'send="-1"', "invalid", "no 'send' peer"),
        ('chan="0"', 'chan="32"', "invalid", "not below nchannels"),
        ('chan="0"', 'chan="1"', "pairing", "no block receives on channel 1"),
        ('type="s"', 'type="ra"', "invalid", "ends the block"),
        ('type="s"', 'type="nop"', "pairing", "sends nothing more but rank 1 block 0 step 1"),
        ('srcbuf="i"', 'srcbuf="x"', "invalid", "not 'x'"),
        ('srcoff="0"', 'srcoff="1"', "invalid", "input has 1"),
        ('i_chunks="1"', 'i_chunks="0"', "invalid", "declared with 0"),
        ('cnt="1"', 'cnt="72"', "limit", "1 to 71"),
        ('depid="-1" deps="-1"', 'depid="128" deps="0"', "limit", "0 to 127"),
        ('depid="-1" deps="-1"', 'depid="1" deps="0"', "invalid", "no block 1"),
        ('hasdep="0"', 'hasdep="2"', "invalid", "0 or 1"),
    ],
)
def test_faults_on_every_runtime(fails, old, new, kind, words):
    fails(GOOD.replace(old, new, 1), kind, words)


@pytest.mark.parametrize("blank", [0, 70_000])
@pytest.mark.parametrize(
    ("old", "new", "line"),
    [(' chan="0"', "", 3), ("/>", "><why/>\n</step>", 4)],
    ids=["tb", "step"],
)
def test_a_fault_names_its_line_in_a_file_of_any_length(verify, blank, old, new, line):
    text = GOOD.replace("\n", "\n" * (1 + blank), 1).replace(old, new, 1)
    assert verify(text).findings[0].message.startswith(f"line {blank + line}:")


def copying(*more_blocks, steps=1, **header):
    return algorithm("allreduce", [[block(*[step("cpy")] * steps), *more_blocks]], **header)


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        (copying(steps=64), "msccl msccl-azure rccl"),
        (copying(steps=65), "msccl"),
        (copying(steps=257), ""),
        (copying(*[block()] * 64), "msccl msccl-azure"),
        (copying(*[block()] * 216), "msccl-azure"),
        (copying(nchannels=33), "rccl"),
        (copying(name=None), "msccl-azure rccl"),
        (copying(minBytes=None), "msccl"),
        (copying(maxBytes=0), "msccl-azure rccl"),
        (copying(outofplace=0), "msccl"),
        (copying(nthreads=100), "msccl-azure rccl"),
        (copying(scratch=1, maxBytes=1 << 40), "msccl-azure rccl"),
        (copying().replace('i_chunks="1"', 'i_chunks="2"'), "msccl-azure rccl"),
        (copying(inplace=1).replace("allreduce", "alltoall"), "msccl-azure rccl"),
        (copying().replace("allreduce", "gather"), "rccl"),
    ],
    ids=range(15),
)
def test_where_runtimes_differ(verify, text, accepted):
    verdict = verify(text)
    assert verdict.accepted == tuple(accepted.split())
    assert len(verdict.accepted) + len(verdict.refused) == 3


def test_a_rank_keeps_4095_elements(passes, fails):
    idle = [block(*[step("nop")] * 61)] * 65
    passes(copying(*idle, steps=62))
    fails(copying(*idle, steps=63), "limit", "4096 elements")


def test_offsets_are_16_bit(fails):
    text = algorithm("allreduce", [[block(step("cpy", "i32768"))]], 40000)
    fails(text, "limit", "above 32767")


def test_a_channel_has_32_senders(passes, verify, fails):
    def star(leaves, *more):
        hub = [block(step("s"), send=leaf + 1) for leaf in range(leaves)]
        others = [[block(step("r"), recv=0)]] * leaves
        return algorithm("broadcast", [[*hub, *more], *others], 1, inplace=1, outofplace=0)

    passes(star(32))
    fails(star(32, block()), "limit", "overruns")


def test_a_connection_has_one_block_at_each_end(fails):
    blocks = [[block(send=1), block(send=1)], [block(recv=0)]]
    fails(algorithm("allreduce", blocks), "pairing", "both sending")


def test_both_ends_agree_on_cnt(fails):
    blocks = [[block(step("s", cnt=2), send=1)], [block(step("r"), step("r"), recv=0)]]
    fails(algorithm("allreduce", blocks), "pairing", "sends cnt 2 but")


def test_every_rank_needs_its_element(fails):
    fails(copying(ngpus=2), "invalid", "no <gpu> for rank 1")


def test_blocks_must_be_resident(passes, fails):
    fails(copying(block()), "limit", "resident", max_blocks=1)
    assert any("resident" in note for note in passes(copying(*[block()] * 108)).notes)


def test_only_msccl_excludes_its_maximum(verify, fails):
    assert verify(GOOD, size=1 << 30).accepted == ("msccl-azure", "rccl")
    fails(GOOD, "size", "does not serve 1,001 bytes", size=1001)


def test_an_odd_number_of_chunks_is_noted(passes):
    assert "no power of two" in passes(swap_allgather(3, proto="LL")).notes[0]


def test_static_checks_alone_still_give_traffic(verify):
    verdict = verify(GOOD, execute=False)
    assert verdict.ok and not verdict.checked_sizes
    assert verdict.traffic.pairs == {(0, 1): 0.5, (1, 0): 0.5}
