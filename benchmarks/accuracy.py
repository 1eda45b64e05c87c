"""The simulator beside published measurements. docs/accuracy.md gives their sources."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from forestcoll_cli import Options, Topology, compile_collective, parse_topology
from forestcoll_cli.ir.collectives import Collective
from forestcoll_cli.simulate.files import FileSimulator
from forestcoll_cli.simulate.measured.calibration import calibrate
from forestcoll_cli.simulate.nccl.stock import StockNccl
from forestcoll_cli.support.units import parse_size

CLUSTERS = {
    "8 A100": "box: dgx-a100",
    "4x8 A100": "{box: dgx-a100, boxes: 4}",
    "3x8 A100, 4 NICs": "{box: dgx-a100, boxes: 3, nic_count: 4, nic_bandwidth: 200 Gb/s}",
    "2x8 A100, 4 EFA": "{box: dgx-a100, boxes: 2, nic_count: 4, nic_bandwidth: 100 Gb/s}",
    "8 H100": "box: dgx-h100",
    "8 H200": "box: dgx-h200",
    "2x8 H200": "{box: dgx-h200, boxes: 2}",
    "4x8 H100": "{box: dgx-h100, boxes: 4}",
    "32x8 H100": "{box: dgx-h100, boxes: 32}",
    "8 B200": "box: dgx-b200",
    "72 GB200": "box: gb200-nvl72",
    "2 MI300X": "{box: mi300x, only: [0, 1]}",
    "8 MI300X": "box: mi300x",
}


class Row(NamedTuple):
    cluster: str
    collective: str
    size: str
    measured: str
    """The busbw in GB/s, or a time in us."""
    reported: str = "not stated"
    """The algorithm that the source says ran."""
    simulated: str = "ring"
    fit: bool = False

    def seconds(self, gpus: int) -> float:
        if self.measured.endswith("us"):
            return float(self.measured.removesuffix("us")) / 1e6
        factor = Collective(self.collective).bus_factor(gpus)
        return parse_size(self.size) * factor / float(self.measured) / 1e9


ROWS = [
    Row("8 A100", "allreduce", "16 GiB", "234.9", fit=True),
    Row("4x8 A100", "allreduce", "8 GiB", "192", fit=True),
    Row("8 H100", "allreduce", "1 KiB", "13.1 us", fit=True),
    # Rings, or runs that do not say, at 1 GiB and above.
    Row("8 A100", "allreduce", "1 GiB", "229.0"),
    Row("2x8 A100, 4 EFA", "allreduce", "1 GiB", "42.5"),
    Row("2x8 A100, 4 EFA", "allreduce", "4 GiB", "43.8"),
    Row("8 H100", "reducescatter", "1 GiB", "349.4", "ring"),
    Row("8 H100", "reducescatter", "8 GiB", "362.2", "ring"),
    Row("8 H100", "allgather", "1 GiB", "353"),
    Row("8 H100", "allreduce", "8 GiB", "370", "ring"),
    Row("8 H200", "allgather", "16 GiB", "361.4", "ring"),
    Row("8 H200", "reducescatter", "16 GiB", "362.9", "ring"),
    Row("8 H200", "allreduce", "16 GiB", "367.2", "ring"),
    Row("8 B200", "allreduce", "8 GiB", "682.2", "ring"),
    Row("2 MI300X", "allreduce", "4 GiB", "47.7"),
    Row("8 MI300X", "allreduce", "4 GiB", "312.9"),
    Row("4x8 H100", "allreduce", "8 GiB", "320"),
    Row("32x8 H100", "allgather", "2 GiB", "200"),
    Row("2x8 H200", "allreduce", "1 GiB", "458.7"),
    Row("2x8 H200", "allreduce", "9 GiB", "488.8"),
    Row("72 GB200", "allreduce", "1 GiB", "681.2"),
    Row("72 GB200", "allreduce", "8 GiB", "834.6"),
    # Below 1 GiB.
    Row("8 H100", "allgather", "1 KiB", "9.5 us"),
    Row("8 H100", "allgather", "1 MiB", "50"),
    Row("8 H100", "allgather", "32 MiB", "280"),
    Row("8 H100", "reducescatter", "128 MiB", "311.3", "ring"),
    Row("8 A100", "allreduce", "1 MiB", "18.0"),
    Row("8 A100", "allreduce", "32 MiB", "138.5"),
    Row("3x8 A100, 4 NICs", "allreduce", "128 MiB", "96"),
    Row("2x8 A100, 4 EFA", "allreduce", "8 B", "179 us", simulated="tree"),
    # NCCL's NVLS kernels are not modelled; the compiler's own NVLS plan stands in for them.
    Row("8 H100", "allreduce", "8 GiB", "480", "NVLS", "NVLS plan"),
    Row("8 H200", "allreduce", "1 MiB", "39.9", "NVLS", "NVLS plan"),
    Row("8 H200", "allreduce", "32 MiB", "276", "NVLS", "NVLS plan"),
    Row("8 H200", "allreduce", "1 GiB", "464", "NVLS", "NVLS plan"),
    Row("8 H200", "allreduce", "16 GiB", "480.0", "NVLS", "NVLS plan"),
    Row("8 B200", "allreduce", "8 GiB", "838.0", "NVLS", "NVLS plan"),
]


def table(folder: Path) -> Iterator[tuple]:
    """Errors are of time: the predicted over the measured, less one."""
    fitted = fit_parameters()
    yield (
        *("Cluster", "Collective", "Size", "Ran", "Simulated", "Measured"),
        *("Predicted", "Error", "Error, fitted"),
    )
    for row in ROWS:
        topology = parse_topology(CLUSTERS[row.cluster])
        measured = row.seconds(topology.gpu_count)
        refitted = replace(topology, timing=topology.timing._replace(**fitted))
        before, after = (_predict(row, each, folder) for each in (topology, refitted))
        figure = float(row.measured.removesuffix("us"))
        timed = row.measured.endswith("us")
        yield (
            *(row.cluster, row.collective, row.size, row.reported, row.simulated, row.measured),
            f"{before * 1e6:.1f} us" if timed else f"{figure * measured / before:.1f}",
            f"{before / measured - 1:+.1%}",
            "fitted here" if row.fit else f"{after / measured - 1:+.1%}",
        )


def fit_parameters() -> dict[str, float]:
    """One from each of the rows marked for it."""
    fitted = {}
    for row in (row for row in ROWS if row.fit):
        topology = parse_topology(CLUSTERS[row.cluster])
        stock = StockNccl(topology, row.collective, "ring")
        seconds = {parse_size(row.size): row.seconds(topology.gpu_count)}
        fit = calibrate(
            topology, lambda each, ring=stock: ring.on(each).run, seconds, stock.ceiling
        )
        fitted |= {name: getattr(fit.timing, name) for name in fit.fitted}
    return fitted


def _predict(row: Row, topology: Topology, folder: Path) -> float:
    size = parse_size(row.size)
    if row.simulated != "NVLS plan":
        return StockNccl(topology, row.collective, row.simulated).run(size).seconds
    path = folder / "nvls.json"
    options = Options(nvls="on", zero_copy=True, pipeline_unit=parse_size("16 MiB"))
    compile_collective(topology, row.collective, options).write(path)
    plan = FileSimulator(path, topology)
    # A plan's offsets have 32 bits, so a larger buffer takes several calls.
    calls = -(-size // (plan.sizes.max or size))
    calls = 1 << (calls - 1).bit_length()
    return calls * plan.run(size // calls).seconds
