"""Slurm's `topology.conf`, for its tree or block plugin, and `scontrol show topology`."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from forestcoll_cli.topology.importers.hardware.fabric import Fabric, Host
from forestcoll_cli.topology.importers.labels import listed, natural_order
from forestcoll_cli.topology.importers.options import parse_hosts
from forestcoll_cli.topology.importers.source import Notes, Source

SIGNATURE = re.compile(r"^[ \t]*+(?:SwitchName|BlockName)[ \t]*=", re.IGNORECASE | re.MULTILINE)

MAX_NAMES = 262_144
MAX_LEVELS = 16

_SETTING = re.compile(r'(\w++)\s*+=\s*+("[^"]*+"|(?:,\s++(?!\w+\s*=)|\S)*+)\s*+')
_KEYS = ("switchname", "blockname", "nodes", "switches")
_IGNORED_KEYS = ("linkspeed", "level", "blocksizes", "blocksize", "blockindex")
_NVLINK_COMMENT = re.compile(r"#.{0,200}(?:\bnvl|nvlink|clique)", re.IGNORECASE)
_CORE = "core"


class _Entry(NamedTuple):
    line: int
    is_block: bool
    nodes: list[str]
    switches: list[str]


def read(source: Source, notes: Notes) -> Fabric:
    entries = _entries(source, notes)
    blocks = [name for name, entry in entries.items() if entry.is_block]
    if blocks and len(blocks) < len(entries):
        raise source.error(
            "the file has both blocks and switches; keep the lines of the plugin in use",
            entries[blocks[0]].line,
        )
    fabric = Fabric(_hosts(entries, notes), list(entries), groups_are_racks=bool(blocks))
    if not fabric.hosts:
        raise source.error("no line has 'Nodes=', so the file names no host")
    if blocks:
        core = _CORE + "_" * (_CORE in entries)
        fabric.switches.append(core)
        fabric.parents = {block: [core] for block in blocks}
        fabric.names_nvlink_domains = bool(_NVLINK_COMMENT.search(source.text))
        notes.assume(
            "Each block has a leaf switch, and one core joins them; the file shows no network, "
            "and BlockSizes are for scheduling."
        )
    else:
        fabric.parents = _parents(source, entries)
        notes.assume("All of a host's NICs are on its leaf; the file shows no rails.")
    return fabric


def _entries(source: Source, notes: Notes) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    names, line_ends = 0, source.text.count("\n")
    for number, settings in _settings(source):
        if "linkspeed" in settings:
            notes.assume("LinkSpeed has no unit, and is ignored.")
        name = settings.get("switchname") or settings.get("blockname")
        if not name:
            if settings.keys() & set(_KEYS):
                raise source.error("this line needs a SwitchName or a BlockName", number)
            continue
        if name in entries:
            raise source.error(f"'{name:.80}' is already on line {entries[name].line}", number)
        # scontrol also lists the nodes below an upper switch.
        key = "switches" if settings.get("switches") else "nodes"
        may_be_empty = "blockname" in settings and number <= line_ends
        if not settings.get(key) and not may_be_empty:
            raise source.error(f"'{name:.80}' has no Nodes or Switches; is it cut short?", number)
        if not settings.get(key):
            notes.warn(f"Block {name:.80} has no nodes; if the file is cut short, copy all of it.")
        try:
            members = parse_hosts(settings[key]) if settings.get(key) else []
        except ValueError as error:
            raise source.error(str(error), number) from None
        if (names := names + len(members) + 1) > MAX_NAMES:
            raise source.error(f"the file lists more than {MAX_NAMES:,} names", number)
        below = ([], members) if key == "switches" else (members, [])
        entries[name] = _Entry(number, "blockname" in settings, *below)
    return entries


def _settings(source: Source) -> Iterator[tuple[int, dict[str, str]]]:
    pieces: list[str] = []
    number, started = 0, False
    for number, line in source.lines():
        line = line.partition("#")[0].rstrip()
        pieces.append(line.removesuffix("\\"))
        if line.endswith("\\"):
            continue
        line, pieces = " ".join(pieces), []
        if line.lower().startswith("include "):
            raise source.error("an Include is not followed; paste that file in its place", number)
        # What stands above the first setting is a title or a command.
        started = started or bool(_SETTING.match(line))
        if line and started:
            yield number, _parse_line(source, number, line)
    if pieces:
        raise source.error("the file is cut short: its last line ends in a backslash", number)


def _parse_line(source: Source, number: int, line: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    position = 0
    while position < len(line):
        match = _SETTING.match(line, position)
        if not match or (key := match[1].lower()) not in _KEYS + _IGNORED_KEYS:
            raise source.error(
                f"'{line[position:]:.40}' is cut short, or is not one of SwitchName=, BlockName=, "
                "Nodes=, Switches=, LinkSpeed= and BlockSizes=",
                number,
            )
        if key in settings:
            raise source.error(f"{match[1]} is given twice on this line", number)
        settings[key], position = match[2].strip('"').replace("(null)", ""), match.end()
    return settings


def _hosts(entries: dict[str, _Entry], notes: Notes) -> list[Host]:
    hosts: dict[str, Host] = {}
    repeated: dict[str, None] = {}
    for leaf, entry in entries.items():
        for name in entry.nodes:
            if name in hosts:
                repeated[name] = None
            hosts.setdefault(name, Host(name, leaf))
    if repeated:
        notes.warn(f"Duplicate hosts stay where they are first listed: {listed(repeated)}.")
    return sorted(hosts.values(), key=lambda host: natural_order(host.name))


def _parents(source: Source, entries: dict[str, _Entry]) -> dict[str, list[str]]:
    parents: dict[str, list[str]] = {name: [] for name in entries}
    for name, entry in entries.items():
        for child in dict.fromkeys(entry.switches):
            if child not in entries:
                raise source.error(
                    f"switch '{child:.80}' has no line of its own; is the file cut short?",
                    entry.line,
                )
            parents[child].append(name)
    below = {name: entry.switches for name, entry in entries.items()}
    try:
        upwards = list(TopologicalSorter(below).static_order())
    except CycleError as error:
        loop = error.args[1]
        raise source.error(
            f"switch '{loop[0]:.80}' is below itself ({listed(loop)})", entries[loop[0]].line
        ) from None
    levels: dict[str, int] = {}
    for name in upwards:
        levels[name] = 1 + max((levels[child] for child in below[name]), default=0)
        if levels[name] > MAX_LEVELS:
            raise source.error(f"the tree has more than {MAX_LEVELS} levels", entries[name].line)
    return {name: parents[name] for name in upwards}
