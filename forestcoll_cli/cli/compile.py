"""`forestcoll compile`: from a topology to a verified file."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import forestcoll_cli as api
from forestcoll_cli.cli import common, tables
from forestcoll_cli.cli.compile_output import Written, show_bands, show_file, show_groups
from forestcoll_cli.cli.job_options import job_options
from forestcoll_cli.cli.topology_options import ChangeFlags, load_changed, topology_options
from forestcoll_cli.compiler import options as choices
from forestcoll_cli.errors import InputError
from forestcoll_cli.output import check_writable

if TYPE_CHECKING:
    from forestcoll_cli.forest.job import JobFlags


def _factors(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    parts = [] if text is None else text.casefold().replace(",", "x").split("x")
    if not all(part.strip().isdecimal() and len(part) < 10 for part in parts):
        raise click.BadParameter(f"'{text}' is not a product such as 4x8")
    return tuple(map(int, parts)) or None


def _trees(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text.casefold() == "exact":
        return text and "exact"
    if not (text.isdecimal() and len(text) < 100):
        raise click.BadParameter(f"'{text}' is neither a whole number nor 'exact'")
    return int(text)


@click.command("compile")
@common.topology_argument
@job_options
@topology_options
@click.option(
    "--target",
    type=click.Choice(choices.TARGETS, case_sensitive=False),
    help="The runtime to write for, or the forest itself.  [default: mscclpp]",
)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="A directory, for --groups or a range of sizes. Without it, only the figures are printed.",
)
@tables.sizes_option(
    "Tune for this size of the full buffer, by simulation. A range such as 1MiB..1GiB gives a "
    "file for each band of sizes."
)
@click.option(
    "--algorithm",
    type=click.Choice(choices.ALGORITHM_NAMES, case_sensitive=False),
    default="forest",
    help="Write a baseline instead of the optimal forest.  [default: forest]",
)
@click.option(
    "--factors",
    metavar="AxB...",
    callback=_factors,
    help="A hierarchical baseline's dimensions, outermost first.  [default: the topology's]",
)
@click.option(
    "--trees",
    metavar="K|exact",
    callback=_trees,
    help="Trees per GPU.  [default: exact for a forest; for a runtime, the smallest power of two "
    "within 3% of the bound that fits]",
)
@click.option(
    "--cross-box",
    type=click.Choice(choices.CROSS_BOX, case_sensitive=False),
    default="auto",
    help="How data goes from box to box.  [default: auto]",
)
@click.option("--max-depth", type=int, metavar="D", help="The most GPU hops in a tree.")
@click.option(
    "--nvls",
    type=click.Choice(choices.NVLS, case_sensitive=False),
    default="auto",
    help="NVLink SHARP: wherever it costs no throughput, always, or never.  [default: auto]",
)
@click.option(
    "--nvls-pairs", is_flag=True, help="Allow 2-GPU multicast groups (unconfirmed on hardware)."
)
@click.option(
    "--in-place/--out-of-place",
    default=None,
    help="[default: in place for allreduce, broadcast and reduce]",
)
@click.option(
    "--zero-copy",
    is_flag=True,
    help="Send straight from and to the tensors, which must then start their allocations.",
)
@click.option(
    "--protocol",
    type=click.Choice(choices.PROTOCOLS, case_sensitive=False),
    default="auto",
    help="LL and LL128 are for XML targets, packets for MSCCL++.  [default: Simple, or with --size "
    "the fastest]",
)
@common.size_option(
    "--pipeline-unit",
    "What an MSCCL++ pipeline moves of each chunk in a pass.  [default: up to 128KiB, or tuned]",
)
@click.option(
    "--max-blocks",
    type=int,
    metavar="N",
    help="The most thread blocks on a GPU.  [default: what it can keep resident]",
)
@common.json_option
def compile_command(
    topology_path: str,
    collective: str,
    job: "JobFlags",
    groups: tuple[str, ...],
    changes: ChangeFlags,
    target: str | None,
    output: str | None,
    sizes: list[int] | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find an optimal schedule, and write it for a runtime.

    \b
    Examples:
      forestcoll compile topologies/dgx-h100-16.yaml -c allreduce -o allreduce.json
      forestcoll compile topologies/dgx-a100-2.yaml --size 1MiB..1GiB -o plans
      forestcoll compile topologies/mi250-2.yaml --target rccl -o allgather.xml
      forestcoll compile topologies/dgx-a100-2.yaml --target forest -o forest.json
    """
    options = api.Options(target=target or "mscclpp", **flags)
    if groups:
        if sizes and len(sizes) > 1:
            raise InputError("--groups takes one --size, not a range")
        options = replace(options, size=sizes[0] if sizes else None)
        _compile_groups(topology_path, changes, collective, job, options, groups, output, as_json)
        return
    if sizes and len(sizes) > 1:
        _compile_bands(topology_path, changes, collective, job, options, sizes, output, as_json)
        return
    if output is not None:
        _check_output(output, topology_path, target)
    with common.progress("reading the topology"):
        topology = load_changed(topology_path, changes)
        options = replace(options, size=sizes[0] if sizes else None)
        result = api.compile_collective(topology, collective, options, **job)
        proved = output is not None and result.write(output)
    common.notice_slow_solver()
    show_file(topology, Written(result, output, proved), as_json)


def _compile_bands(
    topology_path: str,
    changes: ChangeFlags,
    collective: str,
    job: "JobFlags",
    options: "api.Options",
    sizes: list[int],
    folder: str | None,
    as_json: bool,
) -> None:
    from forestcoll_cli.compiler.compilation import compile_bands
    from forestcoll_cli.compiler.folder import check_folder, write_bands

    if folder is not None:
        check_folder(folder)
    with common.progress("reading the topology"):
        topology = load_changed(topology_path, changes)
        bands = compile_bands(topology, collective, options, sizes, **job)
        files = _placed(bands, None if folder is None else write_bands(folder, bands))
    common.notice_slow_solver()
    show_bands(topology, files, folder, as_json)


def _compile_groups(
    topology_path: str,
    changes: ChangeFlags,
    collective: str,
    job: "JobFlags",
    options: "api.Options",
    specs: tuple[str, ...],
    folder: str | None,
    as_json: bool,
) -> None:
    from forestcoll_cli.compiler.folder import check_folder, write_groups
    from forestcoll_cli.compiler.groups import compile_groups

    if folder is not None:
        check_folder(folder)
    with common.progress("reading the topology"):
        topology = load_changed(topology_path, changes)
        result = compile_groups(topology, collective, specs, options, **job)
        proved = None if folder is None else write_groups(folder, result.groups)
        files = _placed([group.compilation for group in result.groups], proved)
    common.notice_slow_solver()
    show_groups(topology, result, files, folder, as_json)


def _placed(results: list["api.Compilation"], proved: dict[str, bool] | None) -> list[Written]:
    if proved is None:
        return [Written(result, None, False) for result in results]
    return [Written(result, *place) for result, place in zip(results, proved.items(), strict=True)]


def _check_output(output: str, topology_path: str, target: str | None) -> None:
    if output == "-":
        raise InputError("-o needs a file, since standard output is for the summary")
    check_writable(output)
    if Path(output).resolve() == Path(topology_path).resolve():
        raise InputError("this is the topology itself; choose another name for -o", output)
    if target is None and Path(output).suffix.casefold() == ".xml":
        remedy = "for XML, add --target msccl, msccl-azure or rccl"
        raise InputError(f"the default target, mscclpp, writes JSON; {remedy}", output)
