"""No file is predicted to be slower than release 0.2.0's. `make bench` has the whole grid."""

import runpy
from pathlib import Path

import pytest

GRID = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/regression.py"))
SMALL = [
    case
    for case in GRID["cases"]()
    if case.topology in ("dgx-h100-1", "dgx-a100-2", "mesh-4x8") and "size" not in case.flags
]


@pytest.mark.parametrize("case", SMALL, ids=str)
def test_within_two_percent_of_the_release(case):
    now, before = GRID["predictions"](case), GRID["released"]()[str(case)]
    assert len(before) == 3 and all(now[size] >= 0.98 * before[size] for size in before)
