"""The ops that `pentad.onnx.patterns` puts in the place of several."""

import pentad as pt
from pentad.graph import node as graph
from pentad.graph.elementwise import astype
from pentad.graph.normalization import Standardize
from pentad.graph.promotion import resolve_axes
from pentad.graph.reductions import widened
from pentad.nn import functional
from pentad.onnx.graph import Node
from pentad.onnx.registry import OPS, op
from pentad.tensor.handle import Tensor, apply


def _standardized(x: graph.Node, axes: tuple[int, ...], eps: float) -> graph.Node:
    return astype(Standardize(resolve_axes("ReduceMean", axes, x.shape), eps)(widened(x)), x.dtype)


@op("pentad.Standardize")
def standardize(node: Node, x: Tensor) -> Tensor:
    return apply(_standardized, (x,), node["axes"], node["eps"])


@op("pentad.Gelu")
def gelu(node: Node, x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh" if node["tanh"] else "none")


@op("pentad.Atan2")
def angle(node: Node, y: Tensor, x: Tensor) -> Tensor:
    """The sign of a spectrum's zero depends on the order of the butterflies, so it is dropped."""
    return pt.atan2(*(pt.where(part == 0, 0, part) for part in (y, x)))


@op("pentad.Attention")
def attention(node: Node, q: Tensor, keys_across: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Only now are the shapes known. Those that the fused kernel does not take are spelled out again."""
    softmax, operands = node["softmax"], (q, keys_across, v)
    are_matrices = all(x.ndim > 1 and x.dtype is v.dtype for x in operands)
    if are_matrices and softmax["axis"] in (-1, max(q.ndim, keys_across.ndim) - 1):
        scores = (*pt.broadcast_shapes(q.shape[:-2], keys_across.shape[:-2]), q.shape[-2], keys_across.shape[-1])
        if mask is None or pt.broadcast_shapes(mask.shape, scores) == scores:
            return functional.scaled_dot_product_attention(q, keys_across.mT, v, mask, scale=node["scale"])
    logits = pt.astype(q @ keys_across, pt.result_type(v, pt.float32)) * node["scale"]
    weights = OPS["Softmax"].function(softmax, logits if mask is None else logits + mask)
    return pt.astype(pt.where(pt.isnan(weights), 0, weights) if node["zeros"] else weights, v.dtype) @ v


@op("pentad.FoldBatchNorm")
def fold_batch_norm(
    node: Node,
    scale: Tensor,
    shift: Tensor,
    mean: Tensor,
    variance: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    factor = scale / pt.sqrt(pt.astype(variance, pt.result_type(variance, pt.float32)) + node["epsilon"])
    folded = weights * pt.reshape(factor, (-1, *[1] * (weights.ndim - 1)))
    return tuple(pt.astype(x, weights.dtype) for x in (folded, ((0 if bias is None else bias) - mean) * factor + shift))
