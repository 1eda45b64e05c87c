"""What the runtimes run out of. Expected values come from the formulas in their source."""

import json
import shlex
import subprocess
import sys
from collections import Counter

import pytest
from clusters import preset
from verify.algorithms import algorithm, block, step, swap_allgather
from verify.plans import acquire, exchange, move, on, pipeline, plan, port, release
from verify.programs import parse

from forestcoll_cli import InfeasibleError, Options, compile_collective, parse_topology, verify_file
from forestcoll_cli.targets.mscclpp.resources import Resources
from forestcoll_cli.targets.runtimes import GIB, KIB, MIB, RUNTIMES
from forestcoll_cli.targets.target import target_of
from forestcoll_cli.verify.runtime_file import verify_runtime_file

PACKETS = {"protocol": "LL", "use_double_scratch_buffer": True}


def load(content, name="mscclpp"):
    text = json.dumps(content) if isinstance(content, dict) else content
    return parse(text.encode(), "file", RUNTIMES[name])


def review(content, name="mscclpp", box_of=None):
    target, program = target_of(RUNTIMES[name]), load(content, name)
    findings, notes = target.faults(program, box_of), target.resource_conditions(program)
    return " ".join(map(str, findings)), " ".join(notes)


def statically(content, folder, name="mscclpp"):
    (path := folder / "file").write_text(json.dumps(content) if name == "mscclpp" else content)
    verdict = verify_runtime_file(path, RUNTIMES[name], execute=False)
    return " ".join(map(str, verdict.findings))


def scratch_size(document, allocation):
    """`setupScratchBuffer` and `calScratchBufferSize`, for packets in doubled scratch."""
    gpu = document["gpus"][0]
    chunk = -(-min(allocation, document["max_message_size"]) // gpu["input_chunks"])
    return (chunk * gpu["scratch_chunks"] * 2 * 2 + 15) // 16 * 16


def packet_plan(collective, gpus, chunks, scratch, **header):
    ops = [[move("cpkt", "i0", f"s{scratch - 1}")]]
    return plan(collective, lambda rank: ops, gpus, chunks, scratch, **PACKETS, **header)


def lanes(count, kind="memory", peers=(1,), gpus=2, **header):
    """Rank 0 signals each peer over so many channels, and the peer waits."""

    def blocks_of(rank):
        others = peers if rank == 0 else [0] * (rank in peers)
        name = "wait" if rank else "signal"
        ops = [on(name, other, kind=kind, lane=n) for other in others for n in range(count)]
        return [ops[first : first + 16] for first in range(0, len(ops) or 1, 16)]

    return plan("allreduce", blocks_of, gpus, **header)


def compiled(topology, folder, collective="allgather", **flags):
    result = compile_collective(topology, collective, Options(**flags))
    result.write(path := folder / "file")
    return result.deployment, path


def test_seven_gpus_misalign_the_second_half_of_scratch(tmp_path):
    document = packet_plan("reducescatter", 7, 7, 6, max_message_size=8388576)
    assert scratch_size(document, 2 * MIB) // 2 == 3_595_128 == 16 * 224_695 + 8
    found = statically(document, tmp_path)
    assert "allocation of 2 MiB" in found and "3,595,128" in found and "multiple of 8" in found
    assert not statically(packet_plan("reducescatter", 7, 7, 8), tmp_path)


def test_scratch_that_only_odd_allocations_misalign_is_a_condition():
    document = packet_plan("allreduce", 2, 2, 3)
    assert scratch_size(document, 1026) // 2 % 16
    findings, notes = review(document)
    assert not findings and "aligned only in some allocations" in notes


def test_ranks_must_agree_on_the_second_half():
    document = exchange(move("ppkt", "i0", "P:s0"), scratch=8, **PACKETS)
    assert not review(document)[0]
    document["gpus"][1]["scratch_chunks"] = 16
    assert "disagree on where its second half is" in review(document)[0]


def test_an_allgather_sizes_its_scratch_by_the_whole_allocation(tmp_path):
    document = packet_plan("allgather", 16, 1024, 1072, inplace=True, max_message_size=128 * MIB)
    assert scratch_size(document, 128 * MIB) == 8_992_587_776 > 2 << 32
    assert "32-bit offsets overflow" in statically(document, tmp_path)
    assert "up to 8.375 GiB" in review(document)[1]

    target, program = target_of(RUNTIMES["mscclpp"]), load(document)
    assert target.describe_scratch(program) == "67 x the message"
    largest, _ = target.largest_size(program)
    for size, fits in ((largest, True), (largest + 1024 * 16, False)):
        half = scratch_size(document | {"max_message_size": size}, size) // 2
        assert (half + 2 * 1072 * size // 1024 <= 1 << 32) == fits


@pytest.mark.parametrize(
    ("ops", "header", "largest", "cause"),
    [
        ([move("copy", "i0", "o0")], {}, 4 * GIB, "offsets"),
        ([move("copy", "i0", "s7")], {"scratch": 8}, GIB, "offsets"),
        ([move("copy", "i0+2", "o0+2")], {}, 4 * GIB - 32, "sizes"),
        ([pipeline(move("copy", "i0+2", "o0+2"), chunks=2)], {}, 65535 * 1024, "passes"),
    ],
)
def test_the_largest_size_of_a_plan(ops, header, largest, cause):
    program = load(plan("allreduce", lambda rank: [ops], **header))
    size, overflow = target_of(RUNTIMES["mscclpp"]).largest_size(program)
    assert size == largest and cause in overflow


def test_contexts_end_with_whatever_runs_out_first():
    three_ports = exchange(*(port("put", "s0", "P:s1", lane=n) for n in range(3)), scratch=2)
    assert f"holds {512 // (3 + 1)} before the proxy's memory ids" in review(three_ports)[1]
    assert f"holds {1024 // 26} before port channel ids" in review(lanes(26, "port"))[1]
    one_box = lanes(64, peers=range(1, 8), gpus=8)
    assert f"holds {32768 // 448} before GPUs with NVLS" in review(one_box)[1]
    assert "holds" not in review(lanes(26, "port", reuse_resources=True))[1]


def test_many_channels_need_more_open_files():
    document = lanes(96, peers=range(1, 9), gpus=9)
    assert "1,536 sockets open, so raise 'ulimit -n' to 2048" in review(document)[1]
    assert "ulimit" not in review(document, "mscclpp-0.9")[1] + review(lanes(96))[1]


def test_state_between_launches_is_a_condition():
    packets, plain = review(packet_plan("allreduce", 2, 2, 8))[1], review(lanes(1))[1]
    for words in ("equally many plans", "CUDA graph", "even number of other plans"):
        assert words in packets and words not in plain
    chained = plan("allreduce", lambda rank: [[release(0)], [acquire(0)]], semaphores=[0])
    assert "one plan at a time" in review(chained)[1] and "one plan at a time" not in plain


def test_a_period_counts_as_the_whole_program():
    def blocks_of(rank):
        """Even ranks signal two ranks each, which only wait."""
        if rank % 2:
            return [[on("wait", rank - 1, (rank - 3) % 8, kind="port")]]
        return [[port("pws", "s0 s0", f"{rank + 1}:s1 {(rank + 3) % 8}:s0")]]

    whole = load(plan("allreduce", blocks_of, 8, scratch=2))
    for program in (whole, whole.first_ranks(2)):
        resources = Resources(program, RUNTIMES["mscclpp"])
        assert (resources.port_channels, resources.memory_ids, resources.sockets) == (2, 5, 4)


@pytest.mark.parametrize(
    ("cluster", "collective", "flags"),
    [
        ("box: dgx-h100\nonly: gpu0..6", "reducescatter", {}),
        ("box: dgx-h100\nboxes: 2", "allgather", {"in_place": True}),
    ],
)
def test_compiled_packets_suit_every_allocation(cluster, collective, flags, tmp_path):
    topology = parse_topology(cluster)
    _, path = compiled(topology, tmp_path, collective, protocol="packets", **flags)
    document = json.loads(path.read_text())
    assert not any(scratch_size(document, size) // 2 % 16 for size in range(MIB, MIB + 999))
    assert scratch_size(document, 80 * GIB) // 2 < 1 << 32


def test_the_printed_contexts_follow_from_the_tables_of_the_file(tmp_path):
    deployment, path = compiled(preset("dgx-h100", 2), tmp_path, protocol="packets")
    pools = Counter()
    for gpu in json.loads(path.read_text())["gpus"]:
        peers = Counter()
        for entry in gpu["channels"]:
            peers[entry["channel_type"]] += len(entry["connected_to"])
        ids = 3 + sum("port" in each["access_channel_types"] for each in gpu["remote_buffers"])
        pools |= {32768: peers.total(), 1024: peers["port"], 512: ids}
    contexts = min(size // used for size, used in pools.items())
    assert any(f"holds {contexts:,} before" in each for each in deployment.conditions)


def test_the_test_command_passes_on_the_list_of_nics():
    one, two = (compile_collective(preset("dgx-a100", n)).deployment for n in (1, 2))
    assert "-x MSCCLPP_HCA_DEVICES" in two.instructions("plan.json")["test"]
    assert "HCA" not in one.instructions("plan.json")["test"]
    assert any("int64" in each for each in one.conditions)


def test_each_rank_is_given_its_own_file():
    deployment = compile_collective(preset("dgx-a100", 1)).deployment
    *_, shell, flag, command = shlex.split(
        deployment.instructions("my plans", per_rank=True)["test"]
    )
    shown = subprocess.run(
        [shell, flag, f"printf '%s\\n' {command}"],
        env={"OMPI_COMM_WORLD_RANK": "5"},
        capture_output=True,
        text=True,
    )
    assert "my plans/rank5.json" in shown.stdout.splitlines()


def relay(awaited="r", **header):
    """Each GPU copies what it receives, in a block that waits for one of the other's steps."""
    steps = [step("s", "i0", publish=True), step("r", target="s0", publish=True)]
    after = (0, int(awaited == "r"))
    blocks = [
        [block(*steps, send=1 - rank, recv=1 - rank), block(step("cpy", "s0", "o0", after=after))]
        for rank in range(2)
    ]
    return algorithm("allgather", blocks, scratch=1, **header)


@pytest.mark.parametrize(
    ("name", "protocol", "slot"), [("rccl", "LL", 16 * KIB), ("msccl-azure", "Simple", 2 * MIB)]
)
def test_blocks_that_wait_hang_after_65536_passes(name, protocol, slot, tmp_path):
    largest = 2 * 65536 * slot
    safe, beyond = (relay(proto=protocol, maxBytes=size) for size in (largest, largest + 8))
    assert target_of(RUNTIMES[name]).largest_size(load(safe, name))[0] == largest
    assert not statically(safe, tmp_path, name)
    assert "hang after 65,536 passes" in statically(beyond, tmp_path, name)
    assert f"keep to {largest:,} bytes" in review(relay(proto=protocol, maxBytes=0), name)[1]
    assert not review(swap_allgather(proto=protocol, maxBytes=2 * largest), name)[0]


def test_a_compiled_file_stops_before_its_blocks_hang(tmp_path):
    topology = preset("dgx-a100", 2)
    deployment, path = compiled(topology, tmp_path, target="rccl", protocol="LL", size=64)
    assert deployment.max_size == deployment.chunks * 65536 * 16 * KIB
    assert verify_file(path, topology, target="rccl").ok


def test_what_xml_runtimes_share_between_calls():
    notes = {name: review(relay(), name)[1] for name in ("msccl", "msccl-azure", "rccl")}
    for words, names in (
        ("one MSCCL call at a time", ["msccl-azure", "rccl"]),
        ("the latest call's size", ["msccl-azure", "rccl"]),
        ("frees the graph's scratch", ["msccl-azure"]),
        ("at start-up: 512 MiB", ["msccl"]),
    ):
        assert [name for name in notes if words in notes[name]] == names
    assert "power of two" in target_of(RUNTIMES["rccl"]).describe_scratch(load(relay(), "rccl"))


def test_rccl_publishes_a_send_early_with_ll():
    assert "waits for a send" in review(relay(awaited="s", proto="LL"), "rccl")[1]
    assert "waits for a send" not in review(relay(proto="LL"), "rccl")[1]
    assert "waits for a send" not in review(relay(awaited="s"), "rccl")[1]


@pytest.mark.parametrize(("blocks", "clustered"), [(132, True), (131, False), (64, False)])
def test_azure_launches_blocks_in_clusters(blocks, clustered):
    text = algorithm("allreduce", [[block(step("cpy"))] * blocks])
    assert ("NCCL_CGA_CLUSTER_SIZE" in review(text, "msccl-azure")[1]) == clustered


def test_the_steps_of_a_program_include_its_nops():
    waits = [step("nop", after=(0, 0))] * 4 + [step("cpy", after=(0, 0))]
    blocks = [block(step("cpy", publish=True)), block(*waits * 13)]
    program = load(algorithm("allreduce", [blocks]), "msccl")
    one_gpu = parse_topology("box: dgx-a100\nonly: gpu0")
    assert "65 steps in a block" in target_of(RUNTIMES["rccl"]).exceeded(program, one_gpu)
    assert target_of(RUNTIMES["msccl"]).exceeded(program, one_gpu) is None


def test_simple_broadcasts_stay_in_a_box():
    blocks = [[block(step("s"), send=1)], [block(step("r"), recv=0)]]
    text = algorithm("broadcast", blocks, 1)
    assert "count FIFO steps differently" in review(text, "rccl", [0, 1])[0]
    assert not review(text, "rccl", [0, 0])[0]


def test_xml_is_refused_above_1024_gpus():
    with pytest.raises(InfeasibleError, match="the limit is 1024"):
        compile_collective(preset("dgx-h100", 129), options=Options(target="msccl"))


def test_the_interface_needs_no_numpy():
    code = "import sys, forestcoll_cli.targets.target; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
