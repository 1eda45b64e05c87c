"""How long `forestcoll bound --failures` takes on 1,024 GPUs, upgrades included."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import run

_H100S = "box: dgx-h100\nboxes: 128\nfabric: rail-optimized\n"
_TPUS = "fabric: {kind: tpu-v4, shape: [8, 8, 16]}\n"
_CLUSTERS = {
    "H100s, rail-optimized": _H100S,
    "The same, with three faults": _H100S + "dead: box3/nic2, box70/gpu1\nslow: box99/nic5=50%",
    "MI250s": "box: mi250\nboxes: 64",
    "TPU v4 8x8x16": _TPUS,
    "The same, with no symmetry left": _TPUS + "dead: chip1-2-3, chip0-5-9, chip3-3-3--chip3-3-4",
}


def table(folder: Path) -> Iterator[tuple[object, ...]]:
    yield "Cluster", "Links and NICs", "Seconds", "MB"
    for name, text in _CLUSTERS.items():
        (path := folder / "topology.yaml").write_text(text)
        done = run("bound", path, "--failures")
        parts = sum(len(failure["names"]) for failure in done.result["failures"])
        yield name, f"{parts:,}", f"{done.seconds:.2f}", round(done.megabytes)
