import pytest
from verify.plans import NOP, meet, move, on, pair, pipeline, port

KEEP = move("copy", "i0", "oR")
SEND, UNPACK = move("ppkt", "i0", "P:s0"), move("upkt", "s0", "oP")
PACK = move("cpkt", "i0", "s1")
SHARE = move("ppkt", "iP", "P:s0")
COLLECT = move("upkt", "s1", "oP")


def packets(*blocks, **options):
    defaults = {"scratch": 3, "protocol": "LL", "use_double_scratch_buffer": True}
    return pair(*blocks, **defaults | options)


CASES = {
    "ppkt": ("allgather", [KEEP, SEND, UNPACK]),
    "ppkt on a port": ("allgather", [KEEP, PACK, NOP, port("ppkt", "s1", "P:s0"), UNPACK]),
    "rppkt": ("allgather", [KEEP, PACK, move("rppkt", "s1", "P:s0"), UNPACK]),
    "rppkt on a port": ("allgather", [KEEP, PACK, port("rppkt", "s1", "P:s0"), UNPACK]),
    "gstorepkt": (
        "allgather",
        [
            move("cpkt", "i0", "s2"),
            move("gstorepkt", "s2", "*:sR"),
            move("upkt", "s0+2", "o0+2"),
        ],
    ),
    "repkt": ("reducescatter", [SHARE, move("repkt", "iR s0", "o0")]),
    "respkt": ("allreduce", [SHARE, move("respkt", "iR s0", "oR P:s1"), COLLECT]),
    "recpkt": (
        "allreduce",
        [SHARE, move("recpkt", "iR s0", "oR s2"), move("rppkt", "s2", "P:s1"), COLLECT],
    ),
    "recspkt": ("allreduce", [SHARE, move("recspkt", "iR s0", "oR s2 P:s1"), COLLECT]),
}


@pytest.mark.parametrize("name", CASES)
def test_each_packet_operation(passes, name):
    collective, ops = CASES[name]
    ending = meet("P") if "port" in name else []
    passes(packets([*ops, *ending], collective=collective))


def test_a_copy_onto_itself_is_harmless(passes):
    passes(packets([KEEP, SEND, UNPACK], inplace=True))


def test_packets_count_double(passes):
    assert passes(packets([KEEP, SEND, UNPACK])).traffic.pairs == {(0, 1): 1, (1, 0): 1}


def test_a_returning_sum_orders_the_read_that_fed_it(passes):
    blocks = [SHARE], [move("respkt", "iR s0", "iR P:s1")], [move("upkt", "s1", "iP")]
    passes(packets(*blocks, collective="allreduce", inplace=True))


def test_a_packet_publishes_no_other_write(fails):
    ops = [*meet("P"), KEEP, move("put", "i0", "P:oR"), NOP, SEND, move("upkt", "s0", "s2")]
    fails(packets(ops), "relaxed")


def test_single_scratch_needs_a_handshake(passes, fails):
    single = {"use_double_scratch_buffer": False}
    fails(packets([KEEP, SEND, UNPACK], **single), "entry", "packet chunk 0")
    passes(packets([*meet("P", prefix="rlx"), KEEP, SEND, UNPACK], **single))


def test_double_scratch_needs_traffic_both_ways(fails):
    one_way = packets([move("copy", "i0", "o0"), SEND], collective="broadcast", chunks=1)
    receiver = packets([move("upkt", "s0", "o0")], collective="broadcast", chunks=1)
    one_way["gpus"][1] = receiver["gpus"][1]
    fails(one_way, "entry")


def test_a_port_does_not_poll(fails):
    fails(packets([KEEP, PACK, port("ppkt", "s1", "P:s0"), UNPACK, *meet("P")]), "race")


def test_a_packet_that_never_comes(fails):
    fails(packets([KEEP, UNPACK, SEND]), "deadlock", "packets in scratch chunk 0")


def test_a_slot_takes_one_packet_in_a_launch(fails):
    fails(packets([KEEP, SEND, UNPACK, *meet("P"), SEND]), "race", "one flag")


def test_packets_lie_on_plain_scratch(fails):
    fails(packets([KEEP, SEND, UNPACK, move("copy", "i0", "s1")]), "trap", "plain data")


@pytest.mark.parametrize(
    ("plan", "kind", "words"),
    [
        (packets([pipeline(SEND)]), "trap", "ignore the pipeline"),
        (packets([move("ppkt", "i0", "P:o0")]), "invalid", "kept in scratch"),
        (packets([PACK], protocol="Simple"), "invalid", "without protocol LL"),
        (packets([on("signal", "P"), move("put", "i0", "P:s0")]), "trap", "double scratch"),
    ],
)
def test_misuse(fails, plan, kind, words):
    fails(plan, kind, words)
