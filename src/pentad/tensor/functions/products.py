"""Products of vectors, matrices and tensors."""

from collections.abc import Sequence
from typing import Any

from pentad.errors import ArgumentError
from pentad.graph import contractions, views
from pentad.graph.node import OPERATORS, Node
from pentad.ir.types import DType
from pentad.library.precision import method_named
from pentad.tensor.arguments import integer, integer_tuple, optional_dtype, tensors
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.mixed import narrowing

__all__ = ["einsum", "matmul", "matrix_transpose", "tensordot", "vecdot"]


def matmul(x1: Tensor, x2: Tensor, /, *, precision: str = "float32", out_dtype: DType | None = None) -> Tensor:
    """The matrix product, with leading axes as batches. `precision` says how exactly float32 is multiplied.

    Narrow types are added up in 32 bits, which `out_dtype` can keep.
    """
    return apply(narrowing(OPERATORS["matmul"]), (x1, x2), method_named("matmul", precision), optional_dtype(out_dtype))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    return apply(views.matrix_transpose, tensors("matrix_transpose", x))


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The sum of conj(x1) × x2 along `axis`. The other axes broadcast."""
    return apply(contractions.vecdot, tensors("vecdot", x1, x2), integer("vecdot", "axis", axis))


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """The product summed over pairs of axes: those listed, or so many of the last of `x1` and the first of `x2`."""
    chosen: Any
    if not isinstance(axes, tuple | list):
        chosen = integer("tensordot", "axes", axes)
    elif len(chosen := tuple(integer_tuple("tensordot", "axes", each) for each in axes)) != 2:
        raise ArgumentError(f"tensordot: axes is a number, or a list of axes for each of the two tensors, not {axes}.")
    return apply(narrowing(contractions.tensordot), tensors("tensordot", x1, x2), chosen)


def _einsum(*operands_and_subscripts: Any) -> Node:
    return contractions.einsum(operands_and_subscripts[:-1], operands_and_subscripts[-1])


def einsum(subscripts: str, /, *operands: Tensor) -> Tensor:
    """A sum of products in Einstein's notation, as in NumPy: "ij,jk->ik" is a matrix product, and "ii" a trace.

    It takes two operands at a time, the pair with the smallest product first.
    """
    if not isinstance(subscripts, str):
        raise ArgumentError(f"einsum takes its subscripts first, as a string, not {type(subscripts).__name__}.")
    return apply(narrowing(_einsum) if len(operands) > 1 else _einsum, tensors("einsum", *operands), subscripts)
