"""The products and norms of the array API's `linalg` extension. Axes before a matrix's two are batches."""

import math

from pentad.errors import ArgumentError, DTypeError, ShapeError
from pentad.graph import contractions, matrices, norms
from pentad.ir.types import DType
from pentad.tensor.arguments import Axes, integer, number, optional_axes, optional_dtype, tensors
from pentad.tensor.creation import eye
from pentad.tensor.functions import broadcast_to, matmul, matrix_transpose, tensordot, vecdot
from pentad.tensor.handle import Tensor, apply

__all__ = [
    "cross", "diagonal", "matmul", "matrix_norm", "matrix_power", "matrix_transpose", "outer", "tensordot", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of three elements along `axis`. The other axes broadcast."""
    return apply(contractions.cross, tensors("cross", x1, x2), integer("cross", "axis", axis))


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix of each element of one vector times each of another."""
    return apply(contractions.outer, tensors("outer", x1, x2))


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix. The main one is 0, and those above it are positive."""
    return apply(contractions.diagonal, tensors("diagonal", x), integer("diagonal", "offset", offset))


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The sum of `diagonal`. Integers give 64 bits."""
    return apply(contractions.trace, tensors("trace", x), integer("trace", "offset", offset), optional_dtype(dtype))


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """Each square matrix multiplied by itself `n` times; for a negative `n`, its inverse.

    If there is no inverse, the result is infinite or NaN.
    """
    (x,), n = tensors("matrix_power", x), integer("matrix_power", "n", n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"matrix_power needs square matrices, but the shape is {x.shape}.")
    if n == 0:
        return broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape)
    if n < 0 and not x.dtype.part.is_float:
        raise DTypeError(f"matrix_power: the inverse of a matrix of {x.dtype} needs floats. Convert with astype first.")
    result = x = apply(matrices.inverse, (x,)) if n < 0 else x.__copy__()
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ x if digit == "1" else result @ result
    return result


def vector_norm(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """sum(abs(x) ** ord) ** (1 / ord) over `axis`, or over everything. An `ord` of 0 counts what is not zero.

    No power overflows on the way.
    """
    if math.isnan(order := number("vector_norm", "ord", ord)):
        raise ArgumentError("vector_norm: ord cannot be NaN.")
    axis = optional_axes("vector_norm", axis)
    return apply(norms.vector_norm, tensors("vector_norm", x), axis, bool(keepdims), order)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """Of each matrix: "fro" is the norm of all its elements, and "nuc" the sum of its singular values.

    1, inf and 2 are the largest sum of a column's sizes, of a row's, and the largest singular value. Their negatives
    are the smallest.
    """
    if not isinstance(ord, str | int | float) or ord not in _MATRIX_ORDERS:
        raise ArgumentError(f"matrix_norm: ord is one of {', '.join(map(repr, _MATRIX_ORDERS))}, not {ord!r}.")
    (x,) = tensors("matrix_norm", x)
    is_spectral = ord in ("nuc", 2, -2) and x.ndim > 1 and x.size > 0
    return apply(matrices.spectral_norm if is_spectral else norms.matrix_norm, (x,), bool(keepdims), ord)
