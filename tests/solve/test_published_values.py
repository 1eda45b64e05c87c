"""Allgather optima that follow from the ForestColl paper's topologies."""

from fractions import Fraction

import pytest
from clusters import judged, preset, torus

from forestcoll_cli import Options, compile_collective, find_bound

OPTIMA = {
    "a100-1": (lambda: preset("dgx-a100"), "2400/7", 1),
    "a100-2": (lambda: preset("dgx-a100", 2), "1040/3", 13),
    "a100-4": (lambda: preset("dgx-a100", 4), "800/3", 1),
    "a100-16": (lambda: preset("dgx-a100", 16), "640/3", 1),
    "a100-128": (lambda: preset("dgx-a100", 128), "25600/127", 1),
    "h100-2": (lambda: preset("dgx-h100", 2), "1600/3", 2),
    "h100-16": (lambda: preset("dgx-h100", 16), "1280/3", 1),
    "mi250-2": (lambda: preset("mi250", 2), "5312/15", 83),
    "mi250-64": (lambda: preset("mi250", 64), "16384/63", 1),
    "torus-4x4": (lambda: torus(4, 4), "640/3", 4),
    "torus-6x6": (lambda: torus(6, 6), "1440/7", 4),
    "torus-4x4x4": (lambda: torus(4, 4, 4), "6400/21", 2),
}


@pytest.mark.parametrize(("build", "algbw", "trees"), OPTIMA.values(), ids=OPTIMA)
def test_optimum(build, algbw, trees, tmp_path):
    topology = build()
    if topology.gpu_count <= 128:
        result, reached = judged(topology, tmp_path)
        assert reached == Fraction(algbw)
    else:
        result = compile_collective(topology, options=Options(target="forest"))
    assert result.bound.algbw == Fraction(algbw)
    assert (result.algbw, result.trees_per_root) == (float(Fraction(algbw)), trees)


@pytest.mark.parametrize(
    ("box", "trees", "algbw"),
    [
        ("dgx-a100", 1, 2400 / 7),
        ("dgx-h100", 1, 3600 / 7),
        *(("mi250", k, v) for k, v in enumerate([320, 341.33, 342.86, 341.33, 347.83], 1)),
    ],
)
def test_two_boxes_with_fixed_trees(box, trees, algbw, tmp_path):
    result, reached = judged(preset(box, 2), tmp_path, trees=trees)
    assert float(reached) == pytest.approx(algbw, abs=0.005)
    assert "carries whole trees" in result.notes[0]


@pytest.mark.parametrize(
    ("collective", "algbw", "busbw"),
    [("all_gather", "1040/3", 325), ("reduce-scatter", "1040/3", 325), ("AllReduce", "520/3", 325)],
)
def test_bounds_of_the_three_collectives(collective, algbw, busbw):
    bound = find_bound(preset("dgx-a100", 2), collective)
    assert (bound.algbw, bound.busbw) == (Fraction(algbw), busbw)
