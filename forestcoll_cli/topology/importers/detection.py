"""Telling the formats apart, by what is in a file and never by its name."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from forestcoll_cli.topology.importers.formats import (
    astra,
    ibnetdiscover,
    nccl_xml,
    nvidia_smi,
    rocm_smi,
    slurm,
)
from forestcoll_cli.topology.importers.hardware.fabric import Fabric
from forestcoll_cli.topology.importers.hardware.machine import Machine
from forestcoll_cli.topology.importers.options import Options
from forestcoll_cli.topology.importers.source import Notes, Source


class BoxFormat(NamedTuple):
    name: str
    sign: re.Pattern[str]
    read: Callable[[Source, Options, Notes], Iterator[Machine]]


class FabricFormat(NamedTuple):
    name: str
    sign: re.Pattern[str]
    read: Callable[[Source, Notes], Fabric]


class WholeFormat(NamedTuple):
    name: str
    sign: re.Pattern[str]
    read: Callable[[Source, Notes], list[str]]


Format = BoxFormat | FabricFormat | WholeFormat
FORMATS: tuple[Format, ...] = (
    BoxFormat("nvidia-smi topo -m", nvidia_smi.SIGN, nvidia_smi.read),
    BoxFormat("NCCL or RCCL XML", nccl_xml.SIGN, nccl_xml.read),
    BoxFormat("rocm-smi --showtopo", rocm_smi.SIGN, rocm_smi.read),
    FabricFormat("Slurm topology.conf", slurm.SIGN, slurm.read),
    FabricFormat("ibnetdiscover", ibnetdiscover.SIGN, ibnetdiscover.read),
    WholeFormat("ASTRA-sim network YAML", astra.SIGN, astra.read),
)
_NEAR_MISSES = {
    r"# nThread \d|algbw +busbw": (
        "this is an nccl-tests log, which holds timings and no topology; "
        "it goes to `forestcoll simulate --measured`"
    ),
    r'<algo\b|"format": ?"forestcoll|"threadblocks"': (
        "this is a schedule, not a topology; it goes to `forestcoll verify`"
    ),
    r"<graphs\b": "this is NCCL's graph dump; set NCCL_TOPO_DUMP_FILE for its topology",
    r"(?m)^(?:box|boxes|nodes|fabric):": (
        "this is a forestcoll topology already; it goes to `forestcoll show` or `compile`"
    ),
    r"NVIDIA-SMI \d": "this is nvidia-smi's summary; run `nvidia-smi topo -m`",
    r"ROCm System Management": "this has no topology, or is cut short; run `rocm-smi --showtopo`",
    r"\A\s*<(?:!--|\?xml)": "this XML has no <system>, so it is cut short or not NCCL's topology",
}
# pdsh, clush and `srun --label` start each line with its host.
_LABELLED = re.compile(r"^[ \t]*+([\w.-]{1,80}):(?: |$)(.*)", re.MULTILINE)


def recognise(source: Source) -> Format:
    found = [each for each in FORMATS if each.sign.search(source.text)]
    if any(each.sign is rocm_smi.SIGN for each in found):
        # Its matrices are headed like nvidia-smi's.
        found = [each for each in found if each.sign is not nvidia_smi.SIGN]
    if len(found) > 1:
        raise source.error(
            f"this holds both {found[0].name} and {found[1].name}; give each as its own file"
        )
    if found:
        return found[0]
    for sign, message in _NEAR_MISSES.items():
        if re.search(sign, source.text):
            raise source.error(message)
    raise source.error(
        f"the format is unknown; import reads {', '.join(each.name for each in FORMATS)}"
    )


def split_by_host(source: Source, sign: re.Pattern[str]) -> dict[str, str]:
    """Each host's text, if the lines are labelled with hosts."""
    lines: dict[str, list[str]] = {}
    for host, line in _LABELLED.findall(source.text):
        lines.setdefault(host, []).append(line)
    texts = {host: "\n".join(own) for host, own in lines.items()}
    return texts if any(map(sign.search, texts.values())) else {}
