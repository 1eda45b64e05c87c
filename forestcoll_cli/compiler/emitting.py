"""Hands a schedule to the emitter of its runtime."""

from dataclasses import dataclass, replace
from math import inf

from forestcoll_cli.collectives import Collective
from forestcoll_cli.compiler.candidate import Candidate, algbw_of
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.compiler.support import allows_packets, require_support, trips_the_proxy
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.lower.rates import pair_rates
from forestcoll_cli.lower.schedule import Schedule, traffic_of
from forestcoll_cli.simulate.costs import delivering
from forestcoll_cli.simulate.files import simulator_for
from forestcoll_cli.simulate.prediction import Prediction
from forestcoll_cli.solve.problem import Problem, pose
from forestcoll_cli.targets.emission import Emission, Settings
from forestcoll_cli.targets.hardware import describe_limit, resident_blocks, usable_by
from forestcoll_cli.targets.msccl.write import emit_xml
from forestcoll_cli.targets.mscclpp.write import emit_plan
from forestcoll_cli.targets.rereading import program_of
from forestcoll_cli.targets.runtimes import PAYLOAD, PlanRuntime, Runtime
from forestcoll_cli.targets.shapes import PER_SHARD
from forestcoll_cli.topology.reach import find_stranded_gpu
from forestcoll_cli.topology.routing import Routing
from forestcoll_cli.units import format_bandwidth

_IN_PLACE = (Collective.ALLREDUCE, Collective.BROADCAST, Collective.REDUCE, Collective.BARRIER)
"""As frameworks call them."""


@dataclass(frozen=True)
class Fit:
    candidate: Candidate
    settings: Settings
    emission: Emission
    algbw: float | None
    """What the links' nominal speeds allow; None if nothing moves."""
    notes: list[str]
    prediction: Prediction | None = None


class Emitter:
    """One job on one runtime. Raises InfeasibleError if the runtime cannot connect the GPUs."""

    def __init__(self, whole: Problem, runtime: Runtime, options: Options) -> None:
        self.whole, self.runtime, self.options = whole, runtime, options
        require_support(whole.job, whole.topology, runtime, options)
        self.topology = usable_by(runtime, whole.topology)
        self.problem = whole
        if self.topology is not whole.topology:
            if stranded := find_stranded_gpu(self.topology):
                other = (
                    "msccl, msccl-azure or rccl" if isinstance(runtime, PlanRuntime) else "forest"
                )
                raise InfeasibleError(
                    f"{describe_limit(runtime, whole.topology)}, and then {stranded[1]}; "
                    f"choose --target {other}"
                )
            self.problem = pose(self.topology, whole.job, runtime_routes=True)
        self.nominal = Routing(self.topology)
        self.delivered = Routing(delivering(self.topology))

    @property
    def protocols(self) -> list[str]:
        """Those that may be used, the one for large messages first."""
        options = self.options
        if options.protocol != "auto":
            return [options.protocol]
        if isinstance(self.runtime, PlanRuntime):
            pipelined = options.zero_copy or options.pipeline_unit or options.nvls_pairs
            plain = pipelined or options.nvls == "on" or not allows_packets(self.whole.job)
            return ["Simple"] if plain else ["Simple", "packets"]
        return ["Simple", "LL128", "LL"][
            trips_the_proxy(self.whole.job.collective, self.topology) :
        ]

    def settings(self, candidate: Candidate, protocol: str) -> Settings:
        options, schedule = self.options, candidate.schedule
        algbw = algbw_of(schedule, self.delivered)
        in_place = (
            schedule.collective in _IN_PLACE if options.in_place is None else options.in_place
        )
        # Such a file is written out of place, and claims both placements.
        either = schedule.collective in PER_SHARD and not isinstance(self.runtime, PlanRuntime)
        settings = Settings(
            in_place=in_place and not either,
            protocol=protocol,
            max_blocks=options.max_blocks or resident_blocks(self.topology),
            algbw=0 if algbw == inf else algbw,
            size=options.size or self.whole.job.size,
            pipeline_unit=options.pipeline_unit,
            zero_copy=options.zero_copy,
            timing=self.topology.timing,
        )
        # A baseline's order is part of what it is.
        if isinstance(self.runtime, PlanRuntime) or not candidate.solved:
            return settings
        traffic = traffic_of(schedule.kinds, schedule.chunks)
        return settings._replace(pair_rates=pair_rates(traffic, self.delivered))

    def emit(self, schedule: Schedule, settings: Settings) -> Emission:
        """Raises DoesNotFitError."""
        if isinstance(self.runtime, PlanRuntime):
            return emit_plan(schedule, self.runtime, settings)
        return emit_xml(schedule, self.runtime, settings)

    def timed(self, barrier: Fit) -> Fit:
        """With its predicted time, which is the only figure that a barrier has."""
        program, runtime = program_of(barrier.emission, self.runtime), self.runtime
        simulator = simulator_for(program, self.whole.topology, runtime, barrier.settings.protocol)
        prediction = simulator.run(barrier.emission.sizes.multiple)
        return replace(barrier, prediction=replace(prediction, size=0))

    def fit(self, candidate: Candidate, settings: Settings, notes: list[str]) -> Fit:
        """Raises DoesNotFitError."""
        emission = self.emit(candidate.schedule, settings)
        payload, algbw = PAYLOAD[settings.protocol], algbw_of(candidate.schedule, self.nominal)
        if (reach := self.problem.bound.reachable) and reach != self.whole.bound.reachable:
            limit = describe_limit(self.runtime, self.whole.topology)
            lowered = f"which lowers the bound to {format_bandwidth(reach)}"
            notes = [f"{limit[0].upper()}{limit[1:]}, {lowered}.", *notes]
        if payload < 1 and algbw < inf:
            notes = [
                *notes,
                f"With {settings.protocol}, flags take {1 - payload:.0%} of every link.",
            ]
        return Fit(candidate, settings, emission, None if algbw == inf else algbw * payload, notes)
