"""How long `reconfigure` takes to plan, to map and to rank slices."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import run

_PATTERNS = ("ring", "halving-doubling", "swing", "direct")
_ONE_CASE = "--size", "64MiB", "--delay", "10us"
_BASES = {
    "Torus 4x4x4": ("fabric: {kind: tpu-v4, shape: [4, 4, 4]}", _PATTERNS),
    "Torus 16x8x8": ("fabric: {kind: tpu-v4, shape: [16, 8, 8]}", _PATTERNS[:3]),
    "128 DGX H100": ("{box: dgx-h100, boxes: 128}", _PATTERNS),
}


def table(folder: Path) -> Iterator[tuple[object, ...]]:
    yield "Base", "Job", "GPUs", "Seconds", "MB"

    def row(base: str, job: str, *arguments: object) -> tuple[object, ...]:
        done = run("reconfigure", *arguments)
        return base, job, f"{done.result['gpus']:,}", f"{done.seconds:.2f}", round(done.megabytes)

    for gpus in (64, 1024):
        ring = "--gpus", gpus, "--bandwidth", "800Gb/s", "--pattern"
        for pattern in _PATTERNS:
            yield row("One-way ring", pattern, *ring, pattern, *_ONE_CASE)
        yield row("One-way ring", "swing, a map", *ring, "swing", "--map", folder / "map.html")
    for name, (text, patterns) in _BASES.items():
        (path := folder / "base.yaml").write_text(text)
        for pattern in patterns:
            flags = "--bandwidth", "50GB/s", "--pattern", pattern, *_ONE_CASE
            yield row(name, pattern, path, *flags)
    yield row("TPU v4", "slices for all-to-all", "--cubes", 64, "-c", "alltoall")
