"""Products of matrices."""

import pentad as pt
from pentad.errors import ShapeError
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, is_float, widened
from pentad.onnx.registry import op
from pentad.tensor.handle import Tensor


@op("MatMul")
def matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _scaled(whole: Tensor, factor: float) -> Tensor:
    return whole if factor == 1 else cast(whole, pt.float64) * factor


@op("Gemm")
def general_product(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    if b.ndim != 2 or not a.ndim or (a.ndim != 2 and node.opset < 29):
        raise ShapeError(f"It cannot multiply {a.shape} by {b.shape}: it takes matrices.")
    a, b = a.mT if node["transA"] and a.ndim > 1 else a, b.T if node["transB"] else b
    shape, alpha, beta = (*a.shape[:-1], b.shape[1]), node["alpha"], node["beta"]
    a, c = a if a.ndim > 1 else a[None], c if c is None else pt.broadcast_to(c, shape)
    if is_float(a):
        return pt.reshape(pt.blas.gemm(a, b, c, alpha, beta), shape)
    total = _scaled(a @ b, alpha)
    return pt.reshape(cast(total if c is None else total + _scaled(c, beta), a.dtype), shape)


@op("Einsum")
def einsum(node: Node, *operands: Tensor) -> Tensor:
    return cast(pt.einsum(node["equation"].replace(" ", ""), *operands), operands[0].dtype)


@op("Det")
def determinant(node: Node, x: Tensor) -> Tensor:
    """Gaussian elimination. Each step takes the row with the largest pivot, and leaves a smaller matrix."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ShapeError(f"It takes square matrices, not the shape {x.shape}.")
    rest = widened(x)
    result = pt.ones((*x.shape[:-2], 1, 1), dtype=rest.dtype)
    for size in range(x.shape[-1], 0, -1):
        best = pt.argmax(abs(rest[..., :1]), axis=-2, keepdims=True)
        row = pt.take_along_axis(rest, best, axis=-2)
        others, pivot = pt.where(pt.arange(1, size)[:, None] == best, rest[..., :1, :], rest[..., 1:, :]), row[..., :1]
        result = result * pt.where(best == 0, pivot, -pivot)
        rest = others[..., 1:] - others[..., :1] / pt.where(pivot == 0, 1, pivot) * row[..., 1:]
    return cast(result[..., 0, 0], x.dtype)
