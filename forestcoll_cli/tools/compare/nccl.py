"""What a cluster runs today: the ring and the tree of stock NCCL."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence

from forestcoll_cli.baselines.catalogue import ALGORITHMS
from forestcoll_cli.simulate.nccl.stock import STOCK_ALGORITHMS, Stock
from forestcoll_cli.solve.problem import Problem
from forestcoll_cli.support.errors import InfeasibleError
from forestcoll_cli.support.parallel import ordered_map
from forestcoll_cli.tools.compare.results import Absentee, Contender, Footprint, Point
from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.topology.traffic import Traffic

_log = logging.getLogger(__name__)
_FEWEST_GPUS_IN_PARALLEL = 64


class _Stock(Stock):
    def footprint(self) -> Footprint:
        traffic = Traffic(defaultdict(float))
        for hops in self._hops:
            for hop in hops:
                traffic.pairs[hop] += self._turns / len(self._hops)
        return Footprint.of(traffic, Routing(self._topology), self._delivered)


def stock_contenders(problem: Problem, sizes: Sequence[int]) -> Iterator[Contender | Absentee]:
    collective = problem.job.collective
    algorithms = [name for name in STOCK_ALGORITHMS if collective in ALGORITHMS[name].collectives]
    if not algorithms:
        yield Absentee("NCCL", f"its {collective} is a group of sends, which is not modelled")
    for algorithm in algorithms:
        try:
            yield _contender(problem, algorithm, sizes)
        except InfeasibleError as error:
            yield Absentee(f"NCCL {algorithm}", str(error))


def _contender(problem: Problem, algorithm: str, sizes: Sequence[int]) -> Contender:
    name, job = f"NCCL {algorithm}", problem.job
    _log.info("simulating the %s", name)
    stock = _Stock(problem.topology, job.collective, algorithm, job.root or 0)
    runs = ordered_map(stock.fastest, sizes, in_parallel=job.gpus >= _FEWEST_GPUS_IN_PARALLEL)
    points = {run.size: Point(run, protocol) for protocol, run in runs}
    description = "stock NCCL, modelled with its fastest protocol"
    return Contender(name, "stock", description, stock.footprint(), points)
