"""Products of vectors, matrices and tensors."""

from pentad.graph import views
from pentad.graph.node import OPERATORS
from pentad.ir.types import DType
from pentad.library.precision import method_named
from pentad.tensor.arguments import optional_dtype, tensors
from pentad.tensor.handle import Tensor, apply
from pentad.tensor.mixed import narrowing

__all__ = ["matmul", "matrix_transpose"]


def matmul(x1: Tensor, x2: Tensor, /, *, precision: str = "float32", out_dtype: DType | None = None) -> Tensor:
    """The matrix product, with leading axes as batches. `precision` says how exactly float32 is multiplied.

    Narrow types are added up in 32 bits, which `out_dtype` can keep.
    """
    return apply(narrowing(OPERATORS["matmul"]), (x1, x2), method_named("matmul", precision), optional_dtype(out_dtype))


def matrix_transpose(x: Tensor, /) -> Tensor:
    """`x` with its last two axes exchanged."""
    return apply(views.matrix_transpose, tensors("matrix_transpose", x))
