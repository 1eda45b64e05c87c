"""GPU models: what a link carries, and how the usual server of each is wired.

Bandwidths are nominal, in GB/s in each direction. docs/importing.md says which are unconfirmed.
"""

import re
from typing import NamedTuple

from forestcoll_cli.support.errors import did_you_mean


class Model(NamedTuple):
    name: str
    architecture: str
    """As NCCL's `sm` or RCCL's `gcn` gives it."""
    multiprocessors: int | None
    pcie: int
    """The generation."""
    links: int = 0
    link_bandwidth: int = 0
    wiring: str | None = "none"
    """That of the usual server, as `--links` spells it; None if there is no simple one."""
    per_box: int = 8
    nic_gbits: int = 100
    devices: tuple[int, ...] = ()
    """PCI device ids."""

    @property
    def is_amd(self) -> bool:
        return self.architecture.startswith("gfx")

    @property
    def link_name(self) -> str:
        return "xGMI link" if self.is_amd else "NVLink"

    @property
    def links_are_unconfirmed(self) -> bool:
        return self.architecture in ("60", "86")

    @property
    def multicast(self) -> bool:
        """Whether its NVSwitches can multicast and reduce."""
        return self.architecture in ("90", "100")

    @property
    def spans_hosts(self) -> bool:
        """Whether its NVSwitches serve a rack."""
        return self.name == "gb200"

    @property
    def is_consumer(self) -> bool:
        return self.name.startswith("rtx")


# The first of an architecture stands for it, where a file says no more.
MODELS = {
    model.name: model
    for model in (
        Model("p100", "60", 56, 3, 4, 20, None),
        Model("v100", "70", 80, 3, 6, 25, None, devices=(0x1DB1, 0x1DB5, 0x1DB8)),
        Model("a100", "80", 108, 4, 12, 25, "switch", 8, 200, (0x20B0, 0x20B2)),
        Model("a100-pcie", "80", 108, 4, 12, 25, devices=(0x20B5, 0x20F1)),
        Model("a800", "80", 108, 4, 8, 25, "switch", 8, 200),
        Model("a40", "86", 84, 4, 4, 14),
        Model("a6000", "86", 84, 4, 4, 14),
        Model("rtx3090", "86", 82, 4, 4, 14),
        Model("l40", "89", 142, 4),
        Model("l40s", "89", 142, 4),
        Model("rtx4090", "89", 128, 4),
        Model("h100", "90", 132, 5, 18, 25, "switch", 8, 400, (0x2330,)),
        Model("h100-pcie", "90", 114, 5, 12, 25, devices=(0x2331,)),
        Model("h200", "90", 132, 5, 18, 25, "switch", 8, 400, (0x2335,)),
        Model("h800", "90", 132, 5, 8, 25, "switch", 8, 400),
        Model("h20", "90", 78, 5, 18, 25, "switch", 8, 400),
        Model("b200", "100", 148, 5, 18, 50, "switch", 8, 400, (0x2901,)),
        Model("gb200", "100", 152, 5, 18, 50, "switch", 4, 400, (0x2941,)),
        Model("mi250", "gfx90a", 104, 4, 8, 50, None, 8, 200, (0x740C,)),
        Model("mi250x", "gfx90a", 110, 4, 8, 50, None, 8, 200, (0x7408,)),
        Model("mi210", "gfx90a", 104, 4, 3, 50, "mesh", 4, 100, (0x740F,)),
        Model("mi300x", "gfx942", 304, 5, 7, 64, "mesh", 8, 400, (0x74A1,)),
        Model("mi325x", "gfx942", 304, 5, 7, 64, "mesh", 8, 400),
        Model("other", "", None, 4),
    )
}


def parse_model(text: str) -> Model:
    """From `h100`, `RTX 4090`, `NVIDIA A100-SXM4-80GB` and the like. Raises ValueError."""
    spelled = re.sub(r"\b(rtx|mi|gb)[ _-](?=\d)", r"\1", text.lower())
    words = re.findall(r"[a-z0-9]+", spelled)
    for word in words:
        for name in (f"{word}-pcie" * ("pcie" in words), word, f"rtx{word}"):
            if name in MODELS:
                return MODELS[name]
    remedy = did_you_mean(text[:80], MODELS) or "."
    raise ValueError(
        f"unknown GPU model '{text:.80}'{remedy} The models are {', '.join(MODELS)}; "
        "'other' is any GPU with PCIe alone"
    )


def model_of_device(device: int) -> Model | None:
    return next((model for model in MODELS.values() if device in model.devices), None)


def model_of_architecture(architecture: str) -> Model | None:
    """With the fewest multiprocessors of its kind, since a plan that counts on more would hang."""
    alike = [model for model in MODELS.values() if model.architecture == architecture]
    fewest = min(filter(None, (model.multiprocessors for model in alike)), default=None)
    return alike[0]._replace(multiprocessors=fewest) if alike else None
