from pathlib import Path

import pytest

from forestcoll_cli import Options, compile_collective, parse_topology
from forestcoll_cli.ir.collectives import Collective

# Uneven links give deep trees, odd shares and relays.
UNEVEN = """
nodes: [{id: g0..3, kind: gpu}]
links:
  - {between: [g0, g1], bandwidth: 7 GB/s}
  - {between: [g1, g2], bandwidth: 3 GB/s}
  - {between: [g2, g3], bandwidth: 5 GB/s}
  - {from: g3, to: g0, bandwidth: 2 GB/s}
"""
SHARDS = [4000, 0, 1204, 8]
MATRIX = [[40, 0, 4000, 4], [0, 0, 0, 0], [1200, 400, 0, 36], [4, 0, 2000, 80]]
JOBS = {
    **{str(each): {"root": 2} if each.has_root else {} for each in Collective},
    **{f"{name} v": {"shards": SHARDS} for name in ("allgather", "reducescatter")},
    **{f"{name} v": {"shards": SHARDS, "root": 1} for name in ("gather", "scatter")},
    "alltoall v": {"matrix": MATRIX},
}


@pytest.fixture(scope="session")
def uneven(tmp_path_factory) -> Path:
    path = tmp_path_factory.mktemp("execute") / "uneven.yaml"
    path.write_text(UNEVEN)
    return path


@pytest.fixture(scope="session")
def forests(uneven):
    """A file for every collective on four ranks; those named with a `v` have unequal parts."""
    paths = {name: uneven.with_name(f"{name}.json") for name in JOBS}
    for name, flags in JOBS.items():
        options = Options(target="forest")
        compile_collective(parse_topology(UNEVEN), name.split()[0], options, **flags).write(
            paths[name]
        )
    return {name: str(path) for name, path in paths.items()}
