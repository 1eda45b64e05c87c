"""The plans against the worked example and brute force, and the slices against closed forms."""

import random
from fractions import Fraction
from itertools import pairwise, product
from math import inf

import numpy as np
import pytest
from clusters import torus

from forestcoll_cli.tools.photonic.planner import Planner, make_setting
from forestcoll_cli.tools.photonic.plans import BASE, in_runs, rewire_or_stay
from forestcoll_cli.tools.photonic.slices import rank_slices

US = 1e-6


def planner(pattern, collective=None, base=None, gpus=8, delta=0.1 * US, **more):
    gpus = None if base else gpus
    setting = make_setting(pattern, collective, base, gpus, Fraction(100), 0.1 * US, delta, **more)
    return Planner(setting)


@pytest.mark.parametrize(
    ("delay", "always", "best", "stays"),
    [(1, 73.6, 72.6, [1, 0, 0]), (25, 145.6, 115.7, [1, 1, 0]), (100, 370.6, 121, [1, 1, 1])],
)
def test_worked_example(delay, always, best, stays):
    outcome = planner("halving").plan(8_000_000, delay * US)
    found = [outcome.times.seconds[name] / US for name in ("static", "always", "best")]
    assert found == pytest.approx([121, always, best])
    assert [choice.wiring == BASE for choice in outcome.best.choices] == stays


def test_worked_example_in_runs():
    halving = planner("halving")
    runs = halving.plan(8_000_000, 25 * US).runs
    assert runs.seconds == pytest.approx(105.7 * US)
    names = [halving.name_of(choice.wiring) for choice in runs.choices]
    assert names == ["base", "u -> u+2", "u -> u+2"]


@pytest.mark.parametrize("seed", range(60))
def test_rewire_or_stay_equals_brute_force(seed):
    rng = random.Random(seed)
    steps, delay = rng.randint(1, 8), rng.randint(0, 6)
    base, direct = ([rng.randint(1, most) for _ in range(steps)] for most in (14, 8))

    def cost(stays):
        sending = sum(b if stay else d for stay, b, d in zip(stays, base, direct, strict=True))
        return sending + delay * sum(not (a and b) for a, b in pairwise([True, *stays]))

    plan = rewire_or_stay(base, direct, [1] * steps, delay)
    assert plan.seconds == min(map(cost, product([False, True], repeat=steps)))
    assert plan.seconds == cost([choice.wiring == BASE for choice in plan.choices])


@pytest.mark.parametrize("from_base", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_runs_equal_brute_force(seed, from_base):
    rng = random.Random(seed)
    steps, delay = rng.randint(1, 5), rng.randint(0, 6)
    times = np.array([[9, *rng.choices([1, 2, 4, 7, 11, inf], k=3)] for _ in range(steps)])

    def cost(wirings):
        changes = sum(a != b for a, b in pairwise([BASE] * from_base + list(wirings)))
        return times[range(steps), wirings].sum() + delay * changes

    plan = in_runs(times.__getitem__, steps, delay, from_base)
    assert plan.seconds == min(map(cost, product(range(4), repeat=steps)))
    assert plan.seconds == cost([choice.wiring for choice in plan.choices])


@pytest.mark.parametrize("seed", range(12))
def test_all_strategies_of_a_shifting_pattern_equal_brute_force(seed):
    rng = random.Random(seed)
    name, collective, gpus, steps = [
        ("doubling", None, 8, [(4, 1), (2, 2), (1, 4)]),
        ("bruck", None, 8, [(1, 1), (2, 2), (4, 4)]),
        ("bruck", "alltoall", 8, [(1, 4), (2, 4), (4, 4)]),
        ("direct", None, 6, [(d, 1) for d in range(1, 6)]),
        ("halving", "allreduce", 4, [(1, 2), (2, 1), (2, 1), (1, 2)]),
        ("ring", "allreduce", 3, [(1, 1)] * 4),
    ][seed % 6]
    size, delay = rng.randint(10**5, 10**7), rng.uniform(0, 30) * US

    def step_time(step, stride):
        distance, shards = step
        hops = next((k for k in range(1, gpus) if k * stride % gpus == distance), inf)
        return 0.1 * US + hops * (0.1 * US + size * shards / gpus / 100e9)

    def in_strides(strides):
        return sum(map(step_time, steps, strides)) + delay * sum(
            a != b for a, b in pairwise(strides)
        )

    def by_choice(stays):
        strides = [1 if stay else step[0] for stay, step in zip(stays, steps, strict=True)]
        rewirings = sum(not (a and b) for a, b in pairwise([True, *stays]))
        return sum(map(step_time, steps, strides)) + delay * rewirings

    found = planner(name, collective, gpus=gpus).plan(size, delay).times.seconds
    del found["forest"]
    assert found == pytest.approx(
        {
            "static": by_choice([True] * len(steps)),
            "always": by_choice([False] * len(steps)),
            "best": min(map(by_choice, product([False, True], repeat=len(steps)))),
            "runs": min(map(in_strides, product(range(1, gpus), repeat=len(steps)))),
        }
    )


@pytest.mark.parametrize("pattern", ["halving-doubling", "swing", "xor", "direct"])
@pytest.mark.parametrize("base", [None, torus(4, 2)])
def test_each_plan_is_at_least_as_good_as_the_simpler(pattern, base):
    free, paying = (planner(pattern, base=base, delta=0, from_base=each) for each in (False, True))
    for size, delay in product([1000, 10**6, 10**9], [0, US, 1e-3]):
        times, runs = (
            paying.plan(size, delay).times.seconds,
            free.plan(size, delay).times.seconds["runs"],
        )
        order = [runs, times["runs"], times["best"], min(times["static"], times["always"])]
        assert all(a <= b * (1 + 1e-8) for a, b in pairwise(order))
        assert min(times["static"], times["forest"]) > size / (free.forest.bound * 1e9)


@pytest.mark.parametrize("collective", ["reducescatter", "allgather", "allreduce"])
def test_the_forest_of_a_one_way_ring_is_the_ring_pattern(collective):
    outcome = planner("ring", collective, gpus=6).plan(6_000_000, US)
    steps = 10 if collective == "allreduce" else 5
    assert outcome.times.seconds["forest"] == pytest.approx(steps * 10.2 * US)
    assert outcome.times.winner() == "static"


def test_slices_are_ranked_by_their_bound():
    slices = rank_slices(4, "alltoall", Fraction(45))
    assert [each.name for each in slices] == ["4x8x8 twisted", "4x8x8", "4x4x16"]
    # A torus is held to 8 links' worth, divided by its longest axis.
    assert [each.bound.algbw for each in slices[1:]] == [45, Fraction(45, 2)]
    assert [each.diameter for each in slices[1:]] == [10, 12]


def test_equal_bounds_are_ranked_by_diameter():
    slices = rank_slices(8, "allgather")
    assert {each.bound.algbw for each in slices} == {Fraction(300 * 512, 511)}
    assert [each.name for each in slices] == ["8x8x8", "4x8x16", "4x4x32"]
