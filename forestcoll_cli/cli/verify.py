"""`forestcoll verify`: is this file safe to run?"""

from collections.abc import Iterator
from typing import Any

import click

import forestcoll_cli as api
from forestcoll_cli.cli import common
from forestcoll_cli.cli.topology_options import ChangeFlags, load_changed, topology_options
from forestcoll_cli.compiler.options import TARGETS
from forestcoll_cli.units import format_bandwidth, format_size

_BUSIEST_LINKS = 3


@click.command()
@click.argument("path", metavar="FILE", type=click.Path())
@click.option(
    "--topology",
    "topology_path",
    metavar="TOPOLOGY",
    help="Also check the routes, and give link loads and the share of the bound.",
)
@click.option(
    "--target",
    type=click.Choice(TARGETS, case_sensitive=False),
    help="The runtime that must accept the file.  [default: any]",
)
@common.size_option("--size", "Check one size, instead of all the file claims.")
@click.option("--root", type=int, default=0, metavar="RANK", help="Of a rooted collective.")
@click.option("--static", is_flag=True, help="Only syntax, limits, traps and signal counts.")
@topology_options
@common.json_option
def verify(
    path: str, topology_path: str | None, changes: ChangeFlags, as_json: bool, **flags: Any
) -> int:
    """Prove a forest, MSCCL XML or MSCCL++ JSON file right, whichever tool wrote it.

    The file is executed symbolically, without GPUs. The exit status is 1 if it has a fault.

    \b
    Examples:
      forestcoll verify allgather.xml --target rccl
      forestcoll verify allreduce.json --topology topologies/dgx-h100-16.yaml
    """
    if changes and topology_path is None:
        raise click.UsageError(f"--{next(iter(changes))} changes a topology, so needs --topology")
    with common.progress("verifying"):
        topology = None if topology_path is None else load_changed(topology_path, changes)
        report = api.verify_file(path, topology, **flags)
    if as_json:
        common.print_json(_fields(report))
    else:
        subject = f"{report.format}, {report.collective} on {common.counted(report.gpus, 'GPU')}"
        common.print_rows(f"{path}: {'OK' if report.ok else 'FAILED'} ({subject})", _rows(report))
    return 0 if report.ok else 1


def _fields(report: "api.Report") -> dict[str, Any]:
    return (common.bound_fields(report.bound) if report.bound else {}) | {
        "ok": report.ok,
        "format": report.format,
        "collective": report.collective,
        "gpus": report.gpus,
        "findings": [{"kind": fault.kind, "message": fault.message} for fault in report.findings],
        "notes": report.notes,
        "accepted": report.accepted,
        "refused": {runtime: list(map(str, faults)) for runtime, faults in report.refused.items()},
        "serves": report.serves,
        "checked_sizes": report.checked_sizes,
        "algbw": report.algbw,
        "optimal": report.optimal,
        "links": [link._asdict() for link in report.links],
    }


def _rows(report: "api.Report") -> Iterator[common.Row]:
    for finding in report.findings:
        yield "Fault", str(finding)
    if report.accepted:
        yield "Runs on", ", ".join(report.accepted)
    for runtime, faults in report.refused.items():
        if faults[0] not in report.findings:
            yield "Not on", f"{runtime}: {faults[0]}"
    if report.serves:
        yield "Serves", report.serves
    if report.checked_sizes:
        yield "Executed", f"symbolically, at {', '.join(map(format_size, report.checked_sizes))}"
    elif report.accepted:
        yield "Executed", "no, so its results and its freedom from races are not proved"
    if report.bound:
        yield from common.bound_rows(report.bound)
    if report.algbw and report.bound:
        yield "Links allow", common.share_of_bound(report.algbw, report.bound)
    elif report.algbw:
        yield "Links allow", f"{format_bandwidth(report.algbw)} algbw"
    for source, target, load, utilisation in report.links[:_BUSIEST_LINKS]:
        yield "Busiest", f"{source} -> {target}: {load:.3g} of the buffer, {utilisation:.0%} busy"
    for note in report.notes:
        yield "Note", note
