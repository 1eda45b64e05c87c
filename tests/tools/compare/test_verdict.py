"""The advice follows from the figures, and its margins from the published errors."""

from pathlib import Path
from statistics import fmean

import pytest
from clusters import preset

from forestcoll_cli import Options
from forestcoll_cli.ir.job import make_job
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.solve.solvers import solver_for
from forestcoll_cli.support.units import parse_size
from forestcoll_cli.tools.compare.comparison import Comparison
from forestcoll_cli.tools.compare.results import AlgorithmResult, LinkUsage, Point
from forestcoll_cli.tools.compare.verdict import TYPICAL_ERRORS, judge, margin

SIZES = tuple(1 << power for power in (20, 25, 29, 30))


def result(name, kind, allowed, speeds):
    runs = (
        Prediction(n, n / speed / 1e9, 1, {}, ()) for n, speed in zip(SIZES, speeds, strict=True)
    )
    points = {run.size: Point(run, "Simple") for run in runs}
    return AlgorithmResult(name, kind, "", LinkUsage({}, allowed, allowed, 1), points)


def verdict(ours, *others, ring_allowed=150, box="dgx-a100", collective="allgather"):
    problem = solver_for(preset(box, 2), make_job(16, collective))
    ring = result("NCCL ring", "stock", ring_allowed, [100] * 4)
    comparison = Comparison(problem, Options(), problem.bound, SIZES)
    return judge(comparison.including(ring, result("ours", "ours", 300, ours), *others))


def test_the_margins_cover_the_published_errors():
    errors = {size: [] for size in TYPICAL_ERRORS}
    for line in (Path(__file__).parents[3] / "docs/accuracy.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) == 11 and cells[9].endswith("%"):
            size = parse_size(cells[3])
            band = max((least for least in errors if least <= size), default=min(errors))
            errors[band].append(abs(float(cells[8].rstrip("%"))) / 100)
    for size, typical in TYPICAL_ERRORS.items():
        assert 0.8 * typical < fmean(errors[size]) <= typical
        assert margin(size) * (1 - typical) == pytest.approx(1)


def test_a_gain_counts_only_beyond_the_margin_for_its_size():
    found = verdict([190, 130, 112, 112])
    assert (found.advice, found.wins) == ("switch", [SIZES[1], SIZES[3]])
    assert "32 MiB and 1 GiB" in found.headline
    assert verdict([190, 124, 110, 110]).advice == "keep"


def test_losses_are_told():
    found = verdict([40, 70, 100, 150])
    assert "NCCL is predicted to be faster at 1 MiB to 32 MiB." in found.reasons


def test_ours_must_beat_the_faster_of_ring_and_tree():
    found = verdict([150] * 4, result("NCCL tree", "stock", 200, [50, 50, 149, 149]))
    assert found.wins == [SIZES[1]]
    assert found.speedups[SIZES[3]].over == "NCCL tree"


def test_a_gain_in_latency_alone_is_no_reason_to_switch():
    found = verdict([300, 150, 100, 100], ring_allowed=300)
    assert (found.advice, found.headline[:9]) == ("measure", "Keep NCCL")


@pytest.mark.parametrize(("box", "advice"), [("dgx-a100", "switch"), ("dgx-h100", "measure")])
def test_beating_the_ring_proves_little_where_nccl_has_nvls(box, advice):
    assert verdict([250] * 4, box=box, collective="allreduce").advice == advice


def test_a_baseline_that_beats_ours_is_named():
    found = verdict([150] * 4, result("themis", "baseline", 300, [100, 100, 160, 200]))
    assert "`compile --algorithm themis` is predicted to beat ours at 1 GiB." in found.reasons
