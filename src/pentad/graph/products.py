"""The matrix product."""

from collections.abc import Sequence

from pentad.errors import DTypeError, ShapeError
from pentad.graph.elementwise import astype
from pentad.graph.node import OPERATORS, Gradients, LibraryOp, Node, Result, op
from pentad.graph.promotion import broadcast_shapes, promote
from pentad.graph.reductions import sum_
from pentad.graph.sources import Operand
from pentad.graph.views import matrix_transpose, reshape
from pentad.ir.types import accumulator, bool_
from pentad.library.gemm import gemm
from pentad.library.operands import Fused
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class MatMul(LibraryOp):
    """(..., m, k) by (..., k, n). It broadcasts the batch axes itself, so a weight's gradient is one product."""

    wide: bool = False  # Gives the sums of 16-bit floats as they were added up, in float32.

    def infer(self, a: Node, b: Node) -> Result:
        batch = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
        return (*batch, a.shape[-2], b.shape[-1]), accumulator(a.dtype) if self.wide else a.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        a, b = (x.broadcast_to((*epilogue.outputs[0].shape[:-2], *x.shape[-2:])) for x in inputs)
        return gemm(target, a, b, epilogue)

    def label(self) -> str:
        return "matmul"

    def flops(self, node: Node) -> int:
        return 2 * node.size * node.inputs[0].shape[-1] * node.dtype.is_float

    def backward(self, node: Node, gradient: Node) -> Gradients:
        a, b = node.inputs
        gradient = astype(gradient, a.dtype)
        by_a = _sum_to(MatMul()(gradient, matrix_transpose(b)), a)
        if b.ndim == 2 and a.size and gradient.size:  # The batches are only more rows.
            a, gradient = (reshape(x, (-1, x.shape[-1])) for x in (a, gradient))
        return [by_a, _sum_to(MatMul()(matrix_transpose(a), gradient), b)]


def _sum_to(gradient: Node, x: Node) -> Node:
    padded = (1,) * (gradient.ndim - x.ndim) + x.shape
    return reshape(sum_(gradient, tuple(i for i, size in enumerate(padded) if size == 1), True), x.shape)


def matmul(a: Operand, b: Operand) -> Node:
    if not (isinstance(a, Node) and isinstance(b, Node) and a.ndim and b.ndim):
        raise ShapeError("matmul needs tensors with at least one axis. To scale a tensor, use *.")
    dtype = promote(a.dtype, b.dtype)
    if dtype is bool_:
        raise DTypeError("matmul is not defined for bool. Convert with astype first.")
    left = reshape(a, (1, *a.shape)) if a.ndim == 1 else a
    right = reshape(b, (*b.shape, 1)) if b.ndim == 1 else b
    if left.shape[-1] != right.shape[-2]:
        raise ShapeError(
            f"matmul cannot multiply {a.shape} by {b.shape}: {left.shape[-1]} and {right.shape[-2]} must match."
        )
    product = MatMul()(astype(left, dtype), astype(right, dtype))
    *batch, m, n = product.shape
    return reshape(product, (*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1)))


OPERATORS["matmul"] = matmul
