"""Process groups that share links."""

import random
from collections import Counter
from fractions import Fraction

import pytest
from clusters import both_ways, graph, preset, without_nic
from deliveries import Oracle, algbw_of, judge, written

from forestcoll_cli import InfeasibleError, InputError, find_bound, verify_file
from forestcoll_cli.ir.process_groups import parse_groups
from forestcoll_cli.solve.collectives.concurrent import share_links
from forestcoll_cli.solve.shapes import Pattern, TreeShape
from forestcoll_cli.solve.solvers import solver_for

BOXES = preset("dgx-a100", 2)


def together(topology, sharing, folder):
    """The rate of all the groups' files at once, each of which verifies on the whole cluster."""
    loads, own = Counter(), []
    for part in sharing.parts:
        planned, document = written(solver_for(part.topology, part.job), folder, of_group=True)
        assert document["ranks"] == [topology.gpus[rank].id for rank in part.ranks]
        assert verify_file(folder / "forest.json", topology).ok
        loads.update(judge(document))
        own.append(planned.forest.link_loads())
    assert sharing.algbw(own) == algbw_of(topology, loads)
    return sharing.algbw(own)


def test_boxes_and_rails(tmp_path):
    sharing = share_links(BOXES, parse_groups(BOXES, "allreduce", ["allgather:boxes", "rails"]))
    assert [part.name for part in sharing.parts[1:3]] == ["boxes-1", "rails-0"]
    assert sharing.bound.algbw == together(BOXES, sharing, tmp_path) == 25


def test_the_same_group_twice_gets_half():
    assert find_bound(BOXES, groups=["all", "0-15"]).algbw == Fraction(520, 3)


@pytest.mark.parametrize("seed", range(16))
def test_random_groups_meet_the_program(seed, tmp_path):
    rng = random.Random(seed)
    links = {(gpu, 6 + gpu % 2): rng.choice([2, 3, 8]) for gpu in range(6)} | {(6, 7): 4}
    links |= {tuple(sorted(rng.sample(range(8), 2))): rng.choice([1, 5]) for _ in range(4)}
    topology, specs = graph(6, 2, both_ways(links)), []
    oracle = Oracle(topology)
    for _ in range(1 + seed % 3):
        name = rng.choice(["allgather", "reduce", "allreduce", "alltoall", "scatter", "allreduce"])
        oracle.add(name, ranks := rng.sample(range(6), rng.randint(2, 4)))
        specs.append(f"{name}: {', '.join(map(str, ranks))}")
    sharing = share_links(topology, parse_groups(topology, "allgather", specs))
    assert sharing.bound.algbw == together(topology, sharing, tmp_path)
    assert sharing.bound.algbw == pytest.approx(oracle.best())


@pytest.mark.parametrize("specs", [["boxes", "all"], ["allreduce:boxes", "alltoall:rails", "all"]])
def test_slices_for_a_runtime_suit_a_few_trees(specs):
    sharing = share_links(BOXES, parse_groups(BOXES, "allgather", specs), runtime_routes=True)
    problems = (solver_for(part.topology, part.job, runtime_routes=True) for part in sharing.parts)
    loads = [each.solve(8, [TreeShape(Pattern.RING)]).forest.link_loads() for each in problems]
    assert 0.9 * sharing.bound.algbw <= sharing.algbw(loads) <= sharing.bound.algbw


def test_ranks_may_be_listed_in_ranges_with_steps():
    groups = parse_groups(BOXES, "broadcast", ["0-15/4; 1..3, 9 ;"], root=2)
    assert [group.ranks for group in groups] == [(0, 4, 8, 12), (1, 2, 3, 9)]
    assert groups[1].job.root == 2


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("0-3;3-7", "rank 3 is in both group 0 and group 1"),
        ("0,1,1", "rank 1 is twice in group 0"),
        ("0-7;8-16", "no rank 16"),
        ("7-0", "backwards"),
        ("box", "did you mean 'boxes'"),
        ("0;1", "two or more"),
        ("barrier:all", "moves no data"),
        ("allreduc:all", "did you mean 'allreduce'"),
    ],
)
def test_bad_groups_are_named(spec, words):
    with pytest.raises(InputError, match=f"--groups '{spec}': .*{words}"):
        find_bound(BOXES, groups=[spec])


def test_a_group_cannot_relay_through_strangers():
    with pytest.raises(InfeasibleError, match="in group rails-3"):
        find_bound(without_nic(BOXES, 3), groups=["rails"])
