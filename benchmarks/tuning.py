"""The simulator's and the tuner's speed, and what tuned files are predicted to reach."""

import gc
from collections.abc import Iterator
from pathlib import Path

from benchmarks.clusters import preset
from benchmarks.measure import run, run_once
from forestcoll_cli import Options, Prediction, find_bound, parse_topology
from forestcoll_cli.compiler.backend import Backend
from forestcoll_cli.compiler.tuning.search import Search
from forestcoll_cli.compiler.tuning.trials import Trials
from forestcoll_cli.ir.job import make_job
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.nccl.stock import StockNccl
from forestcoll_cli.solve.solvers import solver_for
from forestcoll_cli.support.units import format_size, parse_sizes
from forestcoll_cli.targets.runtimes import RUNTIMES

_COLLECTIVES = ("allgather", "reducescatter", "allreduce")
_CLUSTERS = (
    ("2x8 A100", preset("dgx-a100", 16), "mscclpp"),
    ("16x8 H100", preset("dgx-h100", 128), "mscclpp"),
    ("2x16 MI250", preset("mi250", 32), "rccl"),
)


def speed(folder: Path) -> Iterator[tuple[object, ...]]:
    yield "128 H100s at 1 GiB", "Tune, s (goal 60)", "MB", "Simulate, s (goal 5)", "MB"
    topology, file = folder / "topology.yaml", folder / "tuned"
    topology.write_text(preset("dgx-h100", 128))
    for target in ("mscclpp", "msccl"):
        for collective in ("allgather", "allreduce"):
            flags = "-c", collective, "--target", target, "--size", "1GiB"
            tuned = run_once("compile", topology, *flags, "-o", file)
            simulated = run("simulate", file, "--topology", topology, "--size", "1GiB")
            figures = (
                (f"{each.seconds:.1f}", round(each.megabytes)) for each in (tuned, simulated)
            )
            yield f"{collective}, {target}", *(figure for pair in figures for figure in pair)


def reach(_: Path) -> Iterator[tuple[object, ...]]:
    """Each cell is the stock ring's predicted time over the tuned file's."""
    sizes = parse_sizes("1MiB..1GiB")
    yield "Cluster", "Collective", *map(format_size, sizes), "Of bound"
    for name, text, target in _CLUSTERS:
        topology, options = parse_topology(text), Options(target=target)
        for collective in _COLLECTIVES:
            problem = solver_for(
                topology, make_job(topology.gpu_count, collective), runtime_routes=True
            )
            trials = Trials(Backend(problem, RUNTIMES[target], options))
            ring = StockNccl(topology, collective, "ring")
            speedups = []
            for size in sizes:
                stock = ring.run(size)
                # More effort can only improve a file, so it is spent just where it could matter.
                tuned = _tuned(trials, size, thrift=size == sizes[-1])
                if stock.seconds < tuned.seconds and size != sizes[-1]:
                    tuned = _tuned(trials, size, thrift=1)
                speedups.append(f"{stock.seconds / tuned.seconds:.2f}")
            bound = find_bound(delivering(topology), collective).algbw
            assert bound
            yield f"{name}, {target}", collective, *speedups, f"{tuned.algbw / bound:.1%}"


def _tuned(trials: Trials, size: int, thrift: float) -> Prediction:
    gc.collect()
    result = Search(trials, size, thrift).run()
    assert result
    return result.prediction
