"""The choice between the native inner loops and their reference implementations."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from forestcoll_cli.solve.kernels.reference import cuts, growth, layers
from forestcoll_cli.support.native import load_native

if TYPE_CHECKING:
    from forestcoll_cli.ir.forest.permutations import Indices

_NATIVE_INTEGERS = 1 << 61


class Kernels(NamedTuple):
    violated_cuts: Callable[..., list[tuple[int, list[int]]]]
    tree_grower: type[growth.TreeGrower]
    grow_in_layers: Callable[..., "Indices"]


def _load_native() -> Kernels | None:
    if not (native := load_native("solve")):
        return None
    return Kernels(native.violated_cuts, native.TreeGrower, native.grow_in_layers)


REFERENCE = Kernels(cuts.violated_cuts, growth.TreeGrower, layers.grow_in_layers)
NATIVE = _load_native()


def kernels_for(largest_sum: int) -> Kernels:
    """The fastest kernels whose integers are wide enough."""
    return NATIVE if NATIVE and largest_sum < _NATIVE_INTEGERS else REFERENCE
