"""The sweep's kind of case gives what the command gives."""

import json

import pytest

from forestcoll_cli import verify_file
from forestcoll_cli.cli.main import run

SWEEP = """
kind: reconfigure
pattern: halving
bandwidth: 100 GB/s
schedules: true
variants:
  - {name: one-way, gpus: 8}
  - {name: odd, gpus: 6}
  - {name: two-way, topology: {fabric: {kind: torus, shape: [[8]], bandwidth: 100 GB/s}}}
vary: {size: [8MB], delay: 25us..100us}
"""


def test_rows_and_maps(tmp_path):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    assert run(["sweep", str(tmp_path / "sweep.yaml"), "-o", str(tmp_path), "-j", "1"]) == 1
    lines = (tmp_path / "results.jsonl").read_text().splitlines()
    rows = {(row["variant"], row["delay"]): row for row in map(json.loads, lines)}
    assert [delay for variant, delay in rows if variant == "odd"] == ["25us", "50us", "100us"]
    example = rows["one-way", "25us"]
    times = [example[key] for key in ("static", "always", "best")] + [example["runs"]["seconds"]]
    assert times == pytest.approx([121e-6, 145.6e-6, 115.7e-6, 105.7e-6])
    assert "chosen" not in example and verify_file(tmp_path / example["file"]).ok
    assert rows["one-way", "100us"]["winner_of_steps"] == "static"
    assert rows["two-way", "100us"]["static"] == pytest.approx(86e-6)
    assert rows["odd", "25us"]["status"] == "invalid"
    assert "power of two" in rows["odd", "25us"]["reason"]
    page = (tmp_path / "results.html").read_text()
    assert page.count('class="chart"') == 4 and "runs: 105.7 us" in page
