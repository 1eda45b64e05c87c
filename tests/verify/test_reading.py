import json
from dataclasses import replace

import numpy as np
import pytest
from verify.algorithms import algorithm, block, fused_ring, split_ring, step
from verify.plans import box_ring_allreduce, exchange, move, on, pipeline, port
from verify.programs import parse

from forestcoll_cli.ir.program import Opcode, Role
from forestcoll_cli.support.native import load_native
from forestcoll_cli.targets import batches
from forestcoll_cli.targets.findings import Findings
from forestcoll_cli.targets.msccl import document as xml
from forestcoll_cli.targets.mscclpp.reader import document
from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.verify.runtime_file import verify_program

PLAN, XML = RUNTIMES["mscclpp"], RUNTIMES["msccl-azure"]
RING = box_ring_allreduce(2, 2)
SWAP = exchange(move("copy", "i0", "oR"), move("put", "i0", "P:oR"))
FUSED = algorithm("allreduce", fused_ring(4), inplace=1)
needs_native = pytest.mark.skipif(not load_native("targets"), reason="no compiler")


def program_of(content):
    if isinstance(content, dict):
        return parse(json.dumps(content).encode(), "plan", PLAN)
    return parse(content.encode(), "algorithm", XML)


def rows(program, op):
    operands = program.operands[slice(*program.first_operand[op : op + 2])]
    return list(zip(*(column.tolist() for column in operands.columns().values()), strict=True))


def listed(flat):
    return {
        name: {key: column.tolist() for key, column in table.items()}
        for name, table in flat.tables.items()
    }


def test_a_plans_ids_are_resolved():
    body = port("pws", "i0", "P:s2", lane=1), move("gstore", "s1", "*:oR"), on("wait", "P")
    program = program_of(exchange(pipeline(*body), scratch=3))
    first = program.first_op[1] + 4
    assert [rows(program, first + n) for n in range(4)] == [
        [(Role.IMMEDIATE, 1, 0, value, 0) for value in (64, 1, 3)],
        [(Role.SOURCE, 1, 0, 0, 1), (Role.TARGET, 0, 2, 2, 1), (Role.CHANNEL, 0, 0, 1, 0)],
        [(Role.SOURCE, 1, 2, 1, 1), (Role.TARGET, 0, 1, 1, 1), (Role.TARGET, 1, 1, 1, 1)],
        [(Role.CHANNEL, 0, 0, 0, 0)],
    ]
    assert program.place(first + 2) == "rank 1 block 0 step 4.1 (gstore)"
    assert program.place(first + 4) == "rank 1 block 0 step 5 (nop)"


def test_reductions_merge_and_waits_find_their_publisher():
    sums = block(step("re", "s0"), step("re", "s1"), step("cpy"), step("cpy", publish=True))
    waits = block(step("nop", after=(0, 1)), step("cpy", after=(0, 3)))
    program = program_of(algorithm("allreduce", [[sums, waits]], scratch=2))
    assert program.ops.code.tolist() == [Opcode.RE, *[Opcode.COPY] * 3]
    assert [row[2:4] for row in rows(program, 0)] == [(1, 0), (2, 0), (2, 1), (1, 0)]
    assert rows(program, 3)[2:] == [(Role.AWAIT, 0, 0, 0, 2)] * 2
    assert program.place(3) == "rank 0 block 1 step 1 (cpy)"


def test_elements_may_come_in_any_order():
    text = algorithm("allreduce", split_ring(3), inplace=1)
    head, *gpus = text.removesuffix("</algo>\n").split(" <gpu")
    assert program_of(" <gpu".join([head, *gpus[::-1]]) + "</algo>") == program_of(text)


@needs_native
@pytest.mark.parametrize("style", [{}, {"indent": 1, "sort_keys": True}])
def test_the_json_scanner_matches_its_reference(style):
    sliced = move("glres", "*:iR", "*:oR", tbg_info={"tb_id": 0, "tbg_size": 1})
    for gpus in (RING["gpus"], exchange(sliced)["gpus"]):
        flat = document.SCHEMA.scan("scan_json", json.dumps(gpus, **style).encode()[1:-1])
        assert listed(flat) == listed(document.flatten(gpus, 0))


@needs_native
def test_the_xml_scanner_matches_its_reference():
    body = FUSED[FUSED.index("<gpu") :].encode()
    flat = xml.SCHEMA.scan("scan_xml", body, ("algo", "gpu", "tb", "step"), 2)
    assert listed(flat) == listed(xml.parse_with_lxml(FUSED.encode(), "name", Findings()).flat)


def test_the_size_of_batches_changes_nothing(verify, monkeypatch):
    expected = verify(RING, execute=False)
    traffic = expected.traffic
    monkeypatch.setattr(document, "_BATCH_BYTES", 1)
    monkeypatch.setattr(batches, "_BATCH_OPS", 1)
    header = json.dumps(RING | {"gpus": []}, separators=(",", ":")).removesuffix("]}")
    by_line = "\n".join([header, ",\n".join(map(json.dumps, RING["gpus"])), "]}"])
    for text in (RING, by_line):
        verdict = verify(text, execute=False)
        assert (verdict.program, verdict.traffic) == (expected.program, traffic)
    start, _, end = by_line.rpartition('"size": 1')
    message = verify(f'{start}"size": 2{end}').findings[0].message
    assert message.startswith("rank 3 block 3 step 0.5 (put)")


def changed(program, role, **values):
    """With other values in the last operand of some role."""
    operands = program.operands[np.arange(len(program.operands))]
    for name, value in values.items():
        getattr(operands, name)[np.flatnonzero(operands.role == role)[-1]] = value
    return replace(program, operands=operands)


@pytest.mark.parametrize(("content", "runtime"), [(SWAP, PLAN), (FUSED, XML)], ids=["plan", "xml"])
def test_a_symmetric_program_is_judged_as_its_file_is(verify, content, runtime):
    expected, program = verify(content, runtime.name), program_of(content).first_ranks(1)
    assert program.expanded() == expected.program
    verdict = verify_program(program, runtime)
    assert verdict.ok and verdict.complete and verdict.traffic == expected.traffic
    assert verdict == expected


@pytest.mark.parametrize(
    ("content", "role", "values", "words"),
    [
        (SWAP, Role.TARGET, {"index": 2}, "output has 2"),
        (SWAP, Role.TARGET, {"rank": 7}, "rank 7, of 2 GPUs"),
        (SWAP, Role.SOURCE, {"rank": 1}, "not of the kind"),
        (FUSED, Role.TARGET, {"index": 4}, "output has 4"),
    ],
    ids=range(4),
)
def test_faults_in_a_symmetric_program(content, role, values, words):
    program = changed(program_of(content).first_ranks(1), role, **values)
    findings = verify_program(program, PLAN if content is SWAP else XML).findings
    assert any(words in each.message for each in findings), findings


def test_a_symmetric_program_is_routed_on_every_rank():
    verdict = verify_program(program_of(SWAP).first_ranks(1), PLAN, box_of=[0, 1])
    assert [each.message[:6] for each in verdict.findings] == ["rank 0", "rank 1"]


def test_only_a_proof_of_every_size_is_complete(verify):
    halves = [move("copy", "i0", "oR", tbg_info={"tb_id": n, "tbg_size": 2}) for n in (0, 1)]
    sampled = verify(exchange(*halves, move("put", "i0", "P:oR")))
    assert sampled.ok and sampled.checked_sizes and not sampled.complete
    assert verify(SWAP).complete
    assert not verify(SWAP, size=1024).complete and not verify(SWAP, execute=False).complete
