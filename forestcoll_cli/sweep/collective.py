"""One case of a collective: its bound, and as far as it asks, its file and its predicted time."""

from pathlib import Path

from forestcoll_cli import figures
from forestcoll_cli.collector import collector_paused
from forestcoll_cli.compiler.compilation import compile_collective
from forestcoll_cli.compiler.options import Options
from forestcoll_cli.errors import InfeasibleError
from forestcoll_cli.solve.bound import find_bound
from forestcoll_cli.sweep.collective_spec import CollectiveSpec
from forestcoll_cli.sweep.faults import damaged, draw_faults
from forestcoll_cli.sweep.kinds import Context, Figures
from forestcoll_cli.sweep.tasks import NOWHERE
from forestcoll_cli.targets.runtimes import PlanRuntime
from forestcoll_cli.topology.load import build_topology
from forestcoll_cli.topology.model import Topology


@collector_paused()
def run_collective(settings: CollectiveSpec, context: Context) -> Figures:
    stage = settings.last_stage(keeps_file=bool(context.keep_as))
    assert context.topology is not None
    whole = build_topology(context.topology, NOWHERE)
    faulty = draw_faults(whole, settings.faults, settings.seed)
    topology = damaged(whole, faulty, settings.faults.speed)
    if stage == "bound":
        bound = find_bound(
            topology, settings.collective, root=settings.root, groups=settings.groups
        )
        found = figures.bound_fields(bound)
    else:
        found = _compiled(topology, settings, stage, context)
    return found | ({"faulty": faulty} if "faults" in settings.model_fields_set else {})


def _compiled(
    topology: Topology, settings: CollectiveSpec, stage: str, context: Context
) -> Figures:
    options = Options(**settings.flags, size=settings.size if settings.tune else None)
    result = compile_collective(topology, settings.collective, options, root=settings.root)
    suffix = ".json" if isinstance(options.runtime, PlanRuntime | None) else ".xml"
    kept = context.keep_as and context.keep_as + suffix
    path = context.folder / Path(kept or f"schedule{suffix}").name
    simulates = stage == "simulate" and not result.prediction
    proved = bool(kept or simulates) and result.write(path)
    found = figures.bound_fields(result.bound) | figures.file_fields(result, kept, proved)
    if simulates:
        found["predicted"] = _predicted(path, topology, result.target, settings.size or 0)
    return found


def _predicted(path: Path, topology: Topology, target: str, size: int) -> Figures:
    from forestcoll_cli.simulate.files import FileSimulator

    file = FileSimulator(path, topology, target)
    # As in nccl-tests, a size is rounded down to one that divides into the file's chunks.
    served = size - size % file.sizes.multiple
    if not served or served not in file.sizes:
        raise InfeasibleError(
            f"the default file does not serve {size:,} bytes, only {file.sizes}; set 'tune: true'"
        )
    return figures.prediction_fields(file.run(served))
