"""NCCL's and RCCL's topology XML: a dump of what a job found, or a cloud vendor's PCIe hints."""

import re
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from forestcoll_cli.topology.importers.emit.labels import listed, natural
from forestcoll_cli.topology.importers.formats.xml_document import Element, systems
from forestcoll_cli.topology.importers.hardware.gpus import (
    Model,
    model_of_architecture,
    model_of_device,
)
from forestcoll_cli.topology.importers.hardware.machine import (
    MAX_DEVICES,
    Kind,
    Machine,
    Part,
    Port,
    pcie_bandwidth,
)
from forestcoll_cli.topology.importers.options import Options
from forestcoll_cli.topology.importers.source import Notes, Source

SIGN = re.compile(r"<system\b", re.IGNORECASE)

_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6}
_TRANSFER_RATE = re.compile(r"(2\.5|[0-9]+)(?:\.0)? ?GT/s", re.IGNORECASE)
_GPU_CLASSES, _NIC_CLASS = ("0x03", "0x12"), "0x02"
_NVSWITCH_CLASS, _CPU_CLASS = "0x068000", "0x068001"
_NUMBERED_ARCHITECTURES = {"910": "gfx90a", "gfx940": "gfx942", "gfx941": "gfx942"}
_DEFAULT_MBITS = 10_000
# Amazon's EFA, HPE's Slingshot, and the interfaces that NCCL reaches through sockets.
_WITHOUT_VERBS = ("0x1d0f", "0x17db")
_NAME_WITHOUT_VERBS = re.compile(r"efa|rdmap|cxi|hsn|eth|en[opsx]|bond|ib[0-9]|docker|veth|br-|lo$")


class _Gpu(NamedTuple):
    host: str
    pci: Element
    details: Element | None
    part: Part

    @property
    def bus(self) -> str:
        return self.pci.get("busid").lower()


def read(source: Source, options: Options, notes: Notes) -> Iterator[Machine]:
    for system in systems(source):
        yield _Reader(source, notes).machine(system, options)


class _Reader:
    def __init__(self, source: Source, notes: Notes) -> None:
        self._source = source
        self._notes = notes
        self._gpus: list[_Gpu] = []
        self._nics: dict[tuple[str, str], Port] = {}

    def machine(self, system: Element, options: Options) -> Machine:
        root = Part(Kind.HOST)
        for cpu in system.find("cpu"):
            self._walk(cpu, Part(Kind.CPU, root), cpu.get("host_hash"))
        if not self._gpus:
            raise self._source.error("this <system> has no GPU under a <cpu>", system.line)
        gpus = self._ranked()
        nics = sorted(self._nics.values(), key=lambda nic: natural(nic.name))
        machine = Machine(self._model(gpus, options), [gpu.part for gpu in gpus], nics)
        machine.shows_links = gpus[0].details is not None
        machine.fingerprint = gpus[0].host and f"{gpus[0].host} {gpus[0].bus}"
        self._add_links(machine, gpus)
        return machine

    def _walk(self, element: Element, part: Part, host: str) -> None:
        if len(self._gpus) > MAX_DEVICES or len(self._nics) > MAX_DEVICES:
            raise self._source.error(f"a box has at most {MAX_DEVICES} GPUs or NICs", element.line)
        for nic in element.find("nic"):
            self._add_ports(nic, Part(Kind.NIC, part), host)
        for pci in element.find("pci"):
            child, kind = Part(Kind.BRIDGE, part, self._uplink(pci)), pci.get("class").lower()
            if pci.find("gpu") or kind.startswith(_GPU_CLASSES):
                child.kind = Kind.GPU
                self._gpus.append(_Gpu(host, pci, next(iter(pci.find("gpu")), None), child))
            elif pci.find("nic") or kind.startswith(_NIC_CLASS):
                child.kind = Kind.NIC
                for nic in pci.find("nic"):
                    self._add_ports(nic, child, host)
                if not any(nic.find("net") for nic in pci.find("nic")):
                    bus, verbs = pci.get("busid"), pci.get("vendor").lower() not in _WITHOUT_VERBS
                    self._nics[host, bus] = Port(bus, child, verbs=verbs)
            else:
                self._walk(pci, child, host)

    def _add_ports(self, nic: Element, part: Part, host: str) -> None:
        for net in nic.find("net"):
            name, mbits = net.get("name") or f"net{net.get('dev')}", self._number(net, "speed")
            if mbits is not None and mbits <= 0:
                self._notes.warn(f"{name:.40} has speed {mbits}; like NCCL, this takes 10 Gb/s.")
                mbits = _DEFAULT_MBITS
            port = Port(name, part, Fraction(mbits, 8000) if mbits else None, net.get("gdr") != "0")
            port.verbs = not _NAME_WITHOUT_VERBS.match(name)
            if first := self._nics.get((host, name)):
                self._notes.assume(f"{name:.40} is listed more than once, and is one NIC.")
                first.part.parent = part.lineage()[-1]
            else:
                self._nics[host, name] = port

    def _uplink(self, pci: Element) -> Fraction | None:
        rate = _TRANSFER_RATE.match(pci.get("link_speed"))
        width = self._number(pci, "link_width") or 16
        if not rate:
            return None
        if rate[1] not in _GENERATIONS or not 0 < width <= 32:
            self._notes.warn(f"No PCIe link runs at {rate[0]:.20} x{width}; that is ignored.")
            return None
        if _GENERATIONS[rate[1]] < 3 or width < 4:
            self._notes.warn(
                f"A PCIe link runs at only {rate[0]} x{width}. An idle or virtual device may say "
                "so; if it is wrong, give --pcie."
            )
        return pcie_bandwidth(_GENERATIONS[rate[1]], width)

    def _ranked(self) -> list[_Gpu]:
        by_bus = sorted(self._gpus, key=lambda gpu: gpu.bus)
        found = [(gpu, gpu.details) for gpu in by_bus if gpu.details]
        if found and len(found) < len(by_bus):
            idle = listed(gpu.bus for gpu in by_bus if not gpu.details)
            self._notes.assume(f"GPUs without a <gpu> element are outside the job: {idle}.")
        for key in ("rank", "dev") if found else ():
            ranks: dict[int, _Gpu] = {}
            for gpu, details in found:
                if (rank := self._number(details, key)) in ranks:
                    raise self._source.error(f"two GPUs have {key} {rank}", details.line)
                if rank is not None and rank >= 0:
                    ranks[rank] = gpu
            if len(ranks) == len(found):
                self._notes.assume(f"Ranks follow the file's '{key}' attributes.")
                return [ranks[rank] for rank in sorted(ranks)]
        self._notes.assume(
            "Ranks follow PCI bus order, as with CUDA_DEVICE_ORDER=PCI_BUS_ID; the file has none."
        )
        return [gpu for gpu, _ in found] or by_bus

    def _model(self, gpus: list[_Gpu], options: Options) -> Model:
        details, devices = gpus[0].details, {gpu.pci.get("device").lower() for gpu in gpus}
        if len(devices) > 1:
            self._notes.warn(f"The GPUs differ ({listed(sorted(devices))}); rank 0 stands for all.")
        gcn = details.get("gcn").partition(":")[0] if details else ""
        architecture = _NUMBERED_ARCHITECTURES.get(gcn, gcn) or (details and details.get("sm"))
        named = model_of_device(self._number(gpus[0].pci, "device") or 0)
        likely = named or (model_of_architecture(architecture) if architecture else None)
        model = options.gpu or likely
        if not model:
            raise self._source.error(
                "the file does not name a GPU model that is known here; add --gpu MODEL",
                gpus[0].pci.line,
            )
        if likely and likely.architecture != model.architecture:
            self._notes.warn(f"The file's GPUs look like {likely.name}, not --gpu {model.name}.")
        if not options.gpu:
            clue = "PCI device id" if named else "architecture"
            self._notes.assume(f"The GPUs are {model.name}, by their {clue} (--gpu).")
        # On AMD, `sm` counts compute units.
        units = self._number(details, "sm") if details and gcn else None
        return model._replace(multiprocessors=units) if units and 0 < units < 10_000 else model

    def _add_links(self, machine: Machine, gpus: list[_Gpu]) -> None:
        ranks = {(gpu.host, gpu.bus): rank for rank, gpu in enumerate(gpus)}
        if len(ranks) < len(gpus):
            raise self._source.error("two GPUs have the same busid", gpus[0].pci.line)
        seen: dict[tuple[int, int], int] = {}
        for rank, gpu in enumerate(gpus):
            to_cpu = Fraction(0)
            for link in gpu.details.find("nvlink", "xgmi", "c2c") if gpu.details else ():
                count = self._number(link, "count")
                if count is None or count < 0:
                    raise self._source.error(f"this <{link.tag}> needs a count", link.line)
                peer = ranks.get((gpu.host, link.get("target").lower()))
                if link.tag == "c2c":
                    to_cpu += Fraction(count * max(self._number(link, "bw") or 0, 0), 1000)
                elif link.get("tclass") == _CPU_CLASS:
                    to_cpu += count * machine.model.link_bandwidth
                elif link.get("tclass") == _NVSWITCH_CLASS and count:
                    machine.switched[rank] = machine.switched.get(rank, 0) + count
                elif peer is None:
                    self._notes.assume("Links to GPUs that are not in the file go unused.")
                elif count:
                    seen[rank, peer] = seen.get((rank, peer), 0) + count
            if to_cpu:
                gpu.part.parent, gpu.part.uplink = gpu.part.lineage()[-2], to_cpu
        self._pair_up(machine, seen)

    def _pair_up(self, machine: Machine, seen: dict[tuple[int, int], int]) -> None:
        """A link is listed at both its ends."""
        if selfish := [a for a, b in seen if a == b]:
            self._notes.warn(
                f"The links of GPU {listed(selfish)} lead to the same GPU, so the file does not "
                "give the wiring and they are left out. If bridges join 0-1, 2-3 and so on, add "
                "--links pairs."
            )
        uneven = []
        for a, b in sorted({(min(pair), max(pair)) for pair in seen if pair[0] != pair[1]}):
            fewer, more = sorted((seen.get((a, b), 0), seen.get((b, a), 0)))
            if fewer:
                machine.direct[a, b] = fewer
            if fewer != more:
                uneven.append(f"{a}-{b}")
        if uneven:
            self._notes.warn(
                f"The two ends of {listed(uneven)} disagree on their count of links; "
                "the lower is taken."
            )

    def _number(self, element: Element, key: str) -> int | None:
        if not (text := element.get(key)):
            return None
        if not re.fullmatch(r"-?[0-9]{1,9}|0x[0-9a-f]{1,8}", text.lower()):
            raise self._source.error(f"{key}='{text:.40}' is not a whole number", element.line)
        return int(text, 16 if "x" in text.lower() else 10)
