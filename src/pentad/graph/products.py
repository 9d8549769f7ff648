"""The matrix product."""

from collections.abc import Sequence

from pentad.errors import DTypeError, ShapeError
from pentad.graph.complex import Complex, parts
from pentad.graph.elementwise import Cast, astype
from pentad.graph.node import OPERATORS, Gradients, LibraryOp, Node, Result, op
from pentad.graph.promotion import broadcast_shapes, promote
from pentad.graph.reductions import sum_
from pentad.graph.sources import Operand
from pentad.graph.views import Permute, matrix_transpose, reshape, zeros_like
from pentad.ir.types import DType, accumulator, bool_, int8
from pentad.library.gemm import gemm
from pentad.library.operands import Fused
from pentad.library.precision import EXACT, Method
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View


@op
class MatMul(LibraryOp):
    """(..., m, k) by (..., k, n). It broadcasts the batch axes itself, so a weight's gradient is one product."""

    wide: bool = False  # Gives the sums as they were added up, in at least 32 bits.
    method: Method | None = EXACT

    def infer(self, a: Node, b: Node) -> Result:
        batch = broadcast_shapes("matmul", [a.shape[:-2], b.shape[:-2]])
        return (*batch, a.shape[-2], b.shape[-1]), accumulator(a.dtype) if self.wide else a.dtype

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        a, b = (x.broadcast_to((*epilogue.outputs[0].shape[:-2], *x.shape[-2:])) for x in inputs)
        return gemm(target, a, b, epilogue, method=self.method)

    def of_complex(self, y: Node, z: Node) -> Node:
        (a, b), (c, d) = parts(y), parts(z)
        return Complex()(self(a, c) - self(b, d), self(a, d) + self(b, c))

    def label(self) -> str:
        return "matmul"

    def macs(self, node: Node) -> int:
        return node.size * node.inputs[0].shape[-1]

    def backward(self, node: Node, gradient: Node) -> Gradients:
        a, b = node.inputs
        gradient = astype(gradient, a.dtype)
        multiply = MatMul(method=self.method)
        by_a = sum_to(multiply(gradient, matrix_transpose(b)), a)
        if b.ndim == 2 and a.size and gradient.size:  # The batches are only more rows.
            a, gradient = (reshape(x, (-1, x.shape[-1])) for x in (a, gradient))
            if self.method is EXACT and _is_transposed(b):  # So that it lies in memory as the weights do.
                return [by_a, matrix_transpose(multiply(matrix_transpose(gradient), a))]
        return [by_a, sum_to(multiply(matrix_transpose(a), gradient), b)]


def _is_transposed(x: Node) -> bool:
    """Whether it is a transposed matrix, perhaps converted."""
    is_swap = x.op == Permute((1, 0))
    return is_swap != _is_transposed(x.inputs[0]) if is_swap or isinstance(x.op, Cast) else False


def sum_to(gradient: Node, x: Node) -> Node:
    """The gradient of `x`, from that of a broadcast of it."""
    padded = (1,) * (gradient.ndim - x.ndim) + x.shape
    return reshape(sum_(gradient, tuple(i for i, size in enumerate(padded) if size == 1), True), x.shape)


def matmul(a: Operand, b: Operand, method: Method | None = EXACT, out_dtype: DType | None = None) -> Node:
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
    multiply = MatMul(wide=out_dtype not in (None, dtype), method=method)
    product = astype(multiply(astype(left, dtype), astype(right, dtype)), out_dtype or dtype)
    *batch, m, n = product.shape
    return reshape(product, (*batch, *[m] * (a.ndim > 1), *[n] * (b.ndim > 1)))


def general_product(
    a: Node,
    b: Node,
    c: Node | None,
    alpha: Operand | None,
    beta: Operand | None,
    transposes: tuple[bool, bool],
    method: Method | None,
) -> Node:
    """alpha × a @ b + beta × c, rounded once. A factor of None is zero, and then its term is never read."""
    if min(a.ndim, b.ndim) < 2:
        raise ShapeError(f"gemm multiplies matrices, or batches of them, not {a.shape} by {b.shape}.")
    if a.dtype is not b.dtype or not (a.dtype.is_float or a.dtype is int8):
        raise DTypeError(f"gemm takes two factors of one float dtype, or of int8, not {a.dtype} and {b.dtype}.")
    wide = accumulator(a.dtype)
    allowed = list(dict.fromkeys([a.dtype, wide] if a.dtype.is_float else [wide]))
    if c is not None and c.dtype not in allowed:
        raise DTypeError(f"gemm needs a c of {' or '.join(map(str, allowed))} for factors of {a.dtype}, not {c.dtype}.")
    a, b = (matrix_transpose(x) if flag else x for x, flag in zip((a, b), transposes, strict=True))
    product = matmul(a, b, method, wide)
    if c is not None and broadcast_shapes("gemm", [c.shape, product.shape])[-2:] != product.shape[-2:]:
        raise ShapeError(f"gemm cannot add a c of shape {c.shape} to a product of shape {product.shape}.")
    total = zeros_like(product) if alpha is None else product * alpha
    if c is not None:
        total = total + (astype(zeros_like(c), wide) if beta is None else astype(c, wide) * beta)
    return astype(total, allowed[0] if c is None else c.dtype)


OPERATORS["matmul"] = matmul
