"""Simulates what a cluster runs today: the ring and the tree of stock NCCL."""

import logging
from collections.abc import Sequence

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.nccl.stock import STOCK_ALGORITHMS, StockNccl
from forestcoll_cli.solve.problem import Problem
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.support.parallel import ordered_map
from forestcoll_cli.tools.compare.results import AlgorithmResult, LinkUsage, Point
from forestcoll_cli.topology.routing import Routing

_log = logging.getLogger(__name__)
_FEWEST_GPUS_IN_PARALLEL = 64


def stock_results(
    problem: Problem, sizes: Sequence[int]
) -> tuple[list[AlgorithmResult], dict[str, str]]:
    """The results, and the algorithms that have none, each with the reason."""
    collective = problem.job.collective
    algorithms = [name for name in STOCK_ALGORITHMS if collective in ALGORITHMS[name].collectives]
    if not algorithms:
        return [], {"NCCL": f"its {collective} is a group of sends, which is not modelled"}
    results, reasons = [], {}
    for algorithm in algorithms:
        try:
            results.append(_simulate(problem, algorithm, sizes))
        except InfeasibleError as error:
            reasons[f"NCCL {algorithm}"] = str(error)
    return results, reasons


def _simulate(problem: Problem, algorithm: str, sizes: Sequence[int]) -> AlgorithmResult:
    name, job, topology = f"NCCL {algorithm}", problem.job, problem.topology
    _log.info("simulating the %s", name)
    stock = StockNccl(topology, job.collective, algorithm, job.root or 0)
    runs = ordered_map(stock.fastest, sizes, in_parallel=job.gpus >= _FEWEST_GPUS_IN_PARALLEL)
    points = {run.size: Point(run, protocol) for protocol, run in runs}
    usage = LinkUsage.of(stock.traffic(), Routing(topology), Routing(delivering(topology)))
    description = "stock NCCL, modelled with its fastest protocol"
    return AlgorithmResult(name, "stock", description, usage, points)
