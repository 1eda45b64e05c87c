"""How long `compare` and `report` take over the default sizes, and how large a page is."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.clusters import preset, torus
from benchmarks.measure import run_once


def table(folder: Path) -> Iterator[tuple[object, ...]]:
    yield "Cluster", "Collective", "Seconds", "MB", "Page, kB", "Advice"
    jobs = [
        ("8 H100s", preset("dgx-h100", 8), "allgather"),
        ("16 A100s", preset("dgx-a100", 16), "allgather"),
        ("16 A100s", preset("dgx-a100", 16), "allreduce"),
        ("32 MI250s", preset("mi250", 32), "allgather"),
        ("128 H100s", preset("dgx-h100", 128), "allgather"),
        ("128 H100s", preset("dgx-h100", 128), "allreduce"),
        ("1,024 H100s", preset("dgx-h100", 1024), "allgather"),
        ("Torus 16x8x8", torus(16, 8, 8), "allgather"),
    ]
    path, page = folder / "topology.yaml", folder / "report.html"
    for name, text, collective in jobs:
        path.write_text(text)
        seconds, megabytes, result = run_once("report", path, "-c", collective, "-o", page)
        kilobytes = round(page.stat().st_size / 1000)
        yield name, collective, round(seconds), round(megabytes), kilobytes, result["advice"]
