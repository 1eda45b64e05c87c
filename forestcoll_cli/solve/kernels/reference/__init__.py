"""The inner loops in plain Python. Each states an algorithm that `../native/` repeats in C++."""

from forestcoll_cli.solve.kernels.reference.cuts import violated_cuts
from forestcoll_cli.solve.kernels.reference.growth import TreeGrower
from forestcoll_cli.solve.kernels.reference.layers import grow_in_layers

__all__ = ["TreeGrower", "grow_in_layers", "violated_cuts"]
