"""Matrix products under the user's control."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pentad.errors import ArgumentError
from pentad.graph.products import general_product
from pentad.graph.template import ChosenProduct, Epilogue, chosen_product
from pentad.ir.types import DType, as_dtype
from pentad.library.gemm import Tiling
from pentad.library.precision import method_named
from pentad.tensor.arguments import integer, integers, number, tensors
from pentad.tensor.handle import Tensor, apply

__all__ = ["Gemm", "gemm"]

_LONGEST_SIDE = 512
_MOST_STAGES = 16


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    *,
    precision: str = "float32",
) -> Tensor:
    """alpha × op(a) @ op(b) + beta × c as a new tensor, with the dtype of `c`. Leading axes are batches.

    As in BLAS, a term whose factor is 0 is not read, so its NaNs do not matter. Factors are floats or int8. `c` has
    their dtype, or float32 for 16-bit floats, or int32 for int8. It broadcasts, as the batches do.
    """
    operands = tensors("gemm", a, b, optional=[c])
    factors: list[Any] = [number("gemm", "alpha", alpha), number("gemm", "beta", beta)]
    if operands[0].dtype.is_integer:
        if not all(x.is_integer() for x in factors):
            raise ArgumentError(f"gemm of integers needs a whole alpha and beta, not {alpha} and {beta}.")
        factors = list(map(int, factors))
    options = (bool(trans_a), bool(trans_b)), method_named("gemm", precision)
    return apply(general_product, (*operands, *(x or None for x in factors)), *options)


@functools.lru_cache(maxsize=256)
def _latest(function: Callable[..., Any]) -> list[Epilogue]:
    """Holds the one `Epilogue` of a function, so that all the templates that use it share their kernels."""
    return [Epilogue(function)]


class Gemm:
    """A matrix product as one kernel of the library, with sizes and an epilogue that you choose.

    `tile` is the rows and columns of the result that one block computes, and the depth of each step along k. A GPU
    holds `stages` steps in shared memory at once. `epilogue(sums, *operands)` is an elementwise function in the kernel
    language, which gets the sums before they are rounded. Its result is stored as `out_dtype`, by default the factors'.
    """

    def __init__(
        self,
        tile: Sequence[int],
        *,
        stages: int | None = None,
        epilogue: Callable[..., Any] | None = None,
        out_dtype: DType | None = None,
    ) -> None:
        sizes = integers("Gemm", "tile", tile)
        if isinstance(sizes, int) or len(sizes) != 3 or not 1 <= min(sizes) <= max(sizes) <= _LONGEST_SIDE:
            raise ArgumentError(f"Gemm: tile is (rows, columns, depth), each from 1 to {_LONGEST_SIDE}, not {tile}.")
        if stages is not None and not 1 <= (stages := integer("Gemm", "stages", stages)) <= _MOST_STAGES:
            raise ArgumentError(f"Gemm: stages is from 1 to {_MOST_STAGES}, not {stages}.")
        if epilogue is not None and not (callable(epilogue) and isinstance(epilogue, Hashable)):
            raise ArgumentError(f"Gemm: epilogue needs a function, not {epilogue!r}.")
        self._tiling, self._function = Tiling(sizes[0], sizes[1], sizes[2], stages), epilogue
        self._dtype = None if out_dtype is None else as_dtype(out_dtype)

    def __call__(self, a: Tensor, b: Tensor, /, *operands: Tensor | float) -> Tensor:
        """epilogue(a @ b, *operands). Leading axes are batches, and the operands broadcast to the result's shape."""
        epilogue = None
        if self._function is not None:
            latest = _latest(self._function)
            epilogue = latest[0] = latest[0] if latest[0].captures.current() else Epilogue(self._function)
        elif operands:
            raise ArgumentError(f"This Gemm has no epilogue, so it takes 2 tensors, not {2 + len(operands)}.")
        product = ChosenProduct(tiling=self._tiling, epilogue=epilogue, dtype=self._dtype)
        return apply(chosen_product, (*tensors("Gemm", a, b), *operands), product)
