"""The topology file as pydantic models. Their descriptions reach editors through the schema."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from forestcoll_cli.topology.fields import (
    Bandwidth,
    Count,
    Latency,
    Name,
    Ratio,
    Share,
    Spec,
    SpecError,
    match_keyword,
    one_or_list,
    suggest,
)
from forestcoll_cli.topology.timing import Timing

NODE_KINDS = ("gpu", "switch")
FABRIC_KINDS = ("switch", "fat-tree", "rail-optimized", "rail-only", "torus", "mesh")


def _node_kind(word: Any) -> str:
    if not isinstance(word, str) or not word:
        raise SpecError("'kind' must be gpu or switch")
    if kind := match_keyword(word, NODE_KINDS):
        return kind
    raise SpecError(f"unknown kind of node '{word:.80}'{suggest(word, NODE_KINDS)}")


class NodeSpec(Spec):
    """A GPU or a switch, or a range of them."""

    id: Name = Field(description="A name, or a range such as gpu0..7.")
    kind: Annotated[Literal["gpu", "switch"], BeforeValidator(_node_kind)]
    box: Name | None = Field(None, description="The box it is in, or a range as long as the id's.")
    multicast: bool = Field(False, description="Whether this switch can multicast and reduce.")
    multiprocessors: Count | None = Field(None, description="This GPU's SMs or CUs.")

    @model_validator(mode="after")
    def _check_keys_suit_kind(self) -> Self:
        if self.multicast and self.kind == "gpu":
            raise SpecError("only a switch can multicast; move the key there", "multicast")
        if self.multiprocessors and self.kind == "switch":
            raise SpecError("only a GPU has multiprocessors; remove the key", "multiprocessors")
        return self


class LinkSpec(Spec):
    """A link each way (between) or one way (from, to). Either end may be a range."""

    between: list[Name] | None = None
    source: Name | None = Field(None, alias="from")
    target: Name | None = Field(None, alias="to")
    bandwidth: Bandwidth = Field(description="In each direction, with its unit.")
    latency: Latency | None = None

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.between is None:
            if self.source is None or self.target is None:
                raise SpecError("a link needs 'between: [a, b]', or 'from: a' and 'to: b'")
        elif self.source is not None or self.target is not None:
            raise SpecError("a link takes either 'between' or 'from' and 'to', not both")
        elif len(self.between) != 2:
            raise SpecError("'between' takes two ends, such as [gpu0..7, nvswitch]", "between")
        return self

    @property
    def ends(self) -> list[str]:
        return self.between or [str(self.source), str(self.target)]


class NicSpec(Spec):
    """A NIC, or one at each node of a range. A box's NIC number i is on rail i."""

    at: Name = Field(description="The node of the box that the NIC links to the fabric.")
    bandwidth: Bandwidth = Field(description="In each direction, with its unit.")
    latency: Latency | None = None


class SimulationSpec(Spec):
    """What the simulator needs to know besides the links. A key left out keeps its default."""

    box_efficiency: Share | None = None
    network_efficiency: Share | None = None
    nvls_efficiency: Share | None = None
    block_rate: Bandwidth | None = None
    launch_latency: Latency | None = None
    operation_latency: Latency | None = None
    box_latency: Latency | None = None
    network_latency: Latency | None = None

    def applied_to(self, timing: Timing) -> Timing:
        return timing._replace(**{key: float(value) for key, value in self if value is not None})


class GraphSpec(Spec):
    """Any graph, spelled out. GPUs are ranked in file order."""

    name: Name | None = None
    nodes: list[NodeSpec] = Field(fail_fast=True)
    links: list[LinkSpec] = Field([], fail_fast=True)
    simulation: SimulationSpec | None = None


class BoxSpec(GraphSpec):
    """One machine, and where its NICs attach."""

    nics: list[NicSpec] = Field([], fail_fast=True)


class FlatSpec(Spec):
    """One non-blocking switch for all NICs (switch), or one for each rail (rail-only)."""

    kind: Literal["switch", "rail-only"]


class TreeSpec(Spec):
    """Leaves under spines. A leaf takes whole boxes (fat-tree) or one rail (rail-optimized)."""

    kind: Literal["fat-tree", "rail-optimized"]
    tiers: int = Field(2, ge=2, le=3)
    boxes_per_leaf: Count | None = Field(None, description="By default, enough for 32 NICs.")
    boxes_per_pod: Count | None = Field(None, description="By default, enough for 32 leaves.")
    oversubscription: Annotated[list[Ratio], one_or_list(Ratio)] | None = Field(
        None, description="Bandwidth down over up: at the leaves, then with 3 tiers at the spines."
    )
    spines: Count = Field(1, description="How many nodes share the bandwidth of a pod's spines.")
    latency: Latency | None = Field(None, description="Of each link between two switches.")

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        if self.boxes_per_pod and self.tiers == 2:
            raise SpecError("only 3 tiers have pods; add 'tiers: 3'", "boxes_per_pod")
        if self.oversubscription is not None and len(self.oversubscription) != self.tiers - 1:
            ratios = "one ratio" if self.tiers == 2 else "two ratios, [at leaves, at spines]"
            raise SpecError(f"with {self.tiers} tiers, give {ratios}", "oversubscription")
        return self


class GridSpec(Spec):
    """A chip at each point of a grid, linked to its neighbours. It takes no box."""

    kind: Literal["torus", "mesh"]
    shape: list[Count] = Field(min_length=1, max_length=16)
    bandwidth: Annotated[list[Bandwidth], one_or_list(Bandwidth)] = Field(
        description="Of each link in each direction: one value, or one per axis."
    )
    wrap: Annotated[list[bool], one_or_list(bool)] | None = Field(
        None, description="One value, or one per axis. By default a torus wraps and a mesh not."
    )
    latency: Latency | None = None

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        axes = len(self.shape)
        for key, values in (("bandwidth", self.bandwidth), ("wrap", self.wrap)):
            if values is not None and len(values) not in (1, axes):
                raise SpecError(f"'{key}' takes one value, or one for each of {axes} axes", key)
        return self


def _fabric_with_kind(value: Any) -> dict[str, Any]:
    fabric = value if isinstance(value, dict) else {"kind": value}
    word = fabric.get("kind")
    if not isinstance(word, str) or not word:
        raise SpecError(f"'fabric' needs a 'kind', one of {', '.join(FABRIC_KINDS)}", "kind")
    kind = match_keyword(word.lower().replace("optimised", "optimized"), FABRIC_KINDS)
    if match_keyword(word, ["dragonfly"]):
        raise SpecError("dragonfly is not supported yet; spell it out as nodes and links", "kind")
    if kind is None:
        raise SpecError(f"unknown kind of fabric '{word:.80}'{suggest(word, FABRIC_KINDS)}", "kind")
    return fabric | {"kind": kind}


_Fabric = Annotated[FlatSpec | TreeSpec | GridSpec, Field(discriminator="kind")]
_FabricByName = Literal["switch", "fat-tree", "rail-optimized", "rail-only"]
_NamedOrInlineBox = Annotated[
    Annotated[str, Field(min_length=1, pattern=r"^[^\x00-\x1f\x7f]*$"), Tag("named")]
    | Annotated[BoxSpec, Tag("inline")],
    Discriminator(lambda value: "inline" if isinstance(value, dict) else "named"),
]


class ClusterSpec(Spec):
    """A box repeated over a fabric, or a torus or mesh of chips."""

    name: Name | None = None
    box: _NamedOrInlineBox | None = Field(
        None, description="A preset, the path of a box file, or a box's nodes, links and nics."
    )
    boxes: Count = 1
    nic_bandwidth: Bandwidth | None = Field(None, description="Replaces that of every NIC.")
    fabric: Annotated[
        _Fabric, BeforeValidator(_fabric_with_kind, json_schema_input_type=_Fabric | _FabricByName)
    ] = Field(default_factory=lambda: FlatSpec.model_construct(kind="switch"))
    simulation: SimulationSpec | None = Field(None, description="Its keys override the box's.")

    @model_validator(mode="after")
    def _check_box_suits_fabric(self) -> Self:
        if isinstance(self.fabric, GridSpec):
            for key in ("box", "boxes", "nic_bandwidth"):
                if key in self.model_fields_set:
                    kind = self.fabric.kind
                    raise SpecError(f"a {kind} has one chip at each point; remove '{key}'", key)
        elif self.box is None:
            raise SpecError("a topology needs 'box', such as 'box: dgx-h100', or else 'nodes'")
        return self
