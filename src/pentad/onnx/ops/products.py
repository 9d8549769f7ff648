"""Products of matrices."""

from typing import Any

import pentad as pt
from pentad.errors import ShapeError
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, is_float
from pentad.onnx.registry import op


@op("MatMul")
def matmul(node: Node, a: Any, b: Any) -> Any:
    return a @ b


@op("Gemm")
def general_product(node: Node, a: Any, b: Any, c: Any = None) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"It multiplies two matrices, not {a.shape} by {b.shape}.")
    alpha, beta = node["alpha"], node["beta"]
    if is_float(a):
        return pt.blas.gemm(a, b, c, alpha, beta, bool(node["transA"]), bool(node["transB"]))

    def scaled(x: Any, factor: float) -> Any:
        return x if factor == 1 else cast(x, pt.float64) * factor

    product = scaled((a.T if node["transA"] else a) @ (b.T if node["transB"] else b), alpha)
    return cast(product if c is None else product + pt.broadcast_to(scaled(c, beta), product.shape), a.dtype)


@op("Einsum")
def einsum(node: Node, *operands: Any) -> Any:
    return cast(pt.einsum(node["equation"].replace(" ", ""), *operands), operands[0].dtype)
