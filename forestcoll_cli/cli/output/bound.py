"""What `forestcoll bound` says of upgrades and failures."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from forestcoll_cli.cli.common import Row
from forestcoll_cli.support.units import counted, format_bandwidth

if TYPE_CHECKING:
    from forestcoll_cli.solve.analysis.failures import Failure
    from forestcoll_cli.solve.analysis.upgrades import LinkSet, Upgrade
    from forestcoll_cli.solve.bound import Bound

_MOST_FAILURES = 12
_MOST_SETS = 3
_SAME = 1.0001


def analysis_fields(
    bound: "Bound",
    upgrades: Sequence["Upgrade"] | None,
    failures: Sequence["Failure"] | None,
    notes: Sequence[str],
) -> dict[str, Any]:
    """The JSON keys that follow the bound's own. None stands for what was not sought."""
    found = None if upgrades is None else list(map(_upgrade_fields, upgrades))
    fields = {"upgrades": found, "notes": notes}
    if failures is None:
        return fields
    algbw = bound.algbw or Fraction(1)
    return fields | {"failures": [_failure_fields(failure, algbw) for failure in failures]}


def analysis_rows(
    bound: "Bound",
    upgrades: Sequence["Upgrade"],
    failures: Sequence["Failure"],
    notes: Sequence[str],
) -> Iterator[Row]:
    if bound.algbw:
        yield from _upgrade_rows(upgrades, bound.algbw)
        yield from _failure_rows(failures, bound.algbw)
    yield from (("Note", note) for note in notes)


def _upgrade_fields(upgrade: "Upgrade") -> dict[str, Any]:
    algbw = upgrade.algbw
    return {
        "links": [
            {"kind": links.kind, "bandwidth": float(links.bandwidth), "names": links.names}
            for links in upgrade.links
        ],
        "factor": upgrade.factor and float(upgrade.factor),
        "bound": algbw and float(algbw),
        "bound_exact": algbw and str(algbw),
        "bottleneck_links": upgrade.next_limit,
        "ceiling": upgrade.ceiling and float(upgrade.ceiling),
    }


def _upgrade_rows(upgrades: Sequence["Upgrade"], algbw: Fraction) -> Iterator[Row]:
    for sets, factor, raised, next_limit, ceiling in upgrades:
        subject = " with ".join(map(_describe, sets[:_MOST_SETS]))
        if len(sets) > _MOST_SETS:
            subject += f" and {sum(len(links.names) for links in sets[_MOST_SETS:]):,} more"
        if not factor or not raised:
            yield "Upgrade", f"{subject}: any gain raises the bound; no other bottleneck takes over"
            continue
        speed = (
            f"{_number(factor * sets[0].bandwidth)} GB/s"
            if len(sets) == 1
            else f"{_number(factor)} times that"
        )
        gain = f"{format_bandwidth(raised)} ({float(raised / algbw - 1):+.1%})"
        yield "Upgrade", f"{subject}, up to {speed}: {gain}"
        if ceiling and ceiling < raised * _SAME:
            yield "Upgrade", f"  then stopped by {next_limit}"
        else:
            most = f", to at most {format_bandwidth(ceiling)}" if ceiling else ""
            yield "Upgrade", f"  then slowed by {next_limit}{most}"


def _failure_fields(failure: "Failure", algbw: Fraction) -> dict[str, Any]:
    return {
        "kind": failure.kind,
        "lost_bandwidth": float(failure.bandwidth),
        "one_cable_of_several": failure.is_partial,
        "names": failure.names,
        "bound": float(failure.algbw),
        "bound_exact": str(failure.algbw),
        "loss": float(1 - failure.algbw / algbw),
        "disconnects": failure.unreachable,
    }


def _failure_rows(failures: Sequence["Failure"], algbw: Fraction) -> Iterator[Row]:
    for failure in failures[:_MOST_FAILURES]:
        names, speed = failure.names, f"{_number(failure.bandwidth)} GB/s"
        some = f"any of {len(names):,} {failure.kind}s" if names[1:] else f"the {failure.kind}"
        what = f"a cable of {speed} in {some}" if failure.is_partial else f"{some} of {speed}"
        cost = f"{float(1 - failure.algbw / algbw):6.1%} to {format_bandwidth(failure.algbw)}"
        yield "Failure", f"{cost}: {what} ({_examples(names)})"
        if failure.unreachable:
            yield "Failure", f"{'':7}then {failure.unreachable}"
    if rest := failures[_MOST_FAILURES:]:
        others = counted(sum(len(failure.names) for failure in rest), "other")
        yield "Failure", f"{float(1 - rest[0].algbw / algbw):6.1%} or less: {others} (see --json)"


def _describe(links: "LinkSet") -> str:
    kind, bandwidth, names, is_all = links
    speed = f"of {_number(bandwidth)} GB/s"
    if is_all and len(names) > 2:
        return f"all {counted(len(names), kind)} {speed}"
    return f"{counted(len(names), kind)} {speed} ({_examples(names)})"


def _examples(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 2 else (names[0], "...", names[-1]))


def _number(value: Fraction) -> str:
    return f"{float(value):,.5g}" if value < 10**5 else f"{float(value):,.0f}"
