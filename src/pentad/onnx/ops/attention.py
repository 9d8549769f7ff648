"""Attention. It is one fused kernel, unless the scores are capped or are wanted as an output."""

import math
from typing import Any

from onnx import TensorProto

import pentad as pt
from pentad.errors import ModelError, ShapeError
from pentad.nn import functional as F
from pentad.onnx.graph import Node
from pentad.onnx.ops.arithmetic import cast, widened
from pentad.onnx.ops.padding import padded
from pentad.onnx.registry import choice, op, wants
from pentad.tensor.handle import Tensor


def _heads_first(x: Tensor, heads: int | None) -> Tensor:
    """As (batch, heads, length, width)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or x.shape[2] % heads:
        raise ShapeError(f"It takes four axes, or three and a number of heads, not {x.shape} and {heads} heads.")
    return pt.moveaxis(pt.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _restricted(mask: Tensor | None, allowed: Tensor) -> Tensor:
    if mask is None:
        return allowed
    return mask & allowed if mask.dtype is pt.bool else pt.where(allowed, mask, -math.inf)


def _whole_mask(
    node: Node, mask: Tensor | None, queries: int, keys: int, past: int, lengths: Tensor | None, causal: bool
) -> Tensor | None:
    """The given mask, with all that the attributes and the lengths hide."""
    if mask is not None and mask.dtype.is_integer:
        mask = cast(mask, pt.float32)
    if mask is not None and mask.ndim and mask.shape[-1] < keys:
        mask = padded(mask, [(0, keys - mask.shape[-1])], value=False if mask.dtype is pt.bool else -math.inf)
    offset: Any = past
    if lengths is not None:
        lengths = pt.reshape(lengths, (-1, 1, 1, 1))
        mask, offset = _restricted(mask, pt.arange(keys) < lengths), lengths - queries
    left, right = node.get("left_window_size", -1), 0 if causal else node.get("right_window_size", -1)
    for reach, sign in ((left, -1), (right, 1)):
        if reach >= 0:
            mask = _restricted(mask, (pt.arange(keys) - pt.arange(queries)[:, None] - offset) * sign <= reach)
    return mask


def _in_steps(node: Node, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float) -> tuple[Tensor, Tensor]:
    """The result, and the scores at the stage that the node asks for."""
    k, v = (pt.repeat(widened(x), q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    raw = widened(q) @ k.mT * scale
    biased = capped = pt.tanh(raw / cap) * cap if (cap := node.get("softcap", 0)) > 0 else raw
    if mask is not None:
        biased = pt.where(mask, capped, -math.inf) if mask.dtype is pt.bool else capped + mask
    weights = pt.where(pt.all(biased == -math.inf, axis=-1, keepdims=True), 0, F.softmax(biased, -1))
    stages = dict(enumerate((raw, capped, biased, weights)))
    return weights @ v, choice(node, "qk_matmul_output_mode", stages) if wants(node, 3) else raw


@op("Attention")
def attention(
    node: Node,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_k: Tensor | None = None,
    past_v: Tensor | None = None,
    lengths: Tensor | None = None,
) -> tuple[Tensor, ...]:
    if (past_k is None) != (past_v is None) or (past_k is not None and lengths is not None):
        raise ModelError("It takes past keys and past values together, and then no nonpad_kv_seqlen.")
    is_flat, dtype, past = q.ndim == 3, q.dtype, 0 if past_k is None else past_k.shape[2]
    q, k, v = _heads_first(q, node.get("q_num_heads")), *(_heads_first(x, node.get("kv_num_heads")) for x in (k, v))
    present = (
        (k, v) if past_k is None or past_v is None else (pt.concat((past_k, k), axis=2), pt.concat((past_v, v), axis=2))
    )
    # The softmax never has less than float32 here, so only a wish for float64 changes anything.
    common = pt.float64 if node.get("softmax_precision") == TensorProto.DOUBLE else pt.result_type(q, v)
    q, k, v = (cast(x, common) for x in (q, *present))
    scale, causal = node.get("scale", 1 / math.sqrt(max(q.shape[-1], 1))), bool(node.get("is_causal"))
    is_fused = not (node.get("softcap", 0) > 0 or wants(node, 3))
    by_kernel = causal and is_fused and not past and lengths is None  # Its diagonal starts at the first key.
    mask = _whole_mask(node, mask, q.shape[2], k.shape[2], past, lengths, causal and not by_kernel)
    if is_fused:
        grouped, scores = k.shape[1] not in (1, q.shape[1]), list[Tensor]()
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=by_kernel, scale=scale, enable_gqa=grouped)
    else:
        y, *scores = _in_steps(node, q, k, v, mask, scale)
    if is_flat:
        y = pt.reshape(pt.moveaxis(y, 1, 2), (y.shape[0], y.shape[2], y.shape[1] * y.shape[3]))
    return cast(y, dtype), *present, *(cast(x, dtype) for x in scores)
