"""Every seeded mutation that breaks a sound file must be caught, as the right kind of fault."""

import copy
import random

import pytest
from verify.algorithms import algorithm, split_ring
from verify.plans import box_ring_allreduce

SEEDS = range(25)
RING = split_ring(4, lanes=2, steps_per_block=4)
PLAN = box_ring_allreduce(3, 2, hops_per_block=2)
DISORDER = {"race", "entry", "exit"}


def as_xml(blocks):
    return algorithm("allreduce", blocks, 8, inplace=1, outofplace=0)


def kinds(verdict):
    return {finding.kind for finding in verdict.findings}


def test_the_originals_are_sound(passes):
    passes(as_xml(RING))
    passes(PLAN)


def pick_step(blocks, seed, suits):
    lists = [block["steps"] for gpu in blocks for block in gpu]
    places = [(steps, n) for steps in lists for n in range(len(steps)) if suits(steps, n)]
    return random.Random(seed).choice(places)


@pytest.mark.parametrize("seed", SEEDS)
class TestXml:
    def test_dropped_dependency(self, verify, seed):
        blocks = copy.deepcopy(RING)
        steps, n = pick_step(blocks, seed, lambda steps, n: steps[n]["depid"] >= 0)
        steps[n].update(depid=-1, deps=-1)
        assert "race" in kinds(verify(as_xml(blocks)))

    def test_dropped_last_publication(self, verify, seed):
        blocks = copy.deepcopy(RING)
        steps, n = pick_step(blocks, seed, lambda steps, n: n == 3 and steps[n]["hasdep"])
        steps[n]["hasdep"] = 0
        assert kinds(verify(as_xml(blocks))) == {"deadlock"}

    def test_shifted_offset(self, verify, seed):
        blocks = copy.deepcopy(RING)
        steps, n = pick_step(blocks, seed, lambda steps, n: True)
        key = "srcoff" if steps[n]["type"] == "s" else "dstoff"
        steps[n][key] = (int(steps[n][key]) + 1) % 8
        assert "result" in kinds(verify(as_xml(blocks)))

    def test_swapped_steps(self, verify, seed):
        blocks = copy.deepcopy(RING)
        steps, n = pick_step(blocks, seed, lambda steps, n: n > 0)
        steps[n - 1], steps[n] = steps[n], steps[n - 1]
        assert kinds(verify(as_xml(blocks))) & {"result", "deadlock"}


def pick_op(seed, *names):
    """A copy of the plan, a pipeline body in it, and the position of a run of these operations."""
    document = copy.deepcopy(PLAN)
    blocks = [block for gpu in document["gpus"] for block in gpu["threadblocks"]]
    bodies = [op["ops"] for block in blocks for op in block["ops"] if "ops" in op]
    places = [
        (body, n)
        for body in bodies
        for n in range(len(body))
        if tuple(op["name"] for op in body[n : n + len(names)]) == names
    ]
    return document, *random.Random(seed).choice(places)


@pytest.mark.parametrize("seed", SEEDS)
class TestPlan:
    @pytest.mark.parametrize(
        ("name", "kind"),
        [("wait", "leftover"), ("sem_acquire", "leftover"), ("sem_release", "deadlock")],
    )
    def test_dropped_count(self, verify, seed, name, kind):
        document, body, n = pick_op(seed, name)
        del body[n]
        assert kinds(verify(document, execute=False)) == {kind}

    def test_dropped_nop(self, verify, seed):
        document, body, n = pick_op(seed, "nop")
        del body[n]
        assert kinds(verify(document)) & DISORDER

    def test_shifted_offset(self, verify, seed):
        document, body, n = pick_op(seed, ("rre", "re", "pws", "put")[seed % 4])
        operand = random.Random(seed).choice(body[n]["src_buff"] + body[n]["dst_buff"])
        operand["index"] = (operand["index"] + 1) % 6
        assert "result" in kinds(verify(document))

    def test_swapped_steps(self, verify, seed):
        document, body, n = pick_op(seed, *[("wait", "pws"), ("nop", "sem_release")][seed % 2])
        body[n], body[n + 1] = body[n + 1], body[n]
        assert "race" in kinds(verify(document))
