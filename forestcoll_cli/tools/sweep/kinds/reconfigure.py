"""One case of an optical fabric: what each strategy takes at one size and one delay."""

from pathlib import Path

from forestcoll_cli.compiler.options import Options
from forestcoll_cli.support.errors import InputError
from forestcoll_cli.tools.photonic.json_keys import outcome_fields, setting_fields
from forestcoll_cli.tools.photonic.planner import Planner, make_setting
from forestcoll_cli.tools.sweep.kinds.reconfigure_spec import ReconfigureSpec
from forestcoll_cli.tools.sweep.tasks import NOWHERE, Context, Figures
from forestcoll_cli.topology.load import build_topology

_OF_THE_FABRIC = ("gpus", "bandwidth", "alpha", "delta", "from_base")
_QUANTITIES = {"size", "delay", "bandwidth", "alpha", "delta"}
_cache: dict[str, Planner] = {}
"""The last that this process made, since the next case often differs only in size or delay."""


def run_reconfigure(settings: ReconfigureSpec, context: Context) -> Figures:
    if not settings.pattern or not settings.size or settings.delay is None:
        raise InputError("set or vary each of 'pattern', 'size' and 'delay'")
    fabric = {name: getattr(settings, name) for name in _OF_THE_FABRIC}
    key = repr((settings.pattern, settings.collective, context.topology, fabric))
    if key not in _cache:
        _cache.clear()
        base = build_topology(context.topology, NOWHERE) if context.topology else None
        _cache[key] = Planner(make_setting(settings.pattern, settings.collective, base, **fabric))
    planner = _cache[key]
    outcome = planner.plan(settings.size, settings.delay)
    figures = outcome_fields(planner, outcome) | setting_fields(planner)
    if context.keep_as:
        # It imports the whole compiler, which a plan alone does not need.
        from forestcoll_cli.tools.photonic.runtime_file import compile_steps

        options = Options(target=settings.target, size=settings.size)
        figures["file"] = context.keep_as + options.suffix
        compile_steps(planner.setting, options).write(context.folder / Path(figures["file"]).name)
    # A row has these as they were written, if they are varied.
    given = _QUANTITIES & settings.model_fields_set
    return {name: figure for name, figure in figures.items() if name not in given}
