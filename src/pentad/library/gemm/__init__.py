"""Matrix products. `gemm` picks a schedule for the device and the shape."""

from pentad.library.gemm import ampere, hopper, packed, portable, thin
from pentad.library.gemm.problem import Product
from pentad.library.gemm.tiling import Tiling
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View

# In order of preference. Each has `suits(target, product)` and `schedule(target, product)`.
_SCHEDULES = (thin, hopper, ampere, packed, portable)


def gemm(target: Target, a: View, b: View, epilogue: Fused, tiling: Tiling | None = None) -> list[Launch]:
    """epilogue(a @ b) for a of shape (..., m, k) and b of shape (..., k, n), with the same batch axes."""
    if epilogue.outputs[0].size == 0:
        return []
    product = Product(a, b, epilogue).simplified()
    if tiling is None:
        return next(kind for kind in _SCHEDULES if kind.suits(target, product)).schedule(target, product)
    if hopper.suits(target, product):
        return hopper.schedule(target, product, hopper.choose(target, product, tiling))
    return (ampere if ampere.suits(target, product) else portable).schedule(target, product, tiling)
