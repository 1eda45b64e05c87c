"""Which NICs of an InfiniBand fabric share a host. Only their descriptions and cabling tell."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from fractions import Fraction
from itertools import count, zip_longest
from statistics import mode
from typing import NamedTuple

from forestcoll_cli.importers.fabric import Cable, Host
from forestcoll_cli.importers.machine import components
from forestcoll_cli.importers.source import Notes, Source
from forestcoll_cli.importers.words import identifier, listed, natural, plural

_DESCRIPTION = re.compile(r"\s*(\S+)(?:\s+([a-z][\w-]{0,40}?)([0-9]{1,4}))?\s*", re.IGNORECASE)


class Adapter(NamedTuple):
    """One cabled port of a NIC."""

    description: str
    port: int
    switch: str
    switch_port: int
    bandwidth: Fraction


Devices = dict[Adapter, tuple[int, int]]


def group_into_hosts(adapters: list[Adapter], source: Source, notes: Notes) -> list[Host]:
    """The named hosts in order, then those whose NICs give no name."""
    hosts, devices = _named_hosts(adapters, notes)
    if not hosts:
        raise source.error(
            "no NIC's description names its host, so the NICs cannot be grouped; "
            "run ibnetdiscover with --node-name-map, naming each as in 'node01 mlx5_0'"
        )
    leaves = sorted({adapter.switch for adapter in adapters}, key=natural)
    joins = ((nics[0].switch, nic.switch) for nics in hosts.values() for nic in nics)
    racks = components(leaves, joins)
    rack_of = {leaf: rack[0] for rack in racks for leaf in rack}
    if unnamed := [adapter for adapter in adapters if adapter not in devices]:
        known = len(hosts)
        names = (name for number in count() if (name := f"unnamed{number}") not in hosts)
        for nics in list(_group_unnamed(unnamed, hosts, racks, rack_of)):
            hosts[next(names)] = nics
        notes.warn(
            f"{plural(len(unnamed), 'NIC')} name no host. They are grouped by their place on each "
            f"rack's leaves, which makes {plural(len(hosts) - known, 'more host')}, called "
            "unnamed0 and so on. Name them with ibnetdiscover --node-name-map, or leave them out "
            "with --hosts."
        )
    on_leaf = defaultdict(set)
    for adapter, device in devices.items():
        on_leaf[adapter.switch].add(device)
    # An unnamed NIC on a rail's leaf is the same device as its neighbours.
    rails = {leaf: found.pop() for leaf, found in on_leaf.items() if len(found) == 1}
    return [
        Host(
            name,
            rack_of[nics[0].switch],
            [Cable(n.switch, n.bandwidth, devices.get(n, rails.get(n.switch))) for n in nics],
        )
        for name, nics in hosts.items()
    ]


def _named_hosts(adapters: list[Adapter], notes: Notes) -> tuple[dict[str, list[Adapter]], Devices]:
    claims: dict[tuple[str, tuple[int, int]], list[Adapter]] = defaultdict(list)
    for adapter in adapters:
        match = _DESCRIPTION.fullmatch(adapter.description)
        if match and not re.match(r"localhost\b|MT[0-9]{4,5}$", match[1], re.IGNORECASE):
            # Drivers call the same device HCA-1 or mlx5_0.
            number = int(match[3] or 0) - ((match[2] or "").upper() == "HCA-")
            claims[identifier(match[1]), (number, adapter.port)].append(adapter)
    repeated = {host for (host, _), nics in claims.items() if len(nics) > 1}
    if repeated:
        notes.warn(
            "Duplicate hosts: several NICs claim to be the same device of "
            f"{listed(sorted(repeated, key=natural))}, so those names are not trusted."
        )
    hosts: dict[str, list[Adapter]] = {}
    devices: Devices = {}
    for host, device in sorted(claims, key=lambda claim: (natural(claim[0]), claim)):
        if host not in repeated:
            hosts.setdefault(host, []).extend(claims[host, device])
            devices[claims[host, device][0]] = device
    return hosts, devices


def _group_unnamed(
    unnamed: list[Adapter],
    hosts: dict[str, list[Adapter]],
    racks: list[list[str]],
    rack_of: dict[str, str],
) -> Iterator[list[Adapter]]:
    """A host usually has the same port on each leaf of its rack, or a run of ports on one."""
    per_leaf = mode(n for nics in hosts.values() for n in Counter(a.switch for a in nics).values())
    at_port = {(rack_of[a.switch], a.switch_port): nics for nics in hosts.values() for a in nics}
    free: dict[str, list[Adapter]] = defaultdict(list)
    for adapter in unnamed:
        rack, port = rack_of[adapter.switch], adapter.switch_port
        nearby = [port] if per_leaf == 1 else [port - 1, port + 1]
        for nics in filter(None, (at_port.get((rack, near)) for near in nearby)):
            if sum(nic.switch == adapter.switch for nic in nics) < per_leaf:
                nics.append(adapter)
                at_port[rack, port] = nics
                break
        else:
            free[adapter.switch].append(adapter)
    for rack_leaves in racks:
        runs = [
            {nics[i].switch_port: nics[i : i + per_leaf] for i in range(0, len(nics), per_leaf)}
            for leaf in rack_leaves
            if (nics := free[leaf])
        ]
        shared = [port for port in runs[0] if all(port in run for run in runs)] if runs else []
        for port in shared:
            yield [nic for run in runs for nic in run.pop(port)]
        for rest in zip_longest(*(run.values() for run in runs)):
            yield [nic for run_of_ports in rest for nic in run_of_ports or ()]
