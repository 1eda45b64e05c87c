"""`forestcoll compile`: from a topology to a verified file."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import forestcoll_cli as api
from forestcoll_cli.cli import common
from forestcoll_cli.compiler import options as choices
from forestcoll_cli.errors import InputError
from forestcoll_cli.output import check_writable
from forestcoll_cli.units import format_exact_size

if TYPE_CHECKING:
    from forestcoll_cli.compiler.deployment import Deployment


def _trees(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text.casefold() == "exact":
        return text and "exact"
    if not (text.isdecimal() and len(text) < 100):
        raise click.BadParameter(f"'{text}' is neither a whole number nor 'exact'")
    return int(text)


@click.command("compile")
@common.topology_argument
@common.collective_option
@common.root_option
@click.option(
    "--target",
    type=click.Choice(choices.TARGETS, case_sensitive=False),
    help="The runtime to write for, or the forest itself.  [default: mscclpp]",
)
@click.option("-o", "--output", metavar="FILE", help="Without it, only the figures are printed.")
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
@common.size_option("--size", "A size of the full buffer that must be served.")
@click.option(
    "--in-place/--out-of-place",
    default=None,
    help="[default: in place for allreduce, else out of place]",
)
@click.option(
    "--zero-copy",
    is_flag=True,
    help="Send straight from and to the tensors, which must then start their allocations.",
)
@click.option(
    "--protocol",
    type=click.Choice(choices.PROTOCOLS, case_sensitive=False),
    default="Simple",
    help="LL and LL128 are for XML targets, packets for MSCCL++.  [default: Simple]",
)
@common.size_option(
    "--pipeline-unit",
    "What an MSCCL++ pipeline moves of each chunk in a pass.  [default: up to 512KiB]",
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
    target: str | None,
    output: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Find an optimal schedule, and write it for a runtime.

    \b
    Examples:
      forestcoll compile topologies/dgx-h100-16.yaml -c allreduce -o allreduce.json
      forestcoll compile topologies/mi250-2.yaml --target rccl -o allgather.xml
      forestcoll compile topologies/dgx-a100-2.yaml --target forest -o forest.json
    """
    options = api.Options(target=target or "mscclpp", **flags)
    if output is not None:
        _check_output(output, topology_path, target)
    with common.progress("reading the topology"):
        topology = api.load_topology(topology_path)
        result = api.compile_collective(topology, collective, options)
        proved = output is not None and result.write(output)
    common.notice_slow_solver()
    if as_json:
        common.print_json(_fields(result, output, proved))
        return
    gpus = common.counted(topology.gpu_count, "GPU")
    title = f"{topology.name}: {result.bound.collective} on {gpus}, for {result.target}"
    common.print_rows(title, _rows(result, output, proved))
    if result.deployment and output:
        instructions = result.deployment.instructions(output).items()
        rows = [(label.capitalize(), text) for label, text in instructions]
        rows += [("Conditions", condition) for condition in result.deployment.conditions]
        common.print_rows("\nTo run it (this file has not been run on GPUs)", rows)


def _check_output(output: str, topology_path: str, target: str | None) -> None:
    if output == "-":
        raise InputError("-o needs a file, since standard output is for the summary")
    check_writable(output)
    if Path(output).resolve() == Path(topology_path).resolve():
        raise InputError("this is the topology itself; choose another name for -o", output)
    if target is None and Path(output).suffix.casefold() == ".xml":
        remedy = "for XML, add --target msccl, msccl-azure or rccl"
        raise InputError(f"the default target, mscclpp, writes JSON; {remedy}", output)


def _fields(result: "api.Compilation", output: str | None, proved: bool) -> dict[str, Any]:
    fields = common.bound_fields(result.bound) | {
        "target": result.target,
        "algbw": result.algbw,
        "busbw": result.busbw,
        "trees_per_root": result.trees_per_root,
        "depth": result.depth,
        "notes": result.notes,
        "file": output,
        "verified": output and ("full" if proved else "static"),
    }
    if deployment := result.deployment:
        shown = "in_place protocol cross_box nvls chunks blocks size_multiple max_size conditions"
        fields |= {name: getattr(deployment, name) for name in shown.split()}
        fields["usage"] = output and deployment.instructions(output)
    return fields


def _rows(result: "api.Compilation", output: str | None, proved: bool) -> Iterator[common.Row]:
    yield from common.bound_rows(result.bound)
    if result.algbw:
        yield "Links allow", common.share_of_bound(result.algbw, result.bound)
    for note in result.notes:
        yield "Note", note
    trees = f"{common.counted(result.trees_per_root, 'tree')} per GPU, depth {result.depth}"
    if deployment := result.deployment:
        yield from _deployment_rows(deployment, trees)
    else:
        yield "Schedule", trees
    if output is None:
        yield "Wrote", "nothing; add -o FILE"
    elif proved:
        yield "Wrote", f"{output}, read back and verified"
    else:
        rest = f"`forestcoll verify {shlex.quote(output)}` does the rest"
        yield "Wrote", f"{output}, with only the static checks at this size; {rest}"


def _deployment_rows(deployment: "Deployment", trees: str) -> Iterator[common.Row]:
    parts = [
        trees,
        deployment.cross_box and f"{deployment.cross_box} across boxes",
        deployment.nvls and f"NVLS ({', '.join(deployment.nvls)})",
    ]
    yield "Schedule", ", ".join(part for part in parts if isinstance(part, str))
    blocks = common.counted(deployment.blocks, "thread block")
    chunks = common.counted(deployment.chunks, "chunk")
    yield "Schedule", f"{chunks}, {blocks}, {deployment.protocol}; scratch: {deployment.scratch}"
    placement = "in place" if deployment.in_place else "out of place"
    multiple, largest = deployment.size_multiple, deployment.max_size
    sizes = f"multiples of {multiple:,} bytes up to {format_exact_size(largest)}"
    if not deployment.target.startswith("mscclpp"):
        sizes += ", of elements up to 4 bytes"
    yield "Serves", f"{placement}; full buffers in {sizes}"
