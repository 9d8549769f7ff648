"""Linear layers with int8 weights, for decoding.

One token's step reads every weight once and waits for memory, so a quarter of the bytes takes far less time.
Each output has a scale of its own, by which its sum is multiplied at the end. The inputs stay floats.
"""

import math
from collections.abc import Sequence

from pentad import nn
from pentad.graph import elementwise, products, views
from pentad.graph.node import LibraryOp, Node, Result, op
from pentad.ir.types import accumulator, int8
from pentad.library.gemm import thin
from pentad.library.gemm.problem import Product
from pentad.library.operands import Fused
from pentad.models.gpt2 import Projection
from pentad.runtime.launch import Launch
from pentad.runtime.target import Target
from pentad.runtime.view import View
from pentad.tensor import functions
from pentad.tensor.creation import astype
from pentad.tensor.handle import Tensor, apply

_MOST_ROWS = 16  # With more, as in a long prompt, converting the weights first costs less than the product.


@op
class Int8Product(LibraryOp):
    """Floats of (m, k) by int8 of (k, n), which the kernel converts in its registers."""

    def infer(self, a: Node, b: Node) -> Result:
        return (a.shape[0], b.shape[1]), accumulator(a.dtype)

    def launches(self, target: Target, inputs: Sequence[View], epilogue: Fused) -> list[Launch]:
        a, b = inputs
        return thin.schedule(target, Product(a, b, epilogue))

    def macs(self, node: Node) -> int:
        return node.size * node.inputs[0].shape[-1]


def _linear(x: Node, weight: Node, scale: Node, bias: Node | None) -> Node:
    rows, columns = views.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), views.matrix_transpose(weight)
    if 0 < rows.shape[0] <= _MOST_ROWS:
        sums = Int8Product()(rows, columns)
    else:
        sums = products.matmul(rows, views.matrix_transpose(elementwise.astype(weight, x.dtype)), out_dtype=scale.dtype)
    result = sums * scale if bias is None else sums * scale + bias
    return views.reshape(elementwise.astype(result, x.dtype), (*x.shape[:-1], weight.shape[0]))


class Int8Linear(nn.Module):
    weight: Tensor
    scale: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        """From weights of (outputs, inputs). The largest of each row becomes ±127."""
        self.out_features, self.bias = weight.shape[0], bias
        wide = astype(weight, accumulator(weight.dtype), copy=False)
        scale = functions.max(abs(wide), axis=1, keepdims=True) / 127
        steps = astype(functions.round(wide / functions.where(scale > 0, scale, 1)), int8)
        # By way of one axis, so that each row lies along memory, as the thin product reads it.
        self.register_buffer("weight", functions.reshape(functions.reshape(steps, (-1,)), weight.shape))
        self.register_buffer("scale", scale[:, 0])

    def forward(self, x: Tensor) -> Tensor:
        return apply(_linear, (x, self.weight, self.scale, self.bias))


def quantize(model: nn.Module) -> None:
    """Replaces every linear layer. A table of embeddings stays as it is, since a step reads only one row of it."""
    for name, layer in list(model.named_children()):
        if isinstance(layer, nn.Linear | Projection):
            weight = layer.weight if isinstance(layer, nn.Linear) else layer.weight.T
            setattr(model, name, Int8Linear(weight, layer.bias))
        else:
            quantize(layer)
