"""Attention, by its definition in products and a softmax."""

import math

from pentad.errors import DTypeError, ShapeError
from pentad.graph.elementwise import astype, where
from pentad.graph.neural import Softmax, along, require_float
from pentad.graph.node import Composite, Node, op
from pentad.graph.products import MatMul, matmul
from pentad.graph.promotion import broadcast_shapes
from pentad.graph.sources import Iota
from pentad.graph.views import matrix_transpose
from pentad.ir.types import bool_, int32

NAME = "scaled_dot_product_attention"


@op
class Attention(Composite):
    """softmax(q kᵀ × scale + mask) v. A bool mask says which keys a query may see.

    With `drops`, the last input multiplies the softmax's result, which is how dropout comes in.
    """

    scale: float
    causal: bool
    drops: bool

    def define(self, q: Node, k: Node, v: Node, *more: Node) -> Node:
        mask = more[0] if len(more) > self.drops else None
        # The exponential turns a score's absolute error into a relative one, so scores never have 16 bits.
        scores = MatMul(wide=True)(q, matrix_transpose(k)) * self.scale
        if self.causal:
            scores = where(Iota((q.shape[-2], 1), int32)() >= Iota((k.shape[-2],), int32)(), scores, -math.inf)
        if mask is not None:
            scores = where(mask, scores, -math.inf) if mask.dtype is bool_ else scores + astype(mask, scores.dtype)
        weights = along(scores, NAME, Softmax(zero_if_masked=mask is not None), -1)
        return matmul(astype(weights * more[-1] if self.drops else weights, v.dtype), v)


def attention(
    q: Node, k: Node, v: Node, mask: Node | None, kept: Node | None, causal: bool, scale: float | None
) -> Node:
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"{NAME} takes queries of (..., L, E), keys of (..., S, E) and values of (..., S, F), "
            f"not {q.shape}, {k.shape} and {v.shape}."
        )
    if not require_float(NAME, q).dtype is k.dtype is v.dtype:
        raise DTypeError(f"{NAME} takes one dtype, not {q.dtype}, {k.dtype} and {v.dtype}.")
    scores = (*broadcast_shapes(NAME, [x.shape[:-2] for x in (q, k, v)]), q.shape[-2], k.shape[-2])
    if mask is not None and mask.dtype.is_integer:
        raise DTypeError(f"{NAME} takes a mask of bools, or of floats to add, not of {mask.dtype}.")
    if mask is not None and broadcast_shapes(NAME, [mask.shape, scores]) != scores:
        raise ShapeError(f"{NAME} needs a mask that broadcasts to the scores' shape {scores}, not {mask.shape}.")
    scale = 1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale
    return Attention(scale, causal, kept is not None)(q, k, v, *(x for x in (mask, kept) if x is not None))
