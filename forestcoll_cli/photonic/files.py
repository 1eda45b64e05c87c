"""A pattern's steps as a file for a runtime."""

from dataclasses import replace
from fractions import Fraction

from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compiler.candidate import Candidate, algbw_of
from forestcoll_cli.compiler.compilation import Compilation, as_runtime_file
from forestcoll_cli.compiler.emitting import Emitter
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.forest.job import make_job
from forestcoll_cli.photonic.patterns import Pattern
from forestcoll_cli.photonic.planner import Setting
from forestcoll_cli.photonic.schedule import schedule_of
from forestcoll_cli.solve.problem import pose
from forestcoll_cli.targets.emission import DoesNotFitError
from forestcoll_cli.targets.runtimes import RUNTIMES
from forestcoll_cli.topology.model import Link, Topology

_MOST_TRANSFERS = 1 << 21


@collector_paused()
def compile_steps(setting: Setting, target: str) -> Compilation:
    """The same for every plan: a file names the ends of each transfer, and no circuits."""
    pattern = setting.pattern
    if (transfers := pattern.gpus * sum(step.shards for step in pattern.steps)) > _MOST_TRANSFERS:
        raise InfeasibleError(
            f"these steps are {transfers:,} transfers, and a file is written for up to "
            f"{_MOST_TRANSFERS:,}; leave out -o"
        )
    topology = _with_every_circuit(setting.base, pattern, setting.bandwidth)
    problem = pose(topology, make_job(pattern.gpus, pattern.collective), runtime_routes=True)
    emitter = Emitter(problem, RUNTIMES[target], Options(target=target, nvls="off"))
    schedule = schedule_of(pattern, emitter.topology.box_numbers)
    algbw = algbw_of(schedule, emitter.nominal)
    candidate = Candidate(pattern.name, None, schedule, algbw, schedule, algbw)
    try:
        fit = emitter.fit(candidate, emitter.settings(candidate, emitter.protocols[0]), [])
    except DoesNotFitError as error:
        raise InfeasibleError(f"the steps do not fit {target}: {error}") from None
    return as_runtime_file(emitter, fit)


def _with_every_circuit(base: Topology, pattern: Pattern, bandwidth: Fraction) -> Topology:
    """What a runtime sees: rewired or not, the fabric connects the partners of each step."""
    pairs = (pair for matching in pattern.matchings.tolist() for pair in enumerate(matching))
    circuits = (Link(*pair, bandwidth) for pair in pairs if pair not in base.bandwidths)
    return replace(base, links=(*base.links, *circuits))
